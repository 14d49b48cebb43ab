"""Kernel matrices that the user gives: precomputed, or as a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.checks import checked_matrix
from widemargin.gram.formulas import LINEAR
from widemargin.gram.layout import NO_COLUMNS, NO_STARTS, NO_VALUES, is_sparse
from widemargin.gram.matrix import (
    DOUBLE,
    FORMULA_COST,
    Gram,
    row_count,
    take_rows,
)
from widemargin.gram.tiled import Side, TileGram
from widemargin.gram.tiles import Rows
from widemargin.runtime.compiler import frozen


class StoredGram(TileGram):
    """A precomputed matrix, with a row for each right row and a column for each left row."""

    cost = 3.0 * FORMULA_COST

    def __init__(self, matrix: np.ndarray) -> None:
        def side(dense: np.ndarray) -> Side:
            return Side(Rows(frozen(dense), NO_VALUES, NO_COLUMNS, NO_STARTS, np.zeros((1, len(dense), 2))))

        if is_sparse(matrix):
            raise ValueError("A precomputed kernel matrix must be dense.")
        self.matrix = checked_matrix(matrix)
        self.left, self.right = side(np.empty((matrix.shape[1], 0))), side(self.matrix)
        self.programs = {
            DOUBLE: np.array([(LINEAR, 1, tiles.LOOKUP, 0, 0, 1, 1, 1.0, 0.0, 1.0, 0)], tiles.LEAF)
        }

    def sizes(self) -> np.ndarray:
        return np.sqrt(np.maximum(abs(self.matrix.diagonal()), abs(self.matrix[:, 0])))


def call_kernel(function: Callable[[Any, Any], Any], X: Any, Z: Any) -> np.ndarray:
    """A user's kernel function, checked."""
    matrix = function(X, Z)
    matrix = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, DOUBLE)
    if matrix.shape != (expected := (row_count(X), row_count(Z))):
        raise ValueError(f"The kernel function must return a matrix of shape {expected}, not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return matrix


class FunctionGram(Gram):
    """The matrix of a Python function k(X, Z), asked for in pieces of bounded size."""

    cost = 1000.0
    PIECE = 2048

    def __init__(self, function: Callable[[Any, Any], Any], X: Any) -> None:
        self.function, self.X = function, X

    def _piece(self, rights: np.ndarray, lefts: np.ndarray) -> np.ndarray:
        return call_kernel(self.function, take_rows(self.X, rights), take_rows(self.X, lefts))

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        if len(rights):  # A user's function need not expect an empty list.
            out[:, : len(lefts)], out[:, len(lefts) :] = self._piece(rights, lefts), 0

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        out = np.zeros(len(lefts))
        for top in range(0, len(rights), self.PIECE):
            for start in range(0, len(lefts), self.PIECE):
                down, across = slice(top, top + self.PIECE), slice(start, start + self.PIECE)
                out[across] += weights[down] @ self._piece(rights[down], lefts[across])
        return out

    def sizes(self) -> np.ndarray:
        some = np.arange(0, row_count(self.X), 1 + row_count(self.X) // 64)
        return np.full(row_count(self.X), np.sqrt(abs(self._piece(some, some)).max()))
