"""The dual over a working set. It fetches kernel rows, and alternates pair steps with Newton steps."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Parameters, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd.vector import aligned, whole_vectors
from widemargin.solvers.control import Monitor
from widemargin.solvers.smo.free_set import newton_step, workspace
from widemargin.solvers.smo.momentum import Momentum
from widemargin.solvers.smo.working_set import (
    FETCHED,
    LOW,
    NEEDS_ROWS,
    RESIDUAL,
    SETTLED,
    SOLVED,
    STEPS,
    STUCK,
    UP,
    VECTORS,
    WorkingSet,
    advance,
    begin,
    restore_order,
)

FETCH_WORK = 2e6  # Multiply-adds that repay a trip through Python.
MOST_BURSTS = 20  # Runs of pair steps between Newton steps. Then the working set is chosen afresh.
MOST_FREE = 2400  # In one Newton step.
CHEAP_VALUE = 50  # Multiply-adds. A working set of costlier kernel values is solved up to ten times further.

# Costs are rough nanoseconds, but counted rather than timed, so that a fit is the same on every run.
STEP_COST, STEP_COST_FOR_A_BYTE = 60, 0.05
FIRST_BURST_COST = 2e6  # Until pair steps have once taken this long, the problem is not a hard one.
COST_BETWEEN_SIGNALS = 5e7  # Compiled code cannot see Ctrl-C.


def newton_cost(free: int, size: int, bounds_share: float) -> float:
    """Its overhead, the residuals' update, the factorisation, and one solve for each bound that is met."""
    return 1e5 + 0.2 * free * size + free**2 * (1 + free * (0.006 + 0.15 * bounds_share))


class Goal(NamedTuple):
    """A subproblem ends when its gap meets `tol` or is down to `enough`, or after `most_steps`."""

    tol: float
    enough: float
    most_steps: int


class Schedule:
    """How long a burst of pair steps runs between two Newton steps. It follows what pays."""

    LEAST_RATIO, FIRST_RATIO, MOST_RATIO = 0.05, 0.4, 2.0  # Of a burst's cost to a Newton step's.
    # A Newton step is worth this many times its gain: it removes the errors that pair steps are slowest on.
    NEWTON_BONUS = 10

    def __init__(self) -> None:
        self.ratio = self.FIRST_RATIO
        self.least_cost = FIRST_BURST_COST
        self.bounds_share = 0.05  # Of the free variables, in the last Newton step.
        self.workspace = workspace(0)

    def burst(self, free: int, size: int, step_cost: float) -> int:
        cost = max(self.least_cost, self.ratio * newton_cost(free, size, self.bounds_share))
        return int(cost / step_cost) + 20

    def adapt(self, gain_rate_of_pairs: float, gain_rate_of_newton: float) -> None:
        factor = 0.5 if self.NEWTON_BONUS * gain_rate_of_newton > gain_rate_of_pairs else 2
        self.ratio = min(max(factor * self.ratio, self.LEAST_RATIO), self.MOST_RATIO)


