"""The search with no grid: climb from the best points so far, in ever smaller steps."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from widemargin.tuning.search import Search, ranks
from widemargin.tuning.study import Point

STAGES = (2.0, 3), (1.0, 2), (0.5, 1)  # The step in log₂, and how many of the best points are climbed from.
REACH = 20  # How far in log₂ any parameter may go from its start.


class Axis(NamedTuple):
    """One parameter: the values that the user listed, or with `is_free` the one to start from."""

    values: Sequence[Any]
    is_free: bool = False


Place = tuple[float, ...]  # On a free axis, log₂ of the value over its start; on others, a position.


class Climb:
    def __init__(self, C: Axis, gamma: Axis, epsilon: Axis) -> None:
        self.axes = C, gamma, epsilon

    def point(self, place: Place) -> Point:
        pairs = zip(self.axes, place, strict=True)
        return Point(*(axis.values[0] * 2**x if axis.is_free else axis.values[int(x)] for axis, x in pairs))

    def seeds(self) -> list[Place]:
        starts = (0, 2, 4), (-2, 0, 2), (0,)
        pairs = zip(self.axes, starts, strict=True)
        return list(product(*(own if axis.is_free else range(len(axis.values)) for axis, own in pairs)))

    def neighbours(self, place: Place, step: float) -> list[Place]:
        moves = (1, 0, 0), (0, 1, 0), (1, -1, 0), (0, 0, 1)
        near = [
            tuple(
                x + sign * step * dx * axis.is_free
                for x, dx, axis in zip(place, move, self.axes, strict=True)
            )
            for move in moves
            for sign in (-1, 1)
        ]
        return [
            p for p in near if all(abs(x) <= REACH for x, a in zip(p, self.axes, strict=True) if a.is_free)
        ]

    def __call__(self, search: Search) -> None:
        places: list[Place] = []
        new = self.seeds()
        for step, leaders in STAGES:
            while True:
                search.evaluate(map(self.point, new))
                places = sorted({*places, *new})
                order = ranks(search.table(map(self.point, places), "score").mean(axis=1)).argsort(
                    kind="stable"
                )
                new = sorted(
                    {p for k in order[:leaders] for p in self.neighbours(places[k], step)} - {*places}
                )
                if not new:
                    break
