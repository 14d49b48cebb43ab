"""Independent truth, in plain NumPy and SciPy: kernels, KKT conditions and a general QP solver."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, float)


def kernel_matrix(model, X, Z):
    X, Z, gamma = dense(X), dense(Z), model.gamma_
    return {
        "linear": lambda: X @ Z.T,
        "poly": lambda: (gamma * X @ Z.T + model.coef0) ** model.degree,
        "rbf": lambda: np.exp(-gamma * cdist(X, Z, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(X, Z, "cityblock")),
        "sigmoid": lambda: np.tanh(gamma * X @ Z.T + model.coef0),
    }[model.kernel]()


def pair_functions(model, y):
    """For each class pair: its rows, their ±1 labels, β for every row, and the bias."""
    codes = np.searchsorted(model.classes_, y)
    sign = -1 if len(model.classes_) == 2 else 1
    coefficients, own = sign * dense(model.dual_coef_), codes[model.support_]
    for (first, second), bias in zip(
        combinations(range(len(model.classes_)), 2), sign * model.intercept_, strict=True
    ):
        beta = np.zeros(len(y))
        beta[model.support_] = coefficients[second - 1] * (own == first) + coefficients[first] * (
            own == second
        )
        rows = np.flatnonzero((codes == first) | (codes == second))
        yield rows, np.where(codes[rows] == first, 1.0, -1.0), beta, bias


def box_gap(beta, low, high, rising, falling, bias):
    """The KKT gap of β in [low, high], widened by a bias outside the allowed interval."""
    slack = 1e-12 * np.minimum(high - low, abs(beta).max())
    assert np.all((low - slack <= beta) & (beta <= high + slack))
    top = np.max(rising[beta < high - slack], initial=bias)
    return top - np.min(falling[beta > low + slack], initial=bias)


def expansion(model, X, beta, function=0):
    X, support = dense(X), np.flatnonzero(beta)
    if model.kernel == "linear":  # Through w, which is Σβx as nearly as the digits of β can tell.
        w = dense(model.coef_)[function] * (-1 if len(getattr(model, "classes_", ())) == 2 else 1)
        assert (abs(w - beta.astype(np.longdouble) @ X) <= 1e-15 * (abs(beta) @ abs(X))).all()
        return X @ w
    return kernel_matrix(model, X, X[support]) @ beta[support]


def kkt_gap(model, X, y=None, weights=1.0):
    """The float64 KKT gap of a hinge-loss SVC, an SVR or a OneClassSVM, from its public attributes."""
    weights = np.broadcast_to(weights, X.shape[0])
    if hasattr(model, "classes_"):
        gaps, costs = [], model.C * weights * model.class_weight_[np.searchsorted(model.classes_, y)]
        for pair, (rows, signs, beta, bias) in enumerate(pair_functions(model, y)):
            assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
            g, bound = signs - expansion(model, X, beta, pair)[rows], signs * costs[rows]
            gaps.append(box_gap(beta[rows], np.minimum(0, bound), np.maximum(0, bound), g, g, bias))
        return max(gaps)
    beta = np.bincount(model.support_, dense(model.dual_coef_)[0], X.shape[0])
    f, bias = expansion(model, X, beta), model.intercept_[0]
    if y is None:
        assert np.isclose(beta.sum(), model.nu * weights.sum())
        return box_gap(beta, 0 * weights, weights, -f, -f, bias)
    assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
    rising, falling = (y - f - model.epsilon * np.where(is_plus, 1, -1) for is_plus in (beta >= 0, beta > 0))
    return box_gap(beta, -model.C * weights, model.C * weights, rising, falling, bias)


def qp_minimum(K, signs, costs):
    """The minimum of the C-SVC dual, by sequential quadratic programming."""
    Q = K * np.outer(signs, signs)
    result = minimize(
        lambda alpha: (alpha @ Q @ alpha / 2 - alpha.sum(), Q @ alpha - 1),
        np.zeros(len(signs)),
        jac=True,
        method="SLSQP",
        bounds=[(0, cost) for cost in costs],
        constraints={"type": "eq", "fun": lambda alpha: alpha @ signs, "jac": lambda alpha: signs},
        options={"ftol": 1e-13, "maxiter": 2000},
    )
    return result.fun


def noisy_classes(seed, rows, columns=5, classes=2, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    return rng.normal(size=(rows, columns)) + spread * rng.normal(size=(classes, columns))[y], y
