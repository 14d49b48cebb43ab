"""`DeviceGram`: a `Gram` whose values are computed on the device. It takes and returns the host's arrays."""

import itertools
from abc import abstractmethod
from copy import copy
from functools import reduce
from operator import add, mul

import cupy
import numpy as np
from scipy import sparse

from widemargin.backends.cuda import device
from widemargin.backends.cuda.device import DeviceArray, download, in_use, require, slices, upload
from widemargin.backends.cuda.tiles import ROW_COPIES, LeafRows, leaf_tile, upload_rows
from widemargin.gram.given import StoredGram
from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.gram.side import Side
from widemargin.gram.tiled import KernelGram, TileGram
from widemargin.gram.tiles import PRODUCTS, SPARSE_PART, WHOLE
from widemargin.runtime.caching import cached_property
from widemargin.solvers.solve import SMALL_ROWS

MOST_RIGHTS = 4096  # In a tile, so that sums in and across tiles keep within DOUBLE_SUM_ERROR's additions.
TILE_COPIES = 10  # Arrays of a tile's size that exist at once, for the sigmoid in a sum of products.
CENTRING_ROUNDINGS = 4  # What centring and rounding two rows adds to the roundings of their product.


class DeviceGram(Gram):
    """The matrix `host`, computed in tiles that fit in the device's free memory."""

    cost = 100.0  # An estimate. Whatever the rows' width, what the host waits for is a value's transfer.
    least_fill = 1024  # On Fashion-MNIST, half as many calls as with 64, for at most three times the bytes.
    is_repeatable = False  # cuBLAS orders a sum by the tile's shape, so a value's rounding error can change.

    def __init__(self, host: TileGram) -> None:
        self.host = host
        self.width = host.width

    @abstractmethod
    def _tile(self, rights: DeviceArray, lefts: DeviceArray, dtype: np.dtype) -> DeviceArray:
        """K[right, left], in at least this precision."""

    def _numbers_held(self, height: int, width: int) -> int:
        """The most numbers that are on the device for a tile of this shape."""
        return TILE_COPIES * height * width

    def _tiling(self, rights: int, lefts: int, functions: int = 0) -> tuple[list[slice], list[slice]]:
        """Runs of the right and of the left rows. The tile's longer side is halved until it fits."""
        capacity = device.tile_capacity()
        height = max(1, min(rights, MOST_RIGHTS))
        width = max(1, lefts)
        while (held := self._numbers_held(height, width) + 2 * functions * (height + width)) > capacity:
            if height == width == 1:
                require(held * DOUBLE.itemsize, "one kernel value")
                break
            if height > width:
                height = (height + 1) // 2
            else:
                width = (width + 1) // 2
        return slices(rights, height), slices(lefts, width)

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        lefts = np.resize(lefts, out.shape[1])  # With the padding filled too, `out` takes one transfer.
        with in_use():
            for down, across in itertools.product(*self._tiling(len(rights), len(lefts))):
                tile = self._tile(upload(rights[down]), upload(lefts[across]), out.dtype)
                download(tile, out[down, across])

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        return self.weighted_sums(lefts, rights, weights[None], dtype)[0]

    def weighted_sums(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray | sparse.csc_matrix, dtype: np.dtype
    ) -> np.ndarray:
        """weights[function, right] @ K[right, left]. The sums are in float64, whatever the values' type."""
        functions = weights.shape[0]
        out = np.empty((functions, len(lefts)))
        with in_use():
            right_runs, left_runs = self._tiling(len(rights), len(lefts), functions)
            for across in left_runs:
                columns = upload(lefts[across])
                sums = cupy.zeros((functions, len(columns)))
                for down in right_runs:
                    tile = self._tile(upload(rights[down]), columns, dtype)
                    sums += upload(weights[:, down]) @ tile.astype(DOUBLE, copy=False)
                download(sums, out[:, across])
        return out

    def sizes(self) -> np.ndarray:
        return self.host.sizes()

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.host.diagonal(rows)


class DeviceStoredGram(DeviceGram):
    """A precomputed matrix, or that of a kernel function."""

    def __init__(self, host: StoredGram) -> None:
        super().__init__(host)
        require(host.matrix.nbytes, "the kernel matrix")
        self.matrix = upload(host.matrix)

    def _tile(self, rights: DeviceArray, lefts: DeviceArray, dtype: np.dtype) -> DeviceArray:
        return self.matrix[rights[:, None], lefts]


class DeviceKernelGram(DeviceGram):
    """A sum of products of leaves. If `earlier` has the right rows on the device, they are shared."""

    host: KernelGram
    right: list[LeafRows]

    def __init__(self, host: KernelGram, earlier: Gram | None = None) -> None:
        super().__init__(host)
        if isinstance(earlier, DeviceKernelGram):
            self.right = earlier.right
        else:
            self.right = upload_rows(host.layout, host.right.double)
        self.left = self.right if host.left is host.right else upload_rows(host.layout, host.left.double)

    def _tile(self, rights: DeviceArray, lefts: DeviceArray, dtype: np.dtype) -> DeviceArray:
        layout = self.host.layout
        can_cancel = layout.records_in[dtype]["measure"] != PRODUCTS  # Where the host sums differences.
        # Each leaf's tile is computed only when its term asks for it.
        leaves = (
            leaf_tile(leaf, self.right[number], rights, self.left[number], lefts, dtype, can_cancel[number])
            for number, leaf in enumerate(layout.leaves)
        )

        def term_tile(factor: float, length: int) -> DeviceArray:
            product = reduce(mul, itertools.islice(leaves, length))
            return product if factor == 1 else product * factor

        return reduce(add, (term_tile(float(term.factor), len(term.leaves)) for term in layout.terms))

    def _numbers_held(self, height: int, width: int) -> int:
        longest = max(self.host.left.longest, self.host.right.longest)
        row = ROW_COPIES * (self.host.right.double.dense.shape[1] + 2 * longest)
        used_columns = min(self.host.sparse_width, height * longest)
        differences = height * width * row if any(leaf.is_l1 for leaf in self.right) else 0
        others = (height + width) * row + ROW_COPIES * height * used_columns + differences
        return super()._numbers_held(height, width) + others

    @cached_property
    def _error_model(self) -> KernelGram:
        """The host's error bounds, for the norms that the device expands and for sums in any order."""
        rows = self.host.right.double
        norms = rows.norms.copy()
        with in_use():
            for own, leaf in zip(norms, self.right, strict=True):
                if not leaf.is_l1:
                    own[:, WHOLE] = own[:, SPARSE_PART] = leaf.norms.get()
        side = Side(rows._replace(norms=norms), self.host.layout)
        side.single = side.double  # The bounds read only the norms.
        # A distance has the roundings of a product and those of the norms.
        side.longest_sum = 2 * (rows.dense.shape[1] + side.longest) + CENTRING_ROUNDINGS
        model = copy(self.host)
        model.right = side
        model.grid_records = {}
        return model

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        return self._error_model.rounding(dtype)

    @cached_property
    def suits_float32(self) -> bool:  # type: ignore[override]
        is_large = len(self.sizes()) > SMALL_ROWS  # A small problem is in float64, as it is on the CPU.
        with in_use():
            return is_large and self._error_model.suits_float32 and device.has_true_float32()


def device_gram(host: TileGram, earlier: Gram | None = None) -> DeviceGram:
    with in_use():
        if isinstance(host, StoredGram):
            return DeviceStoredGram(host)
        assert isinstance(host, KernelGram)
        return DeviceKernelGram(host, earlier)
