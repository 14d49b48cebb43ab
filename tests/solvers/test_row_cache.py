"""A working set that takes over the last one's kernel values has the right ones."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from truth import kkt_gap

from widemargin import SVC
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF
from widemargin.solvers.control import Options
from widemargin.solvers.smo.row_cache import RowCache

X = np.random.default_rng(0).normal(size=(1500, 120))


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_working_sets_that_grow_and_shrink(dtype):
    rng = np.random.default_rng(1)
    gram, cache = KernelGram(RBF(0.01).terms(), X), RowCache(Options())
    rows = rng.permutation(len(X))[:200]
    kernel = cache.matrix(len(rows), dtype)
    gram.fill(rows, rows, kernel)
    for kept, added in (190, 100), (290, 33), (280, 7), (287, 0), (201, 86), (287, 150), (420, 0):
        cache.keep(gram, rows, kernel)
        others = np.setdiff1d(np.arange(len(X)), rows)
        rows = rng.permutation(np.append(rng.permutation(rows)[:kept], rng.permutation(others)[:added]))
        kernel = cache.matrix(len(rows), dtype)
        rows = rows[cache.in_known_places(gram, rows, kernel)]
        cache.complete(gram, rows, kernel, threads=2)
        expected = rbf_kernel(X[rows], gamma=0.01)
        np.testing.assert_allclose(kernel[:, : len(rows)], expected, atol=100 * np.finfo(dtype).eps)


def test_a_fit_whose_free_variables_outgrow_the_cache(monkeypatch):
    completed, complete = [], RowCache.complete
    monkeypatch.setattr(RowCache, "complete", lambda *arguments: completed.append(complete(*arguments)))
    y = X[:, 0] * X[:, 1] > 0
    model = SVC(C=10, cache_size=5).fit(X, y)
    assert completed
    assert kkt_gap(model, X, y) <= 1e-3
