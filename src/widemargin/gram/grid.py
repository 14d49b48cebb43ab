"""Rows *on a grid*: all their values are small multiples of one step, as pixels, counts and bits are.

The tile sums their products in 16-bit integers. That is exact, and faster than float32.
"""

from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import SINGLE
from widemargin.runtime.compiler import compiled, frozen
from widemargin.runtime.simd.vector import has_feature

HAS_INTEGER_PRODUCTS = has_feature("avx2")  # One instruction multiplies 16-bit integers and adds neighbours.
LEAST_WIDTH = 96  # With 64 columns, the tile gained only an eighth in float32.
LEAST_ROWS = 64  # With fewer, a fit ends before the code that finds the multiples has loaded.
MOST_MULTIPLE = 2047  # Then the tile's sums of 512 products fit in 32 bits.
MOST_ROUNDINGS = 4  # By which a value may miss its multiple of the step, as k/255 does.
# A product then errs by both values' misses and the roundings of their check, and by those of the scaling.
# That is less than in a floating-point sum of LEAST_WIDTH terms, whose bounds therefore hold on the grid too.
PRODUCT_ROUNDINGS = 2 * (MOST_ROUNDINGS + 1) + 3
SAMPLE = 32  # Rows from which the step is found.
PER_DOUBLE = 4  # Multiples in the bytes of one float64.


def grid_step(dense: np.ndarray) -> float:
    """The step of a grid that a few of these rows are on, or 0."""
    if dense.shape[1] < LEAST_WIDTH or len(dense) < LEAST_ROWS or not HAS_INTEGER_PRODUCTS:
        return 0.0
    sample = frozen(np.ascontiguousarray(dense[:: 1 + len(dense) // SAMPLE]))
    sizes = abs(sample)
    largest = float(sizes.max(initial=0))
    if not 0 < largest <= MOST_MULTIPLE * float(sizes.min(where=sizes > 0, initial=largest)):
        return 0.0
    least_gap = np.diff(np.union1d(sizes, [0.0])).min()
    step = largest / round(largest / max(least_gap, largest / MOST_MULTIPLE))
    return step if Multiples.of(sample, step).is_on_grid(SINGLE).all() else 0.0


@compiled
def _divide(dense: np.ndarray, step: float, multiples: np.ndarray, misses: np.ndarray) -> None:
    for row in range(len(dense)):
        off_single = off_double = False
        for column in range(dense.shape[1]):
            value: float = np.float64(dense[row, column])
            multiple = min(max(np.rint(value * (1 / step)), -MOST_MULTIPLE), MOST_MULTIPLE)
            multiples[row, column] = multiple
            miss = abs(value - multiple * step) / MOST_ROUNDINGS
            off_single |= miss > abs(value) * 2.0**-24
            off_double |= miss > abs(value) * 2.0**-53
        misses[row] = off_single + off_double


class Multiples(NamedTuple):
    """Rows in units of the step."""

    integers: np.ndarray  # int16. Zeros pad each row to whole float64s.
    misses: np.ndarray  # For each row, the precisions in which it is off the grid: none, float64, or both.

    @staticmethod
    def of(dense: np.ndarray, step: float) -> "Multiples":
        rows, width = dense.shape
        found = Multiples(np.zeros((rows, width + -width % PER_DOUBLE), np.int16), np.empty(rows, np.int8))
        _divide(dense, step, *found)
        return found

    def is_on_grid(self, dtype: np.dtype) -> np.ndarray:
        return self.misses <= (dtype == SINGLE)

    def packed(self, dtype: np.dtype) -> np.ndarray:
        """The same bytes as floats, so that the tile moves them as it does any others."""
        return frozen(self.integers.view(dtype))
