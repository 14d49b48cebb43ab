"""LinearSVC and LinearSVR against scikit-learn's and, if it is installed, LIBLINEAR's threaded build.

python benchmarks/linear.py [--data FOLDER] [NAME ...]

Each library runs in a process of its own. A peer counts if its objective is within 1% of ours.
"""

import argparse
import os
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from race.workloads import MAKERS, Workload, load
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

HINGE, L1 = {"loss": "hinge"}, {"penalty": "l1"}
WORKLOADS = {
    "generated text": Workload("documents", "LinearSVC", {}, TfidfTransformer),
    "generated text, L1": Workload("documents", "LinearSVC", L1, TfidfTransformer),
    "generated narrow, hinge": Workload("narrow", "LinearSVC", HINGE),
    "generated wide": Workload("wide", "LinearSVC", {}),
    "generated 20 classes": Workload("twenty", "LinearSVC", {}),
    "generated SVR": Workload("friedman", "LinearSVR", {}),
    "sector, hinge": Workload("sector", "LinearSVC", HINGE, TfidfTransformer),
    "adult": Workload("a9a", "LinearSVC", {}, None),
    "adult, L1": Workload("a9a", "LinearSVC", L1, None),
    "web, hinge": Workload("w8a", "LinearSVC", HINGE, None),
    "ijcnn, C = 100": Workload("ijcnn1", "LinearSVC", {"C": 100}, None),
    "magic, raw": Workload("magic", "LinearSVC", {}, None),
    "skin, hinge": Workload("skin", "LinearSVC", HINGE),
    "letter": Workload("letter", "LinearSVC", {}),
    "usps": Workload("usps", "LinearSVC", {}, None),
    "cpu, raw SVR": Workload("cpusmall", "LinearSVR", {}, None),
}
PEERS = ["sklearn.svm", *(["liblinear"] if find_spec("liblinear") else [])]
NEAR = 1.01


def objective(workload, W, X, y):
    """W is [function, column], with the bias last."""
    F, parameters = (X @ W[:, :-1].T + W[:, -1]).T, workload.parameters
    if workload.estimator == "LinearSVR":
        losses = abs(y - F)
    else:
        signs = np.where(np.unique(y)[-len(W) :, None] == y, 1, -1)
        losses = np.maximum(0, 1 - signs * F) ** (1 if parameters.get("loss") == "hinge" else 2)
    penalty = abs(W).sum() if parameters.get("penalty") == "l1" else np.square(W).sum() / 2
    return penalty + parameters.get("C", 1) * losses.sum()


def median_seconds(fit):
    times = []
    while sum(times) < 1:
        started = time.perf_counter()
        result = fit()
        times.append(time.perf_counter() - started)
    return median(times), result


def by_liblinear(workload, X, y):
    """Its own copy of the rows is not timed. The solvers are those that scikit-learn would choose."""
    api, parameters = import_module("liblinear.liblinearutil"), workload.parameters
    if workload.estimator == "LinearSVR":
        solver = "-s 13 -p 0"  # It has no threaded form.
    else:
        number = (
            5 if "penalty" in parameters else 3 if "loss" in parameters else 1 + (X.shape[0] > X.shape[1])
        )
        solver = f"-s {number} -m {os.cpu_count()}"
    rows = api.problem(y.astype(float), sparse.csr_matrix(X), bias=1)
    options = f"-q -B 1 -c {parameters.get('C', 1)} {solver}"
    seconds, model = median_seconds(lambda: api.train(rows, api.parameter(options)))
    places = np.argsort(model.get_labels() or [0]).tolist()
    return seconds, np.array([np.append(*model.get_decfun(k)) for k in places[len(places) == 2 :]])


def measure(library, workload, folder):
    X, y, _ = load(workload, folder)
    warnings.simplefilter("ignore")
    if library == "liblinear":
        seconds, W = by_liblinear(workload, X, y)
    else:
        model = getattr(import_module(library), workload.estimator)(**workload.parameters)
        if library == "widemargin":
            model.fit(X, y)  # It loads its compiled code.
        seconds, _ = median_seconds(lambda: model.fit(X, y))
        W = np.column_stack([np.atleast_2d(model.coef_), model.intercept_])
    return seconds, objective(workload, W, X, y)


def alone(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def race(names, folder):
    print(
        "| Workload | Fit, ms | Fastest peer, ms | Ratio | Its objective over ours |\n|---|--:|--:|--:|--:|"
    )
    ratios = []
    for name in names:
        seconds, lowest = alone("widemargin", WORKLOADS[name], folder)
        peers = [alone(peer, WORKLOADS[name], folder) for peer in PEERS]
        bar = max(NEAR * lowest, min(value for _, value in peers))
        theirs, value = min(peer for peer in peers if peer[1] <= bar)
        ratios.append(theirs / seconds)
        times = f"{1e3 * seconds:.1f} | {1e3 * theirs:.1f}"
        print(f"| {name} | {times} | {ratios[-1]:.1f}× | {value / lowest:.4f} |")
    print(f"\nIn geometric mean, {geometric_mean(ratios):.1f}×.")


def both_forms():
    """Two classes of text in `SVC` and in `LinearSVC`, and one row's prediction."""
    X, y, rows = load(WORKLOADS["generated text"], None)
    for library in "widemargin", "sklearn.svm":
        module = import_module(library)
        for model in module.SVC(kernel="linear"), module.LinearSVC(loss="hinge"):
            fit, _ = median_seconds(lambda model=model: model.fit(X, y % 2))
            one_row = (
                min(timeit.repeat(lambda model=model, row=rows[:1]: model.predict(row), number=100)) / 100
            )
            print(f"{library} {model}: fit {1e3 * fit:.1f} ms, one row {1e6 * one_row:.0f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    at_hand = [name for name, workload in WORKLOADS.items() if arguments.data or workload.data in MAKERS]
    race(arguments.names or at_hand, arguments.data)
    if not arguments.names:
        both_forms()
