"""The search with no lists, and searches that are cut short."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from widemargin import SVC, SVCCV, SVRCV
from widemargin.tuning.search import ranks
from widemargin.tuning.study import Study

LIBSVM_GRID = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}


def noisy():
    return make_classification(100, 6, n_informative=4, flip_y=0.1, random_state=0)


def test_it_matches_a_large_grid_with_far_fewer_points():
    X, y = load_breast_cancer(return_X_y=True)
    search, grid = SVCCV().fit(scale(X), y), SVCCV(**LIBSVM_GRID, refit=False).fit(scale(X), y)
    assert search.best_score_ >= grid.best_score_ - 0.003
    assert len(search.cv_results_["params"]) < 55
    assert search.best_score_ == pytest.approx(
        cross_val_score(SVC(**search.best_params_), scale(X), y).mean()
    )
    assert search.stopped_by_ is None


def test_it_widens_the_range():
    X = np.random.default_rng(0).uniform(0, 1, (300, 1))
    y = (X[:, 0] * 24).astype(int) % 2  # Stripes, far narrower than the distance between two rows.
    search = SVCCV().fit(X, y)
    assert search.best_params_["gamma"] > 100 and search.best_score_ > 0.85


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_the_units_of_columns_targets_and_weights_do_not_matter(kernel):
    X, y = make_friedman1(50, 5, noise=1, random_state=0)
    plain = SVRCV(kernel=kernel, cv=2, epsilons=[1], refit=False).fit(X, y)
    scaled = SVRCV(kernel=kernel, cv=2, epsilons=[64], tol=0.064, refit=False)
    scaled.fit(X * 1024, y * 64, np.full(50, 1 / 32))
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=0.005)


def test_the_tube_narrows_where_there_is_no_noise():
    X = np.random.default_rng(0).uniform(-3, 3, (60, 1))
    search = SVRCV(cv=3).fit(X, np.sin(X[:, 0]))
    assert search.best_params_["epsilon"] < 0.01 and search.best_score_ > 0.999


def test_a_tie_goes_to_the_simplest_model():
    X = np.arange(40.0)[:, None] + 100 * (np.arange(40)[:, None] % 2)
    search = SVCCV().fit(X, np.arange(40) % 2)
    tied = [
        p
        for p, score in zip(*map(search.cv_results_.get, ["params", "mean_test_score"]), strict=True)
        if score == 1
    ]
    assert len(tied) > 5 and search.best_params_ == min(tied, key=lambda p: (p["C"], p["gamma"]))
    assert len(search.cv_results_["params"]) < 40  # A plateau is not explored.


def test_one_list_is_kept_while_the_other_is_searched():
    results = SVCCV(Cs=[3, 0.7]).fit(*noisy()).cv_results_
    assert set(results["param_C"]) == {3, 0.7} and len(set(results["param_gamma"])) > 3


def test_identical_rows_and_constant_targets():
    assert SVRCV().fit(np.ones((20, 2)), np.full(20, 7.0)).predict([[1, 1]]) == pytest.approx(7)


def test_rounding_does_not_break_ties():
    assert ranks(np.array([0.3, 0.1 + 0.2, np.nan, 0.4, -1])).tolist() == [2, 2, 5, 1, 4]


def after_fits(count, action, monkeypatch):
    calls, run = iter(range(10**6)), Study.run
    monkeypatch.setattr(Study, "run", lambda *given: (next(calls) >= count and action(*given)) or run(*given))


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("lists", [{}, LIBSVM_GRID], ids=["free", "lists"])
def test_ctrl_c_keeps_the_best_so_far(lists, n_jobs, monkeypatch):
    X, y = noisy()
    after_fits(17, interrupt, monkeypatch)
    search = SVCCV(**lists, n_jobs=n_jobs).fit(X, y)
    assert search.stopped_by_ == "interrupt"
    # 17 fits begin three points' folds. Another thread may be caught in the middle of one of them.
    assert 3 - (n_jobs - 1) <= len(search.cv_results_["params"]) <= 3
    assert search.best_score_ == search.cv_results_["mean_test_score"].max()
    np.testing.assert_array_equal(search.predict(X), SVC(**search.best_params_).fit(X, y).predict(X))


def test_ctrl_c_before_any_score_changes_nothing(monkeypatch):
    search = SVCCV(Cs=[1], gammas=[1]).fit(*noisy())
    before = dict(vars(search))
    after_fits(2, interrupt, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        search.fit(*noisy())
    assert all(vars(search)[name] is value for name, value in before.items())


@pytest.mark.parametrize(("cv", "fits", "points"), [(5, 12, 2), ("loo", 4, 4)])
def test_max_time_keeps_the_points_that_were_finished(cv, fits, points, monkeypatch):
    after_fits(fits, lambda study, trial, watch, threads: setattr(watch, "deadline", -np.inf), monkeypatch)
    search = SVCCV(cv=cv, max_time=1000, n_jobs=1).fit(*noisy())
    assert search.stopped_by_ == "max_time" and len(search.cv_results_["params"]) == points
    assert search.best_estimator_.convergence_.reason == "optimal"


def test_max_time_with_nothing_finished_still_gives_a_model():
    X, y = noisy()
    with pytest.warns(ConvergenceWarning) as caught:
        search = SVCCV(max_time=1e-9).fit(X, y)
    assert "No point was scored" in str(caught[0].message)
    assert np.isnan(search.best_score_) and search.predict(X).shape == y.shape


def test_the_progress_bar_counts_the_fits(capsys):
    SVCCV(Cs=2, gammas=3, verbose=True).fit(*noisy())
    assert "30/30" in capsys.readouterr().err
