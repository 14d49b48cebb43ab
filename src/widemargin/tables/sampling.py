"""The rows that a large table's SVM is fitted on. An exact fit's time grows with their square."""

import math
from copy import copy

import numpy as np

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.regressors import SVR
from widemargin.tables import splits
from widemargin.tables.preparation import Preparation
from widemargin.tables.search import ROWS_OF_EACH_CLASS, Rows

# A sample has ROOT_FACTOR × √rows, so that the time grows only as the rows do. It is then below CatBoost's.
FEWEST_ROWS, ROOT_FACTOR = 12_000, 40
PILOT_ROWS = 2000
ROWS_AT_ONCE = 20_000
EVEN_SHARE = 0.5  # Every row's importance has this share of the mean added, which bounds the weights.


def usual_limit(y: np.ndarray, is_classification: bool) -> int:
    """The sample's size. It is less with many unequal classes, since many pairs then hold a large one."""
    limit = max(FEWEST_ROWS, ROOT_FACTOR * math.sqrt(len(y)))
    if is_classification:
        shares = np.bincount(y) / len(y)
        # The sum over pairs of their share of the rows, squared. Equal classes keep it under 2.
        work = 1 + (len(shares) - 2) * (shares @ shares)
        limit /= math.sqrt(max(1.0, float(work) / 2))
    return int(max(round(limit, -3), PILOT_ROWS))


def _errors(svm: BaseSVM, preparation: Preparation, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """How wrong a model of a few rows is about each: the size of its loss's slope."""
    if not isinstance(svm, SVC | SVR):
        return np.ones(len(rows.y))
    is_classifier = isinstance(svm, SVC)
    few = rows.only(splits.sample(rows.y, PILOT_ROWS, rng, each_class=ROWS_OF_EACH_CLASS * is_classifier))
    pilot = copy(svm).fit(preparation.embedded(few.X), few.y, few.weights)

    def errors(first: int) -> np.ndarray:
        X, y = (values[first : first + ROWS_AT_ONCE] for values in (rows.X, rows.y))
        X = preparation.embedded(X)
        if isinstance(pilot, SVC):
            return np.asarray(1 - pilot.predict_proba(X)[np.arange(len(y)), pilot.classes_.searchsorted(y)])
        return np.asarray(abs(y - pilot.predict(X)))

    return np.concatenate([errors(first) for first in range(0, len(rows.y), ROWS_AT_ONCE)])


def importance_sample(
    svm: BaseSVM, preparation: Preparation, rows: Rows, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` rows, and their weights. A row that is hard to predict is likelier, and weighs less."""
    errors = _errors(svm, preparation, rows, rng)
    importance = rows.weights * (errors + (EVEN_SHARE * errors.mean() or 1))
    order = rng.permutation(len(errors))
    order = order[np.argsort(rows.y[order], kind="stable")]
    if isinstance(svm, SVC):  # Every class must stay.
        if size < len(firsts := order[np.unique(rows.y[order], return_index=True)[1]]):
            raise ValueError(f"`max_vectors` must be at least {len(firsts)}, one for each class")
        importance[firsts] = np.inf
    rates = _sampling_rates(importance, size)
    marks = np.floor(rates[order].cumsum() + 0.5)  # A row is taken each time that the sum passes a whole.
    taken = np.sort(order[np.diff(marks, prepend=0) > 0])
    weights = rows.weights[taken] / rates[taken]
    # With the whole table's weight, the sample's noise would be fitted as if it were that many rows' signal.
    return taken, weights * (rows.weights.mean() / weights.mean())


def _sampling_rates(importance: np.ndarray, size: int) -> np.ndarray:
    """min(1, k·importance), with the k that makes them add up to `size`."""
    is_certain = np.isinf(importance)
    while True:
        others = np.where(is_certain, 0, importance)
        rates = others * ((size - is_certain.sum()) / others.sum())
        if not (rates > 1).any():
            return np.asarray(rates + is_certain)
        is_certain |= rates > 1
