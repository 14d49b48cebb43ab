"""The pair step: raise β_i and lower β_j by the same amount, as far as lowers Ψ most."""

import numpy as np

from widemargin.problem.dual import ALPHA, COST, MU, Parameters
from widemargin.problem.losses import HINGE, is_logarithmic, penalty_curvature, penalty_slope
from widemargin.runtime.compiler import inner
from widemargin.solvers.optimality import FALL, RISE, moving_side, reach, sign_of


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
    if min(alpha, mu) < 1e-14 * abs(change):  # Only rounding kept it off the bound.
        alpha, mu = (0.0, mu) if alpha < mu else (alpha, 0.0)
    if mu < alpha:
        alpha = multipliers[t, side, COST] - mu
    elif mu < np.inf:
        mu = multipliers[t, side, COST] - alpha
    multipliers[t, side, ALPHA], multipliers[t, side, MU] = alpha, mu


@inner
def penalty_after(
    multipliers: np.ndarray, parameters: Parameters, t: int, side: int, change: float
) -> tuple[float, float]:
    """h's first and second derivatives with respect to β_t, after a change."""
    alpha = multipliers[t, side, ALPHA] + sign_of(side) * change
    mu, C = multipliers[t, side, MU] - sign_of(side) * change, multipliers[t, side, COST]
    slope = sign_of(side) * penalty_slope(parameters.loss, parameters.epsilon, alpha, mu, C)
    return slope, penalty_curvature(parameters.loss, alpha, mu, C)


@inner
def pair_step(
    multipliers: np.ndarray, parameters: Parameters, group: int, i: int, j: int, slope: float, eta: float
) -> float:
    """Take the step and return it. `slope` is −dΨ/dΔ at the start, and η = K_ii + K_jj − 2K_ij."""
    side_i, side_j = (
        moving_side(multipliers, parameters, group, i, RISE),
        moving_side(multipliers, parameters, group, j, FALL),
    )
    high = min(reach(multipliers, i, side_i, RISE), reach(multipliers, j, side_j, FALL))
    if parameters.loss == HINGE:
        step = clipped_step(slope, eta, 0.0, high)
    else:  # Newton's method inside a bracket. With the squared hinge its first step is exact.
        if is_logarithmic(parameters.loss):
            high *= 1 - 1e-12
        low = step = start = 0.0
        for trial in range(60):
            slope_i, curvature_i = penalty_after(multipliers, parameters, i, side_i, step)
            slope_j, curvature_j = penalty_after(multipliers, parameters, j, side_j, -step)
            if trial == 0:
                start = slope + slope_i - slope_j
            remaining = start - eta * step - slope_i + slope_j
            if abs(remaining) < 1e-3 * slope:
                break
            low, high = (step, high) if remaining > 0 else (low, step)
            if high - low <= 1e-15 * low:
                break
            step += clipped_step(remaining, eta + curvature_i + curvature_j, low - step, high - step)
            if trial and (step <= low or (step >= high and remaining < 0)):
                step = (low + high) / 2
    move(multipliers, i, side_i, step)
    move(multipliers, j, side_j, -step)
    return step
