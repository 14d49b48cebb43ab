"""Input validation: whatever users pass becomes the few kinds of array that the core takes.

scikit-learn does the converting. Its checks take longer than a small fit, so plain numbers skip them.
"""

from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from widemargin.estimators.aliases import Samples
from widemargin.estimators.columns import check_names, check_width, names_of
from widemargin.estimators.labels import exact_labels, refuse_unusable
from widemargin.gram.checks import stored_type
from widemargin.gram.matrix import LARGEST, Matrix

MOST_COLUMNS = 2**32

Sparse: TypeAlias = sparse.sparray | sparse.spmatrix


def is_numeric(array: object, dimensions: int) -> TypeGuard[np.ndarray]:
    return type(array) is np.ndarray and array.ndim == dimensions and array.dtype.kind in "biuf"


def _check_values(array: Matrix, name: str, columns: list[str] | None = None) -> None:
    """Name the first value that is NaN, infinite or too large."""
    values = array if isinstance(array, np.ndarray) else array.data
    if not values.size or -LARGEST < float(values.min()) <= float(values.max()) < LARGEST:
        return
    first = np.argmin(abs(values) < np.float64(LARGEST))
    value = values.flat[first]
    place = np.unravel_index(first, values.shape)
    if not isinstance(array, np.ndarray):
        place = np.searchsorted(array.indptr, first, "right") - 1, array.indices[first]
    where = f"row {place[0]}"
    if len(place) > 1:
        where += f", column {int(place[1]) if columns is None else columns[place[1]]!r}"
    if np.isnan(value):
        raise ValueError(f"Input {name} contains NaN, first at {where}. Fill or drop the missing values.")
    if np.isinf(value):
        raise ValueError(f"Input {name} contains infinity, first at {where}.")
    raise ValueError(
        f"Input {name} contains {value:.3g} at {where}, and the limit is {LARGEST:g}. The dual coefficients "
        "or intercepts are not finite in float64 with values so large: scale them."
    )


def with_valid_indices(X: Sparse) -> Sparse:
    """A new matrix over the same arrays. Compiled code, SciPy's as well as ours, trusts their indices."""
    try:
        if hasattr(X, "indptr"):
            X = type(X)((X.data, X.indices, X.indptr), X.shape)
            X.check_format()
            if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy misses this where a difference overflows.
                raise ValueError("indptr must not decrease")
        elif X.format == "coo":
            X = type(X)((X.data, X.coords), X.shape)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix of shape {X.shape}: {error}.") from None
    return X


def canonical(X: Sparse) -> Sparse:
    """A CSR matrix with sorted indices and no duplicates. SciPy would otherwise sort X itself."""
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _converted(estimator: BaseEstimator, X: Samples) -> Matrix:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    try:
        return check_array(
            X,
            dtype=np.float64,
            order="C",
            accept_sparse="csr",
            ensure_all_finite=False,
            estimator=estimator,
            input_name="X",
        )
    except (TypeError, ValueError) as error:
        for name in getattr(X, "columns", ()):
            try:
                check_array(X[[name]], dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
            except (TypeError, ValueError):
                raise ValueError(f"Column {name!r} of X is not numeric: {error}.") from None
        raise


def _matrix(estimator: BaseEstimator, X: Samples) -> Matrix:
    """X as an array or a CSR matrix of numbers."""
    is_dense_frame = hasattr(X, "columns") and hasattr(X, "to_numpy") and not hasattr(X, "sparse")
    matrix = X.to_numpy() if is_dense_frame else X
    is_csr = sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and X.dtype.kind in "biuf"
    if (is_csr or is_numeric(matrix, 2)) and 0 not in matrix.shape:
        return matrix
    return _converted(estimator, X)


def checked_rows(estimator: BaseEstimator, X: Samples, reset: bool, may_stay_float32: bool = False) -> Matrix:
    """A C-ordered float64 array, or a canonical float64 CSR matrix. The caller's arrays are never changed.

    With `reset`, X's columns are recorded in the estimator. Otherwise they are compared with that record.
    With `may_stay_float32`, a large float32 array is not converted.
    """
    names = names_of(X)
    check_names(estimator, names, reset)
    X = _matrix(estimator, with_valid_indices(X) if sparse.issparse(X) else X)
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
    if sparse.issparse(X):
        X.data = np.ascontiguousarray(X.data, np.float64)
        X = canonical(X)
    else:
        X = np.ascontiguousarray(X, stored_type(X) if may_stay_float32 else np.float64)
        X = X if X.flags.aligned else X.copy()
    _check_values(X, "X", names)
    check_width(estimator, X.shape[1], reset)  # Last, as scikit-learn's checks expect.
    return X


def _required(estimator: BaseEstimator, y: ArrayLike | None) -> ArrayLike:
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    return y


def _one_for_each_row(y: np.ndarray, rows: int) -> np.ndarray:
    if len(y) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {rows} and y has {len(y)}."
        )
    if y.dtype.kind == "f":
        _check_values(y, "y")
    return y


def checked_targets(estimator: BaseEstimator, y: ArrayLike | None, rows: int) -> np.ndarray:
    y = _required(estimator, y)
    if not is_numeric(y, 1):
        y = column_or_1d(y, warn=True)
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
    return _one_for_each_row(np.asarray(y, np.float64), rows)


def checked_labels(estimator: BaseEstimator, y: ArrayLike | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    y = exact_labels(_required(estimator, y))
    y = _one_for_each_row(y if y.ndim == 1 else column_or_1d(y, warn=True), rows)
    refuse_unusable(y)
    classes = np.unique(y)
    is_usual = y.dtype.kind in "biuUO" or (y.dtype.kind == "f" and not (classes % 1).any())
    if not is_usual or 2 * len(classes) > len(y):  # It warns if most rows have a class of their own.
        check_classification_targets(y)
    return classes, np.searchsorted(classes, y)


def checked_y(estimator: BaseEstimator, y: ArrayLike | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """`checked_labels` for a classifier. For the others, no classes and their targets."""
    if isinstance(estimator, ClassifierMixin):
        return checked_labels(estimator, y, rows)
    if isinstance(estimator, OutlierMixin):
        return np.empty(0), np.zeros(rows, np.intp)
    return np.empty(0), checked_targets(estimator, y, rows)


def checked_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    """As in scikit-learn, a row whose weight is not positive is left out."""
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight and X have incompatible shapes: {weights.shape} for {rows} rows.")
    _check_values(weights, "sample_weight")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(weights, 0)
