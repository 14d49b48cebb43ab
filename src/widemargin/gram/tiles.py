"""The one routine that computes kernel values.

One vector's worth of rows is packed, transposed, into a *panel*: each row has a lane. The other rows stream
past it. Since a row's sums stay in its own lane and run in a fixed order, its values do not depend on its
neighbours or on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from widemargin.gram.formulas import CANCELLED, is_distance, kernel_value
from widemargin.runtime.compiler import inlined, inner
from widemargin.runtime.simd import memory
from widemargin.runtime.simd.arithmetic import filled, fma, integer_fma, integer_sums, maximum
from widemargin.runtime.simd.memory import SQUARE, add_to, element, load, load_two, store, strip
from widemargin.runtime.simd.vector import DEPTH, VectorValue, lanes

HEIGHT = 8 * DEPTH  # Streamed rows in a tile, which stays in the first-level cache.
RUN = 128  # Columns summed in registers at a time. Short sums also round less.

# What is summed over the dense columns. LOOKUP reads a precomputed matrix.
PRODUCTS, SQUARES, ABSOLUTES, LOOKUP = range(4)
WHOLE, SPARSE_PART = range(2)


# A kernel as plain data: one record for each leaf of its sum of products. `first` and `last` bound its
# dense columns. `opens` and `closes` say whether it is the first and the last leaf of its product.
LEAF = np.dtype(
    [(name, np.intp) for name in ("formula", "degree", "measure", "first", "last", "opens", "closes")]
    + [(name, np.float64) for name in ("gamma", "coef0", "factor")]
    + [("part", np.intp)]  # Leaves with the same part read the same stored columns.
    + [("step", np.float64)]  # If not 0, the dense columns hold multiples of it, as in `grid.py`.
)


class Rows(NamedTuple):
    """Rows with their full columns in a matrix, and the others in compressed sparse form."""

    # Each leaf reads the columns from its `first` to its `last`. It may be float32 where the rest is float64.
    dense: np.ndarray
    values: np.ndarray
    columns: np.ndarray  # They ascend within a row.
    starts: np.ndarray  # [leaf, row]
    norms: np.ndarray  # [leaf, row, (WHOLE, SPARSE_PART)]: squared norms, or L1 norms.


class Panel(NamedTuple):
    """One thread's working memory."""

    dense: np.ndarray  # One vector for each dense column, then one of norms for each leaf.
    sparse: np.ndarray  # A vector of zeros, then one for each sparse column that these rows use.
    column_offsets: np.ndarray  # Where each sparse column's vector starts; zero between panels.
    lane_rows: np.ndarray  # The row in each lane.
    # Four of [streamed row, lane]: the kernel, one leaf, a term so far, and shared sums. Then a spare vector.
    tiles: np.ndarray
    # The rows that are packed, if their distances can cancel. With None, `redo_cancelled` is not compiled.
    packed: Rows | None


@inner
def norm_column(leaf: np.record) -> int:
    """Which of a row's norms the sum over dense columns leaves out."""
    return WHOLE if leaf.measure == PRODUCTS else SPARSE_PART


@inner
def pack(panel: Panel, leaves: np.ndarray, rows: Rows, index: np.ndarray, first: int) -> None:
    """Put rows[index[first:]] into the lanes. Spare lanes repeat the last row."""
    width = rows.dense.shape[1]
    count = lanes(panel.dense)
    lane_rows = panel.lane_rows
    for lane in range(count):
        lane_rows[lane] = element(index, min(first + lane, len(index) - 1))
    if width >= SQUARE:  # Transposed in squares, of which the last may overlap.
        for lane in range(0, count, SQUARE):
            starts = memory.square_starts(rows.dense, lane_rows, lane)
            for start in range(0, width, SQUARE):
                column = min(start, width - SQUARE)
                memory.transpose(rows.dense, starts, column, panel.dense, column * count + lane, count)
    else:
        for column in range(width):
            for lane in range(count):
                panel.dense[column * count + lane] = element(rows.dense, lane_rows[lane] * width + column)
    for number in range(len(leaves)):
        norms, column = rows.norms[number], norm_column(leaves[number])
        for lane in range(count):
            panel.dense[(width + number) * count + lane] = element(norms, 2 * lane_rows[lane] + column)
    if len(rows.values):
        used = 0
        for number in range(len(leaves)):
            for lane in range(min(count, len(index) - first)):
                row = panel.lane_rows[lane]
                for entry in range(rows.starts[number, row], rows.starts[number, row + 1]):
                    column = element(rows.columns, entry)
                    if not element(panel.column_offsets, column):
                        used += count
                        panel.column_offsets[column] = used
                        store(panel.sparse, used, filled(panel.sparse, 0.0))
                    panel.sparse[element(panel.column_offsets, column) + lane] = element(rows.values, entry)


