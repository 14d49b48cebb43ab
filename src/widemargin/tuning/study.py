"""`Study`: all that a search's fits have in common, and the one function that runs any of them.

A `Trial` goes in and a `Result` comes out. All three can be pickled, and trials share no state, so they may
run in any order and in any process.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import Reason
from widemargin.problem.formulations import c_svc, epsilon_svr
from widemargin.solvers.control import Monitor, Options
from widemargin.training.job import Job
from widemargin.training.solved import Solved
from widemargin.tuning.fold import Fold, FoldPredictions
from widemargin.tuning.grams import Grams

# A regularisation path: the points that share this γ and ε, and differ only in C.
Path = tuple[float | str | None, float | None]


class Point(NamedTuple):
    C: float
    gamma: float | str | None = None  # "scale" and "auto" vary by fold. None if there is no γ to choose.
    epsilon: float | None = None  # None in classification.

    @property
    def path(self) -> Path:
        return self.gamma, self.epsilon

    def complexity(self) -> tuple[float, ...]:
        """Sorts the simpler model first: lower C, then lower γ, then a wider tube."""
        return self.C, 0 if isinstance(self.gamma, str) else self.gamma or 0, -(self.epsilon or 0)

    def parameters(self) -> dict[str, float | str]:
        return {name: value for name, value in sorted(self._asdict().items()) if value is not None}


class Result(NamedTuple):
    score: float = np.nan
    fit_time: float = 0.0
    score_time: float = 0.0
    steps: int = 0
    reason: Reason = Reason.OPTIMAL
    error: str = ""  # Why the point has no model, as when a hard margin does not exist.
    solved: Solved | None = None  # Where the next C on the path may start.


class Trial(NamedTuple):
    """One point on one fold. `last` is the latest result on the same path and fold."""

    point: Point
    fold: int
    last: Result = Result()


class Outline(NamedTuple):
    """What a search needs to know of a study that may be in another process."""

    options: Options
    folds: int
    rows: int  # The distinct training rows of a fold.
    variables: int  # In all the problems of a fold.


@dataclass(frozen=True)
class Study:
    folds: list[Fold]
    grams: Grams
    score: Callable[[Point, FoldPredictions], float]
    options: Options
    loss: str
    predictions: type[FoldPredictions]
    reuses_scores: bool  # Whether a solution that C does not change keeps its score.

    def __post_init__(self) -> None:
        if (numbers := self.grams.share()) is not None:
            for fold in self.folds:
                fold.problems.rows = numbers[fold.problems.rows]
                fold.gram_test = numbers[fold.test]

    def outline(self) -> Outline:
        problems = self.folds[0].problems
        return Outline(self.options, len(self.folds), int(problems.counts.sum()), int(problems.sizes.sum()))

    def run(self, trial: Trial, monitor: Monitor, threads: int = 1) -> Result:
        """The steps of `train`, on a Gram matrix that the folds share, as far as the fold's predictions."""
        started = time.perf_counter()
        point, number, last = trial
        fold = self.folds[number]
        gamma = fold.named_gammas[point.gamma] if isinstance(point.gamma, str) else point.gamma
        is_hard_margin = np.inf == point.C  # Another formulation, which neither takes nor gives a start.
        try:
            if point.epsilon is None:
                formulation = c_svc(point.C, self.loss)
            else:
                formulation = epsilon_svr(point.C, point.epsilon, self.loss)
            job = Job(formulation, self.grams.kernel, fold.problems, replace(self.options, n_jobs=threads))
            job.check()
            gram = self.grams.at(gamma)
            job = job.in_units(gram)
            if last.solved is None or is_hard_margin:
                solved = job.solve_all(gram, monitor)
            else:
                solved = job.solve_again(gram, monitor, last.solved, point.C)
        except ValueError as error:
            return Result(error=str(error))
        fitted = time.perf_counter()
        reason = Reason(solved.outcomes["reason"].max())
        if reason == Reason.MAX_TIME:
            return Result(reason=reason)
        predictions = self.predictions(fold, job, gram, solved, monitor, reason)
        is_unchanged = solved is last.solved
        score = last.score if self.reuses_scores and is_unchanged else self.score(point, predictions)
        steps = 0 if is_unchanged else int(solved.outcomes["steps"].sum())
        result = Result(score, fitted - started, time.perf_counter() - fitted, steps, predictions.reason)
        return result if is_hard_margin else result._replace(solved=solved)
