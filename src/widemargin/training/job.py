"""`Job`: the problems of one fit, and how any batch of them is solved."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.model.expansion import AnyKernel
from widemargin.problem.dual import Coefficients, Reason
from widemargin.problem.formulations import Formulation, HardMargin
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.solve import solve
from widemargin.training.calibration import Calibration
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.folds import held_out
from widemargin.training.problems import EVERY_PROBLEM, Problems
from widemargin.training.solved import Solved
from widemargin.training.warm_start import started


@dataclass(frozen=True)
class Job:
    formulation: Formulation
    kernel: AnyKernel
    problems: Problems
    options: Options
    origin: np.ndarray | None = None  # What is taken off a linear model's rows.
    start: Coefficients | None = None  # An earlier solution, sorted by problem.
    calibration: Calibration | None = None

    def solve(
        self, gram: Gram, batch: slice, monitor: Monitor, threads: int, checkpoint: Checkpoint | None = None
    ) -> Solved:
        """Formulate these problems, solve them, and refit their folds if probabilities are wanted."""
        members, examples = self.problems.examples(batch)
        dual = self.formulation.dual(examples)
        if self.start is not None:
            dual = started(dual, self.start, batch, members)
        on_round = None
        if checkpoint is not None:
            dual, on_round = checkpoint.resumed(batch, members, dual)

        fitted = solve(gram, dual, self.options, monitor, threads, on_round)
        _refuse_unsolvable(self.formulation, fitted.outcomes)
        solved = Solved.of(batch, members, dual, fitted)
        if checkpoint is not None:
            checkpoint.record(batch, solved)
        if self.calibration is not None:
            shares = self.calibration.folds.shares[:, members]
            values = held_out(
                self.formulation, gram, examples, fitted, shares, self.options, monitor, threads
            )
            solved = solved._replace(
                held_out=(self.calibration.summary(batch, members, examples, fitted, values),)
            )
        return solved

    def saved(self, batch: slice, checkpoint: Checkpoint | None) -> Solved | None:
        """These problems' solutions, if the checkpoint has all that is needed. It keeps no folds."""
        return checkpoint.solved(batch) if checkpoint and not self.calibration else None

    def solve_all(
        self, gram: Gram, monitor: Monitor, checkpoint: Checkpoint | None = None, among: slice = EVERY_PROBLEM
    ) -> Solved:
        """Threads go across the batches, and those that are left over across a problem's rows."""
        batches = self.problems.batches(gram, self.options, among)
        threads = thread_count(self.options.n_jobs)
        job, at_once = self, 1
        if len(batches) > 1:
            # Each of several problems may keep half of the cache, or its whole matrix if that is less.
            job = replace(self, options=replace(self.options, cache_size=self.options.cache_size / 2))
            whole_matrices = self.options.cache_bytes // (8 * int(self.problems.sizes.max()) ** 2)
            at_once = min(threads, len(batches), max(2, whole_matrices), gram.most_callers)

        def solve_batch(batch: slice) -> Solved:
            solved = job.saved(batch, checkpoint) or job.solve(
                gram, batch, monitor, threads // at_once, checkpoint
            )
            monitor.report_solved(len(solved.outcomes))
            return solved

        if len(batches) == 1:
            return solve_batch(batches[0])
        return Solved.joined(parallel_map(at_once, solve_batch, batches))


def _refuse_unsolvable(formulation: Formulation, outcomes: np.ndarray) -> None:
    worst = outcomes["reason"].max()
    if worst == Reason.UNBOUNDED:
        raise ValueError(
            "The problem has no minimum that float64 can find: this loss needs a positive semi-definite "
            "kernel, and a C that is not huge. Use loss='hinge', or lower C."
        )
    if worst == Reason.NO_MARGIN and isinstance(formulation, HardMargin):
        raise ValueError(
            "The classes are not separable with this kernel, as far as float64 can tell, so there is no hard "
            "margin. Use a finite C or, if the columns differ much in size, scale them."
        )
