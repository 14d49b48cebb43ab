"""Where rows stand against a fitted classifier's boundaries."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.aliases import Samples
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import BaseSVC
from widemargin.estimators.inputs import checked_labels
from widemargin.estimators.linear import BaseLinear
from widemargin.gram.matrix import row_count, take_rows
from widemargin.kernels import Kernel
from widemargin.model.multiclass import pair_number
from widemargin.runtime.caching import cached_property

OUTSIDE, ON_MARGIN, INSIDE, MISCLASSIFIED = range(4)
ROUNDING = 1e-9  # Values of z, or of α/C, that differ by less count as equal.
TRANSFORM_ROUNDING = 1e-4  # A pipeline's transform may round differently from its fit_transform.
NOT_THE_OPTIMUM = (
    "The model is not the optimum for these rows. Pass the X, y and sample_weight that it was fitted on, "
    "and fit it again if its parameters have changed."
)


def svm_in(model: BaseEstimator, X: Samples) -> tuple[BaseSVM | BaseLinear, Samples]:
    """The SVM inside any searches and pipelines, and X as it reaches that SVM."""
    check_is_fitted(model)
    if isinstance(model, BaseSVM | BaseLinear):
        return model, X
    if isinstance(model, Pipeline):
        return svm_in(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if hasattr(model, "best_estimator_"):
        return svm_in(model.best_estimator_, X)
    raise TypeError(
        "Expected one of widemargin's SVMs, alone or in a pipeline or a refitted search. "
        f"Got {type(model).__module__.partition('.')[0]}'s {type(model).__name__}."
    )


def class_numbers(svc: BaseEstimator, y: ArrayLike | None, rows: int) -> np.ndarray:
    """Each row's place in `classes_`, or −1 for a class that the model does not have."""
    labels, codes = checked_labels(svc, y, rows)
    place = {label: number for number, label in enumerate(svc.classes_.tolist())}
    own = np.array([place.get(label, -1) for label in labels.tolist()])[codes]
    if (own < 0).all():
        raise ValueError(f"y holds none of the model's classes, {svc.classes_.tolist()}.")
    return own


class Margins:
    """z = y f(x) for each row against each other class, laid out as `dual_coef_` is, transposed."""

    def __init__(self, svc: BaseSVC, X: ArrayLike, y: ArrayLike | None) -> None:
        self.svc = svc
        self.tolerance = float(svc.tol) + ROUNDING  # How far from 1 the z of a row on the margin may be.
        self.X, self.threads = svc._query(X)
        self.own = class_numbers(svc, y, row_count(self.X))
        classes = len(svc.classes_)
        self.z = np.empty((len(self.own), classes - 1))
        self.is_wrong = np.empty(self.z.shape, bool)
        others = np.arange(classes - 1)
        start = 0
        for values in svc.model_.decision_slices(self.X, self.threads):
            some = slice(start, start + len(values))
            start = some.stop
            own = self.own[some, None].clip(0)
            f = np.take_along_axis(values, pair_number(own, others, classes), 1)
            is_first = others >= own
            self.z[some] = np.where(is_first, f, -f)
            self.is_wrong[some] = (f > 0) != is_first

    @cached_property
    def are_training_rows(self) -> bool:
        """As far as the model can tell, which keeps only its support vectors."""
        svc = self.svc
        model = svc.model_
        classes = np.repeat(np.arange(len(model.counts)), model.counts)
        rows = getattr(svc, "shape_fit_", [None])[0]  # A model from a LIBSVM file has none.
        if len(self.own) != rows or (self.own[svc.support_] != classes).any():
            return False
        if not (isinstance(model.kernel, Kernel) and len(classes)):
            return True
        difference = take_rows(self.X, svc.support_) - model.vectors
        return bool(abs(difference).max() <= TRANSFORM_ROUNDING * abs(model.vectors).max())

    @cached_property
    def alpha(self) -> np.ndarray:
        alpha = np.zeros(self.z.shape)
        alpha[self.svc.support_] = abs(self.svc.model_.coefficients).T
        return alpha


def roles_of(
    z: np.ndarray, is_wrong: np.ndarray | bool, tolerance: float, share: np.ndarray | None = None
) -> np.ndarray:
    """Each row's role. With the hinge, `share` = α/C decides those whose z is too near 1 to tell."""
    near: ArrayLike = ON_MARGIN
    if share is not None:
        near = np.select([share == 0, share < 1 - ROUNDING], [OUTSIDE, ON_MARGIN], INSIDE)
    return np.select([is_wrong, abs(z - 1) <= tolerance, z < 1], [MISCLASSIFIED, near, INSIDE], OUTSIDE)
