"""Platt's sequential minimal optimization (1998), in the paper's own notation.

    minimise  Ψ(α) = ½ Σ α_i α_j y_i y_j K_ij − Σ α_i,   with 0 ≤ α_i ≤ C_i and Σ y_i α_i = 0

Only b has the other sign here: f(x) = w·x + b.

The equality pins any single multiplier, so each step moves two: row 2 breaks its KKT condition, and row 1 is
its partner. Read from the top: one step, then the choice of a partner, then the sweeps. All that touches
every row is compiled; Python only passes from one step to the next.
"""

from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from widemargin.runtime.compiler import compiled, inner
from widemargin.solvers.step import clipped_step

NO_ROW = -1
ROUNDING = 1e-14  # A share of a multiplier that is lost in arithmetic.
FLAT = 0.01  # A step does not matter if Ψ's mean slope along it is below this share of the tolerance.


class Points(NamedTuple):
    """What is kept for each training row."""

    y: np.ndarray
    C: np.ndarray
    diagonal: np.ndarray  # K_ii
    alpha: np.ndarray
    E: np.ndarray  # The error cache: E_i = f(x_i) − y_i.


class Move(NamedTuple):
    """The working of one step. `alpha1` and `alpha2` are the new values."""

    i1: int
    i2: int
    E1: float
    E2: float
    eta: float
    L: float
    H: float
    old_alpha1: float
    old_alpha2: float
    alpha1: float
    alpha2: float


@inner
def is_free(rows: Points, i: int) -> bool:
    return 0 < rows.alpha[i] < rows.C[i]


@inner
def on_bound_if_near(alpha: float, C: float, noise: float) -> float:
    if min(alpha, C - alpha) > noise:
        return alpha
    return 0.0 if alpha < C - alpha else C


@inner
def best_move(rows: Points, i1: int, i2: int, K12: float) -> Move:
    """The minimum of Ψ over α₁ and α₂, with the other multipliers held fixed."""
    y1, C1, alpha1, E1 = rows.y[i1], rows.C[i1], rows.alpha[i1], rows.E[i1]
    y2, C2, alpha2, E2 = rows.y[i2], rows.C[i2], rows.alpha[i2], rows.E[i2]

    # The line y₁α₁ + y₂α₂ = constant crosses the box in a segment, along which L ≤ α₂ ≤ H.
    if y1 != y2:
        L, H = max(0.0, alpha2 - alpha1), min(C2, C1 - alpha1 + alpha2)
    else:
        L, H = max(0.0, alpha1 - C1 + alpha2), min(C2, alpha1 + alpha2)

    # Moving α₂ by Δ changes Ψ by ½ηΔ² − y₂(E₁ − E₂)Δ. If η > 0, the best Δ is y₂(E₁ − E₂)/η, clipped.
    # Otherwise Ψ is linear or concave along the segment, and the best is one of its ends.
    eta = rows.diagonal[i1] + rows.diagonal[i2] - 2 * K12
    delta = clipped_step(y2 * (E1 - E2), eta, L - alpha2, H - alpha2)

    noise = ROUNDING * (alpha1 + alpha2 + abs(delta))
    new2 = on_bound_if_near(alpha2 + delta, C2, noise)
    new1 = on_bound_if_near(alpha1 + y1 * y2 * (alpha2 - new2), C1, noise)
    return Move(i1, i2, E1, E2, eta, L, H, alpha1, alpha2, new1, new2)


@inner
def makes_progress(rows: Points, i1: int, i2: int, K12: float, tol: float) -> bool:
    """Not if L = H, nor if the step is too small to matter."""
    move = best_move(rows, i1, i2, K12)
    delta = move.alpha2 - move.old_alpha2
    fall = rows.y[i2] * (move.E1 - move.E2) * delta - move.eta * delta**2 / 2
    return i1 != i2 and move.alpha1 != move.old_alpha1 and fall > FLAT * tol * abs(delta)


