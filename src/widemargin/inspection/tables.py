"""`explain` for a `TableSVM`: its SVM's rows are made again from the table."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from widemargin.gram.matrix import Matrix
from widemargin.inspection.explanation import Explanation, PairExplanations
from widemargin.tables.frames import LINE, ColumnLike, TableLike

if TYPE_CHECKING:
    from widemargin.tables.estimator import TableSVM


class TableRows(NamedTuple):
    """The rows that a table's SVM was fitted on, and where each is in the table."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    places: np.ndarray
    classes: np.ndarray

    @staticmethod
    def of(
        model: "TableSVM", X: TableLike, y: "str | ColumnLike", sample_weight: "ColumnLike | None"
    ) -> "TableRows":
        study = model._study_of(X, y, sample_weight)
        if len(study.y) != (rows := model.summary_["rows"]):
            raise ValueError(f"explain needs the {rows:,} rows that the model was fitted on, in their order.")
        preparation = model.preparation_
        unused, taken, weights = model.sample_ or (np.empty(0, np.intp), slice(None), study.weights)
        prepared = np.delete(np.arange(rows), unused)
        features = study.features_in_training(preparation, prepared, model.n_jobs)[taken]
        y, places = study.y[prepared][taken].astype(np.intp), study.frame[LINE].to_numpy()[prepared][taken]
        return TableRows(preparation.embedded(features), y, weights, places.astype(np.intp), model.classes_)

    def in_table(self, explained: Explanation | PairExplanations) -> Explanation | PairExplanations:
        """With the table's row numbers and labels, in place of the SVM's."""
        pairs = [
            replace(
                pair,
                classes=tuple(self.classes[list(pair.classes)].tolist()),
                rows=self.places[pair.rows],
                labels=self.classes[pair.labels],
            )
            for pair in explained.pairs.values()
        ]
        if isinstance(explained, Explanation):
            return pairs[0]
        return replace(explained, pairs={pair.classes: pair for pair in pairs})