class Subproblem:
    """The dual over a few rows, the others held fixed. `memory` is where their kernel rows may be kept."""

    def __init__(
        self,
        gram: Gram,
        rows: np.ndarray,
        multipliers: np.ndarray,
        residual: np.ndarray,
        parameters: Parameters,
        memory: np.ndarray,
        threads: int = 1,
    ) -> None:
        self.gram, self.rows, self.parameters, self.threads = gram, rows, parameters, threads
        self.multipliers = multipliers
        self.start = beta_of(multipliers)
        self.gain = 0.0  # How far Ψ has fallen.
        length = whole_vectors(len(rows), memory.dtype)
        slots = min(len(rows), len(memory) // length)
        exact, rounded = (
            aligned(VECTORS * length, dtype).reshape(VECTORS, length) for dtype in (float, memory.dtype)
        )
        exact[RESIDUAL, : len(rows)], exact[RESIDUAL, len(rows) :] = residual, 0
        exact[SETTLED, : len(rows)] = self.start
        kernel = memory[: slots * length].reshape(slots, length)
        origins, counters = np.empty(slots, np.intp), np.empty(3, np.intp)
        self.work = WorkingSet(
            rows.copy(), multipliers, exact, rounded, kernel, origins, counters, np.empty(1)
        )
        begin(self.work, parameters, False)

    @property
    def steps(self) -> int:
        return int(self.work.counters[STEPS])

    @property
    def residual(self) -> np.ndarray:
        return self.work.exact[RESIDUAL, : len(self.rows)]

    @property
    def kkt_terms(self) -> tuple[np.ndarray, np.ndarray]:
        up, low = (
            self.work.exact[first : first + self.parameters.groups, : len(self.rows)] for first in (UP, LOW)
        )
        return up, low

    def is_free(self) -> np.ndarray:
        return np.equal(*self.kkt_terms).any(axis=0)

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Which variables have moved, and how far."""
        change = beta_of(self.multipliers) - self.start
        moved = np.flatnonzero(change)
        return moved, change[moved]

    def solve(self, goal: Goal, monitor: Monitor, schedule: Schedule) -> bool:
        """Returns False if it gets nowhere."""
        work, size = self.work, len(self.rows)
        is_hinge = self.parameters.loss == HINGE
        at_least = int(max(self.gram.least_fill, FETCH_WORK / (size * self.gram.cost)))
        enough = goal.enough * min(1, max(0.1, CHEAP_VALUE / self.gram.cost))
        burst_start = bursts = 0
        status = NEEDS_ROWS
        momentum = Momentum(work, self.parameters)
        while bursts < MOST_BURSTS:
            fetched, wanted = work.counters[:STEPS].tolist()
            self.gram.fill_square(work.rows, fetched, wanted, work.kernel, self.threads)
            free = min(int(np.count_nonzero(np.equal(*self.kkt_terms))), MOST_FREE)
            step_cost = STEP_COST + wanted * work.kernel.itemsize * STEP_COST_FOR_A_BYTE
            burst = schedule.burst(free, size, step_cost)
            if self.steps >= burst_start + burst:
                if is_hinge:
                    gain_of_pairs = self._take_gain()
                    cost = self._newton_steps(free, schedule, monitor)
                    schedule.adapt(gain_of_pairs / (burst * step_cost), self._take_gain() / cost)
                burst_start = self.steps
                bursts += 1
                momentum = Momentum(work, self.parameters)
            limit = min(
                goal.most_steps, burst_start + burst, self.steps + int(COST_BETWEEN_SIGNALS / step_cost)
            )
            if is_hinge:
                limit = min(limit, momentum.push_if_due(self.steps, free))
            status = advance(work, self.parameters, goal.tol, enough, limit, at_least)
            if status in (SOLVED, STUCK) or self.steps >= goal.most_steps or monitor.is_late():
                break
        restore_order(work)
        is_cache_full = work.counters[FETCHED] == len(work.origins) < size
        # Rounding can make steps go round in a circle.
        is_cycling = is_hinge and bursts == MOST_BURSTS and not self.gain + work.gain[0] > 0
        return bool(status != STUCK or (is_cache_full and self.steps)) and not is_cycling

    def _take_gain(self) -> float:
        gain, self.work.gain[0] = float(self.work.gain[0]), 0
        self.gain += gain
        return gain

    def _newton_steps(self, free: int, schedule: Schedule, monitor: Monitor) -> float:
        """Step until the free variables are at their minimum. Returns the cost."""
        ridge = 2 * float(np.finfo(self.work.kernel.dtype).eps) * (2 + free**0.5)
        cost, is_done, first, all_bounds = 0.0, False, max(free, 1), 0
        if len(schedule.workspace.free) < free:
            schedule.workspace = workspace(min(MOST_FREE, free * 5 // 4))
        while not (is_done or monitor.is_late()):
            bounds, is_done = newton_step(self.work, self.parameters, schedule.workspace, ridge)
            cost += newton_cost(free, len(self.rows), bounds / max(free, 1))
            free, all_bounds = free - bounds, all_bounds + bounds
        schedule.bounds_share = all_bounds / first
        schedule.least_cost = 0.0
        return cost + 1
