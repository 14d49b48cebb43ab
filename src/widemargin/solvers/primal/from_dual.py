"""A `Dual` whose kernel has a factor, solved in the primal.

Each sum that the dual fixes becomes a bias that is not penalised. With two sums, f has the bias b + ρ on the
PLUS side and b − ρ on the other, so a row with both sides appears twice. The solution must meet the dual's
own KKT conditions too, so that `tol` means what it does with any kernel.
"""

import math

import numpy as np

from widemargin.gram.factor import ONES
from widemargin.gram.matrix import Gram, Matrix
from widemargin.problem.dual import (
    ALPHA,
    COST,
    MINUS,
    MU,
    PLUS,
    STOPPED_SHORT,
    Dual,
    Reason,
    Solution,
    margin_of,
)
from widemargin.problem.losses import HINGE, implied_by
from widemargin.solvers.best_model import HARD_COST, PrimalObjective
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.optimality import goal_at, outcome_at
from widemargin.solvers.primal.dense_columns import DenseColumns
from widemargin.solvers.primal.lockstep import Solver, Times, in_lockstep
from widemargin.solvers.primal.problem import WARM_GAP, Point, Problem
from widemargin.solvers.primal.regularisers import Ridge
from widemargin.solvers.primal.risk import SUM_NOISE, Risk
from widemargin.solvers.primal.row_losses import RowLosses
from widemargin.solvers.primal.solve import solve_together
from widemargin.solvers.primal.system import FINE_CG_TOL, System

AIM = 0.4  # Each row may violate by this share of `tol`, since the KKT gap adds two rows' violations.
SAFETY = 0.98  # Of `tol`, since prediction adds the same terms in another order.
SMALL_MOVE = 1e-6  # Of the largest β. More than rounding explains.
MOST_REFINEMENTS = 8
NO_RIDGE = 1e-200
NEAR_NOISE = 100  # A w within this multiple of its rounding is 0.
CLEAR_MARGIN = 10  # A margin that is below this multiple of the KKT gap may be 0.


