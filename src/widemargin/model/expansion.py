"""The fitted expansion f(x) = Σ β K(support vector, x) + b, and prediction with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from widemargin.gram.duplicates import find_duplicates, row_statistics
from widemargin.gram.given import KernelFunction, StoredGram, call_kernel
from widemargin.gram.layout import SPARSE_COST, is_sparse
from widemargin.gram.matrix import DOUBLE, SINGLE, WORK_BETWEEN_SIGNALS, Matrix, row_count
from widemargin.gram.origin import near_zero
from widemargin.gram.tiled import KernelGram, TileGram
from widemargin.kernels import RBF, Kernel, Laplacian, Linear, Sigmoid
from widemargin.model.float32_error import Float32Error, probes
from widemargin.model.multiclass import UNDECIDED, Pairs, pair_number, vote
from widemargin.model.unbeaten import Candidates, is_worth_trying
from widemargin.runtime.caching import cached_property
from widemargin.runtime.simd.vector import whole_vectors

AnyKernel = Kernel | Literal["precomputed"] | KernelFunction

WORK_FOR_FLOAT32 = 1e7  # Less work than this does not repay the float32 copy and the second vote in float64.
VALUES_AT_ONCE = 2**23  # What one slice of rows may take in memory.
WORK_PER_SLICE = 4 * WORK_BETWEEN_SIGNALS  # On each thread. A vote is one call of compiled code.
TERM_COST = 4  # Multiply-adds, for one term of a class pair's sum.
BALANCE_TOLERANCE = 1e-9  # Σβ counts as 0 up to this share of Σ|β|.
MOST_SIZE = 1e150  # Of a row's s(x). Kernel values reach s(x) s(z), which must not overflow float64.
MOST_FLOAT32_ROUNDING = 1e6  # A row with a larger bound is far beyond the support vectors, and may overflow.
LEAST_ERROR_BOUND = 1e-300  # Added to each function's, so that none is 0.
USUAL_VALUE = 2  # Of |f|. With a larger error bound, most rows would be done again in float64.
ROW_WORK_FOR_FLOAT32 = 1e5  # A model that takes less for each row gives its values in float64.


@dataclass(frozen=True, eq=False)
class Model:
    """One function or, with k classes, one for each pair of them, laid out as in LIBSVM.

    Support vectors are grouped by class. One of class c keeps its coefficient against class o in row
    `multiclass.coefficient_row(c, o)`. A positive value is a vote for the pair's first class.
    """

    kernel: AnyKernel
    # Rows, dense or CSR, and in float32 if a large X was. With a precomputed kernel, their numbers in X.
    vectors: Matrix
    coefficients: np.ndarray  # [k − 1 or 1, support vector]
    biases: np.ndarray
    counts: np.ndarray  # Support vectors in each class. Regression and one-class have one count.
    device: ClassVar[str] = "cpu"  # Where it predicts. `cuda.on_device` makes a copy for the GPU.

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _expansion(self) -> "Expansion":
        return Expansion(self)

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nonzero coefficients, as (function, support vector, β)."""
        labels = np.repeat(np.arange(len(self.counts)), self.counts)
        return _entries(self.coefficients, labels, len(self.counts))

    @property
    def predicts_from_w(self) -> bool:
        is_dense = isinstance(self.kernel, Linear) and not is_sparse(self.vectors)
        return is_dense and len(self.biases) < self.counts.sum()

    def primal_weights(self) -> Matrix:
        """w for each function of a linear kernel; sparse if the support vectors are."""
        from scipy import sparse

        function, vector, beta = self.entries()
        betas = sparse.csr_matrix((beta, (function, vector)), (len(self.biases), self.counts.sum()))
        return betas @ (near_zero(self.vectors) if is_balanced(beta) else self.vectors)

    def decision_slices(self, X: Any, threads: int = 1, tol: float = 0.0) -> Iterator[np.ndarray]:
        """`decision_values`, a bounded number of rows at a time."""
        for gram in self._expansion.grams(X, len(self.biases), threads):
            yield _by_subset(partial(self._expansion.values_within, tol), gram, threads)

    def decision_values(self, X: Any, threads: int = 1, tol: float = 0.0) -> np.ndarray:
        """[row, function], as float64 gives them or, with the fit's `tol`, to within a tenth of that."""
        return np.concatenate(list(self.decision_slices(X, threads, tol)))

    def winners(self, X: Any, threads: int = 1) -> np.ndarray:
        """The class that the float64 model votes for. A single function gives 0 where positive, else 1."""
        grams = self._expansion.grams(X, len(self.counts), threads)
        return np.concatenate([_by_subset(self._expansion.winners, gram, threads) for gram in grams])


