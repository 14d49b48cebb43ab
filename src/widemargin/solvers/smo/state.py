"""`State`: the multipliers, the residuals and the active set of one problem.

Rounds may compute kernel values in float32. The state bounds the error that this leaves in each residual, so
that `verify` need recompute in float64 only those that could decide the KKT gap.
"""

import time
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import DOUBLE, SINGLE, SUM_ROUNDINGS, UNIT_ROUNDOFF, Gram
from widemargin.problem.dual import OUTCOME, Dual, Snapshot, Solution, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.simd.vector import aligned, whole_vectors
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.optimality import Variables, extremes, gap_and_goal, set_kkt_terms, summarise
from widemargin.solvers.primal.newton import Newton
from widemargin.solvers.primal.objective import Primal
from widemargin.solvers.smo.selection import GOLDEN, sample_violators
from widemargin.solvers.smo.sizes import FEWEST_VIOLATORS, quotas, row_cache
from widemargin.solvers.smo.subproblem import Subproblem

SHRINK_BELOW = 0.8  # Compacting the active set pays once less than this share of it would stay.
SEVERITY = 0.25  # Where all support vectors are free, violations below this share of the gap do not count.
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


class State:
    """Every variable has a place in `residual`. The active ones' are kept up in `variables`, side by side."""

    def __init__(
        self, gram: Gram, dual: Dual, options: Options, threads: int = 1, primal: Primal | None = None
    ) -> None:
        """`primal` is offered the models that it passes, in case the fit stops short."""
        self.gram, self.dual, self.options, self.threads = gram, dual, options, threads
        self.parameters = dual.parameters
        self.primal = primal or Primal(dual)
        self.dtype = SINGLE if _suits_float32(gram, dual, options) else DOUBLE
        self.multipliers = dual.multipliers.copy()
        self.everyone = np.arange(len(dual.rows))
        self.sizes = gram.sizes()[dual.rows]  # Bounds on √K(x, x).
        self.cache = np.empty(0, np.uint8)
        self.seconds_for_a_value = 0.0
        self.rounds = 0
        self._restart(dual.known)

    @property
    def beta(self) -> np.ndarray:
        return beta_of(self.multipliers)

    def _restart(self, known: Snapshot | None = None) -> None:
        """Make everyone active, with residuals computed from nothing but what is `known`."""
        self.shrunk: list[Shrunk] = []
        self.residual = self.dual.target.copy()
        self.movement = 0.0  # Σ|Δβ|, each times its row's size.
        self.largest_beta, self.inherited_error = np.zeros((2, len(self.everyone)))
        unknown, nothing = self.everyone, self.everyone[:0]
        if known is not None:
            found, unknown = known.stamps >= 0, np.flatnonzero(known.stamps < 0)
            self.residual[found] = known.residual[found]
            self.inherited_error[found] = known.error_bound[found]
            self.largest_beta = abs(self.beta)
            self._catch_up(
                [Shrunk(np.flatnonzero(known.stamps == k), *then) for k, then in enumerate(known.betas)]
            )
        self._catch_up([Shrunk(unknown, nothing, nothing)])
        self._activate(self.everyone)
        # The last working set's free variables, as positions in the active set.
        self.free = np.flatnonzero(np.equal(self.variables.up, self.variables.low).any(axis=0))
        self.support_count = int(np.count_nonzero(self.beta))
        self._offer_model()

    def _activate(self, active: np.ndarray) -> None:
        length, groups = whole_vectors(len(active), DOUBLE), self.parameters.groups
        vectors = aligned((4 + 2 * groups) * length, DOUBLE).reshape(-1, length)
        residual, self.scratch = vectors[0], vectors[1:4]
        residual[: len(active)], residual[len(active) :] = self.residual[active], 0
        self.active, self.rows = active, self.dual.rows[active]
        self.variables = Variables(self.multipliers, residual, vectors[4 : 4 + groups], vectors[4 + groups :])
        set_kkt_terms(self.variables, self.parameters, active)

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

    def _times_K(self, variables: np.ndarray, beta: np.ndarray, dtype: np.dtype, way: int = 1) -> np.ndarray:
        """Kβ at these variables."""
        support = np.flatnonzero(beta != 0)
        if dtype == DOUBLE:  # Mix the classes, so that partial sums stay small and keep their digits.
            support = support[np.argsort(support * GOLDEN & 0xFFFFFFFF)[::way]]
        return self._matvec(self.dual.rows[variables], self.dual.rows[support], beta[support], dtype)

    def gap_and_goal(self, tol: float) -> tuple[float, float]:
        """The active variables' KKT gap, and what it must fall to."""
        return gap_and_goal(self.variables, self.parameters, tol)  # type: ignore[no-any-return]

    # A round.

    def select_working_set(self) -> np.ndarray:
        """As positions in the active set: the last one's free variables, and a sample of the violators."""
        counts = quotas(len(self.active), len(self.free), self.gram.cost, self.dtype, self.options)
        if counts is None:
            return self.everyone[: len(self.active)]
        violators, free = np.empty(counts[0], np.intp), self.free[: counts[1]]
        if self.parameters.loss != HINGE:  # Nearly all are free: keep few, unless the rounds go on and on.
            free = free[: max(FEWEST_VIOLATORS, 4 * self.rounds)]
        # Where most support vectors are free, small violations are everywhere and only the large ones count.
        free_count = int(np.count_nonzero(self.variables.up == self.variables.low))
        severity = SEVERITY * free_count / max(1, self.support_count)
        barred = self.scratch[0]
        barred[:] = 0
        barred[free] = barred[len(self.active) :] = -np.inf
        self.rounds += 1
        count = sample_violators(self.variables, severity, SEED_STEP * self.rounds, self.scratch, violators)
        return np.concatenate([violators[:count], free])

    def subproblem(self, working_set: np.ndarray) -> Subproblem:
        self.cache = row_cache(self.cache, len(working_set), self.dtype, self.options)
        multipliers = self.multipliers.take(self.active[working_set], axis=0)
        residual = self.variables.residual[working_set]
        gram, rows = self.gram.restricted(self.rows[working_set])
        return Subproblem(gram, rows, multipliers, residual, self.parameters, self.cache, self.threads)

    def update(self, working_set: np.ndarray, solved: Subproblem) -> None:
        """Take over a working set's multipliers, and update the other active variables' residuals."""
        _, residual, up, low = self.variables
        self.multipliers[self.active[working_set]] = solved.multipliers
        residual[working_set] = solved.residual
        up[:, working_set], low[:, working_set] = solved.kkt_terms
        is_outside = np.ones(len(self.active), bool)
        is_outside[working_set] = False
        others = np.flatnonzero(is_outside)
        moved, steps = solved.moves()
        residual[others] -= self._matvec(self.rows[others], self.rows[working_set[moved]], steps, self.dtype)
        self.movement += float((abs(steps) * self.sizes[self.active[working_set[moved]]]).sum())
        self.free = working_set[solved.is_free()]
        self.support_count += int(
            np.count_nonzero(beta_of(solved.multipliers)) - np.count_nonzero(solved.start)
        )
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

    def _catch_up(self, groups: list[Shrunk]) -> None:
        """Update each group's residuals with only what has moved since it was shrunk."""
        for variables, support, then in groups:
            change = self.beta
            change[support] -= then
            self.residual[variables] -= self._times_K(variables, change, self.dtype)

    def unshrink(self) -> None:
        """Make everyone active."""
        self._store_active_residuals()
        if self.shrunk:
            if len(self.everyone) > LARGE_PROBLEM:  # Memory peaks now, and it can afford to ask again.
                self.cache = np.empty(0, np.uint8)
            self._catch_up(self.shrunk)
            self.shrunk = []
            self.free = self.active[self.free]
            self._activate(self.everyone)

    def seconds_to_unshrink(self) -> float:
        return self.seconds_for_a_value * self.support_count * (len(self.everyone) - len(self.active))

    # Rounding.

    def noise_floor(self, of_typical_row: bool = False) -> float:
        """About the smallest gap that the precision in use can tell from zero, at the largest row."""
        if self.dtype == SINGLE:
            # Errors add up like a random walk, and each is typically a tenth of its bound.
            errors = self.gram.rounding(SINGLE)[self.dual.rows]
            noise = float(errors.mean() * np.sqrt(((errors * self.beta) ** 2).sum()) / 10)
            return noise + 1e-6 * float(abs(self.variables.residual[self.free]).max(initial=0))
        largest = typical = self.sizes.max()
        least = 0.0
        if self.parameters.margin_cap > 0 and largest > 0:
            typical = np.median(self.sizes[self.sizes > 0])
            least = 1e-6 * typical  # Or a margin that rests on rows of zeros would be chased for ever.
        total = ((self.sizes + least) * abs(self.beta)).sum()
        return UNIT_ROUNDOFF[DOUBLE] * float((typical if of_typical_row else largest) * total)

    def noise(self) -> float:
        """With everyone active: how far the residuals at the extremes move, if their sums run backwards."""
        near = np.flatnonzero(self._near_extremes(0.0))
        forwards, backwards = (self._times_K(near, self.beta, DOUBLE, way) for way in (1, -1))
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
        """With everyone active, recompute in float64 each residual that may be at an extreme."""
        if self.dtype == DOUBLE and 1e3 * self.error_bound().max() <= tol - self.gap_and_goal(tol)[0]:
            return
        beta, residual = self.beta, self.variables.residual
        self.largest_beta = np.maximum(self.largest_beta, abs(beta))
        bounds = np.pad(self.error_bound(), (0, len(residual) - len(beta)))
        # Far from the margin too, a support vector's residual enters the objective.
        is_cheap = self.support_count**2 * self.gram.cost < CHEAP_WORK
        is_wanted = ((bounds[: len(beta)] + tol > 1) | is_cheap) & (beta != 0)
        is_exact = np.zeros(len(beta), bool)
        # Exact residuals move the extremes, which may bring others near them.
        while len(due := np.flatnonzero((self._near_extremes(bounds + tol) | is_wanted) & ~is_exact)):
            residual[due] = self.dual.target[due] - self._times_K(due, beta, DOUBLE)
            is_exact[due] = True
            tol = 0.0

    def go_on_in_float64(self) -> None:
        self.dtype = DOUBLE
        self._restart()

    def go_on_from_newton(self, tol: float, most_steps: int, monitor: Monitor) -> int:
        """From where Newton's method ends, in float64. For smooth losses; returns its steps."""
        newton = Newton(self.gram, self.primal, tol, self.options, monitor, self.threads)
        if (multipliers := newton.run(most_steps)) is not None:
            self.multipliers = multipliers
        self.go_on_in_float64()
        return newton.steps

    # Results.

    def snapshot(self) -> Snapshot:
        """Enough for another state to go on from here. Shrunk variables stay so."""
        groups = [*self.shrunk, self._as_of_now(self.active)]
        stamps = np.empty(len(self.everyone), np.int32)
        for stamp, group in enumerate(groups):
            stamps[group.variables] = stamp
        return Snapshot(self.residual.copy(), self.error_bound(), stamps, [group[1:] for group in groups])

    def solution(self) -> Solution:
        self.unshrink()
        outcomes = np.zeros(1, OUTCOME)
        summarise(self.variables, self.dual.target, self.parameters, outcomes, 0)
        return Solution(self.multipliers, self.residual, outcomes)
