"""The losses. Each is a separable term of the dual, Ψ = ½ βᵀKβ − targetᵀβ + Σ h(α).

The −α of the hinge and of its square is carried by the target. `mu` is C − α, which is kept on its own
because the subtraction loses the digits that the logistic loss needs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.runtime.compiler import inner

HINGE, SQUARED_HINGE, LOGISTIC, EXPONENTIAL = range(4)

# With a logarithm in h, α never reaches its bounds. Within this share of C it no longer affects f.
NEGLIGIBLE = 1e-40
LEAST_C, MOST_C = 1e-200, 1e20  # Beyond these that share would underflow, or no longer be negligible.
LONGEST_MARGIN = 1 - math.log(NEGLIGIBLE)  # y f is clipped to ± this before it meets exp.


class Loss(NamedTuple):
    code: int
    of_margin: Callable[[np.ndarray], np.ndarray]  # The primal loss of z = y f(x).
    is_boxed: bool  # Whether α ≤ C.
    log_odds: float = 0.0  # The loss's own probabilities are σ(log_odds · f), if it has any.


LOSSES = {
    "hinge": Loss(HINGE, lambda z: np.maximum(0, 1 - z), True),
    "squared_hinge": Loss(SQUARED_HINGE, lambda z: np.maximum(0, 1 - z) ** 2, False),
    "logistic": Loss(LOGISTIC, lambda z: np.logaddexp(0, -z), True, 1.0),
    "exponential": Loss(EXPONENTIAL, lambda z: np.exp(-z), False, 2.0),
}


@inner
def is_logarithmic(loss: int) -> bool:
    return loss >= LOGISTIC


@inner
def log_share(amount: float, C: float) -> float:
    return math.log(max(amount / C, NEGLIGIBLE))


@inner
def penalty(loss: int, epsilon: float, alpha: float, mu: float, C: float) -> float:
    """h(α). In regression it is εα."""
    if loss == HINGE:
        return epsilon * alpha
    if loss == SQUARED_HINGE:
        return alpha * alpha / (4 * C)
    return alpha * log_share(alpha, C) + (mu * log_share(mu, C) if loss == LOGISTIC else -alpha)


@inner
def penalty_slope(loss: int, epsilon: float, alpha: float, mu: float, C: float) -> float:
    """h′(α)."""
    if loss == HINGE:
        return epsilon
    if loss == SQUARED_HINGE:
        return alpha / (2 * C)
    return log_share(alpha, C) - (log_share(mu, C) if loss == LOGISTIC else 0.0)


@inner
def penalty_curvature(loss: int, alpha: float, mu: float, C: float) -> float:
    """h″(α)."""
    if loss == HINGE:
        return 0.0
    if loss == SQUARED_HINGE:
        return 1 / (2 * C)
    return 1 / max(alpha, NEGLIGIBLE * C) + (1 / max(mu, NEGLIGIBLE * C) if loss == LOGISTIC else 0.0)


@inner
def multiplier_at(loss: int, z: float, C: float) -> tuple[float, float]:
    """(α, μ) at the optimum, for a row with margin z: α = −C loss′(z). Not for the hinge."""
    if loss == SQUARED_HINGE:
        return 2 * C * max(0.0, 1 - z), np.inf
    odds = math.exp(min(max(-z, -LONGEST_MARGIN), LONGEST_MARGIN))
    return (C * odds / (1 + odds), C / (1 + odds)) if loss == LOGISTIC else (C * odds, np.inf)
