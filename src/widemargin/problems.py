"""The distinct training rows, and the problems that one fit makes of them."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.copies import find_copies, survey
from widemargin.cuda import SPARSE_COSTS
from widemargin.formulations import Examples
from widemargin.gram.given import FunctionGram, StoredGram, call_kernel
from widemargin.gram.linear import kernel_gram
from widemargin.gram.matrix import Gram, row_count
from widemargin.kernels import Kernel
from widemargin.model import AnyKernel
from widemargin.multiclass import class_pairs
from widemargin.solvers.control import Options
from widemargin.solvers.solve import SMALL_WORK, RemoteGram, is_small

BATCH_VARIABLES, REMOTE_BATCH_VARIABLES = 2**14, 2**22
MOST_CLASSES = 4096  # Eight million pairs, and 32 kB of coefficients for each support vector.
# As shares of a row's largest value. The first is float32's rounding. Sampled and approximate kernels stay
# below the second, and a matrix whose rows and columns are out of step does not.
ROUNDING_ASYMMETRY, MOST_ASYMMETRY = 1e-6, 0.1


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, of these lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def _symmetric(K: np.ndarray) -> np.ndarray:
    """K's symmetric part, which is all that βᵀKβ depends on."""
    # Kv and Kᵀv differ most in the least symmetric row, and cost far less than a transpose.
    v = np.sin(np.arange(1, len(K) + 1))
    i = abs(K @ v - v @ K).argmax()
    j = abs(K[i] - K[:, i]).argmax()
    difference, size = abs(K[i, j] - K[j, i]), abs(K[i]).max()
    if difference > MOST_ASYMMETRY * size:
        raise ValueError(
            f"The kernel matrix must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and K[{j}, {i}] is "
            f"{K[j, i]:.6g}. If its rows and columns are in the same order, use (K + K.T) / 2."
        )
    return K if difference <= ROUNDING_ASYMMETRY * size else (K + K.T) / 2


class TrainingSet:
    """The distinct rows that have any weight, sorted by class, each with the weight of all its copies.

    X is a C-ordered float64 array or a canonical float64 CSR matrix, and finite. With `is_opaque` it is only
    what a precomputed or a user's kernel reads. y holds class numbers from 0, or float targets.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        is_opaque: bool = False,
        threads: int = 1,
    ) -> None:
        self.X, self.row_weights = X, np.ones(len(y)) if weights is None else weights
        self.survey = None if is_opaque else survey(X, threads)
        self.copies = find_copies(self.survey, y, np.flatnonzero(self.row_weights > 0))
        self.rows, self.weights = self.copies.firsts, self.copies.totals(self.row_weights)
        self.y, self.row_labels = y[self.rows], y

    def scale_gamma(self) -> float:
        """1/(columns × variance of all values), each row counted by its weight."""
        assert self.survey is not None
        shares, means = self.weights / self.weights.sum(), self.survey.means[self.rows]
        between = self.X.shape[1] * (means - (shares * means).sum()) ** 2
        spread = float((shares * (self.survey.deviations[self.rows] + between)).sum())
        return 1 / spread if spread > 1e-30 * abs(means).max() ** 2 else 1.0

    def gram(self, kernel: AnyKernel, options: Options) -> Gram:
        if isinstance(kernel, Kernel):
            gram: Gram = kernel_gram(kernel.terms(), self.X, SPARSE_COSTS[options.device])
        elif not callable(kernel):
            gram = StoredGram(_symmetric(self.X))
        elif 8 * row_count(self.X) ** 2 <= options.cache_bytes / 2:
            gram = StoredGram(_symmetric(call_kernel(kernel, self.X, self.X)))
        else:
            gram = FunctionGram(kernel, self.X)
        if not gram.sizes()[self.rows].max() < 1e60:
            raise ValueError(
                "The kernel's values are too large for float64, so the dual coefficients or intercepts are "
                "not finite. Scale the columns, or lower gamma or degree."
            )
        return gram


class Problems:
    """The problems of one fit: one for each pair of classes, or else just one."""

    def __init__(
        self, data: TrainingSet, is_classification: bool, class_weights: np.ndarray | None = None
    ) -> None:
        self.data, self.is_classification, self.weights = data, is_classification, data.weights
        self.counts = np.bincount(data.y) if is_classification else np.array([len(data.y)])
        self.starts, self.sizes = np.cumsum(self.counts) - self.counts, self.counts
        if len(self.counts) > MOST_CLASSES:
            raise ValueError(
                f"There are {len(self.counts):,} classes, and the limit is {MOST_CLASSES:,}: each pair "
                "needs a model. If the labels are quantities, use regression."
            )
        if is_classification:
            self.first, self.second = class_pairs(len(self.counts))
            self.sizes = self.counts[self.first] + self.counts[self.second]
            if class_weights is not None:
                self.weights = data.weights * class_weights[data.y]

    def examples(self, some: slice) -> tuple[np.ndarray, Examples]:
        """These problems' variables, as numbers of distinct rows, and the problems themselves."""
        edges = np.append(0, np.cumsum(self.sizes[some]))
        if not self.is_classification:
            return np.arange(edges[1]), Examples(
                self.data.rows, self.data.y.astype(float), self.weights, edges
            )
        classes = np.column_stack([self.first[some], self.second[some]]).ravel()
        members = spans(self.starts[classes], self.counts[classes])
        y = np.repeat(1.0 - 2 * (np.arange(len(classes)) % 2), self.counts[classes])
        return members, Examples(self.data.rows[members], y, self.weights[members], edges)

    def batches(self, gram: Gram, options: Options) -> list[slice]:
        """Runs of problems that are solved by one call: a large one alone, small ones a moment's worth."""
        if len(self.sizes) == 1:
            return [slice(0, 1)]
        # Even a small fit has a few batches, for the threads to share.
        variables = min(max(self.sizes.sum() / 4, BATCH_VARIABLES / 8), BATCH_VARIABLES)
        load = np.maximum(self.sizes / variables, self.sizes**2.0 * gram.cost / SMALL_WORK)
        halved = replace(options, cache_size=options.cache_size / 2)
        distinct, which = np.unique(self.sizes, return_inverse=True)
        is_large = ~np.array([is_small(gram, size, halved) for size in distinct.tolist()])[which]
        load = load + 2 * (is_large | np.roll(is_large, 1))
        if isinstance(gram, RemoteGram):  # It solves many at once.
            load = self.sizes / REMOTE_BATCH_VARIABLES
        batch = np.cumsum(load).astype(np.intp)
        edges = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
        return [slice(*pair) for pair in pairwise(edges)]
