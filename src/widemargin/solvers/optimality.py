"""The KKT conditions.

With g = target − Kβ, raising β_t lowers Ψ at the rate g_t + up_t, and lowering it raises Ψ at the rate
g_t + down_t. The offsets hold h′, and are −∞ and +∞ where a bound forbids the move. A pair step gains when
one variable's rising slope exceeds another's falling slope, so the *KKT gap*, the highest rising slope less
the lowest falling one, is at most zero exactly at the optimum.
"""

from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import ALPHA, COST, MINUS, OUTCOME, PLUS, ROOM, Dual, Rules
from widemargin.problem.losses import NEGLIGIBLE, is_logarithmic, penalty, penalty_slope
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd import aligned, filled, lanes, largest, load, maximum, whole_vectors

RISE, FALL = 1.0, -1.0


class Variables(NamedTuple):
    """All but `multipliers` are padded to whole vectors, with variables that cannot move."""

    multipliers: np.ndarray
    gradient: np.ndarray
    up: np.ndarray  # [group, variable]
    down: np.ndarray


@inner
def moving_side(multipliers: np.ndarray, rules: Rules, group: int, t: int, direction: float) -> int:
    """The side that a move of β changes: the group's own or, with one group, first the one that shrinks."""
    if rules.groups == 2:
        return group
    shrinking = MINUS if direction == RISE else PLUS
    return shrinking if multipliers[t, shrinking, ALPHA] > 0 else 1 - shrinking


@inner
def sign_of(side: int) -> float:
    return 1.0 - 2.0 * side


@inner
def reach(multipliers: np.ndarray, t: int, side: int, direction: float) -> float:
    """How far β can go in this direction by moving this side."""
    return multipliers[t, side, ROOM if direction == sign_of(side) else ALPHA]


@inner
def offset(multipliers: np.ndarray, rules: Rules, group: int, t: int, direction: float) -> float:
    side = moving_side(multipliers, rules, group, t, direction)
    alpha, room, C = multipliers[t, side, ALPHA], multipliers[t, side, ROOM], multipliers[t, side, COST]
    least = NEGLIGIBLE * C if is_logarithmic(rules.loss) else 0.0
    if reach(multipliers, t, side, direction) <= least:
        return -direction * np.inf
    return -sign_of(side) * penalty_slope(rules.loss, rules.epsilon, alpha, room, C)


@compiled
def set_offsets(variables: Variables, rules: Rules, members: np.ndarray) -> None:
    """Give position k the offsets of variable members[k]."""
    for group in range(rules.groups):
        up, down = variables.up[group], variables.down[group]
        for k in range(len(members)):
            up[k] = offset(variables.multipliers, rules, group, members[k], RISE)
            down[k] = offset(variables.multipliers, rules, group, members[k], FALL)
        for k in range(len(members), len(up)):
            up[k], down[k] = -np.inf, np.inf


@compiled
def extremes(gradient: np.ndarray, up: np.ndarray, down: np.ndarray) -> tuple[float, float]:
    """The highest rising slope and the lowest falling slope."""
    top = bottom = filled(gradient, -np.inf)
    for t in range(0, len(gradient), lanes(gradient)):
        g = load(gradient, t)
        top, bottom = maximum(g + load(up, t), top), maximum(0.0 - g - load(down, t), bottom)
    return largest(top), -largest(bottom)


@inner
def middle(top: float, bottom: float) -> float:
    """The middle of the interval that the KKT conditions allow the bias, or its one finite end."""
    if top == -np.inf:
        return bottom if bottom < np.inf else 0.0
    return top if bottom == np.inf else (top + bottom) / 2


@compiled
def gap_and_goal(variables: Variables, rules: Rules, tol: float) -> tuple[float, float]:
    """The KKT gap, and what it must fall to."""
    gap, margin = -np.inf, 0.0
    for group in range(rules.groups):
        top, bottom = extremes(variables.gradient, variables.up[group], variables.down[group])
        gap, margin = max(gap, top - bottom), margin - sign_of(group) * middle(top, bottom) / 2
    if rules.margin_cap > 0:
        tol *= max(0.0, min(margin - max(gap, 0.0) / 2, rules.margin_cap))
    return gap, tol


@compiled
def summarise(variables: Variables, target: np.ndarray, rules: Rules, outcomes: np.ndarray, p: int) -> None:
    """Record Ψ, the gap and each group's level: the mean slope of its free variables, if it has any."""
    multipliers, gradient, outcome = variables.multipliers, variables.gradient, outcomes[p]
    objective = gap = 0.0
    for t in range(len(multipliers)):
        for side in range(2):
            alpha, room, C = (
                multipliers[t, side, ALPHA],
                multipliers[t, side, ROOM],
                multipliers[t, side, COST],
            )
            if alpha > 0:
                objective += penalty(rules.loss, rules.epsilon, alpha, room, C)
                objective -= sign_of(side) * alpha * (target[t] + gradient[t]) / 2
    for group in range(rules.groups):
        up, down = variables.up[group], variables.down[group]
        top, bottom = extremes(gradient, up, down)
        free, slopes = 0, 0.0
        for t in range(len(multipliers)):
            if up[t] == down[t]:
                free, slopes = free + 1, slopes + gradient[t] + up[t]
        outcome.minus_level = slopes / free if free else middle(top, bottom)
        if group == PLUS:
            outcome.plus_level, outcome.top = outcome.minus_level, top
        gap = max(gap, top - bottom)
    outcome.objective, outcome.gap, outcome.primal = objective, gap, 0.0


def outcome_at(dual: Dual, multipliers: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """`summarise` for a lone problem at any point."""
    groups, length = dual.rules.groups, whole_vectors(len(gradient), float)
    vectors = aligned((1 + 2 * groups) * length, float).reshape(-1, length)
    vectors[0, : len(gradient)], vectors[0, len(gradient) :] = gradient, 0
    variables = Variables(multipliers, vectors[0], vectors[1 : 1 + groups], vectors[1 + groups :])
    set_offsets(variables, dual.rules, np.arange(len(gradient)))
    outcomes = np.zeros(1, OUTCOME)
    summarise(variables, dual.target, dual.rules, outcomes, 0)
    return outcomes
