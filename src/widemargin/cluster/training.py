"""`ClusterSet`: a training set whose rows stay on the workers, and its fit."""

from contextlib import nullcontext
from copy import copy
from typing import Any

import numpy as np

from widemargin.assembly import Fit, assemble
from widemargin.calibration import calibrator
from widemargin.checkpoint import NOTHING, Checkpoint, identity
from widemargin.cluster.apart import COPIES, Pairs, Run, calendar_deadline, each_result, runs
from widemargin.cluster.partitions import Partitions
from widemargin.cluster.shard import Problem
from widemargin.cluster.state import ClusterState
from widemargin.cluster.together import Answer, Together
from widemargin.copies import find_copies
from widemargin.dual import COST, OUTCOME, Coefficients, Dual, Solution, beta_of
from widemargin.formulations import Formulation, HardMargin, OneClass
from widemargin.kernels import Kernel, Linear
from widemargin.model import AnyKernel, Model
from widemargin.problems import Problems, TrainingSet
from widemargin.runtime.caching import cached_property
from widemargin.solvers.control import Options, Watch
from widemargin.solvers.solve import FAR_TARGET, far_level
from widemargin.training import RemoteSet, near_origin, refuse_contradiction, refuse_unsolvable

LEAST_ROWS_FOR_A_WORKER = 10_000  # In a problem that all solve together. With fewer, they mostly wait.


class ClusterSet(RemoteSet):
    """It holds a few numbers for each row. The workers merge the copies, so `rows` lists them all."""

    def __init__(self, X: Partitions, y: np.ndarray, weights: np.ndarray) -> None:
        self.X, self.survey, self.row_labels, self.row_weights = X, X.survey, y, weights
        self.rows = np.flatnonzero(weights > 0)
        self.y, self.weights = (
            (y, weights) if len(self.rows) == len(y) else (y[self.rows], weights[self.rows])
        )

    def merged(self) -> TrainingSet:
        """The same, with the distinct rows that one process would have."""
        data = copy(self)
        data.copies = find_copies(self.survey, self.row_labels, self.rows)
        data.rows, data.weights = data.copies.earliest(), data.copies.totals(self.row_weights)
        data.y = self.row_labels[data.rows]
        return data

    def start_from(self, model: Model, support: np.ndarray) -> Coefficients:
        """A support vector's β goes to the row that now has its number."""
        function, vector, beta = model.entries()
        start = Coefficients(function, support[vector].astype(np.intp), beta, np.nan * beta)
        start = start.taken(start.member < len(self.row_weights))
        return start.taken(self.row_weights[start.member] > 0)

    def train(
        self,
        formulation: Formulation,
        kernel: AnyKernel,
        options: Options,
        class_weights: np.ndarray | None,
        start: Any,
        seed: int | None = None,
    ) -> tuple[Fit, Any]:
        assert isinstance(kernel, Kernel)
        job = Job(self, formulation, kernel, options, class_weights, start or NOTHING, seed)
        with job.checkpoint or nullcontext(), Watch(options, len(job.outcomes)) as watch:
            if job.suits_tasks():
                job.solve_apart(watch)
            else:
                job.solve_together(watch)
        return job.fit(), job.sigmoids


