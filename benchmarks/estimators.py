"""Small fits and options: python benchmarks/estimators.py [small wide probability warm stop]"""

import signal
import sys
import threading
import time
import timeit
import warnings
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits, load_iris, make_classification

from widemargin import SVC


def seconds(call, number=1, repeat=3):
    call()
    return min(timeit.repeat(call, number=number, repeat=repeat)) / number


def generated(rows, classes=2, noise=0.02):
    return make_classification(rows, 20, n_informative=10, n_classes=classes, flip_y=noise, random_state=0)


def small():
    X, y = load_iris(return_X_y=True)
    for rows in X, sparse.csr_matrix(X), pd.DataFrame(X, columns=list("abcd")):
        for model in SVC(), svm.SVC():
            fit = seconds(partial(model.fit, rows, y), 10, 7)
            one = seconds(partial(model.predict, rows[:1]), 20, 7)
            name = f"{type(model).__module__.partition('.')[0]}, {type(rows).__name__}"
            print(f"iris, {name}: fit {fit * 1e6:.0f} µs, predict one row {one * 1e6:.0f} µs")


def embeddings(rows=6000, classes=100):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    X = rng.normal(size=(rows, 384)) + rng.normal(size=(classes, 384))[y] / 4
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def wide():
    X, y = embeddings()
    model, peer = SVC(C=10).fit(X, y), svm.SVC(C=10).fit(X, y)
    ours, theirs = (seconds(partial(each.predict, X[:1]), 10, 7) for each in (model, peer))
    print(f"100 classes of embeddings: one row takes {ours * 1e3:.1f} ms; scikit-learn {theirs * 1e3:.1f} ms")
    for name, fitted in ("100 classes", model), ("2 classes", SVC(C=10).fit(X, y % 2)):
        labels, values = (seconds(partial(call, X)) for call in (fitted.predict, fitted.decision_function))
        print(f"{name}: decision_function takes {values / labels:.1f} times as long as predict")


def probability():
    for name, (X, y) in {
        "digits": load_digits(return_X_y=True),
        "500 rows": generated(500),
        "30,000 rows": generated(30_000),
        "10,000 rows, 10 classes": generated(10_000, 10),
        "100 classes of embeddings": embeddings(),
    }.items():
        plain, calibrated = (seconds(partial(SVC(probability=p).fit, X, y)) for p in (False, True))
        print(f"{name}: probability=True costs {calibrated / plain:.1f} plain fits of {plain:.4f} s")


def warm():
    X, y = generated(30_000)
    first = SVC(gamma=0.01, warm_start=True).fit(X[:29_000], y[:29_000])

    def refit(rows, **changes):
        deepcopy(first).set_params(**changes).fit(X[:rows], y[:rows])

    for name, rows, C in ("1,000 more rows", 30_000, 1), ("C from 1 to 1.5", 29_000, 1.5):
        cold, warm = (seconds(partial(refit, rows, C=C, warm_start=w), repeat=2) for w in (False, True))
        print(f"{name}: a warm start takes {warm / cold:.2f} of the cold fit's {cold:.2f} s")


def stop():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for classes in 2, 3, 100:
        X, y = generated(200_000, classes, noise=0.5)
        start = time.perf_counter()
        SVC(C=100, max_time=1.5).fit(X, y)
        limited, start = time.perf_counter() - start, time.perf_counter()
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            SVC(C=100).fit(X, y)
        except KeyboardInterrupt:
            delay = time.perf_counter() - start - 1
            print(f"{classes} classes: max_time=1.5 took {limited:.2f} s; Ctrl-C acted in {delay:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in small, wide, probability, warm, stop:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
