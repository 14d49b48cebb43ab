"""A block of a large problem: fetches its kernel rows, and chooses between SMO and the finish."""

import numpy as np

from widemargin.dual import Rules, beta_of
from widemargin.gram.matrix import Gram
from widemargin.losses import LOGISTIC
from widemargin.runtime.simd import aligned, whole_vectors
from widemargin.solvers import active_set
from widemargin.solvers.block import (
    DOWN,
    FETCHED,
    GRADIENT,
    NEEDS_ROWS,
    OUT_OF_STEPS,
    SETTLED,
    SOLVED,
    STEPS,
    STUCK,
    UP,
    VECTORS,
    WANTED,
    Block,
    advance,
    begin,
)
from widemargin.solvers.control import Watch

ELEMENTS_BETWEEN_SIGNALS = 200_000_000  # Compiled code cannot see Ctrl-C.
FETCH_WORK = 2e6  # Multiply-adds that repay a trip through Python.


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
        self.multipliers, self.start = multipliers, beta_of(multipliers)
        length = whole_vectors(len(rows), memory.dtype)
        slots = min(len(rows), len(memory) // length)
        exact, working = (
            aligned(VECTORS * length, dtype).reshape(VECTORS, length) for dtype in (float, memory.dtype)
        )
        exact[GRADIENT, : len(rows)], exact[GRADIENT, len(rows) :] = gradient, 0
        exact[SETTLED, : len(rows)] = self.start
        kernel = memory[: slots * length].reshape(slots, length)
        self.block = Block(
            multipliers, exact, working, kernel, np.empty(slots, np.intp), np.empty(3, np.intp)
        )
        begin(self.block, rules)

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

    def _fetch(self) -> None:
        new = slice(*self.block.counters[[FETCHED, WANTED]].tolist())
        self.gram.fill(self.rows[self.block.members[new]], self.rows, self.block.kernel[new], self.threads)

    def _patience(self) -> int:
        """The pair steps that cost as much as the finish would: a pivot costs one for each free variable."""
        free = min(self.gram.rank, int(self.is_free().sum()))
        return int(len(self.rows) * (10 + free / 2)) + 1000

    def solve(self, tol: float, enough: float, most_steps: int, watch: Watch, is_stiff: bool) -> bool:
        """Lower the gap to its goal under `tol`, or to `enough`. False if the method in use cannot."""
        block, size = self.block, len(self.rows)
        if is_stiff:
            block.members[:], block.counters[WANTED] = np.arange(size), size
        at_least = int(max(48, FETCH_WORK / (size * self.gram.cost)))
        patience, status = 5 * size + 1000, NEEDS_ROWS
        while status == NEEDS_ROWS or (status == OUT_OF_STEPS and self.steps < patience):
            self._fetch()
            limit = min(most_steps, patience, self.steps + ELEMENTS_BETWEEN_SIGNALS // size)
            status = advance(block, self.rules, tol, enough, limit, at_least)
            if status == SOLVED or self.steps >= most_steps or watch.is_late():
                return True
            if status == OUT_OF_STEPS and not (is_stiff and self.rules.loss < LOGISTIC):
                patience = self._patience()
        if not is_stiff:
            is_full = block.counters[FETCHED] == len(block.members) < size
            return bool(status == STUCK and is_full and self.steps)
        return self._finish(tol, enough, most_steps, watch)

    def _finish(self, tol: float, enough: float, most_steps: int, watch: Watch) -> bool:
        if self.rules.loss >= LOGISTIC:
            return False
        free, size = active_set.empty_free_set(self.block), len(self.rows)
        patience, status = self.steps + 50 * size + 1000, OUT_OF_STEPS
        while status == OUT_OF_STEPS and self.steps < patience:
            pivots = ELEMENTS_BETWEEN_SIGNALS // (4 * size * (100 + free.status[active_set.SIZE]))
            status = active_set.finish(
                self.block, free, self.rules, tol, enough, min(most_steps, self.steps + pivots + 1)
            )
            if self.steps >= most_steps or watch.is_late():
                return True
        return bool(status == SOLVED)
