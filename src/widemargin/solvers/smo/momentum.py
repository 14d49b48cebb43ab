"""Momentum for pair steps: free variables that keep drifting one way are pushed further that way."""

import numpy as np

from widemargin.problem.dual import ALPHA, Parameters
from widemargin.runtime.compiler import compiled
from widemargin.solvers.optimality import FALL, RISE, free_side, room, sign_of
from widemargin.solvers.smo.working_set import FETCHED, LOW, SCORES, UP, WANTED, WorkingSet, load_cached
from widemargin.solvers.step import move

# In steps. Easy subproblems are solved before the first push.
FIRST_WAIT, FIRST_WAIT_PER_ROW = 1000, 4
LEAST_WAIT = 100  # Steps between two pushes, besides one for each free variable.
MOST_MOMENTUM, HALF_STREAK = 0.9, 1.5  # It is a half after this many pushes that gained.


@compiled
def push(work: WorkingSet, parameters: Parameters, before: np.ndarray, momentum: float) -> None:
    """Move each free α on by `momentum` times its move since `before`, which becomes α as it is now."""
    multipliers, exact, cached = work.multipliers, work.exact, work.counters[FETCHED]
    changes = exact[SCORES]
    for group in range(parameters.groups):
        rise = fall = 0.0
        for t in range(cached):
            side = free_side(multipliers, parameters, group, t)
            alpha, changes[t] = multipliers[t, side, ALPHA], 0.0
            if alpha > 0 and before[t, side] > 0 and exact[UP + group, t] == exact[LOW + group, t]:
                change = max(
                    momentum * sign_of(side) * (alpha - before[t, side]), -room(multipliers, t, side, FALL)
                )
                changes[t] = min(change, room(multipliers, t, side, RISE))
                rise, fall = rise + max(changes[t], 0.0), fall + max(-changes[t], 0.0)
            before[t, side] = alpha
        for t in range(cached):
            if changes[t]:  # The sum must hold, so the larger of the two parts is scaled down.
                share = min(rise, fall) / (rise if changes[t] > 0 else fall)
                move(multipliers, t, free_side(multipliers, parameters, group, t), share * changes[t])
                load_cached(work, parameters, t)


class Momentum:
    """When to push, and how hard. It builds up while Ψ falls, and starts again when Ψ rises."""

    def __init__(self, work: WorkingSet, parameters: Parameters) -> None:
        self.work, self.parameters = work, parameters
        self.before, self.gain = np.zeros((len(work.rows), 2)), work.gain[0]
        self.streak = self.due = 0

    def push_if_due(self, steps: int, free: int) -> int:
        """Returns the step at which to ask again."""
        self.due = max(self.due, FIRST_WAIT + FIRST_WAIT_PER_ROW * int(self.work.counters[WANTED]))
        if steps >= self.due:
            self.streak = self.streak + 1 if self.work.gain[0] > self.gain else 0
            self.gain = self.work.gain[0]
            momentum = min(MOST_MOMENTUM, self.streak / (self.streak + HALF_STREAK))
            push(self.work, self.parameters, self.before, momentum)
            self.due = steps + free + LEAST_WAIT
        return self.due
