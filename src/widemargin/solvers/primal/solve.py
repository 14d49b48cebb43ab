"""The choice among the primal solvers, for problems that share a factor.

Newton's method solves every problem. Coordinate descent comes first where it may be quicker, and gets about
the time that Newton's method would take.
"""

import numpy as np

from widemargin.gram.factor import PRODUCT_COST, RowFactor
from widemargin.problem.losses import HINGE, SQUARED_HINGE
from widemargin.runtime.heap import keep_freed_arrays
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.descent import Descent
from widemargin.solvers.primal.lasso import CALLS_IN_A_ROUND, descend_on_weights
from widemargin.solvers.primal.lockstep import in_lockstep
from widemargin.solvers.primal.newton import Newton
from widemargin.solvers.primal.problem import Problem
from widemargin.solvers.primal.risk import sample_median
from widemargin.solvers.primal.row_losses import CRAMMER_SINGER
from widemargin.solvers.primal.working_columns import solve_on_working_columns

# Rough costs, by whether the objective has kinks: Newton's factorisations from all the rows; its passes with
# conjugate gradients alone; and the fewest passes of coordinate descent.
FACTORISATIONS = {False: 2, True: 6}
GRADIENT_PASSES = {False: 60, True: 1500}
FEWEST_PASSES = {False: 10, True: 40}
WORKING_STEPS = 200  # That Newton's method takes on working sets of columns.
COSTLY_MATRIX = 1.5  # Passes.
EASY_STIFFNESS = 2.5  # The C‖x‖² that doubles its passes.


def _passes_to_try(problem: Problem) -> float:
    """The budget of coordinate descent. 0 skips it, and 1 only finds a start for Newton's method."""
    factor, risk, is_ridge = problem.factor, problem.risk, problem.regulariser.is_smooth
    if not isinstance(factor, RowFactor) or risk.losses.loss not in (HINGE, SQUARED_HINGE, CRAMMER_SINGER):
        return 0
    has_kinks = risk.has_kinks or not is_ridge
    matrix = factor.passes_for(factor.rows * factor.hessian_cost)
    factorisation = matrix + factor.passes_for(problem.W.size**3 * PRODUCT_COST / len(problem.W))
    budget = min(FACTORISATIONS[has_kinks] * factorisation, GRADIENT_PASSES[has_kinks])
    # Rows that depend on each other share out multipliers of about C, in steps of 1/‖x‖².
    is_tall = is_ridge and factor.rows > factor.features
    stiffness = sample_median(risk.costs * problem.dense.other_squares) if is_tall else 0
    if FEWEST_PASSES[has_kinks] * (1 + stiffness / EASY_STIFFNESS) < budget:
        return budget
    # Even one pass puts most rows outside the margin, and so out of Newton's first matrix.
    return int(matrix > COSTLY_MATRIX and not has_kinks and not problem.is_warm)


def _solve_for_few_weights(
    factor: RowFactor, problems: list[Problem], passes: float, monitor: Monitor, most_steps: int
) -> None:
    """With the L1 norm. Few rows mean few weights, which Newton's method soon finds."""
    step_cost = CALLS_IN_A_ROUND * factor.call_cost + factor.rows**3 * PRODUCT_COST / 4
    passes = min(passes, FEWEST_PASSES[True] + factor.passes_for(WORKING_STEPS * step_cost))
    transposed = factor.transposed
    in_lockstep(factor, [descend_on_weights(p, transposed, passes, monitor, most_steps) for p in problems])
    for problem in problems:
        if problem.reason is None:
            solve_on_working_columns(problem, monitor, most_steps)


def solve_together(problems: list[Problem], monitor: Monitor, most_steps: int) -> None:
    """Each problem ends with its `reason` and its `best` point."""
    factor = problems[0].factor
    keep_freed_arrays()
    with np.errstate(all="ignore"):  # Beyond float64's reach the gap stops being finite, which ends the run.
        if most_steps and (passes := _passes_to_try(problems[0])):
            assert isinstance(factor, RowFactor)
            if passes == 1:
                Descent(problems).find_start()
            elif problems[0].regulariser.is_smooth:
                Descent(problems).run(passes, monitor, most_steps)
            else:
                _solve_for_few_weights(factor, problems, passes, monitor, most_steps)
        unsolved = [problem for problem in problems if problem.reason is None]
        in_lockstep(factor, [Newton(problem, monitor, most_steps).run() for problem in unsolved])