class DualProblem(Problem):
    regulariser: Ridge

    def __init__(self, gram: Gram, dual: Dual, tol: float, threads: int) -> None:
        parameters = dual.parameters
        self.dual = dual
        self.kkt_tol = tol
        costs = dual.multipliers[:, :, COST].T
        if parameters.loss == HINGE:
            costs = np.where(np.inf == dual.multipliers[:, :, MU].T, HARD_COST, costs)
        self.is_two_sided = bool(costs.all(axis=0).any())
        self.copies = 2 if self.is_two_sided and parameters.groups == 2 else 1
        plus, minus = self.by_variable(costs)
        self.signs = np.where(minus[0] > 0, -1.0, 1.0)
        bias_columns = ONES if parameters.groups == 1 else np.array([np.ones(len(self.signs)), self.signs])
        factor = gram.factor(np.tile(dual.rows, self.copies), bias_columns, threads)
        target = np.tile(dual.target, (1, self.copies))
        risk = Risk(RowLosses(target, plus, minus, parameters.loss, parameters.epsilon))
        (self.side_sums,) = dual.side_sums() * (not dual.admits_zero or parameters.groups == 2)
        sums = np.array([self.side_sums[PLUS] - self.side_sums[MINUS], self.side_sums.sum()])
        # Without β = 0 to compare with, the objective has no scale that its gap could be a share of.
        gap_tol = tol if dual.admits_zero else math.inf
        super().__init__(DenseColumns(factor, Ridge(factor, 0.0, sums[: parameters.groups])), risk, gap_tol)
        self.meets_kkt: Point | None = None

    def by_variable(self, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From [side, row] to each side's [1, variable]."""
        if self.copies == 1:
            return sides[PLUS][None].copy(), sides[MINUS][None].copy()
        return np.append(sides[PLUS], 0 * sides[PLUS])[None], np.append(0 * sides[MINUS], sides[MINUS])[None]

    def by_row(self, B: np.ndarray) -> np.ndarray:
        return B.reshape(self.copies, -1).sum(axis=0)

    def point_of(self, dual: Dual) -> Point:
        """The dual's own multipliers, with w = Φᵀβ and the biases that the KKT conditions give."""
        B = np.subtract(*self.by_variable(dual.multipliers[:, :, ALPHA].T))
        features = self.factor.features
        sums = self.exact_sums(B)
        W = sums.copy()
        W[0, features:] = 0
        F = self.factor.times(W, np.ones(B.shape))
        (outcome,) = outcome_at(dual, dual.multipliers, dual.target - F[0, : len(dual.rows)])
        plus, minus = outcome["plus_bias"], outcome["minus_bias"]
        W[0, features:] = ((plus + minus) / 2, (plus - minus) / 2)[: self.factor.biases]
        return self.point(W, F + np.where(self.signs > 0, plus, minus), B, sums)

    def start(self) -> None:
        losses = self.risk.losses
        if self.is_two_sided and losses.loss == HINGE:  # The best constant, in regression.
            self.W[0, self.factor.features] = np.median(self.dual.target)
        if self.side_sums.any():  # Spread evenly, the multipliers start inside the band.
            plus_share = self.side_sums[PLUS] / (losses.plus.sum() or 1)
            minus_share = self.side_sums[MINUS] / (losses.minus.sum() or 1)
            self.B = plus_share * losses.plus - minus_share * losses.minus
        if self.dual.is_warm:
            point = self.point_of(self.dual)
            self.B = point.B
            self.is_warm = point.gap < WARM_GAP
            self.W = point.W if point.gap < 1 else self.W
            self.ends_at(point)

    def residual(self, point: Point) -> np.ndarray:
        """target − Φw, without the biases."""
        biases = point.W[0, self.factor.features :]
        f = point.F[0] - (biases[0] + self.signs * biases[1] if len(biases) == 2 else biases[0])
        return self.dual.target - f[: len(self.dual.rows)]

    def solution(self, point: Point) -> Solution:
        multipliers, loss = self.dual.multipliers.copy(), self.dual.parameters.loss
        for side, sign in (PLUS, 1), (MINUS, -1):
            own = multipliers[:, side]
            own[:, ALPHA] = self.by_row(np.maximum(sign * point.B, 0))
            mu = own[:, COST] - own[:, ALPHA]
            if loss != HINGE:  # Near C, α has too few digits to tell μ.
                implied = implied_by(loss, sign * point.F[0], own[:, COST].copy())
                mu = np.where(mu < own[:, ALPHA], implied.mu, mu)
            own[:, MU] = np.where(own[:, MU] == np.inf, np.inf, mu)
        residual = self.residual(point)
        return Solution(multipliers, residual, outcome_at(self.dual, multipliers, residual))

    def feasible_solution(self) -> Solution:
        """Near the latest multipliers, for a later fit to start from."""
        assert self.B is not None
        feasible = self.dual.started_from(self.by_row(self.B))
        residual = self.residual(self.point_of(feasible))
        return Solution(feasible.multipliers, residual, outcome_at(self.dual, feasible.multipliers, residual))

    def violation_allowed(self, W: np.ndarray) -> float:
        return AIM * goal_at(self.dual.parameters, self.kkt_tol, -W[0, -1], 0.0)

    def has_zero_optimum(self, W: np.ndarray, B: np.ndarray) -> bool:
        is_rescaled = self.dual.parameters.is_rescaled
        return is_rescaled and not self.beyond_rounding(W * self.regulariser.penalties / NEAR_NOISE, B).any()

    def matched(self, point: Point, monitor: Monitor) -> Point:
        """With the nearest β whose Σβx is the point's w. It need not be within its bounds."""
        gradient = self.regulariser.gradient(point.W)

        def refine(B: np.ndarray, system: System, curvature: np.ndarray) -> Solver[None]:
            for _ in range(MOST_REFINEMENTS):
                excess = self.beyond_rounding(self.exact_sums(B) - gradient, B)
                if not excess.any():
                    return
                direction = yield from system.solve(excess, FINE_CG_TOL)
                B[:] -= yield Times(direction, curvature)

        # The free multipliers move alone if that is enough, or every row would become a support vector.
        is_free = (point.B != 0) & (abs(point.B) != self.risk.costs)
        for may_move in is_free, self.risk.costs[None] > 0:
            B, system = point.B.copy(), System(self, monitor)
            system.update(1.0 * may_move, np.full(point.W.shape, NO_RIDGE))
            in_lockstep(self.factor, [refine(B, system, 1.0 * may_move)])
            is_near = abs(B - point.B).max() <= SMALL_MOVE * abs(point.B).max()
            if is_near and not self.beyond_rounding(self.exact_sums(B) - gradient, B).any():
                break
        if not (np.isfinite(B).all() and np.isfinite(point.W).all()):
            return self.point_of(self.dual)
        if not system.is_factorised:  # A large column would magnify what conjugate gradients leave undone.
            return point._replace(B=B)
        sums = self.exact_sums(B)
        W = np.where(self.beyond_rounding(sums - gradient, B) * self.regulariser.penalties, sums, point.W)
        return point._replace(W=W, F=self.factor.times(W, np.ones(B.shape)), B=B)

    def ends_at(self, point: Point, sums: np.ndarray | None = None) -> bool:
        """If its fixed sums, KKT gap and duality gap all hold, with w = Σβx as far as that sum can tell."""
        B, biases = point.B, self.factor.biases
        errors = np.subtract((B.sum(), (B * self.signs).sum())[:biases], self.regulariser.fixed_sums)
        if abs(errors).max() > 8 * SUM_NOISE * abs(B).sum():
            return False
        if sums is not None:
            W = np.where(self.regulariser.penalties, sums, point.W)
            F = self.factor.times(W, np.ones(B.shape))
            point = self.point(W, F, B, self.regulariser.gradient(W))
        (outcome,) = self.solution(point).outcomes
        goal = goal_at(self.dual.parameters, self.kkt_tol, margin_of(outcome), outcome["gap"])
        if not outcome["gap"] <= SAFETY * goal > 0:
            return False
        self.meets_kkt = point
        return super().ends_at(point)


@np.errstate(all="ignore")
def solve_in_primal(
    gram: Gram,
    dual: Dual,
    primal: PrimalObjective,
    tol: float,
    options: Options,
    monitor: Monitor,
    threads: int,
    steps: int,
) -> "tuple[Solution, Matrix | None]":
    """The solution and its w. If it stops short, its best model is offered to `primal` instead."""
    problem = DualProblem(gram, dual, tol, threads)
    problem.start()
    if problem.reason is None:
        solve_together([problem], monitor, options.most_steps - steps)
    reason, point = problem.reason, problem.best
    if problem.meets_kkt is not None:  # Even if rounding, or a limit, has kept the duality gap open.
        reason, point = Reason.OPTIMAL, problem.meets_kkt
    if reason == Reason.PRECISION:
        point = problem.matched(point, monitor)
    solution = problem.solution(point)
    w = problem.factor.as_rows(point.W)
    if reason in STOPPED_SHORT:
        primal.offer(DualProblem, primal.candidate(problem.by_row(point.B), solution.residual, w=w))
    if reason == Reason.PRECISION and dual.parameters.is_rescaled and not _has_clear_margin(solution):
        reason = Reason.NO_MARGIN
    if reason != Reason.OPTIMAL:
        solution = problem.feasible_solution()
    solution.outcomes["steps"] = steps + problem.steps
    solution.outcomes["reason"] = reason
    return solution, w if reason == Reason.OPTIMAL else None


def _has_clear_margin(solution: Solution) -> bool:
    (outcome,) = solution.outcomes
    return bool(margin_of(outcome) > CLEAR_MARGIN * outcome["gap"])
