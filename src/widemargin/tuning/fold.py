"""One split of the rows, and what a solution on its training rows says of its test rows."""

from dataclasses import dataclass

import numpy as np

from widemargin.gram.given import StoredGram
from widemargin.gram.linear import LinearGram, products
from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.model.multiclass import Pairs, vote, vote_on_values
from widemargin.problem.dual import Coefficients, Reason
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Monitor
from widemargin.training.job import Job
from widemargin.training.problems import Problems
from widemargin.training.solved import Solved


@dataclass
class Fold:
    problems: Problems  # Of the rows `train`.
    classes: np.ndarray  # The position of each of their classes among all the classes, if there are any.
    named_gammas: dict[str, float | None]  # What "scale" and "auto" come to on them.
    train: np.ndarray
    test: np.ndarray
    gram_test: np.ndarray  # The test rows, as the Gram matrix numbers them.


@dataclass
class FoldPredictions:
    """Computed only once a score asks. It reads the solver's own Gram matrix, so it needs no `Model`."""

    fold: Fold
    job: Job
    gram: Gram
    solved: Solved
    monitor: Monitor
    reason: Reason  # The worst among the fits that the answers rest on.

    def values(self) -> np.ndarray:
        """[test row, function], in float64."""
        return self._evaluate(len(self.solved.outcomes))[1]

    def winners(self) -> np.ndarray:
        """Each test row's class, as a position in the fold's `classes`."""
        return self._evaluate(0)[0]

    def _evaluate(self, functions: int) -> tuple[np.ndarray, np.ndarray]:
        """The winners, and the values of at least the first `functions` decision functions."""
        coefficients, biases = self.job.functions(self.solved.outcomes, self.solved.coefficients)
        if not (weights := dict(self.solved.weights)):
            return self._expanded(coefficients, biases, functions)
        assert isinstance(self.gram, LinearGram)
        values = np.tile(biases, (len(self.fold.test), 1))
        if len(weights) < len(biases):
            without_w = coefficients.taken(~np.isin(coefficients.problem, list(weights)))
            values = self._expanded(without_w, biases, len(biases))[1]
        X, margins = self.gram.X[self.fold.gram_test], self.job.formulation.margins(self.solved.outcomes)
        for p, w in weights.items():
            values[:, p] += products(X, w)[:, 0] / margins[p]
        return vote_on_values(values, max(2, len(self.fold.classes))), values

    def _expanded(
        self, coefficients: Coefficients, biases: np.ndarray, functions: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same from β."""
        problem, member, beta, _ = coefficients
        rows = self.job.problems.rows
        tests, inverse = np.unique(self.fold.gram_test, return_inverse=True)
        threads = thread_count(self.job.options.n_jobs)
        if len(biases) == 1:
            values = self.gram.matvec(tests, rows[member], beta, DOUBLE, threads)[inverse] + biases
            return (values <= 0).astype(np.intp), values[:, None]
        is_support = np.bincount(member, minlength=len(rows)) > 0
        support = rows[is_support]
        offsets = np.searchsorted(problem, np.arange(len(biases) + 1))
        pairs = Pairs(offsets, (np.cumsum(is_support) - 1)[member], beta, biases, np.zeros(len(biases)))
        if (gram := self.gram.tiled()) is None:
            gram = StoredGram(self.gram.block(support, tests))
            tests, support = np.arange(len(tests)), np.arange(len(support))
        winners, values = vote(gram, tests, support, pairs, len(self.fold.classes), functions, threads)
        return winners[inverse], values[inverse]
