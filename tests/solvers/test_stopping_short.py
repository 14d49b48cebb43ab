"""Every fit ends, and one that stops short returns the best model that it has passed."""

import re
import warnings

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.exceptions import ConvergenceWarning
from truth import noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.problem.losses import LOSSES

pytestmark = pytest.mark.filterwarnings("ignore:Solver terminated early", "ignore::widemargin.ScaleWarning")
PATIENCE = 20_000_000  # Steps. A fit that would never end fails instead.


def risk(model, y, f):
    if isinstance(model, SVR):
        return model.C * np.maximum(0, abs(y - f) - model.epsilon).sum()
    return model.C * LOSSES[model.loss].of_margin((2.0 * y - 1) * f).sum()


def primal(model, X, y):
    f = getattr(model, "decision_function", model.predict)(X)
    if model.kernel == "linear":
        return (model.coef_**2).sum() / 2 + risk(model, y, f)
    return model.dual_coef_[0] @ (f[model.support_] - model.intercept_) / 2 + risk(model, y, f)


def best_constant(model, y):
    return minimize_scalar(lambda b: risk(model, y, b), bounds=(-5, 5), options={"xatol": 1e-9}).fun


def noisy_plane(rows, columns=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, 1 * (X.sum(axis=1) + rng.normal(size=rows) > 0.5)


MODELS = [SVR(), *(SVC(loss=loss) for loss in LOSSES)]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(("kernel", "rows"), [("rbf", 300), ("rbf", 2500), ("linear", 300), ("linear", 7000)])
def test_at_any_limit_the_model_beats_a_constant_and_its_bound_holds(model, kernel, rows):
    X, y = noisy_plane(rows)
    lowest = primal(model.set_params(kernel=kernel, C=10, max_iter=-1).fit(X, y), X, y)
    assert model.convergence_.duality_gap is None
    for steps in 0, 1, 5, 30, 300, 3000:
        objective = primal(model.set_params(max_iter=steps).fit(X, y), X, y)
        assert np.sum(model.n_iter_) <= steps
        assert objective <= best_constant(model, y) * (1 + 1e-6)
        if model.fit_status_:
            dual = -model.convergence_.objective
            assert dual <= lowest * (1 + 1e-14)
            assert model.convergence_.duality_gap == pytest.approx(1 - dual / objective, abs=1e-4)


@pytest.mark.parametrize("kind", [NuSVC, NuSVR, OneClassSVM])
def test_the_nu_forms_report_a_duality_gap_that_closes(kind):
    X, y = noisy_plane(1000)
    steps = int(np.sum(kind().fit(X, y).n_iter_))
    early, late = (kind(max_iter=limit).fit(X, y).convergence_ for limit in (steps // 20, steps * 9 // 10))
    assert 0 < late.duality_gap < early.duality_gap / 10 <= 0.1


def test_the_warning_says_how_far_the_optimum_is():
    X, y = noisy_plane(1000)
    with pytest.warns(ConvergenceWarning) as seen:
        model = SVC(max_iter=400).fit(X, y)
    percent = float(re.search(r"at most ([\d.]+)% below", str(seen[0].message))[1])
    assert percent == pytest.approx(100 * model.convergence_.duality_gap, rel=0.06)


@pytest.mark.parametrize("rows", [300, 2500])
def test_a_warm_start_never_loses_ground_and_still_arrives(rows):
    X, y = noisy_plane(rows)
    model, objectives = SVC(C=100, warm_start=True, max_iter=rows), []
    while not objectives or model.fit_status_:
        objectives.append(model.fit(X, y).convergence_.objective)
        assert len(objectives) < 200
    assert len(objectives) > 2
    assert (np.diff(objectives) < 1e-4 * abs(objectives[-1])).all()  # Momentum may overshoot a little.
    optimum = primal(model, X, y)
    assert primal(model.set_params(tol=1e-12, max_iter=3).fit(X, y), X, y) <= optimum * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
def test_newtons_best_step_is_kept_when_no_multipliers_can_hold_it(loss):
    X, y = noisy_plane(500)
    optimum = SVC(kernel="linear", loss=loss).fit(X, y).score(X, y)
    X[:, 0] *= 1e7
    assert SVC(kernel="linear", loss=loss, max_iter=100_000).fit(X, y).score(X, y) > optimum - 0.02


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("sentinel", [-3.4e38, 1e20, 9.99e11])
def test_cells_that_stand_for_no_data_cannot_keep_a_fit_going(sentinel, kernel, model):
    X, y = noisy_plane(120, 3)
    X[0, 0] = X[1, 1] = sentinel
    assert model.set_params(kernel=kernel, C=1, max_iter=PATIENCE).fit(X, y).convergence_.reason != "max_iter"


def test_a_hopeless_fit_ends_in_a_warning_or_a_refusal_of_our_own():
    X, y = noisy_plane(1400, 2)
    model = SVC(kernel="poly", degree=2, gamma=10, coef0=1, C=0.1, loss="exponential", cache_size=1)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            model.fit(X + np.array([7e7, 0]), y)
        except ValueError as error:
            seen.append(error)
    assert "float64" in str(getattr(seen[-1], "message", seen[-1]))


@pytest.mark.parametrize(("kernel", "rows"), [("linear", 8000), ("rbf", 2500), ("rbf", 200)])
def test_a_limit_that_is_not_reached_changes_nothing(kernel, rows):
    X, y = noisy_classes(0, rows, spread=0.5)
    free, limited = (
        SVC(kernel=kernel, **limit).fit(X, y) for limit in ({}, {"max_iter": 10**9, "max_time": 1e6})
    )
    np.testing.assert_array_equal(limited.n_iter_, free.n_iter_)
    np.testing.assert_array_equal(limited.dual_coef_, free.dual_coef_)


def test_platts_solver_ends_when_rounding_sends_it_round_in_a_circle():
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = X[:, 0] > 0
    X[3, 1] = X[7, 2] = -3.4e38
    assert SVC(kernel="linear", solver="platt", max_iter=200_000).fit(X, y).convergence_.reason != "max_iter"


def test_more_steps_never_give_a_small_problem_a_worse_model():
    X, _ = noisy_plane(600)
    y = X.sum(axis=1) + np.random.default_rng(1).normal(size=600)
    objectives = [primal(SVR(kernel="linear", C=100, max_iter=2**k).fit(X, y), X, y) for k in range(12)]
    assert (np.diff(objectives) <= 1e-6 * objectives[-1]).all()
