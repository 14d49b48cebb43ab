"""One split of the rows, and its fit at each C, started from the last."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Coefficients
from widemargin.solvers.control import Monitor
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.problems import Problems


class SolvedAt(NamedTuple):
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

    def solve(self, job: Job, C: float, gram: Gram, last: SolvedAt | None, monitor: Monitor) -> SolvedAt:
        """Solve from `last`, which differs only in C. Where no bound binds, that is the answer already."""
        if last is None or np.inf in (C, last.C):
            solved = job.solve_all(gram, monitor)
            return SolvedAt(C, solved.outcomes, solved.coefficients)
        old, outcomes, ratio = last.coefficients, last.outcomes.copy(), C / last.C
        is_open = outcomes["reason"] > 0
        is_open[old.problem[~(abs(old.beta) < old.bound * min(1, ratio))]] = True  # No bound: always open.
        outcomes["steps"] = 0
        settled = old.taken(~is_open[old.problem])
        settled = settled._replace(bound=settled.bound * ratio)
        if not is_open.any():
            return SolvedAt(C, outcomes, settled, is_unchanged=True)

        numbers, start = np.flatnonzero(is_open), old.taken(is_open[old.problem])
        start = start._replace(problem=np.searchsorted(numbers, start.problem))
        solved = replace(job, problems=self.problems.only(numbers), start=start).solve_all(gram, monitor)
        outcomes[numbers] = solved.outcomes
        new = solved.coefficients._replace(problem=numbers[solved.coefficients.problem])
        if len(settled.beta):
            new = Coefficients.joined([settled, new])
            new = new.taken(np.argsort(new.problem, kind="stable"))
        return SolvedAt(C, outcomes, new)

    def variables_of(self, coefficients: Coefficients) -> np.ndarray:
        """Each coefficient's position within its problem."""
        problems, member = self.problems, coefficients.member
        if self.classes is None:
            return member
        own, first = self.data.y[member], problems.first[coefficients.problem]
        return member - problems.starts[own] + (own != first) * problems.counts[first]
