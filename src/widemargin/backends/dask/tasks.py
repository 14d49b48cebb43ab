"""Independent work as ordinary Dask tasks, when each worker can hold all the rows. Lost tasks run again."""

import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import as_completed

from widemargin.backends.dask.partitions import Partitions, current_task, is_cancelled
from widemargin.problem.dual import Coefficients, Reason
from widemargin.runtime.compiler import working_time
from widemargin.solvers.control import Monitor, Options
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.job import Job
from widemargin.training.solved import Solved
from widemargin.tuning.search import Search
from widemargin.tuning.study import Outline, Result, Study, Trial

COPIES = 6  # The partitions, the whole, its float32 copy, and the share of memory that Dask keeps free.
TASKS_PER_THREAD = 4


class TaskMonitor(Monitor):
    """The monitor of a task. Dask cannot interrupt one, so it looks whether anyone still waits for it."""

    def __init__(self, deadline: float, problems: int = 1) -> None:
        """`deadline` is by the calendar's clock, which the machines of a cluster share."""
        seconds = deadline - time.time()
        super().__init__(Options(max_time=seconds), problems)
        self.share_time(max(seconds, 0.0))
        self.task = current_task()

    def is_late(self, seconds_to_finish: float = 0.0) -> bool:
        return is_cancelled(self.task) or super().is_late(seconds_to_finish)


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


def _with_rows(job: Job, X: Any) -> Job:
    """The job on other rows. Those on the cluster cannot be sent with it."""
    problems = copy(job.problems)
    problems.data = copy(problems.data)
    problems.data.X = X
    return replace(job, problems=problems)


def _solve_run(run: tuple[slice, Coefficients | None, float], job: Job) -> Solved:
    pairs, start, deadline = run
    gram = job.problems.data.gram(job.kernel, job.origin, job.options)
    monitor = TaskMonitor(deadline, pairs.stop - pairs.start)
    return replace(job, start=start).solve_all(gram, monitor, among=pairs)


def solve_as_tasks(
    X: Partitions, job: Job, threads: int, monitor: Monitor, checkpoint: Checkpoint | None
) -> Solved:
    """Each task solves a run of class pairs, with their folds."""
    parts, runs = {}, []
    for pairs in _runs(job.problems.sizes, threads):
        if saved := job.saved(pairs, checkpoint):
            parts[pairs.start] = saved
            monitor.report_solved(len(saved.outcomes))
        else:
            start = checkpoint and checkpoint.start(pairs)
            runs.append((pairs, start or (job.start and job.start.of(pairs))))
    options = replace(job.options, n_jobs=1, verbose=False, checkpoint=None, random_state=None)
    sent = X.submit(_with_rows, _with_rows(replace(job, options=options, start=None), None), X.whole())
    timed = [(*run, end) for run, end in zip(runs, _deadlines(len(runs), threads, monitor), strict=True)]
    for (pairs, *_), solved in each_result(X, _solve_run, timed, sent):
        parts[pairs.start] = solved
        if checkpoint:
            checkpoint.record(pairs, solved)
        monitor.report_solved(len(solved.outcomes))
    return Solved.joined([parts[first] for first in sorted(parts)])


def _deadlines(tasks: int, threads: int, monitor: Monitor) -> list[float]:
    """Up to half of the time is held back for the tasks that must wait for a thread, as in `share_time`."""
    end, turns = calendar_deadline(monitor), max(1, -(-tasks // threads))
    reserve = 0.0 if end == np.inf else max(0.0, end - time.time()) / 2 / turns
    return [end - reserve * (turns - 1 - task // threads) for task in range(tasks)]


def _runs(sizes: np.ndarray, threads: int) -> list[slice]:
    """The problems of these sizes, in a few runs of about equal work for each thread."""
    work = np.cumsum(sizes**2.0)
    shares = ((work - sizes**2.0 / 2) * TASKS_PER_THREAD * threads / work[-1]).astype(np.intp)
    offsets = [0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), len(sizes)]
    return [slice(*ends) for ends in pairwise(offsets)]


def _run_trial(trial: Trial, made: tuple[Study, Any], deadline: float) -> Result:
    monitor = TaskMonitor(deadline)
    return Result(reason=Reason.MAX_TIME) if monitor.is_late() else made[0].run(trial, monitor)


def _all_but_study(made: tuple[Study, Any]) -> tuple[Outline, Any]:
    return made[0].outline(), made[1]


class ClusterSearch(Search):
    """Its `study` is a future, and each trial is a task."""

    def __init__(self, X: Partitions, made: Any, outline: Outline) -> None:
        super().__init__(made, outline)
        self.X = X

    def run(self, trials: list[Trial]) -> None:
        deadline = calendar_deadline(self.monitor)
        for trial, result in each_result(self.X, _run_trial, trials, self.study, deadline):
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
    return ClusterSearch(X, made, outline), rest
