"""The one routine that computes kernel values on a card, and the two kernels that consume them.

A block of SIDE × SIDE threads computes a tile of LEFTS × RIGHTS values. It stages SIDE columns of both sides'
rows at a time in shared memory, and each thread sums TALL × WIDE values in its registers. Sums run in a fixed
order and nothing is atomic, so a result is the same on every run.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from widemargin.backends.cuda.target import device_function, filled, for_card, kernel
from widemargin.gram.formulas import is_distance, kernel_value
from widemargin.gram.tiles import ABSOLUTES, LOOKUP, PRODUCTS, SQUARES, WHOLE, Rows, sparse_distance

SIDE, TALL, WIDE = 16, 8, 4
LEFTS, RIGHTS = SIDE * TALL, SIDE * WIDE
PADDED_LEFTS, PADDED_RIGHTS = LEFTS + 2, RIGHTS + 2  # So that a warp's stores fall in different banks.

is_distance, kernel_value, sparse_distance = map(for_card, (is_distance, kernel_value, sparse_distance))


class Leaf(NamedTuple):
    """A record of `gram.tiles.LEAF`. CuPy has no records, so each travels as a row of floats."""

    formula: int
    degree: int
    measure: int
    first: int
    last: int
    opens: bool
    closes: bool
    gamma: float
    coef0: float
    factor: float


class Lists(NamedTuple):
    """For each problem p, the rows rows[p, :counts[p]]. The counts never leave the card."""

    rows: Any
    counts: Any


@device_function
def read_leaf(row: Any) -> Leaf:
    formula, degree, measure, first, last = int(row[0]), int(row[1]), int(row[2]), int(row[3]), int(row[4])
    return Leaf(formula, degree, measure, first, last, row[5] > 0, row[6] > 0, row[7], row[8], row[9])


@device_function
def place() -> tuple[int, int]:
    """(across, down): this thread has the lefts across + i·SIDE and the rights down + j·SIDE."""
    thread = cuda.threadIdx.x & 1023  # The mask spares each index Python's test for a negative one.
    return thread % SIDE, thread // SIDE


@device_function
def row_at(index: Any, k: int) -> int:
    """Past the end of a list, its last row repeats."""
    return index[min(k, len(index) - 1)]  # type: ignore[no-any-return]


@device_function
def stage(shared: Any, dense: Any, index: Any, count: int, start: int, stop: int) -> None:
    """shared[c, r] = dense[index[r], start + c]. Neighbouring threads read neighbouring columns."""
    across, down = place()
    if start + across < stop:
        for k in range(count):
            shared[across, down + k * SIDE] = dense[row_at(index, down + k * SIDE), start + across]


@device_function
def accumulate(measure: int, x: Any, z: Any, columns: int, sums: Any) -> None:
    across, down = place()
    for column in range(columns):
        for i in range(TALL):
            for j in range(WIDE):
                a, b = x[column, across + i * SIDE], z[column, down + j * SIDE]
                if measure == PRODUCTS:
                    sums[i, j] += a * b
                else:
                    sums[i, j] += (a - b) * (a - b) if measure == SQUARES else abs(a - b)


@device_function
def sum_dense_columns(leaf: Leaf, left: Any, lefts: Any, right: Any, rights: Any, out: Any) -> None:
    x = cuda.shared.array((SIDE, PADDED_LEFTS), out.dtype)
    z = cuda.shared.array((SIDE, PADDED_RIGHTS), out.dtype)
    sums = cuda.local.array((TALL, WIDE), out.dtype)  # Indexed only by unrolled loops, so kept in registers.
    for i in range(TALL):
        for j in range(WIDE):
            sums[i, j] = 0
    for start in range(leaf.first, leaf.last, SIDE):
        stage(x, left, lefts, TALL, start, leaf.last)
        stage(z, right, rights, WIDE, start, leaf.last)
        cuda.syncthreads()
        columns = min(SIDE, leaf.last - start)
        if leaf.measure == PRODUCTS:  # A constant measure leaves no branch in the loop.
            accumulate(PRODUCTS, x, z, columns, sums)
        elif leaf.measure == SQUARES:
            accumulate(SQUARES, x, z, columns, sums)
        else:
            accumulate(ABSOLUTES, x, z, columns, sums)
        cuda.syncthreads()
    for i in range(TALL):
        for j in range(WIDE):
            out[i, j] = sums[i, j]


@device_function
def add_shared_columns(total: Any, number: int, left: Rows, a: int, right: Rows, b: int) -> Any:
    """`total` + x·z over the sparse columns, by merging two sorted rows."""
    s, s_end = left.starts[number, a], left.starts[number, a + 1]
    t, t_end = right.starts[number, b], right.starts[number, b + 1]
    while s < s_end and t < t_end:
        ahead = left.columns[s] - right.columns[t]
        if ahead == 0:
            total += left.values[s] * right.values[t]
        s, t = s + int(ahead <= 0), t + int(ahead >= 0)
    return total


@device_function
def tile(leaves: Any, left: Rows, lefts: Any, right: Rows, rights: Any, out: Any) -> None:
    """out[i, j] = K(left[lefts[across + i·SIDE]], right[rights[down + j·SIDE]]). All threads must call it."""
    own = cuda.local.array((TALL, WIDE), out.dtype)
    term = cuda.local.array((TALL, WIDE), out.dtype)
    across, down = place()
    has_sparse, is_first_term = min(left.starts.shape[1], right.starts.shape[1]) > 1, True
    for number in range(len(leaves)):
        leaf = read_leaf(leaves[number])
        sum_dense_columns(leaf, left.dense, lefts, right.dense, rights, own)
        for j in range(WIDE):
            b = row_at(rights, down + j * SIDE)
            for i in range(TALL):
                a, value = row_at(lefts, across + i * SIDE), own[i, j]
                if leaf.measure == LOOKUP:
                    value = right.dense[b, a]
                elif leaf.measure == PRODUCTS:
                    if is_distance(leaf.formula):  # −½‖x − z‖² = x·z − ½‖x‖² − ½‖z‖²
                        norms = left.norms[number, a, WHOLE] + right.norms[number, b, WHOLE]
                        value -= filled(value, 0.5) * norms
                    if has_sparse:
                        value = add_shared_columns(value, number, left, a, right, b)
                else:
                    if has_sparse:  # A thread merges the two rows anyway, so it sums their differences.
                        value = sparse_distance(leaf.measure == ABSOLUTES, number, left, a, right, b, value)
                    value *= filled(value, -0.5)
                value = kernel_value(leaf.formula, leaf.gamma, leaf.coef0, leaf.degree, value)
                value *= filled(value, leaf.factor) if leaf.opens else term[i, j]
                if leaf.closes:
                    out[i, j] = value if is_first_term else out[i, j] + value
                else:
                    term[i, j] = value
        is_first_term = is_first_term and not leaf.closes


@kernel
def fill(programs: Any, left: Rows, lefts: Lists, right: Rows, rights: Lists, out: Any) -> None:
    """out[p, r, c] = K(left[lefts[p, c]], right[rights[p, r]]), with a block for each tile."""
    wide, tall = tiles_for(lefts, LEFTS), tiles_for(rights, RIGHTS)
    block = cuda.blockIdx.x
    p, top, first = block // (wide * tall), block // wide % tall * RIGHTS, block % wide * LEFTS
    if first >= lefts.counts[p] or top >= rights.counts[p]:
        return
    some_lefts, some_rights = lefts.rows[p][first : lefts.counts[p]], rights.rows[p][top : rights.counts[p]]
    values = cuda.local.array((TALL, WIDE), out.dtype)
    tile(programs[p], left, some_lefts, right, some_rights, values)
    across, down = place()
    for j in range(WIDE):
        for i in range(TALL):
            if across + i * SIDE < len(some_lefts) and down + j * SIDE < len(some_rights):
                out[p, top + down + j * SIDE, first + across + i * SIDE] = values[i, j]


@kernel
def expand(
    programs: Any, left: Rows, lefts: Lists, right: Rows, rights: Lists, weights: Any, out: Any
) -> None:
    """out[p, c] = Σ K(left[lefts[p, c]], right[rights[p, r]]) weights[p, r]; a block has LEFTS of them."""
    wide = tiles_for(lefts, LEFTS)
    p, first = cuda.blockIdx.x // wide, cuda.blockIdx.x % wide * LEFTS
    if first >= lefts.counts[p] or rights.counts[p] == 0:
        return
    some_lefts, count = lefts.rows[p][first : lefts.counts[p]], rights.counts[p]
    values = cuda.local.array((TALL, WIDE), weights.dtype)
    totals = cuda.shared.array((SIDE, LEFTS), np.float64)  # Each thread adds to its own.
    across, down = place()
    for i in range(TALL):
        totals[down, across + i * SIDE] = 0
    for top in range(0, count, RIGHTS):
        tile(programs[p], left, some_lefts, right, rights.rows[p][top:count], values)
        for i in range(TALL):
            few = filled(values[i, 0], 0.0)
            for j in range(WIDE):
                if top + down + j * SIDE < count:
                    few += values[i, j] * weights[p, top + down + j * SIDE]
            totals[down, across + i * SIDE] += few
    cuda.syncthreads()
    for c in range(cuda.threadIdx.x, min(LEFTS, len(some_lefts)), SIDE * SIDE):
        total = 0.0
        for part in range(SIDE):
            total += totals[part, c]
        out[p, first + c] = total


@device_function
def tiles_for(lists: Lists, size: int) -> int:
    return (lists.rows.shape[1] + size - 1) // size  # type: ignore[no-any-return]
