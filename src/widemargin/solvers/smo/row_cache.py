"""`RowCache`: the memory for a working set's kernel rows. The next working set may take over its values."""

import numpy as np

from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.memory import element
from widemargin.runtime.simd.vector import aligned, whole_vectors
from widemargin.solvers.control import Options
from widemargin.solvers.smo.sizes import COSTLY, cache_bytes

GROWTH = 16  # New memory is this many times what is needed, so that it is seldom replaced.
# Of a working set's rows. The others are computed in full, so with half known, symmetry would save as much.
LEAST_KNOWN = 0.6
STRIP = 64  # Rows that are transposed together.


@compiled
def _move(old: np.ndarray, kept: np.ndarray, new: np.ndarray) -> None:
    """new[r, c] = old[kept[r], kept[c]], in the same memory. Each pass overwrites only what it has read."""
    target = new if new.shape[1] <= old.shape[1] else old
    for r in range(len(kept)):
        source, row = old[kept[r]], target[r]
        for c in range(len(kept)):
            row[c] = element(source, kept[c])
    for r in range(len(kept) - 1 if new.shape[1] > old.shape[1] else 0, 0, -1):
        source, row = old[r], new[r]
        for c in range(len(kept) - 1, -1, -1):
            row[np.uintp(c)] = element(source, c)


@compiled
def _mirror_up(kernel: np.ndarray, known: int) -> None:
    """Complete the first rows from the others, a strip at a time so that reads stay in the cache."""
    for first in range(known, kernel.shape[1], STRIP):
        for r in range(known):
            for c in range(first, min(first + STRIP, kernel.shape[1])):
                kernel[r, c] = kernel[c, r] if c < len(kernel) else 0.0


class RowCache:
    """Only the memory that is written is resident."""

    def __init__(self, options: Options) -> None:
        self.most_bytes = cache_bytes(options)
        self.clear()

    def clear(self) -> None:
        self.memory = np.empty(0)
        self.keep(None, np.empty(0, np.intp), np.empty((0, 0)))

    def keep(self, gram: Gram | None, rows: np.ndarray, kernel: np.ndarray) -> None:
        """Note that the memory holds K(rows, rows), in the top left corner of `kernel`."""
        self.gram = gram
        self.rows = rows
        self.kernel = kernel

    def matrix(self, size: int, dtype: np.dtype) -> np.ndarray:
        """For as many of a working set's kernel rows as fit."""
        length = whole_vectors(size, dtype)
        needed = min(size * length * dtype.itemsize, self.most_bytes)
        if needed > self.memory.nbytes:
            self.clear()
            self.memory = aligned(min(GROWTH * needed, self.most_bytes) // DOUBLE.itemsize + 1, DOUBLE)
        values = self.memory.view(dtype)
        return values[: min(size, len(values) // length) * length].reshape(-1, length)

    def known_first(self, gram: Gram, rows: np.ndarray, kernel: np.ndarray) -> np.ndarray | None:
        """An order for `rows` that begins with the known ones, if `complete` would save time with it."""
        is_same = gram is self.gram and kernel.dtype == self.kernel.dtype
        if not (is_same and gram.cost > COSTLY and len(kernel) == len(rows)):
            return None
        _, old, new = np.intersect1d(self.rows, rows, assume_unique=True, return_indices=True)
        if len(new) < LEAST_KNOWN * len(rows):
            return None
        return np.append(new[np.argsort(old)], np.setdiff1d(np.arange(len(rows)), new))

    def complete(self, gram: Gram, rows: np.ndarray, kernel: np.ndarray, threads: int) -> None:
        """Fill `kernel` for rows in that order: move the known values into place, and compute the others."""
        old = np.flatnonzero(np.isin(self.rows, rows))
        known = len(old)
        _move(self.kernel, old, kernel)
        gram.fill(rows[known:], rows, kernel[known:], threads)
        _mirror_up(kernel, known)
