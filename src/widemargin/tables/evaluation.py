"""How good a model's predictions on labelled rows are, beside those of the commonest class or the mean."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from widemargin.tables.cells import Spelling
from widemargin.tables.frames import counted, find_columns, listed, names_of
from widemargin.tables.target import labelled_rows
from widemargin.tables.wording import JsonObject, unseen_notes

if TYPE_CHECKING:
    from widemargin.gram.matrix import Matrix
    from widemargin.tables.estimator import TableSVM

FLATTERED = "the model seems to have been fitted on these rows, so they flatter it; trust its held-out scores"
SEEN_SHARE = 0.8  # Of the support vectors that as many training rows would hold; new rows equal hardly any.


class Evaluation:
    """The rows that have a target, their `truth` (negative for an unknown class), and what is `predicted`."""

    def __init__(self, model: "TableSVM", frame: pl.DataFrame, spelling: Spelling, notes: list[str]) -> None:
        target = model.preparation_.target
        task = model.preparation_.task
        self.spelling = spelling
        self.frame, self.truth, left_out = labelled_rows(frame, spelling, target)
        if self.frame.is_empty():
            raise ValueError(f"no row has a value of {target and target.name!r}")
        unknown = (self.truth < 0) & (task == "classification")
        warnings = []
        if target and unknown.any():
            [name] = find_columns([target.name], names_of(frame))
            labels = listed(self.frame[name].filter(unknown).unique(maintain_order=True).to_list(), most=3)
            if unknown.all():
                known = listed(target.classes)
                raise ValueError(f"the classes of {name!r} are {labels}, but the model's are {known}")
            rows = counted(unknown.sum(), "row")
            warnings.append(f"counted as wrong: {rows} of a class new to the model ({labels})")

        support = _row_hashes(model.estimator_.support_vectors_)
        pieces = []
        seen = 0
        for matrix in model.preparation_.matrices(self.frame, spelling):
            pieces.append(model.estimator_.predict(matrix))
            seen += np.isin(_row_hashes(matrix), support).sum()
        self.predicted = target.decode(np.concatenate(pieces)) if target else np.concatenate(pieces)
        fitted_on = bool(seen >= max(SEEN_SHARE * len(self.frame) * len(support) / model.summary_["rows"], 1))

        trivial = trivial_predictions(task, self.truth[~unknown], len(self.truth))
        self.result: JsonObject = {
            "task": task,
            **comparison(task, self.truth, self.predicted, trivial),
            "rows_without_target": len(frame) - len(self.frame),
            "seen_in_training": fitted_on,
            "notes": notes + left_out + unseen_notes(spelling.unseen),
            "warnings": warnings + [FLATTERED] * fitted_on,
        }


def _row_hashes(rows: "Matrix") -> np.ndarray:
    """A number for each row that, in practice, only an equal row shares."""
    weights = np.random.default_rng(0).normal(size=rows.shape[1])
    sums = np.einsum("ij,j->i", rows, weights) if isinstance(rows, np.ndarray) else rows @ weights
    return np.asarray(sums, np.float32)


def scores(task: str, truth: np.ndarray, predicted: np.ndarray) -> JsonObject:
    """The task's scores, the main one first; None for one that these rows leave undefined."""
    if task == "novelty":
        return {"share_novel": float(np.mean(predicted < 0))}
    if task == "classification":
        right = truth == predicted
        recalls = [right[truth == code].mean() for code in np.unique(truth)]
        return {"accuracy": float(right.mean()), "balanced_accuracy": float(np.mean(recalls))}
    errors = predicted - truth
    return {
        "r2": float(1 - np.mean(errors**2) / truth.var()) if np.ptp(truth) else None,
        "mean_absolute_error": float(np.abs(errors).mean()),
        "root_mean_squared_error": float(np.sqrt(np.mean(errors**2))),
    }


def trivial_predictions(task: str, truth: np.ndarray, rows: int) -> np.ndarray:
    """The commonest class or the mean of `truth`, for each of `rows` rows."""
    usual = np.bincount(truth.astype(np.intp)).argmax() if task == "classification" else truth.mean()
    return np.full(rows, float(usual))


def comparison(task: str, truth: np.ndarray, predicted: np.ndarray, trivial: np.ndarray) -> JsonObject:
    return {
        "rows": len(truth),
        "scores": scores(task, truth, predicted),
        "baseline": {} if task == "novelty" else scores(task, truth, trivial),
    }
