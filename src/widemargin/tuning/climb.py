"""The search with no grid: climb from the best points so far, in ever smaller steps.

A point's *place* holds, for a free axis, log₂ of its value over the start, and for a listed one its position.
"""

from itertools import product

import numpy as np

from widemargin.tuning.axes import Axis
from widemargin.tuning.search import Search, ranks
from widemargin.tuning.study import Point

Place = tuple[float, ...]

SEEDS = [(C, gamma, 0) for C in (0, 2, 4) for gamma in (0, -2, 2)]
# Good points lie along a ridge on which C·γ is constant, so that is a direction too.
DIRECTIONS = (1, 0, 0), (0, 1, 0), (1, -1, 0), (0, 0, 1)
STAGES = (2.0, 3), (1.0, 2), (0.5, 1)  # The step, and how many of the best points are climbed from.
# With many rows the scores are smooth, so fewer points find their top.
MANY_ROWS, STAGES_FOR_MANY = 2000, ((2.0, 2), (1.0, 1))
WORTHWHILE = 0.005  # The share of the remaining loss that a step must gain for another to follow it.
REACH = 24  # How far a place may be from the start.
STEPS_FOR_A_VARIABLE = 4  # Work is counted in pair steps, not seconds, so that every run is the same.
COSTLY = 8  # Times the work of the cheapest point.


class Climb:
    def __init__(self, *axes: Axis) -> None:
        """The axes of C, γ and ε."""
        self.axes, self.is_free = axes, np.array([axis.is_free for axis in axes])
        self.scores: dict[Place, float] = {}
        self.work: dict[Place, float] = {}

    def point(self, place: Place) -> Point:
        pairs = zip(self.axes, place, strict=True)
        return Point(*(axis.values[0] * 2**x if axis.is_free else axis.values[int(x)] for axis, x in pairs))

    def seeds(self) -> list[Place]:
        listed = product(*([0] if axis.is_free else range(len(axis.values)) for axis in self.axes))
        return [tuple((own + self.is_free * np.array(seed)).tolist()) for own in listed for seed in SEEDS]

    def onward(self, place: Place, step: float, is_best: bool) -> list[Place]:
        """The neighbours, except where the step that leads here from the other side gained too little.

        From a costly point the climb goes on only if it is the best, only in long steps, and to a still
        costlier one only in a direction that is known to gain.
        """
        found, score = [], self.scores[place]
        is_costly = self.work[place] > COSTLY * min(self.work.values())
        if is_costly and not (is_best and step == STAGES[0][0]):
            return []
        loss = min(abs(score), abs(1 - score))  # Scores are at best 1, or else they are losses negated.
        for direction, sign in product(DIRECTIONS, (-1, 1)):
            move = sign * step * np.array(direction) * self.is_free
            unknown = np.inf if is_costly and move[0] + move[1] - move[2] > 0 else -np.inf
            ahead, behind = place + move, self.scores.get(tuple((place - move).tolist()), unknown)
            if score > behind + WORTHWHILE * loss and (abs(ahead) * self.is_free).max() <= REACH:
                found.append(tuple(ahead.tolist()))
        return [place for place in found if place not in self.scores]

    def __call__(self, search: Search) -> None:
        new, variables = self.seeds(), search.variables
        for step, leaders in STAGES if search.rows < MANY_ROWS else STAGES_FOR_MANY:
            while True:
                points = list(map(self.point, new))
                search.evaluate(points)
                self.scores |= zip(new, search.means(points).tolist(), strict=True)
                self.work |= zip(
                    new,
                    STEPS_FOR_A_VARIABLE * variables + search.table(points, "steps").mean(axis=1),
                    strict=True,
                )
                places = list(self.scores)  # In a tie the earliest leads, so a plateau is not explored.
                best = ranks(np.array([self.scores[place] for place in places])).argsort(kind="stable")
                new = [p for k in best[:leaders] for p in self.onward(places[k], step, k == best[0])]
                if not new:
                    break
