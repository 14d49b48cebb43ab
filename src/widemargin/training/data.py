"""`TrainingSet`: the distinct rows of a fit, and their kernel matrix."""

from typing import Any

import numpy as np

from widemargin.gram.duplicates import Duplicates, RowStatistics, find_duplicates, row_statistics
from widemargin.gram.given import FunctionGram, PrecomputedGram, call_kernel
from widemargin.gram.layout import SPARSE_COST
from widemargin.gram.linear import LinearGram
from widemargin.gram.matrix import Gram, row_count
from widemargin.gram.origin import far_origin, moved
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import Kernel, Linear
from widemargin.model.expansion import AnyKernel
from widemargin.runtime.free_memory import free_bytes
from widemargin.solvers.control import Options

LARGEST_SIZE = 1e60  # Of √K(x, x). Squares of kernel values, times coefficients, must stay finite.
# As shares of a row's largest value. The first is float32's rounding. Sampled and approximate kernels stay
# below the second, and a matrix whose rows and columns are out of step does not.
ROUNDING_ASYMMETRY, MOST_ASYMMETRY = 1e-6, 0.1
MEMORY_SHARE = 0.25  # Of what is free. A kernel function often holds two or three such matrices as it works.


def _symmetric(K: np.ndarray) -> np.ndarray:
    """K's symmetric part, which is all that βᵀKβ depends on."""
    # Kv and Kᵀv differ most in the least symmetric row, and cost far less than a transpose.
    v = np.sin(np.arange(1, len(K) + 1))
    i = abs(K @ v - v @ K).argmax()
    j = abs(K[i] - K[:, i]).argmax()
    difference = abs(K[i, j] - K[j, i])
    size = abs(K[i]).max()
    if difference > MOST_ASYMMETRY * size:
        raise ValueError(
            f"The kernel matrix must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and K[{j}, {i}] is "
            f"{K[j, i]:.6g}. If its rows and columns are in the same order, use (K + K.T) / 2."
        )
    return K if difference <= ROUNDING_ASYMMETRY * size else (K + K.T) / 2


def _keeps_matrix(rows: int, options: Options) -> bool:
    """Whether a kernel function's whole matrix is kept. Else the solver asks for each value several times."""
    size = 8 * rows**2
    if size <= options.cache_bytes / 2:
        return True
    is_frugal = options.cache_size < Options.cache_size or options.max_time is not None
    return not is_frugal and size <= MEMORY_SHARE * free_bytes()


class TrainingSet:
    """The distinct rows that have any weight, sorted by class, each with the weight of its duplicates.

    X is a C-ordered array or a canonical CSR matrix, of finite floats. With `is_opaque` it is only
    what a precomputed or a user's kernel reads. y holds class numbers from 0, or float targets.
    Rows on a cluster come with their `statistics`, and X fetches the few that are asked for.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        is_opaque: bool = False,
        threads: int = 1,
        statistics: RowStatistics | None = None,
    ) -> None:
        self.X = X
        self.row_labels = y
        self.row_weights = np.ones(len(y)) if weights is None else weights
        self.statistics = None if is_opaque else statistics or row_statistics(X, threads)
        self.duplicates = find_duplicates(self.statistics, y, np.flatnonzero(self.row_weights > 0))
        self.rows = self.duplicates.firsts
        self.weights = self.duplicates.totals(self.row_weights)
        self.y = y[self.rows]

    def sample(self, size: int) -> np.ndarray:
        """At most so many of `rows`. Those are in the order of their hashes, whatever the caller's order."""
        return self.rows[:: 1 + len(self.rows) // size]

    def origin(self, kernel: AnyKernel) -> np.ndarray | None:
        """What to take off the rows. Where Σβ = 0, that changes only a linear model's bias."""
        return far_origin(self.X, self.rows) if isinstance(kernel, Linear) else None

    def equal_rows(self) -> Duplicates:
        """`rows` in groups that differ only in their labels."""
        return find_duplicates(self.statistics, np.zeros(len(self.row_weights), np.intp), self.rows)

    def scale_gamma(self) -> float:
        """1/(columns × variance of all values), each row counted by its weight."""
        assert self.statistics is not None
        shares = self.weights / self.weights.sum()
        means = self.statistics.means[self.rows]
        between = self.X.shape[1] * (means - (shares * means).sum()) ** 2
        spread = float((shares * (self.statistics.deviations[self.rows] + between)).sum())
        return 1 / spread if spread > 1e-30 * abs(means).max() ** 2 else 1.0

    def gram(
        self, kernel: AnyKernel, origin: np.ndarray | None, options: Options, sparse_cost: float = SPARSE_COST
    ) -> Gram:
        if isinstance(kernel, Linear):
            gram: Gram = LinearGram(moved(self.X, origin))
        elif isinstance(kernel, Kernel):
            gram = KernelGram(kernel.terms(), self.X, sparse_cost)
        elif not callable(kernel):
            gram = PrecomputedGram(_symmetric(self.X))
        elif _keeps_matrix(row_count(self.X), options):
            gram = PrecomputedGram(_symmetric(call_kernel(kernel, self.X, self.X)))
        else:
            gram = FunctionGram(kernel, self.X)
        self.refuse_overflow(gram)
        return gram

    def refuse_overflow(self, gram: Gram) -> None:
        if not gram.sizes()[self.rows].max() < LARGEST_SIZE:
            raise ValueError(
                "The kernel's values are too large for float64, so the dual coefficients or intercepts are "
                "not finite. Scale the columns, or lower gamma or degree."
            )
