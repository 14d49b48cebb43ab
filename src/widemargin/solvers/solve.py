"""The solvers' one door: a `Dual` and a `Gram` in, the `Fitted` models out."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.gram.tiled import TileGram
from widemargin.problem.dual import OUTCOME, STOPPED_SHORT, Dual, Fitted, Reason, Solution, beta_of
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.platt_dual import solve_platt
from widemargin.solvers.primal.objective import Primal
from widemargin.solvers.smo.batch import UNFINISHED, solve_batch
from widemargin.solvers.smo.coarse import coarse_start, is_tall
from widemargin.solvers.smo.loop import OnRound, smo
from widemargin.solvers.smo.state import State

SMALL_ROWS = 2048
SMALL_WORK = 2e9  # Multiply-adds for the whole kernel matrix: a small share of a second, on one thread.
# Beside targets like timestamps, a step's change to the residuals is rounded away. The bias can carry them.
FAR_TARGET = 1e7


def is_small(gram: Gram, size: int, options: Options) -> bool:
    """Whether a problem of this size is solved as one working set, on one thread."""
    fits = size <= SMALL_ROWS and 8 * size**2 <= options.cache_bytes
    return fits and size**2 * gram.cost <= SMALL_WORK and isinstance(gram, TileGram)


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
    tol, primals = float(options.tol * dual.tolerance_scale), dict[int, Primal]()
    if options.solver == "platt":
        solution = _solve_by_platt(gram, dual, tol, options, monitor, threads)
    else:
        solution = _solve_by_smo(gram, dual, tol, options, monitor, threads, primals, on_round)

    latest = beta_of(solution.multipliers)
    short = [p for p, reason in enumerate(solution.outcomes["reason"].tolist()) if reason in STOPPED_SHORT]
    fitted = Fitted(latest.copy() if short else latest, solution.residual, solution.outcomes, latest)
    for p in short:
        own = slice(*dual.offsets[p : p + 2])
        last = Solution(solution.multipliers[own], solution.residual[own], solution.outcomes[p : p + 1])
        best = (primals.get(p) or Primal(dual.problem(p))).best(last, gram)
        fitted.beta[own], fitted.residual[own], fitted.outcomes[p : p + 1], _ = best
    return fitted


def _solve_by_smo(
    gram: Gram,
    dual: Dual,
    tol: float,
    options: Options,
    monitor: Monitor,
    threads: int,
    primals: dict[int, Primal],
    on_round: OnRound | None = None,
) -> Solution:
    """`primals` gains the models that each problem passes, if it stops short."""
    is_batch = is_small(gram, int(np.diff(dual.offsets).max()), options)
    if is_batch:
        most_steps = 0 if monitor.is_late() else options.most_steps
        solution = solve_batch(cast(TileGram, gram), dual, tol, most_steps)
    else:
        outcomes = np.zeros(len(dual), OUTCOME)
        solution = Solution(np.empty_like(dual.multipliers), np.empty(len(dual.rows)), outcomes)
        solution.outcomes["reason"] = UNFINISHED

    for p in np.flatnonzero(solution.outcomes["reason"] == UNFINISHED).tolist():
        problem, own = dual.problem(p), slice(*dual.offsets[p : p + 2])
        primal, steps = Primal(problem), int(solution.outcomes["steps"][p])
        if is_batch:
            problem = replace(problem, multipliers=solution.multipliers[own], is_warm=True)
        elif is_tall(gram, problem):
            roughly = partial(
                solve, gram, options=replace(options, tol=0.01), monitor=monitor, threads=threads
            )
            problem, steps = coarse_start(gram, primal, roughly, threads)
        solved = smo(State(gram, problem, options, threads, primal), tol, monitor, steps, on_round)
        solution.multipliers[own], solution.residual[own], solution.outcomes[p : p + 1] = solved
        if solved.outcomes["reason"][0] in STOPPED_SHORT:
            primals[p] = primal
            if is_batch and options.has_limit:
                _offer_early_steps(cast(TileGram, gram), primal, tol, steps)
    return solution


def _offer_early_steps(gram: TileGram, primal: Primal, tol: float, steps: int) -> None:
    """A batch's compiled steps offer no models, so take them again, as far as 0, 1, 2, 4 and so on."""
    for limit in [0, *(2**power for power in range(steps.bit_length()))]:
        multipliers, residual, _ = solve_batch(gram, primal.dual, tol, limit)
        primal.offer(solve_batch, primal.candidate(beta_of(multipliers), residual))


def _solve_by_platt(
    gram: Gram, dual: Dual, tol: float, options: Options, monitor: Monitor, threads: int
) -> Solution:
    if dual.parameters.is_rescaled:  # With no margin its multipliers would rise for ever, so find out first.
        roughly = replace(options, max_iter=-1)
        nearest = _solve_by_smo(gram, dual, dual.tolerance_scale, roughly, monitor, threads, {})
        if (nearest.outcomes["reason"] > Reason.MAX_TIME).any():
            return nearest
    parts = [solve_platt(gram, dual.problem(p), tol, options, monitor, threads) for p in range(len(dual))]
    return Solution(*map(np.concatenate, zip(*parts, strict=True)))
