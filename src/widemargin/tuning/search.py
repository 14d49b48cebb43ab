"""`Search`: scores points on every fold, in rounds of independent trials, and keeps the record."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from widemargin.problem.dual import Reason
from widemargin.runtime.forks import no_fork
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.tuning.study import Point, Result, Study, Trial


class OutOfTime(Exception):
    """`max_time` has passed."""


class Search:
    def __init__(self, study: Study, options: Options, folds: int, rows: int, variables: int) -> None:
        """The rest is the study's `outline`, which is all that is read of it outside `run`."""
        self.study, self.options, self.folds = study, options, range(folds)
        self.rows, self.variables = rows, variables
        self.results: dict[Point, dict[int, Result]] = {}
        self.latest: dict[tuple[Any, int], Result] = {}  # For each line and fold.
        self.monitor = Monitor(replace(options, verbose=False))
        self.bar: Any = None

    def follow(self, strategy: Callable[["Search"], None]) -> str | None:
        """Let `strategy` choose the points. Returns what stopped it early: "max_time" or "interrupt"."""
        if self.options.verbose:
            with no_fork():
                from tqdm.auto import tqdm

            self.bar = tqdm(total=0, desc="widemargin", unit="fit")
        try:
            with self.monitor:
                strategy(self)
        except OutOfTime:
            return "max_time"
        except KeyboardInterrupt:
            if not self.scored():
                raise
            return "interrupt"
        finally:
            self.latest = {}
            if self.bar is not None:
                self.bar.close()
        return None

    def scored(self) -> list[Point]:
        """The points that have a score on every fold."""
        return [point for point, results in list(self.results.items()) if len(results) == len(self.folds)]

    def means(self, points: Iterable[Point]) -> np.ndarray:
        return self.table(points, "score").mean(axis=1)

    def table(self, points: Iterable[Point], field: str) -> np.ndarray:
        """[point, fold]: one field of the results."""
        rows = [[getattr(self.results[point][fold], field) for fold in self.folds] for point in points]
        return np.array(rows).reshape(-1, len(self.folds))

    def evaluate(self, points: Iterable[Point]) -> None:
        """Score the points. Each round takes every line's next C, so the cheap points come first."""
        lines: dict[Any, list[Point]] = {}
        for point in sorted(dict.fromkeys(points), key=lambda point: point.C):
            if point not in self.results:
                lines.setdefault(point.line, []).append(point)
        if self.bar is not None:
            self.bar.total += len(self.folds) * sum(map(len, lines.values()))
        for some in zip_longest(*lines.values()):
            by_point = [
                [Trial(point, fold, self.latest.get((point.line, fold), Result())) for fold in self.folds]
                for point in filter(None, some)
            ]
            # The longest go first, so that no thread is left alone with one at the end.
            by_point.sort(key=lambda trials: -sum(trial.last.steps for trial in trials))
            self.run([trial for trials in by_point for trial in trials])

    def run(self, trials: list[Trial]) -> None:
        """Map `Study.run` over the trials, and record each result as it comes."""
        threads = thread_count(self.options.n_jobs)

        def run_one(trial: Trial) -> None:
            if self.monitor.is_late():
                raise OutOfTime
            self.record(trial, self.study.run(trial, self.monitor, max(1, threads // len(trials))))

        parallel_map(threads, run_one, trials)

    def record(self, trial: Trial, result: Result) -> None:
        if result.reason == Reason.MAX_TIME:
            raise OutOfTime
        self.results.setdefault(trial.point, {})[trial.fold] = result._replace(solved=None)
        self.latest[trial.point.line, trial.fold] = result
        if self.bar is not None:
            with self.bar.get_lock():
                self.bar.update()


def ranks(means: np.ndarray) -> np.ndarray:
    """1 for the best. Means that differ only by rounding share a rank, and NaN comes last."""
    scores = np.where(np.isnan(means), -np.inf, means)
    with np.errstate(invalid="ignore"):
        beaten_above = np.where(np.isfinite(scores), scores + 1e-13 * abs(scores), scores)
    return 1 + len(scores) - np.searchsorted(np.sort(scores), beaten_above, "right")
