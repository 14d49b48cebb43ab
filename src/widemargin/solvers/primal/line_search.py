"""The minimum of a convex function along a line, which may be many orders of magnitude from a full step."""

import math
from collections.abc import Callable
from typing import TypeVar

Point = TypeVar("Point")

SLOPE_LEFT, MOST_TRIALS = 0.25, 80  # The search ends once this share of the first slope is left.
MOST_GROWTH = 10  # Of the step, in a trial.


def line_search(
    at: Callable[[float], tuple[Point, float, float]], start: Point, first_slope: float
) -> tuple[float, Point]:
    """Newton's method on the slope, inside a bracket. `at(length)` gives a point, its slope and curvature."""
    low, high, lowest = 0.0, math.inf, start
    length, last_move = 1.0, math.inf
    for _ in range(MOST_TRIALS if -math.inf < first_slope < 0 else 0):
        point, slope, curvature = at(length)
        # After a steep start, a small slope may still be far up the other side. The curvature tells how far.
        if SLOPE_LEFT * first_slope <= slope <= min(-SLOPE_LEFT * first_slope, curvature * length / 2):
            return length, point
        low, high, lowest = (length, high, point) if slope < 0 else (low, length, lowest)
        trial = length - slope / (curvature + 1e-300)
        if not (
            low < trial < min(high, MOST_GROWTH**2 * max(low, 1)) and abs(trial - length) < last_move / 2
        ):
            trial = _between(low, high)
        length, last_move = trial, abs(trial - length)
        if not low * (1 + 1e-14) < length < high:
            break
    return low, lowest


def _between(low: float, high: float) -> float:
    """The middle of the bracket, on a scale of logarithms."""
    if low == 0:
        return high * min(high, 0.25)
    return MOST_GROWTH * low if high == math.inf else math.sqrt(low * high)