@inner
def unpack(panel: Panel, rows: Rows) -> None:
    """Clear the offsets that `pack` set, for the next panel."""
    if len(rows.values):
        for number in range(len(rows.starts)):
            for row in panel.lane_rows:
                for entry in range(rows.starts[number, row], rows.starts[number, row + 1]):
                    panel.column_offsets[element(rows.columns, entry)] = 0


@inlined
def sum_dense_columns(
    panel: Panel, leaf: np.record, x: np.ndarray, index: np.ndarray, out: np.ndarray
) -> None:
    """x·z over the dense columns or, if their differences are summed, −½ of that distance."""
    count = lanes(out)
    z = panel.dense
    measure, step = leaf.measure, leaf.step
    if measure == LOOKUP:
        for r in range(len(index)):
            for lane in range(count):
                out[r, lane] = element(x, index[r] * x.shape[1] + panel.lane_rows[lane])
        return
    for first in range(leaf.first, max(leaf.last, leaf.first + 1), RUN):
        last = min(first + RUN, leaf.last)
        is_first_run = first == leaf.first
        for r in range(0, len(index), DEPTH):
            starts = memory.strip_starts(x, index, r)
            sums = filled(strip(z, x, starts, 0), 0.0)
            if step:
                for column in range(first, last):
                    sums = integer_fma(strip(z, x, starts, column), load(z, column * count), sums)
                sums = integer_sums(sums) * step**2
            elif measure == PRODUCTS:
                for column in range(first, last):
                    sums = fma(strip(z, x, starts, column), load(z, column * count), sums)
            else:
                if measure == SQUARES:
                    for column in range(first, last):
                        difference = strip(z, x, starts, column) - load(z, column * count)
                        sums = fma(difference, difference, sums)
                else:
                    for column in range(first, last):
                        sums += abs(strip(z, x, starts, column) - load(z, column * count))
                sums *= -0.5
            if is_first_run:
                store(out, r * count, sums)
            else:
                add_to(out, r * count, sums)


@inner
def sparse_pair(panel: Panel, rows: Rows, entry: int) -> tuple[float, VectorValue]:
    """A streamed row's stored value, and the panel's values in its column."""
    value = element(rows.values, entry)
    return value, load(panel.sparse, element(panel.column_offsets, element(rows.columns, entry)))


@inner
def add_sparse_columns(
    panel: Panel, is_l1: bool, rows: Rows, starts: np.ndarray, index: np.ndarray, out: np.ndarray
) -> None:
    """x·z over the sparse columns, or its counterpart for the L1 distance."""
    for r in range(len(index)):
        row = element(index, r)
        sums = load(out, r * lanes(out))
        entries = range(element(starts, row), element(starts, row + 1))
        if is_l1:
            for entry in entries:
                x, z = sparse_pair(panel, rows, entry)
                sums = fma(abs(z) + abs(x) - abs(z - x), 0.5, sums)
        else:
            for entry in entries:
                x, z = sparse_pair(panel, rows, entry)
                sums = fma(z, x, sums)
        store(out, r * lanes(out), sums)


@inner
def sparse_distance(is_l1: bool, number: int, left: Rows, a: int, right: Rows, b: int, total: float) -> float:
    """`total` + ‖x − z‖² or ‖x − z‖₁ over a leaf's sparse columns, by merging the two rows."""
    s, s_end = left.starts[number, a], left.starts[number, a + 1]
    t, t_end = right.starts[number, b], right.starts[number, b + 1]
    while s < s_end or t < t_end:
        if t == t_end or (s < s_end and left.columns[s] < right.columns[t]):
            difference = left.values[s]
            s += 1
        else:
            difference = right.values[t]
            if s < s_end and left.columns[s] == right.columns[t]:
                difference -= left.values[s]
                s += 1
            t += 1
        total += abs(difference) if is_l1 else difference * difference
    return total


