"""Second-order SMO on a block of variables whose kernel rows are fetched as they prove to be needed.

SMO runs among the variables whose rows are at hand. Then the block's float64 gradient is settled, and the
worst violators among the others are asked for. Rows that never violate are never computed.
"""

from typing import NamedTuple

import numpy as np

from widemargin.dual import ALPHA, COST, MINUS, PLUS, ROOM, Rules
from widemargin.losses import HINGE, penalty_curvature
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
# The rows of `Block.exact` and of `Block.working`, after the offsets of up to two groups.
UP, DOWN, GRADIENT = 0, 2, 4
SETTLED, BARRED, SCORES = 5, 6, 7
DIAGONAL, SLOTS = 5, 6
VECTORS = 8

# Once steps revisit the same variables, going past each minimum gets there sooner, as in SOR.
OVER_RELAXATION = 1.5


class Block(NamedTuple):
    multipliers: np.ndarray
    exact: np.ndarray  # float64 vectors. SETTLED is the β that GRADIENT reflects; BARRED marks members.
    working: np.ndarray  # Vectors in the kernel's precision, in which only members can move.
    kernel: np.ndarray  # [slot, variable]
    members: np.ndarray  # The variable whose row each slot holds.
    counters: np.ndarray


@inner
def variables_of(block: Block) -> Variables:
    return Variables(
        block.multipliers, block.exact[GRADIENT], block.exact[UP:DOWN], block.exact[DOWN:GRADIENT]
    )


@inner
def update_and_find_first(block: Block, group: int, row_i: int, row_j: int, step: float) -> tuple[int, float]:
    """g −= step·(K_i − K_j), and in the same pass the variable with the highest rising slope."""
    g, up, K = block.working[GRADIENT], block.working[UP + group], block.kernel
    best, places = filled(g, -np.inf), filled(g, 0.0)
    for t in range(0, len(g), lanes(g)):
        updated = fma(load(K, row_j + t) - load(K, row_i + t), step, load(g, t))
        store(g, t, updated)
        slope = updated + load(up, t)
        best, places = maximum(slope, best), if_above(slope, best, t, places)
    return first_at_maximum(best, places)


@inner
def find_second(block: Block, group: int, i: int, row_i: int, top: float) -> tuple[int, float]:
    """The partner whose step gains most, slope²/η (Fan, Chen and Lin, 2005), and the members' KKT gap."""
    g, down, diagonal = block.working[GRADIENT], block.working[DOWN + group], block.working[DIAGONAL]
    best = gap = filled(g, -np.inf)
    places, own = filled(g, 0.0), diagonal[i]
    least = 1e-12 * abs(own) + 1e-20
    for t in range(0, len(g), lanes(g)):
        slope = top - (load(g, t) + load(down, t))
        eta = maximum(fma(load(block.kernel, row_i + t), -2.0, load(diagonal, t) + own), least)
        gain = slope * abs(slope) / eta
        best, places, gap = maximum(gain, best), if_above(gain, best, t, places), maximum(slope, gap)
    return first_at_maximum(best, places)[0], largest(gap)


@inner
def load_member(block: Block, rules: Rules, t: int, slot: int) -> None:
    multipliers, working, diagonal = block.multipliers, block.working, np.float64(block.kernel[slot, t])
    for group in range(rules.groups):
        working[UP + group, t] = block.exact[UP + group, t] = offset(multipliers, rules, group, t, RISE)
        working[DOWN + group, t] = block.exact[DOWN + group, t] = offset(multipliers, rules, group, t, FALL)
    if rules.loss != HINGE:
        side = PLUS if multipliers[t, PLUS, COST] > 0 else MINUS
        alpha, room, C = multipliers[t, side, ALPHA], multipliers[t, side, ROOM], multipliers[t, side, COST]
        # Capped, or a tiny multiplier, whose step gains nothing, would never be chosen to close its gap.
        diagonal += min(penalty_curvature(rules.loss, alpha, room, C), 500 * (1 / C + abs(diagonal)))
    working[DIAGONAL, t], working[SLOTS, t] = diagonal, slot


@inner
def smo(block: Block, rules: Rules, goal: float, most_steps: int) -> None:
    """Pair steps among the members until their gap is at most `goal`. Two groups take turns."""
    K, working = block.kernel, block.working
    group = idle = slot_i = slot_j = 0
    step = 0.0
    while True:
        i, top = update_and_find_first(block, group, slot_i * K.shape[1], slot_j * K.shape[1], step)
        if idle == rules.groups or block.counters[STEPS] >= most_steps:
            return
        step, idle = 0.0, idle + 1
        if top > -np.inf:
            slot_i = int(working[SLOTS, i])
            j, gap = find_second(block, group, i, slot_i * K.shape[1], top)
            if gap > goal:
                slot_j = int(working[SLOTS, j])
                slope = top - (working[GRADIENT, j] + working[DOWN + group, j])
                eta = np.float64(K[slot_i, i]) + K[slot_j, j] - 2.0 * K[slot_i, j]
                if block.counters[STEPS] > 2 * block.counters[FETCHED] + 20:
                    eta /= OVER_RELAXATION
                step, idle = pair_step(block.multipliers, rules, group, i, j, slope, eta), 0
                for t, slot in (i, slot_i), (j, slot_j):
                    load_member(block, rules, t, slot)
                block.counters[STEPS] += 1
                step = step if step > 1e-30 else 0.0  # Subnormal numbers are slow.
        group = rules.groups - 1 - group


