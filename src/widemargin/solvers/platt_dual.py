"""Platt's algorithm as a solver of a `Dual`: its kernel rows, its limits, and the final check in float64."""

import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import ALPHA, COST, MINUS, MU, PLUS, Dual, Reason, Solution
from widemargin.problem.losses import HINGE
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.optimality import outcome_at
from widemargin.solvers.platt import NO_ROW, Move, Platt, Points, find_violator

READ_AHEAD = 23  # With the row that is asked for, these fill whole strips of a tile.
ENTRY_BYTES = 300  # What Python needs for a cached row, besides its values.
STEPS_BETWEEN_REPORTS = 1024
MOST_IDLE_STEPS = 20_000  # Every step lowers Ψ, so so many that do not are rounding going round in a circle.


def start(
    gram: Gram, rows: np.ndarray, y: np.ndarray, C: np.ndarray, options: Options, threads: int
) -> Platt:
    """The algorithm on these rows of the Gram matrix, with a cache of the kernel rows that it used last."""
    cache: OrderedDict[int, np.ndarray] = OrderedDict()
    capacity = max(2, options.cache_bytes // (8 * len(rows) + ENTRY_BYTES))

    def kernel_row(i: int) -> np.ndarray:
        if i not in cache:
            # Several rows cost little more than one, so take the next violators' too.
            batch, upcoming = [i], i
            for _ in range(min(READ_AHEAD, capacity // 16)):
                upcoming = find_violator(platt.rows, upcoming + 1, platt.only_free, options.tol / 2)
                if upcoming == NO_ROW:
                    break
                batch += [upcoming] * (upcoming not in cache)
            while len(cache) + len(batch) > capacity:
                cache.popitem(last=False)
            cache.update(zip(batch, map(np.copy, gram.block(rows[batch], rows, threads)), strict=True))
        cache.move_to_end(i)
        return cache[i]

    seed = options.random_state
    seed = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed or 0
    started = Platt(y, C, gram.diagonal(rows), kernel_row, int(seed))
    platt = weakref.proxy(started)  # With no cycle, the cache is freed as soon as the problem is solved.
    return started


def kkt_gap(rows: Points) -> float:
    """The most by which one error exceeds another, among pairs that could step so as to bring them closer."""
    is_low, is_high = rows.alpha < rows.C, rows.alpha > 0
    can_rise, can_fall = np.where(rows.y > 0, is_low, is_high), np.where(rows.y > 0, is_high, is_low)
    return max(0.0, float(rows.E[can_fall].max(initial=-np.inf) - rows.E[can_rise].min(initial=np.inf)))


def dual_objective(platt: Platt) -> float:
    """Ψ = ½ βᵀKβ − Σα, where Kβ = E + y − b."""
    rows = platt.rows
    return float((rows.alpha * (rows.y * (rows.E - platt.b) - 1)).sum() / 2)


def run_verified(platt: Platt, gram: Gram, rows: np.ndarray, tol: float) -> Iterator[Move | None]:
    """`Platt.run`, resumed if errors computed afresh show that rounding in the cache hid a violation."""
    best_gap = np.inf
    while True:
        yield from platt.run(tol)
        platt.rows.E[:] = gram.times(rows, rows, platt.rows.y * platt.rows.alpha) + platt.b - platt.rows.y
        if not tol < (gap := kkt_gap(platt.rows)) < best_gap:
            return
        best_gap = gap


def solve_platt(
    gram: Gram, dual: Dual, tol: float, options: Options, monitor: Monitor, threads: int
) -> Solution:
    """Solve a C-SVC problem, or a hard margin that is known to exist. Sweeps are in the caller's order."""
    if dual.parameters.loss != HINGE:
        raise ValueError("solver='platt' is the textbook's algorithm, for loss='hinge'. Use solver='block'.")
    is_hard, order = dual.parameters.is_rescaled, np.argsort(dual.rows)
    rows, multipliers = dual.rows[order], dual.multipliers.copy()
    side = np.where(multipliers[order, PLUS, COST] > 0, PLUS, MINUS)
    C = multipliers[order, side, COST]
    C[is_hard & (C > 0)] = np.inf
    if monitor.problems > 1:  # Two may run at once.
        options = replace(options, cache_size=options.cache_size / 2)
    platt = start(gram, rows, np.where(side == PLUS, 1.0, -1.0), C, options, threads)

    steps, reason, moves = 0, None, run_verified(platt, gram, rows, tol)
    last_gain, least_gap, lowest = 0, np.inf, np.inf
    while reason is None:
        if steps >= options.most_steps or monitor.is_late():
            reason = Reason.MAX_ITER if steps >= options.most_steps else Reason.MAX_TIME
        elif (move := next(moves, False)) is False:
            reason = Reason.PRECISION
        elif move and (steps := steps + 1) % STEPS_BETWEEN_REPORTS == 1:
            gap, objective = kkt_gap(platt.rows), dual_objective(platt)
            monitor.report_gap(gap, tol)
            if gap < least_gap or objective < lowest:
                last_gain, least_gap, lowest = steps, min(gap, least_gap), min(objective, lowest)
            elif steps > last_gain + MOST_IDLE_STEPS:
                reason = Reason.PRECISION
    if kkt_gap(platt.rows) <= tol:
        reason = Reason.OPTIMAL

    # The hard margin's dual has Σα = 1 in each class.
    scale = (platt.rows.alpha.sum() / 2 or 1.0) if is_hard else 1.0
    multipliers[order, side, ALPHA] = platt.rows.alpha / scale
    multipliers[order, side, MU] = C - platt.rows.alpha
    residual = dual.target.copy()
    residual[order] -= (platt.rows.E + platt.rows.y - platt.b) / scale
    solution = Solution(multipliers, residual, outcome_at(dual, multipliers, residual))
    solution.outcomes["steps"], solution.outcomes["reason"] = steps, reason
    return solution
