"""A class that wins all of its pairs wins the vote, and those pairs use only some of the support vectors.

So a row first tries the class with the nearest mean, and then the one that beat that class by most.
"""

from typing import NamedTuple

import numpy as np

from widemargin.gram.linear import products
from widemargin.gram.matrix import SINGLE
from widemargin.gram.tiled import KernelGram, TileGram
from widemargin.model.multiclass import UNDECIDED, Pairs, class_pairs, vote

MOST_TRIES = 3  # They settled 98% of the rows of four sets.
MOST_SHARE = 0.45  # Of the support vectors, in one class's pairs. A row takes about 1.4 tries.
MOST_CLASSES = 50  # Listing each class's pairs takes the cube of their number.
WORK_PER_CLASS = 1e8  # Multiply-adds of the whole vote. Less does not repay a call for each class.
SAMPLE = 100  # Support vectors of a class, for its mean.


class Candidate(NamedTuple):
    """One class's pairs, as if it were the first class: positive values are for it."""

    vectors: np.ndarray  # Those that these pairs use.
    pairs: Pairs  # Over those vectors, in the order of the other classes.

    @staticmethod
    def of(label: int, classes: int, pairs: Pairs) -> "Candidate":
        first, second = class_pairs(classes)
        is_own = (first == label) | (second == label)
        signs = np.where(first[is_own] == label, 1, -1).astype(pairs.weights.dtype)
        lengths = np.diff(pairs.offsets)
        terms = np.repeat(is_own, lengths)
        vectors, places = np.unique(pairs.places[terms], return_inverse=True)
        offsets = np.append(0, np.cumsum(lengths[is_own]))
        weights = pairs.weights[terms] * np.repeat(signs, lengths[is_own])
        own = Pairs(offsets, places, weights, pairs.biases[is_own] * signs, pairs.error_bounds[is_own])
        return Candidate(vectors, own)


def is_worth_trying(gram: TileGram, rows: int, terms: int, classes: int) -> bool:
    """With so many nonzero coefficients, a class's pairs use about (vectors + terms)/classes vectors."""
    vectors = len(gram.right.double.dense)
    is_few = vectors + terms <= MOST_SHARE * classes * vectors
    return is_few and classes <= MOST_CLASSES and rows * vectors * gram.cost > WORK_PER_CLASS * classes


class Candidates:
    def __init__(self, gram: KernelGram, labels: np.ndarray, classes: int, pairs: Pairs) -> None:
        """`labels` has the class of each right row."""
        self.each = [Candidate.of(label, classes, pairs) for label in range(classes)]
        self.terms = len(pairs.weights)
        samples = (gram.right.double.dense[np.flatnonzero(labels == c)[:SAMPLE]] for c in range(classes))
        self.means = np.array([rows.sum(axis=0, dtype=float) / max(1, len(rows)) for rows in samples])

    def unbeaten(self, gram: KernelGram, rows: np.ndarray, threads: int) -> np.ndarray:
        """For each row, a class that wins all its pairs whatever the rounding, or else UNDECIDED."""
        nearness = products(gram.left.double.dense, self.means, threads) - (self.means**2).sum(axis=1) / 2
        guesses = nearness[rows].argmax(axis=1)
        winners = np.full(len(rows), UNDECIDED)
        left = np.arange(len(rows))
        for _ in range(MOST_TRIES):
            tried = guesses[left]
            for label in np.unique(tried).tolist():
                some = left[tried == label]
                margins = self._margins(self.each[label], gram, rows[some], threads)
                winners[some[margins.min(axis=1) > 0]] = label
                rivals = margins.argmin(axis=1)
                guesses[some] = rivals + (rivals >= label)
            left = np.flatnonzero(winners == UNDECIDED)
            if not is_worth_trying(gram, len(left), self.terms, len(self.each)):
                break
        return winners

    def _margins(self, own: Candidate, gram: KernelGram, rows: np.ndarray, threads: int) -> np.ndarray:
        """[row, other class]: by how much the class surely wins."""
        pairs = own.pairs
        margins = vote(gram, rows, own.vectors, pairs, len(self.each), len(pairs.biases), threads)[1]
        if pairs.weights.dtype == SINGLE:
            margins -= np.outer(gram.left.rounding[rows], pairs.error_bounds)
        return margins
