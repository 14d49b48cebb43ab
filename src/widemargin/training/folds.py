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
from widemargin.training.problems import by_variable

FOLDS = 3  # Five cost nearly twice as much, and give no better probabilities.
# Whole weights are counts in a table of fewer distinct rows than this, or with this share of its weight in
# rows that occur with two labels.
FEW_ROWS, SHARE_UNDER_TWO_LABELS = 32, 0.05
# If each row of a class appears a multiple of k times, the class was oversampled k times. But few rows with a
# large k are more likely to be a table of counts.
MANY_ROWS, SMALL_FACTOR = 16, 4
# Folds are solved to this share of the distance between the classes' mean values. A hundredth of it gave the
# same log loss. A fixed gap of 0.2 gave a third more with a small C and a rare class.
FOLD_GAP = 0.1
MOST_LOOSENESS = 200.0  # Times `tol`.
MOST_STRETCH = 2.0  # The number of rows explains a factor of 3/2.


def _is_table_of_counts(data: TrainingSet) -> bool:
    """Other whole weights, such as a survey's, say nothing about how often a row will be seen again."""
    if (data.weights % 1).any() or not len(data.weights) < data.weights.sum() < 2**53:
        return False
    equal = data.equal_rows()
    has_two_labels = np.diff(equal.offsets)[equal.groups(len(data.row_weights))[data.rows]] > 1
    share = np.average(has_two_labels, weights=data.weights)
    return bool(len(data.rows) < FEW_ROWS or share > SHARE_UNDER_TWO_LABELS)


def observations(data: TrainingSet, classes: np.ndarray) -> np.ndarray:
    """How often each distinct row was observed. `classes` gives their classes, and ascends."""
    if _is_table_of_counts(data):
        return data.weights.astype(np.int64)
    duplicates = np.diff(data.duplicates.offsets)
    sizes = np.bincount(classes)
    factors = np.gcd.reduceat(duplicates, np.cumsum(sizes) - sizes)
    return duplicates // np.where((sizes >= MANY_ROWS) | (factors <= SMALL_FACTOR), factors, 1)[classes]


class Folds(NamedTuple):
    """The observations of each distinct row, dealt into folds.

    Duplicates are dealt like any other rows. Were they held out together, a row that occurs under both labels
    would be scored by a model that had seen only the other label.
    """

    counts: np.ndarray  # [fold, row]
    shares: np.ndarray  # [fold, row]: how much of the row's weight the fold's refit goes without.

    @staticmethod
    def deal(data: TrainingSet, classes: np.ndarray, seed: int) -> "Folds":
        """Each class's rows go evenly round the folds. A second duplicate goes to the next, others anywhere.

        So only a row that was seen once is new to its refit, as it would be with one row left out.
        """
        random = np.random.default_rng(seed)
        totals = observations(data, classes)
        turns = np.argsort(np.argsort(classes + random.random(len(classes)) / 2))
        counts = (turns % FOLDS == np.arange(FOLDS)[:, None]).astype(np.int64)
        counts += np.roll(counts, 1, axis=0) * (totals > 1)
        counts[:, totals > 2] += random.multinomial(totals[totals > 2] - 2, np.full(FOLDS, 1 / FOLDS)).T
        # Never hold out a whole class.
        can_spare = np.array([np.bincount(classes, totals - own) > 0 for own in counts])
        return Folds(counts, counts / totals * can_spare[:, classes])


def fitted_values(formulation: Formulation, examples: Examples, fitted: Fitted) -> np.ndarray:
    """f at each variable, read from the residual, which the solver keeps up even where there is no weight."""
    margins = by_variable(examples, formulation.margins(fitted.outcomes))
    biases = by_variable(examples, formulation.biases(fitted.outcomes, tol=0.0))
    return (formulation.targets(examples) - fitted.residual) / margins + biases


def _matched(refitted: np.ndarray, fitted: np.ndarray, kept: Examples) -> np.ndarray:
    """A refit's values, with the full model's mean and spread over the support vectors that it kept.

    Where few multipliers are free, the bias jumps from fold to fold, and f grows with the number of rows.
    Neither says anything about the rows that are held out.
    """
    shares = kept.weights / by_variable(kept, kept.sums(kept.weights) + 1e-300)

    def mean(f: np.ndarray) -> np.ndarray:
        return by_variable(kept, kept.sums(shares * f))

    centre = mean(fitted)
    deviations = refitted - mean(refitted)
    stretch = np.sqrt((mean((fitted - centre) ** 2) + 1e-20) / (mean(deviations**2) + 1e-20))
    return centre + deviations * stretch.clip(1 / MOST_STRETCH, MOST_STRETCH)


def _loosened(options: Options, fitted: np.ndarray, examples: Examples) -> Options:
    """Few numbers are read from a classifier's folds, so they need not be solved to `tol`."""
    sides = examples.by_label(examples.weights)
    plus, minus = (examples.sums(weights * fitted) / examples.sums(weights) for weights in sides)
    tol = max(FOLD_GAP * (plus - minus).min(), options.tol)
    return replace(options, tol=min(tol, MOST_LOOSENESS * options.tol))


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
    fitted = fitted_values(formulation, examples, full)
    if formulation.is_classification:
        options = _loosened(options, fitted, examples)
    values = np.tile(fitted, (FOLDS, 1))
    # A model that stopped far from its optimum has little in common with its refits.
    primal = full.outcomes["primal"]
    is_near_optimum = (primal == 0) | (primal + full.outcomes["objective"] < abs(primal) / 2)
    for fold, share in enumerate(shares):
        if full.outcomes["reason"].max() >= Reason.MAX_TIME:
            break
        rest = formulation.dual(examples._replace(weights=examples.weights * (1 - share)))
        refit = solve(gram, rest.started_from(full.latest), options, monitor, threads)
        refitted = fitted_values(formulation, examples, refit)
        refitted = _matched(refitted, fitted, examples._replace(weights=abs(full.beta) * (1 - share)))
        reasons = refit.outcomes["reason"]
        is_held = (share > 0) & by_variable(examples, is_near_optimum & (reasons < Reason.NO_MARGIN))
        values[fold, is_held] = refitted[is_held]
        full.outcomes["reason"][reasons == Reason.MAX_TIME] = Reason.MAX_TIME
    return values
