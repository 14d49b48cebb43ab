"""The kernel formulas, and how far rounding can move each of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.compiler import inner
from widemargin.runtime.simd import exp2, filled, fma, if_above, maximum

LINEAR, POLYNOMIAL, SIGMOID, GAUSSIAN, LAPLACIAN_L2, LAPLACIAN_L1 = range(6)
LOG2_E = math.log2(math.e)


class Leaf(NamedTuple):
    """One formula, applied to `view(X)`, or to X itself."""

    formula: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1
    view: Callable[[Any], Any] | None = None


class Term(NamedTuple):
    """A product of leaves. Every kernel is lowered to a sum of terms."""

    factor: float
    leaves: tuple[Leaf, ...]


@inner
def is_distance(formula: int) -> bool:
    return formula >= GAUSSIAN


@inner
def kernel_value(formula: int, gamma: float, coef0: float, degree: int, product: Any) -> Any:
    """K(x, z) from x·z. The distance kernels take −½‖x − z‖² in its place, or −½‖x − z‖₁.

    `product` is a vector or, on a card, one number, which `filled` keeps in its precision.
    """
    if is_distance(formula):
        if formula == LAPLACIAN_L2:
            product = filled(product, -0.5 * math.sqrt(maximum(-2.0 * product, 0.0)))
        return exp2(product * filled(product, 2 * gamma * LOG2_E))
    if formula == LINEAR:
        return product
    base = fma(product, gamma, coef0)
    if formula == SIGMOID:
        decay = exp2(abs(base) * (-2.0 * LOG2_E))
        return filled(product, if_above(base, 0.0, 1.0 - decay, decay - 1.0) / (1.0 + decay))
    power = filled(product, 1.0)
    while degree:
        if degree & 1:
            power *= base
        base *= base
        degree >>= 1
    return power


def largest_expanded(leaf: Leaf) -> float:
    """The largest value at which ‖x‖² + ‖z‖² − 2x·z, in float64, still gives the kernel about ten digits."""
    if leaf.formula < GAUSSIAN or leaf.gamma == 0:
        return math.inf
    return {
        GAUSSIAN: 1e3 / math.sqrt(leaf.gamma),
        LAPLACIAN_L1: 1e6 / leaf.gamma,
        LAPLACIAN_L2: 10 / leaf.gamma,
    }[leaf.formula]


def leaf_bounds(leaf: Leaf, norms: np.ndarray, terms: int) -> tuple[Any, Any]:
    """(S, E) for each row, with |K(x, z)|² ≤ S(x) S(z) and |rounding error|² ≤ u² E(x) E(z).

    `norms` holds the squared (or L1) norms of each row and of its sparse part, `terms` is the most
    terms in one sum over columns, and u is the unit roundoff. A sum of t products errs by at most
    t·u·‖x‖‖z‖. In the distance kernels, errors that grow with ‖x − z‖ decay with K, so are bounded.
    """
    norm, sparse, steps = norms[:, 0].astype(float), norms[:, 1], terms + 5
    if leaf.formula == LINEAR:
        return norm, steps * norm
    base = leaf.gamma * norm + abs(leaf.coef0)
    if leaf.formula == POLYNOMIAL:
        size = base**leaf.degree
        return size, leaf.degree * steps * size
    one = np.ones_like(norm)
    if leaf.formula == SIGMOID:
        return one, steps * base + 12
    if leaf.formula == GAUSSIAN:
        return one, 2 * steps * base + 10
    if leaf.formula == LAPLACIAN_L1:
        return one, 2 * base + 4 * steps * leaf.gamma * sparse + steps + 10
    # The root of a sum that cancels errs by √u: 2¹² times u in float32.
    return one, 2 * leaf.gamma * (np.sqrt(norm) + 2**12 * np.sqrt(steps * sparse)) + steps + 10
