"""The one routine that computes kernel values, and the loops that consume them.

One vector's worth of rows is packed, transposed, into a *panel*: each row has a lane. The other rows stream
past it. Since a row's sums stay in its own lane and run in a fixed order, its values do not depend on its
neighbours, the number of threads or the processor's vector width.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.gram.formulas import kernel_value
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd import (
    DEPTH,
    add_to,
    element,
    filled,
    fma,
    lanes,
    load,
    square_starts,
    store,
    strip,
    strip_starts,
    take_ticket,
    transpose,
    widen,
)

HEIGHT = 8 * DEPTH  # Streamed rows in a tile, which stays in the first-level cache.

# What is summed over the dense columns. LOOKUP reads a precomputed matrix.
PRODUCTS, SQUARES, ABSOLUTES, LOOKUP = range(4)

# A kernel as plain data: one record for each leaf of its sum of products.
LEAF = np.dtype(
    [(name, np.intp) for name in ("formula", "degree", "measure", "first", "last", "opens", "closes")]
    + [(name, np.float64) for name in ("gamma", "coef0", "factor")]
)


class Rows(NamedTuple):
    """Rows with their full columns in a matrix, and the others in compressed sparse form."""

    dense: np.ndarray  # Each leaf reads the columns from its `first` to its `last`.
    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray  # [leaf, row]
    norms: np.ndarray  # [leaf, row, (dense part, sparse part)]


class Panel(NamedTuple):
    """One thread's working memory."""

    dense: np.ndarray  # One vector for each dense column, then one of norms for each leaf.
    sparse: np.ndarray  # A vector of zeros, then one for each sparse column that these rows use.
    line_of: np.ndarray  # Where each sparse column's vector starts; zero between panels.
    members: np.ndarray  # The row in each lane.
    tiles: (
        np.ndarray
    )  # Three of [streamed row, lane]: kernel values, dense sums, and a term's product so far.


@inner
def norm_outside_sum(leaves: np.ndarray, rows: Rows, number: int, row: int) -> float:
    """The part of a row's norm that the sum over dense columns leaves out."""
    place = 2 * (number * rows.norms.shape[1] + row)
    sparse = element(rows.norms, place + 1)
    return sparse + element(rows.norms, place) if leaves[number].measure == PRODUCTS else sparse


@inner
def pack(panel: Panel, leaves: np.ndarray, rows: Rows, index: np.ndarray, first: int) -> None:
    """Put rows[index[first:]] into the lanes. Spare lanes repeat the last row."""
    width, count = rows.dense.shape[1], lanes(panel.dense)
    squares = width - width % 8
    for lane in range(0, count, 8):
        starts = square_starts(rows.dense, index, first + lane)
        for column in range(0, squares, 8):
            transpose(rows.dense, starts, column, panel.dense, column * count + lane)
    for lane in range(count):
        row = panel.members[lane] = index[min(first + lane, len(index) - 1)]
        for column in range(squares, width):
            panel.dense[column * count + lane] = element(rows.dense, row * width + column)
        for number in range(len(leaves)):
            panel.dense[(width + number) * count + lane] = norm_outside_sum(leaves, rows, number, row)
    if len(rows.values):
        used = 0
        for number in range(len(leaves)):
            for lane in range(min(count, len(index) - first)):
                row = panel.members[lane]
                for entry in range(rows.starts[number, row], rows.starts[number, row + 1]):
                    column = element(rows.columns, entry)
                    if not element(panel.line_of, column):
                        used += count
                        panel.line_of[column] = used
                        store(panel.sparse, used, filled(panel.sparse, 0.0))
                    panel.sparse[element(panel.line_of, column) + lane] = element(rows.values, entry)


@inner
def unpack(panel: Panel, rows: Rows) -> None:
    if len(rows.values):
        for number in range(len(rows.starts)):
            for row in panel.members:
                for entry in range(rows.starts[number, row], rows.starts[number, row + 1]):
                    panel.line_of[element(rows.columns, entry)] = 0


