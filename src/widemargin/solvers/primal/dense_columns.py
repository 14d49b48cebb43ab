"""`DenseColumns`: the biases' columns, and any few that dwarf the rest, as a penalties does beside a text.

Their weights are all but free of the penalty. So each of them fixes a sum of β, as a bias does, and in an
iterative method it would shorten every step. They are few, so they are handled exactly, as a small matrix.
"""

import numpy as np

from widemargin.gram.factor import Factor, RowFactor, exact_total
from widemargin.runtime.caching import cached_property
from widemargin.solvers.primal.regularisers import Regulariser
from widemargin.solvers.primal.risk import SAMPLE, SUM_NOISE, Risk, sample_median

LARGE = 0.25  # A column is large if its mean square is above this share of all the smaller ones' together.
MOST_LARGE = 64
FEWEST_FEATURES = 4 * MOST_LARGE  # With fewer, Newton's method factorises its whole matrix at little cost.
LONG_ROW = 100  # Times the median ‖x‖². A sample would miss such rows, so all of them count.
WHITENED_SHARE = 0.03  # A whitened column's mean square, as a share of the other columns' together.
BALANCING_STEPS = 3  # The later ones are iterative refinement.


def _large_columns(factor: Factor, squares: np.ndarray) -> tuple[np.ndarray, float]:
    """Their numbers, and a typical ‖x‖² without them."""
    median = sample_median(squares)
    if factor.features < FEWEST_FEATURES or factor.origin is not None:
        return np.empty(0, np.intp), median
    weights, stride = np.zeros(factor.rows), 1 + factor.rows // SAMPLE
    weights[::stride] = stride / factor.rows
    weights[squares > LONG_ROW * median] = 1 / factor.rows
    means = factor.column_norms(weights, 2)[: factor.features]
    if means.max() <= LARGE * means.sum() / (1 + LARGE * MOST_LARGE):  # Then none can be large.
        return np.empty(0, np.intp), median
    ascending = np.argpartition(means, -MOST_LARGE)[-MOST_LARGE:]
    ascending = ascending[np.argsort(means[ascending], kind="stable")]
    smaller = np.cumsum(np.append(np.delete(means, ascending).sum(), means[ascending[:-1]]))
    for k in np.flatnonzero((means[ascending] > LARGE * smaller) & (smaller > 0))[:1]:
        return np.sort(ascending[k:]), float(smaller[k])
    return np.empty(0, np.intp), median


class DenseColumns:
    """Of a factor. Problems that share it, and its regulariser, share these too."""

    def __init__(self, factor: Factor, regulariser: Regulariser) -> None:
        self.factor = factor
        self.regulariser = regulariser
        self.squares = factor.row_squares()
        self.large, self.other_square = np.empty(0, np.intp), 1.0
        if regulariser.is_smooth:
            self.large, self.other_square = _large_columns(factor, self.squares)
        self.index = np.append(self.large, np.arange(factor.features, factor.width))
        self.penalties = regulariser.penalties[0, self.index]
        self.fixed_sums = np.zeros(len(self.index))
        self.fixed_sums[len(self.large) :] = regulariser.fixed_sums

    @cached_property
    def values(self) -> np.ndarray:
        """[column, row]"""
        factor = self.factor
        large = [
            factor.times(np.eye(1, factor.width, j), np.ones((1, factor.rows))) for j in self.large.tolist()
        ]
        return np.vstack([*large, np.broadcast_to(factor.bias_columns, (factor.biases, factor.rows))])

    @cached_property
    def R(self) -> np.ndarray:
        """RᵀR is the columns' mean products over the mean square that they are to have, plus their prices."""
        values = self.values if len(self.large) else self.factor.bias_columns
        scaled = values.T / np.sqrt(values.shape[1] * WHITENED_SHARE * self.other_square)
        return np.asarray(np.linalg.qr(np.vstack([scaled, np.diag(np.sqrt(self.penalties))]), mode="r"))

    @cached_property
    def T(self) -> np.ndarray:
        """The whitened columns are Φ's times T = R⁻¹, and their weights are R times Φ's."""
        return np.linalg.inv(self.R)

    @cached_property
    def whitened(self) -> np.ndarray:
        return np.einsum("jk,ji->ki", self.T, self.values)

    @cached_property
    def whitened_factor(self) -> RowFactor:
        """With the whitened columns as its biases', and zeros in the large ones."""
        assert isinstance(self.factor, RowFactor)
        if len(self.large):
            return self.factor.without(self.large).with_biases(self.whitened)
        return self.factor.with_biases(np.einsum("jk,ji->ki", self.T, self.factor.bias_columns))

    @cached_property
    def other_squares(self) -> np.ndarray:
        """Each ‖x‖² without the large columns."""
        return self.whitened_factor.row_squares() if len(self.large) else self.squares

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """The regulariser's, at these columns' weights. At the optimum it is their part of ΦᵀB."""
        return self.penalties * weights + self.fixed_sums

    @cached_property
    def _as_factor(self) -> RowFactor:
        return RowFactor(np.ascontiguousarray(self.values.T))

    def excess(self, B: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Their part of ΦᵀB less the `gradient`, where that is more than the last digits of B can explain."""
        sums = np.array([exact_total(self._as_factor.exact_sum(beta)) for beta in B])
        excess = sums - self.gradient(weights)
        return np.where(abs(excess) > SUM_NOISE * np.einsum("ki,ji->kj", abs(B), abs(self.values)), excess, 0)

    def balanced(self, risk: Risk, B: np.ndarray, is_free: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Multipliers near B with no `excess`. Each free one moves in proportion to its room."""
        room = is_free * np.minimum(abs(B), risk.costs - abs(B) if risk.has_kinks else np.inf)

        def move(amounts: np.ndarray) -> np.ndarray:
            return risk.curvature_times(room, np.einsum("kj,ji->ki", amounts, self.whitened))

        inverse = None
        for _ in range(BALANCING_STEPS):
            excess = self.excess(B, weights) @ self.T
            if not (excess.any() and np.isfinite(excess).all()):
                break
            if inverse is None:
                units = np.eye(excess.size).reshape(-1, *excess.shape)
                matrix = [np.einsum("ki,ji->kj", move(unit), self.whitened).ravel() for unit in units]
                inverse = np.linalg.pinv(np.nan_to_num(matrix), hermitian=True)
            B = risk.clipped(B - move((inverse @ excess.ravel()).reshape(excess.shape)))
        return B

    def inverse_hessian(self, curvature: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Of these columns alone, in whitened weights."""
        of_rows = np.einsum("ji,ki->jk", self.whitened * curvature, self.whitened)
        return np.linalg.pinv(
            np.nan_to_num(of_rows + (self.T.T * ridge[self.index]) @ self.T), hermitian=True
        )
