"""M = UᵀU, and solves with U. Unlike LAPACK's, the result never depends on a number of threads.

Matrices have rows of whole vectors and DEPTH spare rows. Vectors are zero beyond `size`.
"""

import math

import numpy as np

from widemargin.runtime.compiler import inner
from widemargin.runtime.simd.arithmetic import filled, fma, part, total
from widemargin.runtime.simd.memory import LINE, add_to, load, store, strip
from widemargin.runtime.simd.vector import DEPTH, aligned, lanes, whole_vectors

BAND = 8 * DEPTH  # Rows that are updated together, while the rows above them are in the cache.


def square_of_zeros(size: int) -> np.ndarray:
    """A matrix as the functions here want it. A spare cache line keeps its rows out of one cache set."""
    stride = whole_vectors(size, float) + LINE
    matrix = aligned((size + DEPTH) * stride, float).reshape(-1, stride)
    matrix[:] = 0
    return matrix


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
def add_products(out: np.ndarray, sign: float, A: np.ndarray, height: int, row: int, column: int) -> None:
    """out += sign · AᵀA over A's first rows, in DEPTH rows and one vector of columns. Both are as wide."""
    stride = A.shape[1]
    rows = (row, row + 1, row + 2, row + 3, row + 4, row + 5)
    sums = filled(strip(A, A, rows, 0), 0.0)
    for above in range(0, height * stride, stride):
        sums = fma(strip(A, A, rows, above), load(A, above + column), sums)
    for k in range(DEPTH):
        add_to(out, (row + k) * stride + column, part(sums, k) * sign)


@inner
def factorise(U: np.ndarray, size: int, length: int) -> bool:
    """Replace M's upper triangle by U, and zero what shares a vector with it. False if M is not definite."""
    count = lanes(U)
    for top in range(0, size, BAND):
        bottom = min(size, top + BAND)
        for column in range(top - top % count, length if top else 0, count):
            for row in range(top, bottom, DEPTH):
                add_products(U, -1.0, U, top, row, column)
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
