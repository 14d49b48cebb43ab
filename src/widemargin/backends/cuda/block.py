"""Second-order SMO on a card: each problem's block of variables is solved by one block of threads."""

from typing import Any

import numpy as np
from numba import cuda

from widemargin.backends.cuda.target import device_function, for_card, kernel
from widemargin.problem.dual import Rules
from widemargin.solvers.block import OVER_RELAXATION, selection_diagonal
from widemargin.solvers.optimality import FALL, RISE, Variables, gap_and_goal, offset
from widemargin.solvers.step import pair_step

FAN = 16  # A reduction takes two levels of this many.
THREADS = FAN * FAN
OFFERS = FAN + THREADS
LARGEST = 2048  # Variables. Their gradient and diagonal take 32 of the 48 kB of shared memory.

gap_and_goal, offset, pair_step, selection_diagonal = map(
    for_card, (gap_and_goal, offset, pair_step, selection_diagonal)
)


@device_function
def best_of(shared: Any, first: int, stride: int) -> tuple[float, float, float]:
    """Among FAN offers: the highest value, its place, and the highest rider."""
    value, place, rider = shared[0, first], shared[1, first], shared[2, first]
    for k in range(1, FAN):
        other = first + k * stride
        if shared[0, other] > value:
            value, place = shared[0, other], shared[1, other]
        rider = max(rider, shared[2, other])
    return value, place, rider


@device_function
def agree(shared: Any, value: float, place: int, rider: float) -> tuple[float, int, float]:
    """Tell every thread the highest `value`, its `place`, and the highest `rider`.

    No third barrier is needed: the next call writes each level only after a barrier that follows its reading.
    """
    thread = cuda.threadIdx.x
    shared[0, FAN + thread], shared[1, FAN + thread], shared[2, FAN + thread] = value, place, rider
    cuda.syncthreads()
    if thread < FAN:
        shared[0, thread], shared[1, thread], shared[2, thread] = best_of(shared, FAN + thread, FAN)
    cuda.syncthreads()
    value, found, rider = best_of(shared, 0, 1)
    return value, int(found), rider


@kernel
def solve_blocks(block: Variables, K: Any, rules: Rules, goals: Any, budgets: Any, steps: Any) -> None:
    """Take up to budgets[p] pair steps, until block p's gap is at most goals[p]; add them to steps[p].

    The blocks lie end to end. Their multipliers and offsets are updated, but not their gradient.
    Every branch around a barrier depends only on values that all threads share.
    """
    p, thread, size = cuda.blockIdx.x, cuda.threadIdx.x, K.shape[1]
    if budgets[p] <= 0:
        return
    g = cuda.shared.array(LARGEST, np.float64)
    diagonal = cuda.shared.array(LARGEST, np.float64)
    offers = cuda.shared.array((3, OFFERS), np.float64)
    taken = cuda.shared.array(1, np.float64)
    multipliers, up, down, first = block.multipliers, block.up, block.down, p * size
    for t in range(thread, size, THREADS):
        g[t] = block.gradient[first + t]
        diagonal[t] = selection_diagonal(multipliers, rules, first + t, np.float64(K[p, t, t]))

    count = group = idle = 0
    while idle < rules.groups and count < budgets[p]:  # Two groups take turns.
        top, i, depth = -np.inf, 0, -np.inf
        for t in range(thread, size, THREADS):
            if g[t] + up[group, first + t] > top:
                top, i = g[t] + up[group, first + t], t
            depth = max(depth, -(g[t] + down[group, first + t]))
        top, i, depth = agree(offers, top, i, depth)
        idle += 1
        if top + depth > goals[p]:
            # The partner whose step gains most, slope²/η (Fan, Chen and Lin, 2005).
            best, j, least = -np.inf, 0, 1e-12 * abs(diagonal[i]) + 1e-20
            for t in range(thread, size, THREADS):
                slope = top - (g[t] + down[group, first + t])
                if slope > 0:
                    gain = slope * slope / max(diagonal[i] + diagonal[t] - 2.0 * K[p, i, t], least)
                    if gain > best:
                        best, j = gain, t
            j = agree(offers, best, j, 0.0)[1]
            if thread == 0:
                slope = top - (g[j] + down[group, first + j])
                eta = np.float64(K[p, i, i]) + K[p, j, j] - 2.0 * K[p, i, j]
                eta /= OVER_RELAXATION if count > size else 1.0
                taken[0] = pair_step(multipliers, rules, group, first + i, first + j, slope, eta)
                for t in (i, j):
                    diagonal[t] = selection_diagonal(multipliers, rules, first + t, np.float64(K[p, t, t]))
                    for each in range(rules.groups):
                        up[each, first + t] = offset(multipliers, rules, each, first + t, RISE)
                        down[each, first + t] = offset(multipliers, rules, each, first + t, FALL)
            cuda.syncthreads()
            for t in range(thread, size, THREADS):
                g[t] -= taken[0] * (np.float64(K[p, i, t]) - K[p, j, t])
            count, idle = count + 1, 0
        group = rules.groups - 1 - group
    if thread == 0:
        steps[p] += count


@kernel
def judge(tops: Any, bottoms: Any, rules: Rules, tol: float, gaps: Any, goals: Any) -> None:
    """Each problem's gap and goal, from the extreme slopes of its groups: [group, problem]."""
    p = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if p < len(gaps):
        # One variable with no gradient, and these slopes as its offsets, has the same gap.
        gaps[p], goals[p] = gap_and_goal(Variables(tops, 0.0, tops[:, p], bottoms[:, p]), rules, tol)  # type: ignore[arg-type]
