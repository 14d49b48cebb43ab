"""Semismooth Newton's method in an augmented Lagrangian (Li, Sun and Toh, 2018).

Kinks are smoothed over bands (`row_losses.py`), and Newton steps minimise that objective. The multipliers
that its minimum implies become the bands' centres, and the bands narrow (`bands.py`). A step's cost grows
with the rows in the band, and the number of steps hardly depends on C or on the columns' scales.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.problem.dual import Reason
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.bands import Bands
from widemargin.solvers.primal.line_search import line_search
from widemargin.solvers.primal.lockstep import Solver, Times, TransposedTimes
from widemargin.solvers.primal.problem import Point, Problem
from widemargin.solvers.primal.regularisers import inner
from widemargin.solvers.primal.risk import Implied
from widemargin.solvers.primal.row_losses import Pair
from widemargin.solvers.primal.system import CG_TOL, FINE_CG_TOL, System

# A minimum is near enough once a step is mostly taken, and gains no more than this share of what moving the
# centres will. The multipliers must also be what Newton's model foresaw, to within MISMATCH of that.
INEXACTNESS, MISMATCH = 0.3, 0.03
NO_GAIN = 1e-15  # Of the objective's terms.
# With the L2 norm and no fixed sum, the gap closes by itself unless Φᵀβ lacks the digits. So such a problem
# is refined only after a step that gains this share of what the gap may be. After a failed refinement, steps
# must gain RETRY times less.
LITTLE_GAIN, RETRY = 1e-6, 100
REFINEMENTS = 3
# Rounding has ended all progress after so many minima that gain nothing, or after so many in all.
MOST_FAILURES, MOST_MINIMA = 8, 100
MOST_STEPS, MOST_STEPS_PER_WEIGHT = 50, 2  # Their sum is allowed for one minimum.


class Iterate(NamedTuple):
    W: np.ndarray
    rows: Implied
    gradient: np.ndarray  # Of R.
    ridge: np.ndarray  # R's curvature.


class Step(NamedTuple):
    """The latest step towards a minimum. Before the first, its `number` is 0."""

    start: Implied
    change: np.ndarray  # Of F, in a full step.
    number: int = 0
    decrement: float = math.inf  # Twice the gain that Newton's model promised.
    length: float = 0.0  # As a share of the full step.


class Newton:
    def __init__(self, problem: Problem, monitor: Monitor, most_steps: int) -> None:
        self.problem = problem
        self.monitor = monitor
        self.most_steps = most_steps
        self.bands = Bands(problem)
        self.system = System(problem, monitor)
        self.everywhere = np.ones(problem.risk.losses.target.shape, bool)

    def run(self) -> Solver[None]:
        problem, failures = self.problem, 0
        F = problem.known_values()
        for _ in range(MOST_MINIMA):
            if F is None:  # Afresh for each minimum, so that the steps' rounding errors do not pile up.
                F = yield Times(problem.W, self.everywhere)
            failures += not (yield from self.minimise(F))
            if problem.reason is not None:
                return
            if failures > MOST_FAILURES:
                break
            F = None
        problem.end(Reason.PRECISION)

    def iterate(self, W: np.ndarray, rows: Implied) -> Iterate:
        return Iterate(W, rows, *self.problem.regulariser.derivatives(W, self.bands.of_weights))

    def minimise(self, F: np.ndarray) -> Solver[bool]:
        """Step until the problem ends, or the bands are due to move. Returns False if rounding stopped it."""
        problem, refined_at = self.problem, math.inf
        x = self.iterate(problem.W, problem.risk.implied(F, self.bands.of_rows))
        last = Step(x.rows, F)
        while True:
            problem.W, problem.B = x.W, x.rows.B
            sums = yield TransposedTimes(x.rows.B)
            point = problem.point(x.W, x.rows.F, x.rows.B, sums)
            self.monitor.report_gap(point.gap, problem.tol, "duality gap")
            if problem.needs_no_refinement and problem.ends_at(point):
                return True
            if problem.meets_limit(self.most_steps, self.monitor):
                return True

            cost, gap_ratios = self.cost_of_smoothing(x, point)
            is_too_wide = sum(gap_ratios) > 1
            is_stuck = self.is_stuck(point, sums, last)
            is_due = last.decrement < refined_at / RETRY
            if not is_too_wide and (is_stuck or (is_due and self.is_settled(point, last))):
                refined_at = last.decrement
                if (yield from self.refine(x)):
                    return True
            if is_stuck or (is_too_wide and self.is_near_minimum(x, last, cost)):
                if problem.has_zero_optimum(x.W, x.rows.B):
                    problem.end(Reason.NO_MARGIN, point)
                self.bands.recentre(x.rows, x.gradient, last.number, gap_ratios)
                return is_too_wide and last.decrement <= cost
            last, x = yield from self.step(x, sums - x.gradient, last.number + 1)

    def step(self, x: Iterate, G: np.ndarray, number: int) -> Solver[tuple[Step, Iterate]]:
        """G is the negative gradient."""
        ridge = self.bands.damped(x.ridge, x.rows.curvature)
        if not self.problem.regulariser.is_smooth:
            # Outside its band ‖w‖₁ is flat. With this curvature, which vanishes at the minimum, a weight's
            # own step would only just reach 0 (Coleman and Li, 1996).
            ridge += (x.ridge == 0) * abs(G) / (abs(x.W) + self.bands.of_weights.tau)
        self.system.update(x.rows.curvature, ridge)
        direction = yield from self.system.solve(G, CG_TOL)
        change = yield Times(direction, self.everywhere)
        decrement = inner(G, direction)

        def at(length: float) -> tuple[Iterate, float, float]:
            rows, rise, curvature = self.problem.risk.moved(x.rows, change, length, self.bands.of_rows)
            trial = self.iterate(x.W + length * direction, rows)
            rise += inner(trial.gradient - x.gradient, direction)
            return trial, rise - decrement, curvature + inner(trial.ridge * direction, direction)

        length, end = line_search(at, x, -decrement)
        self.problem.steps += 1
        return Step(x.rows, change, number, decrement, length), end

    def refine(self, x: Iterate) -> Solver[bool]:
        """End the problem if multipliers near x's prove it solved.

        Φᵀβ cancels, so it matches R's gradient only if β is right to its last digits. Those come from
        iterative refinement: Newton steps that are added to β itself, and not read off F.
        """
        problem, W, (_, B, curvature) = self.problem, x.W, x.rows
        for refinement in range(REFINEMENTS + 1):
            if problem.fixes_sums:
                B = problem.dense.balanced(problem.risk, B, curvature > 0, W[:, problem.dense.index])
            gradient = x.gradient + x.ridge * (W - x.W)
            sums = problem.exact_sums(B)
            excess = sums - gradient
            if refinement:
                sums = np.where(problem.beyond_rounding(excess, B), sums, gradient)
            weights = W if problem.regulariser.is_smooth else np.where(x.ridge > 0, 0, W)
            F = yield Times(weights, self.everywhere)
            if problem.ends_at(problem.point(weights, F, B, sums), sums) or refinement == REFINEMENTS:
                break
            if not refinement:
                self.system.update(curvature, self.bands.damped(x.ridge, curvature))
            direction = yield from self.system.solve(excess, FINE_CG_TOL)
            change = yield Times(direction, curvature)
            W = W + direction
            B = problem.risk.clipped(B - problem.risk.curvature_times(curvature, change))
        return problem.reason is not None

    # How far it has got.

    def cost_of_smoothing(self, x: Iterate, point: Point) -> tuple[float, Pair]:
        """The duality gap that the bands leave even at their minimum; and the rows' and weights' excess."""
        problem, regulariser = self.problem, self.problem.regulariser
        of_rows = point.row_gap * self.bands.smooths_rows
        of_weights = 0.0 if regulariser.is_smooth else regulariser.value(x.W) - inner(x.gradient, x.W)
        allowed = problem.tol * (abs(point.primal) + 1e-300) / 2
        excess = of_rows / allowed
        if (most := problem.violation_allowed(x.W)) < math.inf:
            excess = max(excess, self.bands.violation(x.rows.B) / (most + 1e-300))
        return of_rows + of_weights, (max(excess, 0.0), max(of_weights / allowed, 0.0))

    def is_near_minimum(self, x: Iterate, last: Step, cost: float) -> bool:
        if not (last.length > 0.5 and last.decrement <= INEXACTNESS * cost):
            return False
        movement = self.bands.movement(x.rows.B, x.gradient)
        foreseen = last.start.B - last.length * self.problem.risk.curvature_times(
            last.start.curvature, last.change
        )
        error = foreseen - x.rows.B
        mismatch = inner(self.bands.of_rows.tau * error, error)
        return last.decrement <= INEXACTNESS * movement and mismatch <= MISMATCH * movement

    def is_settled(self, point: Point, last: Step) -> bool:
        """Whether the last step changed so little that the problem may be solved."""
        problem = self.problem
        if last.decrement >= problem.tol * abs(point.primal) * (
            LITTLE_GAIN if problem.needs_no_refinement else 1
        ):
            return False
        moves_in_band = abs(last.change) * (last.start.curvature > 0)
        return bool(moves_in_band.max() <= problem.violation_allowed(point.W))

    def is_stuck(self, point: Point, sums: np.ndarray, last: Step) -> bool:
        if last.number > MOST_STEPS + MOST_STEPS_PER_WEIGHT * point.W.size:
            return True
        # P itself may be mostly losses that the smoothed objective does not have.
        size = abs(inner(point.W, sums)) + min(abs(point.primal), abs(point.dual))
        return last.number > 0 and not last.length * last.decrement > NO_GAIN * size
