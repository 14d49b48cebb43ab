"""Rows as a kernel takes them, and the ways to choose among their columns."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from widemargin.gram.checks import checked_matrix
from widemargin.gram.layout import is_sparse
from widemargin.gram.matrix import Matrix, Sparse

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MatrixLike: TypeAlias = "ArrayLike | Sparse"  # DataFrames included.
ColumnsLike = slice | int | str | Iterable[int | str]
Columns = slice | list[int] | list[bool] | list[str]


def column_names(X: object) -> list[Hashable] | None:
    return list(X.columns) if hasattr(X, "columns") else None


def as_rows(X: Any, name: str) -> Matrix:
    """A finite, C-ordered float64 array or canonical CSR matrix. The caller's own is never changed."""
    X = X if hasattr(X, "tocsr") else np.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"{name} must be a matrix with a row for each point, but its shape is {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError(f"{name} must hold real numbers, not complex ones.")
    X = checked_matrix(X.tocsr(copy=True)) if hasattr(X, "tocsr") else np.require(X, np.float64, ["C", "A"])
    if not np.isfinite(X.data if is_sparse(X) else X).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return X


def plain_columns(columns: Any) -> Columns:
    """A slice, or a list of one type, whatever container the choice came in."""
    if isinstance(columns, slice):
        ends = columns.start, columns.stop, columns.step
        if all(end is None or isinstance(end, Integral) for end in ends) and columns.step != 0:
            return slice(*(None if end is None else int(end) for end in ends))
    else:
        given = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
        items = [item.item() if isinstance(item, np.generic) else item for item in given]
        if set(map(type, items)) in ({int}, {bool}, {str}):
            return items
    raise ValueError(
        "Columns must be a slice of positions, or one or more positions, names or booleans, all of one kind. "
        f"Got {columns!r}."
    )


def positions(columns: Columns, width: int, names: Sequence[Hashable] | None) -> Sequence[int]:
    """Where the chosen columns are, counted from 0, among `width` columns with these names."""
    chosen: Any = columns
    if isinstance(columns, slice):
        chosen = range(width)[columns]
    elif isinstance(columns[0], bool):
        if len(columns) != width:
            raise ValueError(f"The kernel's mask is for {len(columns)} columns, but there are {width}.")
        chosen = np.flatnonzero(columns).tolist()
    elif isinstance(columns[0], str):
        if names is None:
            raise ValueError(
                f"The kernel chooses columns by name, {columns}, so X must be a DataFrame with those names."
            )
        place = {name: number for number, name in enumerate(names)}
        if len(place) < width:
            raise ValueError("The kernel chooses columns by name, but several columns have the same name.")
        if missing := [name for name in columns if name not in place]:
            raise ValueError(f"The kernel reads the column {missing[0]!r}, which is not among {list(names)}.")
        chosen = [place[name] for name in columns]
    else:
        if beyond := [column for column in chosen if not -width <= column < width]:
            raise ValueError(
                f"The kernel reads column {beyond[0]}, but there are only {width}, counted from 0."
            )
        chosen = [column % width for column in chosen]
    if not len(chosen):
        raise ValueError(f"The kernel's choice {columns} takes none of the {width} columns.")
    return chosen


def take_columns(columns: slice | Sequence[int], X: Matrix) -> Matrix:
    """These columns, by position, of rows from `as_rows`, in the same form."""
    return X[:, columns].sorted_indices() if is_sparse(X) else np.ascontiguousarray(X[:, columns])
