"""Sizes and magnitudes at the edges of what users bring."""

import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from truth import dense, noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.runtime import compiler
from widemargin.runtime.compilation import undisturbed

PATIENCE = 500_000  # Steps. A fit that would never end fails instead.


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 20])  # 20 have more pairs than support vectors.
def test_a_linear_model_sees_past_a_timestamp(classes, container):
    X, y = noisy_classes(0, 60, columns=12, classes=classes)
    far = container(X + 1.7e9 * (np.arange(12) == 3))
    plain, moved = (SVC(kernel="linear", tol=1e-6, decision_function_shape="ovo") for _ in range(2))
    expected = plain.fit(X, y).decision_function(X)
    np.testing.assert_allclose(moved.fit(far, y).decision_function(far), expected, atol=1e-4)
    np.testing.assert_allclose(dense(moved.coef_), plain.coef_, atol=1e-4)
    np.testing.assert_array_equal(moved.predict(far), plain.predict(X))


@pytest.mark.parametrize("rows", [400, 2100])
@pytest.mark.parametrize("estimator", [SVR, NuSVR])
def test_a_constant_added_to_the_targets_moves_only_the_bias(estimator, rows):
    X, _ = noisy_classes(0, rows)
    y, milliseconds = X[:, 0].copy(), 1.7e12
    y[0] = -milliseconds  # A missing date, stored as 0.
    moved = estimator(max_iter=PATIENCE).fit(X, y + milliseconds)
    assert moved.convergence_.reason == "optimal"
    np.testing.assert_allclose(moved.predict(X) - milliseconds, estimator().fit(X, y).predict(X), atol=0.01)


def test_tiny_weights_do_not_stall_the_nu_forms():
    X, y = noisy_classes(0, 2100)
    for estimator, scale in (NuSVC, 1), (OneClassSVM, 1e-25):
        tiny = estimator(max_iter=PATIENCE).fit(X, y, np.full(len(y), 1e-25))
        assert tiny.convergence_.reason == "optimal"
        expected = estimator().fit(X, y).decision_function(X)
        np.testing.assert_allclose(tiny.decision_function(X) / scale, expected, atol=0.01 * expected.std())


@pytest.mark.parametrize("limit", [{"cache_size": np.int16(200)}, {"max_iter": 10**20}])
def test_limits_of_any_integer_type_and_size(limit):
    X, y = noisy_classes(0, 400)
    np.testing.assert_array_equal(SVC(**limit).fit(X, y).dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize("seed", [6, 12, 21, 27])
def test_empty_rows_in_both_classes_end_a_nu_fit_with_no_margin(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(33, 9)) * (rng.random((33, 9)) < 0.1), rng.random(33) < 0.5
    with pytest.warns(ConvergenceWarning, match="margin is zero"):
        NuSVC(kernel="poly", nu=0.2, max_iter=10 * PATIENCE).fit(X, y)


def test_the_objective_is_exact_where_float32_is_not():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(120, 3))
    X, y = 30 * Z, Z[:, 0] + Z[:, 1] ** 2 + 0.5 * rng.normal(size=120) > 1
    model = SVC(kernel="poly", gamma=0.01).fit(X, y)
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    objective = beta @ (0.01 * vectors @ vectors.T) ** 3 @ beta / 2 - abs(beta).sum()
    assert model.convergence_.objective == pytest.approx(objective, rel=1e-7)


def test_a_time_limit_leaves_out_compilation():
    before = time.monotonic() - compiler.working_time()
    undisturbed(time.sleep, 0.05)
    assert time.monotonic() - compiler.working_time() > before + 0.04


def test_the_largest_gamma_makes_every_row_its_own_island():
    X, y = np.arange(6.0)[:, None], np.arange(6) % 2
    np.testing.assert_array_equal(SVC(gamma=1e308).fit(X, y).predict(X), y)


@pytest.mark.parametrize("estimator", [SVC, SVR, OneClassSVM])
def test_the_scale_warning_points_at_the_caller(estimator):
    X = np.random.default_rng(0).normal(size=(100, 4)) * [1e6, 1, 1, 1]
    with pytest.warns(UserWarning, match="hardly see") as seen:
        estimator().fit(X, X[:, 1] > 0)
    assert seen[0].filename == __file__
