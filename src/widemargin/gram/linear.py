"""The linear kernel's shortcut through w."""

from typing import Any

import numpy as np

from widemargin.gram.formulas import LINEAR, Term
from widemargin.gram.layout import SPARSE_COST
from widemargin.gram.matrix import DOUBLE, WORK_FOR_A_THREAD
from widemargin.gram.tiled import KernelGram
from widemargin.gram.tiles import Rows
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd import element, filled, fma, lanes, load, total
from widemargin.runtime.threads import parallel_map


@compiled
def _add_rows(
    rows: Rows, index: np.ndarray, weights: np.ndarray, dense: np.ndarray, sparse: np.ndarray
) -> None:
    for k in range(len(index)):
        row, weight = index[k], weights[k]
        x = rows.dense[row]
        for column in range(len(dense)):
            dense[column] += weight * x[column]
        if len(rows.values):
            for entry in range(rows.starts[0, row], rows.starts[0, row + 1]):
                sparse[element(rows.columns, entry)] += weight * element(rows.values, entry)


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
        w = np.zeros(self.right.double.dense.shape[1]), np.zeros(self.sparse_width)
        _add_rows(self.right.double, rights, self.layout.terms[0].factor * weights, *w)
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
