"""The choice among the primal solvers, for problems that share a factor.

Newton's method solves every problem. Coordinate descent comes first where it may be quicker, and gets about
the time that Newton's method would take.
"""

import numpy as np

from widemargin.gram.factor import PRODUCT_COST, Factor, RowFactor
from widemargin.problem.losses import HINGE, SQUARED_HINGE
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.descent import Descent
from widemargin.solvers.primal.lasso import descend_on_weights
from widemargin.solvers.primal.lockstep import in_lockstep
from widemargin.solvers.primal.newton import Newton
from widemargin.solvers.primal.problem import Problem, usual
from widemargin.solvers.primal.terms import CRAMMER_SINGER

# What Newton's method takes without kinks, and with them: factorisations from all the rows or, by conjugate
# gradients alone, passes.
FACTORISATIONS = {False: 2, True: 6}
GRADIENT_PASSES = {False: 60, True: 1500}
FEWEST_PASSES = {False: 10, True: 40}  # That coordinate descent takes, likewise.
COSTLY_MATRIX = 1.5  # Passes.
EASY_STIFFNESS = 2.5  # The C‖x‖² that doubles its passes.


def _passes_to_try(factor: Factor, problem: Problem, squares: np.ndarray) -> float:
    """Of coordinate descent."""
    risk, is_ridge = problem.risk, problem.regulariser.is_smooth
    if not isinstance(factor, RowFactor) or risk.terms.loss not in (HINGE, SQUARED_HINGE, CRAMMER_SINGER):
        return 0
    has_kinks = risk.has_kinks or not is_ridge
    matrix = factor.passes_for(factor.rows * factor.gram_cost)
    factorisation = matrix + factor.passes_for(problem.W.size**3 * PRODUCT_COST / len(problem.W))
    budget = min(FACTORISATIONS[has_kinks] * factorisation, GRADIENT_PASSES[has_kinks])
    # Rows that depend on each other share out multipliers of about C, in steps of 1/‖x‖².
    stiffness = usual(risk.costs * squares) if is_ridge and factor.rows > factor.features else 0
    if FEWEST_PASSES[has_kinks] * (1 + stiffness / EASY_STIFFNESS) < budget:
        return budget
    # Even one pass puts most rows outside the margin, and so out of Newton's first matrix.
    return int(matrix > COSTLY_MATRIX and not has_kinks and not problem.is_warm)


def solve_together(
    factor: Factor, problems: list[Problem], squares: np.ndarray, monitor: Monitor, most_steps: int
) -> None:
    """`squares` are the factor's `row_squares`. Each problem ends with its `reason` and its `best` point."""
    with np.errstate(all="ignore"):  # Beyond float64's reach the gap stops being finite, which ends the run.
        if most_steps and (passes := _passes_to_try(factor, problems[0], squares)):
            assert isinstance(factor, RowFactor)
            if passes == 1:
                Descent(factor, problems, squares).find_start()
            elif problems[0].regulariser.is_smooth:
                Descent(factor, problems, squares).run(passes, monitor, most_steps)
            else:
                transposed = factor.transposed
                descents = [descend_on_weights(p, transposed, passes, monitor, most_steps) for p in problems]
                in_lockstep(factor, descents)
        unsolved = [problem for problem in problems if problem.reason is None]
        in_lockstep(factor, [Newton(problem, squares, monitor, most_steps).run() for problem in unsolved])
