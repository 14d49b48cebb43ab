"""`Study`: all that a search's fits have in common, and the one function that runs any of them.

A `Trial` goes in and a `Result` comes out. All three can be pickled, and trials share no state, so they may
run in any order and in any process.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.dual import Reason
from widemargin.formulations import EpsilonTube, Formulation, c_svc
from widemargin.model import AnyKernel
from widemargin.solvers.control import Options, Watch
from widemargin.training import TrainingSet
from widemargin.tuning.fold import Fold, HeldOut, Solved

Gamma = float | str | None  # "scale" is worked out for each fold. None: the kernel has no γ to choose.


class Point(NamedTuple):
    C: float
    gamma: Gamma = None
    epsilon: float | None = None  # None in classification.

    @property
    def line(self) -> tuple[Gamma, float | None]:
        """What the points that differ only in C have in common."""
        return self.gamma, self.epsilon


class Result(NamedTuple):
    score: float
    fit_time: float
    score_time: float
    steps: int
    reason: Reason


class Trial(NamedTuple):
    """One point on one fold. `last` is the latest trial of the same line and fold."""

    point: Point
    fold: int
    last: tuple[Result, Solved] | None = None


@dataclass(frozen=True)
class Study:
    folds: list[Fold]
    kernel: Callable[[Gamma, TrainingSet], AnyKernel]
    score: Callable[[Point, int, HeldOut], float]  # Given the fold's number.
    options: Options
    loss: str = "hinge"
    score_reads_point: bool = False  # If not, equal models have equal scores.

    def formulation(self, point: Point) -> Formulation:
        return c_svc(point.C, self.loss) if point.epsilon is None else EpsilonTube(point.C, point.epsilon)

    def run(self, trial: Trial, watch: Watch, threads: int = 1) -> tuple[Result, Solved]:
        started, point, fold = time.perf_counter(), trial.point, self.folds[trial.fold]
        options, formulation = replace(self.options, n_jobs=threads), self.formulation(point)
        kernel = self.kernel(point.gamma, fold.data)
        gram, (before, last) = fold.data.gram(kernel, options), trial.last or (None, None)
        solved = fold.solve(formulation, gram, point.C, last, options, watch)
        fitted, reason = time.perf_counter(), Reason(solved.outcomes["reason"].max())
        if reason == Reason.MAX_TIME:
            score = np.nan
        elif before and last and not self.score_reads_point and _is_same(last, solved):
            score = before.score
        else:
            score = self.score(point, trial.fold, fold.held_out(formulation, kernel, gram, solved, threads))
        times = fitted - started, time.perf_counter() - fitted
        return Result(score, *times, int(solved.outcomes["steps"].sum()), reason), solved


def _is_same(last: Solved, solved: Solved) -> bool:
    return np.array_equal(last.coefficients.beta, solved.coefficients.beta) and np.array_equal(
        last.outcomes["plus_level"], solved.outcomes["plus_level"]
    )
