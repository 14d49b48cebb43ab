"""Time kernel objects on 20,000 rows: python benchmarks/kernels.py [sums] [laplacian] [others]

sums: a sum of two kernels against its parts' fits together.
laplacian: against scikit-learn's SVC on a precomputed matrix, building it included. That takes 3.2 GB.
others: k(X, Z), check_mercer and explain.
"""

import sys
import time

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel, rbf_kernel
from sklearn.preprocessing import scale

from widemargin import SVC, explain
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, check_mercer

ROWS = 20_000


def dense_rows(columns):
    X, y = make_classification(
        ROWS, columns, n_informative=10, n_clusters_per_class=4, flip_y=0.05, random_state=0
    )
    return scale(X), y


def sparse_rows(columns):
    """About 20 ones in each row, in columns that are as unequally common as words."""
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((ROWS, columns)) < 3.5 / (3 + np.arange(columns)), dtype=float)
    score = np.sin(X @ rng.normal(size=columns) / 3) + 0.3 * rng.normal(size=ROWS)
    return X, score > np.median(score)


def timed(function, *arguments, repeats=3):
    """The least time, and the result."""
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def sums():
    for name, (X, y), gamma in [
        ("20 columns", dense_rows(20), 0.05),
        ("100 columns", dense_rows(100), 0.01),
        ("1,000 sparse columns", sparse_rows(1000), 0.03),
    ]:
        half = X.shape[1] // 2
        for parts in [
            (RBF(gamma), Laplacian(gamma)),
            (RBF(gamma), Polynomial(2, gamma, 1)),
            (RBF(gamma), gamma * Linear()),
            (RBF(2 * gamma).on(slice(half)), RBF(2 * gamma).on(slice(half, None))),
        ]:
            times, models = zip(
                *(timed(SVC(kernel=k).fit, X, y, repeats=2) for k in (*parts, sum(parts))), strict=True
            )
            steps = [int(model.n_iter_[0]) for model in models]
            print(
                f"{name}, {sum(parts)}:\n  {times[0]:.2f} s and {times[1]:.2f} s, sum {times[2]:.2f} s: "
                f"{times[2] / sum(times[:2]):.2f}×; steps {steps}"
            )


def euclidean_laplacian_kernel(X, gamma):
    K = euclidean_distances(X)
    return np.exp(np.multiply(K, -gamma, out=K), out=K)


def laplacian():
    X, y = dense_rows(20)
    for kernel, matrix in (
        (Laplacian(0.05), laplacian_kernel),
        (Laplacian(0.2, 2), euclidean_laplacian_kernel),
    ):
        ours, model = timed(SVC(kernel=kernel).fit, X, y)
        build, K = timed(lambda f, gamma: f(X, gamma=gamma), matrix, kernel.gamma, repeats=1)
        fit, peer = timed(svm.SVC(kernel="precomputed").fit, K, y, repeats=1)
        difference = abs(model.decision_function(X[:2000]) - peer.decision_function(K[:2000])).max()
        del K
        print(
            f"{kernel}: {ours:.2f} s; scikit-learn {build:.2f} s + {fit:.2f} s: {(build + fit) / ours:.1f}×; "
            f"decision values differ by {difference:.1g}"
        )


def others():
    X, y = dense_rows(20)
    for kernel, peer in (RBF(0.05), rbf_kernel), (Laplacian(0.05), laplacian_kernel):
        ours, theirs = timed(kernel, X[:5000], X[-5000:])[0], timed(peer, X[:5000], X[-5000:], 0.05)[0]
        print(f"{kernel} on 5,000 × 5,000: {ours:.3f} s; scikit-learn {theirs:.3f} s")
    print(f"check_mercer: {timed(check_mercer, RBF(0.05), X)[0]:.3f} s")
    fit, model = timed(SVC().fit, X, y)
    print(f"explain: {timed(explain, model, X, y)[0]:.3f} s; the fit {fit:.3f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sums", "laplacian", "others"]:
        {"sums": sums, "laplacian": laplacian, "others": others}[part]()
