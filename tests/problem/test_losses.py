"""The smooth losses, against their primal problems, scikit-learn and the optimality conditions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from truth import expansion, kernel_matrix, noisy_classes, pair_functions

from widemargin import SVC

# Each loss of z = y f(x), and its negated derivative.
PRIMAL = {
    "squared_hinge": (lambda z: np.maximum(0, 1 - z) ** 2, lambda z: 2 * np.maximum(0, 1 - z)),
    "logistic": (lambda z: np.logaddexp(0, -z), lambda z: expit(-z)),
    "exponential": (lambda z: np.exp(-z), lambda z: np.exp(-z)),
}
every_loss = pytest.mark.parametrize("loss", PRIMAL)


def assert_optimal(model, X, y, weights=1.0):
    """Σβ = 0, and each α is −C loss′(z) for some z within `tol` of its row's margin."""
    costs = model.C * weights * model.class_weight_[np.searchsorted(model.classes_, y)]
    pull, objective = PRIMAL[model.loss][1], 0
    for pair, (rows, signs, beta, bias) in enumerate(pair_functions(model, y)):
        assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
        f = expansion(model, X, beta, pair)[rows]
        z, alpha, C = signs * (f + bias), signs * beta[rows], costs[rows]
        assert np.all(alpha >= C * (pull(z + model.tol) * (1 - 1e-14) - 1e-39))
        assert np.all(alpha <= C * (pull(z - model.tol) * (1 + 1e-14) + 1e-39))
        objective += beta[rows] @ f / 2 + C @ PRIMAL[model.loss][0](z)
    return objective


def primal_minimum(features, signs, costs, loss):
    """(w, b) and the least ½‖w‖² + Σ C loss, by a general minimiser."""
    value, pull = PRIMAL[loss]

    def primal(point):
        w, z = point[:-1], signs * (features @ point[:-1] + point[-1])
        beta = signs * costs * pull(z)
        return w @ w / 2 + costs @ value(z), np.append(w - beta @ features, -beta.sum())

    found = minimize(primal, np.zeros(features.shape[1] + 1), jac=True, method="BFGS", tol=1e-10)
    return found.x, found.fun


@every_loss
@pytest.mark.parametrize("rows", [100, 3000])
def test_linear_models_minimise_their_primal(loss, rows):
    X, y = noisy_classes(0, rows, spread=0.5)
    weights = np.random.default_rng(0).integers(0, 4, rows) / 2
    model = SVC(kernel="linear", loss=loss, C=0.7, class_weight={1: 3}).fit(X, y, weights)
    point, least = primal_minimum(X, 2.0 * y - 1, 0.7 * weights * (1 + 2 * y), loss)
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), point, atol=1e-3)
    assert -model.convergence_.objective == pytest.approx(least, rel=1e-6)


