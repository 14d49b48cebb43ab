"""widemargin demo"""

import sys
import time
from argparse import Namespace

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from widemargin import SVC


def run(arguments: Namespace) -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)
    print(f"Handwritten digits (UCI): {len(X_train):,} images to learn from, {len(X_test)} to test")
    print("Getting ready (the first run after installing compiles the solver) ...", file=sys.stderr)
    SVC(C=10).fit(X_train, y_train)

    start = time.perf_counter()
    model = SVC(C=10).fit(X_train, y_train)
    seconds = time.perf_counter() - start
    print(f"accuracy         {model.score(X_test, y_test):.1%}")
    print(f"support vectors  {len(model.support_)}")
    print(f"KKT gap          {model.convergence_.gap:.2e} (tol = {model.tol:g})")
    print(f"time to fit      {seconds:.3f} s")
