"""The pair step: raise β_i and lower β_j by the same amount, as far as lowers Ψ most.

A caller that passes a smaller η goes further, which is over-relaxation.
"""

import numpy as np

from widemargin.problem.dual import ALPHA, BOUND_ROUNDING, COST, MU, SUM_ROUNDING, Parameters, penalty_of
from widemargin.problem.losses import HINGE, is_logarithmic
from widemargin.runtime.compiler import inner
from widemargin.solvers.optimality import FALL, RISE, moving_side, room, sign_of

# A smooth loss's step is found by Newton's method. It is close enough once this share of the slope is left.
SLOPE_LEFT, MOST_TRIALS = 1e-3, 60


@inner
def clipped_step(slope: float, eta: float, low: float, high: float) -> float:
    """The Δ in [low, high] that minimises ½ηΔ² − slope·Δ."""
    if eta > 0:
        return min(max(slope / eta, low), high)
    # Linear or concave, so an end is best: the one on the downhill side of the segment's middle.
    return high if high == np.inf or slope > eta * (low + high) / 2 else low


@inner
def move(multipliers: np.ndarray, t: int, side: int, change: float) -> None:
    """β_t += change. The smaller of α and C − α keeps its digits, so bounds are met exactly."""
    alpha = multipliers[t, side, ALPHA] + sign_of(side) * change
    mu = multipliers[t, side, MU] - sign_of(side) * change
    if min(alpha, mu) < SUM_ROUNDING * abs(change):  # Only rounding kept it off the bound.
        alpha, mu = (0.0, mu) if alpha < mu else (alpha, 0.0)
    if mu < alpha:
        alpha = multipliers[t, side, COST] - mu
    elif mu < np.inf:
        mu = multipliers[t, side, COST] - alpha
    multipliers[t, side, ALPHA], multipliers[t, side, MU] = alpha, mu


@inner
def pair_step(
    multipliers: np.ndarray, parameters: Parameters, group: int, i: int, j: int, slope: float, eta: float
) -> float:
    """Take the step and return it. `slope` is −dΨ/dΔ at the start, and η = K_ii + K_jj − 2K_ij."""
    side_i = moving_side(multipliers, parameters, group, i, RISE)
    side_j = moving_side(multipliers, parameters, group, j, FALL)
    high = min(room(multipliers, i, side_i, RISE), room(multipliers, j, side_j, FALL))
    if parameters.loss == HINGE:
        step = clipped_step(slope, eta, 0.0, high)
    else:  # Newton's method inside a bracket. With the squared hinge its first step is exact.
        if is_logarithmic(parameters.loss):
            high *= 1 - BOUND_ROUNDING
        low = step = start = 0.0
        sign_i, sign_j = sign_of(side_i), sign_of(side_j)
        for trial in range(MOST_TRIALS):
            _, slope_i, curvature_i = penalty_of(multipliers, parameters, i, side_i, sign_i * step)
            _, slope_j, curvature_j = penalty_of(multipliers, parameters, j, side_j, -sign_j * step)
            if trial == 0:
                start = slope + sign_i * slope_i - sign_j * slope_j
            remaining = start - eta * step - sign_i * slope_i + sign_j * slope_j
            if abs(remaining) < SLOPE_LEFT * slope:
                break
            low, high = (step, high) if remaining > 0 else (low, step)
            if high - low <= SUM_ROUNDING * low:
                break
            step += clipped_step(remaining, eta + curvature_i + curvature_j, low - step, high - step)
            if trial and (step <= low or (step >= high and remaining < 0)):
                step = (low + high) / 2
    move(multipliers, i, side_i, step)
    move(multipliers, j, side_j, -step)
    return step
