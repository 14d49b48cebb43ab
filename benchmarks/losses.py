"""The figures of docs/solvers.md: python benchmarks/losses.py [gaussian] [linear] [hard]

Each time is the least of three fits to 20,000 generated rows, on all cores.
"""

import sys
import timeit
from contextlib import suppress
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from widemargin import SVC

LOSSES = ["hinge", "squared_hinge", "logistic", "exponential"]


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=3))


def generated(columns=20, noise=0.05):
    return make_classification(20_000, columns, n_informative=10, flip_y=noise, random_state=0)


def gaussian():
    for columns, noise in (20, 0.05), (20, 0.3), (100, 0.05):
        X, y = generated(columns, noise)
        for loss in LOSSES:
            model = SVC(loss=loss)
            whole = seconds(partial(model.fit, X, y))
            each = whole / len(model.support_)
            if loss == "hinge":
                hinge = each
            print(
                f"{columns} columns, {noise:.0%} random labels, {loss}: {whole:.2f} s, "
                f"{len(model.support_):,} support vectors, {each * 1e6:.0f} µs each, "
                f"{each / hinge:.1f} times the hinge's",
                flush=True,
            )


def linear():
    X, y = generated()
    for name, rows in {"even columns": X, "columns scaled by 1 to 1,000": X * np.logspace(0, 3, 20)}.items():
        for loss in LOSSES[1:]:
            model = SVC(kernel="linear", loss=loss)
            print(f"{name}, {loss}: {seconds(partial(model.fit, rows, y)):.3f} s, {model.n_iter_[0]} steps")
        theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10)
        whole, ours = (
            seconds(partial(theirs.fit, rows, y)),
            SVC(kernel="linear", loss="logistic").fit(rows, y),
        )
        difference = abs(theirs.decision_function(rows) - ours.decision_function(rows)).max()
        print(f"{name}, LogisticRegression: {whole:.3f} s; f differs from ours by at most {difference:.0e}")


def hard():
    def refused(model, X, y):
        with suppress(ValueError):
            sys.exit(f"{model.fit(X, y)} was not refused")

    X, y = generated()
    print(f"linear, inseparable: {seconds(partial(refused, SVC(C=np.inf, kernel='linear'), X, y)):.3f} s")
    X[0], y[0] = X[1], 1 - y[1]
    print(f"rbf, equal rows of two classes: {seconds(partial(refused, SVC(C=np.inf), X, y)):.3f} s")


if __name__ == "__main__":
    for part in linear, hard, gaussian:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
