"""How far float32 moves a model's decision values.

The proven bound adds up the worst case of every term, and is thousands of times the real error. It serves for
labels, but would never allow a value in float32. So for values the error is measured, on rows where it is
largest. A row beside one support vector may meet that term's worst case, so that much is always allowed for.
"""

from typing import NamedTuple

import numpy as np

from widemargin.gram.layout import stacked
from widemargin.gram.matrix import Matrix

ERROR_SHARE = 0.1  # Of `tol`: what float32 may add to a value.
PROBES = 32  # Rows of each kind.
MANY = 27  # Support vectors whose mean is near the centre.
MARGIN = 4  # Times the largest error at a probe.
USUAL_SHARE = 0.8  # Of the error allowed. If a usual row has more, too many would be done again in float64.


def probes(vectors: Matrix) -> Matrix:
    """Support vectors; then points between three, near the centre and near zero.

    Kernel values are largest at those points. And vectors of whole numbers would show no rounding at all.
    """
    places = np.random.default_rng(0).integers(vectors.shape[0], size=(MANY, PROBES))
    own, *others = (vectors[some].astype(float) for some in places)
    return stacked([own, sum(others[:2], own) / 3, sum(others, own) / MANY, own / MANY])


class Float32Error(NamedTuple):
    """A row's *rounding* is its e, where a kernel value errs by at most e(x) e(z)."""

    usual: float  # The error of a row with the usual rounding, or less.
    usual_rounding: float
    largest_beta: float
    unit: float  # The spread of the values, where that is below 1. As in the fit, it scales `tol`.

    @staticmethod
    def measured(
        exact: np.ndarray, rounded: np.ndarray, rounding: np.ndarray, usual_rounding: float, beta: np.ndarray
    ) -> "Float32Error":
        """From the probes' values in both precisions."""
        errors = abs(rounded - exact).max(axis=1) / np.maximum(1, rounding / usual_rounding)
        unit = min(1.0, exact[:PROBES].std())
        return Float32Error(MARGIN * errors.max(), usual_rounding, abs(beta).max(), unit)

    def at(self, rounding: np.ndarray) -> np.ndarray:
        of_all_terms = self.usual * np.maximum(1, rounding / self.usual_rounding)
        return np.maximum(of_all_terms, self.largest_beta * rounding**2)

    def is_usually_within(self, tol: float) -> bool:
        return bool(self.at(np.array(self.usual_rounding)) < USUAL_SHARE * ERROR_SHARE * tol * self.unit)

    def is_harmless(self, values: np.ndarray, rounding: np.ndarray, tol: float) -> np.ndarray:
        """Which rows' values are within their share of `tol`, and sure of their signs."""
        return self.at(rounding) < np.minimum(abs(values).min(axis=1), ERROR_SHARE * tol * self.unit)
