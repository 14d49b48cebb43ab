"""Each row's loss, as a function of its value f = φ·w.

A row's loss is the most that β·r − h(β) can be, where r = target − f. The β that attains it is the multiplier
that f *implies*, and is −loss′(f). The hinge has no derivative at its kink, so the augmented Lagrangian takes
½τ(β − centre)² off that maximum. This smooths the kink over a *band* of r, in which the loss is quadratic.
With τ = ‖φ‖² the same β is a step of dual coordinate descent.

Arrays are [function, row]. Only Crammer and Singer's loss ties a row's functions together.
"""

from typing import NamedTuple

import numpy as np

from widemargin.problem.losses import HINGE, SQUARED_HINGE, multiplier_at, penalty
from widemargin.runtime.compiler import inlined

# The loss max_k (f_k + [k ≠ y]) − f_y. A row's β sum to 0, and only its own class's is positive.
CRAMMER_SINGER = -1

Pair = tuple[float, float]


class RowLosses(NamedTuple):
    """As in a `Dual`: each row's target, and its cost C on the side of β > 0 and on that of β < 0."""

    target: np.ndarray
    plus: np.ndarray
    minus: np.ndarray
    loss: int
    epsilon: float


@inlined
def proximal(loss: int, epsilon: float, r: float, plus: float, minus: float, tau: float) -> Pair:
    """The β that maximises β·r − h(β) − ½τβ², and ∂β/∂r, for the hinge or its square."""
    C = plus if r > 0 else minus
    slope = 1 / tau if loss == HINGE else 2 * C / (1 + 2 * C * tau)
    alpha = max(abs(r) - epsilon, 0.0) * slope
    is_free = (alpha > 0) & ((loss != HINGE) | (alpha < C))
    alpha = min(alpha, C) if loss == HINGE else alpha
    return alpha if r > 0 else -alpha, slope if is_free else 0.0


@inlined
def project(r: np.ndarray, plus: np.ndarray, tau: float) -> int:
    """Replace r by Crammer and Singer's β = min((r − θ)/τ, plus), where θ makes their sum 0 (Michelot, 1986).

    Returns how many are below their bound.
    """
    theta, free = np.inf, len(r) + 1
    while True:
        total, count = 0.0, 0
        for k in range(len(r)):
            is_free = r[k] - theta <= tau * plus[k]
            total += r[k] if is_free else tau * plus[k]
            count += is_free
        if not 0 < count < free:
            break
        theta, free = total / count, count
    excess, free = 0.0, 0
    for k in range(len(r)):
        r[k] = min((r[k] - theta) / tau, plus[k])
        excess += r[k]
        free += r[k] < plus[k]
    for k in range(len(r)):  # With a small τ, θ has too few digits for the sum.
        r[k] = min(r[k] - excess / free, plus[k]) if r[k] < plus[k] else r[k]
    return free


@inlined
def row_objectives(
    loss: int, epsilon: float, target: float, plus: float, minus: float, f: float, beta: float, noise: float
) -> Pair:
    """A row's C·loss(f), and its part of the dual, β·target − h(β)."""
    r, C = target - f, max(plus, minus, 1e-300)
    if loss == HINGE or loss == SQUARED_HINGE:  # noqa: SIM109 (Numba would make a loop of a tuple.)
        slack = max(abs(r) - (epsilon + noise), 0.0)
        value = (plus if r > 0 else minus) * (slack if loss == HINGE else slack * slack)
    else:
        y = 1.0 if plus > 0 else -1.0
        alpha, mu = multiplier_at(loss, y * f, C)
        value = alpha * y * r - penalty(loss, 0.0, alpha, mu, C)[0]
    return value, beta * target - penalty(loss, epsilon, abs(beta), max(C - abs(beta), 0.0), C)[0]


@inlined
def joint_objectives(losses: RowLosses, i: int, f: np.ndarray, beta: np.ndarray, noise: float) -> Pair:
    """The same with Crammer and Singer's loss."""
    least, loss, C, dual = np.inf, 0.0, 0.0, 0.0
    for k in range(len(beta)):
        r = losses.target[k, i] - f[k]
        least = min(least, r)
        loss += losses.plus[k, i] * r
        C += losses.plus[k, i]
        dual += beta[k] * losses.target[k, i]
    return max(loss - C * (least + noise), 0.0), dual
