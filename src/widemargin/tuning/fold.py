"""One split of the rows, and its fit at each C, started from the last."""

from copy import copy
from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import Coefficients
from widemargin.problem.formulations import Examples, Formulation
from widemargin.gram.matrix import Gram
from widemargin.training.problems import Problems, TrainingSet
from widemargin.solvers.control import Options, Monitor
from widemargin.training.train import solve_all

# With more than this share of support vectors at their bound, those are likelier to follow it than to stay.
FOLLOWING_SHARE = 0.25


class Solved(NamedTuple):
    """A fold's problems, solved at this C. The coefficients are sorted by problem."""

    C: float
    outcomes: np.ndarray
    coefficients: Coefficients
    is_unchanged: bool = False  # From the last C.


class Fold:
    """`data` holds the rows `train`, and its labels are positions in `classes`: those that are among them."""

    def __init__(
        self,
        data: TrainingSet,
        train: np.ndarray,
        test: np.ndarray,
        named_gammas: dict[str, float],
        classes: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
    ) -> None:
        self.data, self.train, self.test, self.classes = data, train, test, classes
        self.problems = Problems(data, classes is not None, class_weights)
        self.rows = self.test  # The test rows, as the Gram matrix numbers them.
        self.named_gammas = named_gammas  # What "scale" and "auto" come to here.

    def renumber(self, numbers: np.ndarray) -> None:
        """Suit a Gram matrix in which the caller's row r is row numbers[r]."""
        self.problems.data = copy(self.data)
        self.problems.data.rows, self.rows = numbers[self.data.rows], numbers[self.test]

    def solve(
        self,
        formulation: Formulation,
        C: float,
        gram: Gram,
        last: Solved | None,
        options: Options,
        monitor: Monitor,
    ) -> Solved:
        """Solve from `last`, which differs only in C. Where no bound binds, that is the answer already."""
        if last is None or np.inf in (C, last.C):
            return Solved(C, *solve_all(formulation, gram, self.problems, options, monitor)[:2])
        old, outcomes, ratio = last.coefficients, last.outcomes.copy(), C / last.C
        is_open = outcomes["reason"] > 0
        is_open[old.problem[~(abs(old.beta) < old.bound * min(1, ratio))]] = True  # No bound: always open.
        outcomes["steps"] = 0
        settled = _taken(old, ~is_open[old.problem])
        settled = settled._replace(bound=settled.bound * ratio)
        if not is_open.any():
            return Solved(C, outcomes, settled, is_unchanged=True)

        numbers, old = np.flatnonzero(is_open), _taken(old, is_open[old.problem])
        problems, beta = _only(self.problems, numbers), _guess(old, ratio)
        edges = np.append(0, np.cumsum(problems.sizes))
        places = edges[(np.cumsum(is_open) - 1)[old.problem]] + self.variables_of(old)

        def start(some: slice, members: np.ndarray, examples: Examples) -> np.ndarray:
            own, spread = (
                slice(*np.searchsorted(places, edges[[some.start, some.stop]])),
                np.zeros(len(members)),
            )
            spread[places[own] - edges[some.start]] = beta[own]
            return spread

        outcomes[numbers], new, _ = solve_all(formulation, gram, problems, options, monitor, start)
        new = new._replace(problem=numbers[new.problem])
        if len(settled.beta):
            new = Coefficients(*map(np.concatenate, zip(settled, new, strict=True)))
            new = _taken(new, np.argsort(new.problem, kind="stable"))
        return Solved(C, outcomes, new)

    def variables_of(self, coefficients: Coefficients) -> np.ndarray:
        """Each coefficient's position within its problem."""
        problems, member = self.problems, coefficients.member
        if self.classes is None:
            return member
        own, first = self.data.y[member], problems.first[coefficients.problem]
        return member - problems.starts[own] + (own != first) * problems.counts[first]


def _guess(old: Coefficients, ratio: float) -> np.ndarray:
    """β at `ratio` times the C: free multipliers stay, and those at the bound may follow it."""
    at_bound = abs(old.beta) == old.bound
    follows = np.bincount(old.problem, at_bound) > FOLLOWING_SHARE * np.bincount(old.problem)
    return np.where(at_bound & follows[old.problem], old.beta * ratio * (1 + 1e-12), old.beta)


def _taken(coefficients: Coefficients, which: np.ndarray) -> Coefficients:
    return Coefficients(*(array[which] for array in coefficients))


def _only(problems: Problems, numbers: np.ndarray) -> Problems:
    some = copy(problems)
    if problems.is_classification:
        some.first, some.second = problems.first[numbers], problems.second[numbers]
        some.sizes = problems.sizes[numbers]
    return some
