"""Kernels made of kernels. Each rule keeps the matrix positive semi-definite."""

import math
from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from typing import Any, Self

import numpy as np

from widemargin.gram.formulas import LINEAR, Leaf, Term
from widemargin.gram.layout import is_sparse
from widemargin.gram.matrix import Matrix, View
from widemargin.kernels.base import Kernel
from widemargin.kernels.columns import MatrixLike, positions, take_columns

MOST_LEAVES = 1024  # Each has its own copy of its columns, and a product of sums multiplies their number.
BATCH_TOLERANCE = 1e-4  # How far g(x) may change with the rows beside x, as a share of the largest g.

RowFunction = Callable[[Matrix], MatrixLike]


def _leaf_count(terms: list[Term]) -> int:
    return sum(len(term.leaves) for term in terms)


def _refuse_beyond_limit(leaves: int) -> None:
    if leaves > MOST_LEAVES:
        raise ValueError(
            f"Multiplied out, this kernel has {leaves:,} factors or more; the limit is {MOST_LEAVES:,}. "
            "Simplify it, or pass a function of two matrices as the kernel."
        )


def _factor(kernel: Kernel) -> str:
    """Its repr, in brackets if it is written with an operator."""
    return f"({kernel!r})" if isinstance(kernel, Sum | Product | Scaled) else repr(kernel)


@dataclass(repr=False)
class Combination(Kernel):
    """Any number of kernels, whose parameter names are k1, k2, k3 and so on."""

    parts: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        """a + b + c has three parts, wherever its brackets were."""
        return cls(tuple(part for k in kernels for part in (k.parts if isinstance(k, cls) else [k])))

    def _parameters(self) -> dict[str, Any]:
        return {f"k{number}": part for number, part in enumerate(self.parts, 1)}

    def _assign(self, name: str, value: Any) -> None:
        self.parts = tuple((self._parameters() | {name: value}).values())

    def for_columns(self, width: int, names: Sequence[Hashable] | None = None) -> Kernel:
        return type(self)(tuple(part.for_columns(width, names) for part in self.parts))


class Sum(Combination):
    """K₁(x, z) + K₂(x, z) + …"""

    def terms(self) -> list[Term]:
        terms = [term for part in self.parts for term in part.terms()]
        _refuse_beyond_limit(_leaf_count(terms))
        return terms

    def __repr__(self) -> str:
        return " + ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)


def _multiply(first: list[Term], second: list[Term]) -> list[Term]:
    _refuse_beyond_limit(len(first) * _leaf_count(second) + len(second) * _leaf_count(first))
    terms = [Term(a.factor * b.factor, a.leaves + b.leaves) for a, b in product(first, second)]
    if not all(math.isfinite(term.factor) for term in terms):
        raise ValueError("The product of the kernel's weights is too large for float64.")
    return terms


class Product(Combination):
    """K₁(x, z) K₂(x, z) …"""

    def terms(self) -> list[Term]:
        return reduce(_multiply, (part.terms() for part in self.parts))

    def __repr__(self) -> str:
        return " * ".join(map(_factor, self.parts))


@dataclass(repr=False)
class Scaled(Kernel):
    """weight · K(x, z), with a positive weight."""

    weight: float
    kernel: Kernel

    def terms(self) -> list[Term]:
        return _multiply([Term(float(self.weight), ())], self.kernel.terms())

    def for_columns(self, width: int, names: Sequence[Hashable] | None = None) -> Kernel:
        return replace(self, kernel=self.kernel.for_columns(width, names))

    def __repr__(self) -> str:
        return f"{self.weight!r} * {_factor(self.kernel)}"


@dataclass(repr=False)
class OnColumns(Kernel):
    """K(x[columns], z[columns])."""

    kernel: Kernel
    columns: Any

    def terms(self) -> list[Term]:
        @cache  # Leaves that had the same view still do.
        def narrowed(view: "View | None") -> View:
            chosen = partial(take_columns, self.columns)
            return chosen if view is None else lambda X: view(chosen(X))

        return [
            Term(factor, tuple(leaf._replace(view=narrowed(leaf.view)) for leaf in leaves))
            for factor, leaves in self.kernel.terms()
        ]

    def for_columns(self, width: int, names: Sequence[Hashable] | None = None) -> Kernel:
        chosen = positions(self.columns, width, names)
        kernel = self.kernel.for_columns(len(chosen), None if names is None else [names[i] for i in chosen])
        return OnColumns(kernel, self.columns if isinstance(self.columns, slice) else chosen)

    def __repr__(self) -> str:
        return f"{_factor(self.kernel)}.on({self.columns!r})"


def _row_values(g: RowFunction, X: Matrix) -> np.ndarray:
    result = g(X.copy())  # g may write to its argument.
    values = np.array(result.toarray() if is_sparse(result) else result, np.float64)
    if values.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(
            f"Weighted's g takes a matrix and must return a number for each row: for shape {X.shape}, "
            f"shape ({X.shape[0]},), not {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("Weighted's g returned NaN or infinity.")
    return values.reshape(-1, 1)


def _as_column(g: RowFunction, X: Matrix) -> np.ndarray:
    """g(x) for each row. It is asked about other batches of rows later, so it must not depend on them."""
    column = _row_values(g, X)
    for row in (0, X.shape[0] - 1) if X.shape[0] > 1 else ():
        if abs(_row_values(g, X[row : row + 1]) - column[row]).max() > BATCH_TOLERANCE * abs(column).max():
            raise ValueError("Weighted's g must give a row the same value whichever rows come with it.")
    return column


@dataclass(repr=False)
class Weighted(Kernel):
    """g(x) K(x, z) g(z). `g` takes a matrix of rows, and returns a number for each."""

    kernel: Kernel
    g: RowFunction

    def terms(self) -> list[Term]:
        """g(x) g(z) is the linear kernel of the one column g."""
        return _multiply(self.kernel.terms(), [Term(1.0, (Leaf(LINEAR, view=partial(_as_column, self.g)),))])

    def for_columns(self, width: int, names: Sequence[Hashable] | None = None) -> Kernel:
        return Weighted(self.kernel.for_columns(width, names), deepcopy(self.g))

    def __repr__(self) -> str:
        return f"Weighted({self.kernel!r}, {getattr(self.g, '__name__', self.g)})"
