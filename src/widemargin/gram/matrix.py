"""`Gram`: the kernel matrix between two sets of rows, never formed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.formulas import GAUSSIAN, LINEAR, Term, leaf_bounds
from widemargin.gram.layout import NO_COLUMNS, NO_STARTS, NO_VALUES, SPARSE_COST, Layout, is_sparse
from widemargin.gram.tiles import Panel, Rows
from widemargin.runtime.compiler import compiled, frozen
from widemargin.runtime.simd import aligned, element, filled, fma, lanes, lanes_of, load, total, whole_vectors
from widemargin.runtime.threads import parallel_map, together

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
UNIT_ROUNDOFF = {SINGLE: 2.0**-24, DOUBLE: 2.0**-53}
SUM_ROUNDINGS = 8  # Roundings that a weighted kernel value meets before it is carried into float64.

# Work is counted in multiply-adds. A kernel's formula costs about as much as FORMULA_COST of them.
FORMULA_COST = 12
WORK_FOR_A_THREAD = 3e6  # Less is over before another thread wakes.
WORK_BETWEEN_SIGNALS = 4e9  # Compiled code cannot see Ctrl-C.
STREAMED_ROWS = 2048  # As many as stay in the second-level cache while every panel meets them.


class Gram(ABC):
    """K(left, right). In training both sides are the same rows; `against` gives another left side."""

    cost: float  # Multiply-adds for one value.
    width = 0  # Columns, if it has any.
    rank: float = np.inf  # An upper bound.
    suits_float32 = False
    least_fill = 36  # Fewer right rows than this do not repay packing the left ones.

    @abstractmethod
    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        """out[r, c] = K(left[lefts[c]], right[rights[r]]), in out's precision. Its rows are whole vectors."""

    @abstractmethod
    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        """K(left[lefts], right[rights]) @ weights in float64, from kernel values of type `dtype`."""

    @abstractmethod
    def sizes(self) -> np.ndarray:
        """s for each right row, with |K(x, z)| ≲ s(x) s(z)."""

    def fill_square(self, rows: np.ndarray, first: int, last: int, out: np.ndarray, threads: int = 1) -> None:
        """Fill out[first:last] of the symmetric K(rows, rows), whose earlier rows are there already."""
        self.fill(rows[first:last], rows, out[first:last], threads)

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        """e for each right row, such that a kernel value of type `dtype` errs by at most e(x) e(z)."""
        return 1e-6 * self.sizes()

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """K(x, x) for these rows."""
        blocks = (rows[first : first + 64] for first in range(0, len(rows), 64))
        return np.concatenate([self.block(block, block).diagonal().copy() for block in blocks])

    def matvec_cost(self, size: int) -> float:
        """Multiply-adds for each row of a `matvec` among `size` rows."""
        return size * self.cost

    def block(self, rights: np.ndarray, lefts: np.ndarray, threads: int = 1) -> np.ndarray:
        """What `fill` writes, in float64, as a view of a new array whose rows are whole vectors."""
        stride = whole_vectors(len(lefts), DOUBLE)
        out = aligned(len(rights) * stride, DOUBLE).reshape(len(rights), stride)
        self.fill(rights, lefts, out, threads)
        return out[:, : len(lefts)]


