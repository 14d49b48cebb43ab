"""What SVCCV and SVRCV share: the splits, the search and the final fit."""

import warnings
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, indexable

from widemargin.dual import Reason
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.parameters import RULES, check_parameters
from widemargin.estimators.scoring import Judge
from widemargin.gram.matrix import row_count
from widemargin.kernels import Kernel
from widemargin.model import AnyKernel
from widemargin.training import TrainingSet
from widemargin.tuning import scales
from widemargin.tuning.climb import Axis, Climb
from widemargin.tuning.fold import Fold
from widemargin.tuning.search import Search, ranks
from widemargin.tuning.study import Gamma, Point, Study

# With a count for a list, the values span these powers of two, times the data's own scale.
SPANS = {"C": (-3, 11), "gamma": (-7, 5), "epsilon": (-3, 3)}


class BaseSearch(BaseEstimator, ABC):
    _plain: ClassVar[Any]  # The estimator that is tuned.
    kernel: Any
    cv: Any
    scoring: Any
    refit: bool
    max_time: float | None

    @abstractmethod
    def _targets(self, y: Any, rows: int) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes and each row's position among them, or None and the targets."""

    @abstractmethod
    def _fold(self, X: Any, y: np.ndarray, classes: Any, weights: np.ndarray, test: np.ndarray) -> Fold: ...

    @property
    def _has_gamma(self) -> bool:
        if isinstance(self.kernel, str):
            return self.kernel not in ("linear", "precomputed")
        return isinstance(self.kernel, Kernel) and hasattr(self.kernel, "gamma")

    @staticmethod
    def _parameters(point: Point) -> dict[str, Any]:
        return {name: value for name, value in sorted(point._asdict().items()) if value is not None}

    def _estimator(self, point: Point | None = None) -> Any:
        """The plain estimator at this point."""
        estimator = self._plain()
        shared = vars(estimator).keys() & vars(self).keys() - {"max_time", "verbose"}
        vars(estimator).update({name: getattr(self, name) for name in shared})
        if point is not None:
            vars(estimator).update(self._parameters(point))
            if isinstance(self.kernel, Kernel) and point.gamma is not None:
                estimator.kernel = copy(self.kernel)
                estimator.kernel.gamma = point.gamma
        return estimator

    def _kernel(self, gamma: Gamma, data: TrainingSet) -> AnyKernel:
        return self._estimator(Point(1.0, gamma))._kernel_for(data)  # type: ignore[no-any-return]

    def _axis(self, name: str, start: float) -> Axis:
        given = getattr(self, name + "s")
        if given is None:
            return Axis([start], is_free=True)
        if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
            powers = np.linspace(*SPANS[name], int(given)) if given != 1 else np.zeros(1)
            return Axis((start * 2**powers).tolist())
        holds, words = RULES["epsilon" if name == "gamma" and isinstance(self.kernel, Kernel) else name]
        values = list(given) if np.iterable(given) and not isinstance(given, str) else []
        if not (values and all(map(holds, values))):
            raise ValueError(
                f"The '{name}s' parameter of {type(self).__name__} must be None, a count above 0, or a list "
                f"in which each is {words}. Got {given!r} instead."
            )
        return Axis([value.item() if isinstance(value, np.generic) else value for value in values])

    def _axes(self, data: TrainingSet) -> tuple[Axis, Axis, Axis]:
        gamma = epsilon = Axis([None])
        if self._has_gamma:
            gamma = self._axis("gamma", scales.typical_gamma(self._kernel(1.0, data), data))  # type: ignore[arg-type]
        elif getattr(self, "gammas", None) is not None:
            raise ValueError(f"gammas is given, but the kernel {self.kernel!r} has no gamma.")
        kernel = self._kernel(gamma.values[len(gamma.values) // 2], data)
        C = scales.typical_c(kernel, data, self._estimator()._options())
        if not is_classifier(self):
            spread = scales.target_spread(data)
            C, epsilon = C * spread, self._axis("epsilon", spread / 8)
        return self._axis("C", C), gamma, epsilon

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and fit the best point on all rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Weighs the rows in the fits, and in the scores if the scorer takes weights.
        groups : array of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.
        """
        check_parameters(self)
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be None, one scorer's name or a callable. Got {self.scoring!r}.")
        plain = self._estimator()
        rows = plain._rows(X, self.kernel, reset=True)
        classes, targets = self._targets(y, row_count(rows))
        weights, labels = (
            checked_weights(sample_weight, len(targets)),
            targets if classes is None else classes[targets],
        )
        everyone = np.arange(len(targets))
        whole = self._fold(rows, targets, classes, weights, everyone)
        unnamed = copy(self)  # The folds have no column names, so their kernel chooses by position.
        if isinstance(self.kernel, Kernel):
            unnamed.kernel = plain._kernel_for(whole.data)
        axes = unnamed._axes(whole.data)
        splitter = check_cv(self.cv, labels, classifier=classes is not None)
        splits = [(everyone[train], everyone[test]) for train, test in splitter.split(rows, labels, groups)]
        if not splits:
            raise ValueError("cv gave no splits. A generator gives its splits only once: pass a list.")
        folds = []
        for number, (train, test) in enumerate(splits):
            try:
                folds.append(
                    self._fold(
                        rows, targets, classes, weights * np.bincount(train, minlength=len(weights)), test
                    )
                )
            except ValueError as error:
                raise ValueError(f"The training rows of split {number} cannot be fitted: {error}") from None
        judge = Judge(
            unnamed, indexable(X)[0], targets, classes, None if sample_weight is None else weights, splits
        )
        options = replace(plain._options(), max_time=self.max_time, verbose=self.verbose)  # type: ignore[attr-defined]
        search = Search(
            Study(
                folds,
                judge.search._kernel,
                judge,
                options,
                getattr(self, "loss", "hinge"),
                callable(self.scoring),
            )
        )
        if any(axis.is_free for axis in axes):
            stopped_by = search.follow(Climb(*axes))
            points = sorted(
                search.scored(),
                key=lambda p: [v if a.is_free else a.values.index(v) for v, a in zip(p, axes, strict=True)],
            )
        else:
            grid = [
                Point(C, gamma, epsilon)
                for C, epsilon, gamma in product(*(axes[k].values for k in (0, 2, 1)))
            ]
            stopped_by = search.follow(lambda search: search.evaluate(grid))
            scored = set(search.scored())
            points = [point for point in grid if point in scored]
        if not points:
            raise TimeoutError(
                f"No point was scored on every fold within max_time={self.max_time:g} seconds."
            )
        results = self._results(search, points)
        best = int(results["rank_test_score"].argmin())
        if short := int((search.table(points, "reason") != Reason.OPTIMAL).sum()):
            warnings.warn(
                f"{short} of the search's fits stopped short of the optimum.",
                ConvergenceWarning,
                stacklevel=2,
            )
        fitted = {
            "cv_results_": results,
            "best_index_": best,
            "best_params_": results["params"][best],
            "best_score_": float(results["mean_test_score"][best]),
            "n_splits_": len(splits),
            "stopped_by_": stopped_by,
        }
        fitted |= {name: value for name, value in vars(plain).items() if name.endswith("_in_")}
        if classes is not None:
            fitted["classes_"] = classes[whole.classes]
        if self.refit:
            fitted["best_estimator_"] = self._estimator(points[best]).fit(X, labels, sample_weight)
        self.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")} | fitted
        return self

    def _results(self, search: Search, points: list[Point]) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name in "fit_time", "score_time":
            times = search.table(points, name)
            results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
        parameters = [self._parameters(point) for point in points]
        for name in parameters[0]:
            values = [own[name] for own in parameters]
            has_words = any(isinstance(value, str) for value in values)
            results[f"param_{name}"] = np.ma.array(values, object if has_words else None, mask=False)
        scores = search.table(points, "score")
        results["params"] = parameters
        results |= {f"split{number}_test_score": own.copy() for number, own in enumerate(scores.T)}
        return results | {
            "mean_test_score": scores.mean(axis=1),
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks(scores.mean(axis=1)).astype(np.int32),
        }

    @property
    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            check_is_fitted(self)
            raise NotFittedError("With refit=False there is no model to predict with, only best_params_.")
        return vars(self)["best_estimator_"]

    def predict(self, X: Any) -> np.ndarray:
        """The best estimator's prediction for each row."""
        return self._best.predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._estimator().__sklearn_tags__().input_tags
        return tags
