"""`Side`: the rows on one side of a kernel matrix, in each precision, and bounds on their rounding errors."""

import numpy as np

from widemargin.gram import tiles
from widemargin.gram.formulas import leaf_bounds
from widemargin.gram.grid import Multiples
from widemargin.gram.layout import Layout
from widemargin.gram.matrix import DOUBLE, DOUBLE_SUM_ERROR, SINGLE, SUM_ROUNDINGS, UNIT_ROUNDOFF
from widemargin.gram.tiles import Rows
from widemargin.runtime.caching import cached_property
from widemargin.runtime.compiler import frozen


class Side:
    """Copies of the rows are made only if they are used. A run of columns has at most `run_roundings`."""

    def __init__(self, rows: Rows, layout: Layout | None = None, run_roundings: int = tiles.RUN) -> None:
        self.double = rows
        self.layout = layout
        # The most sparse values in one row.
        self.longest = int(np.diff(rows.starts).max(axis=1).sum()) if len(rows.values) else 0
        width = rows.dense.shape[1]
        # The most terms in one sum over columns, for `leaf_bounds`.
        self.longest_sum = min(width, run_roundings) + 2 * (width // tiles.RUN + self.longest)

    @cached_property
    def single(self) -> Rows:
        assert self.layout is not None
        return self.layout.in_float32(self.double)

    def rows(self, dtype: np.dtype) -> Rows:
        return self.single if dtype == SINGLE else self.double

    @cached_property
    def multiples(self) -> Multiples:
        assert self.layout is not None
        return Multiples.of(self.double.dense, self.layout.step)

    @cached_property
    def on_grid(self) -> dict[np.dtype, Rows]:
        """The rows with their multiples in place of their dense columns."""
        rows = self.double
        with np.errstate(over="ignore"):
            single = rows._replace(values=frozen(rows.values.astype(SINGLE)), norms=rows.norms.astype(SINGLE))
        both: dict[np.dtype, Rows] = {SINGLE: single, DOUBLE: rows}
        return {dtype: own._replace(dense=self.multiples.packed(dtype)) for dtype, own in both.items()}

    def bounds(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """`leaf_bounds` for the whole kernel, by the Cauchy–Schwarz inequality."""
        assert self.layout is not None
        rows = self.double if self.layout.step else self.rows(dtype)  # On a grid neither is centred.
        leaves = zip(rows.norms, self.layout.records_in[dtype]["measure"].tolist(), strict=True)
        sizes: list[np.ndarray] = []
        errors: list[np.ndarray] = []
        roundings = 1 + len(self.layout.terms)  # Of a term's factor, and of the additions of the terms.
        with np.errstate(over="ignore", invalid="ignore"):
            for term in self.layout.terms:
                size = np.asarray(term.factor)
                error = roundings * size
                for leaf in term.leaves:
                    norms, measure = next(leaves)
                    is_direct = measure != tiles.PRODUCTS
                    leaf_size, leaf_error = leaf_bounds(
                        leaf, norms, self.longest_sum, is_direct, dtype == SINGLE
                    )
                    error = error * leaf_size
                    error += size * leaf_error
                    size = size * leaf_size
                sizes.append(size)
                errors.append(error)
            return sum(sizes[1:], sizes[0]), sum(errors[1:], errors[0])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.sqrt(self.bounds(DOUBLE)[0])

    @cached_property
    def rounding(self) -> np.ndarray:
        """Each row's e, as in `Gram.rounding`, for float32 kernel values and their weighted sums."""
        size, error = self.bounds(SINGLE)
        return np.sqrt(UNIT_ROUNDOFF[SINGLE] * (error + SUM_ROUNDINGS * size))

    @cached_property
    def double_rounding(self) -> np.ndarray:
        """The same in float64."""
        size, error = self.bounds(DOUBLE)
        return np.sqrt(UNIT_ROUNDOFF[DOUBLE] * error + DOUBLE_SUM_ERROR * size)
