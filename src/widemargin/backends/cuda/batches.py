"""Solves any number of problems over the same rows, in as few batches as the card's memory allows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widemargin.backends.cuda import block as kernels
from widemargin.backends.cuda.card import free_bytes, in_use, need
from widemargin.backends.cuda.matrix import DeviceSide
from widemargin.backends.cuda.state import DeviceState, Problem, padded_length
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.problem.dual import Reason, Solution
from widemargin.solvers.batch import UNFINISHED
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.smo import block_smo

BYTES_FOR_A_VARIABLE = 400  # The state, and the temporaries of a round.
SMALLEST_BLOCK = 128
MOST_PADDING = 4  # A problem joins a batch of longer ones only if they are at most this many times as long.


def plan(size: int) -> tuple[int, int]:
    """For problems of up to this size: the variables in a block, and how many problems fit on the card."""

    def cost(block: int) -> int:
        return BYTES_FOR_A_VARIABLE * padded_length(size, block) + DOUBLE.itemsize * min(block, size) ** 2

    block, free = kernels.LARGEST, free_bytes()
    while cost(block) > free and block > SMALLEST_BLOCK:
        block //= 2
    need(cost(block), f"a problem of {size:,} rows")
    return block, max(1, free // cost(block))


def solve_problems(
    problems: Sequence[Problem],
    sides: tuple[DeviceSide, DeviceSide],
    tol: float,
    most_steps: int,
    options: Options,
    monitor: Monitor,
) -> list[Solution]:
    """A problem that is slow, or too close to float64's limits to be sure of, is left UNFINISHED."""
    sizes = np.array([len(dual.rows) for _, dual in problems])
    waiting, solutions = np.argsort(-sizes, kind="stable"), {}
    with in_use():
        for side in sides:  # The rows come first, so that the plan sees what they leave.
            side.rows(DOUBLE)
            if sizes.max() > kernels.LARGEST and problems[0].gram.suits_float32:
                side.rows(SINGLE)
        while len(waiting):
            block, count = plan(int(sizes[waiting[0]]))
            count = min(count, int((MOST_PADDING * sizes[waiting] >= sizes[waiting[0]]).sum()))
            some, waiting = waiting[:count], waiting[count:]
            state = DeviceState([problems[p] for p in some], sides, block, most_steps, options.shrinking)
            multipliers, gradient, ending = block_smo(state, tol, replace(options, max_iter=-1), monitor)
            outcomes, edges = state.reports, np.append(0, np.cumsum(sizes[some]))
            del state  # Its memory is for the next batch.
            if ending["reason"][0] == Reason.MAX_TIME:
                outcomes["reason"][outcomes["reason"] == UNFINISHED] = Reason.MAX_TIME
            for k, p in enumerate(some.tolist()):
                own = slice(edges[k], edges[k + 1])
                solutions[p] = Solution(multipliers[own], gradient[own], outcomes[k : k + 1])
    return [solutions[p] for p in range(len(problems))]
