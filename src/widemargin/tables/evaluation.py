"""How good a model's predictions on labelled rows are, beside those of the commonest class or the mean."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from widemargin.tables.cells import Spelling
from widemargin.tables.frames import WEIGHT, columns_among, counted, find_columns, listed, names_of
from widemargin.tables.scores import Predictions, comparison, trivial_predictions
from widemargin.tables.target import labelled_rows, weighed
from widemargin.tables.wording import JsonObject, unseen_notes

if TYPE_CHECKING:
    from widemargin.gram.matrix import Matrix
    from widemargin.tables.estimator import TableSVM

FLATTERED = "the model seems to have been fitted on these rows, so they flatter it; trust its held-out scores"
SEEN_SHARE = 0.8  # Of the known rows that as many training rows would hold; new rows equal hardly any.


class Evaluation:
    """The rows that have a target, and the model's `predictions` of them."""

    def __init__(self, model: "TableSVM", frame: pl.DataFrame, spelling: Spelling, notes: list[str]) -> None:
        target = model.preparation_.target
        task = model.preparation_.task
        self.spelling = spelling
        weight = next(iter(columns_among(frame, [model.weight] if model.weight else [])), None)
        frame = weighed(frame, spelling, weight)
        self.frame, truth, left_out = labelled_rows(frame, spelling, target)
        if self.frame.is_empty():
            raise ValueError(f"no row has a value of {target and target.name!r}")
        unknown = (truth < 0) & (task == "classification")
        warnings = []
        if target and unknown.any():
            [name] = find_columns([target.name], names_of(frame))
            labels = listed(self.frame[name].filter(unknown).unique(maintain_order=True).to_list(), most=3)
            if unknown.all():
                known = listed(target.classes)
                raise ValueError(f"the classes of {name!r} are {labels}, but the model's are {known}")
            rows = counted(unknown.sum(), "row")
            warnings.append(f"counted as wrong: {rows} of a class new to the model ({labels})")

        trained = model.row_hashes_
        trained = row_hashes(model.estimator_.support_vectors_) if trained is None else trained
        has_chances = model.summary_["probabilities"]
        predicted, chances = [], []
        seen = 0
        for matrix in model.preparation_.matrices(self.frame, spelling):
            predicted.append(model._decide(matrix))
            chances += [model.estimator_.predict_proba(matrix)] if has_chances else []
            seen += np.isin(row_hashes(matrix), trained).sum()
        fitted_on = bool(seen >= max(SEEN_SHARE * len(self.frame) * len(trained) / model.summary_["rows"], 1))

        weights = self.frame[WEIGHT].to_numpy()
        values = target.decode(np.concatenate(predicted)) if target else np.concatenate(predicted)
        positive = 1 if model.positive_ is None and target and len(target.classes) == 2 else model.positive_
        self.predictions = Predictions(
            task, truth, values, weights, np.concatenate(chances) if chances else None, positive
        )
        trivial = trivial_predictions(self.predictions, truth[~unknown], weights[~unknown])
        self.result: JsonObject = {
            "task": task,
            **comparison(self.predictions, trivial, np.random.default_rng(0).permutation(len(truth))),
            "positive": (target and positive is not None and target.texts[positive]) or None,
            "rows_without_target": len(frame) - len(self.frame),
            "seen_in_training": fitted_on,
            "notes": notes + left_out + unseen_notes(spelling.unseen),
            "warnings": warnings + [FLATTERED] * fitted_on,
        }


def row_hashes(rows: "Matrix") -> np.ndarray:
    """A number for each row that, in practice, only an equal row shares."""
    weights = np.random.default_rng(0).normal(size=rows.shape[1])
    sums = np.einsum("ij,j->i", rows, weights) if isinstance(rows, np.ndarray) else rows @ weights
    return np.asarray(sums, np.float32)
