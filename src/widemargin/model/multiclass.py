"""One against one: the order of the class pairs, where their coefficients are kept, and their vote."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from widemargin.gram.loops import Block, weighted_sum, write_panel
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import TileGram
from widemargin.gram.tiles import Panel
from widemargin.runtime.compiler import compiled, frozen
from widemargin.runtime.simd.arithmetic import filled, if_above, maximum, widen
from widemargin.runtime.simd.memory import add_to, fetch_and_increment, load_like, store
from widemargin.runtime.simd.vector import aligned, lanes, lanes_of, whole_vectors

UNDECIDED = -1


@lru_cache(4)
def class_pairs(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(0, 1), (0, 2), …, (1, 2), …, as firsts and seconds. The first class is the pair's positive side."""
    first, second = np.triu_indices(classes, 1)
    return frozen(first), frozen(second)


def coefficient_row(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where a support vector of class `own` keeps its coefficient against class `other`."""
    return other - (other > own)


def pair_number(own: np.ndarray, row: np.ndarray, classes: int) -> np.ndarray:
    """The pair that this coefficient row of a support vector of class `own` belongs to."""
    other = row + (row >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    return first * (2 * classes - first - 3) // 2 + second - 1


def vote_on_values(values: np.ndarray, classes: int) -> np.ndarray:
    """Each row's class, from values[row, pair]. A tie goes to the earliest."""
    voted = np.where(values > 0, *class_pairs(classes)) + classes * np.arange(len(values))[:, None]
    return np.bincount(voted.ravel(), minlength=classes * len(values)).reshape(-1, classes).argmax(axis=1)


@compiled
def _tally(values: np.ndarray, votes: np.ndarray, sums: np.ndarray) -> None:
    """From values[pair, row], each class's votes and its sum of values, as [class, row]."""
    p = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            # As in scikit-learn's scores, a 0 counts for the first class. The vote gives it to the second.
            for row in range(values.shape[1]):
                votes[first, row] += values[p, row] >= 0
                sums[first, row] += values[p, row]
            for row in range(values.shape[1]):
                votes[second, row] += values[p, row] < 0
                sums[second, row] -= values[p, row]
            p += 1


def one_vs_rest(values: np.ndarray, classes: int) -> np.ndarray:
    """A score for each class from its pairs' values: its votes, plus less than a third for its confidence."""
    votes, sums = np.zeros((2, classes, len(values)))
    _tally(np.ascontiguousarray(values.T), votes, sums)
    return (votes + sums / (3 * (abs(sums) + 1))).T


class Pairs(NamedTuple):
    """Pair p is biases[p] + Σ weights[k] K(vector places[k], x), for k from offsets[p] to offsets[p + 1]."""

    offsets: np.ndarray
    places: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    error_bounds: np.ndarray  # Times a row's own rounding, this bounds the error of the pair's value.


class Vote(NamedTuple):
    winners: np.ndarray  # Each row's class, or UNDECIDED if rounding could change it.
    values: np.ndarray  # [pair, row], or empty if they are not wanted.


@compiled
def _vote_on_panels(
    panel: Panel,
    block: Block,
    pairs: Pairs,
    rounding: np.ndarray,
    out: Vote,
    kernel: np.ndarray,
    tally: np.ndarray,
) -> None:
    """Every kernel value is computed once and serves all pairs. A tie goes to the earliest class."""
    (winners, values), lefts = out, block.lefts
    count = lanes(kernel)
    sure = tally[0]  # [class, lane]: the votes that it gets whatever the rounding.
    possible = tally[1]  # The most votes that it could get.
    spare = tally[2]
    classes = len(sure)
    zero = widen(filled(kernel, 0.0))
    while True:
        start = fetch_and_increment(block.counter) * count
        if start >= len(lefts):
            return
        write_panel(panel, block, start, len(block.rights), kernel, np.intp(0))
        for c in range(2 * classes):
            store(tally, c * count, zero)
        own_rounding = load_like(zero, rounding, start)
        p = 0
        for first in range(classes):
            if p == len(pairs.biases):  # They may be only the first class's.
                break
            for second in range(first + 1, classes):
                terms = slice(pairs.offsets[p], pairs.offsets[p + 1])
                value = weighted_sum(kernel, pairs.places[terms], pairs.weights[terms]) + pairs.biases[p]
                if len(values) and start + count <= len(lefts):
                    store(values, p * len(lefts) + start, value)
                elif len(values):  # The last rows may not fill a vector.
                    store(spare, 0, value)
                    for lane in range(len(lefts) - start):
                        values[p, start + lane] = spare[0, lane]
                error_bound = own_rounding * pairs.error_bounds[p]
                surely = if_above(value, error_bound, 1.0, 0.0)
                possibly = if_above(value + error_bound, 0.0, 1.0, 0.0)
                add_to(sure, first * count, surely)
                add_to(possible, first * count, possibly)
                add_to(sure, second * count, 1.0 - possibly)
                add_to(possible, second * count, 1.0 - surely)
                p += 1
        # A class's standing is its votes, less a fraction that puts earlier classes first.
        best, winner = zero - 1.0, zero
        for c in range(classes):
            standing = load_like(zero, sure, c * count) - c / classes
            best, winner = maximum(standing, best), if_above(standing, best, c, winner)
        beaten = zero
        for c in range(classes):
            beaten += if_above(best, load_like(zero, possible, c * count) - c / classes, 1.0, 0.0)
        store(winners, start, if_above(classes - 1, beaten, UNDECIDED, winner))


def vote(
    gram: TileGram,
    lefts: np.ndarray,
    rights: np.ndarray,
    pairs: Pairs,
    classes: int,
    functions: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The vote, in the weights' precision: the winners, and values[row, pair] unless `functions` is 0."""
    dtype = pairs.weights.dtype
    length = whole_vectors(len(lefts), dtype)
    count = lanes_of(dtype)
    rounding = np.zeros(length)
    out = Vote(np.empty(length), np.empty((functions, len(lefts))))
    if dtype == SINGLE:
        rounding[: len(lefts)] = gram.left.rounding[lefts]

    def loop(panel: Panel, block: Block) -> None:
        kernel = aligned(len(rights) * count, dtype).reshape(-1, count)
        tally = aligned(3 * classes * count, DOUBLE).reshape(3, -1, count)
        _vote_on_panels(panel, block, pairs, rounding, out, kernel, tally)

    gram.sweep(loop, gram.operands(lefts, rights, dtype), threads)
    return out.winners[: len(lefts)].astype(np.intp), out.values.T
