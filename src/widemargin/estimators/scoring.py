"""Scores a search's held-out predictions with any of scikit-learn's scorers."""

import inspect
import warnings
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, _safe_indexing

from widemargin.estimators.aliases import Samples, Scoring
from widemargin.estimators.classifiers import shaped
from widemargin.kernels import Kernel
from widemargin.model.multiclass import one_vs_rest
from widemargin.runtime.caching import cached_property
from widemargin.tuning.fold import FoldPredictions
from widemargin.tuning.grams import with_gamma
from widemargin.tuning.leave_one_out import LeftOut
from widemargin.tuning.study import Point


def estimator_at(estimator: BaseEstimator, point: Point) -> BaseEstimator:
    """A copy of the estimator with the point's C, γ and ε."""
    estimator = copy(estimator)
    parameters = point.parameters()
    if isinstance(estimator.kernel, Kernel) and not isinstance(point.gamma, str):
        estimator.kernel = with_gamma(estimator.kernel, point.gamma)
        parameters.pop("gamma", None)
    vars(estimator).update(parameters)
    return estimator


@dataclass
class FoldScorer:
    """Called with a point and its held-out predictions on one fold, it returns their score."""

    estimator: BaseEstimator  # An unfitted SVC or SVR, with every parameter that is not searched.
    scoring: Scoring
    X: Samples  # As the user gave it.
    y: np.ndarray  # The targets, or positions in `classes`.
    classes: np.ndarray  # Empty in regression.
    weights: np.ndarray | None

    def __post_init__(self) -> None:
        self.labels = self.classes[self.y] if len(self.classes) else self.y
        is_usual = self.scoring in (None, "accuracy" if len(self.classes) else "r2")
        self.metric = None if is_usual else get_scorer(self.scoring)
        function = getattr(self.metric, "_score_func", self.metric)
        self.weighs_scores = self.weights is not None
        if self.weighs_scores and function and "sample_weight" not in inspect.signature(function).parameters:
            self.weighs_scores = False
            warnings.warn(
                f"{self.scoring!r} takes no sample_weight, so only the fits are weighted.", stacklevel=4
            )

    def __call__(self, point: Point, predictions: FoldPredictions) -> float:
        model = FoldModel(self, point, predictions)
        test = predictions.fold.test
        weights = np.ones(len(test)) if self.weights is None else self.weights[test]
        if self.metric is not None:
            extra = {"sample_weight": weights} if self.weighs_scores else {}
            return float(self.metric(model, model.X, self.labels[test], **extra))
        # Accuracy or R². scikit-learn's checks of their arguments take longer than a small fit.
        y = self.y[test]
        with np.errstate(all="ignore"):
            if len(self.classes):
                return float((weights * (model.codes() == y)).sum() / weights.sum())
            residual = (weights * (y - predictions.values()[:, 0]) ** 2).sum()
            total = (weights * (y - (weights * y).sum() / weights.sum()) ** 2).sum()
            if len(y) < 2:
                return np.nan
            return float(1 - residual / total if total else residual == 0)


class FoldModel:
    """The estimator that a scorer is given.

    It answers for the fold's test rows from the search's own solution. For anything else it fits a real one.
    """

    def __init__(self, scorer: FoldScorer, point: Point, predictions: FoldPredictions) -> None:
        self.scorer = scorer
        self.point = point
        self.predictions = predictions
        self.fold = predictions.fold

    @cached_property
    def X(self) -> Samples:
        return self._rows(self.fold.test)

    def _rows(self, rows: np.ndarray) -> Samples:
        X = _safe_indexing(self.scorer.X, rows)
        return np.asarray(X)[:, self.fold.train] if self.scorer.estimator.kernel == "precomputed" else X

    @cached_property
    def real(self) -> BaseEstimator:
        if isinstance(self.predictions, LeftOut):
            raise ValueError(
                "With cv='loo' a scorer can use only predict and decision_function, on the rows that it is "
                "given. For any other, use cv=LeaveOneOut() or folds."
            )
        scorer = self.scorer
        train = self.fold.train
        estimator = estimator_at(scorer.estimator, self.point)
        estimator.n_jobs = self.predictions.job.options.n_jobs
        weights = None if scorer.weights is None else scorer.weights[train]
        return estimator.fit(self._rows(train), scorer.labels[train], weights)

    def __sklearn_tags__(self) -> Tags:
        return self.scorer.estimator.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and len(self.scorer.classes):
            return self.scorer.classes[self.fold.classes]
        if name.startswith("_") or not (name.endswith("_") or hasattr(self.scorer.estimator, name)):
            raise AttributeError(f"{type(self.scorer.estimator).__name__} has no attribute {name!r}")
        return getattr(self.real, name)

    def codes(self) -> np.ndarray:
        """The predicted classes, as positions among all of them."""
        classes = self.fold.classes
        if self.scorer.estimator.break_ties and len(classes) > 2:
            return classes[one_vs_rest(self.predictions.values(), len(classes)).argmax(axis=1)]
        return classes[self.predictions.winners()]

    def predict(self, X: Samples) -> np.ndarray:
        if X is not self.X:
            return self.real.predict(X)
        classes = self.scorer.classes
        return classes[self.codes()] if len(classes) else self.predictions.values()[:, 0]

    def decision_function(self, X: Samples) -> np.ndarray:
        if X is not self.X or not len(self.scorer.classes):
            return self.real.decision_function(X)
        shape = self.scorer.estimator.decision_function_shape
        return shaped(self.predictions.values(), len(self.fold.classes), shape)
