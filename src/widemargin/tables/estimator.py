"""The whole way from a DataFrame to a tuned SVM, as one scikit-learn estimator."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import moved
from widemargin.estimators.constructors import HasParameters, constructed
from widemargin.estimators.labels import exact_labels
from widemargin.gram.matrix import Matrix
from widemargin.model.expansion import AnyKernel
from widemargin.tables import frames
from widemargin.tables.cells import Spelling
from widemargin.tables.decisions import labels_at, threshold_in_force, usual_positive
from widemargin.tables.evaluation import row_hashes
from widemargin.tables.frames import WEIGHT, ColumnLike, TableLike, as_frame, as_series, names_of
from widemargin.tables.intervals import Intervals, intervals_of
from widemargin.tables.parameters import (
    check_parameters,
    check_task,
    positions_of,
    texts_of,
    weights_by_position,
)
from widemargin.tables.recipe import Recipe
from widemargin.tables.scores import Predictions, scores
from widemargin.tables.study import Roles, Study
from widemargin.tables.summary import summarise
from widemargin.tables.target import weighed
from widemargin.tables.training import Training
from widemargin.tables.wording import failure, summary_lines

HASHED_ROWS = 1000  # By which `evaluate` knows the training rows.
PREDICTED = "__predicted__"


@constructed
class TableSVM(HasParameters, BaseEstimator):
    """Prepares a table's columns, learns a kernel and an SVM on them, and scores those on unseen rows.

    Parameters
    ----------
    task : {"auto", "classification", "regression", "novelty"}
        "auto" takes text, and a few whole numbers, for classes.
    kernel : "auto", or as in `SVC`
        "auto" learns a kernel. With a `gamma`, in novelty detection and on sparse rows it is "rbf".
    loss : None, or as in `SVC`
        None is the logistic loss with a learnt kernel, and otherwise the hinge, squared if a class is rare.
    class_weight : as in `SVC`.
    probability : bool
        A classifier always has probabilities. True calibrates them even if its loss has its own.
    C, gamma : float or None
        None tunes it. Both refer to the prepared columns, and to the standardised target in regression.
    scoring : str or None
        What a search for C maximises: "roc_auc", "average_precision", "log_loss", "f1", "balanced_accuracy"
        or "accuracy"; in regression "r2", "root_mean_squared_error" or "mean_absolute_error".
    positive : label or None
        Of two classes, the one that `threshold`, precision and recall are about. None is the second, unless
        the first has under a third of the rows.
    threshold : float or None
        The probability from which `positive` is predicted. It may be changed after the fit. None predicts the
        likelier class, unless that misses most of a rare one.
    weight, group, time : column names or None
        The rows' weights; the subjects, which are held out whole; the dates, whose latest are held out.
    split : {"auto", "random"}
        "auto" looks for a repeating identifier and for dates in order, unless `group` or `time` is given.
    max_vectors : int or None
        The SVM is fitted on a sample of at most so many rows. None is all of them with a named kernel, and
        otherwise 12,000, or 40 times their root if that is more.
    nu : float
        In novelty detection, about the share of training rows to call novel.
    max_time : float or None
        Seconds for all the tuning and fitting together.
    drop, numbers, categories : lists of column names
        Columns to leave out, or to use as that kind whatever they look like.
    missing : list of str
        More spellings of a missing value.
    decimal : {None, ".", ","}
        How to read 1,234 in text where nothing else tells.
    dates : {None, "day-first", "month-first"}
        How to read 01/02/2024 where nothing else tells.
    n_jobs, device : as in `SVC`.
    random_state : int, RandomState or None
        Decides the folds and samples.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    preparation_ : Preparation
        The fill, centre, scale or categories of each column, and the learnt part of the kernel.
    estimator_ : SVC, SVR or OneClassSVM
        The SVM, fitted on the prepared rows.
    threshold_ : float or None
        The threshold that the fit chose, if it chose one.
    summary_ : dict
        What `widemargin fit --json` prints; `summary()` gives it in words.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> model = TableSVM().fit(wine, "target")
    >>> model.summary_["held_out"]["scores"]["accuracy"] > 0.95
    True
    """

    _POSITIONAL = ("task",)
    task: str = "auto"
    kernel: str | AnyKernel = "auto"
    loss: str | None = None
    C: float | None = None
    gamma: float | None = None
    nu: float = 0.05
    class_weight: str | dict[Hashable, float] | None = None
    probability: bool = False
    scoring: str | None = None
    positive: Hashable | None = None
    threshold: float | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    split: str = "auto"
    max_vectors: int | None = None
    max_time: float | None = None
    drop: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    # A model of release 0.1 has none of these.
    positive_: int | None = None
    threshold_: float | None = None
    intervals_: Intervals | None = None
    row_hashes_: np.ndarray | None = None
    # For `explain`, if the SVM got a sample: the rows that it was not drawn from, its places among the
    # others, and its weights.
    sample_: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def fit(
        self, X: TableLike, y: "str | ColumnLike | None" = None, sample_weight: "ColumnLike | None" = None
    ) -> Self:
        """Learn from a pandas or Polars DataFrame. `y` holds the targets, or names their column in `X`."""
        self._fit(self._study_of(X, y, sample_weight))
        summary = self.summary_
        for text in filter(None, [failure(summary), *summary["warnings"], *summary["notes"]]):
            warnings.warn(text, UserWarning, stacklevel=2)
        return self

    def _study_of(
        self, X: TableLike, y: "str | ColumnLike | None", sample_weight: "ColumnLike | None"
    ) -> Study:
        frame = as_frame(X, target=y if isinstance(y, str) else getattr(y, "name", None))
        frame, target = _with_target(frame, None if self.task == "novelty" and not isinstance(y, str) else y)
        spelling = Spelling(self.decimal, self.dates, texts_of(self.missing)).completed(frame)
        return self._study(frame, spelling, target, _weight_cells(sample_weight))

    def _study(
        self,
        frame: pl.DataFrame,
        spelling: Spelling,
        target: str | None,
        sample_weight: pl.Series | None = None,
    ) -> Study:
        check_parameters(self, target)
        roles = Roles(
            target,
            self.task,
            drop=texts_of(self.drop),
            numbers=texts_of(self.numbers),
            categories=texts_of(self.categories),
            weight=self.weight,
            group=self.group,
            time=self.time,
            split=self.split,
            learns_kernel=self.kernel == "auto" and self.gamma is None,
        )
        return Study(frame, spelling, roles, sample_weight)

    def _fit(self, study: Study, notes: Sequence[str] = ()) -> None:
        check_task(self, study)
        classes = study.target.texts if study.target else []
        given = self.class_weight
        class_weight = weights_by_position(given, classes) if isinstance(given, dict) else given
        positive = usual_positive(study.y) if len(classes) == 2 else None
        if self.positive is not None:
            [positive] = positions_of([self.positive], classes, "positive")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        recipe = Recipe(self, study, class_weight, positive, rng)
        trained = Training(recipe).run()
        fit, held_out = trained.fit, trained.held_out.predictions
        summary = summarise(recipe, trained, notes)
        hashed = study.frame[rng.permutation(len(study.y))[:HASHED_ROWS]]
        self.row_hashes_ = row_hashes(fit.preparation.matrix(hashed, study.spelling))
        self.preparation_ = fit.preparation
        self.estimator_ = fit.estimator
        self.sample_ = fit.sample and (trained.unused_rows, *fit.sample)
        self.positive_ = positive
        self.threshold_ = trained.threshold if self.threshold is None else None
        self.intervals_ = None
        if study.task == "regression":
            self.intervals_ = Intervals.of(held_out.truth, held_out.predicted)
        self.summary_ = summary

    @property
    def classes_(self) -> np.ndarray:
        target = self.preparation_.target
        if not (target and target.classes):
            raise AttributeError("only a classifier has classes_")
        if isinstance(target.classes[0], str):
            return np.array(target.classes, object)
        return exact_labels(target.classes)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.preparation_.columns], dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        """shap sets this to None before it passes arrays, which are read by position anyway."""
        if names is not None:
            raise AttributeError("feature_names_in_ comes from the training table, and cannot be changed")

    @property
    def n_features_in_(self) -> int:
        return len(self.preparation_.columns)

    def predict(self, X: TableLike) -> np.ndarray:
        """A class or value for each row; in novelty detection, 1 for a normal row and −1 for a novel one."""
        predicted = self._apply(self._decide, X)
        target = self.preparation_.target
        if target is None:
            return predicted
        return self.classes_[predicted] if target.classes else target.decode(predicted)

    def _decide(self, X: Matrix) -> np.ndarray:
        """The SVM's prediction, unless there is a threshold."""
        threshold = threshold_in_force(self.threshold, self.threshold_, self.summary_)
        if threshold is None:
            return self._svm.predict(X)
        return labels_at(threshold, self.positive_, self._svm.predict_proba(X))

    @available_if(lambda self: self._task() in ("auto", "regression"))
    def predict_interval(self, X: TableLike, coverage: float = 0.9) -> np.ndarray:
        """[row, (lower, upper)]: ranges that held this share of the held-out rows' true values."""
        intervals, target = intervals_of(vars(self)), self.preparation_.target
        assert target is not None
        return intervals.around(self.predict(X), coverage, target.least)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self._apply(self._svm.predict_proba, X)

    @available_if(lambda self: self._task() != "regression")
    def decision_function(self, X: TableLike) -> np.ndarray:
        """The SVM's margins, as in `SVC` or `OneClassSVM`. They take no notice of `threshold`."""
        return self._apply(self._svm.decision_function, X)

    def score(
        self, X: TableLike, y: "str | ColumnLike | None" = None, sample_weight: "ColumnLike | None" = None
    ) -> float:
        """Accuracy, R² or the share of normal rows. `y` may name a column of `X`; by default, as in `fit`."""
        predicted = self._apply(self._decide, X)
        target = self.preparation_.target
        frame = as_frame(X).with_columns(pl.Series(PREDICTED, predicted))
        if target is not None:
            frame, name = _with_target(frame, target.name if y is None else y)
        frame = weighed(frame, self._spelling(frame), None, _weight_cells(sample_weight))
        predicted, weights = frame[PREDICTED].to_numpy(), frame[WEIGHT].to_numpy()
        if target is None:
            return float(np.average(predicted > 0, weights=weights))
        truth = target.read(frame, self._spelling(frame), name)
        known = ~np.isnan(truth)
        if not known.any():
            raise ValueError(f"no row has a value of {name!r}")
        predictions = Predictions(self._task(), truth[known], target.decode(predicted[known]), weights[known])
        score, *_ = scores(predictions).values()
        return np.nan if score is None else score

    def summary(self) -> str:
        """What was done to each column, the chosen parameters, and the held-out scores."""
        check_is_fitted(self)
        return "\n".join(summary_lines(self.summary_))

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    @property
    def _svm(self) -> BaseEstimator:
        check_is_fitted(self)
        return moved(self.estimator_, self.device)

    def _apply(self, apply: Callable[[Matrix], np.ndarray], X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        frame = as_frame(X)
        if not hasattr(X, "columns") and len(names_of(frame)) == self.n_features_in_:
            frame = frame.rename(dict(zip(names_of(frame), self.feature_names_in_, strict=True)))
        if frame.is_empty():
            raise ValueError("the table has no rows")
        matrices = self.preparation_.matrices(frame, self._spelling(frame))
        return np.concatenate([apply(matrix) for matrix in matrices])

    def _spelling(self, frame: pl.DataFrame) -> Spelling:
        return Spelling(self.decimal, self.dates).completed(frame, self.preparation_.spelling)

    def _has_probabilities(self) -> bool:
        is_fitted = hasattr(self, "summary_")
        return self.summary_["probabilities"] if is_fitted else self.task in ("auto", "classification")

    def _task(self) -> str:
        return self.preparation_.task if hasattr(self, "preparation_") else self.task

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = self._task() != "novelty"
        if self._task() == "novelty":
            tags.estimator_type = "outlier_detector"
        elif self._task() == "regression":
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        else:  # Until it is fitted, "auto" counts as a classifier, so that class labels get stratified folds.
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        return tags


def _weight_cells(sample_weight: "ColumnLike | None") -> pl.Series | None:
    return None if sample_weight is None else as_series(sample_weight, "sample_weight")


def _with_target(frame: pl.DataFrame, y: "str | ColumnLike | None") -> tuple[pl.DataFrame, str | None]:
    if y is None or isinstance(y, str):
        return frame, y
    cells = as_series(y, frames.usable_name(str(getattr(y, "name", None) or "target")))
    if len(cells) != len(frame):
        raise ValueError(f"X has {frames.counted(len(frame), 'row')}, but y has {len(cells):,}")
    # A column of the same name is the target itself if it has the same values.
    while cells.name in frame.columns and not cells.equals(frame[cells.name]):
        cells = cells.alias(f"{cells.name} (y)")
    return frame.with_columns(cells), cells.name
