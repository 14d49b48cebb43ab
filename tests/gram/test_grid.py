"""Rows on a grid, whose products are summed in integers."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel

from widemargin import SVC, SVR
from widemargin.backends.dask.shard import Layouts, Piece
from widemargin.gram.grid import HAS_INTEGER_PRODUCTS, MOST_MULTIPLE
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF, Linear, Polynomial

pytestmark = pytest.mark.skipif(not HAS_INTEGER_PRODUCTS, reason="this processor keeps to floating point")


def pixels(rows, width=131, seed=0):
    """Some columns are nearly empty, so that they are stored sparsely."""
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(rows, width)) * (rng.random((rows, width)) < np.linspace(0, 4, width))


GRIDS = {
    "pixels": (pixels(300) / 255, {SINGLE, DOUBLE}),
    "pixels in float32": (pixels(300).astype("f4") / 255, {SINGLE}),
    "signs": (np.sign(pixels(300) - 100.5), {SINGLE, DOUBLE}),
    "no smallest multiple": (np.choose(pixels(300) % 4, [0, 0.2, -0.3, 0.5]), {SINGLE, DOUBLE}),
    "sparse": (sparse.csr_array(np.hstack([pixels(300), np.eye(300)]) / 8), {SINGLE, DOUBLE}),
    "one row off it": (np.vstack([pixels(299), np.full(131, 0.37)]), set()),
    "one row beyond it": (np.vstack([pixels(299), np.full(131, 40_000)]), set()),
    "noise": (np.random.default_rng(0).normal(size=(300, 131)), set()),
}


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE])
def test_values_are_within_their_bounds_of_scikit_learns(name, dtype):
    X, precisions = GRIDS[name]
    exact = X.astype(float)
    gamma = 1 / (exact * exact).sum(axis=1).mean()
    truths = (
        (RBF(gamma), rbf_kernel(exact, gamma=gamma)),
        (Polynomial(3, gamma, 1), polynomial_kernel(exact, gamma=gamma)),
        (RBF(gamma) + gamma * Linear(), rbf_kernel(exact, gamma=gamma) + gamma * linear_kernel(exact)),
    )
    for kernel, truth in truths:
        gram, rows = KernelGram(kernel.terms(), X), np.arange(300)
        assert set(gram.grid_records) == precisions
        K = np.empty((300, 320), dtype)
        gram.fill(rows, rows, K)
        assert (abs(K[:, :300] - truth) <= np.outer(gram.rounding(dtype), gram.rounding(dtype))).all()


def test_the_largest_multiples_do_not_overflow():
    X = np.array([[MOST_MULTIPLE], [-MOST_MULTIPLE], [1], [0]] * 16) * np.ones(1500)
    gram = KernelGram(Linear().terms(), X)
    assert gram.is_on_grid(np.arange(4), DOUBLE)
    assert np.array_equal(gram.block(np.arange(4), np.arange(4)), X[:4] @ X[:4].T)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ours, theirs, classes", [(SVC, svm.SVC, 2), (SVC, svm.SVC, 3), (SVR, svm.SVR, 5)])
def test_rows_on_and_off_the_grid_get_scikit_learns_values_in_any_batch(ours, theirs, classes, dtype):
    X, Z = (pixels(rows, seed=rows).astype(dtype) / 255 for rows in (2200, 150))
    y = X[:, -classes:].argmax(axis=1)
    Z[::3] *= 1.001
    Z[1::7, -1] = 300
    model, peer = (kind(tol=1e-5).fit(X, y) for kind in (ours, theirs))
    method = "predict" if ours is SVR else "decision_function"
    values = getattr(model, method)(Z)
    assert values == pytest.approx(getattr(peer, method)(Z), abs=1e-4)
    assert model.predict(Z) == pytest.approx(peer.predict(Z), abs=1e-4)
    assert np.array_equal(values[:12], [getattr(model, method)(row[None])[0] for row in Z[:12]])


def test_a_workers_rows_on_a_grid_meet_rows_that_are_off_it():
    X = sparse.csr_array(pixels(300) / 255)
    Z = X[:20] * 1.001
    piece = Piece(X, Layouts(RBF(0.05), X), None, 1)
    np.testing.assert_allclose(piece.block(np.arange(300), Z), rbf_kernel(X, Z, gamma=0.05), rtol=1e-12)
