"""One leaf's kernel values in a tile [right row, left row], by whole-array operations on the device."""

from types import FunctionType

import cupy
import numpy as np
from scipy import sparse

from widemargin.backends.cuda.device import DeviceArray, DeviceCSR, require, slices, tile_capacity, upload
from widemargin.gram import formulas
from widemargin.gram.formulas import CANCELLED, LAPLACIAN_L1, Leaf, is_distance
from widemargin.gram.layout import Layout
from widemargin.gram.matrix import DOUBLE
from widemargin.gram.tiles import SPARSE_PART, Rows
from widemargin.runtime.simd.arithmetic import EXP2_FLOOR

# The host's `kernel_value`, with operations on arrays in place of those on vector registers.
ARRAY_OPERATIONS = {
    "math": cupy,
    "maximum": cupy.maximum,
    "exp2": lambda x: cupy.where(x > EXP2_FLOOR, cupy.exp2(x), 0.0),
    "fma": lambda a, b, c: a * b + c,
    "if_above": lambda a, b, then, otherwise: cupy.where(a > b, then, otherwise),
    "filled": lambda like, number: number,
}
kernel_value = FunctionType(formulas.kernel_value.__code__, vars(formulas) | ARRAY_OPERATIONS)

ROW_COPIES = 4  # Of a tile's rows, while they are gathered, centred and rounded or squared.


class LeafRows:
    """The columns that one leaf reads, of one side's rows. `dense` has all leaves' dense columns."""

    def __init__(self, layout: Layout, number: int, rows: Rows, dense: DeviceArray) -> None:
        columns = slice(layout.records[number]["first"], layout.records[number]["last"])
        self.is_l1 = layout.leaves[number].formula == LAPLACIAN_L1
        self.dense = dense[:, columns]
        self.centre = upload(layout.centre[columns])
        self.sparse: DeviceCSR | None = None
        if layout.sparse_width:
            self._upload_sparse(rows, rows.starts[number], layout.sparse_width)
        # Of the columns whose distance is expanded: for L1 the sparse ones, and otherwise all, centred.
        self.norms = upload(rows.norms[number, :, SPARSE_PART].copy())
        if not self.is_l1:
            step = 1 + tile_capacity() // (1 + ROW_COPIES * self.dense.shape[1])
            for some in slices(len(rows.dense), step):
                self.norms[some] += self.size(self.centred(some, DOUBLE)).sum(axis=1)

    def _upload_sparse(self, rows: Rows, starts: np.ndarray, width: int) -> None:
        values = rows.values[starts[0] : starts[-1]]
        columns = rows.columns[starts[0] : starts[-1]]
        owners = np.repeat(np.arange(len(rows.dense)), np.diff(starts))
        # Columns that no training row uses can share one number. Of the repeats, only their norm matters.
        is_repeat = (np.diff(columns, prepend=-1) == 0) & (np.diff(owners, prepend=-1) == 0)
        self.repeats = upload(np.bincount(owners, self.size(values * is_repeat), len(rows.dense)))
        shape = len(rows.dense), width
        self.sparse = upload(sparse.csr_matrix((values * ~is_repeat, (owners, columns)), shape))

    def size(self, values: DeviceArray) -> DeviceArray:
        """What each value adds to a norm."""
        return abs(values) if self.is_l1 else values * values

    def centred(self, index: DeviceArray | slice, dtype: np.dtype) -> DeviceArray:
        return (self.dense[index] - self.centre).astype(dtype, copy=False)


def upload_rows(layout: Layout, rows: Rows) -> list[LeafRows]:
    sparse_bytes = len(layout.leaves) * (rows.values.nbytes + rows.columns.nbytes)
    dense = rows.dense.astype(DOUBLE, copy=False)
    require(dense.nbytes + rows.norms.nbytes + rows.starts.nbytes + sparse_bytes, "the rows")
    dense = upload(dense)
    return [LeafRows(layout, number, rows, dense) for number in range(len(layout.leaves))]


def leaf_tile(
    leaf: Leaf,
    right: LeafRows,
    rights: DeviceArray,
    left: LeafRows,
    lefts: DeviceArray,
    dtype: np.dtype,
    can_cancel: bool,
) -> DeviceArray:
    """The formula of x·z, or of −½‖x − z‖² = x·z − ½‖x‖² − ½‖z‖², or of −½‖x − z‖₁."""
    if right.is_l1:  # No matrix product gives this distance.
        sums = -0.5 * abs(right.dense[rights][:, None] - left.dense[lefts]).sum(axis=2)
    else:
        sums = right.centred(rights, dtype) @ left.centred(lefts, dtype).T
    if right.sparse is not None and left.sparse is not None:
        _add_sparse_columns(right.sparse[rights], left.sparse[lefts], right.is_l1, sums)
    if is_distance(leaf.formula):
        right_halves = (0.5 * right.norms[rights]).astype(sums.dtype)
        left_halves = (0.5 * left.norms[lefts]).astype(sums.dtype)
        half_norms = right_halves[:, None] + left_halves
        sums -= half_norms
        if can_cancel:
            down, across = cupy.nonzero(~(sums <= -CANCELLED * half_norms))  # An overflow's NaN counts too.
            for some in slices(len(down), len(rights) + len(lefts)):
                distances = _distances(right, rights[down[some]], left, lefts[across[some]])
                sums[down[some], across[some]] = -0.5 * distances
    if leaf.degree == 0:  # The formula would give one number, and not an array.
        return cupy.ones_like(sums)
    return kernel_value(leaf.formula, float(leaf.gamma), float(leaf.coef0), leaf.degree, sums)


def _add_sparse_columns(right: DeviceCSR, left: DeviceCSR, is_l1: bool, sums: DeviceArray) -> None:
    """Add x·z over the sparse columns, or its counterpart for the L1 distance."""
    if not (right.nnz and left.nnz):
        return
    used = cupy.unique(right.indices)
    left = left[:, used]
    if not left.nnz:
        return
    z = right[:, used].toarray().T  # [used column, right row]
    if is_l1:  # One term for each of the left rows' values, and then each row's total of them.
        x = left.data[:, None]
        z = z[left.indices]
        z = 0.5 * (abs(x) + abs(z) - abs(x - z))
        entries = cupy.arange(left.nnz, dtype=left.indices.dtype)
        left = DeviceCSR((cupy.ones_like(left.data), entries, left.indptr), shape=(left.shape[0], left.nnz))
    sums += (left @ z).T


def _distances(right: LeafRows, rights: DeviceArray, left: LeafRows, lefts: DeviceArray) -> DeviceArray:
    """‖x − z‖² or ‖x − z‖₁ for each pair of rows, summed directly from the rows as they were given."""
    distances = right.size(right.dense[rights] - left.dense[lefts]).sum(axis=1)
    if right.sparse is not None and left.sparse is not None:
        differences = right.sparse[rights] - left.sparse[lefts]
        differences.data = right.size(differences.data)
        distances += differences.sum(axis=1).ravel() + left.repeats[lefts]
    return distances
