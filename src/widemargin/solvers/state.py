"""`State`: the multipliers, the gradient and the active set of one problem, next to its `Gram`."""

import time
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import DOUBLE, SINGLE, SUM_ROUNDINGS, UNIT_ROUNDOFF, Gram
from widemargin.problem.dual import OUTCOME, Dual, Snapshot, Solution, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd import aligned, whole_vectors
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.newton import Newton, patience
from widemargin.solvers.optimality import (
    Variables,
    extremes,
    gap_and_goal,
    set_offsets,
    summarise,
)
from widemargin.solvers.primal import Primal
from widemargin.solvers.selection import GOLDEN, sample_violators
from widemargin.solvers.subproblem import Subproblem

COSTLY = 100  # Multiply-adds for a kernel value, beyond which computing it is far slower than reading it.
SHRINK_BELOW = 0.8  # Compacting the active set pays once less than this share of it would stay.


class Sleepers(NamedTuple):
    """Variables that were shrunk together, and the β that their gradient reflects."""

    members: np.ndarray
    support: np.ndarray
    beta: np.ndarray


def block_quotas(active: int, kept: int, cost: float, dtype: np.dtype, options: Options) -> tuple[int, int]:
    """How many violators and how many of the `kept` variables a block takes. No violators means everyone."""
    # Costly kernel values are worth keeping for longer, which takes larger blocks.
    is_costly = cost > COSTLY
    values = _most_bytes(options) // dtype.itemsize // (1 if is_costly else 2)
    capacity = int(values**0.5)
    fresh = int(min(max(active / 16, 8 * cost, 512), capacity / 2, 3072 if is_costly else 2048))
    # Few blocks need all their rows, so one may be somewhat too large to hold them.
    fits = active <= capacity or (active <= 1.2 * capacity and active * kept < 0.9 * values)
    kept = min(kept, capacity - fresh)
    return (0, active) if fits and active <= kept + max(1.5 * fresh, 40 * cost * is_costly) else (fresh, kept)


def _most_bytes(options: Options) -> int:
    """Larger blocks would only slow each step, and smaller ones could not hold a pair and its choice."""
    return min(max(options.cache_bytes, 2**17), 2**30)


