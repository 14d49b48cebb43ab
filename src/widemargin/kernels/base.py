"""What every kernel object can do: give its matrix, combine with others, and expose its parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy, deepcopy
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

import widemargin  # Sum, Product and the rest derive from Kernel, so they are looked up only when used.
from widemargin.gram.formulas import Term
from widemargin.gram.tiled import KernelGram
from widemargin.kernels.columns import ColumnsLike, MatrixLike, as_rows, column_names, plain_columns
from widemargin.runtime.threads import thread_count

# For each numeric parameter: its type, its test, and that test in words.
RULES: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "gamma": (Real, lambda value: 0 <= value < math.inf, "a finite number, 0 or above"),
    "coef0": (Real, math.isfinite, "a finite number"),
    "degree": (Integral, lambda value: 0 <= value < 2**31, "an integer, 0 or above"),
    "norm": (Integral, lambda value: value in (1, 2), "1 or 2"),
    "weight": (Real, lambda value: 0 < value < math.inf, "positive and finite, or the result is no kernel"),
}


def _checked(kernel: "Kernel", name: str, value: Any) -> object:
    """A parameter's value as the kernel keeps it. One that is not allowed is an error."""
    owner = type(kernel).__name__
    if name in RULES:
        kind, holds, words = RULES[name]
        if not (isinstance(value, kind) and holds(value)):
            raise ValueError(f"The {name} of a {owner} kernel must be {words}. Got {value!r}.")
        return value.item() if isinstance(value, np.generic) else value
    if name == "parts" and not (value := tuple(_checked(kernel, "kernel", part) for part in value)):
        raise ValueError(f"{owner} needs at least one kernel.")
    if name == "kernel" and not isinstance(value, Kernel):
        raise TypeError(f"{owner} is made of kernel objects, such as RBF(). Got {value!r}.")
    if name == "g" and not callable(value):
        raise TypeError(f"Weighted's g must be a function of the rows. Got {value!r}.")
    return plain_columns(value) if name == "columns" else value


class Kernel(ABC):
    """A function K(x, z). Kernels combine with `+`, `*`, a positive factor and `on`."""

    __array_ufunc__: ClassVar[None] = None  # So that a NumPy number times a kernel is left to the kernel.

    @abstractmethod
    def terms(self) -> list[Term]:
        """The kernel as a sum of products of formulas, which is what compiled code reads."""

    def for_columns(self, width: int, names: Sequence[Hashable] | None = None) -> "Kernel":
        """A copy to keep in a model of rows with these columns, each of them referred to by position."""
        return copy(self)

    def __call__(self, X: MatrixLike, Z: "MatrixLike | None" = None) -> np.ndarray:
        """The float64 matrix of K(x, z), with a row for each row of X and a column for each of Z, or of X."""
        rows = as_rows(X, "X")
        others = None if Z is None else as_rows(Z, "Z")
        names = column_names(X)
        other_names = column_names(Z)
        if others is not None and others.shape[1] != rows.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} columns, but Z has {others.shape[1]}.")
        if names and other_names and names != other_names:
            raise ValueError("X and Z must have the same column names, in the same order.")
        gram = KernelGram(self.for_columns(rows.shape[1], names or other_names).terms(), rows)
        gram = gram if others is None else gram.against(others)
        other_rows = np.arange(len(gram.left.double.dense))
        return gram.block(np.arange(rows.shape[0]), other_rows, thread_count(None))

    def on(self, columns: ColumnsLike) -> "Kernel":
        """This kernel on some columns only: positions, a slice, a mask, or a DataFrame's column names."""
        return widemargin.kernels.OnColumns(self, columns)

    def __add__(self, other: object) -> "Kernel":
        return widemargin.kernels.Sum.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: object) -> "Kernel":
        return self if type(other) is int and other == 0 else NotImplemented  # Where `sum` starts.

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return widemargin.kernels.Product.of(self, other)
        return self.__rmul__(other)

    def __rmul__(self, weight: float) -> "Kernel":
        return widemargin.kernels.Scaled(weight, self) if isinstance(weight, Real) else NotImplemented

    def __truediv__(self, divisor: float) -> "Kernel":
        return (1 / divisor) * self

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, _checked(self, name, value))

    def _parameters(self) -> dict[str, Any]:
        return dict(vars(self))

    def _assign(self, name: str, value: object) -> None:
        setattr(self, name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, those of the parts too, under names such as `k1__gamma`."""
        parameters = self._parameters()
        for name, part in list(parameters.items()):
            if deep and isinstance(part, Kernel):
                parameters |= {f"{name}__{inner}": value for inner, value in part.get_params().items()}
        return parameters

    def set_params(self, **parameters: object) -> Self:
        """Change parameters that `get_params` names. After an error, none has changed."""
        changed = copy(self)
        for key in sorted(parameters, key=len):  # A part is replaced before its own parameters are set.
            if key not in (known := changed.get_params()):
                raise ValueError(f"Invalid parameter {key!r} for {changed}. Valid ones are {list(known)}.")
            name, _, inner = key.partition("__")
            # A part is copied, since the same object may stand in other places.
            value = copy(known[name]).set_params(**{inner: parameters[key]}) if inner else parameters[key]
            changed._assign(name, value)
        vars(self).update(vars(changed))
        return self

    def __sklearn_clone__(self) -> Self:
        return deepcopy(self)
