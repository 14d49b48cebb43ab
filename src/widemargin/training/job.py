"""`Job`: the problems of one fit, and the steps that both `train` and each point of a search take.

They are `check`, `in_units`, `solve_all` and `functions`.
"""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.kernels import Linear
from widemargin.model.expansion import AnyKernel
from widemargin.problem.dual import Coefficients, Reason
from widemargin.problem.formulations import LEAST_SPREAD, Formulation, HardMargin, OneClass, SoftMargin
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.solve import solve
from widemargin.training.calibration import Calibration
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.class_blocks import ClassBlocks
from widemargin.training.data import TrainingSet
from widemargin.training.folds import fitted_values, held_out
from widemargin.training.problems import EVERY_PROBLEM, Problems
from widemargin.training.solved import Solved
from widemargin.training.warm_start import started

VARIANCE_SAMPLE = 24  # Rows.


@dataclass(frozen=True)
class Job:
    formulation: Formulation
    kernel: AnyKernel
    problems: Problems
    options: Options
    origin: np.ndarray | None = None  # What is taken off a linear model's rows.
    start: Coefficients | None = None  # An earlier solution, sorted by problem.
    calibration: Calibration | None = None

    def check(self) -> None:
        """Refuse what plainly has no solution, before any kernel value is computed."""
        self.formulation.check(np.add.reduceat(self.problems.weights, self.problems.starts))
        if isinstance(self.formulation, HardMargin):
            _refuse_contradiction(self.problems.data)

    def in_units(self, gram: Gram) -> "Job":
        """With `tol` tightened for a solution that is small, so that a fit is as good in any unit."""
        formulation = self.formulation
        data = self.problems.data
        unit = formulation.unit(data.y, data.weights)
        if isinstance(formulation, OneClass):  # It has no targets, so its values follow the kernel's.
            unit = min(unit, formulation.nu * data.weights.sum() * _feature_variance(gram, data) or 1.0)
        if unit == 1:
            return self
        return replace(self, options=replace(self.options, tol=self.options.tol * unit))

    def solve(
        self, blocks: ClassBlocks, batch: slice, monitor: Monitor, threads: int, checkpoint: Checkpoint | None
    ) -> Solved:
        """Formulate these problems, solve them, and refit their folds if probabilities are wanted."""
        members, examples = self.problems.examples(batch)
        gram = blocks.gram
        if blocks.bytes_for(batch) and not monitor.is_late():
            gram, examples = blocks.stored(batch, examples, threads)
        dual = self.formulation.dual(examples)
        if start := (checkpoint and checkpoint.start(batch)) or self.start:
            dual = started(dual, start, batch, members)
        on_round = None
        if checkpoint is not None:
            dual, on_round = checkpoint.resumed(batch, members, dual)

        fitted = solve(gram, dual, self.options, monitor, threads, on_round)
        _refuse_unsolvable(self.formulation, fitted.outcomes)
        solved = Solved.of(batch, members, dual, fitted)
        if checkpoint is not None:
            checkpoint.record(batch, solved)
        if self.calibration is None:
            return solved
        shares = self.calibration.folds.shares[:, members]
        values = held_out(self.formulation, gram, examples, fitted, shares, self.options, monitor, threads)
        own_values = fitted_values(self.formulation, examples, fitted)
        summary = self.calibration.summary(batch, members, examples, own_values, values)
        return solved._replace(calibrations=(summary,))

    def saved(self, batch: slice, checkpoint: Checkpoint | None) -> Solved | None:
        """These problems' solutions, if the checkpoint has all that is needed. It keeps no folds or w."""
        needs_more = self.calibration or isinstance(self.kernel, Linear)
        return checkpoint.solved(batch) if checkpoint and not needs_more else None

    def solve_all(
        self, gram: Gram, monitor: Monitor, checkpoint: Checkpoint | None = None, among: slice = EVERY_PROBLEM
    ) -> Solved:
        """Threads go across the batches, and those that are left over across a problem's rows."""
        batches = self.problems.batches(gram, self.options, among)
        threads = thread_count(self.options.n_jobs)
        # Each of several problems may keep half of the cache, or its whole matrix if that is less.
        cache_size = self.options.cache_size / min(2, len(batches))
        job = replace(self, options=replace(self.options, cache_size=cache_size))
        blocks = ClassBlocks(gram, self.problems, job.options)
        batch_bytes = max(8 * int(self.problems.sizes.max()) ** 2, *map(blocks.bytes_for, batches))
        at_once = min(
            threads, len(batches), max(2, self.options.cache_bytes // batch_bytes), gram.most_callers
        )

        def solve_batch(batch: slice) -> Solved:
            saved = job.saved(batch, checkpoint)
            solved = saved or job.solve(blocks, batch, monitor, threads // at_once, checkpoint)
            monitor.report_solved(len(solved.outcomes))
            return solved

        if len(batches) == 1:
            return solve_batch(batches[0])
        return Solved.joined(parallel_map(at_once, solve_batch, batches))

    def solve_again(self, gram: Gram, monitor: Monitor, last: Solved, C: float) -> Solved:
        """`solve_all` from `last`, which had another C. If that is still optimal, it is itself returned.

        A problem keeps its solution if no α is at its bound, with either C. That needs a loss with bounds.
        """
        old = last.coefficients
        is_free = abs(old.beta) < np.minimum(old.bound, C * self.problems.weights[old.member])
        needs_solving = last.outcomes["reason"] != Reason.OPTIMAL
        needs_solving[old.problem[~is_free]] = True
        if not needs_solving.any():
            return last
        if needs_solving.all():
            return replace(self, start=old).solve_all(gram, monitor)
        numbers = np.flatnonzero(needs_solving)
        start = old.taken(needs_solving[old.problem])
        start = start._replace(problem=np.searchsorted(numbers, start.problem))
        solved = replace(self, problems=self.problems.only(numbers), start=start).solve_all(gram, monitor)
        outcomes = last.outcomes.copy()
        outcomes["steps"] = 0
        outcomes[numbers] = solved.outcomes
        new = solved.coefficients._replace(problem=numbers[solved.coefficients.problem])
        both = Coefficients.joined([old.taken(~needs_solving[old.problem]), new])
        weights = [(p, w) for p, w in last.weights if not needs_solving[p]]
        weights += [(int(numbers[p]), w) for p, w in solved.weights]
        return Solved(outcomes, both.taken(np.argsort(both.problem, kind="stable")), weights=tuple(weights))

    def functions(self, outcomes: np.ndarray, coefficients: Coefficients) -> tuple[Coefficients, np.ndarray]:
        """The coefficients and the bias of each problem's decision function, whose margins are at ±1."""
        problem, member, beta, bound = coefficients
        margins = self.formulation.margins(outcomes)[problem]
        biases = self.formulation.biases(outcomes, self.options.tol)
        return Coefficients(problem, member, beta / margins, bound / margins), biases


def _feature_variance(gram: Gram, data: TrainingSet) -> float:
    """The median of ½‖φ(x) − φ(z)‖² over a few rows, or 0 if rounding hides it."""
    gram, rows = gram.restricted(data.sample(VARIANCE_SAMPLE))
    K = gram.block(rows, rows)
    halves = np.sort((K.diagonal()[:, None] + K.diagonal()) / 2 - K, axis=None)
    halves = halves[halves > LEAST_SPREAD * abs(K).max()]
    return float(halves[len(halves) // 2]) if len(halves) else 0.0


def _refuse_contradiction(data: TrainingSet) -> None:
    """The commonest obstacle to a hard margin, which a solver may take long to find among noisy rows."""
    equal = data.equal_rows()
    if len(starts := equal.offsets[:-1][np.diff(equal.offsets) > 1]):
        first, second = sorted(equal.order[starts[0] :][:2])
        raise ValueError(
            f"The classes are not separable, so there is no hard margin: rows {first} and {second} are equal "
            "but of different classes. Use a finite C."
        )


def _refuse_unsolvable(formulation: Formulation, outcomes: np.ndarray) -> None:
    worst = outcomes["reason"].max()
    if worst == Reason.UNBOUNDED:
        raise ValueError(
            "The problem has no minimum that float64 can find: this loss needs a positive semi-definite "
            f"kernel, and a C that is not huge. Use loss={SoftMargin.loss!r}, or lower C."
        )
    if worst == Reason.NO_MARGIN and isinstance(formulation, HardMargin):
        raise ValueError(
            "The classes are not separable with this kernel, as far as float64 can tell, so there is no hard "
            "margin. Use a finite C or, if the columns differ much in size, scale them."
        )
