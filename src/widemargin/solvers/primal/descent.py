"""Dual coordinate descent (Hsieh et al., 2008), for problems that share their passes.

A pass costs what a gradient does, and a few are enough if the rows are nearly independent, as texts are.
Where they are not, it crawls, and Newton's method goes on from where it has got to.

The `DenseColumns` would shorten every step. So a pass sees them whitened and small, and the method of
multipliers corrects their weights after each.
"""

import math

import numpy as np

from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.problem import WARM_GAP, Point, Problem
from widemargin.solvers.primal.sweep import FAR, GAP, SHRUNK, VIOLATION, Sweep, take_pass

# A pass measures each row before its step, and so overstates the gap that it leaves by about this factor.
OVERSTATEMENT = 3
ROUND = 12  # Passes over all the rows, or as much work on the active ones, between two checks.
# In `find_start`: how much shorter the steps are, and how many rows stay together. From 3 to 24 times shorter
# did about equally well on seven sets, and mostly saved one Newton step.
SHORTER, TOGETHER = 6, 16
FAR_SHARE = 0.1  # Of the last pass's worst violation.
# A round has got nowhere if it leaves this duality gap, and this share of the objective at W = 0.
HOPELESS_GAP, HOPELESS_SHARE = 100, 0.1
HUGE = 1e100


def _is_hopeless(problem: Problem, point: Point) -> bool:
    return point.gap > HOPELESS_GAP and not point.primal < HOPELESS_SHARE * problem.objective_at_zero


