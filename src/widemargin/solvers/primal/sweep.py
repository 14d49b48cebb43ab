"""One pass of dual coordinate descent: each active row in turn moves its own β, and W = ΦᵀB follows."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.passes import Design, adds, dots, fetch_row
from widemargin.problem.losses import HINGE, SQUARED_HINGE
from widemargin.runtime.compiler import compiled, inlined
from widemargin.solvers.primal.row_losses import (
    RowLosses,
    joint_objectives,
    project,
    proximal,
    row_objectives,
)

GAP, VIOLATION = range(2)
SHRUNK, FAR = range(2)
VALUES, STEPS, SCRATCH = range(3)
MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's generator.
HALF = np.uint64(32)
AHEAD = 2  # Rows that are prefetched.


class Sweep(NamedTuple):
    W: np.ndarray  # Flat, as the passes lay it out.
    B: np.ndarray
    is_active: np.ndarray  # [row, function]
    order: np.ndarray  # The rows that have any active function come first. It has room for each twice.
    squares: np.ndarray  # K(x, x), the biases included.
    lines: np.ndarray  # [(VALUES, STEPS, SCRATCH), function], of one row.
    # [(first visits, later ones), (GAP, VIOLATION), function]: the rows' gaps, and the worst violation.
    tallies: np.ndarray
    limits: (
        np.ndarray
    )  # [(SHRUNK, FAR), function]: how far inside its bound a row is shrunk, and what is far off.


@inlined
def step_each(loss: int, losses: RowLosses, sweep: Sweep, i: int, tally: np.ndarray) -> tuple[bool, bool]:
    """Move a row's β in each function. Returns whether any stays active, and whether any was far off."""
    f, steps, tau = sweep.lines[VALUES], sweep.lines[STEPS], sweep.squares[i]
    epsilon, stays, is_far = losses.epsilon, False, False
    for k in range(len(sweep.B)):
        steps[k] = 0.0
        if sweep.is_active[i, k]:
            beta, target, plus, minus = (
                sweep.B[k, i],
                losses.target[k, i],
                losses.plus[k, i],
                losses.minus[k, i],
            )
            r = target - f[k] + tau * beta
            new, slope = proximal(loss, epsilon, r, plus, minus, tau)
            if new != beta:
                sweep.B[k, i], steps[k] = new, new - beta
                primal, dual = row_objectives(loss, epsilon, target, plus, minus, f[k], beta, 0.0)
                violation = abs(new - beta) * (1 / slope if slope else tau)
                tally[GAP, k] += primal - dual + beta * f[k]
                tally[VIOLATION, k] = max(tally[VIOLATION, k], violation)
                is_far |= violation > sweep.limits[FAR, k]
            elif not slope:
                above = proximal(loss, epsilon, r + sweep.limits[SHRUNK, k], plus, minus, tau)[0]
                below = proximal(loss, epsilon, r - sweep.limits[SHRUNK, k], plus, minus, tau)[0]
                sweep.is_active[i, k] = above != below
            stays |= sweep.is_active[i, k]
    return stays, is_far


@inlined
def step_jointly(losses: RowLosses, sweep: Sweep, i: int, tally: np.ndarray) -> tuple[bool, bool]:
    """The same with Crammer and Singer's loss. A row is shrunk if its β is at a corner, and has not moved."""
    classes, tau, violation = len(sweep.B), sweep.squares[i], 0.0
    f, steps, new = sweep.lines[VALUES], sweep.lines[STEPS], sweep.lines[SCRATCH, :classes]
    beta = sweep.B[:, i]
    primal, dual = joint_objectives(losses, i, f, beta, 0.0)
    tally[GAP, 0] += primal - dual
    for k in range(classes):
        new[k] = losses.target[k, i] - f[k] + tau * beta[k]
        tally[GAP, 0] += beta[k] * f[k]
    free = project(new, losses.plus[:, i], tau)
    for k in range(classes):
        beta[k], steps[k] = new[k], new[k] - beta[k]
        violation = max(violation, tau * abs(steps[k]))
    tally[VIOLATION, 0] = max(tally[VIOLATION, 0], violation)
    return free > 1 or violation > 0, violation > sweep.limits[FAR, 0]


@compiled
def take_pass(design: Design, losses: RowLosses, sweep: Sweep, count: int, seed: int) -> tuple[int, int]:
    """Over the first `count` rows of `order`, shuffled unless `seed` is 0.

    Nearly equal rows trade their multipliers for hundreds of steps, so a row that was far off is visited
    again at the end, for up to as many visits in all. Returns how many rows stay active, and the visits.
    """
    order, state = sweep.order, np.uint64(seed) * MULTIPLIER
    for place in range(count - 1 if seed else 0):
        state = state * MULTIPLIER + INCREMENT
        other = place + np.intp((state >> HALF) * np.uint64(count - place) >> HALF)
        order[place], order[other] = order[other], order[place]
    f, place, visits, kept = sweep.lines[VALUES], 0, count, 0
    while place < visits:
        i, tally = np.uintp(order[place]), sweep.tallies[np.intp(place >= count)]
        fetch_row(design, order[min(place + AHEAD, visits - 1)])
        for k in range(len(f)):
            f[k] = k < len(sweep.B) and sweep.is_active[i, k]
        dots(design, i, sweep.W, f)
        if losses.loss == HINGE:
            stays, is_far = step_each(HINGE, losses, sweep, i, tally)
        elif losses.loss == SQUARED_HINGE:
            stays, is_far = step_each(SQUARED_HINGE, losses, sweep, i, tally)
        else:
            stays, is_far = step_jointly(losses, sweep, i, tally)
        adds(design, i, sweep.lines[STEPS], sweep.W)
        if place < count:
            order[kept] = i
            kept += stays
        if is_far and visits < 2 * count:
            order[visits] = i
            visits += 1
        place += 1
    return kept, visits
