"""SVCCV and SVRCV against GridSearchCV over the plain estimators."""

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV, SVR, SVRCV

TIGHT = 1e-7


def classes(n=120, k=2, seed=0):
    return make_classification(n, 6, n_informative=4, n_classes=k, flip_y=0.1, random_state=seed)


def assert_same_search(ours, theirs, atol=1e-5):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, expected in theirs.cv_results_.items():
        if key.endswith("_score") and "rank" not in key:
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=atol, err_msg=key)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)


@pytest.mark.parametrize("k", [2, 4])
def test_classification_scores_are_those_of_a_grid_search(k):
    (X, y), Cs, gammas = classes(k=k), [100, 0.5, 1e4, 4], ["scale", 0.02, 2]
    ours = SVCCV(Cs=Cs, gammas=gammas, tol=TIGHT).fit(X, y)
    theirs = GridSearchCV(SVC(tol=TIGHT), {"C": Cs, "gamma": gammas}).fit(X, y)
    assert_same_search(ours, theirs)
    means = theirs.cv_results_["mean_test_score"].round(12)  # GridSearchCV lets rounding break a tie.
    assert ours.best_params_ == theirs.cv_results_["params"][means.argmax()]
    best = SVC(tol=TIGHT, **ours.best_params_).fit(X, y)
    np.testing.assert_array_equal(ours.decision_function(X), best.decision_function(X))


def test_regression_scores_are_those_of_a_grid_search():
    X, y = make_friedman1(100, 5, noise=1, random_state=0)
    grid = {"C": [1, 30, 1e3], "gamma": [0.3, 3], "epsilon": [0, 1]}
    ours = SVRCV(**{name + "s": values for name, values in grid.items()}, cv=3, tol=TIGHT).fit(X, y)
    assert_same_search(ours, GridSearchCV(SVR(tol=TIGHT), grid, cv=3).fit(X, y))
