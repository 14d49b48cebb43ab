"""The rows of a user's own kernel function. Only it knows what they mean, so they are never converted."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from widemargin.estimators.aliases import Samples
from widemargin.estimators.columns import check_names, check_width, names_of
from widemargin.estimators.inputs import canonical, checked_rows, is_numeric, with_valid_indices
from widemargin.estimators.labels import EXACT_INTEGERS
from widemargin.gram.checks import stored_type
from widemargin.gram.matrix import Matrix, row_count
from widemargin.kernels import Kernel
from widemargin.training.data import TrainingSet


def is_function(kernel: object) -> bool:
    return callable(kernel) and not isinstance(kernel, Kernel)


def _copied(rows: Samples) -> Samples:
    """Arrays, frames and lists are copied. Objects of the user's own in them, such as graphs, are not."""
    if type(rows) in (list, tuple):
        return type(rows)(copy(row) if isinstance(row, list | np.ndarray) else row for row in rows)
    return rows.copy() if sparse.issparse(rows) else copy(rows)


@dataclass(frozen=True, repr=False)
class KernelFunction:
    """Calls the function on copies, so that it can alter neither the caller's rows nor the model's.

    Read-only views would be cheaper, but they break functions that work in place, and many compiled ones.
    """

    function: Callable[[Samples, Samples], ArrayLike]

    def __call__(self, X: Samples, Z: Samples) -> ArrayLike:
        left = _copied(X)
        # Functions test `X is Z` to compute only half of a symmetric matrix.
        return self.function(left, left if Z is X else _copied(Z))

    def __repr__(self) -> str:
        return repr(self.function)


def function_rows(estimator: BaseEstimator, function: object, X: Samples, reset: bool) -> Samples:
    """X itself, once its columns are checked. Sparse rows become CSR, from which subsets can be taken."""
    # A model pickled by 0.1 holds a bare function, which was fitted on its numbers as float64.
    if not (reset or isinstance(function, KernelFunction)) and (sparse.issparse(X) or is_numeric(X, 2)):
        return checked_rows(estimator, X, reset)
    if not row_count(X):
        raise ValueError("X has no rows.")
    if sparse.issparse(X):
        X = canonical(with_valid_indices(X).tocsr())
    if len(getattr(X, "shape", ())) == 2:
        check_names(estimator, names_of(X), reset)
        check_width(estimator, X.shape[1], reset)
    elif reset:  # Texts have no width, and lists may differ in theirs.
        vars(estimator).pop("n_features_in_", None)
        validate_data(estimator, X, skip_check_array=True)
    return X


def _row_bytes(X: Samples) -> Iterable[bytes]:
    if not sparse.issparse(X):
        return (row.tobytes() for row in X)
    columns = X.indices.astype(np.int64)
    return (columns[start:end].tobytes() + X.data[start:end].tobytes() for start, end in pairwise(X.indptr))


def _is_exact_in_float64(values: np.ndarray) -> bool:
    """With no NaN, and no −0, which would be merged with 0."""
    if values.dtype.kind not in "biuf" or values.itemsize > 8 or not values.size:
        return False
    is_in_range = -EXACT_INTEGERS < float(values.min()) <= float(values.max()) < EXACT_INTEGERS
    return is_in_range and not (np.signbit(values) & (values == 0)).any()


def _row_keys(X: Samples) -> "Matrix | None":
    """Rows of floats that are equal only where X's are, or None if only the function can compare those."""
    if len(getattr(X, "shape", ())) < 2 and all(type(row) is str for row in X):
        return np.unique(np.array(X, object), return_inverse=True)[1][:, None] + 1.0
    if not (sparse.issparse(X) or (type(X) is np.ndarray and not X.dtype.hasobject)):
        return None
    if X.ndim == 2 and _is_exact_in_float64(X.data if sparse.issparse(X) else X):
        return X.astype(np.float64) if sparse.issparse(X) else np.ascontiguousarray(X, stored_type(X))
    digests = b"".join(blake2b(row, digest_size=16).digest() for row in _row_bytes(X))
    return np.frombuffer(digests, "<u4").reshape(X.shape[0], -1).astype(np.float64)


def function_set(X: Samples, y: np.ndarray, weights: np.ndarray) -> TrainingSet:
    """The training set of a kernel function. Duplicates are found by comparing numeric keys of the rows."""
    keys = _row_keys(X)
    data = TrainingSet(keys, y, weights, is_opaque=keys is None)
    data.X = X
    return data
