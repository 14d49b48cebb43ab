"""Second-order SMO on a block of variables whose kernel rows are fetched as they prove to be needed.

SMO runs among the *members*, whose rows are at hand. Then the block's float64 gradient is settled, and the
worst violators among the others are asked for. Rows that never violate are never computed. Members are
swapped to the front, so that a step sweeps only them; `restore_order` undoes that.
"""

from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import ALPHA, COST, MINUS, PLUS, ROOM, Rules
from widemargin.problem.losses import HINGE, penalty_curvature
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd import (
    DEPTH,
    add_to,
    filled,
    fma,
    if_above,
    lanes,
    largest,
    load,
    maximum,
    reshaped,
    store,
    widen,
)
from widemargin.solvers.optimality import (
    FALL,
    RISE,
    Variables,
    extremes,
    gap_and_goal,
    middle,
    offset,
)
from widemargin.solvers.selection import draw, first_at_maximum, score
from widemargin.solvers.step import pair_step

# Why `advance` returns.
SOLVED, NEEDS_ROWS, OUT_OF_STEPS, STUCK = range(4)
# Its counters: rows at hand, rows at hand or asked for, and pair steps.
FETCHED, WANTED, STEPS = range(3)
# The rows of `Block.exact` and of `Block.working`. UP and DOWN have one for each of up to two groups.
UP, DOWN, GRADIENT = 0, 2, 4
SETTLED, BARRED, SCORES = 5, 6, 7
DIAGONAL = 5
VECTORS = 8

# Once steps revisit the same variables, going past each minimum gets there sooner, as in SOR.
OVER_RELAXATION = 1.5
# Smaller steps, times a kernel value, would be subnormal numbers, which are slow.
LEAST_SINGLE_STEP, LEAST_DOUBLE_STEP = 1e-30, 1e-150


class Block(NamedTuple):
    rows: np.ndarray
    multipliers: np.ndarray
    exact: np.ndarray  # float64 vectors. SETTLED is the β that GRADIENT reflects; BARRED marks members.
    working: np.ndarray  # Vectors in the kernel's precision, in which only members can move.
    kernel: np.ndarray  # [member, variable]
    origins: np.ndarray  # Where each member was swapped from.
    counters: np.ndarray
    gain: np.ndarray  # One number: how far Ψ has fallen, with the hinge loss.


@inner
def variables_of(block: Block) -> Variables:
    return Variables(
        block.multipliers, block.exact[GRADIENT], block.exact[UP:DOWN], block.exact[DOWN:GRADIENT]
    )


@inner
def update_and_find_first(block: Block, group: int, i: int, j: int, step: float) -> tuple[int, float]:
    """g −= step·(K_i − K_j), and in the same pass the member with the highest rising slope."""
    g, up, K_i, K_j = block.working[GRADIENT], block.working[UP + group], block.kernel[i], block.kernel[j]
    best, places = filled(g, -np.inf), filled(g, 0.0)
    for t in range(0, block.counters[FETCHED], lanes(g)):
        updated = fma(load(K_j, t) - load(K_i, t), step, load(g, t))
        store(g, t, updated)
        slope = updated + load(up, t)
        best, places = maximum(slope, best), if_above(slope, best, t, places)
    return first_at_maximum(best, places)


@inner
def find_second(block: Block, group: int, i: int, top: float) -> tuple[int, float]:
    """The partner whose step gains most, slope²/η (Fan, Chen and Lin, 2005), and the members' KKT gap."""
    g, down, diagonal, K_i = (
        block.working[GRADIENT],
        block.working[DOWN + group],
        block.working[DIAGONAL],
        block.kernel[i],
    )
    best = gap = filled(g, -np.inf)
    places, own = filled(g, 0.0), diagonal[i]
    least = 1e-12 * abs(own) + 1e-20
    for t in range(0, block.counters[FETCHED], lanes(g)):
        slope = top - (load(g, t) + load(down, t))
        eta = maximum(fma(load(K_i, t), -2.0, load(diagonal, t) + own), least)
        gain = slope * abs(slope) / eta
        best, places, gap = maximum(gain, best), if_above(gain, best, t, places), maximum(slope, gap)
    return first_at_maximum(best, places)[0], largest(gap)


