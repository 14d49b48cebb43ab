"""Scores of predictions, with their standard errors."""

from typing import NamedTuple

import numpy as np

from widemargin.tables.wording import JsonObject

BLOCKS = 20  # The jackknife leaves out each in turn.
CLEAR = 2.0  # Standard errors, by which a model must beat the baseline.
LEAST_CHANCE = 1e-15


class Predictions(NamedTuple):
    task: str
    truth: np.ndarray  # Values or class positions. A class that the model does not know is negative.
    predicted: np.ndarray
    weights: np.ndarray
    chances: np.ndarray | None = None  # [row, class]
    positive: int | None = None  # Of two classes, the one that precision and recall are about.


class Curve(NamedTuple):
    """For each threshold, from the highest down: the weight of the rows at or above it, by their class."""

    thresholds: np.ndarray
    hits: np.ndarray  # The last axis is the threshold's.
    false_alarms: np.ndarray

    @staticmethod
    def of(is_positive: np.ndarray, values: np.ndarray, weights: np.ndarray) -> "Curve":
        """`is_positive` may also hold probabilities, which give the curve that is expected."""
        order = np.argsort(-values, kind="stable")
        ends = np.flatnonzero(np.append(np.diff(values[order]), 1))
        sides = is_positive[order], 1 - is_positive[order]
        return Curve(
            values[order[ends]], *((weights[..., order] * side).cumsum(-1)[..., ends] for side in sides)
        )

    @property
    def recall(self) -> np.ndarray:
        return np.asarray(self.hits / self.hits[..., -1:])

    @property
    def precision(self) -> np.ndarray:
        return np.nan_to_num(self.hits / (self.hits + self.false_alarms))

    @property
    def false_alarm_rate(self) -> np.ndarray:
        return np.asarray(self.false_alarms / self.false_alarms[..., -1:])

    def roc_auc(self) -> np.ndarray:
        heights = self.recall - np.diff(self.recall, prepend=0) / 2
        return np.asarray((np.diff(self.false_alarm_rate, prepend=0) * heights).sum(-1))

    def average_precision(self) -> np.ndarray:
        return np.asarray((np.diff(self.recall, prepend=0) * self.precision).sum(-1))

    def score(self, name: str) -> np.ndarray:
        """At each threshold: "f1", "balanced_accuracy" or "accuracy". For one set of weights."""
        positives, negatives = self.hits[-1], self.false_alarms[-1]
        if name == "f1":
            return np.asarray(2 * self.hits / (self.hits + self.false_alarms + positives))
        if name == "balanced_accuracy":
            return (1 + self.recall - self.false_alarm_rate) / 2
        return np.asarray((self.hits + negatives - self.false_alarms) / (positives + negatives))


def _mean(values: np.ndarray, W: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ki,i->k", W, values) / W.sum(axis=1))


def _mean_of_defined(values: list[np.ndarray]) -> np.ndarray:
    return np.asarray(np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0))


def _of_classes(of: Predictions, W: np.ndarray) -> dict[str, np.ndarray]:
    """With more than two classes, precision, recall and ROC AUC are means over the classes."""
    classes = np.unique(of.truth).tolist()
    chosen = classes if of.positive is None else [of.positive]
    right = of.truth == of.predicted

    def share_right(among: np.ndarray) -> np.ndarray:
        return _mean(right[among], W[:, among])

    recalls = {code: share_right(of.truth == code) for code in {*classes, *chosen}}
    found = {
        "accuracy": _mean(right, W),
        "balanced_accuracy": _mean_of_defined([recalls[k] for k in classes]),
    }
    precisions = np.nan_to_num([share_right(of.predicted == code) for code in chosen])
    recall = np.array([recalls[code] for code in chosen])
    f1 = np.where(precisions + recall == 0, 0, 2 * precisions * recall / (precisions + recall))
    found |= {
        "precision": precisions.mean(axis=0),
        "recall": _mean_of_defined(list(recall)),
        "f1": _mean_of_defined(list(f1)),
    }
    if of.chances is not None:
        known = np.flatnonzero(of.truth >= 0)
        own = of.chances[known, of.truth[known].astype(np.intp)]
        curves = (Curve.of(1.0 * (of.truth == k), of.chances[:, int(k)], W) for k in chosen if k >= 0)
        areas = [(curve.roc_auc(), curve.average_precision()) for curve in curves]
        found["roc_auc"], found["average_precision"] = (
            _mean_of_defined(list(each)) for each in zip(*areas, strict=True)
        )
        found["log_loss"] = _mean(-np.log(np.maximum(own, LEAST_CHANCE)), W[:, known])
    return found


