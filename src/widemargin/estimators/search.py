"""What SVCCV and SVRCV share: the splits, the search and the final fit."""

import warnings
from collections.abc import Iterator
from copy import copy
from itertools import product
from numbers import Integral
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, indexable

from widemargin.backends import backend_for, moved, on_host
from widemargin.estimators.aliases import Candidates, Samples, Scoring, Splits
from widemargin.estimators.columns import recorded_columns
from widemargin.estimators.constructors import KernelParameters
from widemargin.estimators.inputs import checked_weights, checked_y
from widemargin.estimators.on_cluster import computed, is_on_cluster, partitioned
from widemargin.estimators.parameters import NOT_NEGATIVE, RULES, Rule, check_parameters
from widemargin.estimators.preparation import gamma_for, kernel_for, options_of, prepared, rows_for
from widemargin.estimators.scoring import FoldScorer, estimator_at
from widemargin.estimators.search_results import cv_results, report_failures
from widemargin.gram.matrix import row_count
from widemargin.training.problems import Problems
from widemargin.tuning.axes import Axis, typical_c, typical_gamma, typical_target
from widemargin.tuning.fold import Fold, FoldPredictions
from widemargin.tuning.grams import Grams, gamma_name
from widemargin.tuning.hill_climb import HillClimb
from widemargin.tuning.leave_one_out import LeftOut
from widemargin.tuning.search import Search
from widemargin.tuning.study import Point, Result, Study

# With a count in place of a list, the values span these powers of two, times the data's own scale.
SPANS = {"Cs": (-3, 11), "gammas": (-7, 5), "epsilons": (-3, 3)}
MOST_SPLIT_ROWS = 50_000_000  # Splits times rows. Each takes about 100 bytes.
FIRST_EPSILON = 1 / 8  # As a share of the targets' standard deviation.

Axes = tuple[Axis, Axis, Axis]  # Of C, γ and ε.


class DataSummary(NamedTuple):
    """What `fit` needs from the rows, which may be on a cluster."""

    axes: Axes
    y: np.ndarray  # Checked, for the final fit.
    attributes: dict[str, object]  # `classes_`, and the record of the columns.


