"""`DeviceState`: a batch of problems on the card, which block SMO drives as if they were one.

Arrays are [problem, variable], padded with variables that cannot move, or the same flattened. The loop is
told the gap and goal of the problem that is furthest behind; each of the others aims at the same share of
its own. A problem *closes* when it meets its goal or runs out of patience, and then costs nothing.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widemargin.backends.cuda import block as kernels
from widemargin.backends.cuda.card import download, launch, upload, xp
from widemargin.backends.cuda.matrix import DeviceMatrix, DeviceSide
from widemargin.backends.cuda.tiles import Lists
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import TileGram
from widemargin.problem.dual import ALPHA, OUTCOME, Dual, Reason, Solution, beta_of
from widemargin.runtime.simd import whole_vectors
from widemargin.solvers import newton
from widemargin.solvers.batch import ROUNDING, UNFINISHED
from widemargin.solvers.control import Monitor
from widemargin.solvers.optimality import Variables, set_offsets, summarise
from widemargin.solvers.state import SHRINK_BELOW

# Pair steps for each variable, and for each problem. One that needs more is better served by Newton's method.
PATIENCE, LEAST_PATIENCE = 10, 2000
STEPS_IN_A_ROUND = 16  # For each variable of a block, at most: a kernel cannot see Ctrl-C or the clock.
SHRINK_EVERY = 4  # Rounds. Listing the active variables takes a sort.
WAKES_IN_FLOAT32 = 3  # If it has been corrected more often, it is what holds the fit back.


class Problem(NamedTuple):
    gram: TileGram
    dual: Dual


def padded_length(size: int, block: int) -> int:
    """A lone block, or else whole strata with at least one variable to spare."""
    return size if size <= block else (size // (block // 4) + 1) * (block // 4)


def listed(mask: Any) -> tuple[Any, Any]:
    """Flat positions that put each problem's chosen entries first, in their order; and how many those are."""
    firsts = xp.arange(0, mask.size, mask.shape[1])[:, None]
    return firsts + xp.argsort(~mask, axis=1), mask.sum(axis=1)


