"""Block SMO: the outer loop. Each round solves a working set, and updates the other gradients."""

import math
from collections.abc import Callable

from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.problem.dual import Reason, Solution
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.state import State
from widemargin.solvers.subproblem import Pace

# Called between two rounds, and with True before a limit ends the fit. A checkpoint takes its snapshots so.
OnRound = Callable[[State, bool], None]

AIM = 0.8  # Aim below the tolerance, so that rounding seldom undoes a finished fit.
BLOCK_GOAL = 0.3  # A block is solved until its gap is this share of the whole problem's.
WAKE_AT = 20  # Sleepers are checked once at this multiple of `tol`, before its last digits are paid for.
MOST_FAILURES = 8
NOISE_MARGIN = 30  # Noise was at most three times the resolution, which is only an estimate.
LEAST_SINGLE_GAP = 1e-15  # Slopes are squared, and float32 would soon round that to zero.
STEPS_AFTER_NEWTON = 2e6  # Where float64 defeats Newton's method, pair steps might crawl for ever.


class Progress:
    """Counts failures: rounds that cannot move, checks that fail, and idling where rounding may rule."""

    def __init__(self) -> None:
        self.failures, self.rounds, self.idle, self.best_gap, self.resolution = 0, 0, 0, math.inf, 0.0

    def observe(self, gap: float, state: State) -> float:
        """Note a round's gap, and return the state's resolution, which is costly and changes slowly."""
        self.rounds += 1
        if self.rounds % 4 == 0:
            self.resolution = state.resolution()
        if gap < self.best_gap / 2:
            self.best_gap, self.idle = gap, 0
        elif gap < 10 * self.resolution:
            self.idle += 1
            self.failures += self.idle % 3 == 0
        return self.resolution


def block_smo(
    state: State,
    tol: float,
    options: Options,
    monitor: Monitor,
    steps: int = 0,
    on_round: OnRound | None = None,
) -> Solution:
    """Solve until the float64 KKT gap is within `tol`, a limit is met, or nothing more can be gained.

    When rounding ends all progress, float32 gives way to float64; when that fails too, the fit says so.
    """
    pace, progress, has_woken = Pace(), Progress(), False
    newton_at, give_up_at = state.patience(), math.inf
    reason: Reason | None
    while True:
        gap, goal = state.gap_and_goal(tol)
        monitor.report_gap(gap, tol)
        if gap <= goal or (not has_woken and gap <= WAKE_AT * goal):
            has_woken = True
            state.wake()
            gap, goal = state.gap_and_goal(tol)
        if gap <= goal:
            state.verify(goal)
            gap, goal = state.gap_and_goal(tol)
            # Where float64's own noise nears the goal, leave it some room, if a few more rounds can.
            has_room = gap <= goal / 3 or progress.failures > 2
            resolution = state.resolution() if state.dtype == DOUBLE else 0.0
            # Prediction adds the same terms in another order, and the gap must hold for that too.
            noise = state.noise() if NOISE_MARGIN * resolution > goal >= gap else 0.0
            if gap + noise <= goal and (has_room or resolution < goal):
                reason = Reason.OPTIMAL
                break
            progress.failures += 1
        resolution = progress.observe(gap, state)
        if state.dtype == SINGLE and (gap < max(resolution, LEAST_SINGLE_GAP) or progress.failures > 2):
            state.promote()
            progress = Progress()
            continue
        if (reason := _reason_to_stop(state, gap, progress.failures, steps, options, monitor)) is not None:
            break
        if steps >= newton_at or (progress.failures > 2 and newton_at < math.inf):
            steps, newton_at = steps + state.finish(tol, options.most_steps - steps, monitor), math.inf
            progress, give_up_at = Progress(), steps + STEPS_AFTER_NEWTON
            continue
        progress.failures += steps >= give_up_at

        block = state.violators()
        subproblem = state.subproblem(block)
        enough = BLOCK_GOAL * gap
        if len(block) == len(state.active):
            enough = max(1e-4 * gap, AIM * WAKE_AT * goal if state.asleep and not has_woken else 0.0)
            enough = max(enough, min(AIM * resolution, BLOCK_GOAL * gap))
        aim, most_steps = AIM / (1 + progress.failures), int(min(options.most_steps, newton_at)) - steps
        progress.failures += not subproblem.solve(aim * tol, enough, most_steps, monitor, pace)
        state.apply(block, subproblem)
        state.shrink()
        steps += subproblem.steps
        if on_round:
            on_round(state, False)

    if on_round and reason in (Reason.MAX_ITER, Reason.MAX_TIME):
        on_round(state, True)
    if reason == Reason.PRECISION:
        state.wake()
        state.verify(gap)
    solution = state.solution()
    outcome = solution.outcomes[0]
    if reason <= Reason.PRECISION and state.rules.margin_cap > 0:
        margin = (outcome["minus_level"] - outcome["plus_level"]) / 2
        doubt = max(outcome["gap"] * (reason == Reason.PRECISION), state.resolution(of_typical_row=True))
        reason = reason if margin > 10 * doubt else Reason.NO_MARGIN
    if not math.isfinite(outcome["objective"]):
        reason = Reason.UNBOUNDED
    solution.outcomes["steps"], solution.outcomes["reason"] = steps, reason
    return solution


def _reason_to_stop(
    state: State, gap: float, failures: int, steps: int, options: Options, monitor: Monitor
) -> Reason | None:
    if not gap < 1e150:
        return Reason.UNBOUNDED
    if failures > MOST_FAILURES:
        return Reason.PRECISION
    if steps >= options.most_steps:
        return Reason.MAX_ITER
    return Reason.MAX_TIME if monitor.is_late(state.seconds_to_wake()) else None
