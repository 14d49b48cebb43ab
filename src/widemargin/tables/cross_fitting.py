"""Learning a column's `statistic`. A training row's own features come from the other folds' targets.

Otherwise they would hold its target, and the SVM would trust them more than it should on new rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.tables.categories import category_codes
from widemargin.tables.cells import Spelling
from widemargin.tables.columns import Column
from widemargin.tables.statistics import CategoryMeans, WordScores
from widemargin.tuning.relevance.examples import outputs

FOLDS = 5
MOST_MEAN_OUTPUTS, MOST_WORD_OUTPUTS = 8, 100  # The commonest classes.
MOST_PRIOR_ROWS = 200
WORDS_C = 0.5

Fit = Callable[[np.ndarray], np.ndarray]  # From the rows' weights to a statistic's.
Apply = Callable[[np.ndarray], np.ndarray]  # From a statistic's weights to every row's values.


class Targets(NamedTuple):
    y: np.ndarray
    is_classification: bool
    weights: np.ndarray  # Their mean is 1.
    subjects: np.ndarray  # A subject's rows are in one fold.


def cross_fitted(
    column: Column, cells: pl.Series, spelling: Spelling, targets: Targets, n_jobs: int | None
) -> tuple[Column, np.ndarray]:
    """The column with its statistic's weights, and that statistic for these rows. Its variance is 1."""
    statistic = column.statistic
    assert statistic is not None
    if isinstance(statistic, WordScores):
        fit, apply = _of_words(statistic, spelling.present(cells), targets, n_jobs)
    else:
        fit, apply = _of_categories(statistic, cells, spelling, targets)
    # The folds are the same each time, so that `explain` can make these values again.
    folds = np.random.default_rng(0).permutation(targets.subjects.max() + 1)[targets.subjects] % FOLDS
    weights = fit(targets.weights)
    values = np.empty((len(cells), weights.shape[1]))
    for fold in np.unique(folds):
        is_inside = folds == fold
        others = targets.weights if is_inside.all() else targets.weights * ~is_inside
        values[is_inside] = apply(fit(others))[is_inside]
    spread = float(values.var(axis=0).sum()) ** 0.5 or 1.0
    return replace(column, statistic=replace(statistic, weights=weights / spread)), values / spread


def _of_categories(
    means: CategoryMeans, cells: pl.Series, spelling: Spelling, targets: Targets
) -> tuple[Fit, Apply]:
    size = len(means.categories) + 1
    codes = np.maximum(category_codes(cells, means.categories, spelling.is_missing), -1) % size
    Y = outputs(targets.y, targets.is_classification, MOST_MEAN_OUTPUTS)

    def shrunk_means(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each is drawn to the whole mean as if by some more rows: the variance within over that between."""
        y = y - np.average(y, weights=weights)
        counts, sums = np.bincount(codes, weights, size), np.bincount(codes, weights * y, size)
        explained = (sums[counts > 0] ** 2 / counts[counts > 0]).sum()
        groups, rows = np.count_nonzero(counts), weights.sum()
        within = max((weights * y**2).sum() - explained, 0) / max(rows - groups, 1) + 1e-9
        between = max((explained - groups * within) / rows, within / MOST_PRIOR_ROWS)
        return np.append((sums / (counts + within / between))[:-1], 0)

    def fit(weights: np.ndarray) -> np.ndarray:
        return np.column_stack([shrunk_means(y, weights) for y in Y.T])

    return fit, lambda table: table[codes]


def _of_words(words: WordScores, texts: pl.Series, targets: Targets, n_jobs: int | None) -> tuple[Fit, Apply]:
    X = words.tf_idf(texts)
    Y = outputs(targets.y, targets.is_classification, MOST_WORD_OUTPUTS)
    labels = np.where(Y.any(axis=1), Y.argmax(axis=1), -1)

    def fit(weights: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(weights)
        if not targets.is_classification:
            svr = LinearSVR(C=WORDS_C, loss="squared_epsilon_insensitive", n_jobs=n_jobs)
            svr.fit(X[rows], Y[rows, 0], weights[rows])
            return np.append(svr.coef_, svr.intercept_)[:, None]
        table = np.zeros((X.shape[1] + 1, Y.shape[1] + 1))  # The last column is for the label −1.
        table[-1] = -1  # For a class that these rows lack.
        if np.ptp(labels[rows]):
            svc = LinearSVC(C=WORDS_C, n_jobs=n_jobs).fit(X[rows], labels[rows], weights[rows])
            functions = np.vstack([svc.coef_.T, svc.intercept_])
            table[:, svc.classes_] = functions * [-1, 1] if len(svc.classes_) == 2 else functions
        return table[:, :-1]

    return fit, lambda table: X @ table[:-1] + table[-1]
