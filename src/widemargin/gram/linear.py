"""The linear kernel's shortcut through w."""

from typing import Any

import numpy as np

from widemargin.gram.formulas import LINEAR, Term
from widemargin.gram.layout import NO_COLUMNS, NO_STARTS, NO_VALUES, SPARSE_COST, is_sparse
from widemargin.gram.matrix import DOUBLE, WORK_FOR_A_THREAD
from widemargin.gram.tiled import KernelGram
from widemargin.gram.tiles import Rows
from widemargin.runtime.compiler import compiled, frozen, inner
from widemargin.runtime.simd.arithmetic import filled, fma, total
from widemargin.runtime.simd.memory import element, load
from widemargin.runtime.simd.vector import lanes
from widemargin.runtime.threads import parallel_map

SPLITTER = 2.0**27 + 1


@inner
def _halves(a: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to a, so that their products are exact (Dekker, 1971)."""
    high = SPLITTER * a - (SPLITTER * a - a)
    return high, a - high


@inner
def _add_product(total: float, error: float, a: float, b: float) -> tuple[float, float]:
    """total + a·b, and `error` plus what rounding took from the product and from the sum."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error += a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    result = total + product
    added = result - total
    return result, error + ((total - (result - added)) + (product - added))


@compiled
def _add_rows(
    rows: Rows,
    index: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    errors: np.ndarray,
) -> None:
    width = rows.dense.shape[1]
    for function in range(len(out)):
        w = out[function]
        for c in range(len(w)):
            errors[c] = 0.0
        for k in range(offsets[function], offsets[function + 1]):
            row, weight = index[k], weights[k]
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
    _add_rows(rows, index, weights, offsets, out[:-1], out[-1])
    return out


def row_sums(X: Any, index: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> Any:
    """`weighted_sums` of a matrix's rows, as a matrix of the same kind."""
    no_norms = np.empty((0, 0, 0))
    if not is_sparse(X):
        return weighted_sums(
            Rows(frozen(X), NO_VALUES, NO_COLUMNS, NO_STARTS, no_norms), index, weights, offsets, X.shape[1]
        )
    used, columns = np.unique(X.indices, return_inverse=True)
    parts = np.empty((X.shape[0], 0)), X.data, columns.astype(np.int32), X.indptr.astype(np.intp)[None]
    dense, values, columns, starts = map(frozen, parts)
    sums = type(X)(
        weighted_sums(Rows(dense, values, columns, starts, no_norms), index, weights, offsets, len(used))
    )
    return type(X)((sums.data, used[sums.indices], sums.indptr), (len(offsets), X.shape[1]))


@compiled
def _project(rows: Rows, index: np.ndarray, dense: np.ndarray, sparse: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(index)):
        row, product = index[k], 0.0
        x, whole = rows.dense[row], len(dense) - len(dense) % lanes(dense)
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

    def __init__(self, terms: list[Term], X: Any, sparse_cost: float = SPARSE_COST) -> None:
        super().__init__(terms, X, sparse_cost)
        self.rank = self.width

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        weights, offsets = self.layout.terms[0].factor * weights, np.array([0, len(rights)])
        whole, _ = weighted_sums(self.right.double, rights, weights, offsets, self.width)
        w = whole[: self.width - self.sparse_width], whole[self.width - self.sparse_width :]
        # Rows are read several times faster in the order in which they are stored.
        count = len(self.left.double.dense)
        rows = np.arange(count) if count < 6 * len(lefts) else lefts
        out, step = np.empty(len(rows)), 1 + int(WORK_FOR_A_THREAD / 4 / self.cost)
        parts = [slice(first, first + step) for first in range(0, len(rows), step)]
        parallel_map(threads, lambda part: _project(self.left.double, rows[part], *w, out[part]), parts)
        return out if rows is lefts else out.take(lefts)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.sizes()[rows] ** 2

    def matvec_cost(self, size: int) -> float:
        return 32 * self.cost


def kernel_gram(terms: list[Term], X: Any, sparse_cost: float = SPARSE_COST) -> KernelGram:
    is_linear = [leaf.formula for term in terms for leaf in term.leaves] == [LINEAR]
    return (LinearGram if is_linear else KernelGram)(terms, X, sparse_cost)
