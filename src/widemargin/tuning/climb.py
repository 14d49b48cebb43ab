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
WORTHWHILE = 0.005  # The share of the remaining loss that a step must gain for another to follow it.
REACH = 24


class Climb:
    def __init__(self, *axes: Axis) -> None:
        """The axes of C, γ and ε."""
        self.axes, self.is_free = axes, np.array([axis.is_free for axis in axes])

    def point(self, place: Place) -> Point:
        pairs = zip(self.axes, place, strict=True)
        return Point(*(axis.values[0] * 2**x if axis.is_free else axis.values[int(x)] for axis, x in pairs))

    def seeds(self) -> list[Place]:
        listed = product(*([0] if axis.is_free else range(len(axis.values)) for axis in self.axes))
        return [tuple((own + self.is_free * np.array(seed)).tolist()) for own in listed for seed in SEEDS]

    def onward(self, place: Place, step: float, scores: dict[Place, float]) -> list[Place]:
        """The neighbours, except where the step that leads here from the other side gained too little."""
        found, score = [], scores[place]
        loss = min(abs(score), abs(1 - score))  # Scores are at best 1, or else they are losses negated.
        for direction, sign in product(DIRECTIONS, (-1, 1)):
            move = sign * step * np.array(direction) * self.is_free
            ahead, behind = place + move, scores.get(tuple((place - move).tolist()), -np.inf)
            if score > behind + WORTHWHILE * loss and (abs(ahead) * self.is_free).max() <= REACH:
                found.append(tuple(ahead.tolist()))
        return found

    def __call__(self, search: Search) -> None:
        scores: dict[Place, float] = {}
        new = self.seeds()
        for step, leaders in STAGES:
            while True:
                search.evaluate(map(self.point, new))
                scores |= zip(new, search.means(map(self.point, new)).tolist(), strict=True)
                places = sorted(scores, key=lambda place: self.point(place).complexity())
                best = ranks(np.array([scores[place] for place in places])).argsort(kind="stable")[:leaders]
                new = [p for k in best for p in self.onward(places[k], step, scores) if p not in scores]
                if not new:
                    break
