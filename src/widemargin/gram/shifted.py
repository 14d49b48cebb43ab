"""`ShiftedFactor`: rows whose columns are far from zero, such as timestamps, kept as origin + difference.

Such columns are all but parallel, and the sums of their products lose the differences. A free bias can simply
absorb the origin. A penalised one cannot, so the passes add it back.
"""

import numpy as np

from widemargin.gram.factor import Factor, exact_total
from widemargin.gram.matrix import Matrix


class ShiftedFactor(Factor):
    """`near` is the factor of the rows less `origin`, with one bias. Only `add_gram` is of those alone."""

    origin: np.ndarray

    def __init__(self, near: Factor, origin: np.ndarray) -> None:
        vars(self).update({name: getattr(near, name) for name in Factor.FACTS})
        self.near = near
        self.origin = np.append(origin if near.columns is None else origin[near.columns], 0.0)

    def close(self) -> None:
        self.near.close()

    def times(self, W: np.ndarray, where: np.ndarray) -> np.ndarray:
        W = W.copy()
        W[:, -1] += np.einsum("kj,j->k", W, self.origin)
        return self.near.times(W, where)

    def transposed_times(self, B: np.ndarray) -> np.ndarray:
        sums = self.near.transposed_times(B)
        return sums + sums[:, -1:] * self.origin

    def exact_sum(self, beta: np.ndarray) -> np.ndarray:
        sums = exact_total(self.near.exact_sum(beta))
        return np.array([sums, sums[-1] * self.origin])

    def row_squares(self) -> np.ndarray:
        return self.near.row_squares()

    def column_norms(self, weights: np.ndarray, power: int) -> np.ndarray:
        """Sums of sizes bound a rounding error, which the origin adds to. Squares go with `add_gram`."""
        return self.near.column_norms(weights, power) + (power == 1) * weights.sum() * abs(self.origin)

    def add_gram(self, weights: np.ndarray, out: np.ndarray) -> None:
        self.near.add_gram(weights, out)

    def as_rows(self, W: np.ndarray) -> Matrix:
        return self.near.as_rows(W)
