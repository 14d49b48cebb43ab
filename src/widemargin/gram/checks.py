"""What must hold of a matrix before compiled code, which checks no index, may read it."""

import numpy as np

from widemargin.gram.matrix import DOUBLE, SINGLE, Matrix, Sparse

# Values. A smaller float32 array is copied to float64, which costs less than compiling the loops for it.
LEAST_KEPT_IN_FLOAT32 = 2**19


def stored_type(X: Matrix) -> np.dtype:
    """Of the rows that tiles read. They widen float32 as they go, so results are those of a float64 copy."""
    is_kept = isinstance(X, np.ndarray) and X.dtype == SINGLE and X.size >= LEAST_KEPT_IN_FLOAT32
    return SINGLE if is_kept else DOUBLE


def check_sparse(X: Sparse) -> None:
    """Refuse a CSR matrix whose indices point outside it. SciPy's own check misses some."""
    if X.format != "csr":
        raise ValueError(f"Sparse rows must be in CSR format, not {X.format.upper()}.")
    starts, columns = X.indptr, X.indices
    spans_the_values = (
        len(starts) == X.shape[0] + 1 and starts[0] == 0 and starts[-1] <= len(columns) == len(X.data)
    )
    if not spans_the_values or (starts[1:] < starts[:-1]).any():  # `np.diff` could overflow.
        raise ValueError("The rows of a sparse matrix overlap, or run past its values.")
    if len(columns) and not 0 <= columns.min() <= columns.max() < X.shape[1]:
        raise ValueError(f"A sparse matrix of {X.shape[1]} columns has an index outside them.")


def checked_matrix(X: Matrix, width: int | None = None, dtype: np.dtype = DOUBLE) -> Matrix:
    """X as an array of `dtype` or a canonical float64 CSR matrix, with `width` columns if that is given."""
    if X.ndim != 2:
        raise ValueError(f"Expected a matrix, but its shape is {X.shape}.")
    if width is not None and X.shape[1] != width:
        raise ValueError(f"The rows have {X.shape[1]} columns, but the kernel's other rows have {width}.")
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X, dtype)
    check_sparse(X)
    if not (X.dtype == np.float64 and X.data.flags.c_contiguous and X.has_canonical_format):
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
    return X
