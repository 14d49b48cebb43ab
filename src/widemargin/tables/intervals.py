"""Prediction intervals from held-out residuals: split conformal prediction, scaled by the prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MOST_BINS, ROWS_IN_A_BIN = 10, 100
LEAST_SCALE = 0.02  # As a share of the mean absolute residual.


@dataclass(frozen=True, eq=False)
class Intervals:
    """Errors often grow with the value, so each is measured against the usual one at its prediction."""

    predictions: np.ndarray  # Ascending.
    scales: np.ndarray  # The mean absolute residual near each.
    ratios: np.ndarray  # Each held-out row's absolute residual over its scale, ascending.

    @staticmethod
    def of(truth: np.ndarray, predicted: np.ndarray) -> "Intervals":
        errors = abs(truth - predicted)
        bins = np.array_split(predicted.argsort(), np.clip(len(truth) // ROWS_IN_A_BIN, 1, MOST_BINS))
        centres = np.array([predicted[rows].mean() for rows in bins])
        scales = np.array([errors[rows].mean() for rows in bins]) + (LEAST_SCALE * errors.mean() or 1.0)
        return Intervals(centres, scales, np.sort(errors / np.interp(predicted, centres, scales)))

    def around(self, predicted: np.ndarray, coverage: float, least: float = -math.inf) -> np.ndarray:
        """[row, (lower, upper)]. No value lies below `least`."""
        if not 0 < coverage < 1:
            raise ValueError(f"`interval` must be a share between 0 and 1, such as 0.9, not {coverage!r}")
        rows = len(self.ratios)
        if (rank := math.ceil(coverage * (rows + 1))) > rows:
            most = math.floor(1e4 * rows / (rows + 1)) / 1e4
            raise ValueError(f"only {rows:,} rows were held out, so `interval` can be at most {most}")
        reach = self.ratios[rank - 1] * np.interp(predicted, self.predictions, self.scales)
        return np.column_stack([np.maximum(predicted - reach, least), predicted + reach])


def intervals_of(attributes: Mapping[str, object]) -> Intervals:
    """Those of a `TableSVM` with these attributes."""
    if not isinstance(intervals := attributes.get("intervals_"), Intervals):
        is_old = "intervals_" not in attributes and "summary_" in attributes
        raise ValueError("`interval` needs a fitted regression" + "; this model predates it" * is_old)
    return intervals
