"""`ShiftedFactor`: rows whose columns are far from zero, such as timestamps, kept as origin + difference.

Such columns are all but parallel, and the sums of their products lose the differences. A free bias can simply
absorb the origin. A penalised one cannot, so the passes add it back.
"""

import numpy as np

from widemargin.gram.factor import Factor, exact_total
from widemargin.gram.matrix import Matrix


class ShiftedFactor(Factor):
    """`centred` is the factor of the rows less `origin`, with one bias.

    `add_hessian`, `row_squares` and the squared `column_norms` leave the origin out.
    """

    origin: np.ndarray

    def __init__(self, centred: Factor, origin: np.ndarray) -> None:
        vars(self).update({name: getattr(centred, name) for name in Factor.SHARED})
        self.centred = centred
        self.origin = np.append(origin if centred.columns is None else origin[centred.columns], 0.0)

    def close(self) -> None:
        self.centred.close()

    def times(self, W: np.ndarray, where: np.ndarray) -> np.ndarray:
        W = W.copy()
        W[:, -1] += np.einsum("kj,j->k", W, self.origin)
        return self.centred.times(W, where)

    def transposed_times(self, B: np.ndarray) -> np.ndarray:
        sums = self.centred.transposed_times(B)
        return sums + sums[:, -1:] * self.origin

    def exact_sum(self, beta: np.ndarray) -> np.ndarray:
        sums = exact_total(self.centred.exact_sum(beta))
        return np.array([sums, sums[-1] * self.origin])

    def row_squares(self) -> np.ndarray:
        return self.centred.row_squares()

    def column_norms(self, weights: np.ndarray, power: int) -> np.ndarray:
        """Sums of sizes bound a rounding error, which the origin adds to. Squares go with `add_hessian`."""
        return self.centred.column_norms(weights, power) + (power == 1) * weights.sum() * abs(self.origin)

    def add_hessian(self, weights: np.ndarray, out: np.ndarray) -> None:
        self.centred.add_hessian(weights, out)

    def as_rows(self, W: np.ndarray) -> Matrix:
        return self.centred.as_rows(W)
