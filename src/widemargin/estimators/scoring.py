"""Scores a search's held-out predictions with any of scikit-learn's scorers."""

import inspect
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from widemargin.multiclass import one_vs_rest
from widemargin.tuning.fold import HeldOut
from widemargin.tuning.study import Point


class Judge:
    """`X` and `weights` are as the user gave them. `y` holds the targets, or positions in `classes`."""

    def __init__(
        self, search: Any, X: Any, y: np.ndarray, classes: np.ndarray | None, weights: Any, splits: list[Any]
    ) -> None:
        self.search, self.X, self.y, self.classes = clone(search), X, y, classes
        self.weights, self.splits = weights, splits
        self.labels = y if classes is None else classes[y]
        self.template = search._estimator()
        is_usual = search.scoring in (None, "r2" if classes is None else "accuracy")
        self.scorer = None if is_usual else get_scorer(search.scoring)

    def __call__(self, point: Point, number: int, held_out: HeldOut) -> float:
        replay, test = Replay(self, point, number, held_out), held_out.fold.test
        weights = None if self.weights is None else self.weights[test]
        if self.scorer is not None:
            extra = {} if weights is None or not self._takes_weights else {"sample_weight": weights}
            return float(self.scorer(replay, replay.X, self.labels[test], **extra))
        # scikit-learn's checks of the arguments would take longer than a small fit.
        y, weights = self.y[test], np.ones(len(test)) if weights is None else weights
        with np.errstate(all="ignore"):
            if self.classes is not None:
                return float(weights @ (replay.codes() == y) / weights.sum())
            errors = weights @ (y - held_out.values()[:, 0]) ** 2
            spread = weights @ (y - weights @ y / weights.sum()) ** 2
            return float(np.nan if len(y) < 2 else 1 - errors / spread if spread else errors == 0)

    @cached_property
    def _takes_weights(self) -> bool:
        function: Any = getattr(self.scorer, "_score_func", self.scorer)
        return "sample_weight" in inspect.signature(function).parameters


class Replay:
    """Stands in for a fold's estimator. Asked for more than its test rows' values, it fits the real one."""

    def __init__(self, judge: Judge, point: Point, number: int, held_out: HeldOut) -> None:
        self.judge, self.point, self.number, self.held_out = judge, point, number, held_out

    @cached_property
    def X(self) -> Any:
        return self._rows(self.held_out.fold.test)

    def _rows(self, rows: np.ndarray) -> Any:
        X = _safe_indexing(self.judge.X, rows)
        is_square = self.judge.template.kernel == "precomputed"
        return np.asarray(X)[:, self.judge.splits[self.number][0]] if is_square else X

    @cached_property
    def real(self) -> Any:
        judge, train = self.judge, self.judge.splits[self.number][0]
        weights = None if judge.weights is None else judge.weights[train]
        estimator = judge.search._estimator(self.point).set_params(n_jobs=1)
        return estimator.fit(self._rows(train), judge.labels[train], weights)

    def __sklearn_tags__(self) -> Any:
        return self.judge.template.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and is_classifier(self.judge.template):
            return self.judge.classes[self.held_out.fold.classes]  # type: ignore[index]
        if name.startswith("_") or not (name.endswith("_") or hasattr(self.judge.template, name)):
            raise AttributeError(name)
        return getattr(self.real, name)

    def codes(self) -> np.ndarray:
        """The predicted classes, as positions among all of them."""
        classes = self.held_out.fold.classes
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
        return (
            values if self.judge.template.decision_function_shape == "ovo" else one_vs_rest(values, classes)
        )
