"""Kernel matrices that the user gives: precomputed, or as a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.checks import checked_matrix
from widemargin.gram.formulas import LINEAR
from widemargin.gram.layout import dense_rows, is_sparse
from widemargin.gram.matrix import DOUBLE, FORMULA_COST, Gram, row_count, take_rows
from widemargin.gram.tiled import Side, TileGram

# A user's k(X, Z). Its rows may be any sequence, of strings or graphs for example.
KernelFunction = Callable[[Any, Any], Any]

# As shares of a row's largest value. The first is float32's rounding. Sampled and approximate kernels stay
# below the second, and a matrix whose rows and columns are out of step does not.
ROUNDING_ASYMMETRY, MOST_ASYMMETRY = 1e-6, 0.1
# A function's matrix is asked for in so many strips, each from its diagonal on: 56% of the values.
STRIPS, LEAST_STRIP = 8, 512


def _asymmetry(K: np.ndarray) -> tuple[float, int, int]:
    """About the largest |K[i, j] − K[j, i]|, as a share of its row's largest value; and that i and j."""
    # Kv and Kᵀv differ most in the least symmetric row, and cost far less than a transpose.
    v = np.sin(np.arange(1, len(K) + 1))
    i = int(abs(K @ v - v @ K).argmax())
    j = int(abs(K[i] - K[:, i]).argmax())
    size = max(abs(K[i]).max(), abs(K[j, i]))
    return size and abs(K[i, j] - K[j, i]) / size, i, j


def symmetric_part(K: np.ndarray) -> np.ndarray:
    """All of K that βᵀKβ depends on."""
    asymmetry, i, j = _asymmetry(K)
    if asymmetry > MOST_ASYMMETRY:
        raise ValueError(
            f"The kernel matrix must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and K[{j}, {i}] is "
            f"{K[j, i]:.6g}. If its rows and columns are in the same order, use (K + K.T) / 2."
        )
    return K if asymmetry <= ROUNDING_ASYMMETRY else (K + K.T) / 2


class StoredGram(TileGram):
    """A precomputed matrix, with a row for each right row and a column for each left row."""

    cost = 3.0 * FORMULA_COST
    streamed_rows = 192  # Its rows are long, so few of them stay in the cache.

    def __init__(self, matrix: np.ndarray) -> None:
        def side(dense: np.ndarray) -> Side:
            return Side(dense_rows(dense, np.zeros((1, len(dense), 2))))

        if is_sparse(matrix):
            raise ValueError("A precomputed kernel matrix must be dense.")
        self.matrix = checked_matrix(matrix)
        self.left = side(np.empty((matrix.shape[1], 0)))
        self.right = side(self.matrix)
        self.programs = {
            DOUBLE: np.array([(LINEAR, 1, tiles.LOOKUP, 0, 0, 1, 1, 1.0, 0.0, 1.0, 0)], tiles.LEAF)
        }

    def sizes(self) -> np.ndarray:
        return np.sqrt(np.maximum(abs(self.matrix.diagonal()), abs(self.matrix[:, 0])))


def call_kernel(function: KernelFunction, X: Any, Z: Any) -> np.ndarray:
    """A user's kernel function, checked."""
    matrix = function(X, Z)
    matrix = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, DOUBLE)
    if matrix.shape != (expected := (row_count(X), row_count(Z))):
        raise ValueError(f"The kernel function must return a matrix of shape {expected}, not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return matrix


def whole_matrix(function: KernelFunction, X: Any) -> np.ndarray:
    """The `symmetric_part` of k(X, X). If the function proves symmetric, it is asked for one triangle."""
    rows = np.arange(row_count(X))
    height = max(LEAST_STRIP, -(-len(rows) // STRIPS))
    K = np.empty((len(rows), len(rows)))
    for top in range(0, len(rows), height):
        bottom = top + height
        strip = call_kernel(function, take_rows(X, rows[top:bottom]), take_rows(X, rows[top:]))
        square = strip[:, :height]
        if _asymmetry(square)[0] > ROUNDING_ASYMMETRY:
            return symmetric_part(call_kernel(function, X, X))
        K[top:bottom, top:] = strip
        K[bottom:, top:bottom] = strip[:, height:].T
    return K


class FunctionGram(Gram):
    """The matrix of a Python function k(X, Z), asked for in pieces of bounded size."""

    cost = 1000.0
    PIECE = 2048  # Rows on each side, in one call of the function.
    SAMPLE = 64  # Rows from which the size of its values is estimated.

    def __init__(self, function: KernelFunction, X: Any) -> None:
        self.function = function
        self.X = X

    def _piece(self, rights: np.ndarray, lefts: np.ndarray) -> np.ndarray:
        return call_kernel(self.function, take_rows(self.X, rights), take_rows(self.X, lefts))

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        if len(rights):  # A user's function need not expect an empty list.
            out[:, : len(lefts)] = self._piece(rights, lefts)
            out[:, len(lefts) :] = 0

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        out = np.zeros(len(lefts))
        for top in range(0, len(rights), self.PIECE):
            for start in range(0, len(lefts), self.PIECE):
                down = slice(top, top + self.PIECE)
                across = slice(start, start + self.PIECE)
                out[across] += weights[down] @ self._piece(rights[down], lefts[across])
        return out

    def sizes(self) -> np.ndarray:
        sample = np.arange(0, row_count(self.X), 1 + row_count(self.X) // self.SAMPLE)
        return np.full(row_count(self.X), np.sqrt(abs(self._piece(sample, sample)).max()))
