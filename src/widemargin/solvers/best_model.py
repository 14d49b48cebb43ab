"""The primal objective, by which a fit that stops short chooses the model to return.

    P = ½ βᵀKβ + Σ C loss(row) + b⁺ Σα⁺ − b⁻ Σα⁻

The last two terms are those of the dual's fixed sums, and cancel in C-SVC and ε-SVR. SMO lowers the dual
objective Ψ at every step, but P, which measures the model, rises and falls. P ≥ −Ψ, with equality at the
optimum, so P + Ψ bounds how far from optimal a model is.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from widemargin.gram.layout import entries
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF, Gram, Matrix
from widemargin.problem.dual import ALPHA, COST, MINUS, MU, PLUS, Dual, Fitted, Parameters, Solution, beta_of
from widemargin.problem.losses import HINGE, LONGEST_MARGIN, margin_offset, multiplier_at, penalty
from widemargin.runtime.compiler import compiled
from widemargin.solvers.optimality import outcome_at, sign_of

HARD_COST = 2.0  # The hard margin's α sum to 1, so they never reach this.
BISECTIONS = 24  # They find a bias to float32's precision.
HALVINGS = 30  # Of a model that is worse than a constant. Then it is one.
VISIBLE_NOISE = 1e-3  # In a residual. Beyond it a solver's running sums are not trusted to rank models.


@compiled
def _losses(
    multipliers: np.ndarray, parameters: Parameters, residual: np.ndarray, side: int, bias: float
) -> tuple[float, float]:
    """One side's Σ C loss at this bias, and the Σα that the bias implies.

    A loss is the conjugate of h: the most that α·excess − h(α) can be.
    """
    total = implied = 0.0
    for t in range(len(residual)):
        C, excess = multipliers[t, side, COST], sign_of(side) * (residual[t] - bias)
        if C == 0:
            continue
        if parameters.loss == HINGE:
            is_hard = multipliers[t, side, MU] == np.inf
            alpha, mu = (HARD_COST if is_hard else C) * (excess > parameters.epsilon), 0.0
        else:
            z = margin_offset(parameters.loss, parameters.epsilon) - excess
            alpha, mu = multiplier_at(parameters.loss, z, C)
        total += alpha * excess - penalty(parameters.loss, parameters.epsilon, alpha, mu, C)[0]
        implied += alpha
    return total, implied


class Candidate(NamedTuple):
    """A model that a solver has passed. Its β need not be feasible."""

    objective: float
    beta: np.ndarray
    residual: np.ndarray  # target − Kβ
    biases: tuple[float, float]
    w: "Matrix | None" = None  # If it is given, it is the model, and β only goes with it.


class PrimalObjective:
    """One problem's P, and the best model of each solver that has worked on it."""

    def __init__(self, dual: Dual) -> None:
        self.dual, self.passed = dual, dict[object, Candidate]()
        self.sums = dual.multipliers[:, :, ALPHA].sum(axis=0)
        self.admits_zero = dual.admits_zero
        if self.admits_zero and dual.parameters.groups == 1:
            self.sums[:] = 0

    def _side(self, residual: np.ndarray, side: int, bias: float) -> tuple[float, float]:
        """A side's part of P, and its derivative by the bias."""
        dual, sign = self.dual, sign_of(side)
        loss, implied = _losses(dual.multipliers, dual.parameters, residual, side, bias)
        return loss + sign * bias * self.sums[side], sign * (self.sums[side] - implied)

    def _best_bias(self, residual: np.ndarray, sides: tuple[int, ...]) -> float:
        """Bisect among the kinks of the hinge, whatever their range; for a smooth loss, go on between two."""
        is_hinge = self.dual.parameters.loss == HINGE
        reach = self.dual.parameters.epsilon if is_hinge else LONGEST_MARGIN
        kinks = np.unique([residual - reach, residual + reach])

        def is_too_high(bias: float) -> bool:
            return sum(self._side(residual, side, bias)[1] for side in sides) >= 0

        place = bisect_left((kinks[:-1] + kinks[1:]) / 2, True, key=is_too_high)
        if is_hinge:
            return float(kinks[place])
        low, high = kinks.take([place - 1, place + 1], mode="clip")
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_too_high(middle) else (middle, high)
        return float(high)

    @np.errstate(all="ignore")
    def candidate(
        self,
        beta: np.ndarray,
        residual: np.ndarray,
        biases: tuple[float, float] | None = None,
        w: "Matrix | None" = None,
    ) -> Candidate:
        """The model with these biases, or else with the best ones."""
        if biases is None and self.dual.parameters.groups == 2:
            biases = self._best_bias(residual, (PLUS,)), self._best_bias(residual, (MINUS,))
        elif biases is None:
            biases = (bias := self._best_bias(residual, (PLUS, MINUS))), bias
        # An indefinite kernel, or rounding, must not make a large model look cheap.
        squares = beta * (self.dual.target - residual) if w is None else entries(w)[0] ** 2
        objective = abs(squares.sum()) / 2
        objective += sum(self._side(residual, side, biases[side])[0] for side in (PLUS, MINUS))
        return Candidate(objective if math.isfinite(objective) else math.inf, beta, residual, biases, w)

    def offer(self, solver: object, candidate: Candidate) -> None:
        """`solver` is any key that tells one solver, or one precision, from another."""
        if solver not in self.passed or candidate.objective < self.passed[solver].objective:
            self.passed[solver] = candidate

    def _residual(self, gram: Gram, beta: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A solver's residual, computed afresh if rounding may have carried it far from the truth."""
        sizes = gram.sizes()[self.dual.rows]
        noise = UNIT_ROUNDOFF[DOUBLE] * sizes.max() * (sizes * abs(beta)).sum()
        if noise < VISIBLE_NOISE:
            return residual
        return self.dual.target - gram.times(self.dual.rows, self.dual.rows, beta)

    def _no_worse_than_a_constant(self, best: Candidate) -> Candidate:
        """If it is worse, shrink it towards zero for as long as that helps."""
        target = self.dual.target
        constant = self.candidate(0 * best.beta, target)
        if best.objective <= constant.objective:
            return best
        for _ in range(HALVINGS):
            w = None if best.w is None else best.w / 2
            half = self.candidate(best.beta / 2, (best.residual + target) / 2, w=w)
            if best.objective <= min(half.objective, constant.objective):
                return best
            best = half
        return constant

    def best(self, last: Solution, gram: Gram) -> Fitted:
        """The best of the models that were offered and the one at which the solver stopped."""
        latest = beta_of(last.multipliers)
        models = [
            (latest, last.residual, None),
            *((each.beta, each.residual, each.w) for each in self.passed.values()),
        ]
        candidates = [
            self.candidate(beta, known if gram.has_factor else self._residual(gram, beta, known), w=w)
            for beta, known, w in models
        ]
        best = min(candidates, key=lambda candidate: candidate.objective)
        if self.admits_zero:
            best = self._no_worse_than_a_constant(best)

        outcomes = last.outcomes.copy()
        if best.beta is not latest:
            own = outcome_at(self.dual, self.dual.clipped_to(best.beta).multipliers, best.residual)
            outcomes["gap"], outcomes["m"] = own["gap"], own["m"]
        outcomes["plus_bias"], outcomes["minus_bias"] = best.biases
        outcomes["primal"] = best.objective
        if self.admits_zero and not -best.objective <= outcomes["objective"][0] <= 0:
            outcomes["objective"] = 0  # Rounding has spoilt the solver's Ψ, but that of β = 0 is a bound too.
        return Fitted(best.beta, best.residual, outcomes, latest, {} if best.w is None else {0: best.w})
