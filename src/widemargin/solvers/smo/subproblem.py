"""The dual over a working set. It fetches kernel rows, and alternates pair steps with Newton steps."""

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Parameters, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd.vector import aligned
from widemargin.solvers.control import Monitor
from widemargin.solvers.smo import working_set
from widemargin.solvers.smo.free_set import newton_step, workspace
from widemargin.solvers.smo.momentum import Momentum
from widemargin.solvers.smo.working_set import FETCHED, LAST_BETA, RESIDUAL, STEPS, VECTORS, Goal, WorkingSet

# Successive over-relaxation: once steps revisit the same variables, each goes past its minimum.
OVER_RELAXATION = 1.5
FETCH_WORK = 2e6  # Multiply-adds that repay a trip through Python.
MOST_NEWTON_STEPS = 20  # Then the working set is chosen afresh.
MOST_FREE = 2400  # In one Newton step.
# A working set whose kernel values cost more multiply-adds is solved further in proportion, up to ten times.
CHEAP_VALUE, FURTHEST = 50, 0.1

# Costs are rough nanoseconds, but counted rather than timed, so that a fit is the same on every run.
STEP_COST, STEP_COST_PER_BYTE = 60, 0.05
COST_BETWEEN_SIGNALS = 5e7  # Compiled code cannot see Ctrl-C.


def newton_cost(free: int, size: int, bounds_share: float) -> float:
    """Its overhead, the residuals' update, the factorisation, and one solve for each bound that is met."""
    return 1e5 + 0.2 * free * size + free**2 * (1 + free * (0.006 + 0.15 * bounds_share))


class Schedule:
    """When a Newton step is due: once pair steps have cost a share of what it will. It lasts for a fit."""

    LEAST_SHARE, FIRST_SHARE, MOST_SHARE = 0.05, 0.4, 2.0
    LEAST_STEPS = 20
    FIRST_COST = 2e6  # A problem is hard once pair steps have taken this long, or outlasted a batch.
    # A Newton step is worth this many times its gain: it removes the errors that pair steps are slowest on.
    NEWTON_BONUS = 10

    def __init__(self, is_hard: bool) -> None:
        self.share = self.FIRST_SHARE
        self.least_cost = 0.0 if is_hard else self.FIRST_COST
        self.bounds_share = 0.05  # Of the free variables, those that met a bound in the last Newton step.
        self.workspace = workspace(0)

    def pair_steps(self, free: int, size: int, step_cost: float) -> int:
        cost = max(self.least_cost, self.share * newton_cost(free, size, self.bounds_share))
        return int(cost / step_cost) + self.LEAST_STEPS

    def adapt(self, of_pairs: float, of_newton: float) -> None:
        """Favour the kind of step that has gained more for its cost."""
        factor = 0.5 if self.NEWTON_BONUS * of_newton > of_pairs else 2
        self.share = min(max(factor * self.share, self.LEAST_SHARE), self.MOST_SHARE)


class Subproblem:
    """The dual over a few rows, the others held fixed. `kernel` is for their rows, unless it `is_filled`."""

    def __init__(
        self,
        rows: np.ndarray,
        multipliers: np.ndarray,
        residual: np.ndarray,
        parameters: Parameters,
        kernel: np.ndarray,
        is_filled: bool,
    ) -> None:
        slots, length = kernel.shape
        exact = aligned(VECTORS * length, float).reshape(VECTORS, length)
        rounded = aligned(VECTORS * length, kernel.dtype).reshape(VECTORS, length)
        exact[RESIDUAL, : len(rows)], exact[RESIDUAL, len(rows) :] = residual, 0
        exact[LAST_BETA, : len(rows)] = beta_of(multipliers)
        origins, counters = np.empty(slots, np.intp), np.empty(3, np.intp)
        self.work = WorkingSet(rows, multipliers, exact, rounded, kernel, origins, counters, np.empty(1))
        self.parameters, self.variables = parameters, working_set.variables_of(self.work, parameters.groups)
        self.gain = 0.0  # How far Ψ had fallen at the last `_take_gain`.
        self.is_filled = is_filled
        working_set.begin(self.work, parameters, is_filled)

    @property
    def steps(self) -> int:
        return int(self.work.counters[STEPS])

    def solve(self, gram: Gram, goal: Goal, monitor: Monitor, schedule: Schedule, threads: int) -> bool:
        """Returns False if it gets nowhere."""
        work, size = self.work, len(self.work.rows)
        is_hinge = self.parameters.loss == HINGE
        least_fetch = int(max(gram.least_fill, FETCH_WORK / (size * gram.cost)))
        goal = goal._replace(enough=goal.enough * min(1, max(FURTHEST, CHEAP_VALUE / gram.cost)))
        last_newton = newton_steps = 0
        momentum = Momentum(work, self.parameters)
        while newton_steps < MOST_NEWTON_STEPS:
            fetched, wanted = work.counters[:STEPS].tolist()
            if not self.is_filled:
                gram.fill_square(work.rows, fetched, wanted, work.kernel, threads)
            free = min(int(np.count_nonzero(self.variables.up == self.variables.low)), MOST_FREE)
            step_cost = STEP_COST + wanted * work.kernel.itemsize * STEP_COST_PER_BYTE
            interval = schedule.pair_steps(free, size, step_cost)
            if self.steps >= last_newton + interval:
                if is_hinge:
                    of_pairs = self._take_gain() / (interval * step_cost)
                    cost = self._newton_step(free, schedule, monitor)
                    schedule.adapt(of_pairs, self._take_gain() / cost)
                last_newton = self.steps
                newton_steps += 1
                momentum = Momentum(work, self.parameters)
            limit = min(
                goal.most_steps, last_newton + interval, self.steps + int(COST_BETWEEN_SIGNALS / step_cost)
            )
            if is_hinge:
                limit = min(limit, momentum.push_if_due(self.steps, free))
            part = goal._replace(most_steps=limit)
            status = working_set.advance(work, self.parameters, part, least_fetch, OVER_RELAXATION)
            is_done = status in (working_set.SOLVED, working_set.STUCK)
            if is_done or self.steps >= goal.most_steps or monitor.is_late():
                break
        self.fetched_rows = work.rows[: work.counters[FETCHED]].copy()  # In the order of the kernel's.
        working_set.restore_order(work)
        is_cache_full = work.counters[FETCHED] == len(work.origins) < size
        # Rounding can make steps go round in a circle.
        is_cycling = is_hinge and newton_steps == MOST_NEWTON_STEPS and not self.gain + work.gain[0] > 0
        return bool(status != working_set.STUCK or (is_cache_full and self.steps)) and not is_cycling

    def _take_gain(self) -> float:
        """How far Ψ has fallen since the last call."""
        gain = float(self.work.gain[0])
        self.work.gain[0] = 0
        self.gain += gain
        return gain

    def _newton_step(self, free: int, schedule: Schedule, monitor: Monitor) -> float:
        """Factorise as often as it takes for the free variables to reach their minimum. Returns the cost."""
        ridge = 2 * float(np.finfo(self.work.kernel.dtype).eps) * (2 + free**0.5)
        if len(schedule.workspace.free) < free:
            schedule.workspace = workspace(min(MOST_FREE, free * 5 // 4))
        cost, left, is_done = 1.0, free, False
        while not (is_done or monitor.is_late()):
            bounds, is_done = newton_step(self.work, self.parameters, schedule.workspace, ridge)
            cost += newton_cost(left, len(self.work.rows), bounds / max(left, 1))
            left -= bounds
        schedule.bounds_share = (free - left) / max(free, 1)
        schedule.least_cost = 0.0
        return cost
