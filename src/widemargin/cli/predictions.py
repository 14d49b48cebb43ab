"""A table's predictions, made without scikit-learn, whose import takes as long as a million rows do."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl

from widemargin.formats.native.values import Stored
from widemargin.formats.table.reader import Table
from widemargin.gram.matrix import Matrix
from widemargin.model.multiclass import one_vs_rest
from widemargin.runtime.threads import thread_count
from widemargin.tables.decisions import labels_at, threshold_in_force
from widemargin.tables.frames import column_list, find_columns, names_of
from widemargin.tables.intervals import intervals_of

T = TypeVar("T")
Columns = dict[str, "pl.Series | np.ndarray"]


class Predictor:
    """A stored `TableSVM`, and the columns that the options ask of it."""

    def __init__(self, stored: Stored, arguments: Namespace) -> None:
        self.arguments = arguments
        self.fitted = fitted = stored.attributes
        self.preparation = fitted["preparation_"]
        self.svm = fitted["estimator_"].attributes
        self.model = self.svm["model_"]
        self.tol = fitted["estimator_"].parameters["tol"]
        self.threads = thread_count(None)
        if arguments.device != "cpu":
            from widemargin.backends import backend_for, predictor

            backend_for(arguments.device)
            self.model = predictor(self.model, arguments.device)

        task, summary = self.preparation.task, fitted["summary_"]
        given = stored.parameters.get("threshold") if arguments.threshold is None else arguments.threshold
        self.threshold = threshold_in_force(given, fitted.get("threshold_"), summary)
        if arguments.probabilities and not summary["probabilities"]:
            remedy = "fit it again" if task == "classification" else "only a classifier has them"
            raise ValueError(f"{arguments.model} has no probabilities; {remedy}")
        if arguments.scores and task == "regression":
            raise ValueError("a regression has no `scores`; `interval` tells how sure it is")
        if arguments.interval is not None:
            intervals_of(fitted).around(np.empty(0), arguments.interval)  # To refuse before any output.

    def frames(self, table: Table) -> Iterator[pl.DataFrame]:
        keep = self.arguments.keep
        predict = {"classification": self._classes, "regression": self._values, "novelty": self._novelty}

        def prepared() -> Iterator[tuple[list[pl.Series], Matrix]]:
            for batch in _prefetched(table.batches(verbatim=bool(keep))):
                kept = dict.fromkeys(find_columns(column_list(keep, names_of(batch)), names_of(batch)))
                for piece in self.preparation.pieces(batch):
                    yield [piece[name] for name in kept], self.preparation.matrix(piece, table.spelling)

        for kept, X in _prefetched(prepared()):
            result = pl.DataFrame(predict[self.preparation.task](X))
            copies = [cells.alias(cells.name + " (input)" * (cells.name in result.columns)) for cells in kept]
            yield pl.DataFrame([*copies, *result])

    def _decision_values(self, X: Matrix) -> np.ndarray:
        return self.model.decision_values(X, self.threads, self.tol)

    def _novelty(self, X: Matrix) -> Columns:
        columns: Columns = {"prediction": pl.Series(["normal", "novel"])[self.model.winners(X, self.threads)]}
        if self.arguments.scores:
            columns["novelty"] = -self._decision_values(X)[:, 0]
        return columns

    def _values(self, X: Matrix) -> Columns:
        target = self.preparation.target
        predicted = target.decode(self._decision_values(X)[:, 0])
        if self.arguments.interval is None:
            return {"prediction": predicted}
        lower, upper = intervals_of(self.fitted).around(predicted, self.arguments.interval, target.least).T
        return {"prediction": predicted, "lower": lower, "upper": upper}

    def _classes(self, X: Matrix) -> Columns:
        labels, positive = self.preparation.target.texts, self.fitted.get("positive_")
        columns: Columns = {}
        if self.arguments.probabilities or self.threshold or self.svm["is_calibrated_"]:
            from widemargin.model.probabilities import Odds

            chances = Odds.of(self.svm).probabilities(self.model, X, self.threads)
        if self.threshold:
            winners = labels_at(self.threshold, positive, chances)
        elif self.svm["is_calibrated_"]:
            winners = Odds.of(self.svm).labels(chances)
        else:
            winners = self.model.winners(X, self.threads)
        if self.arguments.probabilities:
            columns |= {f"probability_{label}": chances[:, code] for code, label in enumerate(labels)}
        if self.arguments.scores:
            values = self._decision_values(X)
            values = one_vs_rest(values, len(labels)) if len(labels) > 2 else values * [1, -1]
            columns |= {f"score_{label}": values[:, code] for code, label in enumerate(labels)}
        return {"prediction": pl.Series(labels)[winners], **columns}


def _prefetched(items: Iterator[T]) -> Iterator[T]:
    """Make each item in another thread, while the one before it is being used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