class DeviceState:
    """See `solvers.state.State` for what the methods do. A round's one transfer is in `gap_and_goal`."""

    def __init__(
        self,
        problems: Sequence[Problem],
        sides: tuple[DeviceSide, DeviceSide],
        block: int,
        most_steps: int,
        shrinking: bool,
    ) -> None:
        self.problems, self.sides, self.rules = problems, sides, problems[0].dual.rules
        lengths = np.array([len(dual.rows) for _, dual in problems])
        self.shape = count, length = len(problems), padded_length(int(lengths.max()), block)
        self.block_size, self.active = min(block, length), range(count * length)
        self.shrinking, self.asleep = shrinking and length > block, False
        is_real = np.arange(length) < lengths[:, None]

        def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
            whole = np.zeros((count, length, *parts[0].shape[1:]), parts[0].dtype)
            whole[is_real] = np.concatenate(parts)
            return whole.reshape(count * length, *whole.shape[2:])

        multipliers = padded([dual.multipliers for _, dual in problems])
        target = padded([np.asarray(dual.target, DOUBLE) for _, dual in problems])
        self.variables = Variables(*map(upload, self._with_offsets(multipliers, target)))
        self.rows = upload(padded([dual.rows.astype(np.int32) for _, dual in problems]))
        self.sizes = upload(padded([gram.sizes()[dual.rows] for gram, dual in problems])).reshape(self.shape)
        patience = [min(newton.patience(*problem), most_steps) for problem in problems]
        self.limits = upload(np.minimum(patience, PATIENCE * lengths + LEAST_PATIENCE).astype(np.int64))
        self.is_real, self.steps = upload(is_real), xp.zeros(count, np.int64)
        self.everyone = xp.arange(count * length).reshape(self.shape)
        self.kept = self.everyone[:, -1:].repeat(max(1, self.block_size // 2), axis=1)

        suits = all(gram.suits_float32 for gram, _ in problems) and multipliers[:, :, ALPHA].sum() < 1e30
        self.dtype = SINGLE if length > block and suits else DOUBLE
        self.matrices = {dtype: self._matrix(dtype) for dtype in (DOUBLE, self.dtype)}
        # The last β whose gradient was computed in float64, and that gradient.
        self.anchor, self.wakes = (xp.zeros(count * length), self.variables.gradient.copy()), 0
        self._activate(self.is_real)
        self._update(self.everyone, beta_of(self.variables.multipliers), self.dtype)
        self.is_exact, self.rounds = False, 0

    def _with_offsets(self, multipliers: np.ndarray, gradient: np.ndarray) -> Variables:
        variables = Variables(multipliers, gradient, *np.empty((2, self.rules.groups, len(gradient))))
        set_offsets(variables, self.rules, np.arange(len(multipliers)))
        return variables

    def _matrix(self, dtype: np.dtype) -> DeviceMatrix:
        return DeviceMatrix.of(
            np.stack([gram.programs[dtype] for gram, _ in self.problems]), *self.sides, dtype
        )

    def _activate(self, is_awake: Any) -> None:
        self.is_awake, (self.order, counts) = is_awake, listed(is_awake)
        self.awake = Lists(self.rows[self.order], counts)

    def _update(self, members: Any, change: Any, dtype: np.dtype) -> None:
        """g −= K·change for the awake variables, where `members` have moved by `change`."""
        order, counts = listed(change.reshape(members.shape) != 0)
        moved = Lists(self.rows[members.ravel()[order]], counts)
        self.variables.gradient[self.order] -= self.matrices[dtype].expand(self.awake, moved, change[order])

    def gap_and_goal(self, tol: float) -> tuple[float, float]:
        multipliers, gradient, up, down = self.variables
        self.rising = xp.where(self.is_awake, (gradient + up).reshape(-1, *self.shape), -np.inf)
        self.falling = xp.where(self.is_awake, (gradient + down).reshape(-1, *self.shape), np.inf)
        self.tops, self.bottoms = self.rising.max(axis=2), self.falling.min(axis=2)
        self.tol, self.gaps, goals = tol, xp.empty(self.shape[0]), xp.empty(self.shape[0])
        extremes = xp.ascontiguousarray(self.tops), xp.ascontiguousarray(self.bottoms)
        blocks = -(-len(goals) // kernels.THREADS)
        launch(kernels.judge, blocks, kernels.THREADS, *extremes, self.rules, float(tol), self.gaps, goals)

        mass = (self.sizes * multipliers[:, :, ALPHA].sum(axis=1).reshape(self.shape)).sum(axis=1)
        rounding = ROUNDING * self.sizes.max(axis=1) * mass + 1e-300
        self.is_solved, self.goals = self.gaps + rounding <= goals, xp.maximum(goals - rounding, rounding)
        self.is_open = (self.gaps > self.goals) & (self.gaps < 1e150) & (self.steps < self.limits)
        behind = xp.where(self.is_open, self.gaps, 0.0)
        worst = xp.where(self.is_open, self.gaps / self.goals, 0.0).argmax().reshape(1)
        self.gap, goal = download(xp.concatenate([behind[worst], self.goals[worst]])).tolist()
        return (self.gap, goal) if self.gap else (0.0, tol)

    def noise(self) -> float:
        return 0.0  # Its goals leave room for the most that rounding can do.

    def resolution(self, of_typical_row: bool = False) -> float:
        """A problem closes by itself at the limit of float64, so this speaks only of float32."""
        return math.inf if self.dtype == SINGLE and self.wakes > WAKES_IN_FLOAT32 else 0.0

    def violators(self) -> Any:
        """Half of the last block, and the worst other variable of each stratum, rising and falling.

        Stratum s holds every variable t with t mod strata = s. No sort is needed, as many rise as fall, and
        the worst pair of all is among them.
        """
        if self.block_size == self.shape[1]:
            return self.everyone.ravel()
        spare, strata = self.everyone[:, -1:], self.block_size // (4 * self.rules.groups)
        chosen = [xp.where(self.is_awake.ravel()[self.kept], self.kept, spare)]
        barred = xp.zeros(len(self.active))
        for scores in (*self.rising, *-self.falling):
            barred[chosen[-1]] = -np.inf
            scores = scores.ravel() + barred
            found = self.everyone[:, :strata] + strata * scores.reshape(len(spare), -1, strata).argmax(axis=1)
            chosen.append(xp.where(scores[found] > -np.inf, found, spare))
        return xp.concatenate(chosen[::-1], axis=1).ravel()

    def subproblem(self, block: Any) -> "DeviceBlocks":
        return DeviceBlocks(self, block)

    def apply(self, block: Any, solved: "DeviceBlocks") -> None:
        (multipliers, _, up, down), new = self.variables, solved.variables
        change, members = (
            beta_of(new.multipliers) - beta_of(multipliers[block]),
            block.reshape(self.shape[0], -1),
        )
        multipliers[block], up[:, block], down[:, block] = new.multipliers, new.up, new.down
        self._update(members, change, self.dtype)
        is_free = (new.up == new.down).any(axis=0).reshape(members.shape)
        self.kept, self.is_exact = block[listed(is_free)[0][:, : self.kept.shape[1]]], False

    def shrink(self) -> None:
        """Judged by the slopes from before this round, whose kept variables stay awake."""
        self.rounds += 1
        if self.shrinking and self.rounds % SHRINK_EVERY == 0:
            low, high = (bound(self.tops, self.bottoms)[:, :, None] for bound in (xp.minimum, xp.maximum))
            stays = ((self.rising >= low) | (self.falling <= high)).any(axis=0).ravel()
            stays[self.kept] = True
            stays = stays.reshape(self.shape) & self.is_awake
            pays = (stays.sum(axis=1) < SHRINK_BELOW * self.awake.counts) & self.is_open
            self._activate(xp.where(pays[:, None], stays, self.is_awake))
            self.asleep = True

    def seconds_to_wake(self) -> float:
        return 0.0

    def wake(self) -> None:
        """Make everyone active, with a float64 gradient: the anchor's, less all that has moved since."""
        if not self.is_exact:
            beta, gradient = beta_of(self.variables.multipliers), self.variables.gradient
            gradient[:] = self.anchor[1]
            self._activate(self.is_real)
            self._update(self.everyone, beta - self.anchor[0], DOUBLE)
            self.anchor, self.wakes = (beta, gradient.copy()), self.wakes + 1
            self.is_exact, self.asleep = True, False

    def verify(self, tol: float) -> None:
        self.wake()

    def promote(self) -> None:
        self.dtype = DOUBLE
        self.wake()

    def patience(self) -> float:
        return math.inf  # Each problem has its own, and is finished elsewhere.

    def finish(self, tol: float, most_steps: int, monitor: Monitor) -> int:
        return 0

    def solution(self) -> Solution:
        """The problems end to end, without padding. `reports` keeps each one's own steps and reason."""
        self.wake()
        self.gap_and_goal(self.tol)
        multipliers, gradient = (download(array) for array in self.variables[:2])
        outcomes, parts = np.zeros(len(self.problems), OUTCOME), []
        for p, (_, dual) in enumerate(self.problems):
            own = slice(p * self.shape[1], p * self.shape[1] + len(dual.rows))
            vector = np.zeros(whole_vectors(len(dual.rows), DOUBLE))
            vector[: len(dual.rows)] = gradient[own]
            summarise(self._with_offsets(multipliers[own], vector), dual.target, self.rules, outcomes, p)
            parts.append((multipliers[own], gradient[own]))
        outcomes["steps"] = download(self.steps)
        outcomes["reason"] = np.where(download(self.is_solved), Reason.OPTIMAL, UNFINISHED)
        self.reports = outcomes.copy()
        return Solution(*map(np.concatenate, zip(*parts, strict=True)), outcomes)  # type: ignore[call-arg]


class DeviceBlocks:
    """Every problem's block, with its kernel matrix. Nothing here waits for the card."""

    steps = 0  # They are counted on the card, for each problem.

    def __init__(self, state: DeviceState, block: Any) -> None:
        multipliers, gradient, up, down = state.variables
        self.state = state
        self.variables = Variables(
            multipliers[block], gradient[block], up.take(block, 1), down.take(block, 1)
        )
        members = Lists(state.rows[block].reshape(-1, state.block_size), state.block_size * state.is_open)
        self.kernel = state.matrices[state.dtype].fill(members, members)

    def solve(self, tol: float, enough: float, most_steps: int, monitor: Monitor, pace: Any) -> bool:
        state = self.state
        goals = xp.maximum(tol / state.tol * state.goals, enough / state.gap * state.gaps)
        budgets = xp.minimum(state.limits - state.steps, STEPS_IN_A_ROUND * state.block_size) * state.is_open
        operands = self.variables, self.kernel, state.rules, goals, budgets, state.steps
        launch(kernels.solve_blocks, state.shape[0], kernels.THREADS, *operands)
        del self.kernel  # The next round's can have its memory: the card runs its work in order.
        return True
