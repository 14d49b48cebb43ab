"""Time SVCCV and SVRCV beside the grid searches that they replace, on 5 folds of standardised rows.

    python benchmarks/tuning.py lists [NAME ...] [--data FOLDER] [--against ours intel scikit-learn]
    python benchmarks/tuning.py free [NAME ...] [--data FOLDER]

`lists` gives every contender C in 2^{-1, 1, ..., 9} and gamma in 2^{-7, -5, ..., 1}. `free` gives SVCCV no
arguments, and compares it with the 110 points of LIBSVM's grid.py. A NAME is FOLDER/NAME.npz, with arrays X
and y, or the LIBSVM file FOLDER/files/NAME; with no names, the rows are generated.
"""

import argparse
import json
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file, make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

MODULES = {"ours": "widemargin", "intel": "sklearnex.svm", "scikit-learn": "sklearn.svm"}
POWERS = {"lists": (range(-1, 10, 2), range(-7, 2, 2)), "free": (range(-5, 16, 2), range(-15, 4, 2))}


def load(name, given):
    """Shuffled rows, their targets, and whether those are classes."""
    if name == "classes":
        X, y = make_classification(3000, 12, n_informative=8, flip_y=0.05, random_state=0)
    elif name == "curve":
        X, y = make_friedman1(3000, 8, noise=1, random_state=0)
    elif (given.data / f"{name}.npz").exists():
        X, y = map(np.load(given.data / f"{name}.npz").get, "Xy")
    else:
        X, y = load_svmlight_file(given.data / "files" / name)
        X = X.toarray()
    rows, has_classes = np.random.default_rng(0).permutation(len(y))[: given.rows], len(np.unique(y)) < 50
    return scale(X[rows].astype(float)), y[rows] if has_classes else scale(y[rows].astype(float)), has_classes


def timed(search, X, y, repeats=1):
    """The least seconds, and the mean scores."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        search.fit(X, y)
        times.append(time.perf_counter() - start)
    return min(times), search.cv_results_["mean_test_score"]


def time_grid_search(contender, n_jobs, grid, X, y, has_classes):
    """Workers are started, and code is compiled, before the clock runs."""
    estimator = getattr(import_module(MODULES[contender]), "SVC" if has_classes else "SVR")()
    GridSearchCV(estimator, {"C": [8], "gamma": grid["gamma"][:1]}, n_jobs=n_jobs, refit=False).fit(X, y)
    return timed(GridSearchCV(estimator, grid, n_jobs=n_jobs), X, y)


def compare(name, given, grid):
    from widemargin import SVCCV, SVRCV

    X, y, has_classes = load(name, given)
    lists = {"Cs": grid["C"], "gammas": grid["gamma"]} | ({} if has_classes else {"epsilons": [0.1]})
    search = (SVCCV if has_classes else SVRCV)(**lists if given.mode == "lists" else {})
    seconds, scores = timed(search, X, y, given.repeats)
    print(
        f"{name}: {seconds:.2f} s for {len(scores)} points, best {scores.max():.4f} at {search.best_params_}"
    )
    for contender in given.against:
        for n_jobs in given.n_jobs:
            python = sys.executable if contender == "ours" else given.peer_python
            command = [python, __file__, *sys.argv[1:], "--child", name, contender, str(n_jobs)]
            theirs, their_scores = json.loads(
                subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            )
            if given.mode == "lists":
                difference = f"scores differ by {abs(scores - their_scores).max():.4f} at most"
            else:
                difference = f"best {max(their_scores):.4f}"
            label = f"GridSearchCV({contender}, n_jobs={n_jobs})"
            print(f"  {label:38}{theirs:7.2f} s {theirs / seconds:6.1f}x  {difference}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=POWERS)
    parser.add_argument("names", nargs="*", default=["classes", "curve"])
    parser.add_argument("--data", type=Path, default=Path("."))
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--against", nargs="*", choices=MODULES, default=["ours"])
    parser.add_argument("--n-jobs", nargs="+", type=int, default=[1, -1], help="GridSearchCV's processes")
    parser.add_argument("--gammas", nargs="+", type=int, help="only these powers of two")
    parser.add_argument("--repeats", type=int, default=2, help="of our search; the first run may compile")
    parser.add_argument("--peer-python", default=sys.executable, help="has scikit-learn-intelex")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    Cs, gammas = POWERS[given.mode]
    grid = {"C": [2.0**power for power in Cs], "gamma": [2.0**power for power in given.gammas or gammas]}
    if given.child:
        name, contender, n_jobs = given.child
        seconds, scores = time_grid_search(contender, int(n_jobs), grid, *load(name, given))
        print(json.dumps([seconds, scores.tolist()]))
    else:
        for name in given.names:
            compare(name, given, grid)


if __name__ == "__main__":
    main()
