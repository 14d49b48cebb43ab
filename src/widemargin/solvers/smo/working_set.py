"""Second-order SMO on a working set whose kernel rows are fetched as they prove to be needed.

Pair steps run among the *cached* variables, whose rows are at hand. Then the float64 residuals are brought
up to date, and the rows of the worst violators among the others are asked for. Rows that never violate are
never computed. Cached variables are swapped to the front, so that a step reads only them.
"""

from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import ALPHA, COST, MINUS, PLUS, Parameters, penalty_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd.arithmetic import filled, fma, if_above, largest, maximum, widen
from widemargin.runtime.simd.memory import add_to, load, reshaped, store
from widemargin.runtime.simd.vector import DEPTH, lanes
from widemargin.solvers.optimality import FALL, RISE, Variables, extremes, gap_and_goal, kkt_term, middle
from widemargin.solvers.smo.selection import draw, first_at_maximum, score
from widemargin.solvers.step import pair_step

# Why `advance` returns.
SOLVED, NEEDS_ROWS, OUT_OF_STEPS, STUCK = range(4)
# Its counters: rows at hand, rows at hand or asked for, and pair steps.
FETCHED, WANTED, STEPS = range(3)
# The rows of `exact` and of `rounded`. UP and LOW have one for each of up to two groups.
UP, LOW, RESIDUAL = 0, 2, 4
LAST_BETA, CHOSEN, SCORES = 5, 6, 7
DIAGONAL = 5
VECTORS = 8

REVISITS, LEAST_STEPS = 4, 20  # After so many steps for each cached variable, and a few, they over-relax.
TAU, LEAST_ETA = 1e-12, 1e-20  # In choosing a partner, η is at least τ K_ii plus this.
MOST_CURVATURE = 500  # Times 1/C + K_tt. With a larger h″, a row with a tiny α would never be chosen.
# Pair steps go a little below the goal, or until the gap is down to a share. Then more rows may be due.
BELOW_GOAL, GAP_SHARE = 0.95, 0.1
CACHE_GROWTH = 6  # Each fetch adds one row for this many cached ones.
# Smaller steps, times a kernel value, would be subnormal numbers, which are slow.
LEAST_SINGLE_STEP, LEAST_DOUBLE_STEP = 1e-30, 1e-150


class Goal(NamedTuple):
    """A subproblem ends when its KKT gap meets `tol` or is at most `enough`, or after `most_steps`."""

    tol: float
    enough: float  # A larger gap, beyond which it does not pay to solve this working set.
    most_steps: int


class WorkingSet(NamedTuple):
    rows: np.ndarray
    multipliers: np.ndarray
    exact: np.ndarray  # float64 vectors. LAST_BETA is the β that RESIDUAL reflects; CHOSEN marks the cached.
    rounded: np.ndarray  # Vectors in the kernel's precision, for the cached variables.
    kernel: np.ndarray  # [cached variable, variable]
    origins: np.ndarray  # Where each cached variable was swapped from.
    counters: np.ndarray
    gain: np.ndarray  # One number: how far Ψ has fallen, with the hinge loss.


@inner
def variables_of(work: WorkingSet, groups: int) -> Variables:
    exact = work.exact
    return Variables(work.multipliers, exact[RESIDUAL], exact[UP : UP + groups], exact[LOW : LOW + groups])


@inner
def update_and_find_first(work: WorkingSet, group: int, i: int, j: int, step: float) -> tuple[int, float]:
    """Update the residuals by −step·(K_i − K_j), and in the same pass find who attains m(α)."""
    g, up, K_i, K_j = work.rounded[RESIDUAL], work.rounded[UP + group], work.kernel[i], work.kernel[j]
    best, places = filled(g, -np.inf), filled(g, 0.0)
    for t in range(0, work.counters[FETCHED], lanes(g)):
        updated = fma(load(K_j, t) - load(K_i, t), step, load(g, t))
        store(g, t, updated)
        slope = updated + load(up, t)
        best, places = maximum(slope, best), if_above(slope, best, t, places)
    return first_at_maximum(best, places)


@inner
def find_second(work: WorkingSet, group: int, i: int, m: float) -> tuple[int, float]:
    """The partner whose step gains most, slope²/η (Fan, Chen and Lin, 2005), and the cached rows' gap."""
    g, low, diagonal = work.rounded[RESIDUAL], work.rounded[LOW + group], work.rounded[DIAGONAL]
    K_i = work.kernel[i]
    best = gap = filled(g, -np.inf)
    places, own = filled(g, 0.0), diagonal[i]
    least = TAU * abs(own) + LEAST_ETA
    for t in range(0, work.counters[FETCHED], lanes(g)):
        slope = m - (load(g, t) + load(low, t))
        eta = maximum(fma(load(K_i, t), -2.0, load(diagonal, t) + own), least)
        gain = slope * abs(slope) / eta
        best, places, gap = maximum(gain, best), if_above(gain, best, t, places), maximum(slope, gap)
    return first_at_maximum(best, places)[0], largest(gap)


