"""Coordinate descent on the weights, for the L1 norm (Yuan, Ho and Lin, 2012).

Each round takes the columns that have weight, and the others with the largest gradients. It minimises a
quadratic model of the risk over them, one at a time, and then searches along that step. Correlated columns
make it crawl, and then Newton's method goes on from where it has got to.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.gram.factor import RowFactor
from widemargin.gram.passes import Design, dot, entries_of, entry_at
from widemargin.runtime.compiler import compiled, inlined
from widemargin.runtime.simd.memory import element
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.lockstep import Solver, Times, TransposedTimes
from widemargin.solvers.primal.problem import WARM_GAP, Problem
from widemargin.solvers.primal.regularisers import inner
from widemargin.solvers.primal.risk import Implied

FEWEST_NEW = 1000  # Columns that may gain weight in a round, besides as many as have it.
VIOLATION_LEFT, MOST_LEFT, MOST_CYCLES = 0.1, 0.5, 20  # A round leaves this share of the worst violation.
# Two nearly equal columns trade weight for hundreds of steps. So after each cycle, the weights that violate
# by this share of the round's goal go on alone, for this many times as long.
SMALL_VIOLATION, MORE_WORK = 0.2, 3
VALUE_COST = 1.0  # Nanoseconds, for a stored value in a step.
COLUMN_WORK = 20  # Stored values, for a column itself.
CALLS_IN_A_ROUND = 10
SUFFICIENT, MOST_HALVINGS = 0.01, 30  # Armijo's rule.
LEAST_CURVATURE = 1e-10  # Of a centred column, as a share of the column's own.
WEIGHT, SUM, CURVATURE = range(3)


class QuadraticModel(NamedTuple):
    """The risk's quadratic model in some columns. Its multipliers are `beta` − `shift` · `curvature`."""

    columns: np.ndarray
    values: np.ndarray  # [(WEIGHT, SUM, CURVATURE), column]. The last two, ΣDx and ΣDx², are 0 until needed.
    beta: np.ndarray
    curvature: np.ndarray  # D
    shift: np.ndarray  # One number: how far the bias has moved.
    bias_curvature: float  # ΣD, if the bias follows the weights so as to centre the columns; or else ∞.


@inlined
def _step(transposed: Design, model: QuadraticModel, k: int, least: float) -> float:
    """Move a weight to the model's minimum, if its violation is above `least`. Returns that violation."""
    j, values, D = model.columns[k], model.values, model.curvature
    if not values[CURVATURE, k]:
        total, square = 0.0, 1e-300
        for entry in entries_of(transposed, j):
            i, value = entry_at(transposed, j, entry)
            total += element(D, i) * value
            square += element(D, i) * value * value
        values[SUM, k] = total
        values[CURVATURE, k] = max(square - total * total / model.bias_curvature, LEAST_CURVATURE * square)
    w, h = values[WEIGHT, k], values[CURVATURE, k]
    slope = dot(transposed, j, model.beta, np.intp(0)) - model.shift[0] * values[SUM, k]
    violation = abs(slope - math.copysign(1.0, w)) if w else abs(slope) - 1
    if violation > least:
        values[WEIGHT, k] = soft_threshold(h * w + slope, 1.0) / h
        step = values[WEIGHT, k] - w
        model.shift[0] -= step * values[SUM, k] / model.bias_curvature
        for entry in entries_of(transposed, j):
            i, value = entry_at(transposed, j, entry)
            model.beta[np.uintp(i)] -= step * value * element(D, i)
    return violation


@inlined
def soft_threshold(x: float, threshold: float) -> float:
    return math.copysign(max(abs(x) - threshold, 0.0), x)


@compiled
def _cycle(
    transposed: Design, model: QuadraticModel, least: float, moving: np.ndarray
) -> tuple[float, float]:
    """Step these weights, then those that still move. Returns the worst first violation, and the work."""
    worst, work, budget, count = 0.0, 0.0, math.inf, len(moving)
    while count and work < budget:
        kept = 0
        for k in moving[:count]:
            violation = _step(transposed, model, k, least)
            work += len(entries_of(transposed, model.columns[k])) + COLUMN_WORK
            worst = max(worst, violation) if budget == math.inf else worst
            if violation > least:
                moving[kept] = k
                kept += 1
        count, budget = kept, min(budget, (1 + MORE_WORK) * work)
    return worst, work


