"""Held-out decision values, from refits that start at the full solution."""

import numpy as np

from widemargin.dual import Dual, Reason, Solution, beta_of
from widemargin.formulations import Examples, Formulation
from widemargin.training import Solve

FOLDS = 3  # Five cost nearly twice as much, and give no better probabilities.
NEVER = -1  # The fold of a row that is never held out.


def deal_folds(counts: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each row. The rows are sorted into classes of these sizes, and each is dealt evenly."""
    classes = np.repeat(np.arange(len(counts)), counts)
    folds = np.argsort(np.argsort(classes + np.random.default_rng(seed).random(len(classes)) / 2)) % FOLDS
    return np.where(counts[classes] > 1, folds, NEVER)  # No class can spare its only row.


def fitted_values(formulation: Formulation, dual: Dual, solution: Solution) -> np.ndarray:
    """f at each variable, read from the gradient, which the solver keeps up even where there is no weight."""
    outcomes, sizes = solution.outcomes, np.diff(dual.edges)
    biases = (outcomes["plus_level"] + outcomes["minus_level"]) / 2
    values = dual.target - solution.gradient + np.repeat(biases, sizes)
    return values / np.repeat(formulation.margins(outcomes), sizes)


def held_out(
    formulation: Formulation, examples: Examples, dual: Dual, full: Solution, folds: np.ndarray, solve: Solve
) -> np.ndarray:
    """f at each variable, by a model that did not see the variable's fold."""
    fitted, sizes = fitted_values(formulation, dual, full), np.diff(examples.edges)
    values, beta = fitted.copy(), beta_of(full.multipliers)
    for fold in range(FOLDS):
        if full.outcomes["reason"].max() >= Reason.MAX_TIME:
            break
        is_held = folds == fold
        rest = formulation.dual(examples._replace(weights=examples.weights * ~is_held)).started_from(beta)
        solution = solve(rest)
        refitted = fitted_values(formulation, rest, solution)
        # Where few multipliers are free, the bias jumps from fold to fold, which says nothing about the rows.
        # So a refit is shifted to agree with the full model on average, over the support vectors it kept.
        kept = abs(beta) * ~is_held
        shifts = examples.sums(kept * (fitted - refitted)) / (examples.sums(kept) + 1e-300)
        reasons = solution.outcomes["reason"]
        is_held &= np.repeat(reasons < Reason.NO_MARGIN, sizes)
        values[is_held] = (refitted + np.repeat(shifts, sizes))[is_held]
        full.outcomes["reason"][reasons == Reason.MAX_TIME] = Reason.MAX_TIME
    return values
