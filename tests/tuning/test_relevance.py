"""The learnt kernel: its gradients against finite differences, and what it finds."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L1
from widemargin.gram.gradients import DistanceMatrix
from widemargin.model.embedding import FORMULAS
from widemargin.tuning.relevance import adam, evidence, learner
from widemargin.tuning.relevance.examples import Examples, unskewed

METRICS = {GAUSSIAN: "sqeuclidean", LAPLACIAN_L1: "cityblock"}


def kernel(formula, U):
    return np.exp(-cdist(U, U, METRICS[formula]))


def finite_differences(function, at, step=1e-6):
    moves = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + move) - function(at - move)) / (2 * step) for move in moves], at.shape)


@pytest.mark.parametrize("formula", METRICS)
def test_the_gradient_of_a_weighted_sum_of_kernel_values(formula):
    rng = np.random.default_rng(0)
    U, G = 0.4 * rng.normal(size=(37, 3)), rng.normal(size=(37, 37))
    G += G.T
    total, gradient = DistanceMatrix(formula, U).gradient(G)
    assert total == pytest.approx((G * kernel(formula, U)).sum(), abs=1e-3)
    np.testing.assert_allclose(
        gradient, finite_differences(lambda U: (G * kernel(formula, U)).sum(), U), atol=1e-3
    )


def test_each_parameter_climbs_the_marginal_likelihood(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    examples = Examples(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], np.ones(40), False)
    own = learner.Learner(examples, rng, FORMULAS, learner.INITIAL_NARROWING, segments=4, most_mixed=2)
    rows, slopes = np.arange(40), {}
    monkeypatch.setattr(adam.Parameter, "climb", lambda self, slope, *_: slopes.setdefault(self, slope))
    own.climb(rows, 0.1, 1)

    def likelihood(parameter, value):
        monkeypatch.setattr(parameter, "value", value)
        own.warps.climb(rows, np.zeros(X.shape), 0.0, 1)  # Only to make the levels from the bends again.
        terms = [kernel(kind, own.embedded(t, own.warps.at(rows), rows)) for t, kind in enumerate(FORMULAS)]
        K = 1 + np.tensordot(np.exp(own.log_amplitudes.value), terms, 1)
        return multivariate_normal(cov=K + (own.noise + evidence.JITTER * K[0, 0]) * np.eye(40)).logpdf(
            own.Y[:, 0]
        )

    assert len(slopes) == 7
    for parameter, slope in list(slopes.items()):
        start = parameter.value
        expected = finite_differences(lambda value, each=parameter: likelihood(each, value), start)
        likelihood(parameter, start)
        np.testing.assert_allclose(slope, expected, atol=5e-3)


def test_the_noise_is_recovered_and_the_embedding_gives_the_kernel():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=len(X))
    learnt = learner.learn_embedding(Examples(X, y, np.ones(len(X)), False), False, rng)
    assert learnt.noise * y.std() == pytest.approx(0.3, rel=0.2)
    U = learnt.embedding(X[:20])
    terms = [kernel(kind, part) for kind, part in zip(FORMULAS, np.split(U, 3, axis=1), strict=True)]
    np.testing.assert_allclose(
        learnt.embedding.kernel()(U, U), np.tensordot(learnt.embedding.shares, terms, 1)
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_target_is_evened_and_keeps_its_order(sign):
    y = sign * np.random.default_rng(0).lognormal(size=2000)
    evened = unskewed(y)
    assert (evened.argsort() == y.argsort()).all()
    assert abs(np.mean(evened**3)) < 1 < abs(np.mean(((y - y.mean()) / y.std()) ** 3)) / 3
