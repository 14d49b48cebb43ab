"""Dual coordinate descent (Hsieh et al., 2008), for problems that share their passes.

A pass costs what a gradient does, and a few are enough if the rows are nearly independent, as texts are.
Where they are not, it crawls, and Newton's method goes on from where it has got to.

A bias's column, which all rows share, would shorten every step. So it counts as a small column during a
pass, and the method of multipliers corrects the bias after each.
"""

import math

import numpy as np

from widemargin.gram.factor import RowFactor
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.problem import WARM_GAP, Problem, usual
from widemargin.solvers.primal.sweep import FAR, GAP, SHRUNK, VIOLATION, Sweep, take_pass

# A pass measures each row before its step, and so overstates the gap that it leaves by about this factor.
OVERSTATEMENT = 3
ROUND = 12  # Passes over all the rows, or as much work on the active ones, between two checks.
BIAS_SHARE = 0.03  # The square of a bias's column, as a share of a usual ‖x‖².
# In `find_start`: how much shorter the steps are, and how many rows stay together.
SHORTER, TOGETHER = 3, 16
FAR_SHARE = 0.1  # Of the last pass's worst violation.
HOPELESS_GAP = 100  # A round that leaves more has got nowhere.
HUGE = 1e100


class Descent:
    """The problems differ only in their rows' targets and costs."""

    def __init__(self, factor: RowFactor, problems: list[Problem], squares: np.ndarray) -> None:
        self.factor = factor
        self.problems = problems
        self.first = first = problems[0]
        self.terms = first.risk.terms
        if len(problems) > 1:
            arrays = zip(*(each.risk.terms[:3] for each in problems), strict=True)
            target, plus, minus = map(np.concatenate, arrays)
            self.terms = self.terms._replace(target=target, plus=plus, minus=minus)
        self.B = np.zeros(self.terms.target.shape)
        functions = len(first.W)
        self.places = [slice(k * functions, (k + 1) * functions) for k in range(len(problems))]
        flat, self.W = factor.zeros(len(self.B))
        self.biases = self.W[:, factor.features :]
        for problem, own in zip(problems, self.places, strict=True):
            self.B[own] = 0 if problem.B is None else problem.B
        if any(problem.B is not None for problem in problems):
            self.W[:] = factor.transposed_times(self.B)
        self.biases[:] = np.concatenate([each.W[:, factor.features :] for each in problems])
        rate = 1 / (1 / (BIAS_SHARE * usual(squares)) + first.regulariser.bias_price)
        self.sweep = Sweep(
            flat,
            self.B,
            is_active=np.empty(self.B.shape[::-1], bool),
            order=np.empty(2 * factor.rows, np.intp),
            squares=squares + (factor.biases * rate or 1 / HUGE),
            bias_rate=rate,
            lines=np.tile(factor.line(len(self.B)), (3, 1)),
            tallies=np.full((2, 2, len(self.B)), HUGE),
            limits=np.full((2, len(self.B)), HUGE),
        )
        self.passes = 0
        self.work = 0.0  # In passes over all the rows.
        self.aim = 1.0  # Times the tolerances.

    def bias_sums(self) -> np.ndarray:
        """The biases' columns of ΦᵀB."""
        signed = [np.einsum("ij,j->i", self.B, self.factor.design.signs)] if self.factor.biases == 2 else []
        return np.array([self.B.sum(axis=1), *signed]).T[:, : self.factor.biases]

    def take_round(self, is_open: np.ndarray, until: float, monitor: Monitor) -> bool:
        """Make every row active, and take passes. Returns whether the problems seem to be solved."""
        factor, sweep, regulariser = self.factor, self.sweep, self.first.regulariser
        tally = sweep.tallies[0]
        count = factor.rows
        sweep.is_active[:] = is_open
        sweep.order[:count] = np.arange(count)
        while self.work < until and not monitor.is_late():
            self.passes += 1
            sweep.limits[SHRUNK] = tally[VIOLATION]
            sweep.limits[FAR] = FAR_SHARE * tally[VIOLATION]
            sweep.tallies[:] = 0
            count, visits = take_pass(factor.design, self.terms, sweep, count, self.passes)
            self.work += visits / factor.rows + factor.passes_for(factor.call_cost)
            excess = self.bias_sums() - regulariser.fixed_sums - regulariser.bias_price * self.biases
            self.biases += sweep.bias_rate * excess
            # Near the optimum, the objective is at least half of Σ β·target.
            products = np.einsum("ij,ij->i", self.B, self.terms.target).reshape(len(self.problems), -1)
            allowed = self.aim * OVERSTATEMENT * self.first.tol * (abs(products.sum(axis=1)) / 2 + 1 / HUGE)
            is_near = (tally[GAP, :: len(self.first.W)] <= allowed).all()
            if is_near and tally[VIOLATION].max() <= self.aim * self.first.violation_allowed(self.W):
                self.aim /= 2
                return True
        return False

    def find_start(self) -> None:
        """One pass of short steps, which already puts most rows outside the margin.

        Its order need hardly be random, so it keeps a few rows together, which is quicker to read.
        """
        order, count = self.factor.design.order, self.factor.rows // TOGETHER * TOGETHER
        groups = np.random.default_rng(0).permutation(count // TOGETHER)
        self.sweep.order[:count] = order[:count].reshape(-1, TOGETHER)[groups].ravel()
        self.sweep.is_active[:] = True
        short = self.sweep._replace(squares=SHORTER * self.sweep.squares)
        take_pass(self.factor.design, self.terms, short, count, 0)
        for problem, own in zip(self.problems, self.places, strict=True):
            problem.start_from(self.W[own].copy(), None)
            problem.is_warm = False
            problem.steps += 1

    def run(self, budget: float, monitor: Monitor, most_steps: int) -> None:
        """Solve the problems, or leave a start for those that take more than `budget` passes."""
        first, features = self.first, self.factor.features
        is_open = np.ones(len(self.B), bool)
        while is_open.any():
            seems_solved = self.take_round(is_open, min(self.work + ROUND, budget, most_steps), monitor)
            exact = None
            if seems_solved and not first.is_plain:
                is_free = (self.B != 0) & ~(first.risk.has_kinks & (abs(self.B) >= first.risk.costs))
                self.B[:] = first.balanced(self.B, is_free)
                exact = first.exact_sums(self.B)
                self.W[:, :features] = exact[:, :features]
            F = self.factor.flat_times(self.sweep.W, np.broadcast_to(is_open[:, None], self.B.shape))
            bias_sums = self.bias_sums()
            for problem, own in zip(self.problems, self.places, strict=True):
                if not is_open[own.start]:
                    continue
                W = self.W[own].copy()
                sums = np.hstack([W[:, :features], bias_sums[own]])
                point = problem.point(W, F[own], self.B[own].copy(), sums)
                problem.steps = min(math.ceil(self.work), most_steps)
                monitor.report_gap(point.gap, problem.tol, "duality gap")
                if (problem.is_plain or exact is not None) and problem.ends_at(point):
                    is_open[own] = False
                elif self.work >= min(budget, most_steps) or point.gap > HOPELESS_GAP or monitor.is_late():
                    is_open[own] = False
                    problem.start_at(point)
                    problem.is_warm = point.gap < WARM_GAP
