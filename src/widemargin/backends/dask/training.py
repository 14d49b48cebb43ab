"""`ClusterSet`: a training set whose rows stay on the workers, and its fit."""

from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from widemargin.training.assembly import Fit, Solved, assemble
from widemargin.training.calibration import Calibration
from widemargin.training.checkpoint import NOTHING, Checkpoint, identity
from widemargin.backends.dask.apart import COPIES, Pairs, Run, calendar_deadline, each_result, runs
from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.shard import Problem
from widemargin.backends.dask.state import ClusterState
from widemargin.backends.dask.together import Answer, Together
from widemargin.gram.duplicates import find_copies
from widemargin.problem.dual import COST, OUTCOME, STOPPED_SHORT, Coefficients, Dual, Fitted, Solution, beta_of
from widemargin.problem.formulations import Formulation, HardMargin, OneClass
from widemargin.kernels import Kernel, Linear
from widemargin.model.expansion import AnyKernel, Model
from widemargin.training.problems import Problems, TrainingSet
from widemargin.runtime.caching import cached_property
from widemargin.solvers.control import Options, Monitor
from widemargin.solvers.primal import Primal
from widemargin.solvers.solve import FAR_TARGET, far_level
from widemargin.training.train import RemoteSet, near_origin, refuse_contradiction, refuse_unsolvable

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
        with job.checkpoint or nullcontext(), Monitor(options, len(job.outcomes)) as monitor:
            if job.suits_tasks():
                job.solve_apart(monitor)
            else:
                job.solve_together(monitor)
        fit = job.fit()
        return fit, job.calibration and job.calibration.odds(fit.model)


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
        self.outcomes = np.zeros(len(problems.sizes), OUTCOME)
        self.found: list[Solved] = []
        self.calibration = None
        if seed is not None:
            self.calibration = Calibration(formulation, self._merged.data, options, class_weights, seed)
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

    def _is_solved(self, some: slice, monitor: Monitor) -> bool:
        if solved := self.checkpoint and self.seed is None and self.checkpoint.solved(some):
            self.outcomes[some] = solved[0]
            self.found.append(Solved(*solved))
            monitor.report_solved(len(solved[0]))
        return bool(solved)

    def _start(self, some: slice) -> Coefficients:
        if self.checkpoint and len((saved := self.checkpoint.start(some)).beta):
            return saved
        return self.start.taken((self.start.problem >= some.start) & (self.start.problem < some.stop))

    def _record(self, some: slice, solved: Solved, monitor: Monitor) -> None:
        refuse_unsolvable(self.formulation, solved.outcomes)
        self.outcomes[some] = solved.outcomes
        self.found.append(solved)
        if self.checkpoint:
            self.checkpoint.record(some, solved.outcomes, solved.latest or solved.coefficients)
        monitor.report_solved(len(solved.outcomes))

    def solve_apart(self, monitor: Monitor) -> None:
        X, everything = self.data.X, runs(self.problems.sizes, sum(self.threads))
        unsolved = [Run(some, self._start(some)) for some in everything if not self._is_solved(some, monitor)]
        pairs = Pairs(self.formulation, self.kernel, self.origin, self.options, self.class_weights, self.seed)
        whole = X.submit(TrainingSet, X.whole(), self.data.row_labels, self.data.row_weights)
        for run, (solved, parts) in each_result(X, pairs.solve, unsolved, whole, calendar_deadline(monitor)):
            self._record(run.some, solved, monitor)
            if self.calibration:
                self.calibration.parts += parts

    def solve_together(self, monitor: Monitor) -> None:
        monitor.share_time(self.options.max_time)
        with Together(self.data, self.kernel, self.origin, self.options) as together:
            for p in range(len(self.outcomes)):
                if not self._is_solved(slice(p, p + 1), monitor):
                    self._solve_one(together, p, monitor)

    def _solve_one(self, together: Together, p: int, monitor: Monitor) -> None:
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
        answer = together.solve(problem, beta, monitor, known, on_round, keeps_snapshot=self.seed is not None)
        coefficients = answer.coefficients._replace(problem=answer.coefficients.problem + p)
        solved = Solved(answer.outcomes, coefficients)
        if answer.snapshot is not None:
            members, examples = self._merged.examples(some)
            dual = self.formulation.dual(examples._replace(y=examples.y - problem.level))
            fitted = self._fitted(dual, answer)
            solved = Solved.of(some, examples.rows, dual, fitted)
        for side in "plus_level", "minus_level":
            solved.outcomes[side] += problem.level
        self._record(some, solved, monitor)
        if self.calibration:
            refit = partial(self._refit, together, problem, members, dual, answer, monitor)
            self.calibration(some, members, examples, dual, fitted, refit)
            self.outcomes[some] = fitted.outcomes  # A fold that runs out of time says so there.

    @cached_property
    def _merged(self) -> Problems:
        return Problems(self.data.merged(), self.formulation.is_classification, self.class_weights)

    def _fitted(self, dual: Dual, answer: Answer) -> Fitted:
        """The workers' answer, on vectors with a number for each distinct row."""
        assert answer.snapshot is not None
        groups, found = self._merged.data.copies.groups(self.data.X.shape[0]), answer.coefficients
        beta = np.bincount(groups[found.member], found.beta, len(self._merged.data.rows))[groups[dual.rows]]
        beta, gradient = beta.astype(float), answer.snapshot.gradient[dual.rows]
        if answer.outcomes["reason"][0] not in STOPPED_SHORT:
            return Fitted(beta, gradient, answer.outcomes, beta)
        return Primal(dual).best(Solution(dual.clipped_to(beta).multipliers, gradient, answer.outcomes), None)

    def _refit(
        self,
        together: Together,
        problem: Problem,
        members: np.ndarray,
        dual: Dual,
        full: Answer,
        monitor: Monitor,
        rest: Dual,
    ) -> Fitted:
        """The workers solve a fold of `dual`."""
        data, count = self._merged.data, self.data.X.shape[0]
        beta, kept = np.zeros(count), np.ones(len(data.rows))
        beta[dual.rows] = beta_of(rest.multipliers)
        kept[members] = rest.multipliers[:, :, COST].sum(axis=1) / dual.multipliers[:, :, COST].sum(axis=1)
        kept, looseness = kept[data.copies.groups(count)], rest.tolerance_scale / dual.tolerance_scale
        return self._fitted(
            rest, together.solve(problem, beta, monitor, full.snapshot, None, kept, looseness, True)
        )

    def fit(self) -> Fit:
        """Fetch the support vectors with their copies, and lay the model out as a local fit would."""
        data, solved, hashes = self.data, Solved.joined(self.found), self.data.X.survey.hashes
        members = np.concatenate([found.member for found in solved[1:] if found])
        wanted = np.sort(np.append(hashes[members], hashes[0]))
        is_needed = (wanted.take(np.searchsorted(wanted, hashes), mode="clip") == hashes)[data.rows]
        classes = data.y if self.formulation.is_classification else data.y[:1]
        is_needed[np.unique(classes, return_index=True)[1]] = True  # Even a class that has no support vector.
        rows = data.rows[is_needed]
        local, groups = (
            TrainingSet(data.X[rows], data.row_labels[rows], data.row_weights[rows]),
            np.empty(len(hashes), np.intp),
        )
        groups[rows] = local.copies.groups(len(rows))
        solved = solved.renumbered(0, groups)._replace(outcomes=self.outcomes)
        problems = Problems(local, self.formulation.is_classification, self.class_weights)
        fit = assemble(self.formulation, self.kernel, problems, solved, self.options.tol, self.origin)
        latest = fit.latest and (fit.latest[0], rows[fit.latest[1]])
        return fit._replace(support=rows[fit.support], latest=latest)
