"""The augmented Lagrangian's bands: how widely each kink is smoothed, and around which multiplier."""

import math

import numpy as np

from widemargin.problem.losses import SQUARED_HINGE
from widemargin.solvers.primal.problem import Problem
from widemargin.solvers.primal.regularisers import inner
from widemargin.solvers.primal.risk import Implied, Smoothing, sample_median
from widemargin.solvers.primal.row_losses import Pair

# The first band holds nearly every row, and so is as easy as least squares. It is this many typical residuals
# wide, or a share of that from a warm start. A weight's first band is worth about WEIGHT_WIDTH in f.
FIRST_WIDTH, WARM_SHARE, WEIGHT_WIDTH = 2.0, 0.1, 0.3
# With a huge C, or huge columns, the multipliers may stay far below C, and a band of that width would be
# needlessly stiff. So the first τ is at least this share of a typical ‖x‖² or, with the L1 norm, of ‖x‖.
LEAST_TAU, LEAST_L1_TAU = 0.01, 0.1
TALL = 20  # Rows for each column. With more they are seldom separable, and that share falls in proportion.
STIFF_SQUARES = 10  # The squared hinge has no kink, but gets a band too if that would be wider than this.
OUTLIER = 1e3  # A row whose cost or norm is more than this many times a typical one is smoothed more softly.
# β is read off a row's depth in the band, τ|β|. That must stay above this share of the values, and this many
# times their rounding.
LEAST_DEPTH, NOISE_MARGIN = 1e-8, 1e3
# Factors for τ, after a minimum that took: one step, and left about as many rows in the band; one step; up to
# MANY_STEPS; or more.
NARROWINGS, MANY_STEPS = (0.01, 0.1, 0.25, 0.5), 10
FEW_CHANGED = 0.05  # Of those rows.
SURVIVING_SHARE = 0.05  # With no targets to give f a scale: how much of Σβx is taken not to cancel.
AIM = 0.7  # Of the width at which smoothing costs just what it may.
DAMPING = 1e-10  # A weight that R does not curve gets this share of the curvature that rows could give it.


class Bands:
    """Of the rows' losses and, with the L1 norm, of the weights. A τ of 0 smooths nothing."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        risk, width, squares = problem.risk, problem.factor.width, problem.dense.squares
        is_ridge = problem.regulariser.is_smooth
        factor = WARM_SHARE if problem.is_warm else 1.0
        cost, square = sample_median(risk.costs), sample_median(squares)
        least_width = cost * (LEAST_TAU * square if is_ridge else LEAST_L1_TAU * math.sqrt(square))
        least_width *= min(1, TALL * width / len(squares))
        is_stiff = least_width > STIFF_SQUARES or (not is_ridge and squares.max() > OUTLIER**2 * square)
        self.smooths_rows = risk.has_kinks or (risk.losses.loss == SQUARED_HINGE and is_stiff)
        tau = np.zeros(len(squares))
        if self.smooths_rows:
            first_width = FIRST_WIDTH * self._typical_residual(cost, square) * risk.has_kinks
            stiffness = np.minimum(risk.costs, OUTLIER * cost * np.sqrt(square / np.maximum(square, squares)))
            tau = factor * max(first_width, least_width) / np.where(stiffness > 0, stiffness, cost)
        self.of_rows = Smoothing(tau, np.zeros(risk.losses.target.shape) if problem.B is None else problem.B)
        self.typical_curvature = 1 / sample_median(tau) if self.smooths_rows else cost
        self.in_band = len(squares)  # Rows, at the last minimum.

        self.of_weights = Smoothing(np.zeros((1, width)), np.zeros(problem.W.shape))
        self.damping = np.zeros((1, width))
        if not is_ridge:
            weights = risk.costs * np.minimum(1, OUTLIER * square / np.maximum(square, squares))
            curvatures = problem.factor.column_norms(weights, 2)[None]
            curvatures[curvatures == 0] = 1
            tau = (
                factor * WEIGHT_WIDTH * np.sqrt(weights.sum() / curvatures) / problem.regulariser.penalties**2
            )
            self.of_weights = self.of_weights._replace(tau=tau)
            self.damping = DAMPING * curvatures * min(1, self.typical_curvature / cost)

    def _typical_residual(self, cost: float, square: float) -> float:
        problem, target = self.problem, self.problem.risk.losses.target
        if not target.any():
            return cost * square * problem.factor.rows / problem.factor.width * SURVIVING_SHARE
        bias = 0.0 if problem.regulariser.bias_penalty else problem.W[0, problem.factor.features]
        return sample_median(abs(target - bias).max(axis=0))

    def damped(self, ridge: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """R's curvature, made positive."""
        ridge = ridge + self.damping
        if not self.problem.regulariser.bias_penalty:
            ridge[:, self.problem.factor.features :] = DAMPING * (curvature.max() or self.typical_curvature)
        return ridge

    def violation(self, B: np.ndarray) -> float:
        """The most by which a row's value is off what its multiplier allows."""
        return float((self.of_rows.tau * abs(B - self.of_rows.centre)).max()) if self.smooths_rows else 0.0

    def movement(self, B: np.ndarray, gradient: np.ndarray) -> float:
        """Σ τ (multiplier − centre)²: about what the dual gains if the centres move there."""
        moves = (self.of_rows, B), (self.of_weights, gradient)
        return sum(inner(tau * (now - centre), now - centre) for (tau, centre), now in moves)

    def recentre(self, rows: Implied, gradient: np.ndarray, steps: int, gap_ratios: Pair) -> None:
        """At a minimum of so many steps. `gap_ratios` are what smoothing costs, over what it may."""
        in_band = int(np.count_nonzero(rows.curvature != 0))
        has_changed = abs(in_band - self.in_band) > FEW_CHANGED * in_band
        least = NARROWINGS[(steps > 1 or has_changed) + (steps > 1) + (steps > MANY_STEPS)]
        self.in_band = in_band
        # That cost falls as the square of the width, and a needlessly narrow band only takes more steps.
        of_rows, of_weights = (max(least, AIM / math.sqrt(max(excess, AIM**2))) for excess in gap_ratios)
        if depth := float((self.of_rows.tau * abs(rows.B)).max()):
            values = sample_median(abs(rows.F[0]) + abs(self.problem.risk.losses.target[0]))
            noise = self.problem.origin_noise(self.problem.W)
            of_rows = max(of_rows, (LEAST_DEPTH * values + NOISE_MARGIN * noise) / depth)
        self.of_rows = Smoothing(of_rows * self.of_rows.tau, rows.B)
        self.of_weights = Smoothing(of_weights * self.of_weights.tau, gradient)
