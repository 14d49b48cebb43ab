"""Fitting probabilities on held-out decision values: a sigmoid for each pair, and one temperature for all."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from widemargin.gram.matrix import take_rows
from widemargin.model.expansion import Model
from widemargin.model.multiclass import vote_on_values
from widemargin.model.probabilities import Odds, coupled
from widemargin.problem.formulations import Examples
from widemargin.training.data import TrainingSet
from widemargin.training.folds import Folds
from widemargin.training.problems import Problems
from widemargin.training.sigmoids import MOST_EXTRA_LOSS, errs_more, fit_sigmoids
from widemargin.training.solved import BatchCalibration

# The temperature is fitted on a sample of the rows. Coupling a row costs the square of the classes.
MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES = 2000, 30_000
SHARPNESS_STEP, MOST_SHARPNESS_STEPS = 1.5, 6
LEAST_CHANCE = 1e-12  # Keeps the log loss finite.
LEAST_HARM = 0.002  # A smaller loss of accuracy is a few rows on a boundary, which `tol` could move.


class ResidualCalibration:
    """LIBSVM's probability model of a regression: a Laplace distribution of the held-out residuals."""

    def __init__(self, problems: Problems, seed: int) -> None:
        self.folds = Folds.deal(problems.data, np.zeros(len(problems.rows), np.intp), seed)

    def summary(
        self, batch: slice, members: np.ndarray, examples: Examples, fitted: np.ndarray, values: np.ndarray
    ) -> BatchCalibration:
        return BatchCalibration(np.empty((0, 2)), members, 0 * members, values)

    def laplace_scale(self, parts: Sequence[BatchCalibration], data: TrainingSet) -> float:
        """The mean absolute residual, without those beyond five standard deviations."""
        sizes = abs(data.y - parts[0].values)
        weights = data.weights * self.folds.counts / self.folds.counts.sum(axis=0)
        is_usual = sizes <= 5 * math.sqrt(2) * np.average(sizes, weights=weights)
        return float(np.average(sizes[is_usual], weights=weights[is_usual]))


