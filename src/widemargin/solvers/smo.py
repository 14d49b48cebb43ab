"""Block SMO: the outer loop. It sees a state only through a few methods, and never a vector of length n."""

import math

from widemargin.dual import Reason, Solution
from widemargin.gram.matrix import SINGLE
from widemargin.solvers import newton
from widemargin.solvers.control import Options, Watch
from widemargin.solvers.state import State

AIM, STIFF_AIM = 0.8, 0.2  # Aim below the tolerance, so that rounding seldom undoes a finished fit.
BLOCK_GOAL = 0.3  # A block is solved until its gap is this share of the whole problem's.
WAKE_AT = (
    20  # Sleepers are checked once at this multiple of the tolerance, before its last digits are paid for.
)


def block_smo(state: State, tol: float, options: Options, watch: Watch, steps: int = 0) -> Solution:
    """Solve until the float64 KKT gap is within `tol`, a limit is met, or nothing more can be gained.

    When progress ends the method changes: float32 gives way to float64, then pair steps to the finish.
    """
    is_stiff, has_woken, failures, best_gap = False, False, 0, math.inf
    newton_at = newton.patience(state.gram, state.dual)
    reason: Reason | None
    while True:
        gap, goal = state.gap_and_goal(tol)
        watch.report_gap(gap, tol)
        if gap <= goal or (not has_woken and gap <= WAKE_AT * goal):
            has_woken = True
            state.wake()
            gap, goal = state.gap_and_goal(tol)
        has_failed = False
        if gap <= goal:
            state.verify(goal)
            gap, goal = state.gap_and_goal(tol)
            if gap <= goal:
                reason = Reason.OPTIMAL
                break
            has_failed = gap > best_gap / 2
            best_gap = min(gap, best_gap)
        if (reason := _reason_to_stop(state, gap, failures, steps, options, watch)) is not None:
            break
        if steps >= newton_at or (is_stiff and newton_at < math.inf):
            steps, newton_at = steps + state.finish(tol, options.most_steps - steps, watch), math.inf
            continue

        block = state.violators(is_stiff)
        subproblem = state.subproblem(block)
        enough = BLOCK_GOAL * gap
        if len(block) == len(state.active):
            enough = max(1e-5 * gap, AIM * WAKE_AT * goal if state.asleep and not has_woken else 0.0)
        if goal == 0:  # No margin is in sight, and the gap may fall for ever.
            has_failed |= gap < 10 * (resolution := state.resolution())
            enough = max(enough, resolution)
        aim = STIFF_AIM if is_stiff else AIM
        most_steps = int(min(options.most_steps, newton_at)) - steps
        has_failed |= not subproblem.solve(aim * tol, enough, most_steps, watch, is_stiff)
        state.apply(block, subproblem)
        steps += subproblem.steps

        if state.dtype == SINGLE and (has_failed or gap < state.resolution()):
            state.promote()
        elif has_failed:
            failures, is_stiff = failures + is_stiff, True
        else:
            state.shrink()

    if reason == Reason.PRECISION:
        state.wake()
        state.verify(gap)
    solution = state.solution()
    outcome = solution.outcomes[0]
    if reason <= Reason.PRECISION and state.rules.margin_cap > 0:
        margin = (outcome["minus_level"] - outcome["plus_level"]) / 2
        doubt = max(outcome["gap"] * (reason == Reason.PRECISION), state.resolution())
        reason = reason if margin > 10 * doubt else Reason.NO_MARGIN
    if not math.isfinite(outcome["objective"]):
        reason = Reason.UNBOUNDED
    solution.outcomes["steps"], solution.outcomes["reason"] = steps, reason
    return solution


def _reason_to_stop(
    state: State, gap: float, failures: int, steps: int, options: Options, watch: Watch
) -> Reason | None:
    if not gap < 1e150:
        return Reason.UNBOUNDED
    if failures > 4:
        return Reason.PRECISION
    if steps >= options.most_steps:
        return Reason.MAX_ITER
    return Reason.MAX_TIME if watch.is_late(state.seconds_to_wake()) else None
