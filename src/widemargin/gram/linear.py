"""The linear kernel's shortcut through w."""

import numpy as np

from widemargin.gram.formulas import LINEAR, Term
from widemargin.gram.layout import SPARSE_COST, dense_rows, is_sparse
from widemargin.gram.matrix import WORK_FOR_A_THREAD, Matrix
from widemargin.gram.tiled import KernelGram
from widemargin.gram.tiles import Rows
from widemargin.runtime.compiler import compiled, frozen, inner
from widemargin.runtime.simd.arithmetic import filled, fma, total
from widemargin.runtime.simd.memory import element, load
from widemargin.runtime.simd.vector import lanes
from widemargin.runtime.threads import parallel_map

SPLITTER = 2.0**27 + 1  # Dekker's constant for float64.
# Rows are read several times faster in the order in which they are stored. So all of them are read, unless
# that is this many times more than are wanted.
IN_ORDER_SPEEDUP = 6
READ_COST = 4  # Multiply-adds, for a value that is read from memory and used once.
MATVEC_COST = 32  # For each row, in kernel values, however many rows there are.


@inner
def _halves(a: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to a, so that their products are exact (Dekker, 1971)."""
    high = SPLITTER * a - (SPLITTER * a - a)
    return high, a - high


@inner
def _add_product(total: float, error: float, a: float, b: float) -> tuple[float, float]:
    """total + a·b, and `error` plus what rounding took from the product and from the sum."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    error += a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    result = total + product
    added = result - total
    return result, error + ((total - (result - added)) + (product - added))


@compiled
def _add_rows(
    rows: Rows, index: np.ndarray, weights: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    errors = out[-1]
    width = rows.dense.shape[1]
    for function in range(len(out) - 1):
        w = out[function]
        for c in range(len(w)):
            errors[c] = 0.0
        for k in range(offsets[function], offsets[function + 1]):
            row = index[k]
            weight = weights[k]
            x = rows.dense[row]
            for c in range(width):
                w[c], errors[c] = _add_product(w[c], errors[c], weight, x[c])
            if len(rows.values):
                for entry in range(rows.starts[0, row], rows.starts[0, row + 1]):
                    c = width + element(rows.columns, entry)
                    w[c], errors[c] = _add_product(w[c], errors[c], weight, element(rows.values, entry))
        for c in range(len(w)):
            w[c], errors[c] = _add_product(w[c], 0.0, errors[c], 1.0)


def weighted_sums(
    rows: Rows, index: np.ndarray, weights: np.ndarray, offsets: np.ndarray, width: int
) -> np.ndarray:
    """w = Σ weights[k] · row index[k] between each two offsets; and last, what rounding took from the last w.

    It is summed in twice float64's precision, so that it does not depend on the order of terms that cancel.
    """
    out = np.zeros((len(offsets), width))
    _add_rows(rows, index, weights, offsets, out)
    return out


def row_sums(X: Matrix, index: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> Matrix:
    """`weighted_sums` of a matrix's rows, as a matrix of the same kind."""
    no_norms = np.empty((0, 0, 0))
    if not is_sparse(X):
        return weighted_sums(dense_rows(X, no_norms), index, weights, offsets, X.shape[1])
    used, columns = np.unique(X.indices, return_inverse=True)
    rows = Rows(
        dense=frozen(np.empty((X.shape[0], 0))),
        values=frozen(X.data),
        columns=frozen(columns.astype(np.int32)),
        starts=frozen(X.indptr.astype(np.intp)[None]),
        norms=no_norms,
    )
    sums = type(X)(weighted_sums(rows, index, weights, offsets, len(used)))
    return type(X)((sums.data, used[sums.indices], sums.indptr), (len(offsets), X.shape[1]))


@compiled
def _project(rows: Rows, index: np.ndarray, dense: np.ndarray, sparse: np.ndarray, out: np.ndarray) -> None:
    """out[k] = w · (row index[k]), where w comes as its `dense` and `sparse` columns."""
    for k in range(len(index)):
        row = index[k]
        product = 0.0
        x = rows.dense[row]
        whole = len(dense) - len(dense) % lanes(dense)
        if whole:
            sums = filled(dense, 0.0)
            for column in range(0, whole, lanes(dense)):
                sums = fma(load(x, column), load(dense, column), sums)
            product = total(sums)
        for column in range(whole, len(dense)):
            product += element(x, column) * element(dense, column)
        if len(rows.values):
            for entry in range(rows.starts[0, row], rows.starts[0, row + 1]):
                product += element(sparse, element(rows.columns, entry)) * element(rows.values, entry)
        out[k] = product


class LinearGram(KernelGram):
    """K = X Xᵀ, so Kβ = X w with w = Xᵀβ: two passes over the rows, always in float64."""

    suits_float32 = False

    def __init__(self, terms: list[Term], X: Matrix, sparse_cost: float = SPARSE_COST) -> None:
        super().__init__(terms, X, sparse_cost)
        self.rank = self.width

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        weights = self.layout.terms[0].factor * weights
        offsets = np.array([0, len(rights)])
        w, _ = weighted_sums(self.right.double, rights, weights, offsets, self.width)
        dense_width = self.width - self.sparse_width
        w_parts = w[:dense_width], w[dense_width:]
        count = len(self.left.double.dense)
        rows = np.arange(count) if count < IN_ORDER_SPEEDUP * len(lefts) else lefts
        out = np.empty(len(rows))
        step = 1 + int(WORK_FOR_A_THREAD / READ_COST / self.cost)
        parts = [slice(first, first + step) for first in range(0, len(rows), step)]
        parallel_map(threads, lambda part: _project(self.left.double, rows[part], *w_parts, out[part]), parts)
        return out if rows is lefts else out.take(lefts)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.sizes()[rows] ** 2

    def matvec_cost(self, size: int) -> float:
        return MATVEC_COST * self.cost


def kernel_gram(terms: list[Term], X: Matrix, sparse_cost: float = SPARSE_COST) -> KernelGram:
    is_linear = [leaf.formula for term in terms for leaf in term.leaves] == [LINEAR]
    return (LinearGram if is_linear else KernelGram)(terms, X, sparse_cost)
