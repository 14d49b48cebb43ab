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
from widemargin.kernels import Kernel
from widemargin.model.multiclass import one_vs_rest
from widemargin.runtime.caching import cached_property
from widemargin.tuning.grams import with_gamma
from widemargin.tuning.held_out import HeldOut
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
    classes: np.ndarray | None
    weights: np.ndarray | None

    def __post_init__(self) -> None:
        self.labels = self.y if self.classes is None else self.classes[self.y]
        is_usual = self.scoring in (None, "r2" if self.classes is None else "accuracy")
        self.metric = None if is_usual else get_scorer(self.scoring)
        function = getattr(self.metric, "_score_func", self.metric)
        self.weighs_scores = self.weights is not None
        if self.weighs_scores and function and "sample_weight" not in inspect.signature(function).parameters:
            self.weighs_scores = False
            warnings.warn(
                f"{self.scoring!r} takes no sample_weight, so only the fits are weighted.", stacklevel=4
            )

    def __call__(self, point: Point, held_out: HeldOut) -> float:
        model = FoldModel(self, point, held_out)
        test = held_out.fold.test
        weights = np.ones(len(test)) if self.weights is None else self.weights[test]
        if self.metric is not None:
            extra = {"sample_weight": weights} if self.weighs_scores else {}
            return float(self.metric(model, model.X, self.labels[test], **extra))
        # Accuracy or R². scikit-learn's checks of their arguments take longer than a small fit.
        y = self.y[test]
        with np.errstate(all="ignore"):
            if self.classes is not None:
                return float((weights * (model.codes() == y)).sum() / weights.sum())
            residual = (weights * (y - held_out.values()[:, 0]) ** 2).sum()
            total = (weights * (y - (weights * y).sum() / weights.sum()) ** 2).sum()
            if len(y) < 2:
                return np.nan
            return float(1 - residual / total if total else residual == 0)


class FoldModel:
    """The estimator that a scorer is given.

    It answers for the fold's test rows from the search's own solution. For anything else it fits a real one.
    """

    def __init__(self, scorer: FoldScorer, point: Point, held_out: HeldOut) -> None:
        self.scorer = scorer
        self.point = point
        self.held_out = held_out
        self.fold = held_out.fold

    @cached_property
    def X(self) -> Samples:
        return self._rows(self.fold.test)

    def _rows(self, rows: np.ndarray) -> Samples:
        X = _safe_indexing(self.scorer.X, rows)
        return np.asarray(X)[:, self.fold.train] if self.scorer.estimator.kernel == "precomputed" else X

    @cached_property
    def real(self) -> BaseEstimator:
        if isinstance(self.held_out, LeftOut):
            raise ValueError(
                "With cv='loo' a scorer can use only predict and decision_function, on the rows that it is "
                "given. For any other, use cv=LeaveOneOut() or folds."
            )
        scorer = self.scorer
        train = self.fold.train
        estimator = estimator_at(scorer.estimator, self.point).set_params(n_jobs=self.held_out.options.n_jobs)
        weights = None if scorer.weights is None else scorer.weights[train]
        return estimator.fit(self._rows(train), scorer.labels[train], weights)

    def __sklearn_tags__(self) -> Tags:
        return self.scorer.estimator.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and self.scorer.classes is not None:
            return self.scorer.classes[self.fold.classes]
        if name.startswith("_") or not (name.endswith("_") or hasattr(self.scorer.estimator, name)):
            raise AttributeError(f"{type(self.scorer.estimator).__name__} has no attribute {name!r}")
        return getattr(self.real, name)

    def codes(self) -> np.ndarray:
        """The predicted classes, as positions among all of them."""
        classes = self.fold.classes
        assert classes is not None
        if self.scorer.estimator.break_ties and len(classes) > 2:
            return classes[one_vs_rest(self.held_out.values(), len(classes)).argmax(axis=1)]
        return classes[self.held_out.winners()]

    def predict(self, X: Samples) -> np.ndarray:
        if X is not self.X:
            return self.real.predict(X)
        classes = self.scorer.classes
        return self.held_out.values()[:, 0] if classes is None else classes[self.codes()]

    def decision_function(self, X: Samples) -> np.ndarray:
        if X is not self.X or self.scorer.classes is None:
            return self.real.decision_function(X)
        values = self.held_out.values()
        classes = len(self.classes_)
        if classes == 2:
            return -values[:, 0]
        is_by_pair = self.scorer.estimator.decision_function_shape == "ovo"
        return values if is_by_pair else one_vs_rest(values, classes)