@np.errstate(divide="ignore", invalid="ignore")
def _scores(of: Predictions, W: np.ndarray) -> dict[str, np.ndarray]:
    """Under each row of weights in W."""
    if of.task == "novelty":
        return {"share_novel": _mean(of.predicted < 0, W)}
    if of.task == "classification":
        return _of_classes(of, W)
    errors = of.predicted - of.truth
    square = _mean(errors**2, W)
    centred = of.truth - np.median(of.truth)
    return {
        "r2": 1 - square / (_mean(centred**2, W) - _mean(centred, W) ** 2),
        "mean_absolute_error": _mean(abs(errors), W),
        "root_mean_squared_error": np.sqrt(square),
    }


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def scores(of: Predictions) -> JsonObject:
    """The task's scores, with accuracy or R² first; None for one that these rows leave undefined."""
    return {name: _plain(values[0]) for name, values in _scores(of, of.weights[None]).items()}


def _standard_error(left_out: np.ndarray) -> float:
    """The jackknife's, from a score with each block left out."""
    is_defined = len(left_out) > 1 and np.isfinite(left_out).all()
    return float(np.sqrt((len(left_out) - 1) * left_out.var())) if is_defined else np.nan


def comparison(of: Predictions, trivial: Predictions, clusters: np.ndarray) -> JsonObject:
    """Rows with the same key in `clusters`, or with near keys, may depend on each other."""
    distinct, ranks = np.unique(clusters, return_inverse=True)
    count = min(BLOCKS, len(distinct))
    # The first row of W has all the weights, and each of the others lacks one block.
    W = of.weights * (ranks * count // len(distinct) != np.arange(-1, count)[:, None])
    own, baseline = _scores(of, W), {} if of.task == "novelty" else _scores(trivial, W)
    return {
        "rows": len(of.truth),
        "scores": {name: _plain(values[0]) for name, values in own.items()},
        "errors": {name: _plain(_standard_error(values[1:])) for name, values in own.items()},
        "baseline": {name: _plain(values[0]) for name, values in baseline.items()},
        "beats_baseline": not baseline or _is_better(own, baseline),
    }


@np.errstate(invalid="ignore")
def _is_better(own: dict[str, np.ndarray], baseline: dict[str, np.ndarray]) -> bool | None:
    """Whether the gain is more than luck. For classes, a gain in the order of the rows is enough.

    None if the rows cannot tell, since they all have one class or value.
    """
    if not all(np.isfinite(own[name][0]) for name in ("r2", "roc_auc") if name in own):
        return None
    if "r2" in own:  # Where the mean has moved, R² must also be above 0.
        gains = [own["r2"] - np.maximum(baseline["r2"], 0)]
    else:
        gains = [own[name] - baseline[name] for name in ("roc_auc", "accuracy") if name in own]
    return any(gain[0] > CLEAR * np.nan_to_num(_standard_error(gain[1:])) for gain in gains)


def trivial_predictions(of: Predictions, y: np.ndarray, weights: np.ndarray) -> Predictions:
    """For the same rows: the mean of y, or its commonest class, with the classes' shares as their chances."""
    if of.task != "classification":
        return of._replace(predicted=np.full(len(of.truth), np.average(y, weights=weights)))
    totals = np.bincount(y.astype(np.intp), weights, 0 if of.chances is None else of.chances.shape[1])
    chances = None if of.chances is None else np.broadcast_to(totals / totals.sum(), of.chances.shape)
    return of._replace(predicted=np.full(len(of.truth), totals.argmax()), chances=chances)
