"""The losses. Each is a separable term of the dual, Ψ = ½ βᵀKβ − targetᵀβ + Σ h(α).

If a loss `is_logarithmic`, the target is 0 and `penalty` is all of h(α). Otherwise the target is y, which
carries h's term −α, and `penalty` is h(α) + α. `mu` is C − α, which is kept on its own because the
subtraction loses the digits that the logistic loss needs.

A new smooth loss needs a code, an entry in `LOSSES`, and a branch in `penalty` and in `multiplier_at`. If
its α is never 0, give it a place in `is_logarithmic` and start from the logistic loss's branches; otherwise
start from the squared hinge's. `multiplier_at` gives C − α for `mu` if the loss `is_boxed`, and else ∞.
Then `python docs/write_reference.py` lists it in the reference.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.runtime.compiler import compiled, inlined, inner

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
LOSSES_WITH_PROBABILITIES = [name for name, loss in LOSSES.items() if loss.log_odds]
REGRESSION_LOSSES = {"epsilon_insensitive": HINGE, "squared_epsilon_insensitive": SQUARED_HINGE}


@inner
def is_logarithmic(loss: int) -> bool:
    """Whether h has a logarithm, which keeps α off its bounds."""
    return loss in (LOGISTIC, EXPONENTIAL)


@inner
def entropy(amount: float, C: float) -> tuple[float, float, float]:
    """a log(a/C) − a, and its first two derivatives."""
    logarithm = math.log(max(amount / C, NEGLIGIBLE))
    return amount * logarithm - amount, logarithm, 1 / max(amount, NEGLIGIBLE * C)


@inlined
def penalty(loss: int, epsilon: float, alpha: float, mu: float, C: float) -> tuple[float, float, float]:
    """h(α), h′(α) and h″(α), less any −α that the target carries. ε is regression's, and otherwise 0."""
    if loss == HINGE:
        return epsilon * alpha, epsilon, 0.0
    if loss == SQUARED_HINGE:
        return epsilon * alpha + alpha * alpha / (4 * C), epsilon + alpha / (2 * C), 1 / (2 * C)
    if loss == EXPONENTIAL:
        return entropy(alpha, C)
    if loss == LOGISTIC:
        of_alpha, of_mu = entropy(alpha, C), entropy(mu, C)
        return alpha * of_alpha[1] + mu * of_mu[1], of_alpha[1] - of_mu[1], of_alpha[2] + of_mu[2]
    return np.nan, np.nan, np.nan


@inlined
def margin_offset(loss: int, epsilon: float) -> float:
    """z = offset − y (target − f). That is y f in classification, and 1 on the tube's edge in regression."""
    return 0.0 if is_logarithmic(loss) else 1 + epsilon


@inner
def multiplier_at(loss: int, z: float, C: float) -> tuple[float, float]:
    """(α, μ) at the optimum, for a row with margin z: α = −C loss′(z). The hinge has no derivative."""
    if loss == SQUARED_HINGE:
        return 2 * C * max(0.0, 1 - z), np.inf
    odds = math.exp(min(max(-z, -LONGEST_MARGIN), LONGEST_MARGIN))
    if loss == EXPONENTIAL:
        return C * odds, np.inf
    if loss == LOGISTIC:
        return C * odds / (1 + odds), C / (1 + odds)
    return np.nan, np.nan


class Implied(NamedTuple):
    """What margins imply with a smooth loss: α, μ = C − α, and the curvature C loss″."""

    alpha: np.ndarray
    mu: np.ndarray
    curvature: np.ndarray


@inlined
def implied_at(loss: int, z: float, C: float) -> tuple[float, float, float]:
    """C loss″ is 1/h″ where α is between its bounds. At a bound the loss is a straight line."""
    alpha, mu = multiplier_at(loss, z, C)
    return alpha, mu, 1 / penalty(loss, 0.0, alpha, mu, C)[2] if min(alpha, mu) > 0 else 0.0


@compiled
def _imply(loss: int, z: np.ndarray, C: np.ndarray, out: Implied) -> None:
    for t in range(len(z)):
        out.alpha[t], out.mu[t], out.curvature[t] = implied_at(loss, z[t], C[t])


def implied_by(loss: int, z: np.ndarray, C: np.ndarray) -> Implied:
    out = Implied(*np.empty((3, len(z))))
    _imply(loss, z, C, out)
    return out
