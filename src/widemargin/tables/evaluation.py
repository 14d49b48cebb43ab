"""How good a model's predictions on labelled rows are, beside those of the commonest class or the mean."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from widemargin.tables.cells import Spelling
from widemargin.tables.frames import LINE, counted, find_columns, listed, names_of
from widemargin.tables.wording import JsonObject, unlabelled_note, unseen_notes

if TYPE_CHECKING:
    from widemargin.gram.matrix import Matrix
    from widemargin.tables.estimator import TableSVM

SEEN_IN_TRAINING = (
    "the model seems to have been fitted on these rows, so they flatter it; trust its held-out scores"
)
MAIN_SCORE = {"classification": "accuracy", "regression": "r2", "novelty": "share_novel"}


@dataclass(frozen=True)
class Evaluation:
    frame: pl.DataFrame  # The rows that have a target.
    spelling: Spelling
    truth: np.ndarray  # A class's position is negative if the model does not know it.
    predicted: np.ndarray
    result: JsonObject


def evaluation_of(model: "TableSVM", frame: pl.DataFrame, spelling: Spelling, notes: list[str]) -> Evaluation:
    preparation = model.preparation_
    estimator = model.estimator_
    target = preparation.target
    task = preparation.task
    truth = target.read(frame, spelling) if target else np.zeros(len(frame))
    unlabelled = np.isnan(truth)
    notes, warnings = list(notes), []
    if unlabelled.all():
        raise ValueError(f"no row has a value of {target and target.name!r}")
    if unlabelled.any():
        notes.append(unlabelled_note(unlabelled.sum(), spelling.place, frame[LINE][int(unlabelled.argmax())]))
    frame, truth = frame.filter(~unlabelled), truth[~unlabelled]
    if target and target.classes and (unknown := truth < 0).any():
        [name] = find_columns([target.name], names_of(frame))
        labels = listed(frame[name].filter(unknown).unique(maintain_order=True).to_list(), most=3)
        if unknown.all():
            raise ValueError(
                f"the classes of {name!r} are {labels}, but the model's are {listed(target.classes)}"
            )
        warnings.append(
            f"counted as wrong: {counted(unknown.sum(), 'row')} of a class new to the model ({labels})"
        )

    support = _row_hashes(estimator.support_vectors_)
    pieces = []
    seen = 0
    for matrix in preparation.matrices(frame, spelling):
        pieces.append(estimator.predict(matrix))
        seen += np.isin(_row_hashes(matrix), support).sum()
    predicted = target.decode(np.concatenate(pieces)) if target else np.concatenate(pieces)
    # Training rows hold support vectors in their usual share; new rows hardly equal any.
    fitted_on = bool(seen >= max(0.8 * len(frame) * len(support) / model.summary_["rows"], 1))

    trivial = trivial_prediction(task, truth[truth >= 0] if task == "classification" else truth)
    result = {"task": task, **comparison(task, truth, predicted, np.full(len(truth), trivial))}
    result |= {"rows_without_target": int(unlabelled.sum()), "seen_in_training": fitted_on}
    result |= {
        "notes": notes + unseen_notes(spelling.unseen),
        "warnings": warnings + [SEEN_IN_TRAINING] * fitted_on,
    }
    return Evaluation(frame, spelling, truth, predicted, result)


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


def trivial_prediction(task: str, truth: np.ndarray) -> float:
    """The commonest class, or the mean."""
    if task == "classification":
        return float(np.bincount(truth.astype(np.intp)).argmax())
    return float(truth.mean())


def comparison(task: str, truth: np.ndarray, predicted: np.ndarray, trivial: np.ndarray) -> JsonObject:
    return {
        "rows": len(truth),
        "scores": scores(task, truth, predicted),
        "baseline": {} if task == "novelty" else scores(task, truth, trivial),
    }
