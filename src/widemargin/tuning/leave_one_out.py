"""Exact leave-one-out, which refits a problem only where the row's absence can change the answer.

Without a row, the solution stays feasible if the row's β is zero, or if its duplicates can take it on. It is
then still optimal, and a free variable holds the bias in place. And since leaving a row out can only raise
its own loss, a row that is on the wrong side stays there.
"""

from typing import NamedTuple

import numpy as np

from widemargin.model.multiclass import vote_on_values
from widemargin.problem.dual import Reason
from widemargin.problem.formulations import Examples
from widemargin.problem.losses import HINGE
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.solve import SMALL_WORK, solve
from widemargin.training.problems import BATCH_VARIABLES, spans
from widemargin.tuning.fold import FoldPredictions


class Refits(NamedTuple):
    """Copies of one problem, in each of which one variable has less weight."""

    problem: int
    examples: Examples
    beta: np.ndarray  # With all the rows.
    tests: np.ndarray
    variables: np.ndarray
    weights: np.ndarray


class LeftOut(FoldPredictions):
    """The test rows are all the rows, and each is predicted by the model of the others."""

    def values(self) -> np.ndarray:
        return self._left_out(signs_suffice=False)

    def winners(self) -> np.ndarray:
        return vote_on_values(self._left_out(signs_suffice=True), len(self.fold.classes))

    def _left_out(self, signs_suffice: bool) -> np.ndarray:
        values = super().values()
        batches = [each for p, own in enumerate(values.T) for each in self._needed(p, own, signs_suffice)]
        refitted = parallel_map(thread_count(self.job.options.n_jobs), self._refit, batches)
        for refits, new in zip(batches, refitted, strict=True):
            values[refits.tests, refits.problem] = new
        return values

    def _needed(self, p: int, values: np.ndarray, signs_suffice: bool) -> list[Refits]:
        """The refits of problem p. A class's only row needs none: its value is set against the class here."""
        data = self.job.problems.data
        formulation = self.job.formulation
        members, examples = self.job.problems.examples(slice(p, p + 1))
        own = self.solved.coefficients.of(slice(p, p + 1))
        beta = np.bincount(np.searchsorted(members, own.member), own.beta, len(members))
        duplicates = np.diff(data.duplicates.offsets)[members]
        tests = data.duplicates.order[spans(data.duplicates.offsets[members], duplicates)]
        t = np.repeat(np.arange(len(members)), duplicates)  # Each test row's variable.
        remaining = examples.weights[t] * (1 - data.row_weights[tests] / data.weights[members[t]])
        is_smooth = formulation.dual(examples).parameters.loss != HINGE
        C = 0.0 if is_smooth else getattr(formulation, "C", np.inf)  # The hard margin has no bound.
        with np.errstate(invalid="ignore"):
            is_needed = (beta[t] != 0) & ~(abs(beta[t]) < C * remaining)
        if C > 0 and not ((beta != 0) & (abs(beta) < C * examples.weights)).any():
            is_needed[:] = True  # No variable is free, so the bias may move.
        if formulation.is_classification:
            y = examples.y[t]
            is_alone = np.where(y > 0, (y > 0).sum(), (y < 0).sum()) == 1
            values[tests[is_alone]] = -y[is_alone]
            is_needed &= ~is_alone & ~(signs_suffice & (y * values[tests] < 0))
        needed = np.flatnonzero(is_needed)
        step = 1 + int(min(BATCH_VARIABLES / len(beta), SMALL_WORK / (len(beta) ** 2 * self.gram.cost)))
        parts = (needed[start : start + step] for start in range(0, len(needed), step))
        return [Refits(p, examples, beta, tests[part], t[part], remaining[part]) for part in parts]

    def _refit(self, refits: Refits) -> np.ndarray:
        """f at each left-out row."""
        one = refits.examples
        count = len(refits.tests)
        offsets = len(one.rows) * np.arange(count + 1)
        rows, y, weights = (np.tile(array, count) for array in (one.rows, one.y, one.weights))
        weights[offsets[:-1] + refits.variables] = refits.weights
        if self.monitor.is_late():
            self.reason = Reason.MAX_TIME
            return np.zeros(count)
        formulation = self.job.formulation
        dual = formulation.dual(Examples(rows, y, weights, offsets)).started_from(np.tile(refits.beta, count))
        beta, residual, outcomes, *_ = solve(self.gram, dual, self.job.options, self.monitor)
        if worst := Reason(outcomes["reason"].max()):
            self.reason = max(self.reason, worst)
        if self.gram.has_factor:  # Its residuals are exact, and have digits that β may lack.
            sums = (dual.target - residual)[offsets[:-1] + refits.variables]
        else:
            sums = (self.gram.block(one.rows[refits.variables], one.rows) * beta.reshape(count, -1)).sum(
                axis=1
            )
        biases = formulation.biases(outcomes, self.job.options.tol)
        return sums / formulation.margins(outcomes) + biases
