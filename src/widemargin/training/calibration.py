"""Fitting probabilities on held-out decision values: a sigmoid for each pair, and one temperature for all."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from widemargin.gram.matrix import take_rows
from widemargin.model.multiclass import class_pairs, vote_on_values
from widemargin.model.probabilities import Odds, coupled
from widemargin.problem.dual import Fitted
from widemargin.problem.formulations import Examples, Formulation
from widemargin.training.assembly import Fit
from widemargin.training.data import TrainingSet
from widemargin.training.folds import Folds, fitted_values
from widemargin.training.sigmoids import PRICE_OF_LABELS, errs_more, fit_sigmoids
from widemargin.training.solved import HeldOut

# The temperature is fitted on a sample of the rows. Coupling a row costs the square of the classes.
MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES = 2000, 30_000
SHARPNESS_STEP, MOST_SHARPNESS_STEPS = 1.5, 6
LEAST_HARM = 0.002  # A smaller loss of accuracy is a few rows on a boundary, which `tol` could move.


class ResidualCalibration:
    """LIBSVM's probability model of a regression: a Laplace distribution of the held-out residuals."""

    def __init__(self, formulation: Formulation, data: TrainingSet, seed: int) -> None:
        self.folds = Folds.deal(data, np.zeros(len(data.rows), np.intp), seed)

    def summary(
        self, batch: slice, members: np.ndarray, examples: Examples, full: Fitted, values: np.ndarray
    ) -> HeldOut:
        return HeldOut(batch, np.empty((0, 2)), members, 0 * members, values)

    def completed(self, fit: Fit, parts: Sequence[HeldOut], data: TrainingSet, threads: int) -> Fit:
        """The scale is the mean absolute residual, without those beyond five standard deviations."""
        sizes, counts = abs(data.y - parts[0].values), self.folds.counts
        weights = data.weights * counts / counts.sum(axis=0)
        is_usual = sizes <= 5 * math.sqrt(2) * np.average(sizes, weights=weights)
        return fit._replace(laplace_scale=float(np.average(sizes[is_usual], weights=weights[is_usual])))


class OddsCalibration:
    """Each batch of class pairs gives a `summary` of its folds. From all of those the fit is `completed`."""

    def __init__(
        self, formulation: Formulation, data: TrainingSet, seed: int, class_weights: np.ndarray | None
    ) -> None:
        self.formulation, self.weights, self.labels = formulation, data.weights, data.y
        self.folds, self.classes = Folds.deal(data, data.y, seed), int(data.y.max()) + 1
        first, second = class_pairs(self.classes)
        self.class_weights = class_weights
        factors = np.ones(self.classes) if class_weights is None else class_weights
        self.even_B = np.log(factors[first] / factors[second])  # Weighted odds are then even at f = 0.
        self._draw_sample()

    def _draw_sample(self) -> None:
        """Held-out observations, as (distinct row, fold), in proportion to their weights."""
        size = min(MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES // self.classes) * (self.classes > 2)
        weights = (self.folds.shares * self.weights).T.ravel()
        drawn = np.flatnonzero(weights)
        if len(drawn) > size:
            marks = (np.arange(size) + 0.5) / max(1, size) * weights.sum()
            drawn, self.sample_weights = np.unique(
                np.searchsorted(weights.cumsum(), marks), return_counts=True
            )
        else:
            self.sample_weights = weights[drawn]
        self.sample_rows, self.sample_folds = np.divmod(drawn, len(self.folds.shares))
        self.sample_at = np.full(self.folds.shares.shape, -1, np.int16)
        self.sample_at[self.sample_folds, self.sample_rows] = np.arange(len(drawn))

    def summary(
        self, batch: slice, members: np.ndarray, examples: Examples, full: Fitted, values: np.ndarray
    ) -> HeldOut:
        """`values[fold, variable]` are the held-out ones."""
        fitted, counts = fitted_values(self.formulation, examples, full), self.folds.counts[:, members]
        variables, folds = np.nonzero(counts.T)
        rows, values, own_counts = members[variables], values[folds, variables], counts[folds, variables]
        # Class weights are left out, so that the probabilities stay true to the classes' frequencies.
        weights = self.weights[rows] * own_counts / counts.sum(axis=0)[variables]
        scored = Examples(rows, examples.y[variables], weights, np.searchsorted(variables, examples.offsets))
        sigmoids = fit_sigmoids(values, fitted[variables], scored, own_counts, self.even_B[batch])

        samples = self.sample_at[folds, rows]
        drawn = np.flatnonzero(samples >= 0)
        pairs = batch.start + np.searchsorted(scored.offsets, drawn, "right") - 1
        return HeldOut(batch, sigmoids, samples[drawn], pairs, values[drawn])

    def completed(self, fit: Fit, parts: Sequence[HeldOut], data: TrainingSet, threads: int) -> Fit:
        sigmoids = np.empty((len(self.even_B), 2))
        for part in parts:
            sigmoids[part.batch] = part.sigmoids
        if not len(self.sample_rows):
            return fit._replace(odds=Odds(sigmoids, self.class_weights))
        fitted = fit.model.decision_values(take_rows(data.X, data.rows[self.sample_rows]), threads)
        held = fitted.copy()  # A row is held out of the other classes' pairs already.
        for part in parts:
            held[part.samples, part.pairs] = part.values
        odds = Odds(self._sharpened(sigmoids, held, threads), self.class_weights)
        return fit._replace(
            odds=odds._replace(follows_vote=self._is_vote_better(odds, fitted, held, threads))
        )

    def _loss(self, chances: np.ndarray) -> float:
        return _log_loss(chances, self.labels[self.sample_rows], self.sample_weights)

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
        truth, costs = self.labels[self.sample_rows], self.sample_weights
        costs = costs if self.class_weights is None else costs * self.class_weights[truth]
        is_right = odds.labels(odds.at(fitted, self.classes, threads)) == truth
        changes = costs * ((vote_on_values(fitted, self.classes) == truth) * 1.0 - is_right)
        counts = np.maximum(1, self.folds.counts[self.sample_folds, self.sample_rows])
        is_material = changes.sum() > LEAST_HARM * costs.sum()
        if not (is_material and errs_more(changes, counts, np.array([0, len(truth)]))[0]):
            return False
        chances = odds.at(held, self.classes, threads)
        conceded = odds.conceded(chances, vote_on_values(held, self.classes))
        return self._loss(conceded) < (1 + PRICE_OF_LABELS) * self._loss(chances)


Calibration = OddsCalibration | ResidualCalibration


def _log_loss(chances: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """With one more error than there was, as in Laplace's rule: rows that are all right prove no more."""
    right, rows = chances[np.arange(len(classes)), classes].clip(1e-12, 1 - 1e-12), len(classes)
    return float(-np.average(rows * np.log(right) + np.log1p(-right), weights=weights))


def _minimum(function: Callable[[int], float], reach: int) -> float:
    """Walk downhill from 0 in whole steps, and end at the vertex of a parabola through the last three."""
    at, place = cache(function), 0
    direction = 1 if at(1) < at(0) else -1
    while abs(place) < reach and at(place + direction) < at(place):
        place += direction
    curvature = at(place - 1) - 2 * at(place) + at(place + 1)
    shift = (at(place - 1) - at(place + 1)) / (2 * curvature) if curvature > 0 else 0.0
    return place + math.copysign(min(abs(shift), 0.5), shift)
