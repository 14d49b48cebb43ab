"""Kernel matrices that compiled code computes, tile by tile."""

from collections.abc import Callable
from copy import copy

import numpy as np

from widemargin.gram import loops, matrix, tiles
from widemargin.gram.formulas import Term, can_cancel
from widemargin.gram.grid import PRODUCT_ROUNDINGS
from widemargin.gram.layout import SPARSE_COST, Layout, gathered
from widemargin.gram.loops import Block, Transposed
from widemargin.gram.matrix import (
    DOUBLE,
    SINGLE,
    Gram,
    Matrix,
)
from widemargin.gram.side import Side
from widemargin.gram.tiles import Panel
from widemargin.runtime.caching import cached_property
from widemargin.runtime.simd.vector import aligned, lanes_of, whole_vectors
from widemargin.runtime.threads import together

SPARSE_LEAST_FILL = 72  # Added to `least_fill`, times the sparse columns' share of the cost.
# Of a value's cost times its bytes. Below it, computing a value is as quick as copying its mirror image.
LEAST_COST_TO_MIRROR = 250
# A kernel suits float32 if its values, norms and parameters are in this range, and if its rounding error is
# expected to be at most this share of its values.
FLOAT32_RANGE = 1e-12, 1e12
MOST_FLOAT32_ERROR = 1e-3
# A symmetric matrix is read in strips of so many columns, which is whole vectors and whole tiles, and at most
# so many rows at a time.
STRIP, MOST_BELOW = 576, 8192
# Every panel reads the right rows, so for this many left rows they are first copied together. Scattered rows
# fill the cache with their neighbours: the copy took a fifth off two sparse fits, and 5% off narrow ones.
LEAST_LEFTS_TO_GATHER = 2000


