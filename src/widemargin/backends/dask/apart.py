"""Independent work as ordinary Dask tasks, when each worker can hold all the rows. Lost tasks run again."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import as_completed, get_worker

from widemargin.training.assembly import Solved
from widemargin.training.calibration import Calibrated, Calibration
from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.shard import shifted
from widemargin.problem.dual import Coefficients, Reason
from widemargin.problem.formulations import Examples, Formulation
from widemargin.kernels import Kernel
from widemargin.training.problems import Problems, TrainingSet
from widemargin.runtime.compiler import working_time
from widemargin.solvers.control import Options, Monitor
from widemargin.training.train import solve_all
from widemargin.tuning.search import Search
from widemargin.tuning.study import Result, Study, Trial

COPIES = 6  # The partitions, the whole, its float32 copy, and the share of memory that Dask keeps free.
TASKS_FOR_A_THREAD = 4


class TaskMonitor(Monitor):
    """The monitor of a task. Dask cannot interrupt one, so it looks whether anyone still waits for it."""

    def __init__(self, deadline: float) -> None:
        """`deadline` is by the calendar's clock, which the machines of a cluster share."""
        super().__init__(Options(max_time=deadline - time.time()))
        worker = get_worker()
        self.task = worker.state.tasks.get(worker.get_current_task())

    def is_late(self, seconds_to_finish: float = 0.0) -> bool:
        return getattr(self.task, "state", "") == "cancelled" or super().is_late(seconds_to_finish)


def calendar_deadline(monitor: Monitor) -> float:
    return time.time() + monitor.end - working_time()


def each_result(X: Partitions, function: Callable[..., Any], items: list[Any], *common: Any) -> Iterator[Any]:
    """(item, function(item, *common)), as they come. The earlier items start first."""
    futures = {X.submit(function, item, *common, priority=-k): item for k, item in enumerate(items)}
    try:
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        X.client.cancel(list(futures))


class Pairs:
    """What a task needs to solve some class pairs, but for the rows."""

    def __init__(
        self,
        formulation: Formulation,
        kernel: Kernel,
        origin: Any,
        options: Options,
        class_weights: Any,
        seed: Any,
    ) -> None:
        self.formulation, self.kernel, self.origin = formulation, kernel, origin
        self.options = replace(options, n_jobs=1, verbose=False, checkpoint=None, random_state=None)
        self.class_weights, self.seed = class_weights, seed

    def solve(self, run: "Run", data: TrainingSet, deadline: float) -> tuple[Solved, list[Calibrated]]:
        """The run's solutions, by the caller's rows, and what its folds showed."""
        some, start = run.some, run.start
        problems = Problems(data, True, self.class_weights)
        problems.first, problems.second, problems.sizes = (
            problems.first[some],
            problems.second[some],
            problems.sizes[some],
        )
        start = start._replace(
            problem=start.problem - some.start, member=data.copies.groups(len(data.row_weights))[start.member]
        )

        def started(own: slice, members: np.ndarray, examples: Examples) -> np.ndarray:
            return start.spread(own, members, examples.edges)

        gram, calibration = shifted(data, self.origin).gram(self.kernel, self.options), None
        if self.seed is not None:
            calibration = Calibration(self.formulation, data, self.options, self.class_weights, self.seed)

        def calibrate(own: slice, *solved: Any) -> None:
            if calibration:
                calibration(slice(some.start + own.start, some.start + own.stop), *solved)

        begin, monitor = started if len(start.beta) else None, TaskMonitor(deadline)
        solved = solve_all(self.formulation, gram, problems, self.options, monitor, begin, calibrate)
        return solved.renumbered(some.start, data.copies.earliest()), calibration.parts if calibration else []


class Run:
    """Consecutive class pairs, and the β that they start from."""

    def __init__(self, some: slice, start: Coefficients) -> None:
        self.some, self.start = some, start


def runs(sizes: np.ndarray, threads: int) -> list[slice]:
    """The problems of these sizes, in a few runs of about equal work for each thread."""
    work = np.cumsum(sizes**2.0)
    shares = ((work - sizes**2.0 / 2) * TASKS_FOR_A_THREAD * threads / work[-1]).astype(np.intp)
    return [
        slice(*ends) for ends in pairwise([0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), len(sizes)])
    ]


def _run_trial(trial: Trial, made: tuple[Study, Any], deadline: float) -> Result:
    monitor = TaskMonitor(deadline)
    return Result(reason=Reason.MAX_TIME) if monitor.is_late() else made[0].run(trial, monitor)


def _all_but_study(made: tuple[Study, Any]) -> tuple[Any, Any]:
    return made[0].outline(), made[1]


class ClusterSearch(Search):
    """Its `study` is a future, and each trial is a task."""

    def __init__(self, X: Partitions, made: Any, *outline: Any) -> None:
        super().__init__(made, *outline)
        self.X = X

    def run(self, trials: list[Trial]) -> None:
        for trial, result in each_result(
            self.X, _run_trial, trials, self.study, calendar_deadline(self.monitor)
        ):
            self.record(trial, result)


def search_of(X: Partitions, make: Callable[..., tuple[Study, Any]], *arguments: Any) -> tuple[Search, Any]:
    """Call make(all the rows, *arguments) on a worker. Returns a search of its study, and the rest."""
    if not X.fits_each_worker(COPIES):
        raise MemoryError(
            f"A search needs memory on every worker for {COPIES} times the rows' {X.nbytes / 1e9:.3g} GB. "
            "Search on a sample, then fit the best parameters on all the rows."
        )
    made = X.submit(make, X.whole(), *arguments)
    outline, rest = X.submit(_all_but_study, made).result()
    return ClusterSearch(X, made, *outline), rest
