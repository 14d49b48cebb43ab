"""The kernels that have a name."""

from dataclasses import dataclass

from widemargin.gram import formulas
from widemargin.gram.formulas import Leaf, Term
from widemargin.kernels.base import Kernel

LARGEST_GAMMA = 1e300  # Any larger gives the same kernel, or overflows on the way to it.


def _alone(formula: int, gamma: float = 1.0, coef0: float = 0.0, degree: int = 1) -> list[Term]:
    return [Term(1.0, (Leaf(formula, min(float(gamma), LARGEST_GAMMA), float(coef0), int(degree)),))]


@dataclass
class Linear(Kernel):
    """x·z."""

    def terms(self) -> list[Term]:
        return _alone(formulas.LINEAR)


@dataclass
class Polynomial(Kernel):
    """(γ x·z + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def terms(self) -> list[Term]:
        return _alone(formulas.POLYNOMIAL, self.gamma, self.coef0, self.degree)


@dataclass
class RBF(Kernel):
    """The Gaussian kernel exp(−γ‖x − z‖²), with γ = 1/(2σ²)."""

    gamma: float = 1.0

    def terms(self) -> list[Term]:
        return _alone(formulas.GAUSSIAN, self.gamma)


@dataclass
class Laplacian(Kernel):
    """exp(−γ‖x − z‖), in the L1 norm as in scikit-learn, or with `norm=2` the Euclidean one."""

    gamma: float = 1.0
    norm: int = 1

    def terms(self) -> list[Term]:
        return _alone({1: formulas.LAPLACIAN_L1, 2: formulas.LAPLACIAN_L2}[self.norm], self.gamma)


@dataclass
class Sigmoid(Kernel):
    """tanh(γ x·z + coef0), which is not positive semi-definite in general."""

    gamma: float = 1.0
    coef0: float = 0.0

    def terms(self) -> list[Term]:
        return _alone(formulas.SIGMOID, self.gamma, self.coef0)


def by_name(name: str, gamma: float, degree: int, coef0: float) -> Kernel:
    """The kernel that scikit-learn's parameters describe."""
    if name == "linear":
        return Linear()
    if name == "poly":
        return Polynomial(degree, gamma, coef0)
    return Sigmoid(gamma, coef0) if name == "sigmoid" else {"rbf": RBF, "laplacian": Laplacian}[name](gamma)
