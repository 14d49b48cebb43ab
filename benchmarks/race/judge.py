"""A fitted model's KKT gap in float64, from its public attributes and scikit-learn's kernels alone."""

from itertools import combinations

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

MOST_PAIRS = 12
AT_BOUND = 1 - 1e-6  # Some libraries keep coefficients in float32.


def scale_gamma(X):
    mean_square = X.multiply(X).mean() if sparse.issparse(X) else np.mean(X * X)
    return 1 / (X.shape[1] * (mean_square - X.mean() ** 2))


def spread(slopes, alpha, bound, sign):
    """The highest slope among multipliers that can move one way, and the lowest for the other."""
    can_grow, can_shrink = alpha < AT_BOUND * bound, alpha > (1 - AT_BOUND) * bound
    rises, falls = np.where(sign > 0, can_grow, can_shrink), np.where(sign > 0, can_shrink, can_grow)
    return slopes[rises].max(initial=-np.inf), slopes[falls].min(initial=np.inf)


def gap_of(sides, are_separate):
    if are_separate:
        return max(top - bottom for top, bottom in sides)
    return max(top for top, _ in sides) - min(bottom for _, bottom in sides)


def kkt_gap(workload, model, X, y):
    settings = {"kernel": "rbf", "degree": 3, "coef0": 0, "C": 1, "epsilon": 0.1} | workload.parameters
    gamma, is_nu = settings.get("gamma") or scale_gamma(X), workload.estimator.startswith("Nu")
    coefficients = sparse.csr_array(model.dual_coef_).toarray().astype(float)

    def expansion(rows, beta):
        vectors, options = X[np.flatnonzero(beta)], {name: settings[name] for name in ("degree", "coef0")}
        pieces = (X[rows[first : first + 1000]] for first in range(0, len(rows), 1000))
        matrices = (
            pairwise_kernels(piece, vectors, settings["kernel"], filter_params=True, gamma=gamma, **options)
            for piece in pieces
        )
        return np.concatenate([matrix @ beta[beta != 0] for matrix in matrices])

    if not workload.estimator.endswith("SVC"):
        beta = np.bincount(model.support_, coefficients[0], len(y))
        f = expansion(np.arange(len(y)), beta)
        if workload.estimator == "OneClassSVM":
            return gap_of([spread(-f, beta, 1, 1)], False)
        epsilon = 0 if is_nu else settings["epsilon"]
        return gap_of([spread(y - f - s * epsilon, s * beta, settings["C"], s) for s in (1, -1)], is_nu)

    classes, codes = np.unique(y, return_inverse=True)
    pairs, own, gaps = list(combinations(range(len(classes)), 2)), codes[model.support_], []
    for first, second in pairs[:: 1 + len(pairs) // MOST_PAIRS]:
        alpha = abs(coefficients[second - 1] * (own == first) + coefficients[first] * (own == second))
        sign = (codes == first) * 1.0 - (codes == second)
        alpha, rows = np.bincount(model.support_, alpha, len(y)), np.flatnonzero(sign)
        slopes, bound = sign[rows] - expansion(rows, sign * alpha), alpha.max() if is_nu else settings["C"]
        gaps.append(
            gap_of([spread(slopes[sign[rows] == s], alpha[sign == s], bound, s) for s in (1, -1)], is_nu)
        )
    return max(gaps)
