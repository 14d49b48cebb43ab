"""The outer loop of SMO: choose a working set, solve it, update the other residuals, and shrink."""

from collections.abc import Callable

import numpy as np

from widemargin.problem.dual import Reason, Solution
from widemargin.solvers.control import Monitor
from widemargin.solvers.smo.sizes import nested_quota
from widemargin.solvers.smo.state import State
from widemargin.solvers.smo.stopping import GOAL_SHARE, Stopping
from widemargin.solvers.smo.subproblem import Schedule, Subproblem
from widemargin.solvers.smo.working_set import Goal

MOST_NESTED_ROUNDS = 64

# Called between two rounds, and with True before a limit ends the fit. A checkpoint takes its snapshots so.
OnRound = Callable[[State, bool], None]


def smo(
    state: State, tol: float, monitor: Monitor, steps: int = 0, on_round: OnRound | None = None
) -> Solution:
    """Solve until the float64 KKT gap is within `tol`, a limit is met, or nothing more can be gained."""
    stopping = Stopping(state, tol, monitor, steps)
    schedule = Schedule(is_hard=steps > 0)
    while (reason := stopping.reason()) is None:
        working_set = state.select_working_set()
        goal = stopping.goal_of_round(holds_all=len(working_set) == len(state.active))
        is_large = nested_quota(len(state.active), state.gram.cost, state.options)
        stopping.count(*(solve_in_rounds if is_large else solve)(state, working_set, goal, monitor, schedule))
        state.shrink()
        if on_round:
            on_round(state, False)

    if on_round and reason in (Reason.MAX_ITER, Reason.MAX_TIME):
        on_round(state, True)
    return stopping.solution(reason)


def solve(
    state: State, working_set: np.ndarray, goal: Goal, monitor: Monitor, schedule: Schedule
) -> tuple[int, bool]:
    """Solve a working set and update the state. Returns the steps, and whether they gained anything."""
    cache = state.cache
    kernel = cache.matrix(len(working_set), state.dtype)
    order = cache.in_known_places(state.gram, state.rows[working_set], kernel)
    if order is not None:
        working_set = working_set[order]
        cache.complete(state.gram, state.rows[working_set], kernel, state.threads)
    gram, rows, multipliers, residual = state.part(working_set)
    subproblem = Subproblem(rows, multipliers, residual, state.parameters, kernel, order is not None)
    has_gained = subproblem.solve(gram, goal, monitor, schedule, state.threads)
    cache.keep(gram, subproblem.fetched_rows, kernel)
    state.update(working_set, subproblem.variables)
    return subproblem.steps, has_gained


def solve_in_rounds(
    state: State, working_set: np.ndarray, goal: Goal, monitor: Monitor, schedule: Schedule
) -> tuple[int, bool]:
    """The same for a working set so large that it has working sets of its own."""
    nested, steps = state.nested(working_set), 0
    for _ in range(MOST_NESTED_ROUNDS):
        gap, tol = nested.gap_and_goal(goal.tol)
        is_late = monitor.is_late(state.seconds_to_unshrink())
        if gap <= max(tol, goal.enough) or steps >= goal.most_steps or is_late:
            break
        part = Goal(goal.tol, max(goal.enough, GOAL_SHARE * gap), goal.most_steps - steps)
        steps += solve(nested, nested.select_working_set(), part, monitor, schedule)[0]
        nested.shrink()
    nested.unshrink()
    state.update(working_set, nested.variables)
    state.movement += nested.movement
    return steps, steps > 0
