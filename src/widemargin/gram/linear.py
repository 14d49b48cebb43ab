"""The linear kernel's matrix, whose factor is the rows themselves."""

import numpy as np

from widemargin.gram.checks import checked_matrix
from widemargin.gram.factor import Factor, RowFactor, compacted
from widemargin.gram.formulas import LINEAR, Leaf, Term
from widemargin.gram.layout import SPARSE_COST, entries, is_sparse, narrowed
from widemargin.gram.matrix import FORMULA_COST, Gram, Matrix
from widemargin.gram.tiled import KernelGram
from widemargin.runtime.caching import cached_property

# With so few rows for each dense column, kernel values cost less than Newton's matrices.
ROWS_PER_COLUMN = 4
SHORT_ROW = 64  # Values. Shorter rows are copied into the solver's order, since it reads that far faster.


class LinearGram(Gram):
    """K = XXᵀ. Only small or wide problems, and Platt's solver, ask for its values."""

    has_factor = True

    def __init__(self, X: Matrix) -> None:
        self.X = checked_matrix(X)
        self.stored = self.X.size / max(1, self.X.shape[0])
        self.cost = FORMULA_COST + min(X.shape[1], SPARSE_COST * self.stored)

    def factor(self, rows: np.ndarray, bias_columns: np.ndarray, threads: int) -> Factor:
        is_copied = self.stored < SHORT_ROW or self.X.shape[1] > self.stored * len(rows)
        if is_copied:
            return compacted(self.X[rows], bias_columns, threads)
        return RowFactor(self.X, rows, bias_columns, threads)

    @cached_property
    def _tiled(self) -> KernelGram:
        return KernelGram([Term(1.0, (Leaf(LINEAR),))], self.X)

    def for_pair_steps(self, rows: int) -> Gram | None:
        width = self.X.shape[1]
        is_dense = SPARSE_COST * self.stored > width
        return self._tiled if is_dense and rows <= ROWS_PER_COLUMN * width else None

    def tiled(self) -> KernelGram:
        return self._tiled

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        self._tiled.fill(rights, lefts, out, threads)

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        return products(self.X[lefts], row_sums(self.X, rights, weights, np.array([0, len(rights)])))[:, 0]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.sqrt(RowFactor(self.X).row_squares())

    def sizes(self) -> np.ndarray:
        return self._sizes


def row_sums(X: Matrix, index: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> Matrix:
    """w = Σ weights[k] · row index[k] between each two offsets, as a matrix of X's kind.

    It is summed in twice float64's precision, so that it does not depend on the order of terms that cancel.
    """
    used, index = np.unique(index, return_inverse=True)
    factor = compacted(X[used], index=index)
    return factor.as_rows(factor.exact_sums(weights, offsets).sum(axis=1))


def products(X: Matrix, w: Matrix, threads: int = 1) -> np.ndarray:
    """[row, function]: x·w. A row's products do not depend on the other rows, as they would with BLAS."""
    if is_sparse(w) and w.shape[1] > X.size + w.size:  # A dense w would dwarf them.
        columns = np.unique(np.append(entries(X)[1], 0))
        X, w = narrowed(X, columns), narrowed(w, columns)
    w = w.toarray() if is_sparse(w) else w
    return RowFactor(X, threads=threads).times(w, np.ones((len(w), X.shape[0]))).T
