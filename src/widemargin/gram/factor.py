"""`Factor`: a matrix Φ with K = ΦΦᵀ, as the primal solver reads it. For the linear kernel it is the rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from itertools import pairwise

import numpy as np

from widemargin.gram import passes
from widemargin.gram.layout import NO_COLUMNS, NO_VALUES, entries, is_sparse, narrowed
from widemargin.gram.matrix import DOUBLE, WORK_BETWEEN_SIGNALS, Matrix
from widemargin.gram.passes import Design
from widemargin.runtime.caching import cached_property
from widemargin.runtime.cholesky import square_of_zeros
from widemargin.runtime.compiler import frozen
from widemargin.runtime.simd.memory import LINE
from widemargin.runtime.simd.vector import aligned, whole_vectors
from widemargin.runtime.threads import parallel_map

# Costs are rough nanoseconds on one core: of a row, of a dense and a sparse value in a pass, and of a
# multiply-add in a matrix product. They are counted, not timed, so that a fit is the same on every run.
ROW_COST, DENSE_COST, SPARSE_COST, PRODUCT_COST = 3.0, 0.15, 0.5, 0.025
CALL_COST = 3e4
# A triangle's tiles overhang it by so many columns. A stored value's loop over its pairs costs so many more.
OVERHANG, PAIRS_OVERHEAD = 24, 8.0
SAMPLE = 1024  # Rows whose lengths give the costs.
# Rows are summed in runs that do not depend on the number of threads, and so neither does the sum.
RUN_COST, MOST_RUNS, MOST_PARTIAL_SUMS = 5e4, 16, 2**24
STEP_COST = 35.0  # Of a row in coordinate descent, besides reading it twice.
HESSIAN_BATCH = 96  # Rows. One vector of each stays in the first-level cache.
ONES, NO_BIAS = np.ones((1, 1)), np.ones((0, 1))  # As `bias_columns`.


class Factor(ABC):
    """Each variable of a problem has a row. After the features comes a column for each bias."""

    SHARED = (
        "rows",
        "features",
        "bias_columns",
        "row_cost",
        "hessian_cost",
        "call_cost",
        "columns",
        "most_callers",
    )
    origin: np.ndarray | None = None  # See `ShiftedFactor`.
    rows: int
    features: int
    bias_columns: np.ndarray  # [bias, row], or [bias, 1] if every row has the same.
    row_cost: float  # In one pass, for one function.
    hessian_cost: float  # Of a row in `add_hessian`.
    call_cost = CALL_COST
    threads = 1
    columns: np.ndarray | None = None  # Which of the user's columns the features are, if not all.
    most_callers = 2**16  # Threads that may ask for passes at once.

    @property
    def biases(self) -> int:
        return len(self.bias_columns)

    @property
    def width(self) -> int:
        return self.features + self.biases

    def passes_for(self, cost: float) -> float:
        """How many passes of coordinate descent, which reads each row twice, cost as much."""
        return cost / (self.rows * (2 * self.row_cost + STEP_COST))

    @abstractmethod
    def times(self, W: np.ndarray, where: np.ndarray) -> np.ndarray:
        """F[k, i] = φᵢ·W[k] where where[k, i] is not 0, and 0 elsewhere."""

    @abstractmethod
    def transposed_times(self, B: np.ndarray) -> np.ndarray:
        """W[k] = Σ B[k, i] φᵢ. Zeros cost little."""

    @abstractmethod
    def exact_sum(self, beta: np.ndarray) -> np.ndarray:
        """Rows that add up to Σ βᵢφᵢ in twice float64's precision, however its terms cancel."""

    @abstractmethod
    def row_squares(self) -> np.ndarray:
        """Each ‖xᵢ‖², without the biases' columns."""

    @abstractmethod
    def column_norms(self, weights: np.ndarray, power: int) -> np.ndarray:
        """Each column's Σ weights[i] |φᵢⱼ|^power, where that is 1 or 2."""

    @abstractmethod
    def add_hessian(self, weights: np.ndarray, out: np.ndarray) -> None:
        """Add Σ weights[i] φᵢφᵢᵀ to the upper triangle of a `square_of_zeros`."""

    @abstractmethod
    def as_rows(self, W: np.ndarray) -> Matrix:
        """The features' weights, as a matrix of the kind and the width of the user's rows."""

    def close(self) -> None:  # noqa: B027
        """Free whatever it holds outside this process."""


