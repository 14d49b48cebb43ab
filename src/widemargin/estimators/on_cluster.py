"""What the estimators do with Dask collections. Dask is imported only once one arrives."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import active_client, is_collection, takes_cupy
from widemargin.estimators.aliases import Samples
from widemargin.estimators.columns import recorded_columns
from widemargin.estimators.inputs import checked_rows
from widemargin.estimators.kernel_functions import KernelFunction, is_function
from widemargin.estimators.labels import exact_labels
from widemargin.kernels import Kernel

Prediction = Callable[[BaseEstimator, Samples], np.ndarray]  # A method such as `predict`.


def is_on_cluster(X: Samples) -> bool:
    """With no client, a collection is computed here, like any other array-like."""
    return is_collection(X) and active_client() is not None


def computed(X: Samples) -> Samples:
    return X.compute() if is_collection(X) else X


def _row_of_zeros(X: Samples) -> Samples:
    """With the collection's columns."""
    if hasattr(X, "columns"):
        import pandas

        return pandas.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    return sparse.csr_array((1, X.shape[1])) if sparse.issparse(X._meta) else np.zeros((1, X.shape[1]))


def partitioned(estimator: BaseEstimator, X: Samples, *columns: ArrayLike | None) -> tuple[Any, ...]:
    """Check X where it is. Returns its `Partitions`, and each of the `columns`, such as y, as a local one."""
    from widemargin.backends.dask.partitions import Partitions, whole_rows

    kernel = getattr(estimator, "kernel", "linear")
    if not isinstance(kernel, str | Kernel) or kernel == "precomputed":
        raise ValueError(
            "On a cluster the kernel must be a name or a kernel object, not a function or 'precomputed'. "
            "To fit in this process, pass X.compute()."
        )
    for name, value in ("solver", "block"), ("device", "cpu"):
        if getattr(estimator, name, value) != value:
            raise ValueError(f"A cluster needs {name}={value!r}. To fit in this process, pass X.compute().")
    X = whole_rows(X)
    checked_rows(estimator, _row_of_zeros(X), reset=True)
    unfitted = clone(estimator)  # The workers need its columns, but not an earlier fit's model.
    vars(unfitted).update(recorded_columns(estimator))
    partitions = Partitions(active_client(), X, partial(checked_rows, unfitted, reset=False), *columns)
    return partitions, *partitions.columns


class ScoreMixin:
    """scikit-learn's `score` asks for lengths, which a lazy prediction may not know."""

    @takes_cupy
    def score(self: BaseEstimator, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of a classifier on X and y, or the R² of a regression."""
        from sklearn.metrics import accuracy_score, r2_score

        predicted, y, sample_weight = map(computed, (self.predict(X), y, sample_weight))
        if is_classifier(self):
            return float(accuracy_score(exact_labels(y), predicted, sample_weight=sample_weight))
        return float(r2_score(y, predicted, sample_weight=sample_weight))


def _on_block(block: Samples, estimator: BaseEstimator, name: str, empty: np.ndarray) -> np.ndarray:
    return getattr(estimator, name)(block) if block.shape[0] else empty


def _empty_result(method: Prediction, estimator: BaseEstimator, X: Samples) -> np.ndarray:
    """What the method returns for no rows. This checks X's columns before anything is computed."""
    model = getattr(estimator, "model_", None)
    if model is not None and is_function(model.kernel):  # A row of zeros may mean nothing to it.
        estimator = copy(estimator)
        zeros = KernelFunction(lambda row, vectors: np.zeros((1, model.counts.sum())))
        estimator.model_ = replace(model, kernel=zeros)
    return method(estimator, _row_of_zeros(X))[:0]


def prediction(method: Prediction) -> Prediction:
    """Let a method take a CuPy array, or a Dask collection. For that it returns a lazy Dask array."""

    @takes_cupy
    @wraps(method)
    def wrapper(self: BaseEstimator, X: Samples) -> Any:
        if not is_collection(X):
            return method(self, X)
        import dask

        from widemargin.backends.dask.partitions import whole_rows

        check_is_fitted(self)
        X = whole_rows(X)
        estimator = copy(self)  # A later fit must not change what is promised now.
        estimator.n_jobs = self.n_jobs or 1  # Dask runs a task on each of its threads.
        empty = _empty_result(method, estimator, X)
        sent = dask.delayed(estimator, pure=False, traverse=False)
        on_block = partial(_on_block, name=method.__name__, empty=empty)
        if hasattr(X, "columns"):
            from dask import array

            shape = np.nan, *empty.shape[1:]
            parts = [dask.delayed(on_block, pure=False)(part, sent) for part in X.to_delayed()]
            return array.concatenate([array.from_delayed(part, shape, meta=empty) for part in parts])
        layout = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
        return X.map_blocks(on_block, sent, meta=empty, **layout)

    return wrapper
