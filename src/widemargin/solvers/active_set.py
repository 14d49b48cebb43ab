"""The second-order finish: an active-set method, for blocks on which pair steps crawl.

It keeps a set of free variables and moves them all at once, along Newton's direction. A variable that meets
a bound leaves the set; at the set's own minimum, the worst violator joins. Its progress does not depend on
the kernel's conditioning. It needs a quadratic h, and the block's whole kernel matrix in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.dual import ALPHA, COST, ROOM, Rules
from widemargin.losses import penalty_curvature
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd import filled, fma, lanes, load, total
from widemargin.solvers.block import (
    DOWN,
    GRADIENT,
    OUT_OF_STEPS,
    SOLVED,
    STEPS,
    STUCK,
    UP,
    Block,
    load_member,
    settle,
    variables_of,
)
from widemargin.solvers.optimality import FALL, RISE, gap_and_goal, moving_side, reach
from widemargin.solvers.step import clipped_step, move, penalty_after

VARIABLE, SIDE, GROUP = range(3)
SIZE, IS_SINGULAR, IS_BLOCKED, IDLE = range(4)


class FreeSet(NamedTuple):
    """The free variables, and the Cholesky factor L of M = K + h″ + ρ·[same group] among them.

    The term in ρ changes nothing along feasible directions, and makes M definite whenever Ψ is along them.
    """

    entries: np.ndarray  # [position, (VARIABLE, SIDE, GROUP)]
    factor: np.ndarray
    vectors: np.ndarray  # Slopes, the direction, and each group's indicator.
    status: np.ndarray
    rho: float


def empty_free_set(block: Block) -> FreeSet:
    most = len(block.multipliers) + 2
    rho = float(np.median(abs(block.kernel.diagonal()))) or 1.0
    entries, status = np.empty((most, 3), np.intp), np.zeros(4, np.intp)
    return FreeSet(entries, np.empty((most, most)), np.empty((4, most)), status, rho)


@inner
def dot(a: np.ndarray, b: np.ndarray, length: int) -> float:
    sums, whole = filled(a, 0.0), length - length % lanes(a)
    for k in range(0, whole, lanes(a)):
        sums = fma(load(a, k), load(b, k), sums)
    result = total(sums)
    for k in range(whole, length):
        result += a[k] * b[k]
    return result


@inner
def solve_lower(L: np.ndarray, x: np.ndarray, size: int) -> None:
    for a in range(size):
        x[a] = (x[a] - dot(L[a], x, a)) / L[a, a]


@inner
def own_curvature(block: Block, rules: Rules, t: int, side: int) -> float:
    own = block.multipliers[t, side]
    return penalty_curvature(rules.loss, own[ALPHA], own[ROOM], own[COST])


@inner
def join(block: Block, free: FreeSet, rules: Rules, t: int, side: int, group: int) -> None:
    size = free.status[SIZE]
    entry, row = free.entries[size], free.factor[size]
    entry[VARIABLE], entry[SIDE], entry[GROUP] = t, side, group
    for a in range(size + 1):
        row[a] = block.kernel[t, free.entries[a, VARIABLE]] + free.rho * (free.entries[a, GROUP] == group)
    solve_lower(free.factor, row, size)
    # With no curvature of its own, a tiny pivot turns Newton's direction into the flat one.
    pivot, least = (
        row[size] + own_curvature(block, rules, t, side) - dot(row, row, size),
        1e-15 * (abs(row[size]) + free.rho),
    )
    row[size] = math.sqrt(max(pivot, least))
    free.status[SIZE], free.status[IS_SINGULAR] = size + 1, pivot < least


@inner
def leave(free: FreeSet, position: int) -> None:
    """Delete a row of L, and rotate the rest back into a triangle."""
    L, size, cosines, sines = free.factor, free.status[SIZE] - 1, free.vectors[2], free.vectors[3]
    for a in range(position, size):
        for field in range(3):
            free.entries[a, field] = free.entries[a + 1, field]
        old, new = L[a + 1], L[a]
        for b in range(position):
            new[b] = old[b]
        carried = old[position]
        for b in range(position, a):
            new[b] = cosines[b] * carried + sines[b] * old[b + 1]
            carried = cosines[b] * old[b + 1] - sines[b] * carried
        new[a] = math.sqrt(carried**2 + old[a + 1] ** 2)
        cosines[a], sines[a] = carried / new[a], old[a + 1] / new[a]
    free.status[SIZE] = size


@inner
def centre_by_group(free: FreeSet, x: np.ndarray, group: int) -> float:
    """Subtract their mean from one group's entries of x, and return it; NaN if there are none."""
    count, mean = 0.0, 0.0
    for a in range(free.status[SIZE]):
        if free.entries[a, GROUP] == group:
            count, mean = count + 1, mean + x[a]
    for a in range(free.status[SIZE]):
        if free.entries[a, GROUP] == group:
            x[a] -= mean / count
    return mean / count


@inner
def find_slopes(block: Block, free: FreeSet, rules: Rules) -> tuple[float, float]:
    """Each free variable's slope, less its group's level; and the levels."""
    for a in range(free.status[SIZE]):
        t, side = free.entries[a, VARIABLE], free.entries[a, SIDE]
        free.vectors[0, a] = (
            block.exact[GRADIENT, t] - penalty_after(block.multipliers, rules, t, side, 0.0)[0]
        )
    return centre_by_group(free, free.vectors[0], np.intp(0)), centre_by_group(
        free, free.vectors[0], np.intp(1)
    )


