"""Scores a search's held-out predictions with any of scikit-learn's scorers."""

import inspect
import warnings
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from widemargin.kernels import Kernel
from widemargin.model.multiclass import one_vs_rest
from widemargin.runtime.caching import cached_property
from widemargin.tuning.grams import with_gamma
from widemargin.tuning.held_out import HeldOut
from widemargin.tuning.leave_one_out import LeftOut
from widemargin.tuning.study import Point


def estimator_at(template: Any, point: Point) -> Any:
    estimator, parameters = copy(template), point.parameters()
    if isinstance(template.kernel, Kernel):
        estimator.kernel = with_gamma(template.kernel, parameters.pop("gamma", None))
    vars(estimator).update(parameters)
    return estimator


@dataclass
class Judge:
    template: Any  # The plain estimator, unfitted.
    scoring: Any
    X: Any  # As the user gave it.
    y: np.ndarray  # The targets, or positions in `classes`.
    classes: np.ndarray | None
    weights: np.ndarray | None

    def __post_init__(self) -> None:
        self.labels = self.y if self.classes is None else self.classes[self.y]
        is_usual = self.scoring in (None, "r2" if self.classes is None else "accuracy")
        self.scorer: Any = None if is_usual else get_scorer(self.scoring)
        function = getattr(self.scorer, "_score_func", self.scorer)
        self.weighs_scores = self.weights is not None
        if self.weighs_scores and function and "sample_weight" not in inspect.signature(function).parameters:
            self.weighs_scores = False
            warnings.warn(
                f"{self.scoring!r} takes no sample_weight, so only the fits are weighted.", stacklevel=4
            )

    def __call__(self, point: Point, held_out: HeldOut) -> float:
        replay, test = Replay(self, point, held_out), held_out.fold.test
        weights = np.ones(len(test)) if self.weights is None else self.weights[test]
        if self.scorer is not None:
            extra = {"sample_weight": weights} if self.weighs_scores else {}
            return float(self.scorer(replay, replay.X, self.labels[test], **extra))
        # Accuracy or R². scikit-learn's checks of their arguments take longer than a small fit.
        y = self.y[test]
        with np.errstate(all="ignore"):
            if self.classes is not None:
                return float((weights * (replay.codes() == y)).sum() / weights.sum())
            errors = (weights * (y - held_out.values()[:, 0]) ** 2).sum()
            spread = (weights * (y - (weights * y).sum() / weights.sum()) ** 2).sum()
            return float(np.nan if len(y) < 2 else 1 - errors / spread if spread else errors == 0)


class Replay:
    """Stands in for a fold's estimator. Asked for more than its test rows' values, it fits the real one."""

    def __init__(self, judge: Judge, point: Point, held_out: HeldOut) -> None:
        self.judge, self.point, self.held_out, self.fold = judge, point, held_out, held_out.fold

    @cached_property
    def X(self) -> Any:
        return self._rows(self.fold.test)

    def _rows(self, rows: np.ndarray) -> Any:
        X = _safe_indexing(self.judge.X, rows)
        return np.asarray(X)[:, self.fold.train] if self.judge.template.kernel == "precomputed" else X

    @cached_property
    def real(self) -> Any:
        if isinstance(self.held_out, LeftOut):
            raise ValueError(
                "With cv='loo' a scorer can use only predict and decision_function, on the rows that it is "
                "given. For any other, use cv=LeaveOneOut() or folds."
            )
        judge, train = self.judge, self.fold.train
        estimator = estimator_at(judge.template, self.point).set_params(n_jobs=self.held_out.options.n_jobs)
        weights = None if judge.weights is None else judge.weights[train]
        return estimator.fit(self._rows(train), judge.labels[train], weights)

    def __sklearn_tags__(self) -> Any:
        return self.judge.template.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and self.judge.classes is not None:
            return self.judge.classes[self.fold.classes]
        if name.startswith("_") or not (name.endswith("_") or hasattr(self.judge.template, name)):
            raise AttributeError(f"{type(self.judge.template).__name__} has no attribute {name!r}")
        return getattr(self.real, name)

    def codes(self) -> np.ndarray:
        """The predicted classes, as positions among all of them."""
        classes = self.fold.classes
        assert classes is not None
        if self.judge.template.break_ties and len(classes) > 2:
            return classes[one_vs_rest(self.held_out.values(), len(classes)).argmax(axis=1)]
        return classes[self.held_out.winners()]

    def predict(self, X: Any) -> np.ndarray:
        if X is not self.X:
            return self.real.predict(X)
        classes = self.judge.classes
        return self.held_out.values()[:, 0] if classes is None else classes[self.codes()]

    def decision_function(self, X: Any) -> np.ndarray:
        if X is not self.X or self.judge.classes is None:
            return self.real.decision_function(X)
        values, classes = self.held_out.values(), len(self.classes_)
        if classes == 2:
            return -values[:, 0]
        is_by_pair = self.judge.template.decision_function_shape == "ovo"
        return values if is_by_pair else one_vs_rest(values, classes)
