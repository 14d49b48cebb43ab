"""A worker's side of a distributed Gram matrix: pieces of the rows, and kernel values against them."""

from copy import copy

import numpy as np

from widemargin.gram.factor import RowFactor
from widemargin.gram.layout import is_sparse, narrowed
from widemargin.gram.matrix import Matrix
from widemargin.gram.side import Side
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import Kernel
from widemargin.runtime.caching import cached_property
from widemargin.runtime.cholesky import square_of_zeros


class Layouts:
    """Makes the Gram matrix of any of a fit's rows, on the client or on a worker.

    The bound on float32's rounding needs a kernel value to have the same error wherever it is computed. So
    dense rows all take the layout of one `sample`. Sparse rows, whose layout lists their columns, take their
    own, and stay in float64.
    """

    def __init__(self, kernel: Kernel, sample: Matrix) -> None:
        self.terms = kernel.terms()
        self.shared = None if is_sparse(sample) else KernelGram(self.terms, sample)
        if self.shared is not None:  # Some pieces may be on the sample's grid, and others off it.
            self.shared.grid_records = {}

    def gram(self, X: Matrix) -> KernelGram:
        if self.shared is None:
            gram = KernelGram(self.terms, X)
            gram.suits_float32 = False
            return gram
        gram = self.shared.against(X)
        gram.right = gram.left
        return gram


class Piece:
    """Consecutive rows. A worker does not join its pieces, which would copy them.

    Each method answers for some `rows` of the piece, with one item for each.
    """

    def __init__(self, X: Matrix, layouts: Layouts, columns: np.ndarray | None, threads: int) -> None:
        self.X = X
        self.layouts = layouts
        self.threads = threads
        self.features = X if columns is None else narrowed(X, columns)

    @cached_property
    def gram(self) -> KernelGram:
        return self.layouts.gram(self.X)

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

    def _towards(self, Z: Matrix) -> KernelGram:
        """K(the piece's rows, Z)."""
        gram = copy(self.gram)
        gram.right = Side(gram.layout.rows(Z), gram.layout)
        return gram

    # Its part of a `Factor`. A worker adds up its pieces' answers to the methods in SUMS.

    def _factor(self, rows: np.ndarray) -> RowFactor:
        return RowFactor(self.features, rows, threads=self.threads)

    def times(self, rows: np.ndarray, W: np.ndarray) -> np.ndarray:
        return self._factor(rows).times(W, np.ones((len(W), len(rows)))).T

    def row_squares(self, rows: np.ndarray) -> np.ndarray:
        return self._factor(rows).row_squares()

    def exact_sum(self, rows: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return self._factor(rows).exact_sum(beta[:, 0])

    def transposed_times(self, rows: np.ndarray, B: np.ndarray) -> np.ndarray:
        return self._factor(rows).transposed_times(np.ascontiguousarray(B.T))[None]

    def column_norms(self, rows: np.ndarray, weights: np.ndarray, power: int) -> np.ndarray:
        return self._factor(rows).column_norms(weights.ravel(), power)[None]

    def hessian(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        width = self.features.shape[1]
        out = square_of_zeros(width)
        self._factor(rows).add_hessian(weights.ravel(), out)
        return out[None, :width, :width]


SUMS = "transposed_times", "column_norms", "hessian"
