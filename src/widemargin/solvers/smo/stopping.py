"""When SMO stops: at a verified optimum, at a limit, or where rounding ends all progress.

A *failure* is a round that gains nothing, or a check of the optimum that does not hold. After a few of them
float32 gives way to float64, then to Newton's method if the loss is smooth, and then the fit says so.
"""

import math

from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.problem.dual import Reason, Solution, margin_of
from widemargin.solvers.control import Monitor
from widemargin.solvers.smo.finish import Newton, step_budget
from widemargin.solvers.smo.state import State
from widemargin.solvers.smo.working_set import Goal

AIM = 0.8  # Aim below the tolerance, so that rounding seldom undoes a finished fit.
GOAL_SHARE = 0.3  # A working set is solved until its gap is this share of the whole problem's.
GOAL_SHARE_OF_ALL = 1e-4  # The same, when it holds every active variable.
UNSHRINK_AT = 20  # Shrunk variables are checked once at this multiple of `tol`, before its last digits.
FEW_FAILURES, MOST_FAILURES = 2, 8
NEAR_NOISE, IDLE_ROUNDS = 10, 3  # A gap within this multiple of the noise floor must halve in these rounds.
FLOOR_ROUNDS = 4  # Between two estimates of the noise floor, which are costly and change slowly.
WELL_BELOW = 3  # Where the noise floor passes the goal, a few more rounds try for a gap this many times less.
NOISE_MARGIN = 30  # Noise was at most three times the noise floor, which is only an estimate.
LEAST_SINGLE_GAP = 1e-15  # Gaps are squared, and float32 would soon round that to zero.
LARGEST_GAP = 1e150  # And float64 would overflow.
STEPS_AFTER_NEWTON = 2e6  # Where float64 defeats Newton's method, pair steps might crawl for ever.


class Stopping:
    def __init__(self, state: State, tol: float, monitor: Monitor, steps: int) -> None:
        self.state, self.tol, self.monitor, self.steps = state, tol, monitor, steps
        self.has_unshrunk = False
        self.newton_at = step_budget(state.dual)
        self.give_up_at = math.inf
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.failures = self.rounds = self.idle_rounds = 0
        self.best_gap = math.inf
        self.noise_floor = 0.0

    def _measure(self) -> None:
        self.gap, self.goal = self.state.gap_and_goal(self.tol)

    def reason(self) -> Reason | None:
        """Why to stop now, if at all."""
        state = self.state
        if self._is_optimal():
            if state.dtype == DOUBLE or not self._lacks_margin():
                return Reason.OPTIMAL
            self.failures = MOST_FAILURES  # Only float64 may say that there is no margin.
        self._note_progress()
        is_failing = self.failures > FEW_FAILURES
        if state.dtype == SINGLE and (is_failing or self.gap < max(self.noise_floor, LEAST_SINGLE_GAP)):
            state.go_on_in_float64()
            self._start_afresh()
            return self.reason()
        if (limit := self._limit()) is not None:
            return limit
        if self.steps >= self.newton_at or (is_failing and self.newton_at < math.inf):
            self._go_on_from_newton()
            self._start_afresh()
            return self.reason()
        self.failures += self.steps >= self.give_up_at
        return None

    def _go_on_from_newton(self) -> None:
        """In float64, from where Newton's method ends. It runs only once."""
        state = self.state
        newton = Newton(state.gram, state.primal, self.tol, state.options, self.monitor, state.threads)
        if (multipliers := newton.run(state.options.most_steps - self.steps)) is not None:
            state.multipliers = multipliers
        state.go_on_in_float64()
        self.steps += newton.steps
        self.newton_at, self.give_up_at = math.inf, self.steps + STEPS_AFTER_NEWTON

    def _is_optimal(self) -> bool:
        """Whether the gap is within its goal for every variable, in float64."""
        state = self.state
        self._measure()
        self.monitor.report_gap(self.gap, self.tol)
        if self.gap <= self.goal * (1 if self.has_unshrunk else UNSHRINK_AT):
            self.has_unshrunk = True
            state.unshrink()
            self._measure()
        if not self.gap <= self.goal:
            return False
        state.verify(self.goal)
        self._measure()
        floor = state.noise_floor() if state.dtype == DOUBLE else 0.0
        # Prediction adds the same terms in another order, and the gap must hold for that too.
        noise = state.noise() if NOISE_MARGIN * floor > self.goal >= self.gap else 0.0
        is_trusted = floor < self.goal or self.gap <= self.goal / WELL_BELOW or self.failures > FEW_FAILURES
        if self.gap + noise <= self.goal and is_trusted:
            return True
        self.failures += 1
        return False

    def _lacks_margin(self, counts_gap_as_error: bool = False) -> bool:
        """Whether a problem that must have a margin has none that rounding could not explain."""
        if not self.state.parameters.is_rescaled:
            return False
        (outcome,) = self.state.solution().outcomes
        error = max(outcome["gap"] * counts_gap_as_error, self.state.noise_floor(of_typical_row=True))
        return not margin_of(outcome) > NEAR_NOISE * error

    def _note_progress(self) -> None:
        self.rounds += 1
        if self.rounds % FLOOR_ROUNDS == 0:
            self.noise_floor = self.state.noise_floor()
        if self.gap < self.best_gap / 2:
            self.best_gap, self.idle_rounds = self.gap, 0
        elif self.gap < NEAR_NOISE * self.noise_floor:
            self.idle_rounds += 1
            self.failures += self.idle_rounds % IDLE_ROUNDS == 0

    def _limit(self) -> Reason | None:
        if not self.gap < LARGEST_GAP:
            return Reason.UNBOUNDED
        if self.failures > MOST_FAILURES:
            return Reason.PRECISION
        if self.steps >= self.state.options.most_steps:
            return Reason.MAX_ITER
        return Reason.MAX_TIME if self.monitor.is_late(self.state.seconds_to_unshrink()) else None

    def goal_of_round(self, holds_all: bool) -> Goal:
        enough = GOAL_SHARE * self.gap
        if holds_all:  # Go on until the shrunk variables are due to be checked, or noise takes over.
            is_check_due = self.state.shrunk and not self.has_unshrunk
            check = AIM * UNSHRINK_AT * self.goal if is_check_due else 0.0
            enough = max(GOAL_SHARE_OF_ALL * self.gap, check, min(AIM * self.noise_floor, enough))
        most_steps = int(min(self.state.options.most_steps, self.newton_at)) - self.steps
        return Goal(AIM / (1 + self.failures) * self.tol, enough, most_steps)

    def count(self, steps: int, has_gained: bool) -> None:
        self.steps += steps
        self.failures += not has_gained

    def solution(self, reason: Reason) -> Solution:
        state = self.state
        if reason == Reason.PRECISION:
            state.unshrink()
            state.verify(self.gap)
        if reason <= Reason.PRECISION and self._lacks_margin(counts_gap_as_error=reason == Reason.PRECISION):
            reason = Reason.NO_MARGIN
        solution = state.solution()
        if not math.isfinite(solution.outcomes[0]["objective"]):
            reason = Reason.UNBOUNDED
        solution.outcomes["steps"], solution.outcomes["reason"] = self.steps, reason
        return solution
