"""The outer loop of SMO: choose a working set, solve it, update the other residuals, and shrink."""

from collections.abc import Callable

from widemargin.problem.dual import Reason, Solution
from widemargin.solvers.control import Monitor
from widemargin.solvers.smo.state import State
from widemargin.solvers.smo.stopping import Stopping
from widemargin.solvers.smo.subproblem import Schedule

# Called between two rounds, and with True before a limit ends the fit. A checkpoint takes its snapshots so.
OnRound = Callable[[State, bool], None]


def smo(
    state: State, tol: float, monitor: Monitor, steps: int = 0, on_round: OnRound | None = None
) -> Solution:
    """Solve until the float64 KKT gap is within `tol`, a limit is met, or nothing more can be gained."""
    stopping = Stopping(state, tol, monitor, steps)
    schedule = Schedule()
    while (reason := stopping.reason()) is None:
        working_set = state.select_working_set()
        subproblem = state.subproblem(working_set)
        goal = stopping.goal_of_round(is_everyone=len(working_set) == len(state.active))
        has_gained = subproblem.solve(goal, monitor, schedule)
        state.update(working_set, subproblem)
        state.shrink()
        stopping.count(subproblem.steps, has_gained)
        if on_round:
            on_round(state, False)

    if on_round and reason in (Reason.MAX_ITER, Reason.MAX_TIME):
        on_round(state, True)
    return stopping.solution(reason)
