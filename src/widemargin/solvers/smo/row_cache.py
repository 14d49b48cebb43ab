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
NEW_AT_ONCE = 288  # Rows: whole tiles, and enough to repay packing the other rows for them.


def _restride(old: np.ndarray, new: np.ndarray, size: int) -> None:
    """Move a top left corner between two views of the same memory, overwriting only what has been moved."""
    if new.shape[1] != old.shape[1]:
        for r in range(size)[:: 1 if new.shape[1] < old.shape[1] else -1]:
            new[r, :size] = old[r, :size]


@compiled
def _write_columns(values: np.ndarray, places: np.ndarray, kernel: np.ndarray) -> None:
    """kernel[:, places] = values.T."""
    for r in range(len(kernel)):
        row = kernel[r]
        for k in range(len(places)):
            row[np.uintp(element(places, k))] = element(values, k * values.shape[1] + r)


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

    def in_known_places(self, gram: Gram, rows: np.ndarray, kernel: np.ndarray) -> np.ndarray | None:
        """An order for `rows` that leaves the known ones where they are, if `complete` would save time."""
        is_same = gram is self.gram and kernel.dtype == self.kernel.dtype
        if not (is_same and gram.cost > COSTLY and len(kernel) == len(rows)):
            return None
        _, places, known = np.intersect1d(self.rows[: len(rows)], rows, True, return_indices=True)
        if len(known) < LEAST_KNOWN * len(rows):
            return None
        order = np.full(len(rows), -1)
        order[places] = known
        order[order < 0] = np.setdiff1d(np.arange(len(rows)), known)
        return order

    def complete(self, gram: Gram, rows: np.ndarray, kernel: np.ndarray, threads: int) -> None:
        """Fill `kernel` for rows in that order, by computing only the new rows."""
        size = min(len(self.rows), len(rows))
        _restride(self.kernel, kernel, size)
        kernel[:, len(rows) :] = 0
        new = np.append(np.flatnonzero(self.rows[:size] != rows[:size]), np.arange(size, len(rows)))
        buffer = aligned(NEW_AT_ONCE * kernel.shape[1], kernel.dtype).reshape(NEW_AT_ONCE, -1)
        for first in range(0, len(new), NEW_AT_ONCE):
            places = new[first : first + NEW_AT_ONCE]
            values = buffer[: len(places)]
            gram.fill(rows[places], rows, values, threads)
            _write_columns(values, places, kernel)
            kernel[places] = values
