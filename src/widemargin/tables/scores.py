"""How good predictions are, beside what knowing nothing would achieve."""

from typing import Any

import numpy as np

MAIN_SCORE = {"classification": "accuracy", "regression": "r2", "novelty": "share_novel"}


def scores(task: str, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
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


def comparison(task: str, truth: np.ndarray, predicted: np.ndarray, trivial: np.ndarray) -> dict[str, Any]:
    return {
        "rows": len(truth),
        "scores": scores(task, truth, predicted),
        "baseline": {} if task == "novelty" else scores(task, truth, trivial),
    }