class OddsCalibration:
    """Each batch of class pairs gives a `summary` of its folds. All of those give the model's `odds`."""

    def __init__(self, problems: Problems, seed: int) -> None:
        self.weights = problems.data.weights
        self.labels = problems.data.y
        self.classes = len(problems.counts)
        self.class_weights = problems.class_weights
        self.folds = Folds.deal(problems.data, self.labels, seed)
        factors = np.ones(self.classes) if self.class_weights is None else self.class_weights
        first, second = problems.classes.T
        self.even_B = np.log(factors[first] / factors[second])  # Weighted odds are then even at f = 0.
        self._draw_sample()

    def _draw_sample(self) -> None:
        """Held-out observations, as (distinct row, fold), in proportion to their weights."""
        size = min(MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES // self.classes) * (self.classes > 2)
        weights = (self.folds.shares * self.weights).T.ravel()
        drawn = np.flatnonzero(weights)
        if len(drawn) > size:
            marks = (np.arange(size) + 0.5) / max(1, size) * weights.sum()
            drawn, self.sample_weights = np.unique(weights.cumsum().searchsorted(marks), return_counts=True)
        else:
            self.sample_weights = weights[drawn]
        self.sample_rows, self.sample_folds = np.divmod(drawn, len(self.folds.shares))
        self.sample_at = np.full(self.folds.shares.shape, -1, np.int16)
        self.sample_at[self.sample_folds, self.sample_rows] = np.arange(len(drawn))

    def summary(
        self, batch: slice, members: np.ndarray, examples: Examples, fitted: np.ndarray, values: np.ndarray
    ) -> BatchCalibration:
        """`fitted[variable]` are the full model's values, and `values[fold, variable]` the held-out ones."""
        counts = self.folds.counts[:, members]
        variables, folds = np.nonzero(counts.T)
        rows = members[variables]
        values = values[folds, variables]
        own_counts = counts[folds, variables]
        # Class weights are left out, so that the probabilities stay true to the classes' frequencies.
        weights = self.weights[rows] * own_counts / counts.sum(axis=0)[variables]
        scored = Examples(rows, examples.y[variables], weights, np.searchsorted(variables, examples.offsets))
        sigmoids = fit_sigmoids(values, fitted[variables], scored, own_counts, self.even_B[batch])

        samples = self.sample_at[folds, rows]
        drawn = np.flatnonzero(samples >= 0)
        pairs = batch.start + np.searchsorted(scored.offsets, drawn, "right") - 1
        return BatchCalibration(sigmoids, samples[drawn], pairs, values[drawn])

    def odds(self, parts: Sequence[BatchCalibration], data: TrainingSet, model: Model, threads: int) -> Odds:
        sigmoids = np.concatenate([part.sigmoids for part in parts])
        if not len(self.sample_rows):
            return Odds(sigmoids, self.class_weights)
        fitted = model.decision_values(take_rows(data.X, data.rows[self.sample_rows]), threads)
        held = fitted.copy()  # A row is held out of the other classes' pairs already.
        for part in parts:
            held[part.samples, part.pairs] = part.values
        odds = Odds(self._sharpened(sigmoids, held, threads), self.class_weights)
        return odds._replace(follows_vote=self._is_vote_better(odds, fitted, held, threads))

    def _loss(self, chances: np.ndarray) -> float:
        """The log loss, with one more error as in Laplace's rule: rows that are all right prove no more."""
        rows = len(chances)
        right = chances[np.arange(rows), self.labels[self.sample_rows]].clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        return float(-np.average(rows * np.log(right) + np.log1p(-right), weights=self.sample_weights))

    def _sharpened(self, sigmoids: np.ndarray, held: np.ndarray, threads: int) -> np.ndarray:
        """All the sigmoids, steeper by one factor: the inverse of a temperature.

        Coupling flattens the probabilities, since each pair that a row is in neither class of adds noise.
        """
        pivots = np.column_stack([0 * self.even_B, self.even_B])

        def steeper(steps: float) -> np.ndarray:
            return pivots + SHARPNESS_STEP**steps * (sigmoids - pivots)

        def loss(steps: int) -> float:
            return self._loss(coupled(held, steeper(steps), self.classes, threads))

        return steeper(_minimum(loss, MOST_SHARPNESS_STEPS))

    def _is_vote_better(self, odds: Odds, fitted: np.ndarray, held: np.ndarray, threads: int) -> bool:
        """Whether the likeliest class is right less often than the vote, which costs little to follow."""
        truth = self.labels[self.sample_rows]
        costs = self.sample_weights * (1 if self.class_weights is None else self.class_weights[truth])
        is_right = odds.labels(odds.at(fitted, self.classes, threads)) == truth
        changes = costs * ((vote_on_values(fitted, self.classes) == truth) * 1.0 - is_right)
        counts = np.maximum(1, self.folds.counts[self.sample_folds, self.sample_rows])
        is_material = changes.sum() > LEAST_HARM * costs.sum()
        if not (is_material and errs_more(changes, counts, np.array([0, len(truth)]))[0]):
            return False
        chances = odds.at(held, self.classes, threads)
        adjusted_to_vote = odds.adjusted_to_vote(chances, vote_on_values(held, self.classes))
        return self._loss(adjusted_to_vote) < (1 + MOST_EXTRA_LOSS) * self._loss(chances)


Calibration = OddsCalibration | ResidualCalibration


def _minimum(function: Callable[[int], float], most_steps: int) -> float:
    """Walk downhill from 0 in whole steps, and end at the vertex of a parabola through the last three."""
    at = cache(function)
    place = 0
    direction = 1 if at(1) < at(0) else -1
    while abs(place) < most_steps and at(place + direction) < at(place):
        place += direction
    curvature = at(place - 1) - 2 * at(place) + at(place + 1)
    shift = (at(place - 1) - at(place + 1)) / (2 * curvature) if curvature > 0 else 0.0
    return place + math.copysign(min(abs(shift), 0.5), shift)
