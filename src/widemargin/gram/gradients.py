"""How a weighted sum of a distance kernel's values changes with the rows' features.

With M = G ∘ K for a symmetric G, the derivative of Σ G K by feature j of row i is

    −2 Σₖ Mᵢₖ sign(uᵢⱼ − uₖⱼ)   for K = exp(−‖u − u′‖₁),
    −4 Σₖ Mᵢₖ (uᵢⱼ − uₖⱼ)       for K = exp(−‖u − u′‖²).
"""

import numpy as np

from widemargin.gram.formulas import GAUSSIAN, Leaf, Term
from widemargin.gram.matrix import SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.arithmetic import filled, if_above
from widemargin.runtime.simd.memory import element, load, store
from widemargin.runtime.simd.vector import aligned, lanes, whole_vectors

ALL_DENSE = 1e9  # As the cost of a sparse value. So few rows do not repay another layout.


@compiled
def _signed_sums(M: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
    """out[j, i] = Σₖ M[k, i] sign(features[j, i] − features[j, k])."""
    stride = M.shape[1]
    for first in range(0, stride, lanes(M)):
        for j in range(len(features)):
            own = load(features, j * stride + first)
            above = below = filled(M, 0.0)
            for k in range(len(M)):
                value = load(M, k * stride + first)
                other = element(features, j * stride + k)
                above = if_above(own, other, above + value, above)
                below = if_above(other, own, below + value, below)
            store(out, j * stride + first, above - below)


def distance_gram(formula: int, U: np.ndarray) -> KernelGram:
    return KernelGram([Term(1.0, (Leaf(formula),))], U, ALL_DENSE)


class DistanceMatrix:
    """K(U, U) in float32, for a few rows and the Gaussian or the L1 Laplacian formula."""

    def __init__(self, formula: int, U: np.ndarray) -> None:
        self.formula = formula
        self.U = U
        rows = np.arange(len(U))
        stride = whole_vectors(len(U), SINGLE)
        self.padded = aligned(len(U) * stride, SINGLE).reshape(-1, stride)
        distance_gram(formula, U).fill(rows, rows, self.padded)
        self.values = self.padded[:, : len(U)]

    def gradient(self, G: np.ndarray) -> tuple[float, np.ndarray]:
        """Σ G K, and its derivatives by U. The values are overwritten."""
        M = self.values
        M *= G
        totals = M @ np.ones(len(M), SINGLE)
        if self.formula == GAUSSIAN:
            U = (self.U - self.U.mean(axis=0)).astype(SINGLE)
            return float(totals.sum()), -4 * (totals[:, None] * U - M @ U)
        features, sums = np.zeros((2, self.U.shape[1], self.padded.shape[1]), SINGLE)
        features[:, : len(M)] = self.U.T
        _signed_sums(self.padded, features, sums)
        return float(totals.sum()), -2 * sums[:, : len(M)].T