@inner
def settle(block: Block) -> bool:
    """Bring the float64 gradient up to date with β. Returns whether anything had moved."""
    exact, moved = block.exact, False
    for slot in range(block.counters[FETCHED]):
        t = block.members[slot]
        beta = block.multipliers[t, PLUS, ALPHA] - block.multipliers[t, MINUS, ALPHA]
        change, exact[SETTLED, t] = exact[SETTLED, t] - beta, beta
        if change:
            moved, row = True, block.kernel[slot]
            for start in range(0, len(row), lanes(row)):
                add_to(exact, GRADIENT * len(row) + start, widen(load(row, start)) * change)
    return moved


@compiled
def begin(block: Block, rules: Rules) -> None:
    """Prepare a block whose GRADIENT and SETTLED are set, and ask for the rows that are sure to be needed."""
    exact, working, multipliers, wanted = block.exact, block.working, block.multipliers, 0
    for t in range(exact.shape[1]):
        exists = is_needed = t < len(multipliers)
        if exists:
            is_needed = exact[SETTLED, t] != multipliers[t, PLUS, ALPHA] - multipliers[t, MINUS, ALPHA]
        for group in range(rules.groups):
            working[UP + group, t], working[DOWN + group, t] = -np.inf, np.inf
            up = exact[UP + group, t] = offset(multipliers, rules, group, t, RISE) if exists else -np.inf
            down = exact[DOWN + group, t] = offset(multipliers, rules, group, t, FALL) if exists else np.inf
            is_needed |= up == down
        working[DIAGONAL, t] = exact[BARRED, t] = 0
        if is_needed and wanted < len(block.members):
            block.members[wanted], exact[BARRED, t] = t, -np.inf
            wanted += 1
    block.counters[FETCHED], block.counters[WANTED], block.counters[STEPS] = 0, wanted, 0


@compiled
def advance(block: Block, rules: Rules, tol: float, enough: float, most_steps: int, at_least: int) -> int:
    """Lower the block's gap to its goal under `tol`, or to `enough`.

    After NEEDS_ROWS the caller fills the kernel's slots from FETCHED to WANTED, `at_least` of them if so many
    violate, and calls again.
    """
    exact, working, counters = block.exact, block.working, block.counters
    for slot in range(counters[FETCHED], counters[WANTED]):
        load_member(block, rules, block.members[slot], slot)
    counters[FETCHED] = counters[WANTED]
    settle(block)
    while True:
        gap, goal = gap_and_goal(variables_of(block), rules, tol)
        goal, moved = max(goal, enough), False
        if counters[FETCHED] and gap > goal:
            # Slopes are kept relative to the bias, where float32 has the most digits.
            top, bottom = extremes(exact[GRADIENT], exact[UP], exact[DOWN])
            for t in range(exact.shape[1]):
                working[GRADIENT, t] = exact[GRADIENT, t] - middle(top, bottom)
            smo(block, rules, max(0.95 * goal, 0.1 * gap), most_steps)
            moved = settle(block)
            gap, goal = gap_and_goal(variables_of(block), rules, tol)
        if gap <= max(goal, enough):
            return SOLVED
        if counters[STEPS] >= most_steps:
            return OUT_OF_STEPS
        ask_for_violators(block, rules, max(goal, enough), max(at_least, counters[FETCHED] // 4))
        if counters[WANTED] > counters[FETCHED]:
            return NEEDS_ROWS
        if not moved:
            return STUCK


@inner
def ask_for_violators(block: Block, rules: Rules, goal: float, count: int) -> None:
    exact, counters = block.exact, block.counters
    stop = min(len(block.members), counters[WANTED] + count - count % DEPTH)
    for group in range(rules.groups):
        top, bottom = extremes(exact[GRADIENT], exact[UP + group], exact[DOWN + group])
        members_top, members_bottom = -np.inf, np.inf
        for t in block.members[: counters[FETCHED]]:
            members_top = max(members_top, exact[GRADIENT, t] + exact[UP + group, t])
            members_bottom = min(members_bottom, exact[GRADIENT, t] + exact[DOWN + group, t])
        # A violator is one that would gain from a step with a member, or with anyone while members cannot.
        levels = max(bottom, min(members_top, members_bottom)), min(top, max(members_top, members_bottom))
        for way in range(2 if top - bottom > goal else 0):
            wanted = counters[WANTED]
            share = block.members[wanted : wanted - (wanted - stop) // (2 * (rules.groups - group) - way)]
            direction = FALL if way else RISE
            score(exact[GRADIENT], exact[UP + 2 * way + group], direction, exact[BARRED], exact[SCORES])
            counters[WANTED] += draw(
                exact[SCORES], direction * levels[way], float(len(share)), wanted, exact[BARRED], share
            )
