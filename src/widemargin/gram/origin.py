"""Moving the origin of a linear model's rows.

Where Σβ = 0, any origin gives the same w. A near one keeps the digits of a column like a timestamp.
"""

import numpy as np

from widemargin.gram.layout import is_sparse, used_columns
from widemargin.gram.matrix import Matrix

FAR = 1e3  # A column is far from zero if its values exceed its range, or 1, by this factor.
SAMPLE = 32  # Rows that this is judged on.


def far_origin(X: Matrix, among: np.ndarray) -> np.ndarray | None:
    """A point among these rows, in the columns that are far from zero for their range, if there are any."""
    rows = X[among[:: 1 + len(among) // SAMPLE]]
    if is_sparse(rows) and abs(rows.data).max(initial=0) <= FAR:
        return None
    rows, columns = used_columns(rows)
    is_far = abs(rows[0]) > FAR * np.maximum(1, abs(rows - rows[0]).max(axis=0))
    if not is_far.any():
        return None
    origin = np.zeros(X.shape[1])
    origin[columns] = rows[0] * is_far
    return origin


def moved(X: Matrix, origin: np.ndarray | None) -> Matrix:
    """X − origin, sparse if X is."""
    if origin is None:
        return X
    return X - (type(X)(origin[None])[np.zeros(X.shape[0], np.intp)] if is_sparse(X) else origin)


def near_zero(vectors: Matrix) -> Matrix:
    """Support vectors, from an origin that is near them and leaves their zeros alone."""
    if not is_sparse(vectors):
        return vectors - np.clip(0, vectors.min(axis=0), vectors.max(axis=0))
    return moved(vectors, far_origin(vectors, np.arange(vectors.shape[0])))
