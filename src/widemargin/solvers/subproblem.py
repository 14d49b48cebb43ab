"""A block of a large problem: fetches its kernel rows, and alternates pair steps with leaps."""

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Rules, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd import aligned, whole_vectors
from widemargin.solvers.block import (
    DOWN,
    FETCHED,
    GRADIENT,
    NEEDS_ROWS,
    SETTLED,
    SOLVED,
    STEPS,
    STUCK,
    UP,
    VECTORS,
    Block,
    advance,
    begin,
    restore_order,
)
from widemargin.solvers.control import Monitor
from widemargin.solvers.leap import leap, workspace
from widemargin.solvers.momentum import Momentum

FETCH_WORK = 2e6  # Multiply-adds that repay a trip through Python.
MOST_LEAPS = 20  # Then the block is chosen afresh.
MOST_FREE = 2400  # In one leap.

# Costs are rough nanoseconds, but counted rather than timed, so that a fit is the same on every run.
STEP_COST, STEP_COST_FOR_A_BYTE = 60, 0.05
COST_BETWEEN_SIGNALS = 5e7  # Compiled code cannot see Ctrl-C.


def leap_cost(free: int, size: int, bounds_share: float) -> float:
    return 1e5 + 0.2 * free * size + free**2 * (1 + free * (0.006 + 0.15 * bounds_share))


class Pace:
    """How long pair steps run between leaps, as a multiple of a leap's cost. It follows what pays."""

    def __init__(self) -> None:
        self.ratio, self.bounds_share, self.workspace = 0.4, 0.05, workspace(0)
        self.least = 2e6  # Until pair steps have once taken this long, the problem is not a hard one.

    def adapt(self, gain_rate_of_steps: float, gain_rate_of_leap: float) -> None:
        # A leap is worth more than it gains at once: it removes the errors that pair steps are slowest on.
        self.ratio = min(
            max(self.ratio * (0.5 if 10 * gain_rate_of_leap > gain_rate_of_steps else 2), 0.05), 2
        )


class Subproblem:
    """The dual over a few rows, the others held fixed. `memory` is where their kernel rows may be kept."""

    def __init__(
        self,
        gram: Gram,
        rows: np.ndarray,
        multipliers: np.ndarray,
        gradient: np.ndarray,
        rules: Rules,
        memory: np.ndarray,
        threads: int = 1,
    ) -> None:
        self.gram, self.rows, self.rules, self.threads = gram, rows, rules, threads
        self.multipliers, self.start, self.gain = multipliers, beta_of(multipliers), 0.0
        length = whole_vectors(len(rows), memory.dtype)
        slots = min(len(rows), len(memory) // length)
        exact, working = (
            aligned(VECTORS * length, dtype).reshape(VECTORS, length) for dtype in (float, memory.dtype)
        )
        exact[GRADIENT, : len(rows)], exact[GRADIENT, len(rows) :] = gradient, 0
        exact[SETTLED, : len(rows)] = self.start
        kernel = memory[: slots * length].reshape(slots, length)
        origins, counters = np.empty(slots, np.intp), np.empty(3, np.intp)
        self.block = Block(rows.copy(), multipliers, exact, working, kernel, origins, counters, np.empty(1))
        begin(self.block, rules, False)

    @property
    def steps(self) -> int:
        return int(self.block.counters[STEPS])

    @property
    def gradient(self) -> np.ndarray:
        return self.block.exact[GRADIENT, : len(self.rows)]

    @property
    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        up, down = (
            self.block.exact[first : first + self.rules.groups, : len(self.rows)] for first in (UP, DOWN)
        )
        return up, down

    def is_free(self) -> np.ndarray:
        return np.equal(*self.offsets).any(axis=0)

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Which variables have moved, and how far."""
        change = beta_of(self.multipliers) - self.start
        moved = np.flatnonzero(change)
        return moved, change[moved]

    def solve(self, tol: float, enough: float, most_steps: int, monitor: Monitor, pace: Pace) -> bool:
        """Lower the gap towards its goal under `tol`, or to `enough`. Returns False if it gets nowhere."""
        block, size = self.block, len(self.rows)
        at_least = int(max(self.gram.least_fill, FETCH_WORK / (size * self.gram.cost)))
        enough *= min(1, max(0.1, 50 / self.gram.cost))  # Costly rows should do more before they are dropped.
        since, leaps, status = 0, 0, NEEDS_ROWS
        momentum = Momentum(block, self.rules)
        while leaps < MOST_LEAPS:
            fetched, wanted = block.counters[:STEPS].tolist()
            self.gram.fill_square(block.rows, fetched, wanted, block.kernel, self.threads)
            free = min(int(np.count_nonzero(np.equal(*self.offsets))), MOST_FREE)
            step_cost = STEP_COST + wanted * block.kernel.itemsize * STEP_COST_FOR_A_BYTE
            burst = (
                int(max(pace.least, pace.ratio * leap_cost(free, size, pace.bounds_share)) / step_cost) + 20
            )
            if self.steps >= since + burst:
                if self.rules.loss == HINGE:
                    gain_of_steps, cost = self._take_gain(), self._leap(free, pace, monitor)
                    pace.adapt(gain_of_steps / (burst * step_cost), self._take_gain() / cost)
                since, leaps, momentum = self.steps, leaps + 1, Momentum(block, self.rules)
            limit = min(most_steps, since + burst, self.steps + int(COST_BETWEEN_SIGNALS / step_cost))
            if self.rules.loss == HINGE:
                limit = min(limit, momentum.push_if_due(self.steps, free))
            status = advance(block, self.rules, tol, enough, limit, at_least)
            if status in (SOLVED, STUCK) or self.steps >= most_steps or monitor.is_late():
                break
        restore_order(block)
        is_full = block.counters[FETCHED] == len(block.origins) < size
        # Rounding can make steps go round in a circle.
        is_circling = leaps == MOST_LEAPS and self.rules.loss == HINGE and not self.gain + block.gain[0] > 0
        return bool(status != STUCK or (is_full and self.steps)) and not is_circling

    def _take_gain(self) -> float:
        gain, self.block.gain[0] = float(self.block.gain[0]), 0
        self.gain += gain
        return gain

    def _leap(self, free: int, pace: Pace, monitor: Monitor) -> float:
        """Leap until the free variables are at their minimum. Returns the cost."""
        ridge = 2 * float(np.finfo(self.block.kernel.dtype).eps) * (2 + free**0.5)
        cost, is_done, first, all_bounds = 0.0, False, max(free, 1), 0
        if len(pace.workspace.free) < free:
            pace.workspace = workspace(min(MOST_FREE, free * 5 // 4))
        while not (is_done or monitor.is_late()):
            bounds, is_done = leap(self.block, self.rules, pace.workspace, ridge)
            cost += leap_cost(free, len(self.rows), bounds / max(free, 1))
            free, all_bounds = free - bounds, all_bounds + bounds
        pace.bounds_share, pace.least = all_bounds / first, 0.0
        return cost + 1
