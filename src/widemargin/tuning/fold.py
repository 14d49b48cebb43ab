"""One split of the rows, and its fit at each C, started from the last."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.problem.dual import Coefficients, Reason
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
        named_gammas: dict[str, float | None],
        classes: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
    ) -> None:
        self.data = data
        self.train, self.test = train, test
        self.classes = classes
        self.problems = Problems(data, classes is not None, class_weights)
        self.gram_test = test  # The test rows, as the Gram matrix numbers them.
        self.named_gammas = named_gammas  # What "scale" and "auto" come to here.

    def renumber(self, numbers: np.ndarray) -> None:
        """Suit a Gram matrix in which the caller's row r is row numbers[r]."""
        self.problems.data = copy(self.data)
        self.problems.data.rows = numbers[self.data.rows]
        self.gram_test = numbers[self.test]

    def solve(self, job: Job, C: float, gram: Gram, last: SolvedAt | None, monitor: Monitor) -> SolvedAt:
        """Solve from `last`, which differs only in C. A problem with no α at its bound keeps its solution."""
        if last is None or np.inf in (C, last.C):
            solved = job.solve_all(gram, monitor)
            return SolvedAt(C, solved.outcomes, solved.coefficients)
        old = last.coefficients
        outcomes = last.outcomes.copy()
        ratio = C / last.C
        needs_solving = outcomes["reason"] != Reason.OPTIMAL
        is_free = abs(old.beta) < old.bound * min(1, ratio)  # Never so with a loss that has no bound.
        needs_solving[old.problem[~is_free]] = True
        outcomes["steps"] = 0
        kept = old.taken(~needs_solving[old.problem])
        kept = kept._replace(bound=kept.bound * ratio)
        if not needs_solving.any():
            return SolvedAt(C, outcomes, kept, is_unchanged=True)

        numbers = np.flatnonzero(needs_solving)
        start = old.taken(needs_solving[old.problem])
        start = start._replace(problem=np.searchsorted(numbers, start.problem))
        solved = replace(job, problems=self.problems.only(numbers), start=start).solve_all(gram, monitor)
        outcomes[numbers] = solved.outcomes
        new = solved.coefficients._replace(problem=numbers[solved.coefficients.problem])
        if len(kept.beta):
            new = Coefficients.joined([kept, new])
            new = new.taken(np.argsort(new.problem, kind="stable"))
        return SolvedAt(C, outcomes, new)

    def variables_of(self, coefficients: Coefficients) -> np.ndarray:
        """Each coefficient's position within its problem."""
        member = coefficients.member
        if self.classes is None:
            return member
        own_class = self.data.y[member]
        first_class = self.problems.first[coefficients.problem]
        within_class = member - self.problems.starts[own_class]
        return within_class + (own_class != first_class) * self.problems.counts[first_class]
