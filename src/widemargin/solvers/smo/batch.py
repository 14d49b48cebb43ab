"""Problems that fit in one working set, solved in float64 one after another with no Python in between."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.loops import Block, fill, mirror
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF
from widemargin.gram.tiled import TileGram
from widemargin.gram.tiles import Panel
from widemargin.problem.dual import ALPHA, MINUS, OUTCOME, PLUS, Dual, Parameters, Reason, Solution
from widemargin.runtime.compiler import compiled, inlined
from widemargin.runtime.simd.memory import reshaped
from widemargin.runtime.simd.vector import aligned, lanes, whole_vectors
from widemargin.solvers.optimality import gap_and_goal, summarise
from widemargin.solvers.smo import working_set
from widemargin.solvers.smo.subproblem import OVER_RELAXATION
from widemargin.solvers.smo.working_set import FETCHED, LAST_BETA, RESIDUAL, STEPS, VECTORS, WANTED, Goal

UNFINISHED = -1
AIM = 0.99  # Times `tol`, to leave room for rounding.
BUDGET, BUDGET_PER_ROW = 3000, 8  # Of pair steps. A problem that needs more goes to the full solver.
ROUNDING = 8 * UNIT_ROUNDOFF[DOUBLE]
# People compare a tiny problem's α digit by digit, with a textbook or across kernels. So a batch of so few
# variables takes up to so many more steps, which are not counted, towards this share of `tol`.
TINY_VARIABLES, MORE_STEPS, MORE_DIGITS = 300, 1000, 1e-9


class Batch(NamedTuple):
    """A `Dual` as compiled code takes it, and memory for any one of its problems."""

    target: np.ndarray
    offsets: np.ndarray
    parameters: Parameters
    sizes: np.ndarray  # Bounds on √K(x, x), for the Gram matrix's rows.
    memory: np.ndarray
    integers: np.ndarray


@inlined
def _working_set_in(batch: Batch, multipliers: np.ndarray, length: int) -> working_set.WorkingSet:
    """Compiled code allocates nothing, so a problem's arrays are slices of the batch's memory."""
    memory, integers, size = batch.memory, batch.integers, len(multipliers)
    exact = reshaped(memory, VECTORS, length)
    rounded = reshaped(memory[exact.size :], VECTORS, length)
    kernel = reshaped(memory[2 * exact.size :], size, length)
    rows, origins, counters, gain = integers[:size], integers[size : 2 * size], integers[-3:], memory[-1:]
    return working_set.WorkingSet(rows, multipliers, exact, rounded, kernel, origins, counters, gain)


@compiled
def _solve_each(
    panel: Panel, operands: Block, batch: Batch, goal: Goal, least_fetch: int, out: Solution
) -> None:
    target, offsets, parameters, sizes, memory, _ = batch
    for p in range(len(offsets) - 1):
        first, size = offsets[p], offsets[p + 1] - offsets[p]
        length = size + -size % lanes(memory)
        multipliers = out.multipliers[first : first + size]
        work = _working_set_in(batch, multipliers, length)
        rows, exact, kernel, counters = work.rows, work.exact, work.kernel, work.counters
        for t in range(length):
            exact[RESIDUAL, t], exact[LAST_BETA, t] = target[first + t] if t < size else 0.0, 0.0
        for t in range(size):
            rows[t] = operands.lefts[first + t]
        working_set.begin(work, parameters, size <= 2 * least_fetch)

        # `advance` takes pair steps, and comes back whenever it needs more kernel rows.
        aim = Goal(AIM * goal.tol, 0.0, min(goal.most_steps, BUDGET + BUDGET_PER_ROW * size))
        status, is_first_goal = working_set.NEEDS_ROWS, True
        while status == working_set.NEEDS_ROWS:
            fetched, wanted = counters[FETCHED], counters[WANTED]
            if wanted > fetched:
                operands.counter[0] = 0
                block = Block(
                    operands.leaves,
                    operands.left,
                    rows,
                    operands.right,
                    rows[fetched:wanted],
                    operands.counter,
                )
                fill(panel, block, kernel[fetched:], fetched)
                mirror(kernel, fetched, wanted)
            status = working_set.advance(work, parameters, aim, least_fetch, OVER_RELAXATION)
            if is_first_goal:
                out.outcomes[p].steps = counters[STEPS]
                if status == working_set.SOLVED and len(target) <= TINY_VARIABLES:
                    most_steps = min(goal.most_steps, counters[STEPS] + MORE_STEPS)
                    aim = Goal(MORE_DIGITS * goal.tol, 0.0, most_steps)
                    status, is_first_goal = working_set.NEEDS_ROWS, False
        working_set.restore_order(work)

        # It is optimal only if the gap holds with the most that rounding can add.
        largest = beta_sum = 0.0
        for t in range(size):
            out.residual[first + t], largest = exact[RESIDUAL, t], max(largest, sizes[rows[t]])
            beta_sum += sizes[rows[t]] * (multipliers[t, PLUS, ALPHA] + multipliers[t, MINUS, ALPHA])
        variables = working_set.variables_of(work, parameters.groups)
        summarise(variables, target[first : first + size], parameters, out.outcomes, p)
        gap, tol = gap_and_goal(variables, parameters, goal.tol)
        is_sure = tol > 0 and gap + ROUNDING * largest * beta_sum <= tol
        out.outcomes[p].reason = Reason.OPTIMAL.value if is_sure else UNFINISHED


def solve_batch(gram: TileGram, dual: Dual, tol: float, most_steps: int) -> Solution:
    """A problem that is slow, or too close to float64's limits to be sure of, is left UNFINISHED."""
    length = whole_vectors(int(np.diff(dual.offsets).max()), DOUBLE)
    memory, integers = aligned(length * (length + 2 * VECTORS) + 1, DOUBLE), np.empty(2 * length + 3, np.intp)
    batch = Batch(dual.target, dual.offsets, dual.parameters, gram.sizes(), memory, integers)
    solution = Solution(dual.multipliers.copy(), np.empty(len(dual.rows)), np.empty(len(dual), OUTCOME))
    operands = gram.operands(dual.rows, dual.rows, DOUBLE)
    _solve_each(gram.panel(DOUBLE), operands, batch, Goal(tol, 0.0, most_steps), gram.least_fill, solution)
    return solution
