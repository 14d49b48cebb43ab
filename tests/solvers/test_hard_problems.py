"""Ill-conditioned problems end at the optimum, both as one small block and through block SMO."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.solvers.smo import loop

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
UNIX_TIME = 1.7e9


@pytest.fixture(params=[200, 2500])
def problem(request):
    """Rows that stay exact when they are shifted, a noisy target, and its classes."""
    rng = np.random.default_rng(0)
    X = np.round(1024 * rng.normal(size=(request.param, 4))) / 1024
    target = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=len(X))
    return X, target, (target > np.median(target)).astype(int)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "sigmoid"])
def test_unscaled_columns(problem, kernel):
    X, target, y = problem
    X = X * [1, 10, 300, 20000]
    assert kkt_gap(SVC(kernel=kernel, C=10).fit(X, y), X, y) <= 1e-3
    assert kkt_gap(SVR(kernel=kernel).fit(X, target), X, target) <= 1e-3


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_huge_c_with_a_small_gamma(problem, kernel):
    X, _, y = problem
    assert kkt_gap(SVC(kernel=kernel, C=1e6, gamma=1e-3).fit(X, y), X, y) <= 1e-3


def test_polynomials_of_high_degree_or_rank_one(problem):
    X, _, y = problem
    assert kkt_gap(SVC(kernel="poly", degree=9, coef0=1).fit(X, y), X, y) <= 1e-3
    x = 4 + X[:, :1]
    assert kkt_gap(SVC(kernel="poly", degree=4, gamma=1, C=100).fit(x, y), x, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["poly", "rbf", "laplacian", "sigmoid"])
def test_a_year_of_timestamps(problem, kernel):
    X, target, y = problem
    X = X * [1, 1, 1, 1e7] + [0, 0, 0, UNIX_TIME]
    assert kkt_gap(SVC(kernel=kernel, C=10).fit(X, y), X, y) <= 1e-3
    assert kkt_gap(SVR(kernel=kernel).fit(X, target), X, target) <= 1e-3


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR])
@pytest.mark.parametrize(
    ("kernel", "container"),
    [("linear", np.asarray), ("rbf", np.asarray), ("rbf", sparse.csr_array), ("laplacian", np.asarray)],
)
def test_a_shift_to_unix_time_changes_nothing(problem, kind, kernel, container):
    X, target, y = problem
    y = target if kind in (SVR, NuSVR) else y
    model = kind(kernel=kernel, gamma=0.2, tol=1e-4, **{"nu": 0.9} if kind is NuSVC else {})
    want, shifted = values(model.fit(X, y), X), container(X + np.array([UNIX_TIME, 0, 0, 0]))
    np.testing.assert_allclose(values(model.fit(shifted, y), shifted), want, atol=5e-3)


@pytest.mark.parametrize(
    ("options", "scale", "shift"),
    [
        ({"kernel": "poly", "degree": 7, "gamma": 1500}, 0.5, 4),
        ({"kernel": "linear"}, [1, 1, 1, 1e8], UNIX_TIME),
    ],
)
def test_beyond_float64_a_fit_ends_and_says_so(problem, options, scale, shift):
    X, _, y = problem
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = SVC(**options).fit(X := X * scale + shift, y)
    if model.convergence_.reason == "optimal":
        assert kkt_gap(model, X, y) <= 1e-3
    else:
        assert [(w.category, "float64" in str(w.message)) for w in seen] == [(ConvergenceWarning, True)]


@pytest.mark.parametrize("nu", [1e-6, 1e-12])
def test_below_one_row_nu_only_scales_the_one_class_model(problem, nu):
    X, usual = problem[0], 0.9 / len(problem[0])
    want = OneClassSVM(nu=usual, gamma=0.1, tol=1e-7).fit(X).decision_function(X)
    got = OneClassSVM(nu=nu, gamma=0.1).fit(X).decision_function(X)
    np.testing.assert_allclose(got * usual / nu, want, atol=3e-3)


def test_a_tiny_nu_gives_separable_classes_their_hard_margin(problem):
    X, _, y = problem
    X = X + 5 * y[:, None]
    want = SVC(C=1e6, tol=1e-7).fit(X, y).decision_function(X)
    np.testing.assert_allclose(NuSVC(nu=1e-7).fit(X, y).decision_function(X), want, atol=5e-3)


def test_nu_svc_meets_tol_after_its_rescaling_whatever_the_order_of_rows(problem):
    X, _, y = problem
    model = NuSVC(nu=0.5).fit(X, y)
    alpha = abs(model.dual_coef_)
    assert alpha.sum() / alpha.max() == pytest.approx(0.5 * len(X))
    np.testing.assert_array_equal(NuSVC(nu=0.5).fit(X[::-1], y[::-1]).predict(X), model.predict(X))
    model.C = alpha.max()  # It is the C-SVC with this C.
    assert kkt_gap(model, X, y) <= 1e-3


def test_a_nu_that_leaves_no_margin_is_reported(problem):
    X, _, y = problem
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        assert NuSVC(nu=0.01, kernel="linear").fit(X, y).convergence_.reason == "no_margin"


def test_an_infinite_c_in_regression_is_a_hard_tube():
    X = np.random.default_rng(0).normal(size=(50, 3))
    assert abs(SVR(C=np.inf).fit(X, X[:, 0] ** 2).predict(X) - X[:, 0] ** 2).max() <= 0.1 + 1e-3
    with pytest.raises(ValueError, match="no such function"):
        SVR(C=np.inf, kernel="linear").fit(X, X[:, 0] ** 2)


@pytest.mark.parametrize("megabytes", [0.01, 4096, np.inf])
def test_the_cache_size_is_only_a_ceiling(problem, megabytes):
    X, _, y = problem
    assert kkt_gap(SVC(cache_size=megabytes).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("model", [SVC(C=10), SVC(C=10, tol=1e-6), SVR(), OneClassSVM(nu=0.2)])
def test_working_sets_that_are_solved_in_rounds_meet_tol(monkeypatch, model):
    monkeypatch.setattr("widemargin.solvers.smo.sizes.FEWEST_NESTED", 700)
    monkeypatch.setattr("widemargin.solvers.smo.sizes.VIOLATORS_SHARE", 1 / 4)
    rounds = Mock(wraps=loop.solve_in_rounds)
    monkeypatch.setattr(loop, "solve_in_rounds", rounds)
    X, y = noisy_classes(0, 6000)
    y = None if isinstance(model, OneClassSVM) else y
    assert kkt_gap(model.fit(X, y), X, y) <= model.tol
    assert rounds.called
