"""Time widemargin at its extremes: start-up, threads, wide rows, many classes and many rows.

python benchmarks/limits.py [start threads tile single classes large]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV

import widemargin
from widemargin.gram.matrix import SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF
from widemargin.runtime.threads import thread_count


def seconds(call, runs=3):
    return min(timeit.repeat(call, number=1, repeat=runs))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def generated(rows, columns=20):
    return make_classification(rows, columns, n_informative=10, random_state=0)


def start():
    script = "from {} import SVC; from sklearn.datasets import load_iris\n"
    script += "X, y = load_iris(return_X_y=True); SVC().fit(X, y).predict(X)"
    with tempfile.TemporaryDirectory() as cache:

        def process(module, runs):
            command, environment = (
                [sys.executable, "-c", script.format(module)],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            return seconds(lambda: subprocess.run(command, env=environment, check=True), runs)

        theirs, first, later = process("sklearn.svm", 4), process("widemargin", 1), process("widemargin", 4)
    print(f"a fresh process: scikit-learn {theirs:.2f} s; ours {first:.2f} s at first, then {later:.2f} s")


def threads():
    X, y = generated(200_000)
    one, two = (seconds(lambda n=n: widemargin.SVC(n_jobs=n).fit(X, y), 2) for n in (1, 2))
    print(f"200,000 rows: one thread {one:.2f} s, two {two:.2f} s, {one / two:.2f} times faster")
    grid = {"C": [1, 3, 10, 30]}
    for outer, inner in (1, None), (2, None), (2, 1):
        search = GridSearchCV(widemargin.SVC(n_jobs=inner), grid, cv=4, n_jobs=outer, refit=False)
        taken = seconds(partial(search.fit, X[:20_000], y[:20_000]), 2)
        print(f"GridSearchCV(n_jobs={outer}) of SVC(n_jobs={inner}): {taken:.2f} s")


def tile():
    rng, rows = np.random.default_rng(0), np.arange(4096)
    for name, X in (
        ("normal", rng.normal(size=(4096, 768))),
        ("pixel", rng.integers(-127, 128, (4096, 768)) / 255),
    ):
        gram = KernelGram(RBF(1 / 768).terms(), X)
        ours = seconds(partial(gram.matvec, rows, rows, np.ones(4096), SINGLE, thread_count(None)), 8)
        blas = seconds(
            partial(np.matmul, X.astype(SINGLE), X.T.astype(SINGLE), np.empty((4096, 4096), SINGLE)), 8
        )
        print(
            f"768 {name} columns: kernel values come at {blas / ours:.2f} times the rate of BLAS's products"
        )


def single():
    rng = np.random.default_rng(0)
    y = np.arange(60_000) % 2
    X = rng.standard_normal((len(y), 768), np.float32)
    X[1::2] += 0.2
    widemargin.SVC().fit(X[:5000], y[:5000])
    before = peak_megabytes()
    widemargin.SVC().fit(X, y)
    added = peak_megabytes() - before
    print(f"{X.nbytes / 2**20:.0f} MB of float32 rows: the fit adds {added:.0f} MB to the peak")


def classes():
    rng = np.random.default_rng(0)
    y = np.arange(10_000) % 1000
    X, model = rng.normal(size=(1000, 20))[y] + 0.5 * rng.normal(size=(10_000, 20)), widemargin.SVC()
    fit, predict = seconds(lambda: model.fit(X, y), 1), seconds(lambda: model.predict(X), 1)
    print(f"1,000 classes: fit {fit:.1f} s, predict {predict:.1f} s, peak {peak_megabytes():.0f} MB")


def large():
    X, y = generated(1_000_000)
    widemargin.SVC().fit(X[:20_000], y[:20_000])
    for rows in 100_000, 1_000_000:
        started = time.perf_counter()
        model = widemargin.SVC().fit(X[:rows], y[:rows])
        taken, support = time.perf_counter() - started, len(model.support_)
        print(f"{rows:,} rows: {taken:.2f} s, {support:,} support vectors,")
        print(
            f"  {1e9 * taken / rows / support:.2f} ns for each row and support vector, "
            f"gap {model.convergence_.gap:.1e}, "
            f"peak {peak_megabytes():.0f} MB with {X.nbytes / 2**20:.0f} MB of data"
        )


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (start, threads, tile, single, classes, large)}
    if len(sys.argv) == 2:
        PARTS[sys.argv[1]]()
    else:  # Each in a process of its own, so that its peak memory is its own.
        for name in sys.argv[1:] or PARTS:
            subprocess.run([sys.executable, __file__, name], check=True)
