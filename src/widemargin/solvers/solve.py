"""The solvers' entry point: a `Dual` and a `Gram` in, the `Fitted` models out."""

from dataclasses import replace
from typing import cast

import numpy as np

from widemargin.gram.matrix import DOUBLE, Gram, Matrix
from widemargin.gram.tiled import TileGram
from widemargin.problem.dual import OUTCOME, STOPPED_SHORT, Dual, Fitted, Reason, Solution, beta_of
from widemargin.problem.losses import HINGE
from widemargin.runtime.forks import no_fork
from widemargin.solvers.best_model import PrimalObjective
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.platt_dual import solve_platt
from widemargin.solvers.smo.batch import UNFINISHED, solve_batch
from widemargin.solvers.smo.loop import OnRound, smo
from widemargin.solvers.smo.sizes import LEAST_BYTES
from widemargin.solvers.smo.state import State

SMALL_ROWS = 2048
SMALL_WORK = 2e9  # Multiply-adds for the whole kernel matrix: a small share of a second, on one thread.
# Beside targets like timestamps, a step's change to the residuals is rounded away. The bias can carry them.
FAR_TARGET = 1e7
# Before a linear problem goes to the primal, it gets 30 pair steps per row if it is wide, and 4,000 more if a
# batch left it unfinished. On 180 random small fits, 3,000 and 8,000 did equally well.
STEPS_PER_ROW, STEPS_AFTER_BATCH = 30, 4000
MOST_ROUNDING = 1e3  # Times `tol`, in the worst case. Beyond it β may not hold the digits of w.


def is_small(gram: Gram, size: int, options: Options) -> bool:
    """Whether a problem of this size is solved as one working set, on one thread."""
    fits = size <= SMALL_ROWS and 8 * size**2 <= max(options.cache_bytes, LEAST_BYTES)
    return fits and size**2 * gram.cost <= SMALL_WORK and gram.tiled() is not None


def far_offset(target: np.ndarray) -> float:
    """What is taken off the targets while their problem is solved, and in its snapshots."""
    median = float(np.median(target)) if abs(target).max() > FAR_TARGET else 0.0
    return median if abs(median) > FAR_TARGET else 0.0


def solve(
    gram: Gram,
    dual: Dual,
    options: Options,
    monitor: Monitor,
    threads: int = 1,
    on_round: OnRound | None = None,
) -> Fitted:
    """Solve each of the dual's problems in turn."""
    if offset := far_offset(dual.target):
        fitted = solve(gram, replace(dual, target=dual.target - offset), options, monitor, threads, on_round)
        for values in fitted.residual, fitted.outcomes["plus_bias"], fitted.outcomes["minus_bias"]:
            values += offset
        return fitted
    tol, primals = float(options.tol * dual.tolerance_scale), dict[int, PrimalObjective]()
    weights: dict[int, Matrix] = {}
    if options.solver == "platt":
        solution = _solve_by_platt(gram, dual, tol, options, monitor, threads)
    else:
        solution = _solve_each(gram, dual, tol, options, monitor, threads, primals, weights, on_round)

    latest = beta_of(solution.multipliers)
    short = [p for p, reason in enumerate(solution.outcomes["reason"].tolist()) if reason in STOPPED_SHORT]
    fitted = Fitted(latest.copy() if short else latest, solution.residual, solution.outcomes, latest, weights)
    for p in short:
        own = slice(*dual.offsets[p : p + 2])
        last = Solution(solution.multipliers[own], solution.residual[own], solution.outcomes[p : p + 1])
        best = (primals.get(p) or PrimalObjective(dual.problem(p))).best(last, gram)
        fitted.beta[own], fitted.residual[own], fitted.outcomes[p : p + 1], *_ = best
        weights.update((p, w) for w in best.weights.values())
    return fitted


