"""`Search`: scores points on every fold, in rounds of independent trials, and keeps the record."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from widemargin.problem.dual import Reason
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Monitor, ProgressBar
from widemargin.tuning.study import Outline, Path, Point, Result, Study, Trial

TIE_TOLERANCE = 1e-13  # Mean scores that differ by less than this share differ only by rounding.


class OutOfTime(Exception):
    """`max_time` has passed."""


class Search:
    def __init__(self, study: Study, outline: Outline) -> None:
        self.study = study
        self.outline = outline
        self.folds = range(outline.folds)
        self.results: dict[Point, dict[int, Result]] = {}
        self.latest: dict[tuple[Path, int], Result] = {}  # On each path and fold: the next fit's warm start.
        self.monitor = Monitor(replace(outline.options, verbose=False))  # The bar counts fits, not problems.
        self.bar = ProgressBar(0, "fit") if outline.options.verbose else None

    def follow(self, strategy: Callable[["Search"], None]) -> str | None:
        """Let `strategy` choose the points. Returns what stopped it early: "max_time" or "interrupt"."""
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
        """Score the points. Each round takes every path's next C, so the cheap points come first."""
        paths: dict[Path, list[Point]] = {}
        for point in sorted(dict.fromkeys(points), key=lambda point: point.C):
            if point not in self.results:
                paths.setdefault(point.path, []).append(point)
        if self.bar is not None:
            self.bar.add_work(len(self.folds) * sum(map(len, paths.values())))
        for round_points in zip_longest(*paths.values()):
            by_point = [
                [Trial(point, fold, self.latest.get((point.path, fold), Result())) for fold in self.folds]
                for point in filter(None, round_points)
            ]
            # The longest go first, so that no thread is left alone with one at the end.
            by_point.sort(key=lambda trials: -sum(trial.last.steps for trial in trials))
            self.run([trial for trials in by_point for trial in trials])

    def run(self, trials: list[Trial]) -> None:
        """Map `Study.run` over the trials, and record each result as it comes."""
        threads = thread_count(self.outline.options.n_jobs)

        def run_one(trial: Trial) -> None:
            if self.monitor.is_late():
                raise OutOfTime
            self.record(trial, self.study.run(trial, self.monitor, max(1, threads // len(trials))))

        parallel_map(threads, run_one, trials)

    def record(self, trial: Trial, result: Result) -> None:
        if result.reason == Reason.MAX_TIME:
            raise OutOfTime
        self.results.setdefault(trial.point, {})[trial.fold] = result._replace(solved=None)
        self.latest[trial.point.path, trial.fold] = result
        if self.bar is not None:
            self.bar.advance(1)


def ranks(means: np.ndarray) -> np.ndarray:
    """1 for the best. Means that differ only by rounding share a rank, and NaN comes last."""
    scores = np.where(np.isnan(means), -np.inf, means)
    with np.errstate(invalid="ignore"):
        beaten_above = np.where(np.isfinite(scores), scores + TIE_TOLERANCE * abs(scores), scores)
    return 1 + len(scores) - np.searchsorted(np.sort(scores), beaten_above, "right")
