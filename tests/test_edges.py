"""Sizes and magnitudes at the edges of what users bring."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from truth import dense, noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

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
