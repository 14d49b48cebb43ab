"""Problems that fit in one block, solved in float64 one after another with no Python in between."""

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF
from widemargin.gram.tiled import TileGram
from widemargin.gram.tiles import Panel, Rows
from widemargin.problem.dual import ALPHA, MINUS, OUTCOME, PLUS, Dual, Reason, Rules, Solution
from widemargin.problem.losses import HINGE
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd import aligned, lanes, reshaped, whole_vectors
from widemargin.solvers.block import (
    FETCHED,
    GRADIENT,
    NEEDS_ROWS,
    SETTLED,
    SOLVED,
    STEPS,
    VECTORS,
    WANTED,
    Block,
    advance,
    begin,
    restore_order,
    variables_of,
)
from widemargin.solvers.leap import Workspace, leap, list_free, workspace
from widemargin.solvers.optimality import gap_and_goal, summarise

UNFINISHED = -1
AIM = 0.99
ROUNDING = 8 * UNIT_ROUNDOFF[DOUBLE]
# People compare a small problem's α digit by digit, with a textbook or across kernels. So a problem with
# fewer free variables than this ends with a Newton step on them, which is exact and takes microseconds.
FEW_FREE = 24


@compiled
def _solve_each(
    panel: Panel,
    leaves: np.ndarray,
    left: Rows,
    right: Rows,
    sizes: np.ndarray,
    rows: np.ndarray,
    target: np.ndarray,
    edges: np.ndarray,
    rules: Rules,
    solution: Solution,
    memory: np.ndarray,
    integers: np.ndarray,
    work: Workspace,
    tol: float,
    most_steps: int,
    at_least: int,
) -> None:
    counters, tickets = integers[:3], integers[3:4]
    for p in range(len(edges) - 1):
        first, size = edges[p], edges[p + 1] - edges[p]
        own, length = integers[4 : 4 + size], size + -size % lanes(memory)
        exact = reshaped(memory, VECTORS, length)
        working = reshaped(memory[exact.size :], VECTORS, length)
        kernel = reshaped(memory[2 * exact.size :], size, length)
        multipliers, origins = solution.multipliers[first : first + size], integers[4 + size : 4 + 2 * size]
        block = Block(own, multipliers, exact, working, kernel, origins, counters, memory[-1:])
        for t in range(length):
            exact[GRADIENT, t], exact[SETTLED, t] = target[first + t] if t < size else 0.0, 0.0
        for t in range(size):
            own[t] = rows[first + t]
        begin(block, rules, size <= 2 * at_least)

        status, patience = NEEDS_ROWS, min(most_steps, 8 * size + 3000)
        is_step_due = rules.loss == HINGE
        while status == NEEDS_ROWS:
            fetched, wanted, tickets[0] = counters[FETCHED], counters[WANTED], 0
            if wanted > fetched:
                tiles.fill(
                    panel, tickets, leaves, left, own, right, own[fetched:wanted], kernel[fetched:], fetched
                )
                tiles.mirror(kernel, fetched, wanted)
            status = advance(block, rules, AIM * tol, 0.0, patience, at_least)
            if status == SOLVED and is_step_due and list_free(block, rules, work.free) < FEW_FREE:
                leap(block, rules, work, ROUNDING)
                status, is_step_due = NEEDS_ROWS, False  # The step is checked like any other.
        restore_order(block)

        largest = mass = 0.0
        for t in range(size):
            solution.gradient[first + t], largest = exact[GRADIENT, t], max(largest, sizes[own[t]])
            mass += sizes[own[t]] * (block.multipliers[t, PLUS, ALPHA] + block.multipliers[t, MINUS, ALPHA])
        summarise(variables_of(block), target[first : first + size], rules, solution.outcomes, p)
        gap, goal = gap_and_goal(variables_of(block), rules, tol)
        is_sure = status == SOLVED and goal > 0 and gap + ROUNDING * largest * mass <= goal
        solution.outcomes[p].steps = counters[STEPS]
        solution.outcomes[p].reason = Reason.OPTIMAL.value if is_sure else UNFINISHED


def solve_batch(gram: TileGram, dual: Dual, tol: float, most_steps: int) -> Solution:
    """A problem that is slow, or too close to float64's limits to be sure of, is left UNFINISHED."""
    length = whole_vectors(int(np.diff(dual.edges).max()), DOUBLE)
    memory, integers = aligned(length * (length + 2 * VECTORS) + 1, DOUBLE), np.empty(4 + 2 * length, np.intp)
    solution = Solution(dual.multipliers.copy(), np.empty(len(dual.rows)), np.empty(len(dual), OUTCOME))
    problems = dual.rows, dual.target, dual.edges, dual.rules
    _solve_each(
        gram.panel(DOUBLE),
        *gram.operands(DOUBLE),
        gram.sizes(),
        *problems,
        solution,
        memory,
        integers,
        workspace(FEW_FREE),
        tol,
        most_steps,
        gram.least_fill,
    )
    return solution
