"""From rows and labels to a fitted `Model`, with no scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.training.assembly import (
    Fit,
    Solved,
    assemble,
)
from widemargin.training.checkpoint import LocalCheckpoint
from widemargin.gram.duplicates import find_copies
from widemargin.backends import placed
from widemargin.problem.dual import Dual, Fitted, Reason
from widemargin.problem.formulations import Examples, Formulation, HardMargin, OneClass
from widemargin.gram.linear import kernel_gram
from widemargin.gram.matrix import Gram
from widemargin.kernels import Linear
from widemargin.model.expansion import AnyKernel, Model
from widemargin.gram.origin import far_origin, moved
from widemargin.training.problems import (
    Problems,
    TrainingSet,
)
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Options, Monitor
from widemargin.solvers.solve import solve


class RemoteSet(TrainingSet, ABC):
    """A training set whose rows are on a cluster. It trains there."""

    @abstractmethod
    def train(
        self,
        formulation: Formulation,
        kernel: AnyKernel,
        options: Options,
        class_weights: np.ndarray | None,
        start: Any,
        seed: int | None = None,
    ) -> tuple["Fit", Any]:
        """As `train`. With a seed, it also gives `train_calibrated`'s odds."""

    @abstractmethod
    def start_from(self, model: Model, support: np.ndarray) -> Any:
        """A `start` for `train`, from an earlier model."""


# β to start from, given a run of problems and their variables as `Problems.examples` lists them.
Start = Callable[[slice, np.ndarray, Examples], np.ndarray]
# More work on a run that has just been solved, such as its folds. It is handed the means to solve others.
Solve = Callable[[Dual], Fitted]
Afterwards = Callable[[slice, np.ndarray, Examples, Dual, Fitted, Solve], None]


def solve_all(
    formulation: Formulation,
    gram: Gram,
    problems: Problems,
    options: Options,
    monitor: Monitor,
    start: Start | None = None,
    afterwards: Afterwards | None = None,
    checkpoint: LocalCheckpoint | None = None,
) -> Solved:
    gram = placed(gram, options)
    batches, threads = problems.batches(gram, options), thread_count(options.n_jobs)
    # Each of several problems may keep half of the cache, or its whole matrix if that is less.
    at_once = min(threads, len(batches), max(2, options.cache_bytes // (8 * int(problems.sizes.max()) ** 2)))
    if len(batches) > 1:
        options = replace(options, cache_size=options.cache_size / 2)

    def solve_dual(dual: Dual) -> Fitted:
        return solve(gram, dual, options, monitor, threads // at_once)

    def solve_some(some: slice) -> Solved:
        if checkpoint and afterwards is None and (saved := checkpoint.solved(some)):
            monitor.report_solved(len(saved[0]))
            return Solved(*saved)
        members, examples = problems.examples(some)
        dual = formulation.dual(examples)
        if start is not None:
            dual = dual.started_from(start(some, members, examples))
        dual, own_monitor = checkpoint.resumed(some, members, dual, monitor) if checkpoint else (dual, monitor)
        fitted = solve(gram, dual, options, own_monitor, threads // at_once)
        refuse_unsolvable(formulation, fitted.outcomes)
        solved = Solved.of(some, members, dual, fitted)
        if checkpoint:
            checkpoint.record(some, solved.outcomes, solved.latest or solved.coefficients)
        if afterwards is not None:
            afterwards(some, members, examples, dual, fitted, solve_dual)
        monitor.report_solved(len(dual))
        return solved

    if len(batches) == 1:
        return solve_some(batches[0])
    return Solved.joined(parallel_map(at_once, solve_some, batches))


def in_units_of(formulation: Formulation, data: TrainingSet, options: Options) -> Options:
    """With `tol` tightened for a solution that is small, so that a fit is as good in any unit."""
    unit = formulation.unit(data.y, data.weights)
    return options if unit == 1 else replace(options, tol=options.tol * unit)


def train(
    formulation: Formulation,
    kernel: AnyKernel,
    data: TrainingSet,
    options: Options,
    class_weights: np.ndarray | None = None,
    start: Start | None = None,
    afterwards: Afterwards | None = None,
) -> Fit:
    """Fit one model. Every class from 0 up must have rows, and any class weights must be positive."""
    options = in_units_of(formulation, data, options)
    if isinstance(data, RemoteSet):
        return data.train(formulation, kernel, options, class_weights, start)[0]
    problems = Problems(data, formulation.is_classification, class_weights)
    formulation.check(np.add.reduceat(problems.weights, problems.starts))
    if isinstance(formulation, HardMargin):
        refuse_contradiction(data)
    # Where Σβ = 0, moving the origin changes only a linear model's bias.
    origin = (
        near_origin(data) if isinstance(kernel, Linear) and not isinstance(formulation, OneClass) else None
    )
    gram = (
        data.gram(kernel, options) if origin is None else kernel_gram(Linear().terms(), moved(data.X, origin))
    )
    checkpoint = None
    if options.checkpoint is not None:
        checkpoint = LocalCheckpoint(
            formulation, kernel, gram, data, options, class_weights, len(problems.sizes)
        )
    with checkpoint or nullcontext(), Monitor(options, len(problems.sizes)) as monitor:
        monitor.share_time(options.max_time if options.device == "cpu" else None)  # A card takes all at once.
        solved = solve_all(formulation, gram, problems, options, monitor, start, afterwards, checkpoint)
    return assemble(formulation, kernel, problems, solved, options.tol, origin)


def near_origin(data: TrainingSet) -> np.ndarray | None:
    return far_origin(data.X, data.rows)


def refuse_contradiction(data: TrainingSet) -> None:
    """The commonest obstacle to a hard margin, which a solver may take long to find among noisy rows."""
    equal = find_copies(data.survey, np.zeros(len(data.row_weights), np.intp), data.rows)
    if len(starts := equal.edges[:-1][np.diff(equal.edges) > 1]):
        first, second = sorted(equal.order[starts[0] :][:2])
        raise ValueError(
            f"The classes are not separable, so there is no hard margin: rows {first} and {second} are equal "
            "but of different classes. Use a finite C."
        )


def refuse_unsolvable(formulation: Formulation, outcomes: np.ndarray) -> None:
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
