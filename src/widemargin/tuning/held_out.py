"""What a fold's solution says of its test rows, through the solver's own Gram matrix and with no `Model`."""

from dataclasses import dataclass

import numpy as np

from widemargin.gram.given import StoredGram
from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.gram.tiled import TileGram
from widemargin.model.multiclass import Pairs, vote
from widemargin.problem.dual import Reason
from widemargin.problem.formulations import Formulation
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.tuning.fold import Fold, SolvedAt


@dataclass
class HeldOut:
    """Nothing is computed until a score asks for it."""

    fold: Fold
    formulation: Formulation
    gram: Gram
    solved: SolvedAt
    options: Options
    monitor: Monitor
    reason: Reason = Reason.OPTIMAL  # The worst among the fits that the answers rest on.

    def values(self) -> np.ndarray:
        """[test row, function], in float64."""
        return self._evaluate(len(self.solved.outcomes))[1]

    def winners(self) -> np.ndarray:
        """Each test row's class, as a position in the fold's `classes`."""
        return self._evaluate(0)[0]

    def _evaluate(self, functions: int) -> tuple[np.ndarray, np.ndarray]:
        """The winners, and the values of the first `functions` decision functions."""
        outcomes, coefficients = self.solved.outcomes, self.solved.coefficients
        rows = self.fold.problems.data.rows
        biases = self.formulation.biases(outcomes, self.options.tol)
        beta = coefficients.beta / self.formulation.margins(outcomes)[coefficients.problem]
        tests, inverse = np.unique(self.fold.gram_test, return_inverse=True)
        threads = thread_count(self.options.n_jobs)
        gram = self.gram
        if len(outcomes) == 1:
            values = gram.matvec(tests, rows[coefficients.member], beta, DOUBLE, threads)[inverse] + biases
            return (values <= 0).astype(np.intp), values[:, None]
        is_support = np.bincount(coefficients.member, minlength=len(rows)) > 0
        support = rows[is_support]
        offsets = np.searchsorted(coefficients.problem, np.arange(len(biases) + 1))
        places = (np.cumsum(is_support) - 1)[coefficients.member]
        pairs = Pairs(offsets, places, beta, biases, np.zeros(len(biases)))
        if not isinstance(gram, TileGram):
            gram = StoredGram(gram.block(support, tests))
            tests, support = np.arange(len(tests)), np.arange(len(support))
        winners, values = vote(
            gram, tests, support, pairs, len(self.fold.problems.counts), functions, threads
        )
        return winners[inverse], values[inverse]
