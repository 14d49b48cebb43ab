"""`Risk`: the sum of the rows' losses, and the multipliers that their values F = ΦW imply."""

from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF
from widemargin.problem.losses import HINGE, LOSSES, SQUARED_HINGE, implied_at
from widemargin.runtime.compiler import compiled, inlined, summing
from widemargin.solvers.primal.row_losses import (
    CRAMMER_SINGER,
    Pair,
    RowLosses,
    joint_objectives,
    project,
    proximal,
    row_objectives,
)

SLACK_NOISE = 1e-13  # Of the targets. A smaller slack is rounding, which a huge C must not make count.
SUM_NOISE = 2 * UNIT_ROUNDOFF[DOUBLE]  # Of a sum whose terms are each right to their last digit.
SAMPLE = 256  # Rows from which a typical size is judged.
BLOCK = 512  # Rows whose numbers stay in the first-level cache.


def sample_median(values: np.ndarray) -> float:
    """Of the positive values, or else 1."""
    values = values[:: 1 + len(values) // SAMPLE]
    values = np.sort(values[values > 0])
    return float(values[len(values) // 2]) if len(values) else 1.0


class Implied(NamedTuple):
    F: np.ndarray
    B: np.ndarray
    curvature: np.ndarray  # −∂β/∂f


class Smoothing(NamedTuple):
    """How the kinks are smoothed."""

    tau: np.ndarray
    centre: np.ndarray


@summing
def _sum_objectives(
    loss: int, losses: RowLosses, f: np.ndarray, beta: np.ndarray, share: float, noise: float
) -> Pair:
    target, plus, minus, primal, dual = losses.target[0], losses.plus[0], losses.minus[0], 0.0, 0.0
    for i in range(len(f)):
        own = row_objectives(loss, losses.epsilon, target[i], plus[i], minus[i], f[i], share * beta[i], noise)
        primal, dual = primal + own[0], dual + own[1]
    return primal, dual


@compiled
def _objectives(losses: RowLosses, F: np.ndarray, B: np.ndarray, share: float, noise: float) -> Pair:
    # With a constant loss, the compiler makes a loop of vectors.
    if losses.loss == HINGE:
        return _sum_objectives(HINGE, losses, F[0], B[0], share, noise)
    if losses.loss == SQUARED_HINGE:
        return _sum_objectives(SQUARED_HINGE, losses, F[0], B[0], share, noise)
    if losses.loss != CRAMMER_SINGER:
        return _sum_objectives(losses.loss, losses, F[0], B[0], share, noise)
    primal = dual = 0.0
    for i in range(F.shape[1]):
        own = joint_objectives(losses, i, F[:, i], B[:, i], noise)
        primal, dual = primal + own[0], dual + own[1]
    return primal, dual


@inlined
def _imply_each(loss: int, losses: RowLosses, smoothing: Smoothing, out: Implied, rows: slice) -> None:
    target, plus, minus = losses.target[0, rows], losses.plus[0, rows], losses.minus[0, rows]
    tau, centre = smoothing.tau[rows], smoothing.centre[0, rows]
    f, beta, curvature = out.F[0, rows], out.B[0, rows], out.curvature[0, rows]
    for i in range(len(f)):
        r = target[i] - f[i] + tau[i] * centre[i]
        beta[i], curvature[i] = proximal(loss, losses.epsilon, r, plus[i], minus[i], tau[i])


@inlined
def _imply_smoothly(losses: RowLosses, out: Implied, i: int) -> None:
    y, C = 1.0 if losses.plus[0, i] > 0 else -1.0, losses.plus[0, i] + losses.minus[0, i]
    alpha, _, out.curvature[0, i] = implied_at(losses.loss, y * out.F[0, i], C)
    out.B[0, i] = y * alpha


@inlined
def _imply_jointly(losses: RowLosses, smoothing: Smoothing, out: Implied, i: int) -> None:
    beta, plus, tau = out.B[:, i], losses.plus[:, i], smoothing.tau[i]
    for k in range(len(beta)):
        beta[k] = losses.target[k, i] - out.F[k, i] + tau * smoothing.centre[k, i]
    free = project(beta, plus, tau)
    for k in range(len(beta)):
        out.curvature[k, i] = 1 / tau if beta[k] < plus[k] and free > 1 else 0.0


@summing
def _derivatives(before: np.ndarray, beta: np.ndarray, curvature: np.ndarray, change: np.ndarray) -> Pair:
    """Along `change`: the rise of the first derivative since β was `before`, and the second derivative."""
    slope = second = 0.0
    for i in range(len(beta)):
        slope += (before[i] - beta[i]) * change[i]
        second += curvature[i] * change[i] * change[i]
    return slope, second


@compiled
def _imply(
    losses: RowLosses, smoothing: Smoothing, start: Implied, change: np.ndarray, share: float, out: Implied
) -> Pair:
    slope = second = 0.0
    for first in range(0, change.shape[1], BLOCK):
        last = min(first + BLOCK, change.shape[1])
        rows = slice(first, last)
        for k in range(len(change)):
            f, before, step = out.F[k, rows], start.F[k, rows], change[k, rows]
            for i in range(len(f)):
                f[i] = before[i] + share * step[i]
        if losses.loss == HINGE:
            _imply_each(HINGE, losses, smoothing, out, rows)
        elif losses.loss == SQUARED_HINGE:
            _imply_each(SQUARED_HINGE, losses, smoothing, out, rows)
        else:
            for i in range(first, last):
                if losses.loss == CRAMMER_SINGER:
                    _imply_jointly(losses, smoothing, out, i)
                else:
                    _imply_smoothly(losses, out, i)
        for k in range(len(change)):
            own = _derivatives(start.B[k, rows], out.B[k, rows], out.curvature[k, rows], change[k, rows])
            slope, second = slope + own[0], second + own[1]
    return slope, second


class Risk:
    def __init__(self, losses: RowLosses) -> None:
        self.losses = losses
        self.noise = SLACK_NOISE * float(
            abs(losses.target[:, :: 1 + losses.target.shape[1] // SAMPLE]).mean()
        )
        self.is_joint = losses.loss == CRAMMER_SINGER
        self.has_kinks = losses.loss in (HINGE, CRAMMER_SINGER)
        self.costs = losses.plus.max(axis=0) if self.is_joint else np.maximum(losses.plus[0], losses.minus[0])

    def no_smoothing(self) -> Smoothing:
        return Smoothing(np.zeros(len(self.costs)), np.zeros(self.losses.target.shape))

    def implied(self, F: np.ndarray, smoothing: Smoothing) -> Implied:
        return self.moved(Implied(F, F, F), F, 0.0, smoothing)[0]

    def moved(
        self, start: Implied, change: np.ndarray, share: float, smoothing: Smoothing
    ) -> tuple[Implied, float, float]:
        """What F + share·change implies, and the `_derivatives` there."""
        out = Implied(*(np.empty(change.shape) for _ in Implied._fields))
        slope, second = _imply(self.losses, smoothing, start, change, share, out)
        if self.is_joint:
            second = float((self.curvature_times(out.curvature, change) * change).sum())
        return out, slope, second

    def objectives(self, F: np.ndarray, B: np.ndarray, share: float = 1.0, noise: float = 0.0) -> Pair:
        """Σ C·loss at F, and Σ β·target − h(β) at `share` times B."""
        return _objectives(self.losses, F, B, share, self.noise + noise)

    def curvature_times(self, curvature: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How far β falls if F rises by `change`, to first order."""
        fall = curvature * change
        if self.is_joint:
            fall -= curvature * (fall.sum(axis=0) / (curvature.sum(axis=0) + 1e-300))
        return fall

    def clipped(self, B: np.ndarray) -> np.ndarray:
        """The nearest multipliers that are within their bounds."""
        _, plus, minus, loss, _ = self.losses
        if self.is_joint:
            own = self.losses.target > 0
            others = np.where(own, 0, B.clip(max=0))
            others *= np.minimum(1, self.costs / (1e-300 - others.sum(axis=0)))
            return others - own * others.sum(axis=0)
        if any(known.is_boxed for known in LOSSES.values() if known.code == loss):
            return np.minimum(np.maximum(B, -minus), plus)
        return np.where(np.where(B > 0, plus, minus) > 0, B, 0.0)
