"""The loops that consume tiles of kernel values. Threads run the same loop, and take its panels in turn."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.tiles import HEIGHT, Panel, Rows, pack, tile, unpack
from widemargin.runtime.compiler import compiled, inlined, inner
from widemargin.runtime.simd.arithmetic import filled, fma, total, widen
from widemargin.runtime.simd.memory import (
    SQUARE,
    add_to,
    element,
    fetch_and_increment,
    load,
    store,
    transpose,
)
from widemargin.runtime.simd.vector import DEPTH, VectorValue, lanes

IN_ORDER = np.arange(HEIGHT)


class Block(NamedTuple):
    """K(left[lefts], right[rights])."""

    leaves: np.ndarray
    left: Rows
    lefts: np.ndarray
    right: Rows
    rights: np.ndarray
    counter: np.ndarray  # One number: the next panel of left rows that no thread has taken.


@inner
def write_panel(panel: Panel, block: Block, first: int, height: int, out: np.ndarray, column: int) -> None:
    """out[r, column + lane] = K(left[lefts[first + lane]], right[rights[r]]), for r up to `height`."""
    pack(panel, block.leaves, block.left, block.lefts, first)
    for top in range(0, height, HEIGHT):
        some = block.rights[top : min(height, top + HEIGHT)]
        tile(panel, block.leaves, block.right, some)
        for r in range(len(some)):
            store(out, (top + r) * out.shape[1] + column, load(panel.tiles, r * lanes(out)))
    unpack(panel, block.left)


@inlined
def _short_sum(
    values: np.ndarray, places: np.ndarray, weights: np.ndarray, first: int, count: int
) -> VectorValue:
    result = filled(values, 0.0)
    for k in range(count):
        vector = load(values, element(places, first + k) * lanes(values))
        result = fma(vector, element(weights, first + k), result)
    return widen(result)


@inlined
def weighted_sum(values: np.ndarray, places: np.ndarray, weights: np.ndarray) -> VectorValue:
    """Σ weights[k] · (vector places[k] of `values`), carried into float64 after every few terms."""
    result, first = widen(filled(values, 0.0)), 0
    while first + DEPTH <= len(weights):  # A fixed count lets the compiler unroll the sum.
        result += _short_sum(values, places, weights, first, DEPTH)
        first += DEPTH
    return result + _short_sum(values, places, weights, first, len(weights) - first)


@compiled
def fill(panel: Panel, block: Block, out: np.ndarray, diagonal: int) -> None:
    """out[r, c] = K(left[lefts[c]], right[rights[r]]), at least where c ≥ r + `diagonal`."""
    while True:
        first = fetch_and_increment(block.counter) * lanes(out)
        if first >= len(block.lefts):
            return
        height = min(first + lanes(out) - diagonal, len(block.rights))
        if height > 0:
            write_panel(panel, block, first, height, out, first)


@compiled
def mirror(matrix: np.ndarray, first: int, last: int) -> None:
    """Complete these rows of a symmetric matrix, left of the vector that holds their diagonal."""
    width = matrix.shape[1]
    for top in range(first - first % SQUARE, last, SQUARE):
        for column in range(0, top - top % lanes(matrix), SQUARE):
            if top + SQUARE <= len(matrix):
                starts = (0, width, 2 * width, 3 * width, 4 * width, 5 * width, 6 * width, 7 * width)
                transpose(matrix, starts, column * width + top, matrix, top * width + column, width)
            else:
                for row in range(top, last):
                    for k in range(column, column + SQUARE):
                        matrix[row, k] = matrix[k, row]


class Transposed(NamedTuple):
    """What `expand` needs to multiply by the transpose as well. Without rows, it does not."""

    weights: np.ndarray  # Of the left rows, with zeros up to a whole vector.
    out: np.ndarray  # [panel, right row]. Each panel has its own sums, so their order is fixed.


@compiled
def expand(panel: Panel, block: Block, weights: np.ndarray, out: np.ndarray, transposed: Transposed) -> None:
    """out += K(left[lefts], right[rights]) @ weights; `out` covers whole vectors."""
    count = lanes(panel.tiles)
    while True:
        number = fetch_and_increment(block.counter)
        first = number * count
        if first >= len(block.lefts):
            return
        pack(panel, block.leaves, block.left, block.lefts, first)
        for top in range(0, len(weights), HEIGHT):
            some = block.rights[top : top + HEIGHT]
            tile(panel, block.leaves, block.right, some)
            add_to(out, first, weighted_sum(panel.tiles, IN_ORDER, weights[top : top + HEIGHT]))
            if len(transposed.out):
                left_weights = load(transposed.weights, first)
                for r in range(len(some)):
                    transposed.out[number, top + r] = total(load(panel.tiles, r * count) * left_weights)
        unpack(panel, block.left)