@inner
def load_cached(work: WorkingSet, parameters: Parameters, t: int) -> None:
    """A cached variable's KKT terms, and the K_tt + h″ by which partners are chosen."""
    multipliers, exact, rounded = work.multipliers, work.exact, work.rounded
    for group in range(parameters.groups):
        rounded[UP + group, t] = exact[UP + group, t] = kkt_term(multipliers, parameters, group, t, RISE)
        rounded[LOW + group, t] = exact[LOW + group, t] = kkt_term(multipliers, parameters, group, t, FALL)
    diagonal = np.float64(work.kernel[t, t])
    if parameters.loss != HINGE:
        side = PLUS if multipliers[t, PLUS, COST] > 0 else MINUS
        most = MOST_CURVATURE * (1 / multipliers[t, side, COST] + abs(diagonal))
        diagonal += min(penalty_of(multipliers, parameters, t, side, 0.0)[2], most)
    rounded[DIAGONAL, t] = diagonal


@inner
def pair_steps(work: WorkingSet, parameters: Parameters, goal: float, most_steps: int, omega: float) -> None:
    """Pair steps among the cached until their gap is at most `goal`. Two groups take turns."""
    K, rounded, counters = work.kernel, work.rounded, work.counters
    group = idle = i = j = 0
    step, least_step = 0.0, LEAST_SINGLE_STEP if K.itemsize == 4 else LEAST_DOUBLE_STEP
    while True:
        first, m = update_and_find_first(work, group, i, j, step)
        if idle == parameters.groups or counters[STEPS] >= most_steps:
            return
        step, idle = 0.0, idle + 1
        if m > -np.inf:
            second, gap = find_second(work, group, first, m)
            if gap > goal:
                i, j = first, second
                slope = m - (rounded[RESIDUAL, j] + rounded[LOW + group, j])
                eta = np.float64(K[i, i]) + K[j, j] - 2.0 * K[i, j]
                if counters[STEPS] > REVISITS * counters[FETCHED] + LEAST_STEPS:
                    eta /= omega
                step, idle = pair_step(work.multipliers, parameters, group, i, j, slope, eta), 0
                for t in i, j:
                    load_cached(work, parameters, t)
                counters[STEPS] += 1
                step = step if step > least_step else 0.0
        group = parameters.groups - 1 - group


@inner
def update_residuals(work: WorkingSet, parameters: Parameters) -> bool:
    """Bring the float64 residuals up to date with β. Returns whether anything had moved."""
    exact, moved = work.exact, False
    for t in range(work.counters[FETCHED]):
        old, new = exact[LAST_BETA, t], work.multipliers[t, PLUS, ALPHA] - work.multipliers[t, MINUS, ALPHA]
        if new != old:
            moved, row, exact[LAST_BETA, t] = True, work.kernel[t], new
            work.gain[0] += (new - old) * (exact[RESIDUAL, t] - (new - old) * row[t] / 2)
            work.gain[0] -= parameters.epsilon * (abs(new) - abs(old))
            for start in range(0, len(row), lanes(row)):
                add_to(exact, RESIDUAL * len(row) + start, widen(load(row, start)) * (old - new))
    return moved


@inner
def swap(work: WorkingSet, a: int, b: int) -> None:
    work.rows[a], work.rows[b] = work.rows[b], work.rows[a]
    for k in range(SCORES):
        work.exact[k, a], work.exact[k, b] = work.exact[k, b], work.exact[k, a]
    multipliers = reshaped(work.multipliers, len(work.rows), 6)
    for k in range(6):
        multipliers[a, k], multipliers[b, k] = multipliers[b, k], multipliers[a, k]


@inner
def admit(work: WorkingSet) -> None:
    """Swap the newly chosen variables to just behind the cached, and ask for their rows."""
    first = wanted = work.counters[FETCHED]
    for t in range(first, len(work.rows)):
        if work.exact[CHOSEN, t] and wanted < len(work.origins):
            swap(work, wanted, t)
            work.origins[wanted] = t
            wanted += 1
    for cached_row in range(first):
        row = work.kernel[cached_row]
        for place in range(first, wanted):
            origin = work.origins[place]
            row[place], row[origin] = row[origin], row[place]
    work.counters[WANTED] = wanted


