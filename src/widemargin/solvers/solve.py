"""The solvers' one door: a `Dual` and a `Gram` in, a `Solution` out."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.dual import OUTCOME, Dual, Reason, Solution
from widemargin.gram.matrix import Gram
from widemargin.gram.tiled import TileGram
from widemargin.solvers.batch import UNFINISHED, solve_batch
from widemargin.solvers.coarse import coarse_start, is_tall
from widemargin.solvers.control import Options, Watch
from widemargin.solvers.platt_dual import solve_platt
from widemargin.solvers.smo import block_smo
from widemargin.solvers.state import State

SMALL_ROWS = 2048
SMALL_WORK = 2e9  # Multiply-adds for the whole kernel matrix: a small share of a second, on one thread.
# Beside targets like timestamps, a step's change to the gradient is rounded away. The bias can carry them.
FAR_TARGET = 1e7


class RemoteGram(Gram):
    """A kernel matrix whose rows are elsewhere. It brings a state of its own, which lives beside them."""

    @abstractmethod
    def solve(self, dual: Dual, tol: float, most_steps: int, options: Options, watch: Watch) -> Solution:
        """A problem that it leaves UNFINISHED goes on in a plain `State`, through `fill` and `matvec`."""


def is_small(gram: Gram, size: int, options: Options) -> bool:
    """Whether a problem of this size is solved as one block, on one thread."""
    fits = size <= SMALL_ROWS and 8 * size**2 <= options.cache_bytes
    return fits and size**2 * gram.cost <= SMALL_WORK and isinstance(gram, TileGram)


def far_level(target: np.ndarray) -> float:
    """What is taken off the targets while their problem is solved, and in its snapshots."""
    median = float(np.median(target)) if abs(target).max() > FAR_TARGET else 0.0
    return median if abs(median) > FAR_TARGET else 0.0


def solve(gram: Gram, dual: Dual, options: Options, watch: Watch, threads: int = 1) -> Solution:
    """Solve each of the dual's problems in turn."""
    if level := far_level(dual.target):
        solution = solve(gram, replace(dual, target=dual.target - level), options, watch, threads)
        for values in solution.gradient, solution.outcomes["plus_level"], solution.outcomes["minus_level"]:
            values += level
        return solution
    tol = float(options.tol * dual.tolerance_scale)
    if options.solver == "platt":
        return _solve_by_platt(gram, dual, tol, options, watch, threads)
    first_pass = None
    if isinstance(gram, RemoteGram):
        first_pass = partial(gram.solve, options=options, watch=watch)
    elif isinstance(gram, TileGram) and is_small(gram, int(np.diff(dual.edges).max()), options):
        first_pass = partial(solve_batch, gram)
    if first_pass is not None:
        most_steps = 0 if watch.is_late() else options.most_steps
        solution = first_pass(dual, tol, most_steps)
        unfinished = np.flatnonzero(solution.outcomes["reason"] == UNFINISHED).tolist()
        if unfinished:
            dual = replace(dual, multipliers=solution.multipliers, is_warm=True)
    else:
        solution = Solution(
            np.empty_like(dual.multipliers), np.empty(len(dual.rows)), np.zeros(len(dual), OUTCOME)
        )
        unfinished = list(range(len(dual)))
    for p in unfinished:
        problem, own = dual.problem(p), slice(*dual.edges[p : p + 2])
        if is_tall(gram, problem) and options.max_iter < 0:
            roughly = partial(solve, gram, options=replace(options, tol=0.01), watch=watch, threads=threads)
            problem = coarse_start(gram, problem, roughly, threads)
        steps = int(solution.outcomes["steps"][p])
        solved = block_smo(State(gram, problem, options, threads), tol, options, watch, steps)
        solution.multipliers[own], solution.gradient[own], solution.outcomes[p : p + 1] = solved
    return solution


def _solve_by_platt(
    gram: Gram, dual: Dual, tol: float, options: Options, watch: Watch, threads: int
) -> Solution:
    if dual.rules.margin_cap > 0:  # With no margin its multipliers would rise for ever, so find out first.
        nearest = solve(gram, dual, replace(options, solver="block", tol=1.0, max_iter=-1), watch, threads)
        if (nearest.outcomes["reason"] > Reason.MAX_TIME).any():
            return nearest
    parts = [solve_platt(gram, dual.problem(p), tol, options, watch, threads) for p in range(len(dual))]
    return Solution(*map(np.concatenate, zip(*parts, strict=True)))
