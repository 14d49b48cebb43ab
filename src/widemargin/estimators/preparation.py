"""From an estimator's parameters and the user's data to the arguments of `train`, for fits and searches."""

from dataclasses import fields
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin.estimators.aliases import KernelLike, Samples
from widemargin.estimators.inputs import checked_rows
from widemargin.estimators.kernel_functions import KernelFunction, function_rows, function_set, is_function
from widemargin.estimators.labels import class_factors
from widemargin.kernels import Kernel, Linear, by_name
from widemargin.model.expansion import AnyKernel
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options
from widemargin.training.data import TrainingSet

OPTIONS = [field.name for field in fields(Options)]


def rows_for(estimator: BaseEstimator, X: Samples, kernel: KernelLike, reset: bool) -> Samples:
    """X, checked and in the form that the kernel reads. With `reset`, the estimator records its columns."""
    if is_function(kernel):
        return function_rows(estimator, kernel, X, reset)
    if kernel == "precomputed" and sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    may_stay_float32 = kernel not in ("linear", "precomputed") and not isinstance(kernel, Linear)
    X = checked_rows(estimator, X, reset, may_stay_float32)
    if kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
        rows, columns = X.shape
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {rows}x{columns} matrix.")
    return X


def _training_set(estimator: BaseEstimator, X: Samples, y: np.ndarray, weights: np.ndarray) -> TrainingSet:
    if is_function(estimator.kernel):
        return function_set(X, y, weights)
    statistics = getattr(X, "statistics", None)  # Rows on a cluster come with theirs.
    return TrainingSet(X, y, weights, threads=thread_count(estimator.n_jobs), statistics=statistics)


class Prepared(NamedTuple):
    all_classes: TrainingSet  # gamma="scale" is worked out from these rows, whatever `class_weight` is.
    data: TrainingSet  # Without the classes that have no weight. The rest are numbered from 0.
    classes: np.ndarray  # Those in `data`. Only a classifier has any.
    class_weights: np.ndarray


def prepared(
    estimator: BaseEstimator, X: Samples, classes: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Prepared:
    """The training rows of a fit or a fold. `classes` and `y` are from `checked_y`."""
    all_classes = data = _training_set(estimator, X, y, weights)
    if not len(classes):
        return Prepared(all_classes, data, classes, np.empty(0))
    totals = np.bincount(y, weights, len(classes))
    class_weights = class_factors(estimator.class_weight, classes, totals)
    is_present = totals * class_weights > 0
    refuse_one_class(estimator, is_present)
    if not is_present.all():
        new_numbers = (np.cumsum(is_present) - 1).clip(0)
        data = _training_set(estimator, X, new_numbers[y], weights * is_present[y])
    return Prepared(all_classes, data, classes[is_present], class_weights[is_present])


def refuse_one_class(estimator: BaseEstimator, is_present: np.ndarray) -> None:
    if is_present.sum() < 2:
        message = f"The number of classes has to be greater than one; got {is_present.sum()} class."
        if len(is_present) > 1:
            message += " Invalid input - all samples with positive weights belong to the same class."
        if hasattr(estimator, "nu"):
            message += " So the specified nu is infeasible."
        raise ValueError(message)


def gamma_for(kernel: KernelLike, gamma: float | str, data: TrainingSet) -> float | None:
    """The parameter `gamma` as a number, or None if the kernel is not one of the named formulas."""
    if not isinstance(kernel, str) or kernel == "precomputed":
        return None
    if isinstance(gamma, str):
        return data.scale_gamma() if gamma == "scale" else 1 / data.X.shape[1]
    return float(gamma)


def kernel_for(estimator: BaseEstimator, data: TrainingSet) -> tuple[AnyKernel, float | None]:
    """The estimator's kernel for these rows, and its `gamma_for` them."""
    kernel = estimator.kernel
    gamma = gamma_for(kernel, estimator.gamma, data)
    if gamma is not None:
        return by_name(kernel, gamma, estimator.degree, estimator.coef0), gamma
    if isinstance(kernel, Kernel):
        return kernel.for_columns(data.X.shape[1], getattr(estimator, "feature_names_in_", None)), None
    return KernelFunction(kernel) if is_function(kernel) else "precomputed", None


def options_of(estimator: BaseEstimator) -> Options:
    return Options(**{name: getattr(estimator, name) for name in OPTIONS if hasattr(estimator, name)})