@inner
def selection_diagonal(multipliers: np.ndarray, rules: Rules, t: int, diagonal: float) -> float:
    """K_tt + h″, by which partners are chosen."""
    if rules.loss != HINGE:
        side = PLUS if multipliers[t, PLUS, COST] > 0 else MINUS
        alpha, room, C = multipliers[t, side, ALPHA], multipliers[t, side, ROOM], multipliers[t, side, COST]
        # Capped, or a tiny multiplier, whose step gains nothing, would never be chosen to close its gap.
        diagonal += min(penalty_curvature(rules.loss, alpha, room, C), 500 * (1 / C + abs(diagonal)))
    return diagonal


@inner
def load_member(block: Block, rules: Rules, t: int) -> None:
    multipliers, working, diagonal = block.multipliers, block.working, np.float64(block.kernel[t, t])
    for group in range(rules.groups):
        working[UP + group, t] = block.exact[UP + group, t] = offset(multipliers, rules, group, t, RISE)
        working[DOWN + group, t] = block.exact[DOWN + group, t] = offset(multipliers, rules, group, t, FALL)
    working[DIAGONAL, t] = selection_diagonal(multipliers, rules, t, diagonal)


@inner
def smo(block: Block, rules: Rules, goal: float, most_steps: int) -> None:
    """Pair steps among the members until their gap is at most `goal`. Two groups take turns."""
    K, working, counters = block.kernel, block.working, block.counters
    group = idle = i = j = 0
    step, least_step = 0.0, LEAST_SINGLE_STEP if K.itemsize == 4 else LEAST_DOUBLE_STEP
    while True:
        first, top = update_and_find_first(block, group, i, j, step)
        if idle == rules.groups or counters[STEPS] >= most_steps:
            return
        step, idle = 0.0, idle + 1
        if top > -np.inf:
            second, gap = find_second(block, group, first, top)
            if gap > goal:
                i, j = first, second
                slope = top - (working[GRADIENT, j] + working[DOWN + group, j])
                eta = np.float64(K[i, i]) + K[j, j] - 2.0 * K[i, j]
                if counters[STEPS] > 4 * counters[FETCHED] + 20:
                    eta /= OVER_RELAXATION
                step, idle = pair_step(block.multipliers, rules, group, i, j, slope, eta), 0
                for t in i, j:
                    load_member(block, rules, t)
                counters[STEPS] += 1
                step = step if step > least_step else 0.0
        group = rules.groups - 1 - group


@inner
def settle(block: Block, rules: Rules) -> bool:
    """Bring the float64 gradient up to date with β. Returns whether anything had moved."""
    exact, moved = block.exact, False
    for t in range(block.counters[FETCHED]):
        old, new = exact[SETTLED, t], block.multipliers[t, PLUS, ALPHA] - block.multipliers[t, MINUS, ALPHA]
        if new != old:
            moved, row, exact[SETTLED, t] = True, block.kernel[t], new
            block.gain[0] += (new - old) * (exact[GRADIENT, t] - (new - old) * row[t] / 2)
            block.gain[0] -= rules.epsilon * (abs(new) - abs(old))
            for start in range(0, len(row), lanes(row)):
                add_to(exact, GRADIENT * len(row) + start, widen(load(row, start)) * (old - new))
    return moved


@inner
def swap(block: Block, a: int, b: int) -> None:
    block.rows[a], block.rows[b] = block.rows[b], block.rows[a]
    for k in range(SCORES):
        block.exact[k, a], block.exact[k, b] = block.exact[k, b], block.exact[k, a]
    multipliers = reshaped(block.multipliers, len(block.rows), 6)
    for k in range(6):
        multipliers[a, k], multipliers[b, k] = multipliers[b, k], multipliers[a, k]


@inner
def admit(block: Block) -> None:
    """Swap the newly barred variables to just behind the members, and ask for their rows."""
    first = wanted = block.counters[FETCHED]
    for t in range(first, len(block.rows)):
        if block.exact[BARRED, t] and wanted < len(block.origins):
            swap(block, wanted, t)
            block.origins[wanted] = t
            wanted += 1
    for member in range(first):
        row = block.kernel[member]
        for place in range(first, wanted):
            origin = block.origins[place]
            row[place], row[origin] = row[origin], row[place]
    block.counters[WANTED] = wanted