def block_memory(memory: np.ndarray, size: int, dtype: np.dtype, options: Options) -> np.ndarray:
    """Room for a block's kernel rows: `memory` again if it is enough. Only what is written is resident."""
    needed = min(size * whole_vectors(size, dtype) * dtype.itemsize, _most_bytes(options))
    if needed > memory.nbytes:
        memory = aligned(min(16 * needed, _most_bytes(options)) // 8 + 1, DOUBLE)
    return memory.view(dtype)


class State:
    """Shrunk variables stay in `gradient`; the active ones are compacted into `variables`."""

    def __init__(
        self, gram: Gram, dual: Dual, options: Options, threads: int = 1, primal: Primal | None = None
    ) -> None:
        """`primal` is offered the models that it passes, in case the fit stops short."""
        self.gram, self.dual, self.rules, self.primal = gram, dual, dual.rules, primal
        self.options, self.threads = options, threads
        # With more columns than rows most rows end up free, and verifying them would repeat all the work.
        is_all_free = gram.width > 2 * len(dual.rows) and 8 * len(dual.rows) ** 2 <= options.cache_bytes
        mass = dual.side_sums().max()  # Slopes can be as large or as small as this, and are squared.
        suits_float32 = not is_all_free and gram.suits_float32 and (mass == 0 or 1e-9 < mass < 1e30)
        self.dtype = SINGLE if suits_float32 else DOUBLE
        self.multipliers, self.gradient = dual.multipliers.copy(), dual.target.copy()
        self.everyone = np.arange(len(dual.rows))
        self.sizes = gram.sizes()[dual.rows]
        self.memory = np.empty(0, np.uint8)
        self.seconds_for_a_value, self.rounds = 0.0, 0
        self._restart(dual.known)

    def _beta(self) -> np.ndarray:
        return beta_of(self.multipliers)

    def _restart(self, known: Snapshot | None = None) -> None:
        """Make everyone active, with a gradient computed from nothing but what is `known`."""
        self.asleep: list[Sleepers] = []
        self.travel, self.extent = 0.0, np.zeros(len(self._beta()))
        self.gradient, self.old_doubt = self.dual.target.copy(), np.zeros(len(self.everyone))
        unknown, nothing = self.everyone, self.everyone[:0]
        if known is not None:
            found, unknown = known.stamps >= 0, np.flatnonzero(known.stamps < 0)
            self.gradient[found], self.old_doubt[found] = known.gradient[found], known.doubt[found]
            self.extent = abs(self._beta())
            self._catch_up(
                [Sleepers(np.flatnonzero(known.stamps == k), *then) for k, then in enumerate(known.betas)]
            )
        self._catch_up([Sleepers(unknown, nothing, nothing)])
        self._activate(self.everyone)
        self.kept = np.flatnonzero(np.equal(self.variables.up, self.variables.down).any(axis=0))
        self.support = int(np.count_nonzero(beta_of(self.multipliers)))
        self._offer()

    def _offer(self) -> None:
        """A fit can stop short only at a limit, or in float64. P needs every variable's gradient."""
        if self.primal and not self.asleep and (self.options.has_limit or self.dtype == DOUBLE):
            multipliers, gradient, (outcome,) = self.solution()
            levels = outcome["plus_level"], outcome["minus_level"]
            self.primal.offer(
                self.dtype, self.primal.candidate(beta_of(multipliers), gradient.copy(), levels)
            )

    def _expansion(self, members: np.ndarray, beta: np.ndarray, dtype: np.dtype, way: int = 1) -> np.ndarray:
        support = np.flatnonzero(beta != 0)
        if dtype == DOUBLE:  # Mix the classes, so that partial sums stay small and keep their digits.
            support = support[np.argsort(support * GOLDEN & 0xFFFFFFFF)[::way]]
        return self._matvec(self.dual.rows[members], self.dual.rows[support], beta[support], dtype)

    def _matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        if not (len(lefts) and len(rights)):
            return np.zeros(len(lefts))
        started = time.monotonic()
        result = self.gram.matvec(lefts, rights, weights, dtype, self.threads)
        # The best pace so far: a small product is all overhead, and would end a timed fit far too early.
        pace = (time.monotonic() - started) / (len(lefts) * len(rights))
        self.seconds_for_a_value = min(pace, self.seconds_for_a_value or pace)
        return result

    def _activate(self, active: np.ndarray) -> None:
        length, groups = whole_vectors(len(active), DOUBLE), self.rules.groups
        vectors = aligned((4 + 2 * groups) * length, DOUBLE).reshape(-1, length)
        gradient, self.scratch = vectors[0], vectors[1:4]
        gradient[: len(active)], gradient[len(active) :] = self.gradient[active], 0
        self.active, self.rows = active, self.dual.rows[active]
        self.variables = Variables(self.multipliers, gradient, vectors[4 : 4 + groups], vectors[4 + groups :])
        set_offsets(self.variables, self.rules, active)

    def _put_back(self) -> None:
        self.gradient[self.active] = self.variables.gradient[: len(self.active)]

    def gap_and_goal(self, tol: float) -> tuple[float, float]:
        """The active variables' KKT gap, and what it must fall to."""
        return gap_and_goal(self.variables, self.rules, tol)  # type: ignore[no-any-return]

    def resolution(self, of_typical_row: bool = False) -> float:
        """About the smallest slope that the precision in use can tell from zero, at the largest row."""
        beta, rows = beta_of(self.multipliers), self.dual.rows
        if self.dtype == DOUBLE:
            largest = typical = self.sizes.max()
            if self.rules.margin_cap > 0 and largest > 0:
                typical = np.median(self.sizes[self.sizes > 0])
            # Rows of zeros count a little, or a margin that drains into them would be chased for ever.
            mass = ((self.sizes + 1e-6 * typical * (self.rules.margin_cap > 0)) * abs(beta)).sum()
            return UNIT_ROUNDOFF[DOUBLE] * float((typical if of_typical_row else largest) * mass)
        # Errors add up like a random walk, and each is typically a tenth of its bound.
        errors = self.gram.rounding(SINGLE)[rows]
        noise = float(errors.mean() * np.sqrt(((errors * beta) ** 2).sum()) / 10)
        return noise + 1e-6 * float(abs(self.variables.gradient[self.kept]).max(initial=0))

    def violators(self) -> np.ndarray:
        """The next block, as positions in the active set: the last block's free variables, and the worst."""
        fresh, keep = block_quotas(len(self.active), len(self.kept), self.gram.cost, self.dtype, self.options)
        kept = self.kept[:keep]
        if not fresh:
            return self.everyone[: len(self.active)]
        if self.rules.loss != HINGE:  # Nearly all are free: keep few, unless the rounds go on and on.
            kept = kept[: max(512, 4 * self.rounds)]
        # Where most support vectors are free, small violations are everywhere and only the large ones count.
        _, _, up, down = self.variables
        severity = 0.25 * int(np.count_nonzero(up == down)) / max(1, self.support)
        self.scratch[0], self.scratch[0, kept], self.scratch[0, len(self.active) :] = 0, -np.inf, -np.inf
        drawn, self.rounds = np.empty(fresh, np.intp), self.rounds + 1
        count = sample_violators(self.variables, severity, 7919 * self.rounds, self.scratch, drawn)
        return np.concatenate([drawn[:count], kept])

    def subproblem(self, block: np.ndarray) -> Subproblem:
        self.memory = block_memory(self.memory, len(block), self.dtype, self.options)
        multipliers = self.multipliers.take(self.active[block], axis=0)
        gradient = self.variables.gradient[block]
        gram, rows = self.gram.restricted(self.rows[block])
        return Subproblem(gram, rows, multipliers, gradient, self.rules, self.memory, self.threads)

    def apply(self, block: np.ndarray, solved: Subproblem) -> None:
        """Take over a block's multipliers, and update the other active variables' gradient."""
        (moved, steps), (_, gradient, up, down) = solved.moves(), self.variables
        self.multipliers[self.active[block]] = solved.multipliers
        gradient[block], (up[:, block], down[:, block]) = solved.gradient, solved.offsets
        is_outside = np.ones(len(self.active), bool)
        is_outside[block] = False
        others = np.flatnonzero(is_outside)
        gradient[others] -= self._matvec(self.rows[others], self.rows[block[moved]], steps, self.dtype)
        self.travel += float((abs(steps) * self.sizes[self.active[block[moved]]]).sum())
        self.kept = block[solved.is_free()]
        self.support += int(np.count_nonzero(beta_of(solved.multipliers)) - np.count_nonzero(solved.start))
        self._offer()

    def _near_extremes(self, slack: np.ndarray | float) -> np.ndarray:
        """Which active variables are, give or take `slack`, free or part of a violating pair."""
        _, gradient, up, down = self.variables
        is_near = np.zeros(len(gradient), bool)
        for group in range(self.rules.groups):
            low, high = sorted(extremes(gradient, up[group], down[group]))
            with np.errstate(invalid="ignore"):
                is_near |= (gradient + up[group] + slack >= low) & (up[group] > -np.inf)
                is_near |= (gradient + down[group] - slack <= high) & (down[group] < np.inf)
        return is_near[: len(self.active)]

    def shrink(self) -> None:
        """Put to sleep the variables that cannot be part of a violating pair, once they are many."""
        if not self.options.shrinking or len(self.active) <= 512:
            return
        stays = self._near_extremes(0.0)
        if 0 < np.count_nonzero(stays) < SHRINK_BELOW * len(stays):
            self._keep_awake(stays)

    def _as_of_now(self, members: np.ndarray) -> Sleepers:
        self._put_back()
        beta = self._beta()
        support = np.flatnonzero(beta)
        return Sleepers(members, support, beta[support])

    def _keep_awake(self, stays: np.ndarray) -> None:
        self.asleep.append(self._as_of_now(self.active[~stays]))
        self.kept = (np.cumsum(stays) - 1)[self.kept[stays[self.kept]]]
        self._activate(self.active[stays])

    def seconds_to_wake(self) -> float:
        return self.seconds_for_a_value * self.support * (len(self.everyone) - len(self.active))

    def _catch_up(self, groups: list[Sleepers]) -> None:
        """Update each group's gradient with only what has moved since it fell asleep."""
        beta = self._beta()
        for members, support, then in groups:
            change = beta.copy()
            change[support] -= then
            self.gradient[members] -= self._expansion(members, change, self.dtype)

    def wake(self) -> None:
        """Make everyone active."""
        self._put_back()
        if self.asleep:
            if len(self.everyone) > 2**18:  # Memory peaks now, and so large a fit can afford to ask again.
                self.memory = np.empty(0, np.uint8)
            self._catch_up(self.asleep)
            self.asleep, self.kept = [], self.active[self.kept]
            self._activate(self.everyone)

    def _doubt(self) -> np.ndarray:
        """A bound on each gradient's rounding error.

        A kernel value's error is the same each time, so its effect is bounded by the extent of β since the
        last recomputation. The errors of sums pile up with every step taken.
        """
        errors = self.gram.rounding(self.dtype)[self.dual.rows]
        spread = (errors * np.maximum(self.extent, abs(self._beta()))).sum()
        of_sums = SUM_ROUNDINGS * UNIT_ROUNDOFF[self.dtype] * self.travel * self.sizes
        return errors * spread + of_sums + self.old_doubt

    def _recompute(self, margin: float, is_exact: np.ndarray) -> int:
        """Make exact each gradient that rounding could bring within `margin` of an extreme. Counts them."""
        self.extent, gradient = np.maximum(self.extent, abs(self._beta())), self.variables.gradient
        slack = np.zeros(len(gradient))
        slack[: len(is_exact)] = self._doubt() + margin
        # Far from the margin too, a support vector's gradient enters the objective.
        is_cheap = self.support**2 * self.gram.cost < 2e7
        is_vague = ((slack[: len(is_exact)] > 1) | is_cheap) & (beta_of(self.multipliers) != 0)
        doubtful = np.flatnonzero((self._near_extremes(slack) | is_vague) & ~is_exact)
        if len(doubtful):
            gradient[doubtful] = self.dual.target[doubtful] - self._expansion(doubtful, self._beta(), DOUBLE)
            is_exact[doubtful] = True
        return len(doubtful)

    def verify(self, tol: float) -> None:
        """With everyone awake, recompute in float64 each gradient that rounding could bring to an extreme."""
        if self.dtype == DOUBLE and 1e3 * self._doubt().max() <= tol - self.gap_and_goal(tol)[0]:
            return
        is_exact = np.zeros(len(self.everyone), bool)
        while self._recompute(tol, is_exact):
            tol = 0.0

    def noise(self) -> float:
        """With everyone awake: how far the slopes at the extremes move, if their sums run backwards."""
        near, beta = np.flatnonzero(self._near_extremes(0.0)), self._beta()
        forwards, backwards = (self._expansion(near, beta, DOUBLE, way) for way in (1, -1))
        return float(abs(forwards - backwards).max(initial=0))

    def snapshot(self) -> Snapshot:
        """Enough for another state to go on from here. It wakes nobody."""
        groups, stamps = [*self.asleep, self._as_of_now(self.active)], np.empty(len(self.everyone), np.int32)
        for stamp, group in enumerate(groups):
            stamps[group.members] = stamp
        return Snapshot(self.gradient.copy(), self._doubt(), stamps, [group[1:] for group in groups])

    def promote(self) -> None:
        """Go on in float64."""
        self.dtype = DOUBLE
        self._restart()

    def patience(self) -> float:
        """The pair steps after which `finish` takes over."""
        return patience(self.gram, self.dual)

    def finish(self, tol: float, most_steps: int, monitor: Monitor) -> int:
        """Go on in float64 from where Newton's method ends. For smooth losses; returns its steps."""
        newton = Newton(self.gram, self.primal or Primal(self.dual), tol, self.options, monitor, self.threads)
        if (multipliers := newton.run(most_steps)) is not None:
            self.multipliers = multipliers
        self.promote()
        return newton.steps

    def solution(self) -> Solution:
        self.wake()
        outcomes = np.zeros(1, OUTCOME)
        summarise(self.variables, self.dual.target, self.rules, outcomes, 0)
        return Solution(self.multipliers, self.gradient, outcomes)
