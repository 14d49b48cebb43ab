"""cv="loo" against one cold fit for each row."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import accuracy_score, r2_score

from widemargin import SVC, SVCCV, SVR, SVRCV
from widemargin.tuning.leave_one_out import LeftOut

TIGHT = 1e-9


def left_out(model, X, y, weights, method):
    fits = (clone(model).fit(*(np.delete(a, i, axis=0) for a in (X, y, weights))) for i in range(len(y)))
    return np.concatenate([getattr(fit, method)(X[i : i + 1]) for i, fit in enumerate(fits)])


def assert_exact(model, X, y, weights, Cs, method="predict"):
    parameters = {name: value for name, value in model.get_params().items() if name in SVCCV().get_params()}
    if is_classifier(model):
        search, metric = SVCCV(**parameters), accuracy_score
    else:
        search, metric = SVRCV(epsilons=[model.epsilon], tol=model.tol), r2_score
    search.set_params(Cs=Cs, gammas=[model.gamma], cv="loo", refit=False)
    expected = [left_out(model.set_params(C=C), X, y, weights, method) for C in Cs]
    if method == "predict":
        scores = [metric(y, predicted, sample_weight=weights) for predicted in expected]
        np.testing.assert_allclose(
            search.fit(X, y, weights).cv_results_["mean_test_score"], scores, atol=1e-7
        )
    seen = []
    search.set_params(scoring=lambda m, X, y, sample_weight: seen.append(getattr(m, method)(X)) or 0)
    search.fit(X, y, weights)
    np.testing.assert_allclose(seen, expected, atol=1e-5)


def rows(k, n=36):
    """With copies, unequal weights and rows of no weight."""
    X, y = make_classification(30, 5, n_informative=3, n_classes=k, flip_y=0.15, random_state=1)
    some = np.arange(n) % 30
    return X[some], y[some], np.random.default_rng(0).integers(0, 5, n) / 2


@pytest.mark.parametrize("method", ["predict", "decision_function"])
@pytest.mark.parametrize("k", [2, 3])
def test_classification(k, method):
    assert_exact(SVC(gamma=0.3, tol=TIGHT, class_weight={0: 1.7}), *rows(k), [0.3, 5, 1e3, 1e4], method)


@pytest.mark.parametrize(
    ("parameters", "C"),
    [({"loss": "squared_hinge"}, 2), ({"loss": "logistic"}, 2), ({}, np.inf), ({"cache_size": 0.01}, 2)],
)
def test_other_formulations(parameters, C):
    assert_exact(SVC(gamma=0.3, tol=TIGHT, **parameters), *rows(2), [C], "decision_function")


def test_regression():
    X, y = make_friedman1(35, 5, noise=1, random_state=0)
    assert_exact(SVR(gamma=1, epsilon=1.5, tol=TIGHT), X, y, np.ones(35), [0.01, 3, 300])


def test_a_bias_that_no_free_variable_holds():
    X, y = np.arange(12.0)[:, None] ** 1.3, np.arange(12.0) ** 2
    assert_exact(SVR(gamma=0.1, epsilon=40, tol=TIGHT), X, y, np.ones(12), [0.01])


def test_a_class_of_one_row():
    X, y, _ = rows(2, 30)
    y[7] = -1
    assert_exact(SVC(gamma=0.3, tol=TIGHT), X, y, np.ones(30), [10])


def test_only_support_vectors_on_the_right_side_are_refitted(monkeypatch):
    X, y = make_classification(200, 5, class_sep=2, flip_y=0.05, random_state=0)
    refitted, refit = [], LeftOut._refit
    monkeypatch.setattr(
        LeftOut, "_refit", lambda self, some: refitted.extend(some.tests) or refit(self, some)
    )
    model = SVCCV(Cs=[1], gammas=[0.1], cv="loo").fit(X, y).best_estimator_
    assert sorted(refitted) == sorted(i for i in model.support_ if model.predict(X[[i]]) == y[i])
