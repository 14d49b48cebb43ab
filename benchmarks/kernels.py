"""Time kernel objects on 20,000 rows: python benchmarks/kernels.py [PART ...]

narrow, wide, sparse: the sum of two kernels, and their mean, against the parts' fits together.
laplacian: against scikit-learn's SVC on a precomputed matrix, building it included. That takes 3.2 GB.
others: k(X, Z), check_mercer and explain.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel, rbf_kernel
from sklearn.preprocessing import scale

from widemargin import SVC, SVR, explain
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


def timed(function, *arguments):
    """The least time of three runs, or of as many as start within a second, and the result."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        start, result = time.perf_counter(), function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def sums(X, y, gamma):
    half = X.shape[1] // 2
    for first, second in [
        (RBF(gamma), Polynomial(2, gamma, 1)),
        (RBF(gamma), gamma * Linear()),
        (RBF(gamma), Laplacian(gamma)),
        (RBF(2 * gamma).on(slice(half)), RBF(2 * gamma).on(slice(half, None))),
    ]:
        fits = [timed(SVC(kernel=k).fit, X, y) for k in (first, second, first + second, (first + second) / 2)]
        a, b, both, mean = (seconds for seconds, _ in fits)
        free = [int((abs(model.model_.coefficients) < model.C).sum()) for _, model in fits]
        print(f"{X.shape[1]} columns, {first + second}")
        print(f"  parts {a + b:.2f} s; sum {both / (a + b):.2f}×; mean {mean / (a + b):.2f}×; free {free}")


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
        build, K = timed(partial(matrix, gamma=kernel.gamma), X)
        fit, peer = timed(svm.SVC(kernel="precomputed").fit, K, y)
        difference = abs(model.decision_function(X[:2000]) - peer.decision_function(K[:2000])).max()
        del K
        print(
            f"{kernel}: {ours:.2f} s; scikit-learn {build:.2f} s + {fit:.2f} s: {(build + fit) / ours:.1f}×; "
            f"decision values differ by {difference:.1g}"
        )


def tanimoto(A, B):
    shared = A @ B.T
    return shared / (A.sum(axis=1)[:, None] + B.sum(axis=1) - shared)


def function():
    rng = np.random.default_rng(0)
    X = (rng.random((9000, 2048)) < rng.beta(0.3, 10, 2048)).astype(np.float32)
    y = np.tanh(X @ rng.normal(size=2048) / 7) + rng.normal(size=len(X)) / 4
    SVR(kernel=tanimoto).fit(X[:3000], y[:3000])  # Loads the compiled code.
    for rows in 300, 3000, 9000:
        ours, theirs = (timed(kind(kernel=tanimoto).fit, X[:rows], y[:rows])[0] for kind in (SVR, svm.SVR))
        print(f"SVR with a Tanimoto function on {rows:,} rows: {ours:.3f} s; scikit-learn {theirs:.3f} s")


def others():
    X, y = dense_rows(20)
    for kernel, peer in (RBF(0.05), rbf_kernel), (Laplacian(0.05), laplacian_kernel):
        ours, theirs = timed(kernel, X[:5000], X[-5000:])[0], timed(peer, X[:5000], X[-5000:], 0.05)[0]
        print(f"{kernel} on 5,000 × 5,000: {ours:.3f} s; scikit-learn {theirs:.3f} s")
    print(f"check_mercer: {timed(check_mercer, RBF(0.05), X)[0]:.3f} s")
    fit, model = timed(SVC().fit, X, y)
    print(f"explain: {timed(explain, model, X, y)[0]:.3f} s; the fit {fit:.3f} s")


PARTS = {
    "narrow": lambda: sums(*dense_rows(20), 0.05),
    "wide": lambda: sums(*dense_rows(100), 0.01),
    "sparse": lambda: sums(*sparse_rows(1000), 0.03),
    "laplacian": laplacian,
    "function": function,
    "others": others,
}

if __name__ == "__main__":
    SVC().fit(*(array[:3000] for array in dense_rows(20)))  # Loads the compiled code.
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
