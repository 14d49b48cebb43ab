"""A rising broken line for each feature, whose slopes are learnt.

Where a slope is steep the kernel tells values apart, as a tree does by splitting there often.
"""

import numpy as np

from widemargin.tuning.relevance.adam import Parameter

PRECISION = 12.0  # Of the log slopes' prior.
REACH = 1.5  # Segments. Log slopes this close move together.
BENDING_RATE = 0.5  # As a share of the weights' rate.
YES_OR_NO = 1.5  # The distance between a feature's two values, if it has no others.


def _knots(values: np.ndarray, segments: int) -> np.ndarray:
    """Quantiles of sorted values, closer in the tails. Where many coincide, other values take their place."""
    distinct = np.unique(values)
    if len(distinct) <= segments + 1:
        return distinct
    even = np.linspace(0, 1, segments + 1)
    shares = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    knots = np.unique(values[np.rint(shares * (len(values) - 1)).astype(int)])
    others = np.linspace(0, len(distinct) - 1, segments + 1 - len(knots)).astype(int)
    return np.union1d(knots, distinct[others]) if len(knots) < segments / 2 else knots


def _first_levels(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The mean of the rank and of asinh of the standardised value. Each, and the mean, has variance 1."""
    if len(knots) == 1 or np.isin(values, knots[[0, -1]]).all():
        return YES_OR_NO * np.arange(len(knots))

    def standardised(levels: np.ndarray) -> np.ndarray:
        return (levels - levels[0]) / np.interp(values, knots, levels).std()

    ranks = values.searchsorted(knots) + values.searchsorted(knots, "right")
    tamed = np.arcsinh((knots - values[len(values) // 2]) / values.std())
    return standardised(standardised(ranks) + standardised(tamed))


class Warps:
    """With one segment, they only standardise."""

    def __init__(self, X: np.ndarray, segments: int) -> None:
        self.knots, levels = np.empty((2, X.shape[1], segments + 1))
        self.places = np.empty(X.shape)  # A row's segment, counted through all features, plus a fraction.
        for j, column in enumerate(X.T):
            values = np.sort(column)
            knots = _knots(values, segments)
            padded = np.minimum(np.arange(segments + 1), len(knots) - 1)
            self.knots[j], levels[j] = knots[padded], _first_levels(values, knots)[padded]
            self.places[:, j] = np.interp(column, knots, j * (segments + 1) + np.arange(len(knots)))
        self.first_rises = self.rises = np.diff(levels)
        self.levels = levels
        self.can_bend = np.count_nonzero(self.rises, axis=1) > 1
        self.bends = Parameter(np.zeros((self.can_bend.sum(), segments)), PRECISION)
        nearness = np.exp(-0.5 * (np.subtract.outer(*2 * [np.arange(segments)]) / REACH) ** 2)
        self.smoothing = nearness / np.linalg.norm(nearness, axis=0)

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        """z[row, feature]"""
        places = self.places[rows]
        below = places.astype(np.intp)
        rises = np.diff(self.levels, append=0)
        return np.asarray(self.levels.take(below) + (places - below) * rises.take(below))

    def climb(self, rows: np.ndarray, slope: np.ndarray, rate: float, step: int) -> None:
        """`slope` is the log likelihood's by these rows' z."""
        places = self.places[rows].ravel()
        below = places.astype(np.intp)
        whole, partly = (
            np.bincount(below, weights, self.levels.size).reshape(self.levels.shape)
            for weights in (slope.ravel(), slope.ravel() * (places - below))
        )
        # A segment's rise lifts the rows beyond it wholly, and those on it in part.
        by_rise = whole[:, :0:-1].cumsum(axis=1)[:, ::-1] + partly[:, :-1]
        self.bends.climb((by_rise * self.rises)[self.can_bend] @ self.smoothing.T, BENDING_RATE * rate, step)
        self.rises = self.first_rises.copy()
        self.rises[self.can_bend] *= np.exp(self.bends.value @ self.smoothing)
        self.levels[:, 1:] = self.rises.cumsum(axis=1)
