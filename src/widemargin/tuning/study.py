"""`Study`: all that a search's fits have in common, and the one function that runs any of them.

A `Trial` goes in and a `Result` comes out. All three can be pickled, and trials share no state, so they may
run in any order and in any process.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.problem.dual import Reason
from widemargin.problem.formulations import EpsilonSVR, c_svc
from widemargin.solvers.control import Monitor, Options
from widemargin.training.job import Job
from widemargin.training.train import in_units_of
from widemargin.tuning.fold import Fold, SolvedAt
from widemargin.tuning.grams import Grams
from widemargin.tuning.held_out import HeldOut


class Point(NamedTuple):
    C: float
    gamma: float | str | None = None  # A word is worked out for each fold. None: there is no γ to choose.
    epsilon: float | None = None  # None in classification.

    @property
    def line(self) -> tuple[float | str | None, float | None]:
        """What the points that differ only in C have in common."""
        return self.gamma, self.epsilon

    def complexity(self) -> tuple[float, ...]:
        """Sorts the simpler model first: lower C, then lower γ, then a wider tube."""
        return self.C, 0 if isinstance(self.gamma, str) else self.gamma or 0, -(self.epsilon or 0)

    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in sorted(self._asdict().items()) if value is not None}


class Result(NamedTuple):
    score: float = np.nan
    fit_time: float = 0.0
    score_time: float = 0.0
    steps: int = 0
    reason: Reason = Reason.OPTIMAL
    refusal: str = ""  # Why the point has no model, as when a hard margin does not exist.
    solved: SolvedAt | None = None


class Trial(NamedTuple):
    """One point on one fold. `last` is the latest result on the same line and fold."""

    point: Point
    fold: int
    last: Result = Result()


@dataclass(frozen=True)
class Study:
    folds: list[Fold]
    grams: Grams
    score: Callable[[Point, HeldOut], float]
    options: Options
    loss: str = "hinge"
    held_out: type[HeldOut] = HeldOut
    reuses_scores: bool = False  # Whether a solution that C does not change keeps its score.

    def __post_init__(self) -> None:
        if (numbers := self.grams.share()) is not None:
            for fold in self.folds:
                fold.renumber(numbers)

    def outline(self) -> tuple[Options, int, int, int]:
        """The options, the number of folds, and the distinct rows and the variables in one."""
        problems = self.folds[0].problems
        return self.options, len(self.folds), int(problems.counts.sum()), int(problems.sizes.sum())

    def run(self, trial: Trial, monitor: Monitor, threads: int = 1) -> Result:
        started, (point, number, last) = time.perf_counter(), trial
        fold, options = self.folds[number], replace(self.options, n_jobs=threads)
        gamma = fold.named_gammas[point.gamma] if isinstance(point.gamma, str) else point.gamma
        try:
            formulation = (
                c_svc(point.C, self.loss) if point.epsilon is None else EpsilonSVR(point.C, point.epsilon)
            )
            gram = self.grams.at(gamma)
            options = in_units_of(formulation, fold.data, gram, options)
            job = Job(formulation, self.grams.kernel, fold.problems, options)
            solved = fold.solve(job, point.C, gram, last.solved, monitor)
        except ValueError as error:
            return Result(refusal=str(error))
        fitted, reason = time.perf_counter(), Reason(solved.outcomes["reason"].max())
        held_out = self.held_out(fold, formulation, gram, solved, options, monitor, reason)
        if reason == Reason.MAX_TIME:
            return Result(reason=reason)
        score = last.score if self.reuses_scores and solved.is_unchanged else self.score(point, held_out)
        times = fitted - started, time.perf_counter() - fitted
        return Result(score, *times, int(solved.outcomes["steps"].sum()), held_out.reason, solved=solved)
