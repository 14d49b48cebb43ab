"""`State`: the multipliers, the residuals and the active set of one problem.

Rounds may compute kernel values in float32. The state bounds the error that this leaves in each residual, so
that `verify` need recompute in float64 only those that could decide the KKT gap.
"""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import DOUBLE, SINGLE, SUM_ROUNDINGS, UNIT_ROUNDOFF, Gram
from widemargin.problem.dual import OUTCOME, Dual, Snapshot, Solution, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd.vector import aligned
from widemargin.solvers.best_model import PrimalObjective
from widemargin.solvers.control import Options
from widemargin.solvers.optimality import Variables, extremes, gap_and_goal, summarise, variables_at
from widemargin.solvers.smo.row_cache import RowCache
from widemargin.solvers.smo.selection import GOLDEN, sample_violators
from widemargin.solvers.smo.sizes import FEWEST_VIOLATORS, holds_whole_matrix, quotas

SHRINK_BELOW = 0.8  # Compacting the active set pays once less than this share of it would stay.
# Where all support vectors are free, small violations are everywhere. Those below this share of the gap then
# do not count in choosing a working set.
LEAST_VIOLATION = 0.25
# With a smooth loss nearly all are free. Few are kept, unless the rounds go on and on.
FREE_KEPT_PER_ROUND = 4
TYPICAL_ERROR = 0.1  # A usual rounding error, as a share of its bound.
MARGIN = 1  # Of y f(x). A support vector's residual is recomputed if it may err by as much.
RESIDUAL_ROUNDING = 1e-6  # What a working set's steps lose of a residual that they keep in float32.
LEAST_SIZE = 1e-6  # Of a typical row's. Rows of zeros then have noise too, so a margin of 0 ends the fit.
SAFETY = 1e3  # Residuals in float64 are not recomputed if this many times their error bound would not matter.
SEED_STEP = 7919  # A prime, so that each round samples other violators.
SINGLE_SUMS = 1e-9, 1e30  # Residuals are about as large as Σα, and float32 must hold their squares.
CHEAP_WORK = 2e7  # Multiply-adds: about a millisecond.
LARGE_PROBLEM = 2**18  # Variables.


class Shrunk(NamedTuple):
    """Variables that were shrunk together, and the β that their residuals reflect."""

    variables: np.ndarray
    support: np.ndarray
    beta: np.ndarray


def _suits_float32(gram: Gram, dual: Dual, options: Options) -> bool:
    # With more columns than rows most rows end up free, and verifying them would repeat all the work.
    if gram.width > 2 * len(dual.rows) and DOUBLE.itemsize * len(dual.rows) ** 2 <= options.cache_bytes:
        return False
    total = dual.side_sums().max()
    return gram.suits_float32 and (total == 0 or SINGLE_SUMS[0] < total < SINGLE_SUMS[1])


def _mixed_support(beta: np.ndarray) -> np.ndarray:
    """With the classes mixed, so that partial sums stay small and keep their digits."""
    support = np.flatnonzero(beta != 0)
    return support[np.argsort(support * GOLDEN & 0xFFFFFFFF)]


