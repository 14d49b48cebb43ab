"""The penalty on the weights, R(W): half the squared L2 norm, or the L1 norm.

At the optimum Φᵀβ is a gradient of R. A bias that is not penalised instead fixes a sum of β.
"""

from abc import ABC, abstractmethod

import numpy as np

from widemargin.gram.factor import Factor
from widemargin.solvers.primal.risk import Smoothing


def inner(a: np.ndarray, b: np.ndarray | None = None) -> float:
    """Σ ab, or Σ a². BLAS would start threads of its own, and round differently with their number."""
    return float(np.einsum("ij,ij->", a, a if b is None else b))


class Regulariser(ABC):
    """`penalties` has each column's factor in R, which is 1 but for the biases."""

    is_smooth: bool
    fixed_sums: np.ndarray | float = 0.0

    def __init__(self, factor: Factor, bias_penalty: float) -> None:
        self.bias_penalty = bias_penalty
        self.features = factor.features
        self.penalties = np.ones((1, factor.width))
        self.penalties[:, factor.features :] = bias_penalty

    @abstractmethod
    def value(self, W: np.ndarray) -> float: ...

    @abstractmethod
    def derivatives(self, W: np.ndarray, smoothing: Smoothing) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian's diagonal. Kinks are smoothed as a loss's are."""

    @abstractmethod
    def conjugate(self, W: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
        """For `sums` = Φᵀβ: the share of β that is feasible in the dual, and R* of that share."""


class Ridge(Regulariser):
    """½ Σ penalty·w², plus each free bias times the sum that it fixes."""

    is_smooth = True

    def __init__(self, factor: Factor, bias_penalty: float, fixed_sums: np.ndarray | float = 0.0) -> None:
        super().__init__(factor, bias_penalty)
        self.fixed_sums = fixed_sums

    def value(self, W: np.ndarray) -> float:
        biases = W[:, self.features :]
        of_biases = inner(biases, self.bias_penalty * biases / 2 + self.fixed_sums)
        return inner(W[:, : self.features]) / 2 + of_biases

    def gradient(self, W: np.ndarray) -> np.ndarray:
        gradient = self.penalties * W
        gradient[:, self.features :] += self.fixed_sums
        return gradient

    def derivatives(self, W: np.ndarray, smoothing: Smoothing) -> tuple[np.ndarray, np.ndarray]:
        return self.gradient(W), self.penalties

    def conjugate(self, W: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
        """Until a fixed sum is met, its error is charged at the bias's present value."""
        excess = sums[:, self.features :] - self.fixed_sums
        biases = excess / self.bias_penalty / 2 if self.bias_penalty else W[:, self.features :]
        return 1.0, inner(sums[:, : self.features]) / 2 + inner(excess, biases)


class Lasso(Regulariser):
    """Σ penalty·|w|."""

    is_smooth = False

    def value(self, W: np.ndarray) -> float:
        return inner(abs(W), self.penalties)

    def derivatives(self, W: np.ndarray, smoothing: Smoothing) -> tuple[np.ndarray, np.ndarray]:
        gradient = smoothing.centre + W / smoothing.tau
        return gradient.clip(-self.penalties, self.penalties), (
            abs(gradient) < self.penalties
        ) / smoothing.tau

    def conjugate(self, W: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
        return 1 / max(1.0, float((abs(sums) / self.penalties).max())), 0.0