class Job:
    """One fit. Its coefficients go by the caller's rows."""

    def __init__(
        self,
        data: ClusterSet,
        formulation: Formulation,
        kernel: Kernel,
        options: Options,
        class_weights: np.ndarray | None,
        start: Coefficients,
        seed: int | None,
    ) -> None:
        self.data, self.formulation, self.kernel, self.options = data, formulation, kernel, options
        self.class_weights, self.start, self.seed = class_weights, start, seed
        self.problems = problems = Problems(data, formulation.is_classification)
        if formulation.is_classification:
            self.factors = np.ones(len(problems.counts)) if class_weights is None else class_weights
            formulation.check(np.bincount(data.y, data.weights) * self.factors)
        if isinstance(formulation, HardMargin):
            refuse_contradiction(data.merged())
        can_move = isinstance(kernel, Linear) and not (isinstance(formulation, OneClass) or data.X.is_sparse)
        self.origin = near_origin(data) if can_move else None
        self.outcomes, self.sigmoids = (
            np.zeros(len(problems.sizes), OUTCOME),
            np.empty((len(problems.sizes), 2)),
        )
        self.found: list[Coefficients] = []
        self.checkpoint = None
        if options.checkpoint is not None:
            own = identity(formulation, kernel, data, class_weights)
            self.checkpoint = Checkpoint(options, own, len(problems.sizes), data.X.shape[0])

    @cached_property
    def threads(self) -> list[int]:
        return list(self.data.X.client.nthreads().values()) or [1]

    def suits_tasks(self) -> bool:
        """Whether the class pairs are many or small, and every worker can hold all the rows."""
        sizes = self.problems.sizes
        is_small = sizes.max() < LEAST_ROWS_FOR_A_WORKER * min(len(self.threads), len(sizes))
        is_even = (sizes**2.0).sum() >= 2 * sum(self.threads) * sizes.max() ** 2.0
        return bool(len(sizes) > 1 and (is_small or is_even) and self.data.X.fits_each_worker(COPIES))

    def _is_solved(self, some: slice, watch: Watch) -> bool:
        if solved := self.checkpoint and self.seed is None and self.checkpoint.solved(some):
            self.outcomes[some] = solved[0]
            self.found.append(solved[1])
            watch.report_solved(len(solved[0]))
        return bool(solved)

    def _start(self, some: slice) -> Coefficients:
        if self.checkpoint and len((saved := self.checkpoint.start(some)).beta):
            return saved
        return self.start.taken((self.start.problem >= some.start) & (self.start.problem < some.stop))

    def _record(self, some: slice, outcomes: np.ndarray, coefficients: Coefficients, watch: Watch) -> None:
        refuse_unsolvable(self.formulation, outcomes)
        self.outcomes[some] = outcomes
        self.found.append(coefficients)
        if self.checkpoint:
            self.checkpoint.record(some, outcomes, coefficients)
        watch.report_solved(len(outcomes))

    def solve_apart(self, watch: Watch) -> None:
        X, everything = self.data.X, runs(self.problems.sizes, sum(self.threads))
        unsolved = [Run(some, self._start(some)) for some in everything if not self._is_solved(some, watch)]
        pairs = Pairs(self.formulation, self.kernel, self.origin, self.options, self.class_weights, self.seed)
        whole = X.submit(TrainingSet, X.whole(), self.data.row_labels, self.data.row_weights)
        for run, result in each_result(X, pairs.solve, unsolved, whole, calendar_deadline(watch)):
            outcomes, coefficients, self.sigmoids[run.some] = result
            self._record(run.some, outcomes, coefficients, watch)

    def solve_together(self, watch: Watch) -> None:
        watch.share_time(self.options.max_time)
        with Together(self.data, self.kernel, self.origin, self.options) as together:
            for p in range(len(self.outcomes)):
                if not self._is_solved(slice(p, p + 1), watch):
                    self._solve_one(together, p, watch)

    def _solve_one(self, together: Together, p: int, watch: Watch) -> None:
        some, problem, checkpoint = slice(p, p + 1), Problem(self.formulation), self.checkpoint
        if self.formulation.is_classification:
            pair = [int(self.problems.first[p]), int(self.problems.second[p])]
            problem = Problem(self.formulation, (pair[0], pair[1]), tuple(self.factors[pair]))
        elif abs(self.data.y).max() > FAR_TARGET:
            problem = Problem(self.formulation, level=far_level(self.data.merged().y))
        start, beta = self._start(some), np.zeros(self.data.X.shape[0])
        beta[start.member] = start.beta

        def on_round(state: ClusterState, is_last: bool) -> None:
            if checkpoint:
                checkpoint.offer(p, state.snapshot, is_last)

        known = checkpoint.snapshots.get(p) if checkpoint else None
        answer = together.solve(problem, beta, watch, known, on_round, keeps_snapshot=self.seed is not None)
        for side in "plus_level", "minus_level":
            answer.outcomes[side] += problem.level
        coefficients = answer.coefficients._replace(problem=answer.coefficients.problem + p)
        self._record(some, answer.outcomes, coefficients, watch)
        if self.seed is not None:
            self._calibrate(together, problem, some, answer, watch)

    @cached_property
    def _merged(self) -> Problems:
        return Problems(self.data.merged(), True, self.class_weights)

    def _calibrate(
        self, together: Together, problem: Problem, some: slice, full: Answer, watch: Watch
    ) -> None:
        """The workers refit each fold. The rest is the local code, on vectors with a number a row."""
        assert self.seed is not None
        members, examples = self._merged.examples(some)
        dual, rows, count = self.formulation.dual(examples), examples.rows, self.data.X.shape[0]

        def as_solution(dual: Dual, answer: Answer) -> Solution:
            assert answer.snapshot is not None
            beta = np.bincount(answer.coefficients.member, answer.coefficients.beta, count)[rows]
            return Solution(
                dual.clipped_to(beta).multipliers, answer.snapshot.gradient[rows], answer.outcomes
            )

        def refit(rest: Dual) -> Solution:
            beta, is_held = np.zeros(count), np.zeros(count, bool)
            copies = self._merged.data.copies.groups(count)
            beta[rows] = beta_of(rest.multipliers)
            is_held[np.isin(copies, members[~rest.multipliers[:, :, COST].any(axis=1)])] = True
            looseness = rest.tolerance_scale / dual.tolerance_scale
            answer = together.solve(problem, beta, watch, full.snapshot, None, is_held, looseness, True)
            return as_solution(rest, answer)

        calibrate = calibrator(self.formulation, self._merged.data, self.options, self.seed, self.sigmoids)
        calibrate(some, members, examples, dual, as_solution(dual, full), refit)
        self.outcomes[some] = full.outcomes  # A fold that runs out of time says so there.

    def fit(self) -> Fit:
        """Fetch the support vectors with their copies, and lay the model out as a local fit would."""
        data, found, hashes = self.data, Coefficients.joined(self.found), self.data.X.survey.hashes
        wanted = np.sort(np.append(hashes[found.member], hashes[0]))
        is_needed = (wanted.take(np.searchsorted(wanted, hashes), mode="clip") == hashes)[data.rows]
        classes = data.y if self.formulation.is_classification else data.y[:1]
        is_needed[np.unique(classes, return_index=True)[1]] = True  # Even a class that has no support vector.
        rows = data.rows[is_needed]
        local = TrainingSet(data.X[rows], data.row_labels[rows], data.row_weights[rows])
        found = found._replace(member=local.copies.groups(len(rows))[np.searchsorted(rows, found.member)])
        problems = Problems(local, self.formulation.is_classification, self.class_weights)
        fit = assemble(self.formulation, self.kernel, problems, self.outcomes, found)
        if self.origin is not None:
            fit.model.biases[:] -= fit.model.primal_weights() @ self.origin
        return fit._replace(support=rows[fit.support])
