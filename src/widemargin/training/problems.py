"""The problems of one fit: one for each pair of classes, or else just one."""

from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.model.multiclass import class_pairs
from widemargin.problem.formulations import Examples
from widemargin.solvers.control import Options
from widemargin.solvers.solve import SMALL_WORK, is_small
from widemargin.training.data import TrainingSet

EVERY_PROBLEM = slice(0, None)
BATCH_VARIABLES = 2**14
MOST_CLASSES = 4096  # Eight million pairs, and 32 kB of coefficients for each support vector.


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, of these lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def by_variable(examples: Examples, numbers: np.ndarray) -> np.ndarray:
    """Each problem's number, repeated for each of its variables."""
    return np.repeat(numbers, np.diff(examples.offsets))


class Problems:
    """The problems of one fit: one for each pair of classes, or else just one."""

    def __init__(
        self, data: TrainingSet, is_classification: bool, class_weights: np.ndarray | None = None
    ) -> None:
        self.data = data
        self.is_classification = is_classification
        self.class_weights = class_weights if is_classification else None
        self.weights = data.weights * (1 if self.class_weights is None else self.class_weights[data.y])
        self.rows = data.rows  # As the Gram matrix numbers them.
        self.counts = np.bincount(data.y) if is_classification else np.array([len(data.y)])
        self.starts = np.cumsum(self.counts) - self.counts
        if len(self.counts) > MOST_CLASSES:
            raise ValueError(
                f"There are {len(self.counts):,} classes, and the limit is {MOST_CLASSES:,}: each pair "
                "needs a model. If the labels are quantities, use regression."
            )
        # [problem, side]: its two classes. Without classes, all the rows count as class 0.
        self.classes = np.column_stack(class_pairs(len(self.counts)) if is_classification else [0])
        self.sizes = self.counts[self.classes].sum(axis=1)

    def only(self, numbers: np.ndarray) -> "Problems":
        """These of the problems, numbered from 0."""
        some = copy(self)
        some.classes = self.classes[numbers]
        some.sizes = self.sizes[numbers]
        return some

    def examples(self, some: slice) -> tuple[np.ndarray, Examples]:
        """These problems' variables, as numbers of distinct rows, and the problems themselves."""
        offsets = np.append(0, np.cumsum(self.sizes[some]))
        classes = self.classes[some].ravel()
        members = spans(self.starts[classes], self.counts[classes])
        if self.is_classification:
            y = np.repeat(1.0 - 2 * (np.arange(len(classes)) % 2), self.counts[classes])
        else:
            y = self.data.y.astype(float)
        return members, Examples(self.rows[members], y, self.weights[members], offsets)

    def batches(self, gram: Gram, options: Options, among: slice) -> list[slice]:
        """Runs of problems that are solved by one call: a large one alone, or several small ones."""
        sizes = self.sizes[among]
        if len(sizes) == 1:
            return [slice(among.start, among.start + 1)]
        # Even a small fit has a few batches, for the threads to share.
        variables = min(max(sizes.sum() / 4, BATCH_VARIABLES / 8), BATCH_VARIABLES)
        load = np.maximum(sizes / variables, sizes**2.0 * gram.cost / SMALL_WORK)
        halved = replace(options, cache_size=options.cache_size / 2)
        distinct, which = np.unique(sizes, return_inverse=True)
        is_large = ~np.array([is_small(gram, size, halved) for size in distinct.tolist()])[which]
        load = load + 2 * (is_large | np.roll(is_large, 1))
        batch = np.cumsum(load).astype(np.intp)
        offsets = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
        return [slice(among.start + first, among.start + last) for first, last in pairwise(offsets)]
