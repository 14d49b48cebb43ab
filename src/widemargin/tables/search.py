"""Choosing C and γ by cross-validation, on a sample of the rows."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.estimators.classifiers import SVC
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.tuned import SVCCV, SVRCV
from widemargin.gram.matrix import Matrix
from widemargin.tables import splits
from widemargin.tables.decisions import THRESHOLD_SCORES
from widemargin.tables.holdout import FOLDS
from widemargin.tables.preparation import Preparation
from widemargin.tables.scores import Curve, Predictions, scores
from widemargin.tables.wording import JsonObject

MOST_TUNING_ROWS = 5000
ROWS_OF_EACH_CLASS = 20
NEAR_TIE = 0.02  # Of the best trial's error.
SCORINGS = {
    "classification": ("roc_auc", "average_precision", "log_loss", *THRESHOLD_SCORES),
    "regression": ("r2", "mean_absolute_error", "root_mean_squared_error"),
    "novelty": (),
}
LOSSES = ("log_loss", "mean_absolute_error", "root_mean_squared_error")  # A search maximises their negatives.

Point = dict[str, float]  # Values of the parameters that are tuned, by name.


class Rows(NamedTuple):
    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    subjects: np.ndarray

    def only(self, rows: np.ndarray) -> "Rows":
        return Rows(*(values[rows] for values in self))


def all_chances(svc: SVC, X: Matrix, classes: int) -> np.ndarray:
    """Also of the classes that its training rows lacked. By Laplace's rule, each has about one row's."""
    chances = np.full((X.shape[0], classes), 1 / (svc.shape_fit_[0] + classes))
    chances[:, svc.classes_] = svc.predict_proba(X)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def class_scorer(
    metric: str, classes: int, positive: int | None, class_weights: np.ndarray
) -> Callable[..., float]:
    """With two classes a threshold is chosen later, so a score that needs one gets the best there is."""

    @np.errstate(divide="ignore", invalid="ignore")
    def score(svc: SVC, X: Matrix, y: np.ndarray, sample_weight: np.ndarray) -> float:
        weights = sample_weight * class_weights[y]
        if positive is not None and metric != "log_loss":
            curve = Curve.of(1.0 * (y == positive), (2 * positive - 1) * svc.decision_function(X), weights)
            value = curve.score(metric).max() if metric in THRESHOLD_SCORES else getattr(curve, metric)()
        else:
            chances = None if metric in THRESHOLD_SCORES else all_chances(svc, X, classes)
            predictions = Predictions("classification", y, svc.predict(X), weights, chances, positive)
            value = scores(predictions)[metric]
        sign = -1 if metric in LOSSES else 1
        return sign * float(np.nan_to_num(value or 0.0))  # A fold may lack a class.

    return score


def searched(
    rows: Rows,
    preparation: Preparation,
    settings: dict[str, Any],
    candidates: dict[str, Any],
    metric: str,
    scorer: Callable[..., float] | None,
    rng: np.random.Generator,
) -> tuple[Point, JsonObject]:
    """The best point, and the record of the search. Classes need a `scorer`."""
    sampled = splits.sample(rows.y, MOST_TUNING_ROWS, rng, each_class=ROWS_OF_EACH_CLASS * bool(scorer))
    X, y, weights, subjects = rows.only(sampled)
    folds = splits.folds(y, min(FOLDS, len(y) // 2), rng, subjects)
    folds = [(train, test) for train, test in folds if len(train) and (not scorer or np.ptp(y[train]))]
    tuning = {"rows": len(y), "metric": metric, "complete": True, "trials": []}
    if not folds:
        return {}, tuning
    scoring = scorer or "neg_" * (metric in LOSSES) + metric
    search = (SVCCV if scorer else SVRCV)(**settings, **candidates, cv=folds, scoring=scoring, refit=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No point was scored")
        search.fit(preparation.embedded(X), y, weights)
    if search.stopped_by_ == "interrupt":
        raise KeyboardInterrupt
    tuning["complete"] = search.stopped_by_ is None
    if np.isnan(search.best_score_):  # Time ran out.
        return {}, tuning
    results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    trials = [point | {"score": float(score)} for point, score in results if np.isfinite(score)]
    chosen = search.best_params_ if len(y) == len(rows.y) else _cheapest_of_the_best(trials, metric)
    return chosen, tuning | {"trials": trials}


def _cheapest_of_the_best(trials: list[Point], metric: str) -> Point:
    """Of the trials that nearly tie on a sample, the one with the lowest C, which fits all rows soonest."""
    best = max(trial["score"] for trial in trials)
    error = (metric not in LOSSES) - best
    close = [trial for trial in trials if trial["score"] >= best - NEAR_TIE * abs(error)]
    cheapest = min(close, key=lambda trial: (trial["C"], -trial["score"]))
    return {name: value for name, value in cheapest.items() if name != "score"}


def novelty_gamma(X: Matrix, settings: dict[str, Any], rng: np.random.Generator) -> float:
    """Widen the kernel until new rows are called novel little more often than ν promises."""
    X = X[splits.sample(np.zeros(X.shape[0]), MOST_TUNING_ROWS, rng)]
    folds = splits.folds(np.zeros(X.shape[0]), FOLDS, rng)
    svm = OneClassSVM(**settings).fit(X)
    for gamma in 0.5 ** np.arange(4) * (svm.gamma_ or 1.0):
        svm.set_params(gamma=gamma)
        novel = sum(np.sum(svm.fit(X[train]).predict(X[test]) < 0) for train, test in folds)
        if novel <= 1.5 * svm.nu * X.shape[0]:
            break
    return float(gamma)