class RowFactor(Factor):
    """The rows `index` of a float64 array or canonical CSR matrix, which is not copied."""

    def __init__(
        self, X: Matrix, index: np.ndarray | None = None, bias_columns: np.ndarray = NO_BIAS, threads: int = 1
    ) -> None:
        index = np.arange(X.shape[0]) if index is None else index
        self.X = X
        self.whole_width = X.shape[1]
        self.rows = len(index)
        self.features = X.shape[1]
        self.bias_columns = bias_columns
        self.threads = threads
        products = whole_vectors(self.width, DOUBLE) * (self.width + OVERHANG) / 2
        dense_hessian_cost = self.width + PRODUCT_COST * products
        stored: tuple[np.ndarray, ...]
        if is_sparse(X):
            starts = X.indptr.astype(np.intp)
            stored = NO_VALUES, X.data, X.indices.astype(np.int32, copy=False), starts
            sample = index[:: 1 + len(index) // SAMPLE]
            lengths = starts[sample + 1] - starts[sample]
            pairs = lengths * (lengths + PAIRS_OVERHEAD)
            self.row_cost = 2 * ROW_COST + SPARSE_COST * lengths.sum() / max(1, len(sample))
            self.hessian_cost = min(
                dense_hessian_cost, ROW_COST + SPARSE_COST * pairs.sum() / max(1, len(sample))
            )
        else:
            stored = X.reshape(-1), NO_VALUES, NO_COLUMNS, np.empty(0, np.intp)
            self.row_cost = ROW_COST + DENSE_COST * self.features
            self.hessian_cost = dense_hessian_cost
        self.has_dense_hessian = self.hessian_cost == dense_hessian_cost
        arrays = map(frozen, (*stored, index))
        self.design = Design._make([*arrays, NO_VALUES, 0, self.features, 0])
        self._take_biases(bias_columns)

    def _take_biases(self, columns: np.ndarray) -> None:
        self.bias_columns = columns
        stride = len(columns) if columns.shape[1] > 1 else 0
        values = frozen(columns.T.flatten())
        self.design = self.design._replace(bias_values=values, bias_stride=stride, biases=len(columns))

    def with_biases(self, columns: np.ndarray) -> "RowFactor":
        other = copy(self)
        other._take_biases(columns)
        return other

    def without(self, features: np.ndarray) -> "RowFactor":
        """A copy with zeros in these features."""
        X = self.X[self.design.rows]
        if is_sparse(X):
            X.data[np.isin(X.indices, features)] = 0
        else:
            X[:, features] = 0
        return RowFactor(X, threads=self.threads)

    def only(self, features: np.ndarray) -> "RowFactor":
        """A copy of these features."""
        X = self.X[:, features] if is_sparse(self.X) else self.X.take(features, axis=1)
        return RowFactor(X, self.design.rows, self.bias_columns, self.threads)

    def row_buffer(self, functions: int) -> np.ndarray:
        """Room for a number for each function, as the passes want it."""
        is_interleaved = passes.is_interleaved(self.design, functions)
        return np.zeros(functions + (-functions % LINE if is_interleaved else 0))

    def zeros(self, functions: int) -> tuple[np.ndarray, np.ndarray]:
        """Flat weights, as the passes lay them out, and a view of them as [function, column]."""
        length = len(self.row_buffer(functions))
        flat = aligned(length * self.width, DOUBLE)
        flat[:] = 0
        if passes.is_interleaved(self.design, functions):
            return flat, flat.reshape(-1, length).T[:functions]
        return flat, flat.reshape(functions, -1)

    def _runs(self, cost: float, sums: int = 1) -> list[tuple[int, int]]:
        """Of rows. Each has this many partial sums of its own, which must cost less than its rows do."""
        count = min(math.sqrt(cost / (RUN_COST + sums)), MOST_RUNS, MOST_PARTIAL_SUMS / sums)
        count = 2 ** int(np.log2(max(count, 1)))
        return list(pairwise(self.rows * k // count for k in range(count + 1)))

    def _summed(self, part: Callable[[int, int], np.ndarray], cost: float, sums: int) -> np.ndarray:
        first, *others = parallel_map(self.threads, lambda run: part(*run), self._runs(cost, sums))
        for other in others:
            first += other
        return first

    def times(self, W: np.ndarray, where: np.ndarray) -> np.ndarray:
        flat, view = self.zeros(len(W))
        view[:] = W
        return self.flat_times(flat, where)

    def flat_times(self, flat: np.ndarray, where: np.ndarray) -> np.ndarray:
        """`times`, for weights that are laid out already."""
        out = np.array(where, DOUBLE, order="C")

        def part(run: tuple[int, int]) -> None:
            passes.times(self.design, *run, flat, self.row_buffer(len(out)), out)

        parallel_map(self.threads, part, self._runs(self.row_cost * out.size))
        return out

    def transposed_times(self, B: np.ndarray) -> np.ndarray:
        def part(first: int, last: int) -> np.ndarray:
            flat, view = self.zeros(len(B))
            passes.transposed_times(self.design, first, last, B, self.row_buffer(len(B)), flat)
            return view

        return self._summed(part, self.row_cost * B.size, len(B) * self.width)

    def exact_sum(self, beta: np.ndarray) -> np.ndarray:
        return self.exact_sums(beta, np.array([0, self.rows]))[0]

    def exact_sums(self, beta: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`exact_sum` of the rows between each two offsets."""
        out = np.zeros((len(offsets) - 1, 2, self.width))
        passes.exact_sums(self.design, np.ascontiguousarray(beta), offsets, out)
        return out

    def row_squares(self) -> np.ndarray:
        out = np.empty(self.rows)
        runs = self._runs(self.row_cost * self.rows)
        parallel_map(self.threads, lambda run: passes.row_squares(self.design, *run, out), runs)
        return out

    def column_norms(self, weights: np.ndarray, power: int) -> np.ndarray:
        def part(first: int, last: int) -> np.ndarray:
            out = np.zeros(self.width)
            passes.column_norms(self.design, first, last, weights, power, out)
            return out

        return self._summed(part, self.row_cost * self.rows, self.width)

    def add_hessian(self, weights: np.ndarray, out: np.ndarray) -> None:
        step = HESSIAN_BATCH + int(WORK_BETWEEN_SIGNALS * PRODUCT_COST / self.hessian_cost)

        def part(first: int, last: int) -> np.ndarray:
            own = square_of_zeros(self.width) if first else out
            batch = aligned(HESSIAN_BATCH * out.shape[1] * self.has_dense_hessian, DOUBLE).reshape(
                -1, out.shape[1]
            )
            batch[:, self.width :] = 0
            for start in range(first, last, step):
                if self.has_dense_hessian:
                    passes.dense_hessian(self.design, start, min(start + step, last), weights, batch, own)
                else:
                    passes.sparse_hessian(self.design, start, min(start + step, last), weights, own)
            return own

        self._summed(part, self.hessian_cost * np.count_nonzero(weights != 0), out.size)

    def as_rows(self, W: np.ndarray) -> Matrix:
        return widened(W[:, : self.features], self.columns, self.whole_width, is_sparse(self.X))

    @cached_property
    def transposed(self) -> "RowFactor":
        """A copy with a row for each feature. The factor must have all the rows of X."""
        return RowFactor(self.X.T.tocsr() if is_sparse(self.X) else np.ascontiguousarray(self.X.T))


def compacted(
    X: Matrix, bias_columns: np.ndarray = NO_BIAS, threads: int = 1, index: np.ndarray | None = None
) -> RowFactor:
    """X's factor, without the empty columns if those outnumber its values. There may be billions."""
    if not is_sparse(X) or X.shape[1] <= X.size:
        return RowFactor(X, index, bias_columns, threads)
    columns = np.unique(np.append(X.indices, 0))
    factor = RowFactor(narrowed(X, columns), index, bias_columns, threads)
    factor.columns, factor.whole_width = columns, X.shape[1]
    return factor


def widened(W: np.ndarray, columns: np.ndarray | None, width: int, as_sparse: bool) -> Matrix:
    """W, back among the empty columns that `compacted` has left out."""
    if not as_sparse:
        return W.copy()
    from scipy import sparse

    values, places, starts = entries(W)
    return sparse.csr_array((values, places if columns is None else columns[places], starts), (len(W), width))


def exact_total(parts: np.ndarray) -> np.ndarray:
    """The sum of `exact_sum`'s rows."""
    if len(parts) > 2:
        parts = RowFactor(np.ascontiguousarray(parts)).exact_sum(np.ones(len(parts)))
    return parts[0] + parts[1]