class TileGram(Gram):
    """A kernel matrix that compiled code can read, through `tiles`."""

    left: Side
    right: Side
    records_in: dict[np.dtype, np.ndarray]  # For each precision, the kernel's leaves as `tiles.LEAF`.
    sparse_width = 0
    streamed_rows = 2048  # As many as stay in the second-level cache while every panel meets them.
    can_cancel = False  # Whether a distance between sparse rows can lose digits that the kernel needs.

    def tiled(self) -> "TileGram":
        return self

    def is_on_grid(self, lefts: np.ndarray, dtype: np.dtype) -> bool:
        """Whether these rows' products are summed in integers."""
        return False

    def left_subsets(self) -> list[np.ndarray]:
        """The left rows on a grid, and those off it. Within a subset, no row affects another's values."""
        return [np.arange(len(self.left.double.dense))]

    def operands(self, lefts: np.ndarray, rights: np.ndarray, dtype: np.dtype) -> Block:
        left, right = self.left.rows(dtype), self.right.rows(dtype)
        return Block(self.records_in[dtype], left, lefts, right, rights, np.zeros(1, np.intp))

    def panel(self, dtype: np.dtype) -> Panel:
        lanes = lanes_of(dtype)
        dense = lanes * (self.left.double.dense.shape[1] + len(self.records_in[dtype]))
        sparse = lanes * (1 + min(self.sparse_width, lanes * self.left.longest))
        memory = aligned(dense + sparse + (4 * tiles.HEIGHT + 1) * lanes, dtype)
        memory[dense : dense + lanes] = 0
        return Panel(
            dense=memory[:dense],
            sparse=memory[dense : dense + sparse],
            column_offsets=np.zeros(self.sparse_width, np.int32),
            lane_rows=np.empty(lanes, np.intp),
            tiles=memory[dense + sparse :].reshape(-1, lanes),
            packed=self.left.rows(dtype) if self.can_cancel else None,
        )

    def sweep(self, loop: Callable[..., None], block: Block, threads: int, *arguments: object) -> None:
        """Run a loop over panels, such as `loops.fill`, on as many threads as the work repays."""
        dtype = block.left.norms.dtype
        work = len(block.lefts) * len(block.rights) * self.cost * dtype.itemsize / SINGLE.itemsize
        panels = -(-len(block.lefts) // lanes_of(dtype))
        threads = min(threads, 1 + int(work / matrix.WORK_PER_THREAD), panels)
        together(threads, lambda: loop(self.panel(dtype), block, *arguments))

    def _slices(self, lefts: np.ndarray, rights: np.ndarray) -> list[slice]:
        """Slices of `rights` that fit in the cache, and bound the wait for Ctrl-C."""
        tiles_at_once = matrix.WORK_BETWEEN_SIGNALS / (1 + len(lefts) * self.cost * tiles.HEIGHT)
        step = tiles.HEIGHT * int(min(max(tiles_at_once, 4), self.streamed_rows // tiles.HEIGHT))
        return [slice(start, start + step) for start in range(0, len(rights), step)]

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        diagonal = -len(rights)  # So far to the left that every value is above it.
        for some in self._slices(lefts, rights):
            block = self.operands(lefts, rights[some], out.dtype)
            self.sweep(loops.fill, block, threads, out[some], diagonal)

    def fill_square(self, rows: np.ndarray, first: int, last: int, out: np.ndarray, threads: int = 1) -> None:
        if self.cost * out.itemsize < LEAST_COST_TO_MIRROR:
            return super().fill_square(rows, first, last, out, threads)
        rights = rows[first:last]
        new = out[first:last]
        for some in self._slices(rows, rights):
            block = self.operands(rows, rights[some], out.dtype)
            self.sweep(loops.fill, block, threads, new[some], first + some.start)
        loops.mirror(out, first, last)

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        out = np.zeros(whole_vectors(len(lefts), dtype))
        weights = weights.astype(dtype)
        nothing = Transposed(weights[:0], np.empty((0, 0)))
        for some in self._slices(lefts, rights):
            block = self.operands(lefts, rights[some], dtype)
            self.sweep(loops.expand, block, threads, weights[some], out, nothing)
        return out[: len(lefts)]


class KernelGram(TileGram):
    """The matrix of a kernel that is expanded into terms."""

    def __init__(self, terms: list[Term], X: Matrix, sparse_cost: float = SPARSE_COST) -> None:
        self.layout = layout = Layout(terms, X, sparse_cost)
        self.left = self.right = Side(layout.own_rows, layout)
        rows = layout.own_rows
        self.sparse_width = layout.sparse_width
        self.width = rows.dense.shape[1] + layout.sparse_width
        stored = rows.dense.shape[1] + SPARSE_COST * len(rows.values) / max(1, X.shape[0])
        self.cost = stored + matrix.FORMULA_COST * len(layout.leaves)
        sparse_share = (stored - rows.dense.shape[1]) / self.cost
        self.least_fill += int(SPARSE_LEAST_FILL * sparse_share)
        self.records_in = layout.records_in
        self.grid_records = self._grid_records()
        self.can_cancel = any(map(can_cancel, layout.leaves, rows.norms[:, :, tiles.SPARSE_PART]))

    def against(self, X: Matrix) -> "KernelGram":
        """K(X, right)."""
        other = copy(self)
        other.left = Side(self.layout.rows(X), self.layout)
        return other

    def _grid_records(self) -> dict[np.dtype, np.ndarray]:
        """The same as `records_in`, for each precision in which all the right rows are on a grid."""
        found = {}
        for dtype in (SINGLE, DOUBLE) if self.layout.step else ():
            if self.right.multiples.is_on_grid(dtype).all():
                found[dtype] = records = self.layout.records.copy()
                records["last"] = self.right.multiples.packed(dtype).shape[1]
                records["step"] = self.layout.step
        return found

    def is_on_grid(self, lefts: np.ndarray, dtype: np.dtype) -> bool:
        if dtype not in self.grid_records:
            return False
        left, right = (side.multiples.is_on_grid(dtype) for side in (self.left, self.right))
        return bool(left[lefts].all() and right.all())  # A cluster's worker replaces the right side.

    def left_subsets(self) -> list[np.ndarray]:
        if not (self.grid_records and len(misses := self.left.multiples.misses)):
            return super().left_subsets()
        return [np.flatnonzero(misses == each) for each in np.unique(misses)]

    def operands(self, lefts: np.ndarray, rights: np.ndarray, dtype: np.dtype) -> Block:
        if not self.is_on_grid(lefts, dtype):
            return super().operands(lefts, rights, dtype)
        left, right = self.left.on_grid[dtype], self.right.on_grid[dtype]
        return Block(self.grid_records[dtype], left, lefts, right, rights, np.zeros(1, np.intp))

    def sweep(self, loop: Callable[..., None], block: Block, threads: int, *arguments: object) -> None:
        count = len(block.rights)
        if len(block.lefts) >= LEAST_LEFTS_TO_GATHER and 0 < count < len(block.right.dense) / 2:
            block = block._replace(right=gathered(block.right, block.rights), rights=np.arange(count))
        super().sweep(loop, block, threads, *arguments)

    def exact_matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, threads: int
    ) -> np.ndarray:
        """Where the same rows are on both sides, one value serves K(x, z) and K(z, x)."""
        places = np.full(len(self.right.double.dense), -1)
        places[lefts] = np.arange(len(lefts))
        is_shared = places[rights] >= 0
        shared = rights[is_shared]
        if len(shared) < 2 * STRIP:
            return super().exact_matvec(lefts, rights, weights, threads)
        is_other = np.ones(len(lefts), bool)
        is_other[places[shared]] = False
        out = np.empty(len(lefts))
        out[is_other] = self.matvec(lefts[is_other], rights, weights, DOUBLE, threads)
        out[places[shared]] = self._symmetric_matvec(shared, weights[is_shared], threads)
        out[places[shared]] += self.matvec(shared, rights[~is_shared], weights[~is_shared], DOUBLE, threads)
        return out

    def _symmetric_matvec(self, rows: np.ndarray, weights: np.ndarray, threads: int) -> np.ndarray:
        """K(rows, rows) @ weights, from the squares on the diagonal and the values below them."""
        weights = np.pad(weights, (0, -len(rows) % lanes_of(DOUBLE)))
        out = np.zeros(len(weights))
        for first in range(0, len(rows), STRIP):
            strip = slice(first, min(first + STRIP, len(rows)))
            out[strip] += self.matvec(rows[strip], rows[strip], weights[strip], DOUBLE, threads)
            step = whole_vectors(
                min(MOST_BELOW, 1 + int(matrix.WORK_BETWEEN_SIGNALS / STRIP / self.cost)), DOUBLE
            )
            for start in range(first + STRIP, len(rows), step):
                below = slice(start, start + step)
                sums = np.empty((len(out[below]) // lanes_of(DOUBLE), STRIP))
                block = self.operands(rows[below], rows[strip], DOUBLE)
                self.sweep(
                    loops.expand, block, threads, weights[strip], out[below], Transposed(weights[below], sums)
                )
                out[strip] += sums.sum(axis=0)
        return out[: len(rows)]

    @cached_property
    def suits_float32(self) -> bool:  # type: ignore[override]
        scales = [self.sizes().max() ** 2, self.right.double.norms.max()]
        scales += [leaf.gamma for leaf in self.layout.leaves] + [term.factor for term in self.layout.terms]
        least, most = FLOAT32_RANGE
        if not all(least < scale < most for scale in scales):
            return False
        # The bound adds up every rounding; in practice they grow as the root of their number.
        allowed = np.sqrt(MOST_FLOAT32_ERROR * np.sqrt(self.right.longest_sum))
        return bool(np.all(self.right.rounding <= allowed * self.sizes()))

    def sizes(self) -> np.ndarray:
        return self.right.sizes

    @cached_property
    def _grid_rounding(self) -> np.ndarray:
        return Side(self.right.double, self.layout, PRODUCT_ROUNDINGS).rounding

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        """Among the right rows. Against others, which may be off the grid, their `Side` has the bound."""
        if dtype == DOUBLE:
            return self.right.double_rounding
        return self._grid_rounding if SINGLE in self.grid_records else self.right.rounding
