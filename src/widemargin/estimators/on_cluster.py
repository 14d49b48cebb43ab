"""What the estimators do with Dask collections. Dask is imported only once one arrives."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import active_client, is_collection
from widemargin.estimators.inputs import checked_rows
from widemargin.estimators.kernel_functions import KernelFunction, is_function
from widemargin.estimators.labels import exact_labels
from widemargin.kernels import Kernel


def is_on_cluster(X: Any) -> bool:
    """With no client, a collection is computed here, like any other array-like."""
    return is_collection(X) and active_client() is not None


def computed(X: Any) -> Any:
    return X.compute() if is_collection(X) else X


def _row_of_zeros(X: Any) -> Any:
    """With the collection's columns."""
    if hasattr(X, "columns"):
        import pandas

        return pandas.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    return sparse.csr_array((1, X.shape[1])) if sparse.issparse(X._meta) else np.zeros((1, X.shape[1]))


def spread(estimator: Any, X: Any, *columns: Any) -> tuple[Any, ...]:
    """Check X where it is. Returns its `Partitions`, and each of the `columns`, such as y, as a local one."""
    from widemargin.backends.dask.partitions import Partitions, whole_rows

    kernel = estimator.kernel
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
    reader = clone(estimator)
    vars(reader).update({name: value for name, value in vars(estimator).items() if name.endswith("_in_")})
    partitions = Partitions(active_client(), X, partial(checked_rows, reader, reset=False), *columns)
    return partitions, *partitions.columns


def _study_of(rows: Any, search: Any, names: Any, *columns: Any) -> tuple[Any, ...]:
    if names is not None:
        import pandas

        rows = pandas.DataFrame(rows, columns=names, copy=False)
    return search._study(rows, *columns)  # type: ignore[no-any-return]


def search_on_cluster(search: Any, X: Any, *columns: Any) -> tuple[Any, Any]:
    """A `Search` whose study is made and kept on the workers, and the rest of what `_study` returns."""
    from widemargin.backends.dask.tasks import search_of

    rows, *local = spread(search._template(), X, *columns)
    here = copy(search)  # Not `clone`, which would use up or refuse a generator of splits.
    here.__dict__ = {name: value for name, value in vars(search).items() if not name.endswith("_")}
    here.cv = list(here.cv) if isinstance(here.cv, Iterator) else here.cv
    return search_of(rows, _study_of, here, getattr(X, "columns", None), *local)


class ScoresCollections:
    """scikit-learn's `score` asks for lengths, which a lazy prediction may not know."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier on X and y, or the R² of a regression."""
        from sklearn.metrics import accuracy_score, r2_score

        predicted, y, sample_weight = map(computed, (self.predict(X), y, sample_weight))
        if is_classifier(self):
            return float(accuracy_score(exact_labels(y), predicted, sample_weight=sample_weight))
        return float(r2_score(y, predicted, sample_weight=sample_weight))


def _on_block(block: Any, estimator: Any, name: str, empty: np.ndarray) -> np.ndarray:
    return getattr(estimator, name)(block) if block.shape[0] else empty


def _empty_result(method: Callable[[Any, Any], np.ndarray], estimator: Any, X: Any) -> np.ndarray:
    """What the method returns for no rows. This checks X's columns before anything is computed."""
    model = estimator.model_
    if is_function(model.kernel):  # A row of zeros may mean nothing to it.
        estimator = copy(estimator)
        zeros = KernelFunction(lambda row, vectors: np.zeros((1, model.counts.sum())))
        estimator.model_ = replace(model, kernel=zeros)
    return method(estimator, _row_of_zeros(X))[:0]


def lazy(method: Callable[[Any, Any], np.ndarray]) -> Callable[[Any, Any], Any]:
    """Given a Dask collection, this prediction method returns a Dask array with the same partitions."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_collection(X):
            return method(self, X)
        import dask

        from widemargin.backends.dask.partitions import whole_rows

        check_is_fitted(self)
        X, estimator = whole_rows(X), copy(self)  # A later fit must not change what is promised now.
        estimator.n_jobs = self.n_jobs or 1  # Dask runs a task on each of its threads.
        empty = _empty_result(method, estimator, X)
        arguments = dask.delayed(estimator, pure=False, traverse=False), method.__name__, empty
        if hasattr(X, "columns"):
            import dask.array

            shape = np.nan, *empty.shape[1:]
            parts = [dask.delayed(_on_block, pure=False)(part, *arguments) for part in X.to_delayed()]
            return dask.array.concatenate(
                [dask.array.from_delayed(part, shape, meta=empty) for part in parts]
            )
        layout = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
        return X.map_blocks(
            partial(_on_block, name=method.__name__, empty=empty), arguments[0], meta=empty, **layout
        )

    return wrapper
