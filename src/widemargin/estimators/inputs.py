"""The door: whatever users pass becomes the few kinds of array that the core takes.

scikit-learn does the converting. Its checks take longer than a small fit, so plain numbers skip them.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

LARGEST = 1e100  # Leaves float64 room for sums of squares, times coefficients.
MOST_COLUMNS = 2**32


def is_numeric(array: Any, dimensions: int) -> bool:
    return type(array) is np.ndarray and array.ndim == dimensions and array.dtype.kind in "biuf"


def _check_values(array: Any, name: str, columns: Any = None) -> None:
    """Name the first value that is NaN, infinite or too large."""
    values = array.data if sparse.issparse(array) else array
    if not values.size or -LARGEST < float(values.min()) <= float(values.max()) < LARGEST:
        return
    first = np.argmin(abs(values) < np.float64(LARGEST))
    value, place = values.flat[first], np.unravel_index(first, values.shape)
    if sparse.issparse(array):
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


def _with_valid_indices(X: Any) -> Any:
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


def _converted(estimator: Any, X: Any, reset: bool) -> Any:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    try:
        return validate_data(
            estimator,
            X,
            reset=reset,
            dtype=np.float64,
            order="C",
            accept_sparse="csr",
            ensure_all_finite=False,
        )
    except (TypeError, ValueError) as error:
        for name in getattr(X, "columns", ()):
            try:
                check_array(X[[name]], dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
            except (TypeError, ValueError):
                raise ValueError(f"Column {name!r} of X is not numeric: {error}.") from None
        raise


def _plain(X: Any) -> tuple[Any, list[str] | None]:
    """X's matrix and column names, if it holds only numbers and needs no converting; else None, twice."""
    names = None
    if hasattr(X, "columns") and hasattr(X, "to_numpy") and not hasattr(X, "sparse"):
        names, X = list(X.columns), X.to_numpy()
        if len({name for name in names if type(name) is str}) < len(names):
            return None, None
    is_csr = sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and X.dtype.kind in "biuf"
    return (X, names) if (is_csr or is_numeric(X, 2)) and 0 not in X.shape else (None, None)


def _with_known_columns(estimator: Any, X: Any, reset: bool) -> Any:
    """X as a matrix. Its columns are recorded in the estimator, or compared with that record."""
    (matrix, names), known = _plain(X), vars(estimator)
    if matrix is None:
        return _converted(estimator, X, reset)
    if reset:
        known["n_features_in_"] = matrix.shape[1]
        known.pop("feature_names_in_", None)
        if names:
            known["feature_names_in_"] = np.array(names, object)
    elif (names or []) != list(known.get("feature_names_in_", ())):
        return _converted(estimator, X, reset)
    elif matrix.shape[1] != known.get("n_features_in_"):
        _check_values(matrix, "X")  # scikit-learn's checks expect this error first.
        return _converted(estimator, X, reset)
    return matrix


def checked_rows(estimator: Any, X: Any, reset: bool) -> Any:
    """A C-ordered float64 array, or a canonical float64 CSR matrix. The caller's arrays are never changed."""
    if sparse.issparse(X):
        X = _with_valid_indices(X)
    X = _with_known_columns(estimator, X, reset)
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
    if sparse.issparse(X):
        X.data = np.ascontiguousarray(X.data, np.float64)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    else:
        X = np.ascontiguousarray(X, np.float64)
        X = X if X.flags.aligned else X.copy()
    _check_values(X, "X", vars(estimator).get("feature_names_in_"))
    return X


def _one_for_each_row(estimator: Any, y: Any, rows: int, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    if not is_numeric(y, 1):
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, ensure_all_finite=False)
    if len(y) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {rows} and y has {len(y)}."
        )
    y = np.asarray(y, dtype)
    if y.dtype.kind == "f":
        _check_values(y, "y")
    return y


def checked_targets(estimator: Any, y: Any, rows: int) -> np.ndarray:
    return _one_for_each_row(estimator, y, rows, np.float64)


def checked_labels(estimator: Any, y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    y = _one_for_each_row(estimator, y, rows, None)
    if y.dtype.kind == "O":
        is_text = np.array([isinstance(label, str) for label in y])
        if is_text.any() and not is_text.all():
            row = is_text.argmin()
            raise ValueError(f"Input y contains {y[row]!r} at row {row}, among labels that are text.")
    if y.dtype.kind not in "biufU":
        check_classification_targets(y)
    classes = np.unique(y)
    if 2 * len(classes) > len(y) or (y.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    return classes, np.searchsorted(classes, y)


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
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
