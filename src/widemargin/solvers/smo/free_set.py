"""A Newton step on all of a working set's free variables at once, for when pair steps crawl.

Pair steps are quick to find which variables are free, but among those they solve a linear system slowly, at
a rate set by the kernel's conditioning. This solves it by Cholesky's method. A variable that meets a
bound on the way stays there, as one more constraint, and the others go on to their new minimum.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import WORK_BETWEEN_SIGNALS
from widemargin.problem.dual import ALPHA, Parameters
from widemargin.runtime.cholesky import add_multiple, dot, factorise, solve_lower, solve_upper
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd.memory import LINE, reshaped
from widemargin.runtime.simd.vector import DEPTH, aligned, lanes, whole_vectors
from widemargin.solvers.optimality import FALL, RISE, free_side, room
from widemargin.solvers.smo.working_set import (
    FETCHED,
    LOW,
    RESIDUAL,
    UP,
    WorkingSet,
    load_cached,
    update_residuals,
)
from widemargin.solvers.step import move

VARIABLE, SIDE, GROUP = range(3)
# One factorisation serves until so many variables have met a bound, and one more for every few free ones.
FEWEST_BOUNDS, FREE_PER_BOUND = 32, 6
OTHER_VECTORS = 4  # Two sums, the slopes and the step.
# The ridge is a share of each K_tt plus LEAST_DIAGONAL of the largest. It grows until it is enough.
LEAST_DIAGONAL, RIDGE_GROWTH, MOST_RIDGE = 1e-3, 16, 1e4


class Workspace(NamedTuple):
    free: np.ndarray  # [position, (VARIABLE, SIDE, GROUP)]; no group once at a bound.
    memory: np.ndarray


def values_needed(free: int) -> int:
    """The factor, the constraints and a few vectors, for this many variables or fewer."""
    rows = free + DEPTH + FEWEST_BOUNDS + free // FREE_PER_BOUND + OTHER_VECTORS
    return rows * (whole_vectors(free, float) + LINE)


def workspace(free: int) -> Workspace:
    return Workspace(np.empty((free, 3), np.intp), aligned(values_needed(free), float))


@inner
def most_bounds(free: int) -> int:
    """After this many, it is cheaper to factorise the smaller matrix, or time to look for Ctrl-C."""
    return FEWEST_BOUNDS + min(free // FREE_PER_BOUND, int(WORK_BETWEEN_SIGNALS) // (1 + free**2))


@inner
def list_free(work: WorkingSet, parameters: Parameters, free: np.ndarray) -> int:
    count = 0
    for t in range(work.counters[FETCHED]):
        for group in range(parameters.groups):
            side = free_side(work.multipliers, parameters, group, t)
            is_free = work.exact[UP + group, t] == work.exact[LOW + group, t]
            if is_free and work.multipliers[t, side, ALPHA] > 0 and count < len(free):
                entry = free[count]
                entry[VARIABLE], entry[SIDE], entry[GROUP] = t, side, group
                count += 1
    return count


@inner
def factorise_hessian(work: WorkingSet, free: np.ndarray, U: np.ndarray, length: int, ridge: float) -> bool:
    """K among the free variables, plus as small a ridge as makes it definite.

    The ridge only shortens the step. Along flat directions the step is still long, and ends at a bound.
    """
    largest = 0.0
    for a in range(len(free)):
        largest = max(largest, abs(work.kernel[free[a, VARIABLE], free[a, VARIABLE]]))
    while ridge < MOST_RIDGE:
        for a in range(len(free)):
            row, out = work.kernel[free[a, VARIABLE]], U[a]
            for b in range(a - a % lanes(U), length):
                out[b] = row[free[b, VARIABLE]] if b < len(free) else 0.0
            out[a] += ridge * (abs(out[a]) + LEAST_DIAGONAL * largest) + 1e-100
        if factorise(U, len(free), length):
            return True
        ridge *= RIDGE_GROWTH
    return False


@inner
def constrain(U: np.ndarray, size: int, basis: np.ndarray, count: int, slopes: np.ndarray) -> None:
    """Hold normal·Δβ at zero, for the normal in basis[count].

    In the variables U·Δβ the Hessian is the identity, so a constraint is an orthogonal projection.
    """
    normal = basis[count, : len(slopes)]
    solve_lower(U, normal, size)
    for _ in range(2):  # Gram–Schmidt needs a second pass to be accurate.
        for k in range(count):
            add_multiple(normal, -dot(normal, basis[k], np.intp(0)), basis[k], np.intp(0))
    norm = math.sqrt(dot(normal, normal, np.intp(0)))
    for a in range(size):
        normal[a] = normal[a] / norm if norm else 0.0
    add_multiple(slopes, -dot(slopes, normal, np.intp(0)), normal, np.intp(0))


@inner
def centre(free: np.ndarray, group: int, x: np.ndarray) -> None:
    count = mean = 0.0
    for a in range(len(free)):
        if free[a, GROUP] == group:
            count, mean = count + 1, mean + x[a]
    for a in range(len(free)):
        if free[a, GROUP] == group:
            x[a] -= mean / count


@inner
def move_to_first_bound(work: WorkingSet, free: np.ndarray, step: np.ndarray) -> tuple[float, int]:
    """Take as large a share of the step as the bounds allow. Returns it, and who stopped it, or −1."""
    multipliers, share, blocker = work.multipliers, 1.0, -1
    for a in range(len(free)):
        if free[a, GROUP] >= 0:
            distance = room(multipliers, free[a, VARIABLE], free[a, SIDE], RISE if step[a] > 0 else FALL)
            if distance < share * abs(step[a]):
                share, blocker = distance / abs(step[a]), a
    for a in range(len(free)):
        if free[a, GROUP] >= 0:
            move(multipliers, free[a, VARIABLE], free[a, SIDE], share * step[a])
    return share, blocker


@compiled
def newton_step(
    work: WorkingSet, parameters: Parameters, scratch: Workspace, ridge: float
) -> tuple[int, bool]:
    """Returns how many variables met a bound, and whether the others have reached their minimum."""
    size = list_free(work, parameters, scratch.free)
    free, length = scratch.free[:size], size + -size % lanes(scratch.memory)
    rows = reshaped(scratch.memory, size + DEPTH + most_bounds(size) + OTHER_VECTORS, length + LINE)
    U, basis = rows[: size + DEPTH], rows[size + DEPTH : -2]
    slopes, step = rows[-2, :length], rows[-1, :length]
    for row in range(size, len(rows)):
        for a in range(length):
            rows[row, a] = 0.0
    if size <= parameters.groups or not factorise_hessian(work, free, U, length, ridge):
        return 0, True

    for a in range(size):
        t, group = free[a, VARIABLE], free[a, GROUP]
        slopes[a], basis[group, a] = work.exact[RESIDUAL, t] + work.exact[UP + group, t], 1.0
    for group in range(parameters.groups):
        centre(free, group, slopes)
    solve_lower(U, slopes, size)
    for group in range(parameters.groups):
        constrain(U, size, basis, group, slopes)

    bounds = blocker = 0
    while blocker >= 0 and bounds < most_bounds(size):
        solve_upper(U, slopes, size, step)
        for group in range(parameters.groups):
            centre(free, group, step)  # The sums must hold however the solve rounds.
        if not dot(step, step, np.intp(0)) < np.inf:
            break
        share, blocker = move_to_first_bound(work, free, step)
        if blocker >= 0:
            add_multiple(slopes, -share, slopes, np.intp(0))
            free[blocker, GROUP], basis[parameters.groups + bounds, blocker] = -1, 1.0
            constrain(U, size, basis, parameters.groups + bounds, slopes)
            bounds += 1

    for a in range(size):
        load_cached(work, parameters, free[a, VARIABLE])
    update_residuals(work, parameters)
    return bounds, bounds < most_bounds(size)
