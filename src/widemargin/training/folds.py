"""Held-out decision values, from refits that start at the full solution."""

from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import Dual, Fitted, Reason
from widemargin.problem.formulations import Examples, Formulation
from widemargin.training.data import TrainingSet
from widemargin.training.train import Solve

FOLDS = 3  # Five cost nearly twice as much, and give no better probabilities.
# Counts of so many distinct rows share a factor by chance once in 65,000 times. It was done by hand.
MANY_ROWS = 16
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


def fitted_values(formulation: Formulation, dual: Dual, fitted: Fitted) -> np.ndarray:
    """f at each variable, read from the gradient, which the solver keeps up even where there is no weight."""
    outcomes, sizes = fitted.outcomes, np.diff(dual.edges)
    unbiased = (dual.target - fitted.gradient) / np.repeat(formulation.margins(outcomes), sizes)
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


def held_out(
    formulation: Formulation, examples: Examples, dual: Dual, full: Fitted, shares: np.ndarray, solve: Solve
) -> np.ndarray:
    """[fold, variable]: f by a model that went without these shares of the weights, wherever it did."""
    fitted, sizes = fitted_values(formulation, dual, full), np.diff(examples.edges)
    values = np.tile(fitted, (FOLDS, 1))
    for fold, share in enumerate(shares):
        if full.outcomes["reason"].max() >= Reason.MAX_TIME:
            break
        rest = formulation.dual(examples._replace(weights=examples.weights * (1 - share)))
        refit = solve(rest.started_from(full.latest))
        refitted = fitted_values(formulation, rest, refit)
        refitted = _matched(refitted, fitted, examples._replace(weights=abs(full.beta) * (1 - share)))
        reasons = refit.outcomes["reason"]
        is_held = (share > 0) & np.repeat(reasons < Reason.NO_MARGIN, sizes)
        values[fold, is_held] = refitted[is_held]
        full.outcomes["reason"][reasons == Reason.MAX_TIME] = Reason.MAX_TIME
    return values
