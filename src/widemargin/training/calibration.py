"""Fitting probabilities on held-out decision values: a sigmoid for each pair, and one temperature for all."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from widemargin.training.assembly import Fit
from widemargin.problem.dual import Dual, Fitted
from widemargin.training.folds import Folds, fitted_values, held_out
from widemargin.problem.formulations import Examples, Formulation
from widemargin.gram.matrix import take_rows
from widemargin.model.expansion import AnyKernel, Model
from widemargin.model.multiclass import class_pairs, elect
from widemargin.model.probabilities import Odds, coupled
from widemargin.training.data import TrainingSet
from widemargin.runtime.threads import thread_count
from widemargin.training.sigmoids import PRICE_OF_LABELS, errs_more, fit_sigmoids
from widemargin.solvers.control import Options
from widemargin.training.train import RemoteSet, Solve, Start, train

# Folds are solved to this share of the distance between the classes' mean values. A hundredth of it gave the
# same log loss. A fixed gap of 0.2 gave a third more with a small C and a rare class.
FOLD_GAP = 0.1
MOST_LOOSENESS = 200.0  # Times `tol`.
# The temperature is fitted on a sample of the rows. Coupling a row costs the square of the classes.
MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES = 2000, 30_000
SHARPNESS_STEP, MOST_SHARPNESS_STEPS = 1.5, 6
LEAST_HARM = 0.002  # A smaller loss of accuracy is a few rows on a boundary, which `tol` could move.


class Calibrated(NamedTuple):
    """What the folds of some class pairs showed."""

    some: slice
    sigmoids: np.ndarray
    # The held-out values of the sampled rows:
    samples: np.ndarray
    pairs: np.ndarray
    values: np.ndarray


class Calibration:
    """Call it with each run of class pairs once that is solved, and then ask for the `odds`."""

    def __init__(
        self,
        formulation: Formulation,
        data: TrainingSet,
        options: Options,
        class_weights: np.ndarray | None,
        seed: int,
    ) -> None:
        self.formulation, self.data, self.options = formulation, data, options
        self.folds, self.classes = Folds.deal(data, data.y, seed), int(data.y.max()) + 1
        first, second = class_pairs(self.classes)
        self.class_weights = class_weights
        factors = np.ones(self.classes) if class_weights is None else class_weights
        self.offsets = np.log(factors[first] / factors[second])  # Weighted odds are then even at f = 0.
        self.parts: list[Calibrated] = []
        self._draw_sample()

    def _draw_sample(self) -> None:
        """Held-out observations, as (distinct row, fold), in proportion to their weights."""
        size = min(MOST_SAMPLE_ROWS, MOST_SAMPLE_PROBABILITIES // self.classes) * (self.classes > 2)
        weights = (self.folds.shares * self.data.weights).T.ravel()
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

    def __call__(
        self, some: slice, members: np.ndarray, examples: Examples, dual: Dual, full: Fitted, solve: Solve
    ) -> None:
        fitted = fitted_values(self.formulation, dual, full)
        plus, minus = (
            examples.sums(own * fitted) / examples.sums(own) for own in examples.by_label(examples.weights)
        )
        looseness = min(max(FOLD_GAP * (plus - minus).min() / self.options.tol, 1.0), MOST_LOOSENESS)

        def refit(rest: Dual) -> Fitted:
            return solve(replace(rest, tolerance_scale=rest.tolerance_scale * looseness))

        counts = self.folds.counts[:, members]
        values = held_out(self.formulation, examples, dual, full, self.folds.shares[:, members], refit)
        variables, folds = np.nonzero(counts.T)
        rows, values, own_counts = members[variables], values[folds, variables], counts[folds, variables]
        # Class weights are left out, so that the probabilities stay true to the classes' frequencies.
        weights = self.data.weights[rows] * own_counts / counts.sum(axis=0)[variables]
        scored = Examples(rows, examples.y[variables], weights, np.searchsorted(variables, examples.edges))
        sigmoids = fit_sigmoids(values, fitted[variables], scored, own_counts, self.offsets[some])

        samples = self.sample_at[folds, rows]
        drawn = np.flatnonzero(samples >= 0)
        pairs = some.start + np.searchsorted(scored.edges, drawn, "right") - 1
        self.parts.append(Calibrated(some, sigmoids, samples[drawn], pairs, values[drawn]))

    def odds(self, model: Model) -> Odds:
        sigmoids, threads = np.empty((len(self.offsets), 2)), thread_count(self.options.n_jobs)
        for part in self.parts:
            sigmoids[part.some] = part.sigmoids
        if not len(self.sample_rows):
            return Odds(sigmoids, self.class_weights)
        fitted = model.decision_values(take_rows(self.data.X, self.data.rows[self.sample_rows]), threads)
        held = fitted.copy()  # A row is held out of the other classes' pairs already.
        for part in self.parts:
            held[part.samples, part.pairs] = part.values
        odds = Odds(self._sharpened(sigmoids, held, threads), self.class_weights)
        return odds._replace(follows_vote=self._is_vote_better(odds, fitted, held, threads))

    def _loss(self, chances: np.ndarray) -> float:
        return _log_loss(chances, self.data.y[self.sample_rows], self.sample_weights)

    def _sharpened(self, sigmoids: np.ndarray, held: np.ndarray, threads: int) -> np.ndarray:
        """All the sigmoids, steeper by one factor: the inverse of a temperature.

        Coupling flattens the probabilities, since each pair that a row is in neither class of adds noise.
        """
        pivots = np.column_stack([0 * self.offsets, self.offsets])

        def steeper(steps: float) -> np.ndarray:
            return pivots + SHARPNESS_STEP**steps * (sigmoids - pivots)

        def loss(steps: int) -> float:
            return self._loss(coupled(held, steeper(steps), self.classes, threads))

        return steeper(_minimum(loss, MOST_SHARPNESS_STEPS))

    def _is_vote_better(self, odds: Odds, fitted: np.ndarray, held: np.ndarray, threads: int) -> bool:
        """Whether the likeliest class is right less often than the vote, which costs little to follow."""
        truth, costs = self.data.y[self.sample_rows], self.sample_weights
        costs = costs if self.class_weights is None else costs * self.class_weights[truth]
        is_right = odds.labels(odds.at(fitted, self.classes, threads)) == truth
        changes = costs * ((elect(fitted, self.classes) == truth) * 1.0 - is_right)
        counts = np.maximum(1, self.folds.counts[self.sample_folds, self.sample_rows])
        is_material = changes.sum() > LEAST_HARM * costs.sum()
        if not (is_material and errs_more(changes, counts, np.array([0, len(truth)]))[0]):
            return False
        chances = odds.at(held, self.classes, threads)
        conceded = odds.conceded(chances, elect(held, self.classes))
        return self._loss(conceded) < (1 + PRICE_OF_LABELS) * self._loss(chances)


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


def train_calibrated(
    formulation: Formulation,
    kernel: AnyKernel,
    data: TrainingSet,
    options: Options,
    class_weights: np.ndarray | None = None,
    seed: int = 0,
    start: Start | None = None,
) -> tuple[Fit, Odds]:
    """`train`, and odds fitted on held-out decision values."""
    if isinstance(data, RemoteSet):
        return data.train(formulation, kernel, options, class_weights, start, seed=seed)
    calibration = Calibration(formulation, data, options, class_weights, seed)
    fit = train(formulation, kernel, data, options, class_weights, start, calibration)
    return fit, calibration.odds(fit.model)


def train_with_held_out_values(
    formulation: Formulation, kernel: AnyKernel, data: TrainingSet, options: Options, seed: int = 0
) -> tuple[Fit, np.ndarray, np.ndarray]:
    """`train` a lone function. Gives [fold, distinct row]: its held-out values, and the weights held out."""
    folds = Folds.deal(data, np.zeros(len(data.rows), np.intp), seed)
    values = np.empty(folds.shares.shape)

    def hold_out(
        some: slice, members: np.ndarray, examples: Examples, dual: Dual, full: Fitted, solve: Solve
    ) -> None:
        values[:] = held_out(formulation, examples, dual, full, folds.shares, solve)

    fit = train(formulation, kernel, data, options, afterwards=hold_out)
    return fit, values, data.weights * folds.counts / folds.counts.sum(axis=0)