@compiled
def take_step(
    rows: Points, b: float, i1: int, i2: int, K1: np.ndarray, K2: np.ndarray
) -> tuple[tuple, float]:
    """Move the pair, whose rows of the kernel matrix are K1 and K2. Returns the move and the new b."""
    move = best_move(rows, i1, i2, K2[i1])
    rows.alpha[i1], rows.alpha[i2] = move.alpha1, move.alpha2
    change1 = rows.y[i1] * (move.alpha1 - move.old_alpha1)
    change2 = rows.y[i2] * (move.alpha2 - move.old_alpha2)

    # b₁ puts row 1 on its margin, where a free row belongs; b₂ does so for row 2.
    b1 = b - move.E1 - change1 * K1[i1] - change2 * K2[i1]
    b2 = b - move.E2 - change1 * K1[i2] - change2 * K2[i2]
    new_b = b1 if is_free(rows, i1) else b2 if is_free(rows, i2) else (b1 + b2) / 2

    for i in range(len(rows.E)):
        rows.E[i] += change1 * K1[i] + change2 * K2[i] + (new_b - b)
    return move[:], new_b  # A plain tuple: Numba crashes if Ctrl-C arrives while it builds a named one.


@compiled
def find_partner(rows: Points, i2: int, K2: np.ndarray, tol: float, start_free: int, start_all: int) -> int:
    """The second-choice hierarchy: the first of these rows with which row 2 makes progress."""
    n = len(rows.y)

    # First, the row with the largest |E₁ − E₂|, which promises the longest step.
    i1, largest = i2, 0.0
    for i in range(n):
        if abs(rows.E[i] - rows.E[i2]) > largest:
            i1, largest = i, abs(rows.E[i] - rows.E[i2])
    if makes_progress(rows, i1, i2, K2[i1], tol):
        return i1

    # Then each free row, and then every row, each from a random start.
    for only_free, start in (True, start_free), (False, start_all):
        for i in range(start, start + n):
            i1 = i if i < n else i - n
            if (is_free(rows, i1) or not only_free) and makes_progress(rows, i1, i2, K2[i1], tol):
                return i1
    return NO_ROW


@compiled
def find_violator(rows: Points, start: int, only_free: bool, tol: float) -> int:
    """The next row whose α should rise (y f(x) < 1) or fall (y f(x) > 1), and can."""
    for i in range(start, len(rows.y)):
        r = rows.y[i] * rows.E[i]  # y f(x) − 1
        breaks_kkt = (r < -tol and rows.alpha[i] < rows.C[i]) or (r > tol and rows.alpha[i] > 0)
        if breaks_kkt and (is_free(rows, i) or not only_free):
            return i
    return NO_ROW


class Platt:
    """The algorithm's state, from α = 0 and b = 0. `K(i)` is row i of the kernel matrix."""

    def __init__(
        self, y: np.ndarray, C: np.ndarray, diagonal: np.ndarray, K: Callable[[int], np.ndarray], seed: int
    ) -> None:
        self.rows, self.b = Points(y, C, diagonal, alpha=np.zeros(len(y)), E=-y), 0.0
        self.K, self.random = K, Random(seed)
        self.sweeps, self.only_free = 0, False

    def examine(self, i2: int, tol: float) -> Move | None:
        """Step with row i2, if any partner will do."""
        starts = (self.random.randrange(len(self.rows.y)) for _ in range(2))
        i1 = find_partner(self.rows, i2, K2 := self.K(i2), tol, *starts)
        if i1 == NO_ROW:
            return None
        move, self.b = take_step(self.rows, self.b, i1, i2, self.K(i1), K2)
        return Move(*move)

    def run(self, tol: float) -> Iterator[Move | None]:
        """Examine rows until the KKT gap is within `tol`; yield what came of each.

        One sweep over all rows, then sweeps over the free rows until none moves, then all rows again.
        """
        tol /= 2  # Two rows may each be off by this much, in opposite directions.
        while True:
            self.sweeps += 1
            has_moved, i2 = False, NO_ROW
            while (i2 := find_violator(self.rows, i2 + 1, self.only_free, tol)) != NO_ROW:
                move = self.examine(i2, tol)
                has_moved |= move is not None
                yield move
            if not has_moved and not self.only_free:
                return
            self.only_free = has_moved