@inner
def redo_cancelled(
    panel: Panel,
    packed: Rows | None,
    leaf: np.record,
    number: int,
    rows: Rows,
    index: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out` holds −½ distances. Sum directly the few that cancelled against the sparse columns' norms."""
    if packed is None:
        return
    count = lanes(out)
    spare = panel.tiles[-1]
    if leaf.measure == PRODUCTS:
        return
    nearest = load(out, 0)
    for r in range(1, len(index)):
        nearest = maximum(nearest, load(out, r * count))
    store(spare, 0, nearest)
    is_l1 = leaf.measure == ABSOLUTES
    for lane in range(count):
        norm = element(panel.dense, (rows.dense.shape[1] + number) * count + lane)
        # A row that is near enough to cancel has less than three times this norm.
        if spare[lane] + 2 * CANCELLED * norm <= 0:
            continue
        for r in range(len(index)):
            a = panel.lane_rows[lane]
            b = index[r]
            if out[r, lane] + CANCELLED / 2 * (norm + rows.norms[number, b, SPARSE_PART]) > 0:
                total = 0.0
                for column in range(leaf.first, leaf.last):
                    difference = np.float64(packed.dense[a, column]) - rows.dense[b, column]
                    total += abs(difference) if is_l1 else difference * difference
                out[r, lane] = -0.5 * sparse_distance(is_l1, number, packed, a, rows, b, total)


@inlined
def tile(panel: Panel, leaves: np.ndarray, rows: Rows, index: np.ndarray) -> None:
    """panel.tiles[r, lane] = K(rows[index[r]], the panel's row in that lane), for up to HEIGHT rows."""
    tiles = panel.tiles
    count = lanes(tiles)
    is_one_leaf = len(leaves) == 1 and leaves[0].factor == 1  # Its tile is computed in place.
    is_first_term = True
    leaf_tile = tiles[0 if is_one_leaf else HEIGHT :]
    term_tile = tiles[2 * HEIGHT :]
    sums = tiles[0 if is_one_leaf else 3 * HEIGHT :]
    for number in range(len(leaves)):
        leaf = leaves[number]
        previous = leaves[number - 1]
        if number == 0 or leaf.part != previous.part or leaf.measure != previous.measure:
            sum_dense_columns(panel, leaf, rows.dense, index, sums)
            if len(rows.values):
                add_sparse_columns(panel, leaf.measure == ABSOLUTES, rows, rows.starts[number], index, sums)
        has_norms = is_distance(leaf.formula) and leaf.measure != LOOKUP  # A stored distance is complete.
        if has_norms or not is_one_leaf:  # The next leaf may want the sums as they are.
            norms = rows.norms[number]
            panel_norms = load(panel.dense, (rows.dense.shape[1] + number) * count)
            column = norm_column(leaf)
            for r in range(len(index)):
                value = load(sums, r * count)
                if has_norms:  # −½‖x − z‖² = x·z − ½‖x‖² − ½‖z‖².
                    value = fma(panel_norms + element(norms, 2 * element(index, r) + column), -0.5, value)
                store(leaf_tile, r * count, value)
        redo_cancelled(panel, panel.packed, leaf, number, rows, index, leaf_tile)
        formula, gamma, coef0, degree = leaf.formula, leaf.gamma, leaf.coef0, leaf.degree
        # Two vectors at once hide each other's latency.
        for place in range(0, len(index) * count, 2 * count):
            store(leaf_tile, place, kernel_value(formula, gamma, coef0, degree, load_two(leaf_tile, place)))
        if not is_one_leaf:
            for place in range(0, len(index) * count, count):
                value = load(leaf_tile, place)
                product = value * (filled(leaf_tile, leaf.factor) if leaf.opens else load(term_tile, place))
                store(term_tile, place, product)
                if leaf.closes:
                    store(tiles, place, product if is_first_term else product + load(tiles, place))
            is_first_term = is_first_term and not leaf.closes
