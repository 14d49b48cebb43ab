"""The door: whatever users pass becomes the few kinds of array that the core takes.

scikit-learn does the checking. Its checks take longer than a small fit, so plain finite arrays skip them.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data


def _is_plain(array: Any, dimensions: int) -> bool:
    if type(array) is not np.ndarray or array.ndim != dimensions or not array.size:
        return False
    with np.errstate(all="ignore"):
        return array.dtype.kind in "biu" or (array.dtype.char in "fd" and bool(np.isfinite(array.sum())))


def checked_rows(estimator: Any, X: Any, reset: bool) -> Any:
    """A C-ordered float64 array, or a canonical float64 CSR matrix. The caller's arrays are never changed."""
    has_names = hasattr(estimator, "feature_names_in_")
    if (
        _is_plain(X, 2)
        and not has_names
        and (reset or X.shape[1] == getattr(estimator, "n_features_in_", None))
    ):
        if reset:
            estimator.n_features_in_ = X.shape[1]
    else:
        X = validate_data(estimator, X, reset=reset, dtype=np.float64, order="C", accept_sparse="csr")
    if not sparse.issparse(X):
        return np.require(X, np.float64, ["C", "A", "E"])
    X = type(X)((np.ascontiguousarray(X.data), X.indices, X.indptr), X.shape)
    X.check_format()  # Compiled code trusts the indices.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _one_for_each_row(estimator: Any, y: Any, rows: int, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    if not _is_plain(y, 1):
        y = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator
        )
    if len(y) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {rows} and y has {len(y)}."
        )
    return np.asarray(y, dtype)


def checked_targets(estimator: Any, y: Any, rows: int) -> np.ndarray:
    return _one_for_each_row(estimator, y, rows, np.float64)


def checked_labels(estimator: Any, y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    y = _one_for_each_row(estimator, y, rows, None)
    if y.dtype.kind not in "biuf":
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
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight and X have incompatible shapes: {weights.shape} for {rows} rows.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(weights, 0)
