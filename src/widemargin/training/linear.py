"""`train_linear`: LIBLINEAR's problems, whose model is only w, and whose bias is penalised like a weight."""

import math
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.gram.factor import NO_BIAS, ONES, Factor
from widemargin.gram.matrix import Matrix
from widemargin.gram.origin import far_origin
from widemargin.gram.shifted import ShiftedFactor
from widemargin.problem.dual import Reason
from widemargin.runtime.simd.memory import LINE
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.primal.dense_columns import DenseColumns
from widemargin.solvers.primal.problem import TIGHTEST_TOL, Problem
from widemargin.solvers.primal.regularisers import Lasso, Regulariser, Ridge
from widemargin.solvers.primal.risk import Risk
from widemargin.solvers.primal.row_losses import CRAMMER_SINGER, RowLosses
from widemargin.solvers.primal.solve import solve_together
from widemargin.training.assembly import Convergence, possible_gain
from widemargin.training.backend import Backend

NO_INTERCEPT = 1e-50  # Without an intercept a `ShiftedFactor` still has a bias. This scaling holds it at 0.
MOST_WEIGHTS = 2**31 - 1  # 17 GB.
VALUES_IN_A_BLOCK = 2**24  # Rows times the classes that share their passes. Each takes about 100 bytes.
# People compare a tiny problem's weights digit by digit, and the last digits cost it a step or two.
TINY_VALUES = 1000


@dataclass(frozen=True)
class LinearForm:
    """min R(w, b/scaling) + Σ C·loss, for each class against the rest or for all together."""

    loss: int
    C: float
    is_l1: bool = False
    intercept_scaling: float = 0.0  # With 0 there is no bias.
    epsilon: float = 0.0
    class_weights: np.ndarray | None = None  # None in regression.

    def regulariser(self, factor: Factor) -> Regulariser:
        scaling = self.intercept_scaling or NO_INTERCEPT
        return Lasso(factor, 1 / scaling) if self.is_l1 else Ridge(factor, 1 / scaling**2)

    def problems(self) -> list[list[int]]:
        """Each problem's functions, as their positive classes."""
        classes = list(range(1 if self.class_weights is None else len(self.class_weights)))
        if self.loss == CRAMMER_SINGER:
            return [classes]
        return [[k] for k in classes[len(classes) == 2 :]]

    def losses(self, functions: list[int], y: np.ndarray, weights: np.ndarray) -> RowLosses:
        costs = self.C * weights[None]
        if self.class_weights is None:
            return RowLosses(y[None].copy(), costs, costs, self.loss, float(self.epsilon))
        is_own = y == np.array(functions)[:, None]
        if self.loss == CRAMMER_SINGER:
            plus = is_own * costs * self.class_weights[y]
            return RowLosses(1.0 * is_own, plus, plus, self.loss, 0.0)
        # As in LIBLINEAR, "the rest" has no class weight unless it is one class.
        rest = self.class_weights[0] if len(self.class_weights) == 2 else 1.0
        target, plus = is_own * 2.0, is_own * costs
        target -= 1
        costs -= plus
        plus *= self.class_weights[functions[0]]
        costs *= rest
        return RowLosses(target, plus, costs, self.loss, 0.0)


class LinearFit(NamedTuple):
    w: np.ndarray  # [function, column]
    biases: np.ndarray
    B: np.ndarray | None  # [function, row]: the multipliers, if they are kept.


class Ending(NamedTuple):
    """Of one problem."""

    primal: float
    dual: float
    reason: Reason
    steps: int

    @staticmethod
    def of(problem: Problem, tol: float) -> "Ending":
        """Its solver may have aimed at less than the user's `tol`."""
        assert problem.reason is not None
        primal = problem.best.primal
        dual = min(max(problem.bound, 0.0), primal)
        return Ending(
            primal, dual, Reason.OPTIMAL if primal - dual <= tol * dual else problem.reason, problem.steps
        )


def convergence_of(endings: list[Ending]) -> Convergence:
    primal, dual = np.array([(end.primal, end.dual) for end in endings]).T
    reason = max(end.reason for end in endings)
    worst = max(map(possible_gain, primal, dual))
    overall = None if reason == Reason.OPTIMAL else possible_gain(primal, dual)
    return Convergence(0.0 - float(dual.sum()), worst, reason.name.lower(), overall)


def _empty_fit(functions: int, X: Matrix, keeps_multipliers: bool) -> LinearFit:
    rows, columns = X.shape
    if functions * columns > MOST_WEIGHTS:
        raise ValueError(
            f"The model would have {functions:,} × {columns:,} weights, and the limit is {MOST_WEIGHTS:,}. "
            "Drop the empty columns, or hash them into fewer."
        )
    w = np.zeros((columns, functions)).T  # A column's weights lie together, as a sparse row reads them.
    return LinearFit(w, np.zeros(functions), np.zeros((functions, rows)) if keeps_multipliers else None)


def train_linear(
    form: LinearForm,
    X: Matrix,
    y: np.ndarray,
    weights: np.ndarray,
    options: Options,
    backend: Backend,
    start: LinearFit | None = None,
    keeps_multipliers: bool = False,
) -> tuple[LinearFit, list[Ending]]:
    """y holds class numbers from 0, or targets. `start` is an earlier fit of the same shape."""
    functions = form.problems()
    each = len(functions[0])
    fit = _empty_fit(len(functions) * each, X, keeps_multipliers)
    tol = min(options.tol, TIGHTEST_TOL) if len(y) * X.shape[1] <= TINY_VALUES else options.tol
    origin = far_origin(X, np.flatnonzero(weights))
    bias_columns = ONES if form.intercept_scaling or origin is not None else NO_BIAS
    block_size = max(1, min(LINE, VALUES_IN_A_BLOCK // len(y)))
    blocks = np.array_split(np.arange(len(functions)), math.ceil(len(functions) / block_size))

    with (
        closing(backend.factor(X, bias_columns, origin, options)) as whole,
        Monitor(options, len(blocks)) as monitor,
    ):
        columns = slice(None) if whole.columns is None else whole.columns
        at_once = min(thread_count(options.n_jobs), len(blocks), whole.most_callers)
        factor = copy(whole)
        factor.threads = thread_count(options.n_jobs) // at_once
        factor = factor if origin is None else ShiftedFactor(factor, origin)
        dense = DenseColumns(factor, form.regulariser(factor))

        def posed(p: int) -> Problem:
            problem = Problem(dense, Risk(form.losses(functions[p], y, weights)), tol)
            if start is not None:
                own = slice(p * each, (p + 1) * each)
                W = np.column_stack([start.w[own][:, columns], start.biases[own]])[:, : factor.width]
                problem.start_from(W, None if start.B is None else start.B[own])
            return problem

        def solve_block(block: np.ndarray) -> list[Ending]:
            problems = [posed(p) for p in block.tolist()]
            solve_together(problems, monitor, options.most_steps)
            own = slice(block[0] * each, (block[-1] + 1) * each)
            W = np.concatenate([problem.best.W for problem in problems])
            fit.w[own, columns] = W[:, : factor.features]
            fit.biases[own] = W[:, factor.features :].sum(axis=1)
            if fit.B is not None:
                fit.B[own] = np.concatenate([problem.latest_multipliers for problem in problems])
            monitor.report_solved(1)
            return [Ending.of(problem, options.tol) for problem in problems]

        monitor.share_time(options.max_time)
        return fit, [end for endings in parallel_map(at_once, solve_block, blocks) for end in endings]