@compiled
def restore_order(work: WorkingSet) -> None:
    for place in range(work.counters[WANTED] - 1, -1, -1):
        swap(work, place, work.origins[place])


@compiled
def begin(work: WorkingSet, parameters: Parameters, wants_all: bool) -> None:
    """Prepare a set whose RESIDUAL and LAST_BETA are given, and ask for the rows that it is sure to need."""
    exact, rounded, multipliers = work.exact, work.rounded, work.multipliers
    for t in range(exact.shape[1]):
        exists = is_needed = t < len(multipliers)
        if exists and not wants_all:
            is_needed = exact[LAST_BETA, t] != multipliers[t, PLUS, ALPHA] - multipliers[t, MINUS, ALPHA]
        for group in range(parameters.groups):
            rounded[UP + group, t], rounded[LOW + group, t] = -np.inf, np.inf
            up = kkt_term(multipliers, parameters, group, t, RISE) if exists else -np.inf
            low = kkt_term(multipliers, parameters, group, t, FALL) if exists else np.inf
            exact[UP + group, t], exact[LOW + group, t] = up, low
            is_needed |= up == low
        rounded[DIAGONAL, t], exact[CHOSEN, t] = 0, -np.inf if is_needed else 0.0
    work.counters[FETCHED] = work.counters[STEPS] = work.gain[0] = 0
    admit(work)


@compiled
def advance(work: WorkingSet, parameters: Parameters, goal: Goal, least_fetch: int, omega: float) -> int:
    """Take pair steps towards the goal, over-relaxed by the factor ω.

    After NEEDS_ROWS the caller fills the kernel's rows from FETCHED to WANTED, `least_fetch` of them if so
    many violate, and calls again.
    """
    exact, rounded, counters = work.exact, work.rounded, work.counters
    for t in range(counters[FETCHED], counters[WANTED]):
        load_cached(work, parameters, t)
    counters[FETCHED], has_stepped = counters[WANTED], counters[WANTED] == 0
    while True:
        moved = update_residuals(work, parameters)
        gap, enough = gap_and_goal(variables_of(work, parameters.groups), parameters, goal.tol)
        enough = max(enough, goal.enough)
        if gap <= enough:
            return SOLVED
        if counters[STEPS] >= goal.most_steps:
            return OUT_OF_STEPS
        if has_stepped:
            ask_for_violators(work, parameters, enough, max(least_fetch, counters[FETCHED] // CACHE_GROWTH))
            if counters[WANTED] > counters[FETCHED]:
                return NEEDS_ROWS
            if not moved:
                return STUCK
        # Residuals are kept relative to the bias, where float32 has the most digits.
        m, M = extremes(exact[RESIDUAL], exact[UP], exact[LOW])
        for t in range(min(exact.shape[1], counters[FETCHED] + lanes(rounded))):
            rounded[RESIDUAL, t] = exact[RESIDUAL, t] - middle(m, M)
        pair_steps(work, parameters, max(BELOW_GOAL * enough, GAP_SHARE * gap), goal.most_steps, omega)
        has_stepped = True


@inner
def ask_for_violators(work: WorkingSet, parameters: Parameters, goal: float, count: int) -> None:
    exact, cached = work.exact, work.counters[FETCHED]
    slots = work.origins[cached : cached + count - count % DEPTH]  # Kernel rows come DEPTH at a time.
    for group in range(parameters.groups):
        residual, up, low = exact[RESIDUAL], exact[UP + group], exact[LOW + group]
        m, M = extremes(residual, up, low)
        cached_m, cached_M = -np.inf, np.inf
        for t in range(cached):
            cached_m = max(cached_m, residual[t] + up[t])
            cached_M = min(cached_M, residual[t] + low[t])
        # A violator is one that would gain from a step with a cached variable or, failing that, anyone.
        thresholds = max(M, min(cached_m, cached_M)), min(m, max(cached_m, cached_M))
        for is_falling in range(2 if m - M > goal else 0):
            # The remaining slots are split evenly among the remaining groups and directions.
            share = slots[: -(-len(slots) // (2 * (parameters.groups - group) - is_falling))]
            direction = FALL if is_falling else RISE
            score(residual, low if is_falling else up, direction, exact[CHOSEN], exact[SCORES])
            found = draw(
                exact[SCORES],
                direction * thresholds[is_falling],
                float(len(share)),
                cached,
                exact[CHOSEN],
                share,
            )
            slots = slots[found:]
    admit(work)
