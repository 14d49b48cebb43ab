"""Momentum for pair steps: free variables that keep drifting one way are pushed further that way."""

import numpy as np

from widemargin.problem.dual import ALPHA, MINUS, PLUS, Rules
from widemargin.runtime.compiler import compiled
from widemargin.solvers.block import DOWN, FETCHED, SCORES, UP, WANTED, Block, load_member
from widemargin.solvers.optimality import FALL, RISE, reach, sign_of
from widemargin.solvers.step import move


@compiled
def push(block: Block, rules: Rules, before: np.ndarray, momentum: float) -> None:
    """Move each free α on by `momentum` times its move since `before`, which becomes α as it is now."""
    multipliers, exact, members = block.multipliers, block.exact, block.counters[FETCHED]
    changes = exact[SCORES]
    for group in range(rules.groups):
        rise = fall = 0.0
        for t in range(members):
            side = group if rules.groups == 2 else PLUS if multipliers[t, PLUS, ALPHA] > 0 else MINUS
            alpha, changes[t] = multipliers[t, side, ALPHA], 0.0
            if alpha > 0 and before[t, side] > 0 and exact[UP + group, t] == exact[DOWN + group, t]:
                change = momentum * sign_of(side) * (alpha - before[t, side])
                changes[t] = min(
                    max(change, -reach(multipliers, t, side, FALL)), reach(multipliers, t, side, RISE)
                )
                rise, fall = rise + max(changes[t], 0.0), fall + max(-changes[t], 0.0)
            before[t, side] = alpha
        for t in range(members):
            if changes[t]:  # The sum must hold, so the larger of the two parts is scaled down.
                side = group if rules.groups == 2 else PLUS if multipliers[t, PLUS, ALPHA] > 0 else MINUS
                move(
                    multipliers, t, side, changes[t] * (min(rise, fall) / (rise if changes[t] > 0 else fall))
                )
                load_member(block, rules, t)


class Momentum:
    """When to push a block, and how hard. It builds up while Ψ falls, and starts again when Ψ rises."""

    def __init__(self, block: Block, rules: Rules) -> None:
        self.block, self.rules = block, rules
        self.before, self.streak, self.gain, self.due = np.zeros((len(block.rows), 2)), 0, 0.0, 0

    def push_if_due(self, steps: int, free: int) -> int:
        """Returns the step at which to ask again. Easy blocks are solved before the first push."""
        self.due = max(self.due, 4 * int(self.block.counters[WANTED]) + 1000)
        if steps >= self.due:
            self.streak, self.gain = (
                self.streak + 1 if self.block.gain[0] > self.gain else 0,
                self.block.gain[0],
            )
            push(self.block, self.rules, self.before, min(0.9, self.streak / (self.streak + 1.5)))
            self.due = steps + free + 100
        return self.due