class Descent:
    """The problems differ only in their rows' targets and costs."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems
        self.first = first = problems[0]
        self.dense = dense = first.dense
        self.factor = factor = dense.whitened_factor
        self.losses = first.risk.losses
        if len(problems) > 1:
            arrays = zip(*(each.risk.losses[:3] for each in problems), strict=True)
            target, plus, minus = map(np.concatenate, arrays)
            self.losses = self.losses._replace(target=target, plus=plus, minus=minus)
        self.B = np.zeros(self.losses.target.shape)
        functions = len(first.W)
        self.places = [slice(k * functions, (k + 1) * functions) for k in range(len(problems))]
        flat, self.W = factor.zeros(len(self.B))
        self.whitened_W = self.W[:, factor.features :]
        for problem, own in zip(problems, self.places, strict=True):
            self.B[own] = 0 if problem.B is None else problem.B
        if any(problem.B is not None for problem in problems):
            self.W[:] = factor.transposed_times(self.B)
        self.whitened_W[:] = np.concatenate([each.W[:, dense.index] for each in problems]) @ dense.R.T
        self.sweep = Sweep(
            flat,
            self.B,
            is_active=np.empty(self.B.shape[::-1], bool),
            order=np.empty(2 * factor.rows, np.intp),
            squares=dense.other_squares + ((factor.bias_columns**2).sum(axis=0) + 1 / HUGE),
            lines=np.tile(factor.row_buffer(len(self.B)), (3, 1)),
            tallies=np.full((2, 2, len(self.B)), HUGE),
            limits=np.full((2, len(self.B)), HUGE),
        )
        self.passes = 0
        self.work = 0.0  # In passes over all the rows.
        self.aim = 1.0  # Times the tolerances.

    def weights(self, own: slice) -> np.ndarray:
        """In the problems' own columns."""
        W = self.W[own, : self.first.factor.width].copy()
        W[:, self.dense.index] = self.whitened_W[own] @ self.dense.T.T
        return W

    def excess(self) -> np.ndarray:
        """The dense columns' part of ΦᵀB, less the regulariser's gradient."""
        sums = np.einsum("ki,ji->kj", self.B, self.dense.values)
        return sums - self.dense.gradient(self.whitened_W @ self.dense.T.T)

    def balance(self, problem: Problem, own: slice) -> np.ndarray:
        """Make a problem's sums exact. Returns the `excess` that is left."""
        risk, B, weights = problem.risk, self.B[own], self.whitened_W[own] @ self.dense.T.T
        is_free = (B != 0) & ~(risk.has_kinks & (abs(B) >= risk.costs))
        B[:] = self.dense.balanced(risk, B, is_free, weights)
        self.W[own, : self.factor.features] = problem.exact_sums(B)[:, : self.factor.features]
        return self.dense.excess(B, weights)

    def take_round(self, is_open: np.ndarray, until: float, monitor: Monitor) -> bool:
        """Make every row active, and take passes. Returns whether the problems seem to be solved."""
        factor, sweep = self.factor, self.sweep
        tols = np.array([problem.tol for problem in self.problems])
        tally = sweep.tallies[0]
        count = factor.rows
        sweep.is_active[:] = is_open
        sweep.order[:count] = np.arange(count)
        while self.work < until and not monitor.is_late():
            self.passes += 1
            sweep.limits[SHRUNK] = tally[VIOLATION]
            sweep.limits[FAR] = FAR_SHARE * tally[VIOLATION]
            sweep.tallies[:] = 0
            count, visits = take_pass(factor.design, self.losses, sweep, count, self.passes)
            self.work += visits / factor.rows + factor.passes_for(factor.call_cost)
            self.whitened_W += self.excess() @ self.dense.T
            # Near the optimum, the objective is at least half of Σ β·target.
            products = np.einsum("ij,ij->i", self.B, self.losses.target).reshape(len(self.problems), -1)
            allowed = self.aim * OVERSTATEMENT * tols * (abs(products.sum(axis=1)) / 2 + 1 / HUGE)
            is_near = (tally[GAP, :: len(self.first.W)] <= allowed).all()
            if is_near and tally[VIOLATION].max() <= self.aim * self.first.violation_allowed(self.W):
                self.aim /= 2
                return True
        return False

    def find_start(self) -> None:
        """One pass of short steps, which already puts most rows outside the margin.

        Its order need hardly be random, so it keeps a few rows together, which is quicker to read.
        """
        count = self.factor.rows // TOGETHER * TOGETHER
        groups = np.random.default_rng(0).permutation(count // TOGETHER)
        self.sweep.order[:count] = np.arange(count).reshape(-1, TOGETHER)[groups].ravel()
        self.sweep.is_active[:] = True
        short = self.sweep._replace(squares=SHORTER * self.sweep.squares)
        take_pass(self.factor.design, self.losses, short, count, 0)
        for problem, own in zip(self.problems, self.places, strict=True):
            problem.start_from(self.weights(own), None)
            problem.is_warm = False
            problem.steps += 1

    def run(self, budget: float, monitor: Monitor, most_steps: int) -> None:
        """Solve the problems, or leave a start for those that take more than `budget` passes."""
        first, dense = self.first, self.dense
        is_open = np.ones(len(self.B), bool)
        while is_open.any():
            seems_solved = self.take_round(is_open, min(self.work + ROUND, budget, most_steps), monitor)
            unsolved = [
                (p, own) for p, own in zip(self.problems, self.places, strict=True) if is_open[own.start]
            ]
            # A large column's least error would swamp the duality gap.
            is_balanced = len(dense.large) > 0 or (seems_solved and first.fixes_sums)
            excess = self.excess()
            for problem, own in unsolved if is_balanced else ():
                excess[own] = self.balance(problem, own)
            where = np.broadcast_to(is_open[:, None], self.B.shape)
            if len(dense.large):
                F = first.factor.times(self.weights(slice(None)), where)
            else:
                F = self.factor.flat_times(self.sweep.W, where)
            for problem, own in unsolved:
                W = self.weights(own)
                sums = W.copy()
                sums[:, dense.index] = dense.gradient(W[:, dense.index]) + excess[own]
                point = problem.point(W, F[own], self.B[own].copy(), sums)
                problem.steps = min(math.ceil(self.work), most_steps)
                monitor.report_gap(point.gap, problem.tol, "duality gap")
                is_exact = is_balanced and not excess[own, : len(dense.large)].any()
                if (is_exact or problem.regulariser.bias_penalty) and problem.ends_at(point):
                    is_open[own] = False
                elif (
                    self.work >= min(budget, most_steps) or _is_hopeless(problem, point) or monitor.is_late()
                ):
                    is_open[own] = False
                    problem.start_at(point)
                    problem.is_warm = point.gap < WARM_GAP