@inner
def admit_worst_violator(block: Block, free: FreeSet, rules: Rules) -> None:
    exact, levels = block.exact, find_slopes(block, free, rules)
    worst, choice = 0.0, (-1, 0, RISE)
    for a in range(free.status[SIZE]):
        worst = max(worst, 2 * abs(free.vectors[0, a]))
    for group in range(rules.groups):
        level = levels[group]
        if math.isnan(level):  # An empty group starts from its lowest falling slope.
            level = np.inf
            for t in range(len(block.multipliers)):
                level = min(level, exact[GRADIENT, t] + exact[DOWN + group, t])
        for t in range(len(block.multipliers)):
            rising = exact[GRADIENT, t] + exact[UP + group, t] - level
            falling = level - exact[GRADIENT, t] - exact[DOWN + group, t]
            if max(rising, falling) > worst:  # Never a member: those are all closer to their level.
                worst, choice = max(rising, falling), (t, group, RISE if rising > falling else FALL)
    t, group, direction = choice
    if t >= 0 and free.status[SIZE] < len(free.entries):
        join(block, free, rules, t, moving_side(block.multipliers, rules, group, t, direction), group)


@inner
def find_direction(free: FreeSet, rules: Rules) -> None:
    """d = M⁻¹(slopes − Σ λ·indicator), with each λ such that its group's sum stays fixed."""
    L, size, d = free.factor, free.status[SIZE], free.vectors[1]
    for a in range(size):
        d[a] = free.vectors[0, a]
    solve_lower(L, d, size)
    for group in range(rules.groups):
        indicator = free.vectors[2 + group]
        for a in range(size):
            indicator[a] = free.entries[a, GROUP] == group
        solve_lower(L, indicator, size)
        if group:
            project_out(indicator, free.vectors[2], size)
        project_out(d, indicator, size)
    for a in range(size - 1, -1, -1):
        row, value = L[a], d[a] / L[a, a]
        for b in range(a):
            d[b] -= row[b] * value
        d[a] = value
    for group in range(rules.groups):
        centre_by_group(free, d, group)


@inner
def project_out(x: np.ndarray, axis: np.ndarray, size: int) -> None:
    length = dot(axis, axis, size)
    share = dot(axis, x, size) / length if length else 0.0
    for a in range(size):
        x[a] -= share * axis[a]


@inner
def newton_step(block: Block, free: FreeSet, rules: Rules) -> int:
    """Minimise Ψ along Newton's direction. Returns the position of the variable that met a bound, or −1."""
    size, entries, d = free.status[SIZE], free.entries, free.vectors[1]
    find_slopes(block, free, rules)
    find_direction(free, rules)
    slope, curvature, limit, blocker = dot(free.vectors[0], d, size), 0.0, np.inf, -1
    if not 0 < slope < np.inf:
        return -1
    for a in range(size):
        t, side = entries[a, VARIABLE], entries[a, SIDE]
        row, bend = block.kernel[t], own_curvature(block, rules, t, side) * d[a]
        for b in range(size):
            bend += row[entries[b, VARIABLE]] * d[b]
        curvature += bend * d[a]
        allowed = reach(block.multipliers, t, side, math.copysign(1.0, d[a])) / abs(d[a])
        if allowed < limit:
            limit, blocker = allowed, a
    step = clipped_step(slope, curvature, 0.0, limit)
    for a in range(size):
        t, side, direction = entries[a, VARIABLE], entries[a, SIDE], math.copysign(1.0, d[a])
        room = reach(block.multipliers, t, side, direction)
        move(
            block.multipliers,
            t,
            side,
            direction * (room if a == blocker and step == limit else min(step * abs(d[a]), room)),
        )
        load_member(block, rules, t, t)
    return blocker if step == limit else -1


@compiled
def finish(block: Block, free: FreeSet, rules: Rules, tol: float, enough: float, most_steps: int) -> int:
    """Like `block.advance`, for a block that holds row t in slot t."""
    status = free.status
    while True:
        gap, goal = gap_and_goal(variables_of(block), rules, tol)
        if gap <= max(goal, enough):
            return SOLVED
        if block.counters[STEPS] >= most_steps:
            return OUT_OF_STEPS
        if status[IDLE] > 20:
            return STUCK
        size = status[SIZE]
        if not status[IS_BLOCKED]:
            admit_worst_violator(block, free, rules)
        blocker = newton_step(block, free, rules)
        if blocker >= 0:
            leave(free, blocker)
            if status[IS_SINGULAR] and blocker < status[SIZE]:  # The last pivot was made up: find it again.
                status[SIZE] -= 1
                last = free.entries[status[SIZE]]
                join(block, free, rules, last[VARIABLE], last[SIDE], last[GROUP])
        moved = settle(block)
        status[IS_BLOCKED] = blocker >= 0
        status[IDLE] = (
            0 if moved and (blocker >= 0 or status[SIZE] > size) else status[IDLE] + (status[SIZE] == size)
        )
        block.counters[STEPS] += 1
