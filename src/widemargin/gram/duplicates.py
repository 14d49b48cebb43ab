"""Finding identical rows. Merged into one, with their total weight, they give the same optimum."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.layout import NO_COLUMNS, is_sparse
from widemargin.gram.matrix import Matrix
from widemargin.runtime.compiler import compiled, frozen
from widemargin.runtime.simd.memory import element
from widemargin.runtime.threads import parallel_map

# The hash mixes bits by multiplying by these odd numbers, and by folding the high half onto the low.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio.
SCRAMBLE = np.uint64(0xD6E8FEB86659FD93)
HALF = np.uint64(32)
ZERO = np.uint64(0)
VALUES_PER_TASK = 200_000  # What a thread takes at a time.


class RowStatistics(NamedTuple):
    """For each row, whatever its container: a hash, its mean, and its squared deviations from that."""

    hashes: np.ndarray
    means: np.ndarray
    deviations: np.ndarray


@compiled
def _survey(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int, out: RowStatistics
) -> None:
    """Fill `out` for CSR rows or, without `columns`, dense ones."""
    for row in range(len(starts) - 1):
        start = starts[row]
        count = starts[row + 1] - starts[row]
        # Sums are taken from a value of the row's own, or they would cancel far from the origin.
        origin = np.float64(element(values, start)) if count == width else 0.0
        hashed, total, squares = ZERO, 0.0, 0.0
        for k in range(count):  # Zeros add nothing, so dense and sparse rows hash alike.
            column = element(columns, start + k) if len(columns) else k
            mixed = np.float64(element(values, start + k)).view(np.uint64) + np.uint64(column + 1) * GOLDEN
            mixed = (mixed ^ (mixed >> HALF)) * SCRAMBLE
            mixed = (mixed ^ (mixed >> HALF)) * SCRAMBLE
            hashed += mixed ^ (mixed >> HALF) if element(values, start + k) else ZERO
        for k in range(count):
            value = element(values, start + k) - origin
            total += value
            squares += value * value
        out.hashes[row] = hashed
        out.means[row] = origin + total / width
        out.deviations[row] = squares - total * total / width


def row_statistics(X: Matrix, threads: int = 1) -> RowStatistics:
    n, width = X.shape
    if is_sparse(X):
        values = X.data
        columns = frozen(X.indices.astype(np.int32, copy=False))
        starts = X.indptr.astype(np.intp)
    else:
        values = X.reshape(-1)
        columns = NO_COLUMNS
        starts = np.arange(n + 1) * width
    values = frozen(values)
    out = RowStatistics(np.empty(n, np.uint64), np.empty(n), np.empty(n))
    step = 1 + n * VALUES_PER_TASK // (1 + len(values))

    def part(first: int) -> None:
        own = RowStatistics(*(array[first : first + step] for array in out))
        _survey(values, columns, starts[first : first + step + 1], width, own)

    parallel_map(threads, part, range(0, n, step))
    return out


class Duplicates(NamedTuple):
    """Rows in groups of identical ones: group u is order[offsets[u]:offsets[u + 1]]."""

    order: np.ndarray
    offsets: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        return self.order[self.offsets[:-1]]

    def earliest(self) -> np.ndarray:
        """Each group's lowest row: a name for it that does not depend on which other rows there are."""
        return np.minimum.reduceat(self.order, self.offsets[:-1])

    def groups(self, rows: int) -> np.ndarray:
        """Each row's group, or −1."""
        groups = np.full(rows, -1)
        groups[self.order] = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        return groups

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each group's sum along the last axis."""
        return np.add.reduceat(values[..., self.order], self.offsets[:-1], axis=-1)


def find_duplicates(rows: RowStatistics | None, labels: np.ndarray, among: np.ndarray) -> Duplicates:
    """Group the rows `among` that agree in label, 64-bit hash and mean. Without statistics, all differ.

    Groups are sorted by integer label, then by hash. That shuffles sorted data, and makes the order, and so
    the model, the same however the caller's rows were ordered.
    """
    labels = labels[among]
    if rows is None:
        return Duplicates(among[np.argsort(labels, kind="stable")], np.arange(len(among) + 1))
    keys = rows.hashes.take(among)
    if labels.dtype.kind == "f":
        keys = (keys ^ (labels + 0.0).view(np.uint64)) * GOLDEN
    elif bits := int(labels.max(initial=0)).bit_length():
        keys >>= np.uint64(bits)
        keys |= labels.astype(np.uint64) << np.uint64(64 - bits)
    sorter = np.argsort(keys)
    order = among.take(sorter)
    starts_group = np.zeros(len(among) + 1, bool)
    starts_group[0] = starts_group[-1] = True
    for unsorted, places in (rows.hashes, order), (rows.means, order), (labels, sorter):
        values = unsorted.take(places)
        starts_group[1:-1] |= values[1:] != values[:-1]
    return Duplicates(order, np.flatnonzero(starts_group))
