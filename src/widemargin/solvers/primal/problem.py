"""`Problem`: minimise P(W) = R(W) + Σ C·loss(ΦW), until a duality gap shows that it is solved."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.gram.factor import exact_total
from widemargin.problem.dual import Reason
from widemargin.runtime.caching import cached_property
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.dense_columns import DenseColumns
from widemargin.solvers.primal.regularisers import inner
from widemargin.solvers.primal.risk import SUM_NOISE, Risk

WARM_GAP = 0.1  # A start with a smaller duality gap is near the optimum.
LOOSEST_TOL, TIGHTEST_TOL = 0.1, 1e-13
# With a tiny C the optimum gains little on W = 0, and yet its direction decides the predictions. So the gap
# P − D must also be at most tol · GAIN_FACTOR · (P(0) − D).
GAIN_FACTOR = 10


class Point(NamedTuple):
    """Weights and their values F = ΦW, with multipliers that bound how far they are from the optimum."""

    W: np.ndarray  # [function, column]
    F: np.ndarray  # [function, row]
    B: np.ndarray
    primal: float
    dual: float  # No weights have a lower P.
    row_gap: float  # The part of their difference that comes from multipliers that F does not imply.
    dual_scale: float = 1.0  # What B is multiplied by, to be feasible in the dual.

    @property
    def gap(self) -> float:
        """The duality gap as a share of the smaller objective, and so at least its share of the optimum."""
        gap = (self.primal - self.dual) / (min(abs(self.primal), abs(self.dual)) + 1e-300)
        return gap if math.isfinite(gap) else math.inf


class Problem:
    """One function or, with Crammer and Singer's loss, one for each class. It keeps its solvers' progress."""

    def __init__(self, dense: DenseColumns, risk: Risk, tol: float) -> None:
        self.dense = dense
        self.factor = factor = dense.factor
        self.regulariser = dense.regulariser
        self.risk = risk
        self.given_tol = self.tol = tol if tol == math.inf else min(tol, LOOSEST_TOL)  # For the duality gap.
        # Where the next solver starts, and whether that is thought to be near the optimum.
        self.W = np.zeros((len(risk.losses.target), factor.width))
        self.B: np.ndarray | None = None
        self.is_warm = False
        self.steps = 0
        self.reason: Reason | None = None  # Why it has ended, once it has.
        # The lowest P so far, and in the end the solution.
        self.best = Point(self.W, self.W, self.W, math.nan, 0.0, 0.0)
        self.bound = -math.inf  # The highest dual objective so far.

    def point(self, W: np.ndarray, F: np.ndarray, B: np.ndarray, sums: np.ndarray) -> Point:
        """`sums` is ΦᵀB."""
        scale, conjugate = self.regulariser.conjugate(W, sums)
        loss, dual = self.risk.objectives(F, B, 1.0, self.origin_noise(W))
        row_gap = loss - dual + inner(W, sums)
        if scale < 1:
            dual = self.risk.objectives(F, B, scale)[1]
        point = Point(W, F, B, self.regulariser.value(W) + loss, dual - conjugate, row_gap, scale)
        self.bound = max(self.bound, point.dual)
        if point.primal < self.best.primal or math.isnan(self.best.primal):
            self.best = point
        if self.regulariser.bias_penalty and self.bound > 0:
            gain = self.objective_at_zero / self.bound - 1
            self.tol = min(self.given_tol, max(self.given_tol * GAIN_FACTOR * gain, TIGHTEST_TOL))
        return point

    @cached_property
    def objective_at_zero(self) -> float:
        zeros = np.zeros(self.risk.losses.target.shape)
        return self.risk.objectives(zeros, zeros)[0]

    # Starts.

    def start_at(self, point: Point) -> None:
        """Start from its multipliers, and from its weights if they beat W = 0."""
        self.B = point.B
        self.is_warm = point.primal < self.objective_at_zero
        self.W = point.W if self.is_warm else self.W

    def start_from(self, W: np.ndarray, B: np.ndarray | None) -> None:
        """The same with an earlier fit, whose rows and parameters may have been others."""
        F = self.factor.times(W, np.ones(self.risk.losses.target.shape))
        self.start_at(self.point(W, F, np.zeros(F.shape), np.zeros(W.shape)))
        self.B = None if B is None else self.risk.clipped(B)

    def known_values(self) -> np.ndarray | None:
        """F at the start, if that needs no pass."""
        if not self.W.any():
            return np.zeros(self.risk.losses.target.shape)
        return self.best.F if self.best.W is self.W and not math.isnan(self.best.primal) else None

    # Smoothing.

    def exact_sums(self, B: np.ndarray) -> np.ndarray:
        """ΦᵀB, summed in twice float64's precision."""
        return np.array([exact_total(self.factor.exact_sum(beta)) for beta in B])

    def beyond_rounding(self, excess: np.ndarray, B: np.ndarray) -> np.ndarray:
        """An error of ΦᵀB, where it is more than the last digits of B can explain; and 0 elsewhere."""
        noise = SUM_NOISE * np.array([self.factor.column_norms(abs(beta), 1) for beta in B])
        return np.where(abs(excess) > noise, excess, 0)

    def origin_noise(self, W: np.ndarray) -> float:
        """What rounding takes from the values of a `ShiftedFactor`."""
        return 0.0 if self.factor.origin is None else 4 * SUM_NOISE * float(abs(W * self.factor.origin).sum())

    # The end.

    def end(self, reason: Reason, point: Point | None = None) -> None:
        self.reason = reason
        self.best = point or self.best

    def meets_limit(self, most_steps: int, monitor: Monitor) -> bool:
        if self.steps >= most_steps or monitor.is_late():
            self.end(Reason.MAX_ITER if self.steps >= most_steps else Reason.MAX_TIME)
        return self.reason is not None

    @property
    def latest_multipliers(self) -> np.ndarray:
        """The solution's or, if it stopped short, those to go on from."""
        return self.best.B if self.reason == Reason.OPTIMAL or self.B is None else self.B

    @property
    def needs_no_refinement(self) -> bool:
        """Whether any iterate with a small duality gap will do: no weight need be 0, and no sum exact."""
        return self.regulariser.is_smooth and not self.fixes_sums

    @property
    def fixes_sums(self) -> bool:
        """Whether a free bias or a large column fixes a sum of β."""
        return self.regulariser.bias_penalty == 0 or len(self.dense.large) > 0

    # A problem that must also meet the KKT conditions row by row overrides the rest.

    def ends_at(self, point: Point, sums: np.ndarray | None = None) -> bool:
        """Whether this point is the solution. `sums` is ΦᵀB, if it may differ from R's gradient."""
        # The first step's gain may be too small for float64 to see in the gap.
        is_untried = self.needs_no_refinement and not (self.steps or point.W.any())
        if point.gap <= self.tol and not is_untried:
            self.end(Reason.OPTIMAL, point)
        return self.reason is not None

    def violation_allowed(self, W: np.ndarray) -> float:
        """How far a row's value may be from those that its multiplier allows."""
        return math.inf

    def has_zero_optimum(self, W: np.ndarray, B: np.ndarray) -> bool:
        """Whether the optimum is plainly W = 0, where that is no model."""
        return False
