"""Kernel matrices that are given: stored, or as a function of the user's."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.checks import checked_matrix
from widemargin.gram.formulas import LINEAR
from widemargin.gram.layout import dense_rows, is_sparse
from widemargin.gram.matrix import DOUBLE, FORMULA_COST, WORK_PER_THREAD, Gram, row_count, take_rows
from widemargin.gram.side import Side
from widemargin.gram.tiled import TileGram
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.memory import element, fetch_and_increment
from widemargin.runtime.threads import together

# A user's k(X, Z). Its rows may be any sequence, of strings or graphs for example.
KernelFunction = Callable[[Any, Any], Any]


def _side(dense: np.ndarray) -> Side:
    return Side(dense_rows(dense, np.zeros((1, len(dense), 2))))


class StoredGram(TileGram):
    """A precomputed matrix, with a row for each right row and a column for each left row."""

    cost = 3.0 * FORMULA_COST
    streamed_rows = 192  # Its rows are long, so few of them stay in the cache.

    def __init__(self, matrix: np.ndarray) -> None:
        if is_sparse(matrix):
            raise ValueError("A precomputed kernel matrix must be dense.")
        self.matrix = checked_matrix(matrix)
        self.left = _side(np.empty((matrix.shape[1], 0)))
        self.right = _side(self.matrix)
        self.records_in = {
            DOUBLE: np.array([(LINEAR, 1, tiles.LOOKUP, 0, 0, 1, 1, 1.0, 0.0, 1.0, 0, 0.0)], tiles.LEAF)
        }

    def sizes(self) -> np.ndarray:
        return np.sqrt(np.maximum(abs(self.matrix.diagonal()), abs(self.matrix[:, 0])))


class BlockDiagonalGram(StoredGram):
    """Stored matrices of several problems, whose rows are numbered end to end, and start at `offsets`.

    As in a band matrix, rows are only as long as the largest block, and K[i, j] is at i × that length + j.
    """

    def __init__(self, offsets: np.ndarray, sizes: np.ndarray) -> None:
        length = np.diff(offsets).max()
        super().__init__(np.empty((len(sizes) + len(sizes) // length + 1, length)))
        self.left = _side(np.empty((len(sizes), 0)))
        self.offsets = offsets
        self._sizes = sizes

    def blocks(self) -> Iterator[np.ndarray]:
        """Each problem's matrix, for the caller to write."""
        length = self.matrix.shape[1]
        for first, last in pairwise(self.offsets.tolist()):
            rows = self.matrix.ravel()[first * length + first : last * length + first]
            yield rows.reshape(-1, length)[:, : last - first]

    def sizes(self) -> np.ndarray:
        return self._sizes


@compiled
def _gather(
    matrix: np.ndarray, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, counter: np.ndarray
) -> None:
    while True:
        r = fetch_and_increment(counter)
        if r >= len(rights):
            return
        row, own = matrix[rights[r]], out[r]
        for c in range(len(lefts)):
            own[c] = element(row, lefts[c])
        for c in range(len(lefts), len(own)):
            own[c] = 0.0


class PrecomputedGram(StoredGram):
    """A stored matrix to train on. A solver asks for its columns in any order, so it is read row by row."""

    cost = 200.0  # A scattered read from memory takes about as long. With 36, fits took up to twice as long.

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        counter = np.zeros(1, np.intp)
        threads = min(threads, 1 + int(len(rights) * len(lefts) * self.cost / WORK_PER_THREAD))
        together(threads, lambda: _gather(self.right.double.dense, rights, lefts, out, counter))

    def fill_square(self, rows: np.ndarray, first: int, last: int, out: np.ndarray, threads: int = 1) -> None:
        self.fill(rows[first:last], rows, out[first:last], threads)

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        order = np.argsort(lefts)
        out = np.empty(len(lefts))
        out[order] = super().matvec(lefts[order], rights, weights, dtype, threads)
        return out


def call_kernel(function: KernelFunction, X: Any, Z: Any) -> np.ndarray:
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
