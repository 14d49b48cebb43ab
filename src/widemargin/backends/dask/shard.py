"""A worker's side of a distributed Gram matrix: pieces of the rows, and kernel values against them."""

from copy import copy

import numpy as np

from widemargin.gram.layout import is_sparse
from widemargin.gram.linear import kernel_gram, row_sums
from widemargin.gram.matrix import Matrix
from widemargin.gram.tiled import KernelGram, Side
from widemargin.kernels import Kernel


class Layouts:
    """Makes the Gram matrix of any of a fit's rows, on the client or on a worker.

    The bound on float32's rounding needs a kernel value to have the same error wherever it is computed. So
    dense rows all take the layout of one `sample`. Sparse rows, whose layout lists their columns, take their
    own, and stay in float64.
    """

    def __init__(self, kernel: Kernel, sample: Matrix) -> None:
        self.terms = kernel.terms()
        self.shared = None if is_sparse(sample) else kernel_gram(self.terms, sample)

    def gram(self, X: Matrix) -> KernelGram:
        if self.shared is None:
            gram = kernel_gram(self.terms, X)
            gram.suits_float32 = False
            return gram
        gram = self.shared.against(X)
        gram.right = gram.left
        return gram


class Piece:
    """Consecutive rows. A worker does not join its pieces, which would copy them.

    Each method answers for some `rows` of the piece, with one item for each.
    """

    def __init__(self, X: Matrix, layouts: Layouts, threads: int) -> None:
        self.X, self.gram, self.threads = X, layouts.gram(X), threads

    def take(self, rows: np.ndarray) -> Matrix:
        return self.X[rows]

    def suits_float32(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.gram.suits_float32)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return self.gram.sizes()[rows]

    def rounding(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return self.gram.rounding(dtype)[rows]

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.gram.diagonal(rows)

    def matvec(self, rows: np.ndarray, Z: Matrix, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return self._towards(Z).matvec(rows, np.arange(len(weights)), weights, dtype, self.threads)

    def block(self, rows: np.ndarray, Z: Matrix) -> np.ndarray:
        return self._towards(Z).block(np.arange(Z.shape[0]), rows, self.threads).T

    def sums(self, rows: np.ndarray, weights: np.ndarray) -> Matrix:
        """Instead, two rows that add up to Σ weights · rows, in twice float64's precision."""
        return row_sums(self.X, rows, weights, np.array([0, len(rows)]))

    def _towards(self, Z: Matrix) -> KernelGram:
        """K(the piece's rows, Z)."""
        gram = copy(self.gram)
        gram.right = Side(gram.layout.rows(Z), gram.layout)
        return gram
