"""`SVR` with the squared ε-insensitive loss."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_score

from widemargin import SVR, SVRCV
from widemargin.solvers.smo import finish

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
SQUARED = {"loss": "squared_epsilon_insensitive"}


def wave(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    return X, 40 + np.sin(2 * X[:, 0]) + X[:, 1] + rng.exponential(0.5, rows), rng.uniform(0.5, 2, rows)


@pytest.mark.parametrize("C", [0.1, 1e4])
def test_with_no_tube_it_is_the_least_squares_svm(C):
    X, y, weights = wave(200)
    system = np.ones((201, 201))
    system[0, 0], system[1:, 1:] = 0, rbf_kernel(X, gamma=0.3) + np.diag(1 / (2 * C * weights))
    bias, *beta = np.linalg.solve(system, np.append(0, y))
    model = SVR(C=C, epsilon=0, gamma=0.3, tol=1e-7, **SQUARED).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), rbf_kernel(X, gamma=0.3) @ beta + bias, atol=1e-5)


@pytest.mark.parametrize("pair_steps", [finish.PAIR_STEPS, 0.1])
@pytest.mark.parametrize("epsilon", [0, 0.4])
@pytest.mark.parametrize(("kernel", "C"), [("rbf", 3), ("rbf", 300), ("laplacian", 10), ("linear", 100)])
def test_each_multiplier_is_its_rows_error_beyond_the_tube(kernel, C, epsilon, pair_steps, monkeypatch):
    monkeypatch.setattr(finish, "PAIR_STEPS", pair_steps)
    X, y, weights = wave(2100)
    model = SVR(kernel=kernel, C=C, epsilon=epsilon, **SQUARED).fit(X, y, weights)
    beta, errors = np.bincount(model.support_, model.dual_coef_[0], len(y)), y - model.predict(X)
    beyond = errors - errors.clip(-epsilon, epsilon)
    np.testing.assert_allclose(beta / (2 * C * weights), beyond, atol=model.tol)
    assert abs(beta.sum()) < 1e-9 * abs(beta).sum()


def test_a_fit_that_stops_short_is_no_worse_than_the_mean():
    X, y, _ = wave(2100)
    with pytest.warns(match="terminated early"):
        model = SVR(C=10, max_iter=300, **SQUARED).fit(X, y)
    assert model.score(X, y) > 0


@pytest.mark.parametrize("cv", [3, "loo"])
def test_a_search_scores_the_same_loss(cv):
    X, y, _ = wave(40)
    options = {"scoring": "neg_mean_absolute_error"}
    search = SVRCV(Cs=[1, 5], gammas=[0.3], epsilons=[0.1], cv=cv, tol=1e-6, **options, **SQUARED).fit(X, y)
    model = SVR(tol=1e-6, **search.best_params_, **SQUARED)
    scores = cross_val_score(model, X, y, cv=LeaveOneOut() if cv == "loo" else cv, **options)
    assert search.best_score_ == pytest.approx(scores.mean(), abs=1e-4)