def _solve_each(
    gram: Gram,
    dual: Dual,
    tol: float,
    options: Options,
    monitor: Monitor,
    threads: int,
    primals: dict[int, PrimalObjective],
    weights: dict[int, Matrix],
    on_round: OnRound | None = None,
) -> Solution:
    """`primals` gains the models passed by each problem that stops short, and `weights` each optimal w."""
    is_batch = is_small(gram, int(np.diff(dual.offsets).max()), options)
    if is_batch:
        most_steps = 0 if monitor.is_late() else options.most_steps
        if gram.has_factor:
            most_steps //= 2  # The primal solver's few steps must still fit within `max_iter`.
        solution = solve_batch(cast(TileGram, gram.tiled()), dual, tol, most_steps)
    else:
        outcomes = np.zeros(len(dual), OUTCOME)
        solution = Solution(np.empty_like(dual.multipliers), np.empty(len(dual.rows)), outcomes)
        solution.outcomes["reason"] = UNFINISHED

    for p in np.flatnonzero(solution.outcomes["reason"] == UNFINISHED).tolist():
        problem, own = dual.problem(p), slice(*dual.offsets[p : p + 2])
        primal, steps = PrimalObjective(problem), int(solution.outcomes["steps"][p])
        if is_batch:
            problem = replace(problem, multipliers=solution.multipliers[own], is_warm=True)
        if not gram.has_factor:
            solved = smo(State(gram, problem, options, threads, primal), tol, monitor, steps, on_round)
        elif in_dual := _try_in_dual(gram, problem, tol, options, monitor, threads, steps):
            solved = in_dual
        else:
            with no_fork():  # Imported late, since other kernels never need it.
                from widemargin.solvers.primal.from_dual import solve_in_primal

            solved, w = solve_in_primal(gram, problem, primal, tol, options, monitor, threads, steps)
            weights |= {} if w is None else {p: w}
        solution.multipliers[own], solution.residual[own], solution.outcomes[p : p + 1] = solved
        if solved.outcomes["reason"][0] in STOPPED_SHORT:
            primals[p] = primal
            if is_batch and options.has_limit:
                _offer_early_steps(cast(TileGram, gram.tiled()), primal, tol, steps)
    return solution


def _try_in_dual(
    gram: Gram, dual: Dual, tol: float, options: Options, monitor: Monitor, threads: int, steps: int
) -> Solution | None:
    """A wide or small linear problem's solution, if SMO soon finds it. A batch has taken `steps`."""
    values = gram.for_pair_steps(len(dual.rows))
    budget = 0 if values is None else STEPS_PER_ROW * len(dual.rows)
    if steps and dual.parameters.loss == HINGE:  # A Newton step on its free variables often finishes it.
        values = gram.tiled()
        budget += STEPS_AFTER_BATCH
    if values is None or options.max_iter >= 0 or not _beta_holds_w(values, dual, dual.multipliers, tol):
        return None
    solved = smo(State(values, dual, replace(options, max_iter=steps + budget), threads), tol, monitor, steps)
    is_optimal = solved.outcomes["reason"][0] == Reason.OPTIMAL
    return solved if is_optimal and _beta_holds_w(values, dual, solved.multipliers, tol) else None


def _beta_holds_w(gram: Gram, dual: Dual, multipliers: np.ndarray, tol: float) -> bool:
    """Whether these multipliers have the digits to give w = Σβx."""
    rounding = gram.rounding(DOUBLE)[dual.rows].max() ** 2 * abs(beta_of(multipliers)).sum()
    return bool(rounding <= MOST_ROUNDING * tol)


def _offer_early_steps(gram: TileGram, primal: PrimalObjective, tol: float, steps: int) -> None:
    """A batch's compiled steps offer no models, so take them again, as far as 0, 1, 2, 4 and so on."""
    for limit in [0, *(2**power for power in range(steps.bit_length()))]:
        multipliers, residual, _ = solve_batch(gram, primal.dual, tol, limit)
        primal.offer(solve_batch, primal.candidate(beta_of(multipliers), residual))


def _solve_by_platt(
    gram: Gram, dual: Dual, tol: float, options: Options, monitor: Monitor, threads: int
) -> Solution:
    if dual.parameters.is_rescaled:  # With no margin its multipliers would rise for ever, so find out first.
        roughly = replace(options, max_iter=-1)
        nearest = _solve_each(gram, dual, dual.tolerance_scale, roughly, monitor, threads, {}, {})
        if (nearest.outcomes["reason"] > Reason.MAX_TIME).any():
            return nearest
    parts = [solve_platt(gram, dual.problem(p), tol, options, monitor, threads) for p in range(len(dual))]
    return Solution(*map(np.concatenate, zip(*parts, strict=True)))
