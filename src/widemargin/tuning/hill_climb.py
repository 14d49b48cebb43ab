"""The search with no grid: hill climbing from the best points so far, in ever smaller steps.

A *position* has a coordinate for each of C, γ and ε. On a free axis it is log₂ of the value over the starting
value, and on a listed axis the index in the list.
"""

from itertools import product

import numpy as np

from widemargin.tuning.axes import Axis
from widemargin.tuning.search import Search, ranks
from widemargin.tuning.study import Point

Position = tuple[float, ...]

STARTS = [(C, gamma, 0) for C in (0, 2, 4) for gamma in (0, -2, 2)]
# Good points lie along a ridge on which C·γ is constant, so that is a direction too.
DIRECTIONS = (1, 0, 0), (0, 1, 0), (1, -1, 0), (0, 0, 1)
LONGEST_STEP = 2.0
# Each stage's step, and how many of the best points it climbs from.
STAGES = (LONGEST_STEP, 3), (1.0, 2), (0.5, 1)
STAGES_FOR_MANY_ROWS = (LONGEST_STEP, 2), (1.0, 1)  # The scores are smoother, so fewer points find their top.
MANY_ROWS = 2000
LEAST_GAIN = 0.005  # The share of the remaining loss that a step must gain for another to follow it.
LARGEST_COORDINATE = 24  # On a free axis.
STEPS_PER_VARIABLE = 4  # Work is counted in SMO steps, not seconds, so that every run is the same.
COSTLY = 8  # Times the work of the cheapest point.


class HillClimb:
    def __init__(self, *axes: Axis) -> None:
        """The axes of C, γ and ε."""
        self.axes = axes
        self.is_free = np.array([axis.is_free for axis in axes])
        self.scores: dict[Position, float] = {}
        self.work: dict[Position, float] = {}

    def __call__(self, search: Search) -> None:
        positions = self._starts()
        for step, leaders in STAGES if search.outline.rows < MANY_ROWS else STAGES_FOR_MANY_ROWS:
            while True:
                self._score(search, positions)
                scored = list(self.scores)  # In a tie the earliest leads, so a plateau is not explored.
                order = ranks(np.array(list(self.scores.values()))).argsort(kind="stable")
                positions = []
                for k in order[:leaders]:
                    positions += self._neighbours(scored[k], step, is_best=k == order[0])
                if not positions:
                    break

    def _starts(self) -> list[Position]:
        listed = product(*([0] if axis.is_free else range(len(axis.values)) for axis in self.axes))
        return [tuple((own + self.is_free * np.array(start)).tolist()) for own in listed for start in STARTS]

    def _point(self, position: Position) -> Point:
        pairs = zip(self.axes, position, strict=True)
        return Point(*(axis.values[0] * 2**x if axis.is_free else axis.values[int(x)] for axis, x in pairs))

    def _score(self, search: Search, positions: list[Position]) -> None:
        points = list(map(self._point, positions))
        search.evaluate(points)
        work = STEPS_PER_VARIABLE * search.outline.variables + search.table(points, "steps").mean(axis=1)
        self.scores |= zip(positions, search.means(points).tolist(), strict=True)
        self.work |= zip(positions, work, strict=True)

    def _neighbours(self, position: Position, step: float, is_best: bool) -> list[Position]:
        """Those not yet scored, except where the step that leads here from the other side gained too little.

        From a costly point the climb goes on only if it is the best, only in long steps, and to a still
        costlier one only in a direction that is known to gain.
        """
        is_costly = self.work[position] > COSTLY * min(self.work.values())
        if is_costly and not (is_best and step == LONGEST_STEP):
            return []
        score = self.scores[position]
        loss = min(abs(score), abs(1 - score))  # Scores are at best 1, or else they are losses negated.
        found = []
        for direction, sign in product(DIRECTIONS, (-1, 1)):
            move = sign * step * np.array(direction) * self.is_free
            is_costlier = move[0] + move[1] - move[2] > 0  # Work grows with C·γ/ε.
            if_unscored = np.inf if is_costly and is_costlier else -np.inf
            score_behind = self.scores.get(tuple((position - move).tolist()), if_unscored)
            ahead = position + move
            is_in_range = (abs(ahead) * self.is_free).max() <= LARGEST_COORDINATE
            if is_in_range and score > score_behind + LEAST_GAIN * loss:
                found.append(tuple(ahead.tolist()))
        return [neighbour for neighbour in found if neighbour not in self.scores]
