"""The kernel formulas, and how far rounding can move each of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.compiler import inner
from widemargin.runtime.simd.arithmetic import exp2, filled, fma, if_above, maximum

LINEAR, POLYNOMIAL, SIGMOID, GAUSSIAN, LAPLACIAN_L2, LAPLACIAN_L1 = range(6)
LOG2_E = math.log2(math.e)

MOST_EXPANDED = 2000  # Of γ times a norm. Beyond it, an expanded distance leaves K under twelve digits.
# A distance below this share of the norms that it was subtracted from has lost too many bits, and is summed
# again directly. Few pairs of rows are so close.
CANCELLED = 2.0**-8
# Roundings, counted upwards: in a sum over columns besides its terms' own, in exp, and in tanh.
IN_A_SUM, IN_EXP, IN_TANH = 5, 10, 12
SATURATED = 1e40  # A bound of so many roundings exceeds the range of tanh, and a larger one might overflow.


class Leaf(NamedTuple):
    """One formula, applied to `view(X)`, or to X itself."""

    formula: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1
    view: Callable[[Any], Any] | None = None


class Term(NamedTuple):
    """A product of leaves. Every kernel is expanded into a sum of terms."""

    factor: float
    leaves: tuple[Leaf, ...]


@inner
def is_distance(formula: int) -> bool:
    return formula in (GAUSSIAN, LAPLACIAN_L2, LAPLACIAN_L1)


@inner
def kernel_value(formula: int, gamma: float, coef0: float, degree: int, product: Any) -> Any:
    """K(x, z) from x·z. The distance kernels take −½‖x − z‖² in its place, or −½‖x − z‖₁.

    `product` is a vector, which `filled` keeps in its precision. The GPU runs this same code on arrays.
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


def can_cancel(leaf: Leaf, norms: np.ndarray) -> bool:
    """Whether a distance expanded as ‖x‖² + ‖z‖² − 2x·z loses too much among rows of these norms."""
    largest = float(norms.max(initial=0))
    if leaf.formula == LAPLACIAN_L2:  # At any scale, since the root of an error u is √u.
        return largest > 0
    return is_distance(leaf.formula) and leaf.gamma * largest > MOST_EXPANDED


def leaf_bounds(
    leaf: Leaf, norms: np.ndarray, terms: int, is_direct: bool, is_rounded: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(S, E) for each row, with |K(x, z)|² ≤ S(x) S(z) and |rounding error|² ≤ u² E(x) E(z).

    `norms` holds the squared (or L1) norms of each row and of its sparse part, `terms` is the most
    terms in one sum over columns, and u is the unit roundoff. A sum of t products errs by at most
    t·u·‖x‖‖z‖. In the distance kernels, errors that grow with ‖x − z‖ decay with K, so are bounded.
    `is_direct` says that the dense columns' differences are summed, and `is_rounded` that the rows
    were rounded to this precision. The bounds are to first order in u, and leave out underflow.
    """
    norm, sparse = norms.T.astype(float, order="C")
    steps = terms + IN_A_SUM
    if leaf.formula == LINEAR:
        return norm, steps * norm
    base = leaf.gamma * norm + abs(leaf.coef0)
    if leaf.formula == POLYNOMIAL:
        size = base**leaf.degree
        return size, leaf.degree * steps * size
    one = np.ones_like(norm)
    if leaf.formula == SIGMOID:
        return one, steps * np.minimum(base, SATURATED) + IN_TANH
    if not is_direct:
        return one, 2 * steps * base + IN_EXP
    if leaf.formula == LAPLACIAN_L2:  # The root magnifies the error of a small distance.
        norm, sparse = np.sqrt(norm), np.sqrt(sparse / CANCELLED)
    of_rows = 2 * leaf.gamma * norm if is_rounded else 0
    cancellation = 4 * np.minimum(leaf.gamma * sparse, MOST_EXPANDED)  # Any worse is summed again.
    return one, of_rows + steps * (1 + cancellation) + IN_EXP
