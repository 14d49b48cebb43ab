"""`Dual`: the one problem that every estimator reduces to, and `Solution`, its answer.

    minimise  Ψ = ½ βᵀKβ − targetᵀβ + Σ h(α⁺) + Σ h(α⁻),   β = α⁺ − α⁻,   0 ≤ α⁺ ≤ C⁺,   0 ≤ α⁻ ≤ C⁻

with Σβ held at its starting value or, in the ν forms, Σα⁺ and Σα⁻ each held at theirs. A row's two
*sides*, PLUS and MINUS, are regression's α and α*, and share its kernel values. In classification a row has
only the side of its label, so β = yα.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import Matrix
from widemargin.problem.losses import HINGE, penalty
from widemargin.runtime.compiler import compiled, inner

PLUS, MINUS = 0, 1
ALPHA, MU, COST = 0, 1, 2  # α, the multiplier μ = C − α of its slack, and C.
BOUND_ROUNDING = 1e-12  # A given α within this share of its bound was at the bound.
SUM_ROUNDING = 1e-14  # A sum of α, or a step, is exact to this share of itself.


class Parameters(NamedTuple):
    """What all the variables of a dual share."""

    loss: int = HINGE
    epsilon: float = 0.0
    groups: int = 1  # How many equality constraints there are: 2 if each side has its own sum.
    # ν-SVC and the hard margin divide their solution, and so its KKT gap, by the margin r that it turns out
    # to have. Their gap must reach tol·min(r, margin_cap). It is 0 in the other forms.
    margin_cap: float = 0.0

    @property
    def is_rescaled(self) -> bool:
        return self.margin_cap > 0


class Snapshot(NamedTuple):
    """The residuals of one problem in mid-fit. Those of shrunk variables are from earlier values of β."""

    residual: np.ndarray
    error_bound: np.ndarray  # A bound on each one's rounding error.
    as_of: np.ndarray  # Which of `betas` each one was computed from, or −1 if it is not known.
    betas: list[tuple[np.ndarray, np.ndarray]]  # As (support, its β). The last is the latest.

    def renumbered(self, old: np.ndarray, new: np.ndarray) -> "Snapshot":
        """Variable t was old[t], or is unknown if that is −1; support vector s becomes new[s]."""
        as_of = np.where(old < 0, -1, self.as_of[old])
        betas = [(new[support], beta) for support, beta in self.betas]
        return Snapshot(self.residual[old], self.error_bound[old], as_of, betas)


@dataclass(frozen=True)
class Dual:
    """Independent problems, end to end: problem p has variables offsets[p] to offsets[p + 1]."""

    rows: np.ndarray  # Each variable's row of the Gram matrix.
    target: np.ndarray
    multipliers: np.ndarray  # [variable, side, (ALPHA, MU, COST)], at a feasible start.
    offsets: np.ndarray
    parameters: Parameters
    tolerance_scale: float = 1.0  # The gap must reach this multiple of `tol`.
    is_warm: bool = False  # Whether the start is thought to be near the solution.
    snapshot: Snapshot | None = None  # A single problem's saved residuals, which need not be computed again.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def problem(self, p: int) -> "Dual":
        return self.among(slice(self.offsets[p], self.offsets[p + 1]))

    def among(self, variables: slice) -> "Dual":
        """One problem, of these variables."""
        rows, target = self.rows[variables], self.target[variables]
        offsets = np.array([0, len(rows)])
        return replace(
            self, rows=rows, target=target, multipliers=self.multipliers[variables], offsets=offsets
        )

    @property
    def admits_zero(self) -> bool:
        """Whether β = 0 is feasible. Not for ν-SVC, the hard margin or one-class, where Σα is fixed."""
        return bool(self.target.any()) or self.parameters.loss != HINGE

    def side_sums(self) -> np.ndarray:
        """[problem, side]: Σα."""
        return np.add.reduceat(self.multipliers[:, :, ALPHA], self.offsets[:-1])

    def clipped_to(self, beta: np.ndarray) -> "Dual":
        """The same problems at the point of their box that is closest to `beta`, whatever its sums."""
        multipliers, rounding = self.multipliers.copy(), BOUND_ROUNDING * (self.parameters.loss == HINGE)
        _set_nearest(multipliers, np.ascontiguousarray(beta, float), rounding)
        return replace(self, multipliers=multipliers, is_warm=True)

    def started_from(self, beta: np.ndarray) -> "Dual":
        """The same problems, started from a feasible point close to any `beta`."""
        started, sums = self.clipped_to(beta), self.side_sums()
        if self.parameters.groups == 1:  # Only the difference is fixed: keep as much as both sides can match.
            sums += np.maximum(0, started.side_sums() - sums).min(axis=1, keepdims=True)
        meet_sums(started.multipliers, self.offsets, sums)
        return started


def multipliers_at_zero(plus: np.ndarray, minus: np.ndarray, is_boxed: bool = True) -> np.ndarray:
    """α = 0 on sides with these costs. A side with no cost does not exist."""
    multipliers = np.zeros((len(plus), 2, 3))
    for side, cost in (PLUS, plus), (MINUS, minus):
        multipliers[:, side, COST] = cost
        multipliers[:, side, MU] = cost if is_boxed else np.where(cost > 0, np.inf, 0)
    return multipliers


def margin_of(outcomes: np.ndarray) -> np.ndarray:
    """r, where each side has its own sum and bias: the margins are at f = ±r."""
    return (outcomes["minus_bias"] - outcomes["plus_bias"]) / 2


def beta_of(multipliers: np.ndarray) -> np.ndarray:
    return multipliers[:, PLUS, ALPHA] - multipliers[:, MINUS, ALPHA]


@inner
def penalty_of(
    multipliers: np.ndarray, parameters: Parameters, t: int, side: int, change: float
) -> tuple[float, float, float]:
    """h, h′ and h″ of one side of variable t, if its α changed by this much."""
    alpha, mu = multipliers[t, side, ALPHA] + change, multipliers[t, side, MU] - change
    return penalty(parameters.loss, parameters.epsilon, alpha, mu, multipliers[t, side, COST])


@compiled
def _set_nearest(multipliers: np.ndarray, beta: np.ndarray, rounding: float) -> None:
    """Clip β's two sides to their ranges. An α that only `rounding` keeps off its bound is put on it."""
    for t in range(len(beta)):
        for side in range(2):
            limit = multipliers[t, side, ALPHA] + multipliers[t, side, MU]
            limit = multipliers[t, side, COST] if 0 < limit < np.inf else limit
            alpha = max(0.0, beta[t] if side == PLUS else -beta[t])
            alpha = limit if alpha >= limit * (1 - rounding) else alpha
            multipliers[t, side, ALPHA], multipliers[t, side, MU] = alpha, limit - alpha


