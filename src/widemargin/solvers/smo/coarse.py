"""A start for tall linear problems, from the solution on a sample of their rows.

A round of SMO moves a few hundred variables and reads every row, so from zero its time grows with the
square of their number. With few columns, a sample already gives nearly the right boundary, and so tells which
bound nearly every multiplier ends at.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import COST, MINUS, MU, PLUS, Dual, Fitted, meet_sums, multipliers_at_zero
from widemargin.problem.losses import HINGE
from widemargin.solvers.primal.objective import Candidate, Primal

STRIDE = 3  # Rows are in hash order within each class, so every third one is a fair sample.
TALL_ROWS, TALL_ROWS_FOR_A_COLUMN = 6000, 30  # A problem with fewer starts from zero.


def is_tall(gram: Gram, dual: Dual) -> bool:
    has_few_rows = len(dual.rows) < max(TALL_ROWS, TALL_ROWS_FOR_A_COLUMN * gram.rank)
    if dual.is_warm or dual.parameters.loss != HINGE or has_few_rows:
        return False
    return bool(np.isfinite(dual.multipliers[:, :, MU]).all())


def coarse_start(
    gram: Gram, primal: Primal, solve: Callable[[Dual], Fitted], threads: int
) -> tuple[Dual, int]:
    """The problem with each multiplier at the bound that the sample's solution implies, and its steps."""
    dual = primal.dual
    costs = dual.multipliers[:, :, COST]
    totals, sampled = costs.sum(axis=0), costs[::STRIDE].sum(axis=0)
    if (sampled < totals / (10 * STRIDE)).any():
        return dual, 0
    multipliers = multipliers_at_zero(*(costs[::STRIDE] * (totals / np.where(sampled, sampled, 1))).T)
    meet_sums(multipliers, np.array([0, len(multipliers)]), dual.side_sums())
    sample = dual.among(slice(None, None, STRIDE))
    rows = sample.rows.copy()
    solution = solve(
        replace(sample, rows=rows, target=sample.target.copy(), multipliers=multipliers, known=None)
    )

    beta, (outcome,) = np.zeros(len(dual.rows)), solution.outcomes
    beta[::STRIDE] = solution.beta
    residual = dual.target - gram.times(dual.rows, rows, solution.beta, threads)
    primal.offer(coarse_start, Candidate(0.0, beta, residual, (outcome["plus_bias"], outcome["minus_bias"])))
    rises = residual - dual.parameters.epsilon > outcome["plus_bias"]
    falls = residual + dual.parameters.epsilon < outcome["minus_bias"]
    return dual.started_from(costs[:, PLUS] * rises - costs[:, MINUS] * falls), int(outcome["steps"])
