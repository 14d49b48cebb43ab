"""Which columns matter to a table model, and what each of them does."""

import numpy as np
import polars as pl

from widemargin.inspection.report import charts
from widemargin.inspection.report.charts import TemplateValues
from widemargin.tables.categories import category_codes, count_categories
from widemargin.tables.cells import Spelling
from widemargin.tables.columns import Column
from widemargin.tables.estimator import TableSVM
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.frames import find_columns, names_of
from widemargin.tables.statistics import WordScores

WORK = 1e11  # Multiplications for the importances: a few seconds.
FEWEST_ROWS, MOST_ROWS = 50, 3000
ROWS_PER_EFFECT = 200
MOST_EFFECTS = 6
QUANTILES = np.linspace(0.01, 0.99, 15)
MOST_CATEGORIES = 8
MOST_WORDS = 16


class ColumnStudy:
    """The model's outputs on a sample of the rows, with one column changed at a time."""

    def __init__(self, model: TableSVM, evaluation: Evaluation, rng: np.random.Generator) -> None:
        self.preparation = preparation = model.preparation_
        self.svm = model.estimator_
        self.spelling = evaluation.spelling
        self.frame = evaluation.frame[rng.permutation(len(evaluation.frame))[:MOST_ROWS]]
        self.features = np.asarray(preparation.features(self.frame, self.spelling))
        work = len(preparation.used) * len(self.svm.support_) * (preparation.width + 30)
        rows = np.arange(int(np.clip(WORK / (work + 1), FEWEST_ROWS, MOST_ROWS))) % len(self.frame)
        self.sample = self.features[rows]
        self.shuffled = rng.permutation(self.sample)

    def outputs(self, features: np.ndarray) -> np.ndarray:
        """[row, output]: probabilities, predicted values, or else decision values."""
        X, target = self.preparation.embedded(features), self.preparation.target
        if hasattr(self.svm, "predict_proba"):
            return np.asarray(self.svm.predict_proba(X))
        if target and not target.classes:
            return target.decode(self.svm.predict(X))[:, None]
        values = self.svm.decision_function(X).reshape(len(features), -1)
        return np.hstack([-values, values]) if target and len(target.classes) == 2 else values

    def _with(self, span: slice, values: np.ndarray, rows: int | None = None) -> np.ndarray:
        features = self.sample[:rows].copy()
        features[:, span] = values
        return self.outputs(features)

    def importances(self) -> dict[str, float]:
        """How far the outputs move when each column is shuffled, as a share of the sum over all columns.

        The fall in accuracy would be near zero for each of several columns that repeat each other.
        """
        intact = self.outputs(self.sample)
        moves = {
            column.name: float(abs(self._with(span, self.shuffled[:, span]) - intact).mean())
            for column, span in self.preparation.spans()
        }
        total = sum(moves.values()) or 1.0
        return {name: moves[name] / total for name in sorted(moves, key=lambda name: -moves[name])}

    def effects(self, names: list[str], shown: list[int]) -> list[TemplateValues]:
        """Partial dependence (Friedman, 2001): the mean of each `shown` output, if all rows had one value."""
        spans = {column.name: (column, span) for column, span in self.preparation.spans()}
        names = [name for name in names if spans[name][0].kind != "subject"]
        found = (self._effect(*spans[name], shown) for name in names[:MOST_EFFECTS])
        return charts.effects([effect for effect in found if effect])

    def _effect(self, column: Column, span: slice, shown: list[int]) -> TemplateValues | None:
        if isinstance(column.statistic, WordScores):
            return {"name": column.name, "words": _telling_words(column.statistic)}
        [name] = find_columns([column.name], names_of(self.frame))
        cells, rows = _typical_cells(column, self.frame, name, self.spelling)
        if len(cells) < 2:
            return None
        means = [self._with(span, self.features[row, span], ROWS_PER_EFFECT).mean(axis=0) for row in rows]
        return {"name": column.name, "kind": column.kind, "cells": cells, "means": np.array(means)[:, shown]}


def _typical_cells(
    column: Column, frame: pl.DataFrame, name: str, spelling: Spelling
) -> tuple[list, np.ndarray]:
    """The commonest categories or some quantiles, and a row that holds each."""
    if column.kind == "category":
        ranked = [
            text for text, _ in count_categories(frame[name]).most_common() if not spelling.is_missing(text)
        ]
        cells = ranked[:MOST_CATEGORIES]
        codes = category_codes(frame[name], cells, spelling.is_missing)
        return cells, (codes == np.arange(len(cells))[:, None]).argmax(axis=1)
    values = column.values(frame, name, spelling)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    rows = order[np.rint(QUANTILES * (len(order) - 1)).astype(int)] if len(order) else order
    distinct, firsts = np.unique(values[rows], return_index=True)
    return distinct.tolist(), rows[firsts]


def _telling_words(scores: WordScores) -> list[str]:
    """Those with the largest weights, either way."""
    strengths = abs(scores.weights[:-1]).max(axis=1) / scores.idf
    return [scores.words[word] for word in np.argsort(-strengths, kind="stable")[:MOST_WORDS]]
