"""The equations of a Newton step, (diag(ridge) + ΦᵀDΦ) ΔW = G, by preconditioned conjugate gradients.

The preconditioner is the matrix's diagonal, until the iterations have cost as much as Cholesky's
factorisation would. Then it is that, which is kept for later steps by the same rule. With few columns it is
made for every step, and solves the equations outright. Neither depends on the columns' scales.
"""

import numpy as np

from widemargin.gram.factor import PRODUCT_COST
from widemargin.solvers.control import Monitor
from widemargin.solvers.primal.hessian import Cholesky, Hessian, JointHessian
from widemargin.solvers.primal.lockstep import Solver, Times, TransposedTimes
from widemargin.solvers.primal.problem import Problem
from widemargin.solvers.primal.regularisers import inner

MOST_UNKNOWNS = 4096  # In a factorisation, which then takes 134 MB.
ITERATIONS_SAVED = 20  # By a new factorisation, in this step and by making it exact.
CG_TOL, FINE_CG_TOL = 0.1, 1e-3  # Of conjugate gradients: in a Newton step, and in a refinement.
MOST_ITERATIONS = 500
SHIFTED_RIDGE = 1e-12  # Of a row's curvature. It keeps a shifted bias's matrix definite.


class System:
    def __init__(self, problem: Problem, monitor: Monitor) -> None:
        self.factor = problem.factor
        self.dense = problem.dense
        self.risk = problem.risk
        self.monitor = monitor
        self.is_ridge = problem.regulariser.is_smooth
        self.shape = problem.W.shape
        self.size = problem.W.size
        self.hessian = (JointHessian if self.risk.is_joint else Hessian)(self.factor)
        self.cholesky: Cholesky | None = None  # Perhaps of an earlier step's matrix.
        self.spent = 0.0  # On iterations, since the last factorisation.

    def update(self, curvature: np.ndarray, ridge: np.ndarray) -> None:
        """Take the matrix of another step."""
        self.curvature = curvature
        self.curved = int(np.count_nonzero(curvature != 0))
        self.ridge = self.near_ridge = ridge
        if self.factor.origin is not None:  # The bias's own ridge is left to `_shifted_inverse`.
            self.near_ridge = ridge.copy()
            self.near_ridge[:, -1] = SHIFTED_RIDGE * curvature.max() or 1e-100
        self.along_origin: np.ndarray | None = None
        self.diagonal: np.ndarray | None = None
        self.is_factorised = False
        self.iteration_cost = self._iteration_cost()
        self.factorisation_cost = self._factorisation_cost()
        self._factorise_if_due(self.spent + ITERATIONS_SAVED * self.iteration_cost)

    def _iteration_cost(self) -> float:
        one_pass = (
            self.factor.call_cost + self.curved * self.factor.row_cost + self.curvature.size + self.size
        )
        return 2 * one_pass + (0 if self.cholesky is None else self.size**2 / 4)

    def _factorisation_cost(self) -> float:
        factor, functions = self.factor, len(self.curvature)
        if factor.origin is not None:  # The iterations would lose the digits that the origin hides.
            return 0.0
        calls = max(1, functions * (functions - 1) // 2)
        matrix = calls * (factor.call_cost + factor.rows)
        matrix += self.hessian.rows_to_add(self.curvature) * factor.hessian_cost
        return matrix + self.size**2 * (2 + self.size * PRODUCT_COST / 4)

    def _factorise_if_due(self, spent: float) -> bool:
        if self.is_factorised or self.size > MOST_UNKNOWNS or spent < self.factorisation_cost:
            return False
        self.cholesky = self.cholesky or Cholesky(self.size)
        H = self.hessian.at(self.curvature, self.near_ridge)
        self.cholesky.factorise(H, np.broadcast_to(self.near_ridge, self.shape))
        self.is_factorised = True
        self.spent = 0.0
        self.along_origin = None
        return True

    def _preconditioned(self, residual: np.ndarray) -> np.ndarray:
        if self.risk.is_joint:  # The classes' weights sum to 0.
            residual = residual - residual.mean(axis=0)
        origin = self.factor.origin
        z = self._inverse(residual) if origin is None else self._shifted_inverse(residual, origin)
        return z - z.mean(axis=0) if self.risk.is_joint else z

    def _inverse(self, residual: np.ndarray) -> np.ndarray:
        if self.cholesky is not None:
            return self.cholesky.solve(residual)
        dense = self.dense
        if self.diagonal is None:
            curvature = self.curvature.mean(axis=0)
            self.diagonal = self.near_ridge + self._scales(curvature)
            self.of_dense = dense.inverse_hessian(curvature, self.ridge[0]) if len(dense.large) else None
        z = residual / self.diagonal
        if self.of_dense is not None:
            z[:, dense.index] = residual[:, dense.index] @ dense.T @ self.of_dense @ dense.T.T
        return z

    def _scales(self, curvature: np.ndarray) -> np.ndarray:
        """About the diagonal of ΦᵀDΦ."""
        squares = self.factor.column_norms(curvature, 2)
        rank = self.curved // len(self.curvature)
        if not (self.is_ridge and 0 < rank < len(squares)):
            return squares
        # Most eigenvalues are then the ridge's. Scaling would spread them, so only the columns that stand out
        # from the rest are scaled.
        return np.maximum(squares, np.partition(squares, -rank // 2)[-rank // 2])

    def _shifted_inverse(self, residual: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """In the weights (w, b + w·origin), the bias's ridge is of rank one: the Sherman–Morrison formula."""
        a = -origin
        a[-1] = 1  # The bias is a·those weights.
        if self.along_origin is None:
            self.along_origin = np.array([self._inverse(own[:, None] * a) for own in np.eye(len(residual))])
        z = self._inverse(residual - residual[:, -1:] * origin)
        inverse_ridge = 1 / self.ridge[0, -1]
        matrix = inverse_ridge * np.eye(len(z)) + (self.along_origin * a).sum(axis=2)
        correction = np.zeros(len(z))
        for _ in range(2):  # The first pass cancels, and a·z magnifies its error.
            more = np.linalg.solve(matrix, (z * a).sum(axis=1) - inverse_ridge * correction)
            z -= np.einsum("k,kij->ij", more, self.along_origin)
            correction += more
        z[:, -1] = inverse_ridge * correction
        return z

    def solve(self, G: np.ndarray, forcing: float) -> Solver[np.ndarray]:
        """Until further iterations add less than the share `forcing` to the gain (Nash and Sofer, 1990)."""
        if self.is_factorised:
            return self._preconditioned(G)
        step, direction, residual = 0 * G, 0 * G, G
        gain, last = 0.0, np.inf
        for iteration in range(1, MOST_ITERATIONS):
            if self._factorise_if_due(self.spent):
                return (yield from self.solve(G, forcing))
            z = self._preconditioned(residual)
            product = inner(residual, z)
            direction = z + product / last * direction
            change = yield Times(direction, self.curvature)
            image = yield TransposedTimes(self.risk.curvature_times(self.curvature, change))
            image = image + self.ridge * direction
            self.spent += self.iteration_cost
            curvature = inner(direction, image)
            if not (product > 0 and curvature > 0):
                break
            length, last = product / curvature, product
            step = step + length * direction
            residual = residual - length * image
            gain += length * product
            if iteration * length * product <= forcing * gain or self.monitor.is_late():
                break
        return step