@compiled
def meet_sums(multipliers: np.ndarray, offsets: np.ndarray, sums: np.ndarray) -> None:
    """Make Σα equal sums[problem, side], moving free multipliers before those at a bound."""
    for p in range(len(sums)):
        for side in range(2):
            own, lacking = multipliers[offsets[p] : offsets[p + 1]], sums[p, side]
            for t in range(len(own)):
                lacking -= own[t, side, ALPHA]
            # The two sides start from opposite ends, so that they meet on the same row as late as possible.
            for visit in range(2 * len(own)):
                t = visit % len(own) if side == PLUS else len(own) - 1 - visit % len(own)
                alpha, mu = own[t, side, ALPHA], own[t, side, MU]
                if abs(lacking) > SUM_ROUNDING * sums[p, side] and (visit >= len(own) or min(alpha, mu) > 0):
                    change = min(max(lacking, -alpha), mu)
                    own[t, side, ALPHA] = own[t, side, COST] if change == mu else alpha + change
                    own[t, side, MU] = mu - change
                    lacking -= change


class Reason(IntEnum):
    """Why a solver stopped, from best to worst."""

    OPTIMAL = 0
    PRECISION = 1  # float64 cannot resolve a smaller gap.
    MAX_ITER = 2
    MAX_TIME = 3
    NO_MARGIN = 4  # The margin of a rescaled form is zero, as far as float64 can tell.
    UNBOUNDED = 5


STOPPED_SHORT = (Reason.PRECISION, Reason.MAX_ITER, Reason.MAX_TIME)  # Of an optimum that exists.


# One record for each problem. A side's bias is the common −y∇Ψ of its free variables.
# `m` is m(α), of the PLUS side. `primal` is the model's objective P, or 0 if the problem is solved.
OUTCOME = np.dtype(
    [(name, np.float64) for name in ("objective", "gap", "plus_bias", "minus_bias", "m", "primal")]
    + [(name, np.intp) for name in ("steps", "reason")]
)


class Solution(NamedTuple):
    multipliers: np.ndarray
    residual: np.ndarray  # target − Kβ; far from the margin, only as exact as optimality requires.
    outcomes: np.ndarray


class Fitted(NamedTuple):
    """The models of some problems. Where a solver stopped short, that is the best one that it had passed."""

    beta: np.ndarray
    residual: np.ndarray
    outcomes: np.ndarray
    latest: np.ndarray  # The β to go on from. It is `beta` itself if no solver stopped short.
    weights: dict[int, Matrix]  # The row w of each problem that was solved in the primal.


class Coefficients(NamedTuple):
    """The nonzero β of some problems."""

    problem: np.ndarray
    member: np.ndarray  # The number of the distinct row.
    beta: np.ndarray
    bound: np.ndarray  # Of |β|, if the row's duplicates take α in turn, each up to its bound; else NaN.

    def taken(self, which: np.ndarray | slice) -> "Coefficients":
        return Coefficients(*(array[which] for array in self))

    @staticmethod
    def joined(parts: "Iterable[Coefficients]") -> "Coefficients":
        return Coefficients(*map(np.concatenate, zip(*parts, strict=True)))

    def of(self, batch: slice) -> "Coefficients":
        """Those of these problems. They must be sorted by problem."""
        return self.taken(slice(*np.searchsorted(self.problem, [batch.start, batch.stop])))

    def variables(self, batch: slice, members: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Each one's place among the variables of its batch, whose `members` ascend within each problem."""
        width = members.max() + 1
        keys = np.repeat(np.arange(batch.start, batch.stop), np.diff(offsets)) * width + members
        return np.searchsorted(keys, self.problem * width + self.member)
