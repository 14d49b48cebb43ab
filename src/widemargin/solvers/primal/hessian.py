"""The risk's Hessian ΦᵀDΦ as a matrix, where D holds the rows' curvatures; and its Cholesky factor."""

from itertools import combinations

import numpy as np

from widemargin.gram.factor import Factor
from widemargin.runtime import cholesky
from widemargin.runtime.cholesky import square_of_zeros
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.memory import LINE, load, store
from widemargin.runtime.simd.vector import lanes

MOST_CANCELLED = 1e4  # A diagonal entry that updates have shrunk by more is summed afresh.
ROUNDING = 1e-15  # The diagonal grows by this share, and by more if the matrix is still not definite.


class Hessian:
    """Of one function. It is updated from the last one, since few rows enter or leave the band in a step."""

    def __init__(self, factor: Factor) -> None:
        self.factor = factor
        self.H: np.ndarray | None = None
        self.D = np.zeros((1, 0))  # Of H.
        self.peak = np.zeros(0)  # The most that each diagonal entry has been.

    def rows_to_add(self, D: np.ndarray) -> int:
        curved = int(np.count_nonzero(D != 0))
        return curved if self.H is None else min(curved, int(np.count_nonzero(D != self.D)))

    def at(self, D: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Its upper triangle. It need be right only beside the `ridge` that will be added."""
        width = self.factor.width
        if self.H is not None and self.rows_to_add(D) < np.count_nonzero(D != 0):
            self.factor.add_hessian((D - self.D)[0], self.H)
            self.D = D
            diagonal = self.H.diagonal()[:width]
            self.peak = np.maximum(self.peak, diagonal)
            if (self.peak < MOST_CANCELLED * (diagonal + ridge)).all():
                return self.H
        self.H = square_of_zeros(width)
        self.factor.add_hessian(D[0], self.H)
        self.D = D
        self.peak = self.H.diagonal()[:width].copy()
        return self.H


class JointHessian(Hessian):
    """Crammer and Singer's, which has a term in (w_a − w_b)² for each pair of classes."""

    def at(self, D: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        classes, width = len(D), self.factor.width
        H = square_of_zeros(classes * width)
        places = [slice(k * width, (k + 1) * width) for k in range(classes)]
        shares = D / (D.sum(axis=0) + 1e-300)
        for a, b in combinations(range(classes), 2):
            weights = D[a] * shares[b]
            if weights.any():
                pair = square_of_zeros(width)
                self.factor.add_hessian(weights, pair)
                block = np.triu(pair[:width, :width])
                H[places[a], places[a]] += block
                H[places[b], places[b]] += block
                H[places[a], places[b]] = -block - np.triu(block, 1).T
        # Nothing but the ridge curves the sum of the classes' weights. It stays 0, so it may be stiffened.
        index = np.arange(classes * width).reshape(classes, width)
        H[index[:, None], index] += H.diagonal()[index].mean(axis=0) / classes
        return H


@compiled
def _factorise(H: np.ndarray, ridge: np.ndarray, U: np.ndarray) -> None:
    size, rounding = len(ridge), ROUNDING
    while rounding < 1:
        for a in range(size):
            for b in range(a - a % lanes(U), U.shape[1] - LINE, lanes(U)):
                store(U[a], b, load(H[a], b))
            U[a, a] = (H[a, a] + ridge[a]) * (1 + rounding)
        if cholesky.factorise(U, size, U.shape[1] - LINE):
            break
        rounding *= 16


@compiled
def _solve(U: np.ndarray, size: int, x: np.ndarray, out: np.ndarray) -> None:
    cholesky.solve_lower(U, x, size)
    cholesky.solve_upper(U, x, size, out)


class Cholesky:
    """UᵀU = H + diag(ridge). Weights hardly move where rounding hides the curvature, as in equal columns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.U = square_of_zeros(size)

    def factorise(self, H: np.ndarray, ridge: np.ndarray) -> None:
        _factorise(H, ridge.flatten(), self.U)

    def solve(self, G: np.ndarray) -> np.ndarray:
        x, out = np.zeros((2, self.U.shape[1] - LINE))
        x[: self.size] = G.ravel()
        _solve(self.U, self.size, x, out)
        return out[: self.size].reshape(G.shape)