class Side:
    """One side's rows. The float32 copy is made only if it is used."""

    def __init__(self, rows: Rows, layout: Layout | None = None) -> None:
        self.double, self.layout = rows, layout
        self.longest = int(np.diff(rows.starts).max(axis=1).sum()) if len(rows.values) else 0
        width = rows.dense.shape[1]
        self.terms = min(width, tiles.RUN) + 2 * (width // tiles.RUN + self.longest)

    @cached_property
    def single(self) -> Rows:
        assert self.layout is not None
        return self.layout.in_float32(self.double)

    def rows(self, dtype: np.dtype) -> Rows:
        return self.single if dtype == SINGLE else self.double

    def bounds(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """`leaf_bounds` for the whole kernel, by the Cauchy–Schwarz inequality."""
        assert self.layout is not None
        norms = iter(self.rows(dtype).norms)
        sizes: list[Any] = []
        errors: list[Any] = []
        with np.errstate(over="ignore", invalid="ignore"):
            for term in self.layout.terms:
                size, error = term.factor, 2 * term.factor
                for leaf in term.leaves:
                    leaf_size, leaf_error = leaf_bounds(leaf, next(norms), self.terms)
                    size, error = size * leaf_size, error * leaf_size + size * leaf_error
                sizes.append(size)
                errors.append(error)
            return sum(sizes[1:], sizes[0]), sum(errors[1:], errors[0])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.sqrt(self.bounds(DOUBLE)[0])

    @cached_property
    def rounding(self) -> np.ndarray:
        """e in float32, for kernel values and their weighted sums."""
        size, error = self.bounds(SINGLE)
        return np.sqrt(UNIT_ROUNDOFF[SINGLE] * (error + SUM_ROUNDINGS * size))


class TileGram(Gram):
    """A kernel matrix that compiled code can read, through `tiles`."""

    left: Side
    right: Side
    programs: dict[np.dtype, np.ndarray]
    sparse_width = 0

    def operands(self, dtype: np.dtype) -> tuple[np.ndarray, Rows, Rows]:
        return self.programs[dtype], self.left.rows(dtype), self.right.rows(dtype)

    def panel(self, dtype: np.dtype) -> Panel:
        lanes = lanes_of(dtype)
        dense = lanes * (self.left.double.dense.shape[1] + len(self.programs[dtype]))
        sparse = lanes * (1 + min(self.sparse_width, lanes * self.left.longest))
        memory = aligned(dense + sparse + 4 * tiles.HEIGHT * lanes, dtype)
        memory[dense : dense + lanes] = 0
        lines, members = np.zeros(self.sparse_width, np.int32), np.empty(lanes, np.intp)
        return Panel(
            memory[:dense],
            memory[dense : dense + sparse],
            lines,
            members,
            memory[dense + sparse :].reshape(-1, lanes),
        )

    def sweep(
        self,
        loop: Callable[..., None],
        dtype: np.dtype,
        lefts: np.ndarray,
        rights: np.ndarray,
        *rest: Any,
        threads: int,
    ) -> None:
        """Run a loop over panels, such as `tiles.fill`, on as many threads as the work repays."""
        tickets, (leaves, left, right) = np.zeros(1, np.intp), self.operands(dtype)
        work = len(lefts) * len(rights) * self.cost * dtype.itemsize / 4
        threads = min(threads, 1 + int(work / WORK_FOR_A_THREAD), -(-len(lefts) // lanes_of(dtype)))
        together(threads, lambda: loop(self.panel(dtype), tickets, leaves, left, lefts, right, rights, *rest))

    def _slices(self, lefts: np.ndarray, rights: np.ndarray) -> list[slice]:
        tiles_at_once = WORK_BETWEEN_SIGNALS / (1 + len(lefts) * self.cost * tiles.HEIGHT)
        step = tiles.HEIGHT * int(min(max(tiles_at_once, 4), STREAMED_ROWS // tiles.HEIGHT))
        return [slice(start, start + step) for start in range(0, len(rights), step)]

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        for some in self._slices(lefts, rights):
            self.sweep(tiles.fill, out.dtype, lefts, rights[some], out[some], -len(rights), threads=threads)

    def fill_square(self, rows: np.ndarray, first: int, last: int, out: np.ndarray, threads: int = 1) -> None:
        if self.cost * out.itemsize < 250:  # Computing is then as quick as copying.
            return super().fill_square(rows, first, last, out, threads)
        rights, new = rows[first:last], out[first:last]
        for some in self._slices(rows, rights):
            self.sweep(
                tiles.fill, out.dtype, rows, rights[some], new[some], first + some.start, threads=threads
            )
        tiles.mirror(out, first, last)

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        out, weights = np.zeros(whole_vectors(len(lefts), dtype)), weights.astype(dtype)
        for some in self._slices(lefts, rights):
            self.sweep(tiles.expand, dtype, lefts, rights[some], weights[some], out, threads=threads)
        return out[: len(lefts)]


class KernelGram(TileGram):
    """The matrix of a kernel that is lowered to terms."""

    def __init__(self, terms: list[Term], X: Any, sparse_cost: float = SPARSE_COST) -> None:
        self.layout = layout = Layout(terms, X, sparse_cost)
        self.left = self.right = Side(layout.own_rows, layout)
        rows = layout.own_rows
        self.sparse_width, self.width = layout.sparse_width, rows.dense.shape[1] + layout.sparse_width
        stored = rows.dense.shape[1] + SPARSE_COST * len(rows.values) / max(1, X.shape[0])
        self.cost = stored + FORMULA_COST * len(layout.leaves)
        self.least_fill = int(self.least_fill + 72 * (stored - rows.dense.shape[1]) / self.cost)
        # ‖x‖² + ‖z‖² − 2x·z cancels far from the origin. float32 rows are centred; float64 sums squares.
        careful = layout.program.copy()
        for number, leaf in enumerate(layout.leaves):
            if leaf.formula == GAUSSIAN and leaf.gamma * rows.norms[number, :, 0].max(initial=0) > 2000:
                careful["measure"][number] = tiles.SQUARES
        self.programs = {SINGLE: layout.program, DOUBLE: careful}

    def against(self, X: Any) -> "KernelGram":
        """K(X, right)."""
        other = copy(self)
        other.left = Side(self.layout.rows(X), self.layout)
        return other

    @cached_property
    def suits_float32(self) -> bool:  # type: ignore[override]
        scales = [self.sizes().max() ** 2, self.right.double.norms.max()]
        scales += [leaf.gamma for leaf in self.layout.leaves] + [term.factor for term in self.layout.terms]
        if not all(1e-12 < scale < 1e12 for scale in scales):
            return False
        # The bound adds up every rounding; in practice they grow as the root of their number.
        return bool(np.all(self.right.rounding**2 <= 1e-3 * np.sqrt(self.right.terms) * self.sizes() ** 2))

    def sizes(self) -> np.ndarray:
        return self.right.sizes

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        return self.right.rounding if dtype == SINGLE else super().rounding(dtype)


@compiled
def _add_rows(
    rows: Rows, index: np.ndarray, weights: np.ndarray, dense: np.ndarray, sparse: np.ndarray
) -> None:
    for k in range(len(index)):
        row, weight = index[k], weights[k]
        x = rows.dense[row]
        for column in range(len(dense)):
            dense[column] += weight * x[column]
        if len(rows.values):
            for entry in range(rows.starts[0, row], rows.starts[0, row + 1]):
                sparse[element(rows.columns, entry)] += weight * element(rows.values, entry)


@compiled
def _project(rows: Rows, index: np.ndarray, dense: np.ndarray, sparse: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(index)):
        row, product = index[k], 0.0
        x, whole = rows.dense[row], len(dense) - len(dense) % lanes(dense)
        if whole:
            sums = filled(dense, 0.0)
            for column in range(0, whole, lanes(dense)):
                sums = fma(load(x, column), load(dense, column), sums)
            product = total(sums)
        for column in range(whole, len(dense)):
            product += element(x, column) * element(dense, column)
        if len(rows.values):
            for entry in range(rows.starts[0, row], rows.starts[0, row + 1]):
                product += element(sparse, element(rows.columns, entry)) * element(rows.values, entry)
        out[k] = product


class LinearGram(KernelGram):
    """K = X Xᵀ, so Kβ = X w with w = Xᵀβ: two passes over the rows, always in float64."""

    suits_float32 = False

    def __init__(self, terms: list[Term], X: Any, sparse_cost: float = SPARSE_COST) -> None:
        super().__init__(terms, X, sparse_cost)
        self.rank = self.width

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        w = np.zeros(self.right.double.dense.shape[1]), np.zeros(self.sparse_width)
        _add_rows(self.right.double, rights, self.layout.terms[0].factor * weights, *w)
        # Rows are read several times faster in the order in which they are stored.
        count = len(self.left.double.dense)
        rows = np.arange(count) if count < 6 * len(lefts) else lefts
        out, step = np.empty(len(rows)), 1 + int(WORK_FOR_A_THREAD / 4 / self.cost)
        parts = [slice(first, first + step) for first in range(0, len(rows), step)]
        parallel_map(threads, lambda part: _project(self.left.double, rows[part], *w, out[part]), parts)
        return out if rows is lefts else out.take(lefts)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.sizes()[rows] ** 2

    def matvec_cost(self, size: int) -> float:
        return 32 * self.cost


def kernel_gram(terms: list[Term], X: Any, sparse_cost: float = SPARSE_COST) -> KernelGram:
    is_linear = [leaf.formula for term in terms for leaf in term.leaves] == [LINEAR]
    return (LinearGram if is_linear else KernelGram)(terms, X, sparse_cost)


class StoredGram(TileGram):
    """A precomputed matrix, with a row for each right row and a column for each left row."""

    cost = 3.0 * FORMULA_COST

    def __init__(self, matrix: np.ndarray) -> None:
        def side(dense: np.ndarray) -> Side:
            return Side(Rows(frozen(dense), NO_VALUES, NO_COLUMNS, NO_STARTS, np.zeros((1, len(dense), 2))))

        self.matrix = np.ascontiguousarray(matrix, DOUBLE)
        self.left, self.right = side(np.empty((matrix.shape[1], 0))), side(self.matrix)
        self.programs = {
            DOUBLE: np.array([(LINEAR, 1, tiles.LOOKUP, 0, 0, 1, 1, 1.0, 0.0, 1.0, 0)], tiles.LEAF)
        }

    def sizes(self) -> np.ndarray:
        return np.sqrt(np.maximum(abs(self.matrix.diagonal()), abs(self.matrix[:, 0])))


def take_rows(X: Any, index: np.ndarray) -> Any:
    """Rows of a matrix, or items of whatever sequence a user's own kernel reads."""
    if hasattr(X, "iloc"):
        return X.iloc[index]
    return X[index] if hasattr(X, "shape") else [X[i] for i in index]


def row_count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def call_kernel(function: Callable[[Any, Any], Any], X: Any, Z: Any) -> np.ndarray:
    """A user's kernel function, checked."""
    matrix = function(X, Z)
    matrix = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, DOUBLE)
    if matrix.shape != (expected := (row_count(X), row_count(Z))):
        raise ValueError(f"The kernel function must return a matrix of shape {expected}, not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return matrix


class FunctionGram(Gram):
    """The matrix of a Python function k(X, Z), asked for in pieces of bounded size."""

    cost = 1000.0
    PIECE = 2048

    def __init__(self, function: Callable[[Any, Any], Any], X: Any) -> None:
        self.function, self.X = function, X

    def _piece(self, rights: np.ndarray, lefts: np.ndarray) -> np.ndarray:
        return call_kernel(self.function, take_rows(self.X, rights), take_rows(self.X, lefts))

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        if len(rights):  # A user's function need not expect an empty list.
            out[:, : len(lefts)], out[:, len(lefts) :] = self._piece(rights, lefts), 0

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        out = np.zeros(len(lefts))
        for top in range(0, len(rights), self.PIECE):
            for start in range(0, len(lefts), self.PIECE):
                down, across = slice(top, top + self.PIECE), slice(start, start + self.PIECE)
                out[across] += weights[down] @ self._piece(rights[down], lefts[across])
        return out

    def sizes(self) -> np.ndarray:
        some = np.arange(0, row_count(self.X), 1 + row_count(self.X) // 64)
        return np.full(row_count(self.X), np.sqrt(abs(self._piece(some, some)).max()))
