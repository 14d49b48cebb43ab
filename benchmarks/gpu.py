"""Checks and times `device="cuda"` on a GPU: python benchmarks/gpu.py [--no-tests] [LIBSVM files]

It runs the estimator tests on the GPU. It then fits each workload there and on the CPU, transfers included,
and has the CPU recompute each model's KKT gap in float64. It fails if a test does, or a gap exceeds `tol`.
"""

import argparse
import gzip
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file, make_classification

from widemargin import SVC
from widemargin.backends.cuda import what_is_missing
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF
from widemargin.runtime.threads import thread_count

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Where Debian's dataset-fashion-mnist puts it.
TESTS = [
    "backends/test_cuda.py",
    "backends/test_cuda_interfaces.py",
    "kernels/test_kernels.py",
    "problem",
    "solvers/test_hard_problems.py",
    "solvers/test_optimum.py",
    "training/test_probability.py",
    "training/test_weights.py",
]


def timed(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def workloads(arguments):
    for path in arguments.files:
        yield path, *load_svmlight_file(path), 1.0
    if arguments.fashion.exists():
        images, labels = (
            np.frombuffer(gzip.decompress((arguments.fashion / name).read_bytes()), np.uint8, offset=header)
            for name, header in [("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8)]
        )
        yield "Fashion-MNIST", images.reshape(-1, 784) / 255, labels, 10.0
    else:
        print(f"Fashion-MNIST is not in {arguments.fashion}")
    yield "generated", *make_classification(arguments.rows, 50, n_informative=20, random_state=0), 1.0


def kkt_gap(model, X, y):
    """The worst pair's, from the CPU's float64 decision values."""
    codes = np.searchsorted(model.classes_, y)
    gaps = []
    values = model.model_.decision_values(X, threads=thread_count(None))
    alpha = np.zeros((len(model.classes_) - 1, len(y)))
    alpha[:, model.support_] = abs(model.model_.coefficients)
    for pair, (first, second) in enumerate(combinations(range(len(model.classes_)), 2)):
        rows = np.flatnonzero((codes == first) | (codes == second))
        is_first = codes[rows] == first
        own = np.where(is_first, alpha[second - 1, rows], alpha[first, rows])
        slopes = np.where(is_first, 1, -1) - values[rows, pair]
        can_grow = own < model.C * (1 - 1e-12)
        can_shrink = own > 0
        rising = np.where(is_first, can_grow, can_shrink)
        falling = np.where(is_first, can_shrink, can_grow)
        gaps.append(slopes[rising].max(initial=-np.inf) - slopes[falling].min(initial=np.inf))
    return max(gaps)


def peers():
    for module in "cuml.svm", "thundersvm":
        if find_spec(module.partition(".")[0]):
            yield module, __import__(module, fromlist=["SVC"]).SVC


def fits(arguments):
    """Returns whether every fit met its tolerance."""
    small = make_classification(5000, 50, random_state=0)
    all_met = True
    for device in "cpu", "cuda":  # Compilation is not timed.
        for rows in 500, 5000:
            SVC(device=device).fit(small[0][:rows], small[1][:rows])
    for name, X, y, C in workloads(arguments):
        model = SVC(C=C, device="cuda")
        seconds = min(timed(model.fit, X, y) for _ in range(2))
        gap = kkt_gap(model, X, y)
        all_met &= gap <= model.tol
        print(f"{name}, {X.shape[0]:,} × {X.shape[1]:,}: {len(model.support_):,} vectors, gap {gap:.2e}")
        print(f"  cuda: fit {seconds:.2f} s, predict {timed(model.predict, X):.2f} s", flush=True)
        model.set_params(device="cpu")
        print(f"  cpu:  fit {timed(model.fit, X, y):.2f} s, predict {timed(model.predict, X):.2f} s")
        for peer, kind in peers():
            other = kind(C=C, gamma=model.gamma_, tol=model.tol)
            print(f"  {peer}: fit {min(timed(other.fit, X, y) for _ in range(2)):.2f} s", flush=True)
    return all_met


def rates(cupy, rows=65536, terms=8192):
    """The tiles' multiply-adds, formula and transfers included, as a share of cuBLAS's bare product."""
    from widemargin.backends.cuda.gram import device_gram

    def product(square):
        square @ square
        cupy.cuda.Device().synchronize()

    for dtype in SINGLE, DOUBLE:
        square = cupy.ones((terms, terms), dtype)
        best = terms**3 / min(timed(product, square) for _ in range(3))
        for width in 50, 784:
            X = np.random.default_rng(0).normal(size=(rows, width))
            gram = device_gram(KernelGram(RBF(1 / width).terms(), X))
            operands = np.arange(rows), np.arange(terms), np.ones(terms), dtype
            ours = rows * terms * width / min(timed(gram.matvec, *operands) for _ in range(3))
            print(f"{dtype}, {width} columns: {2e-12 * ours:.1f} TFLOP/s, {ours / best:.0%} of a product's")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="more classification workloads, in LIBSVM's format")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated workload")
    parser.add_argument("--fashion", type=Path, default=FASHION, help="the folder of Fashion-MNIST's files")
    arguments = parser.parse_args()
    if missing := what_is_missing():
        sys.exit(f"This needs CUDA, but {missing}.")
    import cupy

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), flush=True)
    files = [f"tests/{name}" for name in TESTS]
    command = [sys.executable, "-m", "pytest", "-q", "--device=cuda", *files]
    have_passed = arguments.no_tests or not subprocess.run(command, cwd=Path(__file__).parents[1]).returncode
    rates(cupy)
    sys.exit(0 if fits(arguments) and have_passed else "A check failed.")


if __name__ == "__main__":
    main()
