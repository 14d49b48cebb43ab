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

from widemargin.backends import backend_for, moved, on_host
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.on_cluster import computed, is_on_cluster, search_on_cluster
from widemargin.estimators.parameters import NOT_NEGATIVE, RULES, Rule, check_parameters
from widemargin.estimators.scoring import Judge, estimator_at
from widemargin.estimators.search_results import cv_results, report_failures
from widemargin.gram.matrix import row_count
from widemargin.training.data import TrainingSet
from widemargin.tuning.axes import Axis, typical_c, typical_gamma, typical_target
from widemargin.tuning.climb import Climb
from widemargin.tuning.fold import Fold
from widemargin.tuning.grams import Grams, gamma_name
from widemargin.tuning.held_out import HeldOut
from widemargin.tuning.leave_one_out import LeftOut
from widemargin.tuning.search import Search
from widemargin.tuning.study import Point, Result, Study

# With a count in place of a list, the values span these powers of two, times the data's own scale.
SPANS = {"Cs": (-3, 11), "gammas": (-7, 5), "epsilons": (-3, 3)}
MOST_SPLIT_ROWS = 50_000_000  # Splits times rows. Each takes about 100 bytes.


class BaseSearch(BaseEstimator, ABC):
    _plain: ClassVar[Any]  # The estimator that is tuned.
    _C_RULE: ClassVar[Rule] = RULES["C"]
    _keep = BaseSVM._keep
    kernel: Any
    gammas: Any
    cv: Any
    scoring: Any
    refit: bool
    device: str
    max_time: float | None
    verbose: bool

    @abstractmethod
    def _targets(self, y: Any, rows: int) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes and each row's position among them, or None and the targets."""

    @abstractmethod
    def _fold(self, X: Any, judge: Judge, weights: np.ndarray, train: np.ndarray, test: np.ndarray) -> Fold:
        """`weights` are 0 outside the training rows."""

    def _template(self) -> Any:
        """The plain estimator, with every parameter that is not searched."""
        estimator = self._plain()
        shared = vars(estimator).keys() & vars(self).keys() - {"max_time", "verbose"}
        vars(estimator).update({name: getattr(self, name) for name in shared})
        return estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit the best point on all the rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Weighs the rows in the fits and in the scores.
        groups : array of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.

        Returns
        -------
        self : object
            The fitted search. Ctrl-C ends the search and keeps the best point so far.
        """
        check_parameters(self)
        X, y, sample_weight, groups = map(on_host, (X, y, sample_weight, groups))
        template = self._template()
        if is_on_cluster(X):
            search, (axes, labels, fitted) = search_on_cluster(self, X, y, sample_weight, groups)
        else:
            X = computed(X)
            study, (axes, labels, fitted) = self._study(X, computed(y), sample_weight, groups)
            search = Search(study, *study.outline())
            del study
        points, stopped_by = _searched(search, axes)
        if points:
            report_failures(search, points)
        else:
            points = [Point(*(axis.values[len(axis.values) // 2] for axis in axes))]
            search.results[points[0]] = dict.fromkeys(search.folds, Result())
            template.max_time = self.max_time
            message = (
                f"No point was scored within max_time, so best_params_ is a guess: {points[0].parameters()}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

        results = cv_results(search, points)
        best = int(results["rank_test_score"].argmin())
        fitted |= {"cv_results_": results, "n_splits_": len(search.folds), "stopped_by_": stopped_by}
        fitted |= {"best_index_": best, "best_params_": points[best].parameters()}
        fitted["best_score_"] = float(results["mean_test_score"][best])
        del search  # A shared matrix may be as large as the cache that the last fit needs.
        if self.refit:
            fitted["best_estimator_"] = estimator_at(template, points[best]).fit(X, labels, sample_weight)
        self.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")} | fitted
        return self

    def _study(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Study, tuple[Any, ...]]:
        """All that needs the rows. With it come the axes, the labels, and what the rows alone decide."""
        template, reader = self._template(), self._template()
        rows = reader._rows(X, self.kernel, reset=True)
        classes, targets = self._targets(y, row_count(rows))
        weights = checked_weights(sample_weight, len(targets))
        judge = Judge(
            template,
            self.scoring,
            indexable(X)[0],
            targets,
            classes,
            None if sample_weight is None else weights,
        )
        whole = self._fold(rows, judge, weights, np.arange(len(targets)), np.arange(len(targets)))
        options = replace(template._options(), max_time=self.max_time, verbose=self.verbose)
        grams = Grams(reader._kernel_for(whole.data), whole.data, options, backend_for(self.device))
        axes, is_loo = self._axes(grams), isinstance(self.cv, str)
        folds = [whole] if is_loo else self._folds(rows, judge, weights, groups)

        reuses_scores = not (is_loo or callable(self.scoring) or getattr(self, "probability", False))
        loss, held_out = getattr(self, "loss", "hinge"), LeftOut if is_loo else HeldOut
        fitted = {name: value for name, value in vars(reader).items() if name.endswith("_in_")}
        if classes is not None:
            fitted["classes_"] = classes[whole.classes]
        study = Study(folds, grams, judge, options, loss, held_out, reuses_scores)
        return study, (axes, judge.labels, fitted)

    def _folds(self, X: Any, judge: Judge, weights: np.ndarray, groups: Any) -> list[Fold]:
        splitter = check_cv(self.cv, judge.labels, classifier=is_classifier(self))
        everyone, folds = np.arange(len(weights)), []
        if (splits := splitter.get_n_splits(X, judge.labels, groups)) * len(weights) > MOST_SPLIT_ROWS:
            raise ValueError(
                f"{splits:,} splits of {len(weights):,} rows pass the limit of {MOST_SPLIT_ROWS:,} rows in "
                "all. Use fewer splits; cv='loo' is leave-one-out with no such limit."
            )
        for number, split in enumerate(splitter.split(X, judge.labels, groups)):
            try:
                train, test = (everyone[np.asarray(part)] if len(part) else everyone[:0] for part in split)
                own = weights * np.bincount(train, minlength=len(weights))
                if not (own.any() and len(test)):
                    raise ValueError("it has no test row, or no training row with a positive weight.")
                folds.append(self._fold(X, judge, own, train, test))
            except (IndexError, ValueError) as error:
                raise ValueError(f"Split {number} of cv cannot be used: {error}") from None
        if not folds:
            raise ValueError("cv gave no splits. A generator gives its splits only once, so pass a list.")
        return folds

    def _axis(self, name: str, rule: Rule, start: float) -> Axis:
        given = getattr(self, name)
        if given is None:
            return Axis([start], is_free=True)
        if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
            return Axis(
                [start] if given == 1 else (start * 2 ** np.linspace(*SPANS[name], int(given))).tolist()
            )
        values = list(given) if np.iterable(given) and not isinstance(given, str) else []
        if not (values and all(map(rule[0], values))):
            raise ValueError(
                f"The {name!r} parameter of {type(self).__name__} must be None, a count above 0, or a list "
                f"in which each is {rule[1]}. Got {given!r} instead."
            )
        return Axis([value.item() if isinstance(value, np.generic) else value for value in values])

    def _axes(self, grams: Grams) -> tuple[Axis, Axis, Axis]:
        """Those of C, γ and ε."""
        data, gamma, epsilon = grams.data, Axis(), Axis()
        if gamma_name(grams.kernel):
            rule = RULES["gamma"] if isinstance(self.kernel, str) else NOT_NEGATIVE
            grams.typical = typical_gamma(grams.kernel, data)
            gamma = self._axis("gammas", rule, grams.typical)
        elif self.gammas is not None:
            raise ValueError(f"gammas needs a kernel with exactly one gamma, which {self.kernel!r} is not.")
        middle = gamma.values[len(gamma.values) // 2]
        C = typical_c(grams.at(grams.typical if isinstance(middle, str) else middle), data)
        if not is_classifier(self):
            spread = typical_target(data)
            C, epsilon = C * spread, self._axis("epsilons", NOT_NEGATIVE, spread / 8)
        return self._axis("Cs", self._C_RULE, C), gamma, epsilon

    def _named_gammas(self, data: TrainingSet) -> dict[str, float]:
        """What each word among `gammas` comes to on these rows."""
        given = self.gammas if np.iterable(self.gammas) else ()
        words, found = [word for word in given if isinstance(word, str) and word in ("scale", "auto")], {}
        for word in words:
            plain = self._template().set_params(gamma=word)
            plain._kernel_for(data)
            found[word] = plain.gamma_
        return found

    @property
    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            check_is_fitted(self)
            raise NotFittedError("With refit=False there is no model to predict with, only best_params_.")
        best = moved(vars(self)["best_estimator_"], self.device)
        if vars(self).get("feature_names_in_", ()) is None:  # shap clears them, in order to pass arrays.
            best = copy(best)
            best.feature_names_in_ = None
        return best

    @property
    def n_iter_(self) -> Any:
        """The steps that the best estimator took."""
        return self._best.n_iter_

    def predict(self, X: Any) -> np.ndarray:
        """The best estimator's prediction for each row."""
        return self._best.predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags


def _searched(search: Search, axes: tuple[Axis, Axis, Axis]) -> tuple[list[Point], str | None]:
    """The points that were scored, with the one that wins a tie first, and what stopped the search."""
    if any(axis.is_free for axis in axes):
        stopped_by = search.follow(Climb(*axes))
        return sorted(search.scored(), key=Point.complexity), stopped_by
    Cs, gammas, epsilons = (axis.values for axis in axes)
    grid = [Point(C, gamma, epsilon) for C, epsilon, gamma in product(Cs, epsilons, gammas)]
    stopped_by, scored = search.follow(lambda search: search.evaluate(grid)), set(search.scored())
    return [point for point in grid if point in scored], stopped_by
