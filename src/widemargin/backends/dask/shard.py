"""A worker's side of a distributed Gram matrix: its share of the rows, and kernel values against them."""

from copy import copy
from typing import Any

import numpy as np

from widemargin.backends.dask.partitions import stacked
from widemargin.gram.layout import is_sparse
from widemargin.gram.linear import kernel_gram, row_sums
from widemargin.gram.origin import moved
from widemargin.gram.tiled import KernelGram, Side
from widemargin.kernels import Kernel


class Layouts:
    """Makes the Gram matrix of any of a fit's rows, on the client or on a worker.

    The bound on float32's rounding needs a kernel value to have the same error wherever it is computed. So
    dense rows all take the layout of one `sample`. Sparse rows, whose layout lists their columns, take their
    own, and stay in float64.
    """

    def __init__(self, kernel: Kernel, sample: Any) -> None:
        self.terms = kernel.terms()
        self.shared = None if is_sparse(sample) else kernel_gram(self.terms, sample)

    def gram(self, X: Any) -> KernelGram:
        if self.shared is None:
            gram = kernel_gram(self.terms, X)
            gram.suits_float32 = False
            return gram
        gram = self.shared.against(X)
        gram.right = gram.left
        return gram


def _towards(gram: KernelGram, Z: Any) -> KernelGram:
    """K(the gram's own rows, Z)."""
    other = copy(gram)
    other.right = Side(gram.layout.rows(Z), gram.layout)
    return other


class Shard:
    """Its pieces are not joined, which would copy them. Its rows are numbered through all of them."""

    def __init__(
        self, pieces: list[Any], kernel: Kernel, sample: Any, origin: np.ndarray | None, threads: int
    ) -> None:
        layouts = Layouts(kernel, sample)
        self.pieces = [moved(piece, origin) for piece in pieces]
        self.grams = [layouts.gram(piece) for piece in self.pieces]
        self.offsets = np.cumsum([0, *(piece.shape[0] for piece in pieces)])
        self.threads = threads

    def _by_piece(self, rows: np.ndarray) -> list[tuple[int, slice, np.ndarray]]:
        """For ascending rows: each piece that has any, their places among `rows`, and their numbers in it."""
        cuts = np.searchsorted(rows, self.offsets).tolist()
        places = [slice(*cuts[k : k + 2]) for k in range(len(self.pieces))]
        return [(k, own, rows[own] - self.offsets[k]) for k, own in enumerate(places) if own.start < own.stop]

    def _marked(self, bits: np.ndarray) -> list[tuple[int, slice, np.ndarray]]:
        return self._by_piece(np.flatnonzero(np.unpackbits(bits)))

    def suits_float32(self) -> bool:
        return all(gram.suits_float32 for gram in self.grams)

    def sizes(self) -> np.ndarray:
        return np.concatenate([gram.sizes() for gram in self.grams])

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        return np.concatenate([gram.rounding(dtype) for gram in self.grams])

    def take(self, rows: np.ndarray) -> Any:
        return stacked([self.pieces[k][own] for k, _, own in self._by_piece(rows)])

    def sums(self, rows: np.ndarray, weights: np.ndarray) -> Any:
        """A few rows that add up to Σ weights · rows, in twice float64's precision."""
        parts = [(self.pieces[k], own, weights[places]) for k, places, own in self._by_piece(rows)]
        return stacked([row_sums(X, own, beta, np.array([0, len(own)])) for X, own, beta in parts])

    def diagonal(self, bits: np.ndarray) -> np.ndarray:
        return np.concatenate([self.grams[k].diagonal(own) for k, _, own in self._marked(bits)])

    def matvec(self, bits: np.ndarray, Z: Any, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
        rights = np.arange(len(weights))
        parts = [(_towards(self.grams[k], Z), own) for k, _, own in self._marked(bits)]
        return np.concatenate([gram.matvec(own, rights, weights, dtype, self.threads) for gram, own in parts])

    def block(self, bits: np.ndarray, Z: Any) -> np.ndarray:
        """[own row, row of Z]."""
        rights = np.arange(Z.shape[0])
        parts = [(_towards(self.grams[k], Z), own) for k, _, own in self._marked(bits)]
        return np.concatenate([gram.block(rights, own, self.threads).T for gram, own in parts])
