"""M = UᵀU, and solves with U. Unlike LAPACK's, the result never depends on a number of threads.

Matrices have rows of whole vectors and DEPTH spare rows. Vectors are zero beyond `size`.
"""

import math

import numpy as np

from widemargin.runtime.compiler import inner
from widemargin.runtime.simd.arithmetic import filled, fma, part, total
from widemargin.runtime.simd.memory import add_to, load, store, strip
from widemargin.runtime.simd.vector import DEPTH, lanes

BAND = 8 * DEPTH  # Rows that are updated together, while the rows above them are in the cache.


@inner
def dot(a: np.ndarray, b: np.ndarray, first: int) -> float:
    """From the vector that holds element `first` onwards; likewise in `add_multiple`."""
    sums = filled(a, 0.0)
    for k in range(first - first % lanes(a), len(a), lanes(a)):
        sums = fma(load(a, k), load(b, k), sums)
    return total(sums)


@inner
def add_multiple(out: np.ndarray, factor: float, x: np.ndarray, first: int) -> None:
    for k in range(first - first % lanes(x), len(out), lanes(x)):
        store(out, k, fma(load(x, k), factor, load(out, k)))


@inner
def factorise(U: np.ndarray, size: int, length: int) -> bool:
    """Replace M's upper triangle by U, and zero what shares a vector with it. False if M is not definite."""
    stride, count = U.shape[1], lanes(U)
    for top in range(0, size, BAND):
        bottom = min(size, top + BAND)
        for column in range(top - top % count, length if top else 0, count):
            for row in range(top, bottom, DEPTH):
                rows = (row, row + 1, row + 2, row + 3, row + 4, row + 5)
                sums = filled(strip(U, rows, 0), 0.0)
                for above in range(0, top * stride, stride):
                    sums = fma(strip(U, rows, above), load(U, above + column), sums)
                for k in range(DEPTH):
                    add_to(U, (row + k) * stride + column, 0.0 - part(sums, k))
        for row in range(top, bottom):
            own = U[row, :length]
            for above in range(top, row):
                add_multiple(own, -U[above, row], U[above], row)
            if not own[row] > 0:
                return False
            scale = 1 / math.sqrt(own[row])
            for column in range(row - row % count, length):
                own[column] = own[column] * scale if column >= row else 0.0
    return True


@inner
def solve_lower(U: np.ndarray, x: np.ndarray, size: int) -> None:
    """x = U⁻ᵀx."""
    for row in range(size):
        if x[row]:
            value = x[row] / U[row, row]
            add_multiple(x, -value, U[row], row)
            x[row] = value


@inner
def solve_upper(U: np.ndarray, x: np.ndarray, size: int, out: np.ndarray) -> None:
    """out = U⁻¹x."""
    for row in range(len(out)):
        out[row] = 0.0
    for row in range(size - 1, -1, -1):
        out[row] = (x[row] - dot(out, U[row], row)) / U[row, row]
