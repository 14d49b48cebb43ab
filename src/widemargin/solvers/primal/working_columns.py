"""Newton's method on a working set of columns, for the L1 norm (Johnson and Guestrin, 2015).

At the optimum no more weights than rows are nonzero. So a round takes the columns that have weight and those
with the largest gradients, often few enough for Cholesky's factorisation. Then it checks the others.
"""

import numpy as np

from widemargin.gram.factor import RowFactor
from widemargin.problem.dual import Reason
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.dense_columns import DenseColumns
from widemargin.solvers.primal.lockstep import in_lockstep
from widemargin.solvers.primal.newton import Newton
from widemargin.solvers.primal.problem import Point, Problem
from widemargin.solvers.primal.regularisers import Lasso

FEWEST_COLUMNS, COLUMNS_PER_WEIGHT = 100, 1.5
GROWTH = 1.1  # Of those fewest in each round, so that the rounds end.
MOST_SHARE = 0.5  # Of the columns. A larger working set would save little.
GAP_LEFT = 0.01  # A round is solved to this share of the whole problem's duality gap.


def _chosen(point: Point, sums: np.ndarray, features: int, fewest: float) -> np.ndarray:
    """The columns with the largest weights, and then those with the largest gradients."""
    weights, ranks = abs(point.W[0, :features]), abs(sums[0, :features])
    size = int(fewest + COLUMNS_PER_WEIGHT * min(np.count_nonzero(weights), np.count_nonzero(point.B)))
    return np.sort(np.lexsort((ranks, weights))[-size:])


def solve_on_working_columns(problem: Problem, monitor: Monitor, most_steps: int) -> None:
    """From the problem's best point, until it ends or most columns are needed."""
    factor, point = problem.factor, problem.best
    assert isinstance(factor, RowFactor)
    sums = factor.transposed_times(point.B)
    fewest = float(FEWEST_COLUMNS)
    while problem.reason is None:
        fewest *= GROWTH
        chosen = _chosen(point, sums, factor.features, fewest)
        if len(chosen) > MOST_SHARE * factor.features:
            return
        columns = np.append(chosen, np.arange(factor.features, factor.width))
        narrow = factor.only(chosen)
        lasso = Lasso(narrow, problem.regulariser.bias_penalty)
        tol = max(GAP_LEFT * min(point.gap, 1), problem.tol / 2)
        part = Problem(DenseColumns(narrow, lasso), problem.risk, tol)
        part.W = point.W[:, columns]
        part.steps = problem.steps
        in_lockstep(narrow, [Newton(part, monitor, most_steps).run()])

        problem.steps = part.steps
        problem.W = np.zeros(problem.W.shape)
        problem.W[:, columns] = part.best.W
        sums = factor.transposed_times(part.best.B)
        verified = sums.copy()
        verified[:, columns] = lasso.penalties / part.best.dual_scale  # The round has summed these exactly.
        point = problem.point(problem.W, part.best.F, part.best.B, verified)
        if not problem.ends_at(point) and part.reason != Reason.OPTIMAL:
            problem.reason = part.reason
