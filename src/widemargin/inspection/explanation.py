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
PAIRS_PRINTED = 15

Library = Literal["pandas", "polars"]
DataFrame: TypeAlias = "pd.DataFrame | pl.DataFrame"
ClassPair = tuple[Any, Any]  # Labels can be of any type.


def _frame(columns: dict[str, np.ndarray], library: Library) -> DataFrame:
    if library not in ("pandas", "polars"):
        raise ValueError(f"library must be 'pandas' or 'polars'. Got {library!r}.")
    return import_module(library).DataFrame(columns)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One boundary, between two classes. Each array has an entry for each of their rows.

    Attributes
    ----------
    classes : tuple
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
        ½‖w‖², and the sum of each row's loss times its weight.
    primal_objective, dual_objective : float
        An upper and a lower bound on the least structural risk + C · empirical risk.
    zero_one_error : float
        The share of rows that is misclassified, each counted by its sample weight.
    """

    classes: ClassPair
    rows: np.ndarray
    labels: np.ndarray
    roles: np.ndarray
    alpha: np.ndarray
    margin: np.ndarray
    loss: str
    C: float
    structural_risk: float
    empirical_risk: float
    primal_objective: float
    dual_objective: float
    zero_one_error: float

    def _length(self, values: np.ndarray | float) -> np.ndarray:
        """From f's units to those of the feature space, which an indefinite kernel does not have."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return values / np.sqrt(2 * self.structural_risk)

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
    def pairs(self) -> dict[ClassPair, "Explanation"]:
        """The one pair, for code that serves any number of classes."""
        return {self.classes: self}

    def _columns(self) -> dict[str, np.ndarray]:
        named = {"row": self.rows, "label": self.labels, "role": self.roles}
        return named | {name: getattr(self, name) for name in ("alpha", "margin", "slack", "distance")}

    def to_frame(self, library: Library = "pandas") -> DataFrame:
        """A DataFrame of row, label, role, alpha, margin, slack and distance."""
        return _frame(self._columns(), library)

    def __repr__(self) -> str:
        first, second = self.classes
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
        title = f"{first!r} against {second!r}, {self.loss.replace('_', ' ')} loss, C = {self.C:.4g}"
        return "\n".join([title, *(f"  {name:<17}{text}" for name, text in lines.items())])


@dataclass(frozen=True, eq=False, repr=False)
class PairExplanations(Mapping[ClassPair, Explanation]):
    """An `Explanation` for each pair of classes: `explained["cat", "dog"]`, in either order.

    `zero_one_error` is that of the pairs' vote.
    """

    pairs: dict[ClassPair, Explanation]
    zero_one_error: float

    def __getitem__(self, classes: ClassPair) -> Explanation:
        is_reversed = isinstance(classes, tuple) and classes[::-1] in self.pairs
        return self.pairs[classes[::-1] if is_reversed else classes]

    def __iter__(self) -> Iterator[ClassPair]:
        return iter(self.pairs)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and name != "pairs" and hasattr(next(iter(self.values())), name):
            raise AttributeError(f"Each pair of classes has its own {name}: use [{next(iter(self))}].{name}.")
        raise AttributeError(name)

    def to_frame(self, library: Library = "pandas") -> DataFrame:
        """Every pair's DataFrame, one below the other, with the other class in the column `against`."""
        parts = [
            pair._columns() | {"against": np.where(pair.labels == first, second, first)}
            for (first, second), pair in self.items()
        ]
        return _frame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, library)

    def __repr__(self) -> str:
        shown = list(self.values())
        title = f"{len(self):,} pairs of classes, whose vote has a 0/1 error of {self.zero_one_error:.2%}"
        if len(shown) > PAIRS_PRINTED:
            shown = sorted(shown, key=lambda pair: -pair.zero_one_error)[:PAIRS_PRINTED]
            title += f"; the {PAIRS_PRINTED} most often confused"
        names = ["{!r}, {!r}".format(*pair.classes) for pair in shown]
        heads = [role.replace("_", " ") for role in ROLES] + ["margin width", "duality gap"]
        width = max(map(len, names))
        lines = [title, "  ".join(["", " " * width, *heads])]
        for name, pair in zip(names, shown, strict=True):
            cells = [*map(str, pair.counts.values()), f"{pair.margin_width:.4g}", f"{pair.duality_gap:.2g}"]
            lines.append("  ".join(["", name.ljust(width), *map(str.rjust, cells, map(len, heads))]))
        return "\n".join(lines)
