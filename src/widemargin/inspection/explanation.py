"""What `explain` returns, and how it prints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

ROLES = ("outside", "on_margin", "inside", "misclassified")
MOST_PRINTED = 15

Library = Literal["pandas", "polars"]
DataFrame: TypeAlias = "pd.DataFrame | pl.DataFrame"
Label = Any
Key = Any  # Of a boundary: a label, or a tuple of them.


def _frame(columns: dict[str, np.ndarray], library: Library) -> DataFrame:
    if library not in ("pandas", "polars"):
        raise ValueError(f"library must be 'pandas' or 'polars'. Got {library!r}.")
    return import_module(library).DataFrame(columns)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One boundary. Each array has an entry for each row of its classes.

    Attributes
    ----------
    classes : tuple
        Two; one, if it stands against the rest; or with Crammer and Singer's loss, all.
    rows, labels : arrays
        Each row's position in X, and its class.
    roles : array of str
        "outside", "on_margin", "inside" or "misclassified".
    alpha : array
        The multiplier α, which is above 0 for a support vector.
    margin : array
        y f(x): 1 on the margin, and negative on the wrong side.
    loss : str
    C : float
        In a NuSVC, the C that gives the same boundary.
    structural_risk, empirical_risk : float
        ½‖w‖² or a LinearSVC's penalty, and the sum of each row's loss times its weight.
    norm : float
        ‖w‖, which an indefinite kernel does not have. With Crammer and Singer's loss, the largest between two
        classes.
    primal_objective, dual_objective : float
        An upper and a lower bound on the least structural risk + C · empirical risk.
    zero_one_error : float
        The share of rows that is misclassified, each counted by its sample weight.
    """

    classes: tuple[Label, ...]
    rows: np.ndarray
    labels: np.ndarray
    roles: np.ndarray
    alpha: np.ndarray
    margin: np.ndarray
    loss: str
    C: float
    structural_risk: float
    empirical_risk: float
    norm: float
    primal_objective: float
    dual_objective: float
    zero_one_error: float

    def _length(self, values: np.ndarray | float) -> np.ndarray:
        """From f's units to those of the feature space."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.divide(values, self.norm)

    @property
    def slack(self) -> np.ndarray:
        """ξ = max(0, 1 − y f(x))."""
        return np.maximum(0, 1 - self.margin)

    @property
    def distance(self) -> np.ndarray:
        """|f(x)|/‖w‖: how far each row is from the boundary, in the kernel's feature space."""
        return self._length(abs(self.margin))

    @property
    def margin_width(self) -> float:
        """2/‖w‖."""
        return float(self._length(2.0))

    @property
    def duality_gap(self) -> float:
        """No model's primal objective is lower than this one's by more than this."""
        return self.primal_objective - self.dual_objective

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows in each role."""
        return {role: int(np.count_nonzero(self.roles == role)) for role in ROLES}

    @property
    def pairs(self) -> dict[Key, "Explanation"]:
        """The one pair, for code that serves any number of classes."""
        return {self.classes: self}

    def _columns(self) -> dict[str, np.ndarray]:
        named = {"row": self.rows, "label": self.labels, "role": self.roles}
        return named | {name: getattr(self, name) for name in ("alpha", "margin", "slack", "distance")}

    def to_frame(self, library: Library = "pandas") -> DataFrame:
        """A DataFrame of row, label, role, alpha, margin, slack and distance."""
        return _frame(self._columns(), library)

    def __repr__(self) -> str:
        names = [*map(repr, self.classes), "the rest"]
        sides = f"{len(self.classes)} classes together" if len(names) > 3 else " against ".join(names[:2])
        roles = ", ".join(f"{count:,} {role.replace('_', ' ')}" for role, count in self.counts.items())
        lines = {
            "rows": f"{len(self.rows):,}: {roles}",
            "support vectors": f"{np.count_nonzero(self.alpha):,}",
            "margin width": f"{self.margin_width:.4g}",
            "structural risk": f"{self.structural_risk:.6g}",
            "empirical risk": f"{self.empirical_risk:.6g}",
            "0/1 error": f"{self.zero_one_error:.2%}",
            "duality gap": f"{self.duality_gap:.2g}, of an objective of {self.primal_objective:.6g}",
        }
        title = f"{sides}, {self.loss.replace('_', ' ')} loss, C = {self.C:.4g}"
        return "\n".join([title, *(f"  {name:<17}{text}" for name, text in lines.items())])


@dataclass(frozen=True, eq=False, repr=False)
class PairExplanations(Mapping[Key, Explanation]):
    """An `Explanation` for each boundary of a model with several classes.

    A kernel SVM has one for each pair: `explained["cat", "dog"]`, in either order. A LinearSVC has one for
    each class against the rest: `explained["cat"]`. `zero_one_error` is that of the whole model.
    """

    pairs: dict[Key, Explanation]
    zero_one_error: float

    def __getitem__(self, classes: Key) -> Explanation:
        is_reversed = isinstance(classes, tuple) and classes[::-1] in self.pairs
        return self.pairs[classes[::-1] if is_reversed else classes]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.pairs)

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def _is_against_rest(self) -> bool:
        return len(next(iter(self.values())).classes) == 1

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and name != "pairs" and hasattr(next(iter(self.values())), name):
            each = "class" if self._is_against_rest else "pair of classes"
            raise AttributeError(f"Each {each} has its own {name}: use [{next(iter(self))!r}].{name}.")
        raise AttributeError(name)

    def to_frame(self, library: Library = "pandas") -> DataFrame:
        """Every boundary's DataFrame, one below the other.

        The column `against` holds the other class of a pair, or `boundary` the class against the rest.
        """
        parts = []
        for boundary in self.values():
            first, last = boundary.classes[0], boundary.classes[-1]
            others = np.where(boundary.labels == first, last, first)
            parts.append(boundary._columns() | {"boundary" if self._is_against_rest else "against": others})
        return _frame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, library)

    def __repr__(self) -> str:
        shown = list(self.values())
        whole = (
            "classes against the rest, which together have"
            if self._is_against_rest
            else "pairs of classes, whose vote has"
        )
        title = f"{len(self):,} {whole} a 0/1 error of {self.zero_one_error:.2%}"
        if len(shown) > MOST_PRINTED:
            shown = sorted(shown, key=lambda boundary: -boundary.zero_one_error)[:MOST_PRINTED]
            title += f"; the {MOST_PRINTED} most often confused"
        names = [", ".join(map(repr, boundary.classes)) for boundary in shown]
        heads = [role.replace("_", " ") for role in ROLES] + ["margin width", "duality gap"]
        width = max(map(len, names))
        lines = [title, "  ".join(["", " " * width, *heads])]
        for name, each in zip(names, shown, strict=True):
            cells = [*map(str, each.counts.values()), f"{each.margin_width:.4g}", f"{each.duality_gap:.2g}"]
            lines.append("  ".join(["", name.ljust(width), *map(str.rjust, cells, map(len, heads))]))
        return "\n".join(lines)