@inner
def sum_dense_columns(panel: Panel, leaf: Any, rows: Rows, index: np.ndarray) -> None:
    """x·z over the dense columns, or −½ their distance, which takes its place in ‖x‖² + ‖z‖² − 2x·z."""
    count, x, z = lanes(panel.dense), rows.dense, panel.dense
    if leaf.measure == LOOKUP:
        for r in range(len(index)):
            for lane in range(count):
                panel.tiles[HEIGHT + r, lane] = x[index[r], panel.members[lane]]
        return
    for r in range(0, len(index), DEPTH):
        starts = strip_starts(x, index, r)
        sums = filled(strip(x, starts, 0), 0.0)
        if leaf.measure == PRODUCTS:
            for column in range(leaf.first, leaf.last):
                sums = fma(strip(x, starts, column), load(z, column * count), sums)
        else:
            if leaf.measure == SQUARES:
                for column in range(leaf.first, leaf.last):
                    difference = strip(x, starts, column) - load(z, column * count)
                    sums = fma(difference, difference, sums)
            else:
                for column in range(leaf.first, leaf.last):
                    sums += abs(strip(x, starts, column) - load(z, column * count))
            sums *= -0.5
        store(panel.tiles, (HEIGHT + r) * count, sums)


@inner
def tile(
    panel: Panel, leaves: np.ndarray, rows: Rows, index: np.ndarray, out: np.ndarray, offset: int, stride: int
) -> None:
    """out.flat[offset + r·stride + lane] = K(rows[index[r]], the panel's row in that lane)."""
    count, is_sparse = lanes(out), len(rows.values) > 0
    sums, term = HEIGHT * count, 2 * HEIGHT * count
    for first in range(0, len(index), HEIGHT):
        some, is_first_term = index[first : first + HEIGHT], True
        for number in range(len(leaves)):
            leaf = leaves[number]
            sum_dense_columns(panel, leaf, rows, some)
            formula, gamma, coef0, degree = leaf.formula, leaf.gamma, leaf.coef0, leaf.degree
            is_l1, is_alone = leaf.measure == ABSOLUTES, len(leaves) == 1 and leaf.factor == 1
            norms = load(panel.dense, len(panel.dense) + (number - len(leaves)) * count)
            for r in range(len(some)):
                row, product = element(some, r), load(panel.tiles, sums + r * count)
                if is_sparse:
                    place = number * rows.starts.shape[1] + row
                    for entry in range(element(rows.starts, place), element(rows.starts, place + 1)):
                        x = element(rows.values, entry)
                        z = load(panel.sparse, element(panel.line_of, element(rows.columns, entry)))
                        if is_l1:
                            product = fma(abs(z) + abs(x) - abs(z - x), 0.5, product)
                        else:
                            product = fma(z, x, product)
                both_norms = norms + norm_outside_sum(leaves, rows, number, row)
                value = kernel_value(formula, gamma, coef0, degree, product, both_norms)
                place = offset + (first + r) * stride
                if not is_alone:
                    value = value * leaf.factor if leaf.opens else value * load(panel.tiles, term + r * count)
                    if not leaf.closes:
                        store(panel.tiles, term + r * count, value)
                        continue
                    if not is_first_term:
                        value += load(out, place)
                store(out, place, value)
            is_first_term = is_first_term and not leaf.closes


@inner
def weighted_sum(values: np.ndarray, places: np.ndarray, weights: np.ndarray) -> Any:
    """Σ weights[k] · (vector places[k] of `values`), carried into float64 after every few terms."""
    result = widen(filled(values, 0.0))
    for first in range(0, len(weights), DEPTH):
        few = filled(values, 0.0)
        for k in range(first, min(first + DEPTH, len(weights))):
            few = fma(load(values, element(places, k) * lanes(values)), element(weights, k), few)
        result += widen(few)
    return result


IN_ORDER = np.arange(HEIGHT)


@compiled
def fill(
    panel: Panel,
    tickets: np.ndarray,
    leaves: np.ndarray,
    left: Rows,
    lefts: np.ndarray,
    right: Rows,
    rights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[r, c] = K(left[lefts[c]], right[rights[r]]); out's rows are whole vectors."""
    while True:
        first = take_ticket(tickets) * lanes(out)
        if first >= len(lefts):
            return
        pack(panel, leaves, left, lefts, first)
        tile(panel, leaves, right, rights, out, first, out.shape[1])
        unpack(panel, left)


@compiled
def expand(
    panel: Panel,
    tickets: np.ndarray,
    leaves: np.ndarray,
    left: Rows,
    lefts: np.ndarray,
    right: Rows,
    rights: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += K(left[lefts], right[rights]) @ weights; `out` covers whole vectors."""
    count = lanes(panel.tiles)
    while True:
        first = take_ticket(tickets) * count
        if first >= len(lefts):
            return
        pack(panel, leaves, left, lefts, first)
        for start in range(0, len(rights), HEIGHT):
            tile(panel, leaves, right, rights[start : start + HEIGHT], panel.tiles, np.intp(0), count)
            add_to(out, first, weighted_sum(panel.tiles, IN_ORDER, weights[start : start + HEIGHT]))
        unpack(panel, left)
