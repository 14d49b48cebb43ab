"""C = ∞, against closed forms, the KKT conditions and a linear program that decides separability."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from truth import expansion, noisy_classes, pair_functions

from widemargin import SVC

both_solvers = pytest.mark.parametrize("solver", ["block", "platt"])


def hard(**params):
    return SVC(C=np.inf, **params)


def assert_widest(model, X, y):
    """No row is inside the margin, and only rows on it support it."""
    for rows, signs, beta, bias in pair_functions(model, y):
        z = signs * (expansion(model, X, beta)[rows] + bias)
        assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
        assert np.all(signs * beta[rows] >= 0)
        assert z.min() >= 1 - model.tol
        assert z[beta[rows] != 0].max() <= 1 + model.tol


def separable(seed, rows, columns, margin):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, columns)), rng.normal(size=columns)
    y = X @ w > 0
    return X + margin * np.outer(2 * y - 1, w / np.linalg.norm(w)), y


@both_solvers
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_three_points_of_the_textbooks(solver, scale):
    model = hard(kernel="linear", solver=solver, tol=1e-9).fit(
        scale * np.array([[3, 3], [4, 3], [1, 1]]), [1, 1, -1]
    )
    np.testing.assert_allclose(model.coef_ * scale, [[0.5, 0.5]])
    np.testing.assert_allclose(model.intercept_, [-2])
    np.testing.assert_allclose(model.dual_coef_ * scale**2, [[-0.25, 0.25]])
    assert model.convergence_.objective * scale**2 == pytest.approx(-0.25)


@both_solvers
def test_exclusive_or_with_a_quadratic_kernel(solver):
    X, Z = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.random.default_rng(0).normal(size=(9, 2))
    model = hard(kernel="poly", degree=2, gamma=1, coef0=1, solver=solver, tol=1e-9).fit(X, [0, 1, 1, 0])
    np.testing.assert_allclose(abs(model.dual_coef_), 1 / 8)
    np.testing.assert_allclose(model.decision_function(Z), -Z[:, 0] * Z[:, 1], atol=1e-7)


@both_solvers
@pytest.mark.parametrize("gamma", [1e-8, 0.3, 100])
def test_two_points_with_a_gaussian_kernel(solver, gamma):
    model = hard(gamma=gamma, solver=solver).fit([[0], [2]], [0, 1])
    np.testing.assert_allclose(abs(model.dual_coef_), -1 / np.expm1(-4 * gamma), rtol=1e-6)


@both_solvers
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian"])
def test_the_support_vectors_alone_give_the_same_model(solver, kernel):
    X, y = separable(1, 80, 3, 0.2)
    params = {"kernel": kernel, "gamma": 0.5, "coef0": 1, "tol": 1e-7, "solver": solver}
    model = hard(**params).fit(X, y)
    again = hard(**params).fit(X[model.support_], y[model.support_])
    assert len(again.support_) == len(model.support_) < 60
    np.testing.assert_allclose(again.decision_function(X), model.decision_function(X), atol=1e-5)
    assert_widest(model, X, y)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_it_is_the_soft_margin_with_a_large_c_whatever_the_weights(loss):
    X, y = noisy_classes(2, 90, classes=3)
    X, y, weights = np.vstack([X, X[:1]]), np.append(y, (y[0] + 1) % 3), np.append(np.arange(90) % 4 + 0.5, 0)
    model = hard(loss=loss, gamma=0.3, class_weight={1: 9}, tol=1e-7).fit(X, y, weights)
    soft = SVC(C=1e7, gamma=0.3, tol=1e-7).fit(X[:90], y[:90])
    np.testing.assert_allclose(model.decision_function(X), soft.decision_function(X), atol=1e-5)
    assert model.convergence_.objective == pytest.approx(soft.convergence_.objective, rel=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_it_refuses_just_what_a_linear_program_finds_inseparable(seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, rng.integers(4, 40), rng.integers(1, 8))
    X = X.round() if seed % 2 else X  # On a grid, the hulls often just touch.
    constraints = (1 - 2 * y[:, None]) * np.c_[X, np.ones(len(y))]
    if linprog(np.zeros(X.shape[1] + 1), constraints, -np.ones(len(y)), bounds=(None, None)).success:
        assert_widest(hard(kernel="linear").fit(X, y), X, y)
    else:
        with pytest.raises(ValueError, match="not separable"):
            hard(kernel="linear").fit(X, y)


@pytest.mark.parametrize(
    ("scales", "params"),
    [(1, {"kernel": "linear"}), ([1, 5, 30, 200], {"kernel": "linear"}), (1, {"kernel": "poly"}), (1, {})],
)
def test_a_thin_margin_among_many_rows(scales, params):
    X, y = separable(3, 8000, 4, 0.02)
    assert_widest(hard(coef0=1, **params).fit(X * scales, y), X * scales, y)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_one_wrong_label_among_many_rows_is_found(kernel):
    X, y = separable(4, 20000, 4, 0.02)
    y[0] ^= True
    with pytest.raises(ValueError, match="not separable"):
        hard(kernel=kernel, degree=2, coef0=1, max_time=30).fit(X, y)


@both_solvers
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_equal_rows_of_different_classes_are_named(solver, container):
    X, y = noisy_classes(5, 20000, spread=0.5)
    X[17], y[17] = X[15000], 1 - y[15000]
    with pytest.raises(ValueError, match=r"not separable.*rows 17 and 15000 are equal"):
        hard(solver=solver, max_time=30).fit(container(X), y)


def test_equal_rows_of_a_precomputed_matrix():
    X, y = separable(6, 50, 3, 0.5)
    X, y = np.vstack([X, X[:1]]), np.append(y, ~y[0])
    with pytest.raises(ValueError, match="not separable"):
        hard(kernel="precomputed").fit((1 + X @ X.T) ** 3, y)


def test_a_margin_too_thin_for_float32_is_found_in_float64():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    y = X[:, 0] > 0
    X[:, 0] += y - 0.5
    model = SVC(C=np.inf, gamma=1e-8).fit(X, y)
    assert (np.where(y, 1, -1) * model.decision_function(X)).min() == pytest.approx(1, abs=2e-3)
