"""Problems that fit in one working set, solved in float64 one after another with no Python in between."""

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF
from widemargin.gram.tiled import TileGram
from widemargin.gram.tiles import Panel, Rows
from widemargin.problem.dual import ALPHA, MINUS, OUTCOME, PLUS, Dual, Parameters, Reason, Solution
from widemargin.problem.losses import HINGE
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.memory import reshaped
from widemargin.runtime.simd.vector import aligned, lanes, whole_vectors
from widemargin.solvers.optimality import gap_and_goal, summarise
from widemargin.solvers.smo.free_set import Workspace, list_free, newton_step, workspace
from widemargin.solvers.smo.working_set import (
    FETCHED,
    NEEDS_ROWS,
    RESIDUAL,
    SETTLED,
    SOLVED,
    STEPS,
    VECTORS,
    WANTED,
    WorkingSet,
    advance,
    begin,
    restore_order,
    variables_of,
)

UNFINISHED = -1
AIM = 0.99
BUDGET, BUDGET_FOR_A_ROW = 3000, 8  # Of pair steps. A problem that needs more goes to the full solver.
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
    offsets: np.ndarray,
    parameters: Parameters,
    solution: Solution,
    memory: np.ndarray,
    integers: np.ndarray,
    scratch: Workspace,
    tol: float,
    most_steps: int,
    at_least: int,
) -> None:
    counters, counter = integers[:3], integers[3:4]
    for p in range(len(offsets) - 1):
        first, size = offsets[p], offsets[p + 1] - offsets[p]
        own, length = integers[4 : 4 + size], size + -size % lanes(memory)
        exact = reshaped(memory, VECTORS, length)
        rounded = reshaped(memory[exact.size :], VECTORS, length)
        kernel = reshaped(memory[2 * exact.size :], size, length)
        multipliers, origins = solution.multipliers[first : first + size], integers[4 + size : 4 + 2 * size]
        work = WorkingSet(own, multipliers, exact, rounded, kernel, origins, counters, memory[-1:])
        for t in range(length):
            exact[RESIDUAL, t], exact[SETTLED, t] = target[first + t] if t < size else 0.0, 0.0
        for t in range(size):
            own[t] = rows[first + t]
        begin(work, parameters, size <= 2 * at_least)

        status, step_budget = NEEDS_ROWS, min(most_steps, BUDGET + BUDGET_FOR_A_ROW * size)
        is_step_due = parameters.loss == HINGE
        while status == NEEDS_ROWS:
            fetched, wanted, counter[0] = counters[FETCHED], counters[WANTED], 0
            if wanted > fetched:
                tiles.fill(
                    panel, counter, leaves, left, own, right, own[fetched:wanted], kernel[fetched:], fetched
                )
                tiles.mirror(kernel, fetched, wanted)
            status = advance(work, parameters, AIM * tol, 0.0, step_budget, at_least)
            if status == SOLVED and is_step_due and list_free(work, parameters, scratch.free) < FEW_FREE:
                newton_step(work, parameters, scratch, ROUNDING)
                status, is_step_due = NEEDS_ROWS, False  # The step is checked like any other.
        restore_order(work)

        largest = mass = 0.0
        for t in range(size):
            solution.residual[first + t], largest = exact[RESIDUAL, t], max(largest, sizes[own[t]])
            mass += sizes[own[t]] * (work.multipliers[t, PLUS, ALPHA] + work.multipliers[t, MINUS, ALPHA])
        summarise(variables_of(work), target[first : first + size], parameters, solution.outcomes, p)
        gap, goal = gap_and_goal(variables_of(work), parameters, tol)
        is_sure = status == SOLVED and goal > 0 and gap + ROUNDING * largest * mass <= goal
        solution.outcomes[p].steps = counters[STEPS]
        solution.outcomes[p].reason = Reason.OPTIMAL.value if is_sure else UNFINISHED


def solve_batch(gram: TileGram, dual: Dual, tol: float, most_steps: int) -> Solution:
    """A problem that is slow, or too close to float64's limits to be sure of, is left UNFINISHED."""
    length = whole_vectors(int(np.diff(dual.offsets).max()), DOUBLE)
    memory, integers = aligned(length * (length + 2 * VECTORS) + 1, DOUBLE), np.empty(4 + 2 * length, np.intp)
    solution = Solution(dual.multipliers.copy(), np.empty(len(dual.rows)), np.empty(len(dual), OUTCOME))
    problems = dual.rows, dual.target, dual.offsets, dual.parameters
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
