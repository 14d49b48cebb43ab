"""C-SVC, the hard margin, ν-SVC, ε-SVR, ν-SVR and the one-class SVM, each as a `Dual`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from widemargin.problem.dual import Dual, Parameters, margin_of, meet_sums, multipliers_at_zero
from widemargin.problem.losses import (
    LEAST_C,
    LOSSES,
    MOST_C,
    REGRESSION_LOSSES,
    SQUARED_HINGE,
    is_logarithmic,
)

# Deviations from the median beyond this multiple of the usual one are clipped in the targets' spread. Real
# skewed targets keep nearly all of their standard deviation, and one wild value cannot set it.
FAR_OUTLIER = 50
LEAST_SPREAD = 1e-9  # Of the targets' level. Less is rounding.


class Examples(NamedTuple):
    """The rows of any number of problems, end to end. In classification y is ±1."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.offsets[:-1])

    def by_label(self, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cost on its own side, and none on the other."""
        plus = costs * (self.y > 0)
        return plus, costs - plus


def target_spread(y: np.ndarray, weights: np.ndarray) -> float:
    """The standard deviation of a regression's targets, with far outliers clipped. 0 if they are equal."""
    level = np.sort(y)[len(y) // 2]
    distances = np.sort(abs(y[y != level] - level))
    if not len(distances):
        return 0.0
    most = FAR_OUTLIER * distances[len(distances) // 2]
    deviations, shares = (y - level).clip(-most, most), weights / weights.sum()
    deviations -= (shares * deviations).sum()
    return float(max(np.sqrt((shares * deviations**2).sum()), LEAST_SPREAD * abs(level)))


class Formulation(ABC):
    is_classification: ClassVar[bool] = False
    tolerance_scale: ClassVar[float] = 1.0

    @abstractmethod
    def dual(self, examples: Examples) -> Dual: ...

    def _dual(self, examples: Examples, multipliers: np.ndarray, parameters: Parameters) -> Dual:
        rows, offsets = examples.rows, examples.offsets
        return Dual(rows, self.targets(examples), multipliers, offsets, parameters, self.tolerance_scale)

    def targets(self, examples: Examples) -> np.ndarray:
        """The dual's linear term."""
        return examples.y

    def check(self, class_totals: np.ndarray) -> None:  # noqa: B027
        """Refuse parameters that classes of these total weights cannot meet."""

    def unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        """What `tol` is multiplied by: the size of the solution's values, where that is below 1."""
        return 1.0

    def biases(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        return (outcomes["plus_bias"] + outcomes["minus_bias"]) / 2 / self.margins(outcomes)

    def margins(self, outcomes: np.ndarray) -> np.ndarray:
        """What each problem's β and bias are divided by."""
        return np.ones(len(outcomes))

    def gaps(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        """The KKT gaps, before or after the division by the margins, whichever is larger."""
        return outcomes["gap"] / np.minimum(1, self.margins(outcomes))

    def objectives(self, outcomes: np.ndarray) -> np.ndarray:
        """The dual objective, as LIBSVM prints it."""
        return outcomes["objective"] / self.margins(outcomes) ** 2


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """min ½‖w‖² + C Σ loss(y f(x))."""

    is_classification = True
    C: float = 1.0
    loss: str = "hinge"

    def targets(self, examples: Examples) -> np.ndarray:
        return np.zeros(len(examples.y)) if is_logarithmic(LOSSES[self.loss].code) else examples.y

    def dual(self, examples: Examples) -> Dual:
        loss = LOSSES[self.loss]
        multipliers = multipliers_at_zero(*examples.by_label(self.C * examples.weights), loss.is_boxed)
        return self._dual(examples, multipliers, Parameters(loss.code))


class Rescaled(Formulation):
    """min ½‖w‖² with each class's Σα fixed. The margins then lie at f = ±r, so divide by r."""

    is_classification = True

    def targets(self, examples: Examples) -> np.ndarray:
        return np.zeros(len(examples.y))

    def margins(self, outcomes: np.ndarray) -> np.ndarray:
        r = margin_of(outcomes)
        return np.where(r > 0, r, 1.0)


@dataclass(frozen=True)
class HardMargin(Rescaled):
    """The nearest points of the two classes' convex hulls: bounded, unlike the dual with C = ∞."""

    tolerance_scale = 0.5  # Each class may be off by its own gap, and the gap of the C = ∞ dual spans both.

    def dual(self, examples: Examples) -> Dual:
        multipliers = multipliers_at_zero(*examples.by_label(examples.weights), is_boxed=False)
        meet_sums(multipliers, examples.offsets, np.ones((len(examples.offsets) - 1, 2)))
        return self._dual(examples, multipliers, Parameters(groups=2, margin_cap=np.inf))

    def gaps(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        return outcomes["gap"] / self.margins(outcomes)

    def objectives(self, outcomes: np.ndarray) -> np.ndarray:
        return super().objectives(outcomes) - 2 / self.margins(outcomes)


@dataclass(frozen=True)
class NuSVC(Rescaled):
    """ν-SVC: at most a share ν of the rows is inside the margin, and at least that share supports it."""

    nu: float = 0.5
    is_capped: bool = False  # Whether a pair that cannot meet ν takes the highest that it can, or is refused.

    @staticmethod
    def highest_nu(class_totals: np.ndarray) -> float:
        return float(2 * class_totals.min() / (class_totals.min() + class_totals.max())) * (1 + 1e-12)

    def check(self, class_totals: np.ndarray) -> None:
        if not self.is_capped and self.nu > (most := self.highest_nu(class_totals)):
            raise ValueError(
                f"The specified nu is infeasible: with classes of total weight {class_totals.min():g} and "
                f"{class_totals.max():g}, nu can be at most {most:.6g}, but it is {self.nu:g}."
            )

    def dual(self, examples: Examples) -> Dual:
        sides = examples.by_label(examples.weights)
        multipliers = multipliers_at_zero(*sides)
        smaller_class = np.minimum(*map(examples.sums, sides))
        half = np.minimum(self.nu * examples.sums(examples.weights) / 2, smaller_class)
        meet_sums(multipliers, examples.offsets, np.column_stack([half, half]))
        return self._dual(examples, multipliers, Parameters(groups=2, margin_cap=1.0))


class Regression(Formulation):
    def unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        return min(1.0, target_spread(y, weights) or 1.0)


@dataclass(frozen=True)
class EpsilonSVR(Regression):
    """ε-SVR: min ½‖w‖² + C Σ max(0, |y − f(x)| − ε)."""

    C: float = 1.0
    epsilon: float = 0.1

    def dual(self, examples: Examples) -> Dual:
        multipliers = multipliers_at_zero(self.C * examples.weights, self.C * examples.weights)
        return self._dual(examples, multipliers, Parameters(epsilon=float(self.epsilon)))


class SquaredSVR(EpsilonSVR):
    """min ½‖w‖² + C Σ max(0, |y − f(x)| − ε)². With ε = 0 it is the least-squares SVM, with a bias."""

    def dual(self, examples: Examples) -> Dual:
        costs = self.C * examples.weights
        multipliers = multipliers_at_zero(costs, costs, is_boxed=False)
        return self._dual(examples, multipliers, Parameters(SQUARED_HINGE, epsilon=float(self.epsilon)))


@dataclass(frozen=True)
class NuSVR(Regression):
    """ν-SVR: the tube leaves a share ν of the rows outside. Its ε is half the biases' difference."""

    C: float = 1.0
    nu: float = 0.5

    def dual(self, examples: Examples) -> Dual:
        costs = self.C * examples.weights
        multipliers = multipliers_at_zero(costs, costs)
        half = self.nu * examples.sums(costs) / 2
        meet_sums(multipliers, examples.offsets, np.column_stack([half, half]))
        return self._dual(examples, multipliers, Parameters(groups=2))


@dataclass(frozen=True)
class OneClass(Formulation):
    """min ½‖w‖² with Σα = νn: the plane that parts all but a share ν of the rows from the origin."""

    # The boundary clears the rows on it by this share of ρ, but within these multiples of `tol`.
    CLEARANCE, LEAST_CLEARANCE, MOST_CLEARANCE = 1e-10, 1e-5, 0.01
    LAST_DIGITS = 2e-15  # Of ρ. With kernel values in the billions they exceed that.
    tolerance_scale = 1 - MOST_CLEARANCE

    nu: float = 0.5

    def unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        """The whole solution shrinks with the weights and, below νn = 1, with ν."""
        return min(1.0, float(weights.sum()) * min(self.nu, 1 / len(weights)))

    def targets(self, examples: Examples) -> np.ndarray:
        return np.zeros(len(examples.y))

    def dual(self, examples: Examples) -> Dual:
        multipliers = multipliers_at_zero(examples.weights, 0 * examples.weights)
        total = self.nu * examples.sums(examples.weights)
        meet_sums(multipliers, examples.offsets, np.column_stack([total, 0 * total]))
        return self._dual(examples, multipliers, Parameters())

    def biases(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        """Rows on the boundary are inliers. Their values differ by up to `tol`, so it passes outside all.

        Only rows with α at its bound are then outliers, and those are at most a share ν.
        """
        bias = outcomes["plus_bias"]
        clearance = np.maximum(self._clearance(outcomes, tol), self.LAST_DIGITS * abs(bias))
        return outcomes["m"].clip(bias, bias + tol) + clearance

    def gaps(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        return outcomes["gap"] + self._clearance(outcomes, tol) * (outcomes["gap"] > 0)

    def _clearance(self, outcomes: np.ndarray, tol: float) -> np.ndarray:
        """More than rounding can move a value in prediction."""
        clearance = self.CLEARANCE * abs(outcomes["plus_bias"])
        return clearance.clip(self.LEAST_CLEARANCE * tol, self.MOST_CLEARANCE * tol)


def epsilon_svr(C: float, epsilon: float, loss: str) -> Formulation:
    return (SquaredSVR if REGRESSION_LOSSES[loss] == SQUARED_HINGE else EpsilonSVR)(C, epsilon)


def c_svc(C: float, loss: str = "hinge") -> Formulation:
    if is_logarithmic(LOSSES[loss].code) and not LEAST_C <= C <= MOST_C:
        raise ValueError(
            f"C=inf has no solution with the {loss} loss, which no finite margin brings to zero."
            if np.isinf(C)
            else f"With the {loss} loss, C must be from {LEAST_C:g} to {MOST_C:g}, not {C:g}."
        )
    return HardMargin() if np.isinf(C) else SoftMargin(C, loss)