@every_loss
@pytest.mark.parametrize("kernel", ["poly", "rbf", "laplacian"])
def test_kernel_models_minimise_their_primal(loss, kernel):
    X, y = noisy_classes(1, 30, 3)
    model = SVC(kernel=kernel, loss=loss, C=2, coef0=1, tol=1e-7).fit(X, y)
    values, vectors = np.linalg.eigh(kernel_matrix(model, X, X))
    features = vectors * np.sqrt(values.clip(0))
    point, least = primal_minimum(features, 2.0 * y - 1, np.full(30, 2.0), loss)
    np.testing.assert_allclose(model.decision_function(X), features @ point[:-1] + point[-1], atol=1e-5)
    assert -model.convergence_.objective == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize("C", [1e-3, 1, 100])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_logistic_regression_on_raw_columns(C, class_weight):
    X, y = load_breast_cancer(return_X_y=True)
    ours = SVC(kernel="linear", loss="logistic", C=C, class_weight=class_weight).fit(X, y)
    theirs = LogisticRegression(C=C, class_weight=class_weight, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


@every_loss
@pytest.mark.parametrize("seed", range(24))
def test_random_problems_end_at_the_optimum(loss, seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, rng.integers(8, 150), rng.integers(1, 8), 2 + seed % 3, rng.uniform(0.2, 3))
    X, y = np.vstack([X, X[:4]]), np.append(y, np.roll(y[:4], 1))
    weights = 10 ** rng.uniform(-1, 1, len(y))
    kernel = ["linear", "poly", "rbf", "laplacian"][seed % 4]
    C, tol = 10 ** rng.uniform(-6, 4), 10 ** rng.uniform(-6, -3)
    model = SVC(loss=loss, kernel=kernel, coef0=1, C=C, tol=tol, class_weight="balanced").fit(X, y, weights)
    assert assert_optimal(model, X, y, weights) == pytest.approx(-model.convergence_.objective, rel=1e-2)


@every_loss
@pytest.mark.parametrize(
    ("rows", "scales", "spread", "params"),
    [
        (2500, 1, 0.5, {}),
        (2500, 1, 0.5, {"tol": 1e-7, "kernel": "laplacian", "C": 0.1}),
        (300, 1, 0.5, {"C": 1e8}),
        (300, 1, 0.5, {"C": 1e4, "cache_size": 0.05}),
        (2200, 1, 0.5, {"C": 1e6, "gamma": 1e-3}),
        (2200, 2, 0.5, {"kernel": "poly", "degree": 4, "gamma": 1, "C": 10}),
        (20000, [1, 10, 100, 1000], 0.5, {"kernel": "linear"}),
        (20000, 1, 0.5, {"kernel": "linear", "C": 1e6}),
        (3000, 1, 6, {"kernel": "linear", "C": 1e10}),
    ],
)
def test_large_and_ill_conditioned_problems_end_at_the_optimum(loss, rows, scales, spread, params):
    X, y = noisy_classes(2, rows, 4, spread=spread)
    assert_optimal(SVC(loss=loss, **params).fit(X * scales, y), X * scales, y)


@every_loss
def test_wide_sparse_rows(loss):
    X = sparse.random_array((2100, 600), density=0.01, rng=np.random.default_rng(3), format="csr")
    y = X @ np.random.default_rng(3).normal(size=600) > 0
    assert_optimal(SVC(kernel="linear", loss=loss, C=100).fit(X, y), X, y)


@every_loss
@pytest.mark.parametrize("rows", [200, 2500])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_margins_beyond_the_range_of_exp(loss, rows, kernel):
    """Two far rows are right by a margin of thousands. One of little weight is as far on the wrong side."""
    X, y = noisy_classes(4, rows, 1)
    X = np.vstack(
        [X - X.mean() + 4 * y[:, None] * np.sign(X[y == 1].mean() - X.mean()), [[2e3], [-2e3], [40]]]
    )
    side = X[:rows][y == 1].mean() > X[:rows][y == 0].mean()
    y, weights = np.append(y, [side, not side, not side]), np.append(np.ones(rows + 2), 1e-3)
    model = SVC(loss=loss, kernel=kernel, degree=1, gamma=1).fit(X, y, weights)
    assert abs(model.decision_function(X)).max() > 200
    assert_optimal(model, X, y, weights)


@every_loss
@pytest.mark.parametrize("C", [1, 1e5])
def test_precomputed_and_callable_kernels(loss, C):
    X, y = noisy_classes(5, 120, classes=3, spread=0.5)
    named = SVC(loss=loss, C=C, tol=1e-6).fit(X, y)

    def function(A, B):
        return kernel_matrix(named, A, B)

    for rows, params in (
        (function(X, X), {"kernel": "precomputed"}),
        (X, {"kernel": function, "cache_size": 0.2}),
    ):
        model = SVC(loss=loss, C=C, tol=1e-6, **params).fit(rows, y)
        np.testing.assert_allclose(model.decision_function(rows), named.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("C", [1, 1000])
def test_an_indefinite_kernel_ends_at_a_kkt_point_or_is_refused(C):
    X, y = noisy_classes(6, 200, spread=0.5)
    params = {"kernel": "sigmoid", "gamma": 1, "C": C}
    assert_optimal(SVC(loss="logistic", **params).fit(X, y), X, y)
    for loss in "squared_hinge", "exponential":
        with pytest.raises(ValueError, match="positive semi-definite"):
            SVC(loss=loss, **params).fit(X, y)


@every_loss
@pytest.mark.parametrize("rows", [30, 2500])
def test_rows_that_say_nothing_give_the_prior(loss, rows):
    X, y = np.zeros((rows, 2)), np.arange(rows) % 5 == 0
    X[:, 0] = 1e-12 * np.arange(rows)
    prior = {"squared_hinge": -0.6, "logistic": np.log(1 / 4), "exponential": np.log(1 / 4) / 2}[loss]
    assert SVC(kernel="linear", loss=loss).fit(X, y).intercept_ == pytest.approx([prior], abs=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_no_hard_margin_with_a_loss_that_is_never_zero(loss):
    with pytest.raises(ValueError, match="C=inf has no solution"):
        SVC(loss=loss, C=np.inf).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="C must be from"):
        SVC(loss=loss, C=1e300).fit([[0], [1]], [0, 1])


@every_loss
def test_limits_are_reported(loss):
    X, y = noisy_classes(7, 500, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert SVC(kernel="linear", loss=loss, max_iter=2, cache_size=1).fit(X, y).n_iter_ == [2]
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(loss=loss, C=1e8, max_time=1e-3).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="float64"):
        assert SVC(kernel="linear", loss=loss, tol=1e-20).fit(X, y).convergence_.gap < 1e-9


@every_loss
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_warm_starts_and_calibration_keep_the_optimum(loss, kernel):
    X, y = noisy_classes(8, 150, spread=0.5, classes=3)
    model = SVC(loss=loss, kernel=kernel, warm_start=True, probability=True)
    for C in 1, 1e4, 0.01:
        assert_optimal(model.set_params(C=C).fit(X, y), X, y)


@pytest.mark.parametrize("class_weight", [None, {1: 5}])
def test_logistic_probabilities_are_logistic_regressions(class_weight):
    X, y = noisy_classes(9, 300, spread=0.5)
    ours = SVC(kernel="linear", loss="logistic", class_weight=class_weight).fit(X, y)
    theirs = LogisticRegression(class_weight=class_weight, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    f = ours.decision_function(100 * X)  # Probabilities keep their digits down to float64's floor.
    expected = np.maximum(-np.logaddexp(0, np.c_[f, -f]), -700)
    np.testing.assert_allclose(ours.predict_log_proba(100 * X), expected, atol=1e-12)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("shares", [[[9, 1], [3, 7]], [[6, 3, 1], [2, 2, 6], [1, 8, 1]]])
@pytest.mark.parametrize("weight", [1, 4])
def test_probabilities_are_the_classes_weighted_shares(loss, shares, weight):
    """A few far-apart points, each repeated with every label, so the true probabilities are known."""
    shares = np.array(shares)
    point, y = np.repeat(np.indices(shares.shape).reshape(2, -1), shares.ravel(), axis=1)
    model = SVC(loss=loss, gamma=50, C=1e6, class_weight={0: weight}).fit(point[:, None], y)
    shares[:, 0] *= weight
    points = np.arange(len(shares))[:, None]
    np.testing.assert_allclose(model.predict_proba(points), shares / shares.sum(1, keepdims=True), atol=5e-3)
    assert np.array_equal(model.predict(points), shares.argmax(axis=1))


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_tolerance_beyond_float64_keeps_the_support_vectors_however_rounding_falls(loss):
    X, y = noisy_classes(7, 500, spread=0.5)
    support = SVC(kernel="linear", loss=loss, tol=1e-9).fit(X, y).support_
    for step in range(40):
        model = SVC(kernel="linear", loss=loss, tol=1e-20).fit(X * (1 + step * 1e-13), y)
        assert model.support_.tolist() == support.tolist()
        assert model.convergence_.gap < 1e-9
