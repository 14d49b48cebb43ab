"""The figures of a report: margins, calibration, the columns that matter, and doubtful rows."""

from functools import partial
from typing import Any

import numpy as np

from widemargin.inspection.margins import Margins
from widemargin.tables.estimator import TableSVM

WORK_FOR_IMPORTANCE = 1e11  # Multiplications: a few seconds.


def least_margins(estimator: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """y f(x) against the strongest rival, were the rows of these classes."""
    return Margins(estimator, X, classes).z.min(axis=1)


def reliability(confidence: np.ndarray, outcome: np.ndarray, edges: np.ndarray) -> list[dict[str, float]]:
    """For each range of confidence that has rows: its mean, and how often the outcome came true."""
    bins = np.digitize(confidence, edges[1:-1])
    return [
        {
            "low": edges[k],
            "high": edges[k + 1],
            "rows": int(rows.sum()),
            "said": confidence[rows].mean(),
            "true": outcome[rows].mean(),
        }
        for k in np.unique(bins)
        for rows in [bins == k]
    ]


def importances(model: TableSVM, X: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """How far f(x) moves when each column is shuffled, as a share of the sum over all columns.

    The fall in accuracy would be near zero for each of several columns that repeat each other.
    """
    preparation, estimator = model.preparation_, model.estimator_
    work_a_row = len(preparation.used) * len(estimator.support_) * (X.shape[1] + 30)
    X = X[np.resize(rng.permutation(len(X)), int(np.clip(WORK_FOR_IMPORTANCE / (work_a_row + 1), 50, 3000)))]
    if preparation.task == "classification":
        output = partial(least_margins, estimator, classes=estimator.predict(X))
    else:
        output = estimator.predict if preparation.target else estimator.decision_function
    others = rng.permutation(len(X))
    intact, moves = output(X), {}
    for column, span in preparation.spans():
        kept = X[:, span].copy()
        X[:, span] = kept[others]
        moves[column.name] = float(np.abs(output(X) - intact).mean())
        X[:, span] = kept
    total = sum(moves.values()) or 1.0
    return {name: moves[name] / total for name in sorted(moves, key=lambda name: -moves[name])}
