"""Held-out decision values, from refits that start at the full solution."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Fitted, Reason
from widemargin.problem.formulations import Examples, Formulation
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.solve import solve
from widemargin.training.data import TrainingSet

FOLDS = 3  # Five cost nearly twice as much, and give no better probabilities.
# Counts of so many distinct rows share a factor by chance once in 65,000 times. It was done by hand.
MANY_ROWS = 16
# Folds are solved to this share of the distance between the classes' mean values. A hundredth of it gave the
# same log loss. A fixed gap of 0.2 gave a third more with a small C and a rare class.
FOLD_GAP = 0.1
MOST_LOOSENESS = 200.0  # Times `tol`.
MOST_STRETCH = 2.0  # The number of rows explains a factor of 3/2.


def observations(data: TrainingSet, classes: np.ndarray) -> np.ndarray:
    """How often each distinct row was observed. `classes` gives their classes, and ascends.

    Whole weights count as copies. A factor that all of a class's rows share is oversampling or a weight, and
    says nothing about how often new rows will repeat these.
    """
    is_whole = (data.weights % 1 == 0).all() and data.weights.sum() < 2**53
    counts = data.weights.astype(np.int64) if is_whole else np.diff(data.copies.edges)
    sizes = np.bincount(classes)
    factors = np.gcd.reduceat(counts, np.cumsum(sizes) - sizes)
    return counts // np.where(sizes >= MANY_ROWS, factors, 1)[classes]


class Folds(NamedTuple):
    """The observations of each distinct row, dealt into folds.

    Copies are dealt like any other rows. Were they held out together, a row that occurs under both labels
    would be scored by a model that had seen only the other label.
    """

    counts: np.ndarray  # [fold, row]
    shares: np.ndarray  # [fold, row]: how much of the row's weight the fold's refit goes without.

    @staticmethod
    def deal(data: TrainingSet, classes: np.ndarray, seed: int) -> "Folds":
        """Each class's first copies go evenly round the folds, and the other copies at random."""
        random, totals = np.random.default_rng(seed), observations(data, classes)
        turns = np.argsort(np.argsort(classes + random.random(len(classes)) / 2))
        counts = (turns % FOLDS == np.arange(FOLDS)[:, None]).astype(np.int64)
        counts[:, totals > 1] += random.multinomial(totals[totals > 1] - 1, np.full(FOLDS, 1 / FOLDS)).T
        # No class can spare all that it has.
        can_spare = np.array([np.bincount(classes, totals - own) > 0 for own in counts])
        return Folds(counts, counts / totals * can_spare[:, classes])


def fitted_values(formulation: Formulation, examples: Examples, fitted: Fitted) -> np.ndarray:
    """f at each variable, read from the gradient, which the solver keeps up even where there is no weight."""
    outcomes, sizes = fitted.outcomes, np.diff(examples.edges)
    unbiased = (formulation.targets(examples) - fitted.gradient) / np.repeat(
        formulation.margins(outcomes), sizes
    )
    return unbiased + np.repeat(formulation.biases(outcomes, tol=0.0), sizes)


def _matched(refitted: np.ndarray, fitted: np.ndarray, kept: Examples) -> np.ndarray:
    """A refit's values, with the full model's mean and spread over the support vectors that it kept.

    Where few multipliers are free, the bias jumps from fold to fold, and f grows with the number of rows.
    Neither says anything about the rows that are held out.
    """
    sizes = np.diff(kept.edges)
    shares = kept.weights / np.repeat(kept.sums(kept.weights) + 1e-300, sizes)

    def mean(f: np.ndarray) -> np.ndarray:
        return np.repeat(kept.sums(shares * f), sizes)

    centre, deviations = mean(fitted), refitted - mean(refitted)
    stretch = np.sqrt((mean((fitted - centre) ** 2) + 1e-20) / (mean(deviations**2) + 1e-20))
    return centre + deviations * stretch.clip(1 / MOST_STRETCH, MOST_STRETCH)


def _loosened(options: Options, fitted: np.ndarray, examples: Examples) -> Options:
    """Few numbers are read from a classifier's folds, so they need not be solved to `tol`."""
    plus, minus = (
        examples.sums(own * fitted) / examples.sums(own) for own in examples.by_label(examples.weights)
    )
    return replace(
        options, tol=min(max(FOLD_GAP * (plus - minus).min(), options.tol), MOST_LOOSENESS * options.tol)
    )


def held_out(
    formulation: Formulation,
    gram: Gram,
    examples: Examples,
    full: Fitted,
    shares: np.ndarray,
    options: Options,
    monitor: Monitor,
    threads: int,
) -> np.ndarray:
    """[fold, variable]: f by a model that went without these shares of the weights, wherever it did."""
    fitted, sizes = fitted_values(formulation, examples, full), np.diff(examples.edges)
    if formulation.is_classification:
        options = _loosened(options, fitted, examples)
    values = np.tile(fitted, (FOLDS, 1))
    for fold, share in enumerate(shares):
        if full.outcomes["reason"].max() >= Reason.MAX_TIME:
            break
        rest = formulation.dual(examples._replace(weights=examples.weights * (1 - share)))
        refit = solve(gram, rest.started_from(full.latest), options, monitor, threads)
        refitted = fitted_values(formulation, examples, refit)
        refitted = _matched(refitted, fitted, examples._replace(weights=abs(full.beta) * (1 - share)))
        reasons = refit.outcomes["reason"]
        is_held = (share > 0) & np.repeat(reasons < Reason.NO_MARGIN, sizes)
        values[fold, is_held] = refitted[is_held]
        full.outcomes["reason"][reasons == Reason.MAX_TIME] = Reason.MAX_TIME
    return values
