"""The KKT conditions, as in Fan, Chen and Lin (2005).

The *residual* is r = target − Kβ. I_up holds the variables whose β may rise, and I_low those that may fall.
Their −y∇Ψ is r_t + up_t and r_t + low_t: the *KKT terms* `up` and `low` hold ∓h′(α), and are −∞ outside I_up
and +∞ outside I_low. With

    m(α) = max (r + up),   M(α) = min (r + low)

a pair step gains exactly when m > M. So the *KKT gap* m − M is at most zero exactly at the optimum.

A *group* is the multipliers under one sum constraint. There is one, or in the ν forms two: α⁺ and α⁻.
"""

from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import ALPHA, COST, MINUS, MU, OUTCOME, PLUS, Dual, Parameters, penalty_of
from widemargin.problem.losses import NEGLIGIBLE, is_logarithmic
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd.arithmetic import filled, largest, maximum
from widemargin.runtime.simd.memory import load
from widemargin.runtime.simd.vector import aligned, lanes, whole_vectors

RISE, FALL = 1.0, -1.0


class Variables(NamedTuple):
    """All but `multipliers` are padded to a multiple of the SIMD width, with variables that cannot move."""

    multipliers: np.ndarray
    residual: np.ndarray
    up: np.ndarray  # [group, variable]
    low: np.ndarray

    def is_free(self) -> np.ndarray:
        """Which variables are strictly between their bounds, and so in both I_up and I_low."""
        return np.equal(self.up, self.low).any(axis=0)


@inner
def moving_side(multipliers: np.ndarray, parameters: Parameters, group: int, t: int, direction: float) -> int:
    """The side that a move of β changes: the group's own or, with one group, first the one that shrinks."""
    if parameters.groups == 2:
        return group
    shrinking = MINUS if direction == RISE else PLUS
    return shrinking if multipliers[t, shrinking, ALPHA] > 0 else 1 - shrinking


@inner
def free_side(multipliers: np.ndarray, parameters: Parameters, group: int, t: int) -> int:
    """The side whose α is between its bounds, if variable t is free."""
    return moving_side(multipliers, parameters, group, t, FALL)


@inner
def sign_of(side: int) -> float:
    return 1.0 - 2.0 * side


@inner
def room(multipliers: np.ndarray, t: int, side: int, direction: float) -> float:
    """How far β can go in this direction by moving this side."""
    return multipliers[t, side, MU if direction == sign_of(side) else ALPHA]


@inner
def kkt_term(multipliers: np.ndarray, parameters: Parameters, group: int, t: int, direction: float) -> float:
    side = moving_side(multipliers, parameters, group, t, direction)
    least = NEGLIGIBLE * multipliers[t, side, COST] if is_logarithmic(parameters.loss) else 0.0
    if room(multipliers, t, side, direction) <= least:
        return -direction * np.inf
    return -sign_of(side) * penalty_of(multipliers, parameters, t, side, 0.0)[1]


@compiled
def set_kkt_terms(variables: Variables, parameters: Parameters, members: np.ndarray) -> None:
    """Give position k the KKT terms of variable members[k]."""
    for group in range(parameters.groups):
        up, low = variables.up[group], variables.low[group]
        for k in range(len(members)):
            up[k] = kkt_term(variables.multipliers, parameters, group, members[k], RISE)
            low[k] = kkt_term(variables.multipliers, parameters, group, members[k], FALL)
        for k in range(len(members), len(up)):
            up[k], low[k] = -np.inf, np.inf


def variables_at(
    multipliers: np.ndarray, residual: np.ndarray, parameters: Parameters, members: np.ndarray
) -> Variables:
    """These of a problem's variables, side by side. The multipliers keep their places."""
    groups, length = parameters.groups, whole_vectors(len(members), float)
    vectors = aligned((1 + 2 * groups) * length, float).reshape(-1, length)
    vectors[0, : len(members)], vectors[0, len(members) :] = residual[members], 0
    variables = Variables(multipliers, vectors[0], vectors[1 : 1 + groups], vectors[1 + groups :])
    set_kkt_terms(variables, parameters, members)
    return variables


@compiled
def extremes(residual: np.ndarray, up: np.ndarray, low: np.ndarray) -> tuple[float, float]:
    """m(α) and M(α)."""
    m = M = filled(residual, -np.inf)
    for t in range(0, len(residual), lanes(residual)):
        g = load(residual, t)
        m, M = maximum(g + load(up, t), m), maximum(0.0 - g - load(low, t), M)
    return largest(m), -largest(M)


@inner
def middle(m: float, M: float) -> float:
    """The middle of the interval that the KKT conditions allow the bias, or its one finite end."""
    if m == -np.inf:
        return M if np.inf > M else 0.0
    return m if np.inf == M else (m + M) / 2


@compiled
def goal_at(parameters: Parameters, tol: float, margin: float, gap: float) -> float:
    """For the KKT gap. A solution that will be divided by its margin must meet `tol` after that too."""
    if parameters.margin_cap > 0:
        return tol * max(0.0, min(margin - max(gap, 0.0) / 2, parameters.margin_cap))
    return tol


@compiled
def gap_and_goal(variables: Variables, parameters: Parameters, tol: float) -> tuple[float, float]:
    """The KKT gap, and what it must fall to."""
    gap, margin = -np.inf, 0.0
    for group in range(parameters.groups):
        m, M = extremes(variables.residual, variables.up[group], variables.low[group])
        gap, margin = max(gap, m - M), margin - sign_of(group) * middle(m, M) / 2
    return gap, goal_at(parameters, tol, margin, gap)


@compiled
def summarise(
    variables: Variables, target: np.ndarray, parameters: Parameters, outcomes: np.ndarray, p: int
) -> None:
    """Record Ψ, the gap and each group's bias: the mean −y∇Ψ of its free variables, if it has any."""
    multipliers, residual, outcome = variables.multipliers, variables.residual, outcomes[p]
    objective = gap = 0.0
    for t in range(len(multipliers)):
        for side in range(2):
            alpha = multipliers[t, side, ALPHA]
            if alpha > 0:
                objective += penalty_of(multipliers, parameters, t, side, 0.0)[0]
                objective -= sign_of(side) * alpha * (target[t] + residual[t]) / 2
    for group in range(parameters.groups):
        up, low = variables.up[group], variables.low[group]
        m, M = extremes(residual, up, low)
        free, slopes = 0, 0.0
        for t in range(len(multipliers)):
            if up[t] == low[t]:
                free, slopes = free + 1, slopes + residual[t] + up[t]
        outcome.minus_bias = slopes / free if free else middle(m, M)
        if group == PLUS:
            outcome.plus_bias, outcome.m = outcome.minus_bias, m
        gap = max(gap, m - M)
    outcome.objective, outcome.gap, outcome.primal = objective, gap, 0.0


def outcome_at(dual: Dual, multipliers: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """`summarise` for a single problem at any point."""
    variables = variables_at(multipliers, residual, dual.parameters, np.arange(len(residual)))
    outcomes = np.zeros(1, OUTCOME)
    summarise(variables, dual.target, dual.parameters, outcomes, 0)
    return outcomes