@compiled
def restore_order(block: Block) -> None:
    for place in range(block.counters[WANTED] - 1, -1, -1):
        swap(block, place, block.origins[place])


@compiled
def begin(block: Block, rules: Rules, wants_all: bool) -> None:
    """Prepare a block whose GRADIENT and SETTLED are set, and ask for the rows that are sure to be needed."""
    exact, working, multipliers = block.exact, block.working, block.multipliers
    for t in range(exact.shape[1]):
        exists = is_needed = t < len(multipliers)
        if exists and not wants_all:
            is_needed = exact[SETTLED, t] != multipliers[t, PLUS, ALPHA] - multipliers[t, MINUS, ALPHA]
        for group in range(rules.groups):
            working[UP + group, t], working[DOWN + group, t] = -np.inf, np.inf
            up = exact[UP + group, t] = offset(multipliers, rules, group, t, RISE) if exists else -np.inf
            down = exact[DOWN + group, t] = offset(multipliers, rules, group, t, FALL) if exists else np.inf
            is_needed |= up == down
        working[DIAGONAL, t], exact[BARRED, t] = 0, -np.inf if is_needed else 0.0
    block.counters[FETCHED] = block.counters[STEPS] = block.gain[0] = 0
    admit(block)


@compiled
def advance(block: Block, rules: Rules, tol: float, enough: float, most_steps: int, at_least: int) -> int:
    """Lower the block's gap to its goal under `tol`, or to `enough`.

    After NEEDS_ROWS the caller fills the kernel's rows from FETCHED to WANTED, `at_least` of them if so many
    violate, and calls again.
    """
    exact, working, counters = block.exact, block.working, block.counters
    for t in range(counters[FETCHED], counters[WANTED]):
        load_member(block, rules, t)
    counters[FETCHED], has_stepped = counters[WANTED], counters[WANTED] == 0
    while True:
        moved = settle(block, rules)
        gap, goal = gap_and_goal(variables_of(block), rules, tol)
        goal = max(goal, enough)
        if gap <= goal:
            return SOLVED
        if counters[STEPS] >= most_steps:
            return OUT_OF_STEPS
        if has_stepped:
            ask_for_violators(block, rules, goal, max(at_least, counters[FETCHED] // 6))
            if counters[WANTED] > counters[FETCHED]:
                return NEEDS_ROWS
            if not moved:
                return STUCK
        # Slopes are kept relative to the bias, where float32 has the most digits.
        top, bottom = extremes(exact[GRADIENT], exact[UP], exact[DOWN])
        for t in range(min(exact.shape[1], counters[FETCHED] + lanes(working))):
            working[GRADIENT, t] = exact[GRADIENT, t] - middle(top, bottom)
        smo(block, rules, max(0.95 * goal, 0.1 * gap), most_steps)
        has_stepped = True


@inner
def ask_for_violators(block: Block, rules: Rules, goal: float, count: int) -> None:
    exact, members = block.exact, block.counters[FETCHED]
    room = block.origins[members : members + count - count % DEPTH]
    for group in range(rules.groups):
        gradient, up, down = exact[GRADIENT], exact[UP + group], exact[DOWN + group]
        top, bottom = extremes(gradient, up, down)
        members_top, members_bottom = -np.inf, np.inf
        for t in range(members):
            members_top, members_bottom = (
                max(members_top, gradient[t] + up[t]),
                min(members_bottom, gradient[t] + down[t]),
            )
        # A violator is one that would gain from a step with a member, or with anyone while members cannot.
        levels = max(bottom, min(members_top, members_bottom)), min(top, max(members_top, members_bottom))
        for way in range(2 if top - bottom > goal else 0):
            share = room[: -(-len(room) // (2 * (rules.groups - group) - way))]
            direction = FALL if way else RISE
            score(gradient, down if way else up, direction, exact[BARRED], exact[SCORES])
            room = room[
                draw(
                    exact[SCORES], direction * levels[way], float(len(share)), members, exact[BARRED], share
                ) :
            ]
    admit(block)