def _by_subset(
    evaluate: Callable[[TileGram, np.ndarray, int], np.ndarray], gram: TileGram, threads: int
) -> np.ndarray:
    """Evaluate every row, so that no other row affects its result."""
    subsets = gram.left_subsets()
    parts = [evaluate(gram, rows, threads) for rows in subsets]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(subsets))]


def is_balanced(beta: np.ndarray) -> bool:
    return bool(len(beta) and abs(beta.sum()) <= BALANCE_TOLERANCE * abs(beta).sum())


def _entries(
    coefficients: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    vector, row = np.nonzero(coefficients.T)
    function = pair_number(labels[vector], row, classes) if classes > 2 else row
    return function, vector, coefficients[row, vector]


class Expansion:
    """A model arranged for prediction: duplicate vectors merged, and each function's terms listed."""

    def __init__(self, model: Model, sparse_cost: float = SPARSE_COST) -> None:
        self.kernel = model.kernel
        self.classes = max(2, len(model.counts))
        functions = len(model.biases)
        self.vectors = model.vectors
        coefficients = np.asarray(model.coefficients)
        labels = np.repeat(np.arange(len(model.counts)), model.counts)
        self.gram: KernelGram | None = None
        if model.predicts_from_w:  # Each function is its own w, as a support vector.
            self.vectors = model.primal_weights()
            if is_sparse(self.vectors):  # Columns that are full in w are not so in X: keep all sparse.
                sparse_cost = 0.0
            function = vector = np.arange(functions)
            beta = np.ones(functions)
        else:
            if isinstance(model.kernel, Kernel) and len(labels):
                duplicates = find_duplicates(row_statistics(self.vectors), labels, np.arange(len(labels)))
                self.vectors = self.vectors[duplicates.firsts]
                labels = labels[duplicates.firsts]
                coefficients = duplicates.totals(coefficients)
            # With the classes interleaved, partial sums stay small and keep their digits.
            sizes = np.bincount(labels)
            rank_in_class = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels]
            mixed = np.argsort(rank_in_class / sizes[labels], kind="stable")
            function, vector, beta = _entries(coefficients[:, mixed], labels[mixed], len(model.counts))
            vector = mixed[vector]
            if isinstance(model.kernel, Linear) and is_balanced(beta):
                self.vectors = near_zero(self.vectors)
        if isinstance(model.kernel, Kernel) and row_count(self.vectors):
            self.gram = KernelGram(model.kernel.terms(), self.vectors, sparse_cost)
            self.can_overflow = not isinstance(model.kernel, Linear | RBF | Laplacian | Sigmoid)
        self.labels = labels
        self.candidates: dict[np.dtype, Candidates] = {}
        self.all_vectors = np.arange(row_count(self.vectors))
        order = np.argsort(function.astype(np.min_scalar_type(functions)), kind="stable")
        self.function = function[order]
        offsets = np.searchsorted(self.function, np.arange(functions + 1))
        self.double = Pairs(offsets, vector[order], beta[order], np.array(model.biases), np.zeros(functions))

    @cached_property
    def single(self) -> Pairs:
        assert self.gram is not None
        pairs = self.double
        terms = abs(pairs.weights) * self.gram.right.rounding[pairs.places]
        return pairs._replace(
            weights=pairs.weights.astype(SINGLE),
            error_bounds=np.bincount(self.function, terms, len(pairs.biases)) + LEAST_ERROR_BOUND,
        )

    @cached_property
    def usual_rounding(self) -> float:
        assert self.gram is not None
        return float(np.median(self.gram.right.rounding))

    @cached_property
    def suits_float32(self) -> bool:
        """Whether float32 decides most rows: the margins are at ±1, so its error bound must be small."""
        if self.gram is None or not self.gram.suits_float32:
            return False
        scale = USUAL_VALUE if is_balanced(self.double.weights) else 1 + abs(self.double.biases).max()
        return bool(np.median(self.single.error_bounds) * self.usual_rounding < scale)

    def grams(self, X: Any, outputs: int, threads: int) -> Iterator[TileGram]:
        """K(X, support vectors), in slices that bound both memory and the wait for Ctrl-C."""
        n = row_count(X)
        vectors = len(self.all_vectors)
        held = vectors if self.gram is None else self.gram.cost  # Numbers in memory, for each row.
        work = vectors if self.gram is None else self.gram.cost * vectors
        by_memory = VALUES_AT_ONCE / (1 + held + outputs)
        by_time = threads * WORK_PER_SLICE / (1 + work + TERM_COST * len(self.function))
        step = whole_vectors(int(min(by_memory, by_time)) + 1, SINGLE)
        # With very many pairs, the values of even one whole vector of rows take too much memory.
        step = min(step, max(1, VALUES_AT_ONCE // outputs))
        for start in range(0, max(n, 1), step):
            some = X if step >= n else X[start : start + step]
            if self.gram is not None:
                yield self._against(some)
            elif not vectors:
                yield StoredGram(np.empty((0, row_count(some))))
            elif callable(self.kernel):
                yield StoredGram(call_kernel(self.kernel, some, self.vectors).T)
            else:
                yield StoredGram(some[:, self.vectors].T)

    def _against(self, X: Matrix) -> KernelGram:
        assert self.gram is not None
        gram = self.gram.against(X)
        if self.can_overflow and not gram.left.sizes.max(initial=0) < MOST_SIZE:
            raise ValueError(
                "X has rows so far beyond the training rows that the kernel's values overflow float64. "
                "Scale X as the training rows were scaled."
            )
        return gram

    def _pairs(self, dtype: np.dtype) -> Pairs:
        return self.single if dtype == SINGLE else self.double

    def _vote(
        self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int, functions: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return vote(gram, rows, self.all_vectors, self._pairs(dtype), self.classes, functions, threads)

    def values(self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int) -> np.ndarray:
        if self.classes > 2:
            return self._vote(gram, rows, dtype, threads, len(self.double.biases))[1]
        pairs = self.double
        return gram.matvec(rows, pairs.places, pairs.weights, dtype, threads)[:, None] + pairs.biases

    @cached_property
    def float32_error(self) -> "Float32Error | None":
        """None if values are always in float64."""
        gram = self.gram
        if gram is None or len(self.all_vectors) * gram.cost < ROW_WORK_FOR_FLOAT32:
            return None
        # A linear model's vectors may be w, and a kernel's view may refuse the rows that `probes` makes up.
        if isinstance(self.kernel, Linear) or any(leaf.view for leaf in gram.layout.leaves):
            return None
        if not (gram.suits_float32 and self.usual_rounding):
            return None
        probed = gram.against(probes(self.vectors))
        rows = np.arange(len(probed.left.rounding))
        exact, rounded = (self.values(probed, rows, dtype, 1) for dtype in (DOUBLE, SINGLE))
        return Float32Error.measured(
            exact, rounded, probed.left.rounding, self.usual_rounding, self.double.weights
        )

    def values_within(self, tol: float, gram: TileGram, rows: np.ndarray, threads: int) -> np.ndarray:
        """In float32 where that is faster, near enough, and keeps every sign."""
        error = self.float32_error if tol and not gram.is_on_grid(rows, DOUBLE) else None
        if error is None or not error.is_usually_within(tol):
            return self.values(gram, rows, DOUBLE, threads)
        values = self.values(gram, rows, SINGLE, threads)
        doubtful = np.flatnonzero(~error.is_harmless(values, gram.left.rounding[rows], tol))
        if len(doubtful):
            values[doubtful] = self.values(gram, rows[doubtful], DOUBLE, threads)
        return values

    def _vote_winners(self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int) -> np.ndarray:
        """The winners of a vote among more than two classes."""
        is_worthwhile = is_worth_trying(gram, len(rows), len(self.function), self.classes)
        if isinstance(self.kernel, Linear) or not (is_worthwhile and isinstance(gram, KernelGram)):
            return self._vote(gram, rows, dtype, threads, 0)[0]
        if dtype not in self.candidates:
            self.candidates[dtype] = Candidates(gram, self.labels, self.classes, self._pairs(dtype))
        winners = self.candidates[dtype].unbeaten(gram, rows, threads)
        if len(others := np.flatnonzero(winners == UNDECIDED)):
            winners[others] = self._vote(gram, rows[others], dtype, threads, 0)[0]
        return winners

    def _winners(self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int) -> np.ndarray:
        if self.classes > 2:
            return self._vote_winners(gram, rows, dtype, threads)
        values = self.values(gram, rows, dtype, threads)[:, 0]
        winners = (values <= 0).astype(np.intp)
        if dtype == SINGLE:
            winners[~(abs(values) > gram.left.rounding[rows] * self.single.error_bounds)] = UNDECIDED
        return winners

    def winners(self, gram: TileGram, rows: np.ndarray, threads: int) -> np.ndarray:
        """Vote in float32 where that pays, and again in float64 wherever rounding could matter."""
        is_large = whole_vectors(len(rows), SINGLE) * len(self.all_vectors) * gram.cost > WORK_FOR_FLOAT32
        if not is_large or gram.is_on_grid(rows, DOUBLE) or not self.suits_float32:
            return self._winners(gram, rows, DOUBLE, threads)
        winners = self._winners(gram, rows, SINGLE, threads)
        is_near = gram.left.rounding[rows] < MOST_FLOAT32_ROUNDING
        undecided = np.flatnonzero((winners == UNDECIDED) | ~is_near)
        if len(undecided):
            winners[undecided] = self._winners(gram, rows[undecided], DOUBLE, threads)
        return winners
