"""The second-order finish for the smooth losses: Newton's method on the primal of the whole problem.

    minimise  P = ½ βᵀKβ + Σ C loss(y f),   f = Kβ + b,   Σβ = 0

At the optimum each α = yβ equals α̂ = −C loss′(y f). With W = C loss″(y f), a step solves

    Δβ + W Δf = y α̂ − β,   Δf = KΔβ + Δb,   ΣΔβ = 0

by conjugate gradients. Their preconditioner is exact for a kernel of low rank, whatever C and the scale of
the columns. Most rows are free with these losses, so the finish cannot keep to a few. In regression, y is
the sign of the row's error.
"""

import numpy as np

from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.problem.dual import ALPHA, COST, MINUS, MU, PLUS, Dual
from widemargin.problem.losses import HINGE, LOSSES, Implied, implied_by, margin_offset
from widemargin.solvers.best_model import PrimalObjective
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.smo.low_rank import LowRank

PAIR_STEPS = 150  # For each row. Newton's method takes over after these, which cost about what it does.
FIRST_RANK = 64
CG_TOL = 0.1  # A step is exact enough once its error is this share of its length.
MOST_ITERATIONS = 1000
MOST_IDLE_STEPS = 6
NEGLIGIBLE_SHARE = 1 / 20  # Of `tol`: what the changes of β that are ignored may add to f, all together.
FLAT = 1e-6  # Of the largest curvature. A row with less, if that cannot affect f either, is not solved for.
FAR_MOVE = 30  # Of f. A row that needs more starts at α̂, since its loss is far from quadratic over that.
# Rough multiply-adds for each row: times rank² to make the preconditioner, and times rank to apply it.
MAKING_COST, APPLYING_COST, FEWEST_ITERATIONS = 3, 16, 3


def step_budget(dual: Dual) -> float:
    """The pair steps after which the finish takes over."""
    return np.inf if dual.parameters.loss == HINGE else PAIR_STEPS * len(dual.rows)


