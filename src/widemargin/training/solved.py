"""`Solved`: what is kept of a batch of problems once they are solved."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Matrix
from widemargin.problem.dual import COST, MINUS, MU, OUTCOME, PLUS, Coefficients, Dual, Fitted
from widemargin.problem.losses import HINGE


class BatchCalibration(NamedTuple):
    """What the folds of a batch showed: each pair's sigmoid, and the held-out values of a sample of rows."""

    sigmoids: np.ndarray
    samples: np.ndarray
    pairs: np.ndarray
    values: np.ndarray


class Solved(NamedTuple):
    """Some problems' outcomes and nonzero β, as in `Fitted`."""

    outcomes: np.ndarray
    coefficients: Coefficients
    latest: Coefficients | None = None  # If they differ.
    calibrations: tuple[BatchCalibration, ...] = ()
    weights: tuple[tuple[int, Matrix], ...] = ()  # (problem, w)

    @staticmethod
    def of(batch: slice, members: np.ndarray, dual: Dual, fitted: Fitted) -> "Solved":
        best = _nonzero_coefficients(batch, members, dual, fitted.beta)
        latest = None
        if not (fitted.latest is fitted.beta or np.array_equal(fitted.latest, fitted.beta)):
            latest = _nonzero_coefficients(batch, members, dual, fitted.latest)
        weights = tuple((batch.start + p, w) for p, w in fitted.weights.items())
        return Solved(fitted.outcomes, best, latest, weights=weights)

    @staticmethod
    def joined(parts: "list[Solved]") -> "Solved":
        outcomes = np.concatenate([part.outcomes for part in parts], dtype=OUTCOME)
        best = Coefficients.joined(part.coefficients for part in parts)
        latest = None
        if any(part.latest for part in parts):
            latest = Coefficients.joined(part.latest or part.coefficients for part in parts)
        calibrations = tuple(each for part in parts for each in part.calibrations)
        return Solved(outcomes, best, latest, calibrations, tuple(w for part in parts for w in part.weights))


def _nonzero_coefficients(batch: slice, members: np.ndarray, dual: Dual, beta: np.ndarray) -> Coefficients:
    found = np.flatnonzero(beta != 0)
    own = dual.multipliers[found, np.where(beta[found] > 0, PLUS, MINUS)]
    bound = np.where((dual.parameters.loss == HINGE) & (own[:, MU] < np.inf), own[:, COST], np.nan)
    problem = batch.start + np.searchsorted(dual.offsets, found, "right") - 1
    return Coefficients(problem, members[found], beta[found], bound)
