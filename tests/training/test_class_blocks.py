"""Many classes of wide rows, whose pairs are solved on stored matrices."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, NuSVC
from widemargin.gram.given import BlockDiagonalGram
from widemargin.training import class_blocks

rng = np.random.default_rng(0)
y = rng.permutation(np.repeat(np.arange(20), np.r_[1, 2, 90, rng.integers(20, 60, 17)]))
X = rng.normal(size=(len(y), 300)) + rng.normal(size=(20, 300))[y] / 4


@pytest.fixture
def stored(monkeypatch):
    made = []

    def noted(*arguments):
        made.append(BlockDiagonalGram(*arguments))
        return made[-1]

    monkeypatch.setattr(class_blocks, "BlockDiagonalGram", noted)
    return made


@pytest.mark.parametrize(
    "ours, theirs, options", [(SVC, svm.SVC, {"C": 2}), (NuSVC, svm.NuSVC, {"nu": 0.02})], ids=["C", "nu"]
)
def test_the_model_is_scikit_learns(stored, ours, theirs, options):
    models = [kind(tol=1e-7, decision_function_shape="ovo", **options).fit(X, y) for kind in (ours, theirs)]
    assert stored
    np.testing.assert_allclose(*(model.decision_function(X[:50] * 0.9) for model in models), atol=1e-4)


def test_probabilities_are_those_of_the_precomputed_matrix(stored):
    weights = np.resize([1, 2.5, 0], len(y)) + (y < 2)
    model = SVC(gamma=0.003, probability=True).fit(X, y, weights)
    stored_blocks, stored[:] = len(stored), []
    K = rbf_kernel(X, gamma=0.003)
    peer = SVC(kernel="precomputed", probability=True).fit(K, y, weights)
    assert stored_blocks and not stored
    assert abs(model.predict_proba(X[:50]) - peer.predict_proba(K[:50])).mean() < 0.01


def test_a_pair_that_outlasts_its_batch_is_finished_on_its_stored_matrix(stored, monkeypatch):
    expected = SVC(C=100, gamma=1e-4, tol=1e-6).fit(X, y)
    monkeypatch.setattr("widemargin.solvers.solve.SMALL_ROWS", 0)
    model = SVC(C=100, gamma=1e-4, tol=1e-6).fit(X, y)
    assert model.convergence_.objective == pytest.approx(expected.convergence_.objective, rel=1e-8)
    assert stored


def test_nothing_is_stored_once_time_is_up(stored):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(max_time=1e-9).fit(X, y)
    assert not stored
