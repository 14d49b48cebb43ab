"""`Gram`: the kernel matrix between two sets of rows, never formed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from widemargin.runtime.simd.vector import aligned, whole_vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array, csr_matrix

    from widemargin.gram.factor import Factor
    from widemargin.gram.tiled import TileGram

Sparse: TypeAlias = "csr_array | csr_matrix"
Matrix: TypeAlias = "np.ndarray | Sparse"
View: TypeAlias = "Callable[[Matrix], Matrix]"  # What a kernel reads of the rows, such as some columns.

SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)
UNIT_ROUNDOFF = {SINGLE: 2.0**-24, DOUBLE: 2.0**-53}
LARGEST = 1e100  # Of an input value. It leaves float64 room for sums of squares, times coefficients.
SUM_ROUNDINGS = 8  # Roundings that a weighted kernel value meets before it is carried into float64.
DOUBLE_SUM_ERROR = 1e-12  # As a share of its terms' sizes: the most that 9,000 additions in float64 can lose.

# Work is counted in multiply-adds. A kernel's formula costs about as much as FORMULA_COST of them.
FORMULA_COST = 12
WORK_PER_THREAD = 3e6  # Less work ends before another thread has started.
WORK_BETWEEN_SIGNALS = 4e9  # In one call of compiled code, which cannot see Ctrl-C.
DIAGONAL_BLOCK = 64  # Rows in each of the square blocks that the diagonal is read from.


class Gram(ABC):
    """K(left, right). In training both sides are the same rows; `against` gives another left side."""

    cost: float  # Multiply-adds for one value.
    width = 0  # Columns, if it has any.
    has_factor = False  # Whether its problems are solved in the primal.
    suits_float32 = False
    is_repeatable = True  # Whether a value has the same rounding error each time that it is computed.
    most_callers = 2**16  # Threads that may ask it for values at once.
    least_fill = 36  # Fewer right rows than this do not repay packing the left ones.

    @abstractmethod
    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        """out[r, c] = K(left[lefts[c]], right[rights[r]]), in out's precision, padded to the SIMD width."""

    @abstractmethod
    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        """K(left[lefts], right[rights]) @ weights in float64, from kernel values of type `dtype`."""

    @abstractmethod
    def sizes(self) -> np.ndarray:
        """s for each right row, with |K(x, z)| ≲ s(x) s(z)."""

    def exact_matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, threads: int
    ) -> np.ndarray:
        """`matvec` in float64 among the training rows, with its terms in any order. No row may repeat."""
        if not len(rights):
            return np.zeros(len(lefts))
        return self.matvec(lefts, rights, weights, DOUBLE, threads)

    def times(
        self,
        rows: np.ndarray,
        among: np.ndarray,
        beta: np.ndarray,
        threads: int = 1,
        dtype: np.dtype = DOUBLE,
    ) -> np.ndarray:
        """Kβ at `rows`, where β belongs to the rows `among`. Its zeros cost nothing."""
        support = np.flatnonzero(beta != 0)
        if not (len(rows) and len(support)):
            return np.zeros(len(rows))
        return self.matvec(rows, among[support], beta[support], dtype, threads)

    def factor(self, rows: np.ndarray, bias_columns: np.ndarray, threads: int) -> "Factor":
        """Φ for these rows, if it `has_factor`."""
        raise NotImplementedError

    def for_pair_steps(self, rows: int) -> "Gram | None":
        """The matrix for pair steps to read, if on so many rows they may be quicker than its factor."""
        return None

    def tiled(self) -> "TileGram | None":
        """The same matrix for compiled code to read, if it can."""
        return None

    def restricted(self, rows: np.ndarray) -> "tuple[Gram, np.ndarray]":
        """A Gram that is quick to ask for values among these few rows, and their numbers in it."""
        return self, rows

    def close(self) -> None:  # noqa: B027
        """Free whatever it holds outside this process."""

    def fill_square(self, rows: np.ndarray, first: int, last: int, out: np.ndarray, threads: int = 1) -> None:
        """Fill out[first:last] of the symmetric K(rows, rows), whose earlier rows are there already."""
        self.fill(rows[first:last], rows, out[first:last], threads)

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        """e for each right row, such that a kernel value of type `dtype` errs by at most e(x) e(z)."""
        return DOUBLE_SUM_ERROR**0.5 * self.sizes()

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """K(x, x) for these rows."""
        blocks = (rows[first : first + DIAGONAL_BLOCK] for first in range(0, len(rows), DIAGONAL_BLOCK))
        return np.concatenate([self.block(block, block).diagonal().copy() for block in blocks])

    def block(self, rights: np.ndarray, lefts: np.ndarray, threads: int = 1) -> np.ndarray:
        """What `fill` writes, in float64, as a view of a new array whose rows are whole vectors."""
        stride = whole_vectors(len(lefts), DOUBLE)
        out = aligned(len(rights) * stride, DOUBLE).reshape(len(rights), stride)
        self.fill(rights, lefts, out, threads)
        return out[:, : len(lefts)]


def take_rows(X: Any, index: np.ndarray) -> Any:
    """Rows of a matrix, or items of whatever sequence a user's own kernel reads."""
    if hasattr(X, "iloc"):
        return X.iloc[index]
    return X[index] if hasattr(X, "shape") else [X[i] for i in index]


def row_count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)