class Newton:
    """One problem's primal point (β, b), from zero. Variables with no cost take no part."""

    def __init__(
        self,
        gram: Gram,
        primal: PrimalObjective,
        tol: float,
        options: Options,
        monitor: Monitor,
        threads: int,
    ) -> None:
        self.primal, dual = primal, primal.dual
        self.gram, self.dual, self.tol, self.monitor, self.threads = gram, dual, tol, monitor, threads
        self.loss = next(loss for loss in LOSSES.values() if loss.code == dual.parameters.loss)
        costs = dual.multipliers[:, :, COST]
        # With the classes mixed, partial sums of Kβ stay small and keep their digits.
        self.members = np.random.default_rng(0).permutation(np.flatnonzero(costs.any(axis=1)))
        self.rows, self.C = dual.rows[self.members], costs[self.members].max(axis=1)
        self.target, self.has_side = dual.target[self.members], costs[self.members].T > 0
        self.diagonal, sizes = gram.diagonal(self.rows), gram.sizes()[self.rows]
        self.influence = sizes * sizes.max()  # The most that a unit of β can add to any f.
        self.negligible = NEGLIGIBLE_SHARE * tol / np.maximum(self.influence * len(sizes), 1e-100)
        self.rank, self.most_values = FIRST_RANK, options.cache_bytes // 2 // DOUBLE.itemsize
        self.beta, self.f, self.b, self.steps = np.zeros(len(sizes)), np.zeros(len(sizes)), 0.0, 0
        self.y = self.signs(self.f)

    @np.errstate(all="ignore")  # Beyond float64's reach the objective stops being finite, which ends the run.
    def run(self, most_steps: int) -> np.ndarray | None:
        """Multipliers at the optimum, or as near as float64 allows. None if it was stopped far from there."""
        best, least_gap, lowest, idle = None, 1.0, np.inf, 0
        while idle < MOST_IDLE_STEPS:
            self.y = self.signs(self.f)
            implied, objective = self.implied(self.f), self.objective()
            if objective < lowest:
                self.offer()
            alpha, mu, gap = self.dual_point(implied)
            idle = 0 if gap < least_gap / 2 or objective < lowest * (1 - 1e-13) else idle + 1
            if gap < least_gap:
                best, least_gap = self.dual.clipped_to(np.zeros(len(self.dual.rows))).multipliers, gap
                own = self.members, np.where(self.y > 0, PLUS, MINUS)
                best[*own, ALPHA], best[*own, MU] = alpha, mu
            lowest, is_convex = min(lowest, objective), 0 <= objective < np.inf
            if gap <= self.tol / 2 or self.steps >= most_steps or self.monitor.is_late() or not is_convex:
                return best
            self.advance(*self.direction(implied), noise=1e-12 * objective)
            self.steps += 1
        beta = np.bincount(self.members, self.beta, len(self.dual.rows))
        return self.dual.started_from(beta).multipliers if best is None else best

    def offer(self) -> None:
        """Its steps pass good models long before they reach multipliers that are feasible."""
        beta, residual = np.zeros(len(self.dual.rows)), self.dual.target.copy()
        beta[self.members] = self.beta
        residual[self.members] -= self.f - self.b
        if len(self.members) < len(beta):  # Rows that are held out have values too.
            others = np.setdiff1d(np.arange(len(beta)), self.members)
            residual[others] -= self.times_K(self.dual.rows[others], self.rows, self.beta)
        self.primal.offer(Newton, self.primal.candidate(beta, residual, (self.b, self.b)))

    def signs(self, f: np.ndarray) -> np.ndarray:
        return np.where(self.has_side[PLUS] & ~(self.has_side[MINUS] & (self.target < f)), 1.0, -1.0)

    def margins(self, f: np.ndarray) -> np.ndarray:
        y = self.signs(f)
        return y * f + (margin_offset(self.loss.code, self.dual.parameters.epsilon) - y * self.target)

    def implied(self, f: np.ndarray) -> Implied:
        return implied_by(self.loss.code, self.margins(f), self.C)

    def objective(self) -> float:
        return float(self.beta @ (self.f - self.b) / 2 + self.C @ self.loss.of_margin(self.margins(self.f)))

    def dual_point(self, implied: Implied) -> tuple[np.ndarray, np.ndarray, float]:
        """α, μ, and the KKT gap to first order; that is infinite if α is not feasible."""
        # α̂ replaces α wherever that does not move f: only so do tiny multipliers get their digits.
        surplus, W = self.y * self.beta - implied.alpha, implied.curvature
        surplus[abs(surplus) < np.maximum(self.negligible, 1e-15 * implied.alpha)] = 0
        if not W.any() or surplus[W == 0].any():
            return implied.alpha, implied.mu, np.inf
        surplus -= self.y * W * (self.y @ (implied.alpha + surplus) / W.sum())  # Σβ = 0 again.
        alpha, mu = implied.alpha + surplus, implied.mu - surplus
        gap = float(np.ptp(np.append(self.y * surplus / np.where(W, W, 1), 0)))
        return alpha, mu, gap if min(alpha.min(), mu.min()) >= 0 else np.inf

    def times_K(self, rows: np.ndarray, among: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return self.gram.times(rows, among, beta, self.threads)

    def direction(self, implied: Implied) -> tuple[np.ndarray, float]:
        """(Δβ, Δb). Where the loss is flat, Δβ is y α̂ − β; the other rows are solved for."""
        W, wanted = implied.curvature, self.y * implied.alpha - self.beta
        is_curved = np.minimum(FLAT * W.max(), self.negligible) < W
        if not is_curved.any():
            return wanted, -self.b
        step = np.where(is_curved & (abs(wanted) < FAR_MOVE * W), 0, wanted)
        rows, s, diagonal = self.rows[is_curved], np.sqrt(W[is_curved]), self.diagonal[is_curved]
        most_rank = max(FIRST_RANK, self.most_values // len(rows))
        while True:
            rank = min(self.rank, most_rank)
            low_rank = LowRank(self.gram, rows, s, diagonal, rank, self.threads)
            # Once the iterations have cost more than the preconditioner, a larger one is due.
            can_grow = low_rank.is_cut_short and rank < most_rank
            break_even = MAKING_COST * rank**2 // int(len(rows) * self.gram.cost + APPLYING_COST * rank)
            iterations = FEWEST_ITERATIONS + break_even if can_grow else MOST_ITERATIONS
            shift, is_solved = self.refine(step, wanted, is_curved, s, low_rank, iterations)
            if is_solved or not can_grow:
                return step, shift
            self.rank *= 2

    def refine(
        self,
        step: np.ndarray,
        wanted: np.ndarray,
        is_curved: np.ndarray,
        s: np.ndarray,
        low_rank: LowRank,
        iterations: int,
    ) -> tuple[float, bool]:
        """Add S v to `step`, where S² = W, (I + SKS) v + s Δb = the residual, and s·v = 0.

        Projected conjugate gradients. Returns Δb, and whether there is no more to gain.
        """
        rows, q = self.rows[is_curved], low_rank.solve(s)
        step[is_curved] -= s * q * ((self.beta + step).sum() / (s @ q))
        change = s * self.times_K(rows, self.rows, step)  # S Δf
        residual = (wanted - step)[is_curved] / s - change
        shift, p, last = 0.0, np.zeros(len(s)), 1.0
        for iteration in range(iterations + 1):
            more = (q @ residual) / (s @ q)
            shift, residual, change = shift + more, residual - more * s, change + more * s
            is_close = residual @ residual <= CG_TOL**2 * (change @ change)
            is_close |= (abs(residual) <= self.tol / 10 * s).all()
            if (iteration and is_close) or self.monitor.is_late():
                break
            if iteration == iterations:
                return shift, False
            z = low_rank.solve(residual)
            z -= q * ((s @ z) / (s @ q))
            p, last = z + (residual @ z) / last * p, residual @ z
            SKSp = s * self.times_K(rows, rows, s * p)
            if not (last > 0 and (curvature := p @ (p + SKSp)) > 0):  # Solved, or K is indefinite.
                break
            length = last / curvature
            step[is_curved] += length * s * p
            residual, change = residual - length * (p + SKSp), change + length * SKSp
        return shift, True

    def advance(self, step: np.ndarray, shift: float, noise: float) -> None:
        """Take the whole step unless P rises steeply at its end; then bisect for the lowest P along it."""
        change = self.times_K(self.rows, self.rows, self.beta + step) + (self.b + shift) - self.f

        def slope(share: float) -> float:
            f = self.f + share * change
            return float((self.beta + share * step - self.signs(f) * self.implied(f).alpha) @ change)

        low, share = 0.0, 1.0
        is_rounding = abs(change).max() < 1e-15 * (self.influence @ abs(self.beta))
        if not is_rounding and slope(1) > noise + abs(slope(0)) / 4:
            while share - low > 0.01 * share and share > 1e-12:
                middle = (low + share) / 2
                low, share = (middle, share) if slope(middle) < 0 else (low, middle)
        self.beta, self.f, self.b = self.beta + share * step, self.f + share * change, self.b + share * shift
