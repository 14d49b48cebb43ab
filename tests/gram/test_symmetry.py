"""What a kernel matrix's symmetry saves, or a copy of scattered rows, changes no value."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from widemargin.gram import tiled
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF, Laplacian

X = np.random.default_rng(0).normal(size=(2500, 5))


@pytest.mark.parametrize(
    "rows", [X, sparse.random(2500, 60, 0.1, "csr", random_state=0)], ids=["dense", "csr"]
)
@pytest.mark.parametrize(("lefts", "rights"), [(2500, 2500), (2001, 1777), (1500, 2500), (300, 0), (0, 300)])
def test_a_product_with_rows_on_both_sides(rows, lefts, rights, monkeypatch):
    monkeypatch.setattr(tiled, "MOST_BELOW", 500)
    rng = np.random.default_rng(1)
    lefts, rights = rng.permutation(2500)[:lefts], rng.permutation(2500)[:rights]
    weights = rng.normal(size=len(rights))
    K = rbf_kernel(rows, gamma=0.3) + laplacian_kernel(rows, gamma=0.2)
    gram = KernelGram((RBF(0.3) + Laplacian(0.2)).terms(), rows)
    alone, shared = (gram.exact_matvec(lefts, rights, weights, threads) for threads in (1, 3))
    np.testing.assert_allclose(alone, K[np.ix_(lefts, rights)] @ weights, atol=1e-11, rtol=0)
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("density", [1, 0.3, 0.001])
def test_a_product_with_a_few_scattered_rows(density):
    rows = sparse.random(2500, 60, density, "csr", random_state=0)
    rights, weights = np.array([2499, 7, 1200, 0, 8]), np.arange(1.0, 6)
    K = rbf_kernel(rows, rows[rights], gamma=0.3) + laplacian_kernel(rows, rows[rights], gamma=0.2)
    gram = KernelGram((RBF(0.3) + Laplacian(0.2)).terms(), rows)
    np.testing.assert_allclose(gram.matvec(np.arange(2500), rights, weights, np.dtype(float), 2), K @ weights)