def _model_minimum(
    problem: Problem, transposed: RowFactor, W: np.ndarray, rows: Implied, sums: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights there, and the work that it took, in passes."""
    features, total = problem.factor.features, rows.curvature.sum()
    support, slopes = np.flatnonzero(W[0, :features] != 0), abs(sums[0, :features])
    slopes[support] = 0
    new = np.flatnonzero(slopes > 1)
    if len(new) > (most := FEWEST_NEW + len(support)):
        new = new[np.argpartition(slopes[new], -most)[-most:]]
    columns = np.sort(np.append(support, new))
    worst = max(abs(sums[0, support] - np.sign(W[0, support])).max(initial=0), slopes.max() - 1)
    goal = max(min(VIOLATION_LEFT * worst, MOST_LEFT), VIOLATION_LEFT * problem.tol)

    # The bias takes its own step first. Unless that ends at 0, it then follows the weights, as far as 0.
    start, bias = W.copy(), 0.0
    if problem.factor.biases and total:
        bias = soft_threshold(total * W[0, -1] + sums[0, -1], problem.regulariser.bias_penalty) / total
        start[0, -1] = bias
    values = np.zeros((3, len(columns)))
    values[WEIGHT] = W[0, columns]
    shift = np.array([start[0, -1] - W[0, -1]])
    model = QuadraticModel(
        columns, values, rows.B[0].copy(), rows.curvature[0], shift, total if bias else math.inf
    )
    work = 0.0
    for _ in range(MOST_CYCLES):
        violation, more = _cycle(transposed.design, model, SMALL_VIOLATION * goal, np.arange(len(columns)))
        work += problem.factor.passes_for(VALUE_COST * more)
        if violation <= goal:
            break
    end = W.copy()
    end[0, columns] = values[WEIGHT]
    end[0, features:] += shift
    if bias * end[0, -1] < 0:
        end = start + bias / (bias - end[0, -1]) * (end - start)
        end[0, -1] = 0
    return end, work


def descend_on_weights(
    problem: Problem, transposed: RowFactor, budget: float, monitor: Monitor, most_steps: int
) -> Solver[None]:
    """Solve the problem, or leave a start if it takes more than `budget` passes."""
    risk, regulariser, W = problem.risk, problem.regulariser, problem.W
    everywhere = np.ones(risk.losses.target.shape)
    unsmoothed = risk.no_smoothing()
    rows = risk.implied((yield Times(W, everywhere)) if W.any() else 0 * everywhere, unsmoothed)
    while True:
        sums = yield TransposedTimes(rows.B)
        point = problem.point(W, rows.F, rows.B, sums)
        problem.W, problem.is_warm = W, point.gap < WARM_GAP
        if problem.ends_at(point) or problem.meets_limit(most_steps, monitor) or budget < 0:
            return
        moved, work = _model_minimum(problem, transposed, W, rows, sums)
        budget -= work + problem.factor.passes_for(CALLS_IN_A_ROUND * problem.factor.call_cost) + 1
        problem.steps += 1
        step, features = moved - W, problem.factor.features
        change = transposed.transposed_times(np.ascontiguousarray(step[:, :features]))
        change = change + step[0, features:].sum()
        gain = inner(rows.B, change) + regulariser.value(W) - regulariser.value(moved)
        for halvings in range(MOST_HALVINGS if gain > 0 else 0):
            trial = risk.moved(rows, change, 0.5**halvings, unsmoothed)[0]
            primal = regulariser.value(moved) + risk.objectives(trial.F, trial.B)[0]
            if primal <= point.primal - SUFFICIENT * gain / 2**halvings:
                break
            moved = (W + moved) / 2
        else:
            return
        W, rows = moved, trial