class BaseSearch(KernelParameters, BaseEstimator):
    _ESTIMATOR: ClassVar[type[BaseEstimator]]  # The class that is tuned.
    _C_RULE: ClassVar[Rule] = RULES["C"]
    Cs: Candidates = None
    gammas: Candidates = None
    cv: Splits = None
    scoring: Scoring = None
    refit: bool = True

    def _base_estimator(self) -> BaseEstimator:
        """An unfitted SVC or SVR, with every parameter that is not searched."""
        estimator = self._ESTIMATOR()
        shared = vars(estimator).keys() & vars(self).keys() - {"max_time", "verbose"}
        vars(estimator).update({name: getattr(self, name) for name in shared})
        return estimator

    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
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
        estimator = self._base_estimator()
        if is_on_cluster(X):
            search, summary = self._search_on_cluster(X, y, sample_weight, groups)
        else:
            X = computed(X)
            study, summary = self._study(X, computed(y), sample_weight, groups)
            search = Search(study, study.outline())
            del study
        points, stopped_by = _searched(search, summary.axes)
        if points:
            report_failures(search, points)
        else:
            points = [Point(*(axis.middle for axis in summary.axes))]
            search.results[points[0]] = dict.fromkeys(search.folds, Result())
            estimator.max_time = self.max_time
            guess = points[0].parameters()
            message = f"No point was scored within max_time, so best_params_ is a guess: {guess}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

        results = cv_results(search, points)
        best = int(results["rank_test_score"].argmin())
        fitted = summary.attributes | {
            "cv_results_": results,
            "n_splits_": len(search.folds),
            "stopped_by_": stopped_by,
            "best_index_": best,
            "best_params_": points[best].parameters(),
            "best_score_": float(results["mean_test_score"][best]),
        }
        del search  # A shared matrix may be as large as the cache that the last fit needs.
        if self.refit:
            fitted["best_estimator_"] = estimator_at(estimator, points[best]).fit(X, summary.y, sample_weight)
        self.__dict__ = self._unfitted_state() | fitted
        return self

    def _unfitted_state(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_")}

    def _search_on_cluster(self, X: Samples, *columns: ArrayLike | None) -> tuple[Search, DataSummary]:
        """The study is made on a worker, and stays on the cluster."""
        from widemargin.backends.dask.tasks import search_of

        rows, *local = partitioned(self._base_estimator(), X, *columns)
        sent = copy(self)  # Not `clone`, which would use up or refuse a generator of splits.
        sent.__dict__ = self._unfitted_state()
        sent.cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv
        return search_of(rows, sent._study_on_worker, getattr(X, "columns", None), *local)

    def _study_on_worker(
        self, X: Samples, names: ArrayLike | None, *columns: ArrayLike
    ) -> tuple[Study, DataSummary]:
        if names is not None:
            import pandas

            X = pandas.DataFrame(X, columns=names, copy=False)
        return self._study(X, *columns)

    def _study(
        self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[Study, DataSummary]:
        """Check the data, and prepare all that the fits have in common."""
        estimator = self._base_estimator()
        rows = rows_for(estimator, X, self.kernel, reset=True)
        classes, y = checked_y(self, y, row_count(rows))
        weights = checked_weights(sample_weight, len(y))
        score_weights = None if sample_weight is None else weights
        scorer = FoldScorer(estimator, self.scoring, indexable(X)[0], y, classes, score_weights)
        whole = self._fold(rows, scorer, weights, np.arange(len(y)), np.arange(len(y)))
        kernel, _ = kernel_for(estimator, whole.problems.data)
        grams = Grams(kernel, whole.problems.data, options_of(self), backend_for(self.device))
        axes = self._axes(grams)
        is_loo = isinstance(self.cv, str)
        study = Study(
            [whole] if is_loo else self._folds(rows, scorer, weights, groups),
            grams,
            scorer,
            grams.options,
            loss=estimator.loss,
            predictions=LeftOut if is_loo else FoldPredictions,
            reuses_scores=not (is_loo or callable(self.scoring) or getattr(self, "probability", False)),
        )
        attributes = recorded_columns(estimator)
        if len(classes):
            attributes["classes_"] = classes[whole.classes]
        return study, DataSummary(axes, scorer.labels, attributes)

    def _fold(
        self, X: Samples, scorer: FoldScorer, weights: np.ndarray, train: np.ndarray, test: np.ndarray
    ) -> Fold:
        """`weights` are 0 outside the training rows."""
        rows = prepared(self, X, scorer.classes, scorer.y, weights)
        problems = Problems(rows.data, len(rows.classes) > 0, rows.class_weights)
        gammas = {word: gamma_for(self.kernel, word, rows.all_classes) for word in ("scale", "auto")}
        return Fold(problems, np.searchsorted(scorer.classes, rows.classes), gammas, train, test, test)

    def _folds(
        self, X: Samples, scorer: FoldScorer, weights: np.ndarray, groups: ArrayLike | None
    ) -> list[Fold]:
        splitter = check_cv(self.cv, scorer.labels, classifier=is_classifier(self))
        if (splits := splitter.get_n_splits(X, scorer.labels, groups)) * len(weights) > MOST_SPLIT_ROWS:
            raise ValueError(
                f"{splits:,} splits of {len(weights):,} rows pass the limit of {MOST_SPLIT_ROWS:,} rows in "
                "all. Use fewer splits; cv='loo' is leave-one-out with no such limit."
            )
        rows = np.arange(len(weights))
        folds = []
        for number, split in enumerate(splitter.split(X, scorer.labels, groups)):
            try:
                train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in split)
                fold_weights = weights * np.bincount(train, minlength=len(weights))
                if not (fold_weights.any() and len(test)):
                    raise ValueError("it has no test row, or no training row with a positive weight.")
                folds.append(self._fold(X, scorer, fold_weights, train, test))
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
            powers = np.linspace(*SPANS[name], int(given))
            return Axis([start] if given == 1 else (start * 2**powers).tolist())
        values = list(given) if np.iterable(given) and not isinstance(given, str) else []
        if not (values and all(map(rule.allows, values))):
            raise ValueError(
                f"The {name!r} parameter of {type(self).__name__} must be None, a count above 0, or a list "
                f"in which each is {rule.words}. Got {given!r} instead."
            )
        return Axis([value.item() if isinstance(value, np.generic) else value for value in values])

    def _axes(self, grams: Grams) -> Axes:
        gamma = epsilon = Axis()
        if gamma_name(grams.kernel):
            rule = RULES["gamma"] if isinstance(self.kernel, str) else NOT_NEGATIVE
            grams.typical_gamma = typical_gamma(grams.kernel, grams.data)
            gamma = self._axis("gammas", rule, grams.typical_gamma)
        elif self.gammas is not None:
            raise ValueError(f"gammas needs a kernel with exactly one gamma, which {self.kernel!r} is not.")
        gram = grams.at(grams.typical_gamma if isinstance(gamma.middle, str) else gamma.middle)
        C = typical_c(gram, grams.data)
        if not is_classifier(self):
            spread = typical_target(grams.data)
            C *= spread
            epsilon = self._axis("epsilons", NOT_NEGATIVE, FIRST_EPSILON * spread)
        return self._axis("Cs", self._C_RULE, C), gamma, epsilon

    @property
    def _best(self) -> BaseEstimator:
        if "best_estimator_" not in vars(self):
            check_is_fitted(self)
            raise NotFittedError("With refit=False there is no model to predict with, only best_params_.")
        best = moved(vars(self)["best_estimator_"], self.device)
        if vars(self).get("feature_names_in_", ()) is None:  # shap clears them, in order to pass arrays.
            best = copy(best)
            best.feature_names_in_ = None
        return best

    @property
    def n_iter_(self) -> int | np.ndarray:
        """The steps that the best estimator took."""
        return self._best.n_iter_

    def predict(self, X: Samples) -> np.ndarray:
        """The best estimator's prediction for each row."""
        return self._best.predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._base_estimator().__sklearn_tags__().input_tags
        return tags


def _searched(search: Search, axes: Axes) -> tuple[list[Point], str | None]:
    """The points that were scored, with the one that wins a tie first, and what stopped the search."""
    if any(axis.is_free for axis in axes):
        stopped_by = search.follow(HillClimb(*axes))
        return sorted(search.scored(), key=Point.complexity), stopped_by
    Cs, gammas, epsilons = (axis.values for axis in axes)
    grid = [Point(C, gamma, epsilon) for C, epsilon, gamma in product(Cs, epsilons, gammas)]
    stopped_by = search.follow(lambda search: search.evaluate(grid))
    scored = set(search.scored())
    return [point for point in grid if point in scored], stopped_by