class State:
    """Every variable has a place in `residual`. The active ones' are kept up in `variables`, side by side."""

    def __init__(
        self,
        gram: Gram,
        dual: Dual,
        options: Options,
        threads: int = 1,
        primal: PrimalObjective | None = None,
    ) -> None:
        """`primal` keeps the best model along the way, in case the fit stops short."""
        self.gram, self.dual, self.options, self.threads = gram, dual, options, threads
        self.parameters = dual.parameters
        self.primal = primal or PrimalObjective(dual)
        self.dtype = SINGLE if _suits_float32(gram, dual, options) else DOUBLE
        self.multipliers = dual.multipliers.copy()
        self.all = np.arange(len(dual.rows))
        self.sizes = gram.sizes()[dual.rows]  # Bounds on √K(x, x).
        self.cache = RowCache(options)
        self.seconds_for_a_value = 0.0
        self.rounds = 0
        self.restart(dual.snapshot)

    @property
    def beta(self) -> np.ndarray:
        return beta_of(self.multipliers)

    def restart(self, snapshot: Snapshot | None = None) -> None:
        """Make every variable active, with residuals computed afresh or from a `snapshot`."""
        self.shrunk: list[Shrunk] = []
        self.residual = self.dual.target.copy()
        self.movement = 0.0  # Σ|Δβ|, each times its row's size.
        self.largest_beta, self.inherited_error = np.zeros((2, len(self.all)))
        unknown, nothing = self.all, self.all[:0]
        if snapshot is not None:
            found, unknown = snapshot.as_of >= 0, np.flatnonzero(snapshot.as_of < 0)
            self.residual[found] = snapshot.residual[found]
            self.inherited_error[found] = snapshot.error_bound[found]
            self.largest_beta = abs(self.beta)
            self._catch_up(
                [Shrunk(np.flatnonzero(snapshot.as_of == k), *then) for k, then in enumerate(snapshot.betas)]
            )
        self._catch_up([Shrunk(unknown, nothing, nothing)])
        self._activate(self.all)
        # The last working set's free variables, as positions in the active set.
        self.free = np.flatnonzero(self.variables.is_free())
        self.support_count = int(np.count_nonzero(self.beta))
        self._offer_model()

    def _activate(self, active: np.ndarray) -> None:
        self.active, self.rows = active, self.dual.rows[active]
        self.variables = variables_at(self.multipliers, self.residual, self.parameters, active)

    def _store_active_residuals(self) -> None:
        self.residual[self.active] = self.variables.residual[: len(self.active)]

    def _matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        if not (len(lefts) and len(rights)):
            return np.zeros(len(lefts))
        started = time.monotonic()
        result = self.gram.matvec(lefts, rights, weights, dtype, self.threads)
        # The best rate so far: a small product is all overhead, and would end a timed fit far too early.
        seconds = (time.monotonic() - started) / (len(lefts) * len(rights))
        self.seconds_for_a_value = min(seconds, self.seconds_for_a_value or seconds)
        return result

    def _times_K(
        self, variables: np.ndarray, beta: np.ndarray, dtype: np.dtype, order: int = 1
    ) -> np.ndarray:
        """Kβ at these variables. With `order` −1, the sums run backwards."""
        support = _mixed_support(beta)[::order] if dtype == DOUBLE else np.flatnonzero(beta != 0)
        return self._matvec(self.dual.rows[variables], self.dual.rows[support], beta[support], dtype)

    def gap_and_goal(self, tol: float) -> tuple[float, float]:
        """The active variables' KKT gap, and what it must fall to."""
        return gap_and_goal(self.variables, self.parameters, tol)

    # A round.

    def select_working_set(self) -> np.ndarray:
        """As positions in the active set: the last one's free variables, and a sample of the violators."""
        counts = quotas(len(self.active), len(self.free), self.gram.cost, self.dtype, self.options)
        is_smooth = self.parameters.loss != HINGE
        # With a smooth loss each kernel value is needed many times, so all are kept if they fit.
        if counts is None or (is_smooth and holds_whole_matrix(len(self.active), self.dtype, self.options)):
            return self.all[: len(self.active)]
        violators, free = np.empty(counts[0], np.intp), self.free[: counts[1]]
        if is_smooth:
            free = free[: max(FEWEST_VIOLATORS, FREE_KEPT_PER_ROUND * self.rounds)]
        free_share = np.count_nonzero(self.variables.up == self.variables.low) / max(1, self.support_count)
        scratch = aligned(3 * len(self.variables.residual), DOUBLE).reshape(3, -1)
        chosen = scratch[0]
        chosen[:] = 0
        chosen[free] = chosen[len(self.active) :] = -np.inf
        self.rounds += 1
        least, seed = LEAST_VIOLATION * float(free_share), SEED_STEP * self.rounds
        return np.concatenate(
            [violators[: sample_violators(self.variables, least, seed, scratch, violators)], free]
        )

    def part(self, working_set: np.ndarray) -> tuple[Gram, np.ndarray, np.ndarray, np.ndarray]:
        """A Gram matrix of these variables, their rows in it, and their multipliers and residuals."""
        multipliers = self.multipliers.take(self.active[working_set], axis=0)
        gram, rows = self.gram.restricted(self.rows[working_set])
        return gram, rows, multipliers, self.variables.residual[working_set]

    def nested(self, working_set: np.ndarray) -> "State":
        """The state of the problem in which only these variables move."""
        gram, rows, multipliers, residual = self.part(working_set)
        support = np.flatnonzero(beta := beta_of(multipliers))
        snapshot = Snapshot(residual, 0 * residual, 0 * rows, [(support, beta[support])])
        dual = Dual(rows, residual, multipliers, np.array([0, len(rows)]), self.parameters, snapshot=snapshot)
        state = State(gram, dual, replace(self.options, max_iter=-1, max_time=None), self.threads)
        state.dtype, state.cache = self.dtype, self.cache
        return state

    def update(self, working_set: np.ndarray, solved: Variables) -> None:
        """Take over a working set's multipliers, and update the other active variables' residuals."""
        members, size = self.active[working_set], len(working_set)
        before, after = beta_of(self.multipliers.take(members, axis=0)), beta_of(solved.multipliers)
        _, residual, up, low = self.variables
        self.multipliers[members], residual[working_set] = solved.multipliers, solved.residual[:size]
        up[:, working_set], low[:, working_set] = solved.up[:, :size], solved.low[:, :size]
        is_outside = np.ones(len(self.active), bool)
        is_outside[working_set] = False
        others, moved = np.flatnonzero(is_outside), np.flatnonzero(after != before)
        steps = (after - before)[moved]
        residual[others] -= self._matvec(self.rows[others], self.rows[working_set[moved]], steps, self.dtype)
        self.movement += float((abs(steps) * self.sizes[members[moved]]).sum())
        self.free = working_set[solved.is_free()[:size]]
        self.support_count += int(np.count_nonzero(after) - np.count_nonzero(before))
        self._offer_model()

    def _offer_model(self) -> None:
        """A fit can stop short only at a limit, or in float64. P needs every variable's residual."""
        if not self.shrunk and (self.options.has_limit or self.dtype == DOUBLE):
            _, residual, (outcome,) = self.solution()
            biases = outcome["plus_bias"], outcome["minus_bias"]
            self.primal.offer(self.dtype, self.primal.candidate(self.beta, residual.copy(), biases))

    # Shrinking.

    def _near_extremes(self, slack: np.ndarray | float) -> np.ndarray:
        """Which active variables are, give or take `slack`, free or part of a violating pair."""
        _, residual, up, low = self.variables
        is_near = np.zeros(len(residual), bool)
        for group in range(self.parameters.groups):
            lowest, highest = sorted(extremes(residual, up[group], low[group]))
            with np.errstate(invalid="ignore"):
                is_near |= (residual + up[group] + slack >= lowest) & (up[group] > -np.inf)
                is_near |= (residual + low[group] - slack <= highest) & (low[group] < np.inf)
        return is_near[: len(self.active)]

    def shrink(self) -> None:
        """Set aside the variables that cannot be part of a violating pair, once they are many."""
        if not self.options.shrinking or len(self.active) <= FEWEST_VIOLATORS:
            return
        stays = self._near_extremes(0.0)
        if 0 < np.count_nonzero(stays) < SHRINK_BELOW * len(stays):
            self.shrunk.append(self._as_of_now(self.active[~stays]))
            self.free = (np.cumsum(stays) - 1)[self.free[stays[self.free]]]
            self._activate(self.active[stays])

    def _as_of_now(self, variables: np.ndarray) -> Shrunk:
        self._store_active_residuals()
        beta = self.beta
        support = np.flatnonzero(beta)
        return Shrunk(variables, support, beta[support])

    def _catch_up(self, sets: list[Shrunk]) -> None:
        """Update each set's residuals with only what has moved since it was shrunk."""
        for variables, support, then in sets:
            change = self.beta
            change[support] -= then
            self.residual[variables] -= self._times_K(variables, change, self.dtype)

    def unshrink(self) -> None:
        """Make every variable active."""
        self._store_active_residuals()
        if self.shrunk:
            if len(self.all) > LARGE_PROBLEM:  # Memory peaks now, and a new cache costs such a fit little.
                self.cache.clear()
            self._catch_up(self.shrunk)
            self.shrunk = []
            self.free = self.active[self.free]
            self._activate(self.all)

    def seconds_to_unshrink(self) -> float:
        return self.seconds_for_a_value * self.support_count * (len(self.all) - len(self.active))

    # Rounding.

    def noise_floor(self, of_typical_row: bool = False) -> float:
        """About the smallest gap that the precision in use can tell from zero, at the largest row."""
        if self.dtype == SINGLE:
            # Errors add up like a random walk.
            errors = self.gram.rounding(SINGLE)[self.dual.rows]
            noise = float(errors.mean() * np.sqrt(((errors * self.beta) ** 2).sum()) * TYPICAL_ERROR)
            return noise + RESIDUAL_ROUNDING * float(abs(self.variables.residual[self.free]).max(initial=0))
        largest = typical = self.sizes.max()
        least = 0.0
        if self.parameters.is_rescaled and largest > 0:
            typical = np.median(self.sizes[self.sizes > 0])
            least = LEAST_SIZE * typical
        total = ((self.sizes + least) * abs(self.beta)).sum()
        return UNIT_ROUNDOFF[DOUBLE] * float((typical if of_typical_row else largest) * total)

    def noise(self) -> float:
        """With none shrunk: how far the residuals at the extremes move, if their sums run backwards."""
        near = np.flatnonzero(self._near_extremes(0.0))
        forwards, backwards = (self._times_K(near, self.beta, DOUBLE, order) for order in (1, -1))
        return float(abs(forwards - backwards).max(initial=0))

    def error_bound(self) -> np.ndarray:
        """Of each residual.

        A kernel value's error is the same each time, so its effect is bounded by the largest |β| at which a
        residual was computed afresh. The errors of sums pile up with every step taken.
        """
        errors = self.gram.rounding(self.dtype)[self.dual.rows]
        of_values = errors * (errors * np.maximum(self.largest_beta, abs(self.beta))).sum()
        of_sums = SUM_ROUNDINGS * UNIT_ROUNDOFF[self.dtype] * self.movement * self.sizes
        if not self.gram.is_repeatable:  # Then the values' errors pile up with every step too.
            has_size = self.sizes > 0
            of_values += errors * self.movement * (errors[has_size] / self.sizes[has_size]).max(initial=0)
        return of_values + of_sums + self.inherited_error

    def verify(self, tol: float) -> None:
        """With none shrunk, recompute in float64 each residual that may be at an extreme."""
        if self.dtype == DOUBLE and SAFETY * self.error_bound().max() <= tol - self.gap_and_goal(tol)[0]:
            return
        beta, residual = self.beta, self.variables.residual
        self.largest_beta = np.maximum(self.largest_beta, abs(beta))
        bounds = np.pad(self.error_bound(), (0, len(residual) - len(beta)))
        # Every support vector's residual enters the objective, so those with large errors are recomputed too.
        is_cheap = self.support_count**2 * self.gram.cost < CHEAP_WORK
        is_wanted = ((bounds[: len(beta)] + tol > MARGIN) | is_cheap) & (beta != 0)
        is_exact = np.zeros(len(beta), bool)
        rows, support = self.dual.rows, _mixed_support(beta)
        # Exact residuals move the extremes, which may bring others near them.
        while len(due := np.flatnonzero((self._near_extremes(bounds + tol) | is_wanted) & ~is_exact)):
            sums = self.gram.exact_matvec(rows[due], rows[support], beta[support], self.threads)
            residual[due] = self.dual.target[due] - sums
            is_exact[due] = True
            tol = 0.0

    def go_on_in_float64(self) -> None:
        self.dtype = DOUBLE
        self.restart()

    # Results.

    def snapshot(self) -> Snapshot:
        """Enough for another state to go on from here. Shrunk variables stay so."""
        sets = [*self.shrunk, self._as_of_now(self.active)]
        as_of = np.empty(len(self.all), np.int32)
        for number, each in enumerate(sets):
            as_of[each.variables] = number
        return Snapshot(self.residual.copy(), self.error_bound(), as_of, [each[1:] for each in sets])

    def solution(self) -> Solution:
        self.unshrink()
        outcomes = np.zeros(1, OUTCOME)
        summarise(self.variables, self.dual.target, self.parameters, outcomes, 0)
        return Solution(self.multipliers, self.residual, outcomes)
