"""The whole way from a DataFrame to a tuned SVM, as one scikit-learn estimator."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import DEVICES, backend_for, moved
from widemargin.estimators.constructors import HasParameters, constructed
from widemargin.estimators.labels import exact_labels
from widemargin.model.expansion import AnyKernel
from widemargin.problem.losses import LOSSES_WITH_PROBABILITIES
from widemargin.tables import frames
from widemargin.tables.categories import category_codes
from widemargin.tables.cells import ORDER, Spelling
from widemargin.tables.evaluation import scores
from widemargin.tables.frames import ColumnLike, TableLike, as_frame, as_series, listed, names_of
from widemargin.tables.study import Study
from widemargin.tables.summary import summarise
from widemargin.tables.training import Training
from widemargin.tables.wording import summary_lines

CHOICES = {
    "task": ("auto", "classification", "regression", "novelty"),
    "device": DEVICES,
    "decimal": (None, ".", ","),
    "dates": (None, *ORDER.evidence),
}
INAPPLICABLE = {  # The parameters that each task has no use for.
    "classification": ("nu",),
    "regression": ("loss", "class_weight", "probability", "nu"),
    "novelty": ("loss", "class_weight", "probability", "C"),
}


@constructed
class TableSVM(HasParameters, BaseEstimator):
    """Prepares a table's columns, tunes an SVM on them, and scores it on rows that neither step saw.

    Parameters
    ----------
    task : {"auto", "classification", "regression", "novelty"}
        "auto" takes text, and a few whole numbers, for classes.
    kernel, loss, class_weight, probability : as in `SVC`.
    C, gamma : float or None
        None tunes it. Both refer to the prepared columns, and to the standardised target in regression.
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
        The fill, centre, scale or categories of each column.
    estimator_ : SVC, SVR or OneClassSVM
        The SVM, fitted on all the prepared rows.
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
    kernel: str | AnyKernel = "rbf"
    loss: str = "hinge"
    C: float | None = None
    gamma: float | None = None
    nu: float = 0.05
    class_weight: str | dict[Hashable, float] | None = None
    probability: bool = False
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

    def fit(self, X: TableLike, y: "str | ColumnLike | None" = None) -> Self:
        """Learn from a pandas or Polars DataFrame. `y` holds the targets, or names their column in `X`."""
        frame = as_frame(X, target=y if isinstance(y, str) else getattr(y, "name", None))
        frame, target = _with_target(frame, None if self.task == "novelty" and not isinstance(y, str) else y)
        self._fit(frame, Spelling(self.decimal, self.dates, _texts(self.missing)).completed(frame), target)
        for text in self.summary_["warnings"] + self.summary_["notes"]:
            warnings.warn(text, UserWarning, stacklevel=2)
        return self

    def _fit(
        self, frame: pl.DataFrame, spelling: Spelling, target: str | None, notes: Sequence[str] = ()
    ) -> None:
        self._check_parameters(target)
        kinds = {option: _texts(getattr(self, option)) for option in ("drop", "numbers", "categories")}
        study = Study(frame, spelling, target, self.task, **kinds)
        training = Training(self, study, self._settings(study))
        fit, held_out = training.run()
        self.preparation_ = fit.preparation
        self.estimator_ = fit.estimator
        self.summary_ = summarise(training, fit, held_out, notes)

    def _check_parameters(self, target: str | None) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"`{name}` must be one of {listed(choices)}, not {getattr(self, name)!r}")
        backend_for(self.device)
        for name in ("C", "gamma", "max_time"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) > 0):
                raise ValueError(f"`{name}` must be a positive number, not {value!r}")
        if self.kernel == "precomputed":
            raise ValueError("`kernel` cannot be precomputed, since the features are made from the table")
        if target is None and self.task != "novelty":
            required = "fit requires y to be passed, but the target y is None"  # In scikit-learn's words.
            raise ValueError(f"{required}; or set `task` to novelty")

    def _settings(self, study: Study) -> dict[str, object]:
        """The parameters that every SVM of the task is given."""
        for name in INAPPLICABLE[study.task]:
            if getattr(self, name) != getattr(TableSVM, name):  # The class holds the default.
                hint = " (see `task`)" if self.task == "auto" else ""
                raise ValueError(f"`{name}` does not apply to {study.task}{hint}")
        names = ("kernel", "loss", "nu", "class_weight", "n_jobs", "device")
        settings = {name: getattr(self, name) for name in names if name not in INAPPLICABLE[study.task]}
        if study.target and isinstance(self.class_weight, dict):
            settings["class_weight"] = _weights_by_position(self.class_weight, study.target.texts)
        return settings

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
        predicted = self._apply("predict", X)
        target = self.preparation_.target
        if target is None:
            return predicted
        return self.classes_[predicted] if target.classes else target.decode(predicted)

    @available_if(lambda self: self.probability or self.loss in LOSSES_WITH_PROBABILITIES)
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self._apply("predict_proba", X)

    @available_if(lambda self: self._task() != "regression")
    def decision_function(self, X: TableLike) -> np.ndarray:
        return self._apply("decision_function", X)

    def score(self, X: TableLike, y: "str | ColumnLike | None" = None) -> float:
        """Accuracy, R² or the share of normal rows. `y` may name a column of `X`; by default, as in `fit`."""
        predicted = self._apply("predict", X)
        target = self.preparation_.target
        if target is None:
            return float(np.mean(predicted > 0))
        frame, name = _with_target(as_frame(X), target.name if y is None else y)
        truth = target.read(frame, self._spelling(frame), name)
        known = ~np.isnan(truth)
        if not known.any():
            raise ValueError(f"no row has a value of {name!r}")
        score, *_ = scores(self._task(), truth[known], target.decode(predicted[known])).values()
        return np.nan if score is None else score

    def summary(self) -> str:
        """What was done to each column, the chosen parameters, and the held-out scores."""
        check_is_fitted(self)
        return "\n".join(summary_lines(self.summary_))

    def _apply(self, method: str, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        frame = as_frame(X)
        if not hasattr(X, "columns") and len(names_of(frame)) == self.n_features_in_:
            frame = frame.rename(dict(zip(names_of(frame), self.feature_names_in_, strict=True)))
        if frame.is_empty():
            raise ValueError("the table has no rows")
        matrices = self.preparation_.matrices(frame, self._spelling(frame))
        apply = getattr(moved(self.estimator_, self.device), method)
        return np.concatenate([apply(matrix) for matrix in matrices])

    def _spelling(self, frame: pl.DataFrame) -> Spelling:
        return Spelling(self.decimal, self.dates).completed(frame, self.preparation_.spelling)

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


def _texts(values: Iterable[object] | None) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(map(str, () if values is None else values))


def _weights_by_position(weights: dict[Hashable, float], classes: list[str]) -> dict[int, float]:
    if not all(isinstance(each, Real) and 0 < float(each) < np.inf for each in weights.values()):
        raise ValueError("each `class_weight` must be above 0; to omit a class, remove its rows")
    codes = category_codes(as_series(list(weights), "class"), classes, lambda _: False)
    if codes.min(initial=0) < 0:
        unknown = list(weights)[codes.argmin()]
        raise ValueError(f"`class_weight` names {unknown!r}, but the classes are {listed(classes)}")
    return dict.fromkeys(range(len(classes)), 1.0) | dict(zip(codes.tolist(), weights.values(), strict=True))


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
