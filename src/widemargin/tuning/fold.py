"""One split of the rows: its fit at each C, started from the last, and what that says of the rest."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widemargin.formulations import Examples, Formulation
from widemargin.gram.matrix import Gram, take_rows
from widemargin.model import AnyKernel, Model
from widemargin.solvers.control import Options, Watch
from widemargin.training import Coefficients, Problems, TrainingSet, assemble, solve_all

# Above this share of support vectors at their bound, those are likelier to follow a rising C than to stay.
FOLLOWING_SHARE = 0.25


class Solved(NamedTuple):
    """A fold's problems, solved at this C."""

    C: float
    outcomes: np.ndarray
    coefficients: Coefficients


class Fold:
    """`data` holds the training rows, and numbers only the `classes` that are among them."""

    def __init__(
        self,
        data: TrainingSet,
        test: np.ndarray,
        classes: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
    ) -> None:
        self.data, self.test, self.classes = data, test, classes
        self.problems = Problems(data, classes is not None, class_weights)

    def solve(
        self, formulation: Any, gram: Gram, C: float, last: Solved | None, options: Options, watch: Watch
    ) -> Solved:
        """Solve from `last`, which differs only in C. Where no bound binds, it is the answer already."""
        if last is None or np.inf in (C, last.C):
            return Solved(C, *solve_all(formulation, gram, self.problems, options, watch))
        old, count, ratio = last.coefficients, len(last.outcomes), C / last.C
        binds = ~(abs(old.beta) < old.bound * min(1, ratio))  # Losses with no bound always change with C.
        is_open = (np.bincount(old.problem[binds], minlength=count) > 0) | (last.outcomes["reason"] > 0)
        outcomes, settled = last.outcomes.copy(), _taken(old, ~is_open[old.problem])
        settled = settled._replace(bound=settled.bound * ratio)
        outcomes["steps"] = 0
        if not is_open.any():
            return Solved(C, outcomes, settled)

        beta, numbers = self._guess(old, ratio, count), np.flatnonzero(is_open)
        problems = _only(self.problems, numbers)
        kept = np.flatnonzero(is_open[old.problem])
        edges = np.append(0, np.cumsum(problems.sizes))
        places = edges[(np.cumsum(is_open) - 1)[old.problem[kept]]] + self._places(_taken(old, kept))

        def start(some: slice, members: np.ndarray, examples: Examples) -> np.ndarray:
            own = slice(*np.searchsorted(places, edges[[some.start, some.stop]]))
            spread = np.zeros(len(members))
            spread[places[own] - edges[some.start]] = beta[kept[own]]
            return spread

        outcomes[numbers], new = solve_all(formulation, gram, problems, options, watch, start)
        new = new._replace(problem=numbers[new.problem])
        if len(settled.beta):
            new = Coefficients(*map(np.concatenate, zip(settled, new, strict=True)))
            new = _taken(new, np.argsort(new.problem, kind="stable"))
        return Solved(C, outcomes, new)

    @staticmethod
    def _guess(old: Coefficients, ratio: float, count: int) -> np.ndarray:
        """β at `ratio` times the C: free multipliers stay, and those at the bound may follow it."""
        at_bound = abs(old.beta) == old.bound
        bounded, support = np.bincount(old.problem, at_bound, count), np.bincount(old.problem, None, count)
        follows = at_bound & (bounded > FOLLOWING_SHARE * support)[old.problem]
        return np.where(follows, old.beta * ratio * (1 + 1e-12), old.beta)

    def _places(self, coefficients: Coefficients) -> np.ndarray:
        """Where each coefficient's variable is within its problem."""
        problems, member = self.problems, coefficients.member
        if self.classes is None:
            return member
        own, first = self.data.y[member], problems.first[coefficients.problem]
        return member - problems.starts[own] + (own != first) * problems.counts[first]

    def held_out(
        self, formulation: Formulation, kernel: AnyKernel, gram: Gram, solved: Solved, threads: int
    ) -> "HeldOut":
        return HeldOut(self, formulation, kernel, solved, threads)


def _taken(coefficients: Coefficients, which: np.ndarray) -> Coefficients:
    return Coefficients(*(array[which] for array in coefficients))


def _only(problems: Problems, numbers: np.ndarray) -> Problems:
    some = copy(problems)
    if problems.is_classification:
        some.first, some.second = problems.first[numbers], problems.second[numbers]
        some.sizes = problems.sizes[numbers]
    return some


@dataclass
class HeldOut:
    """What a fold's model says of its test rows. Nothing is computed until a score asks for it."""

    fold: Fold
    formulation: Formulation
    kernel: AnyKernel
    solved: Solved
    threads: int

    @cached_property
    def _model(self) -> Model:
        return assemble(self.formulation, self.kernel, self.fold.problems, *self.solved[1:]).model

    def values(self) -> np.ndarray:
        """[test row, function]."""
        return self._model.decision_values(take_rows(self.fold.data.X, self.fold.test), self.threads)

    def winners(self) -> np.ndarray:
        """Each test row's class, as a position in the fold's `classes`."""
        return self._model.winners(take_rows(self.fold.data.X, self.fold.test), self.threads)
