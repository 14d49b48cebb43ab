"""ε-SVR and ν-SVR."""

import warnings
from typing import ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.estimators.aliases import Samples
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.docstrings import documented
from widemargin.estimators.on_cluster import ScoreMixin, prediction
from widemargin.estimators.parameters import REGRESSION_LOSS
from widemargin.estimators.preparation import Prepared
from widemargin.estimators.scales import ScaleWarning
from widemargin.problem import formulations
from widemargin.problem.formulations import Formulation
from widemargin.training.assembly import Fit

HARD_TUBE = 1e12  # Stands for C = ∞, whose dual may be unbounded. They agree unless a multiplier reaches it.
AT_BOUND = 0.999  # A multiplier above this share of its bound has reached it.
FEW_SUPPORT_VECTORS = 0.25  # As a share of the rows. With fewer, the tube may be too wide for the targets.


class BaseSVR(ScoreMixin, RegressorMixin, BaseSVM):
    @prediction
    def predict(self, X: Samples) -> np.ndarray:
        """f(x) for each row, in float64."""
        return self._predictor.decision_values(*self._query(X), self.tol)[:, 0]


@documented
class SVR(BaseSVR):
    """ε-support vector regression.

    Minimises ½‖w‖² + C Σ max(0, |y − f(x)| − ε), or the same with each term squared.

    Examples
    --------
    >>> from widemargin import SVR
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[4]]).round(3)
    array([9.])
    """

    C: float = 1.0
    epsilon: float = 0.1
    loss: str = "epsilon_insensitive"
    _RULES: ClassVar = {"loss": REGRESSION_LOSS}

    def _formulation(self) -> Formulation:
        if np.isinf(self.C):  # No error is allowed, so its price does not matter.
            return formulations.EpsilonSVR(HARD_TUBE, self.epsilon)
        return formulations.epsilon_svr(self.C, self.epsilon, self.loss)

    def _train(self, rows: Prepared) -> Fit:
        fit = super()._train(rows)
        weights = rows.data.row_weights
        if np.isinf(self.C) and (
            fit.convergence.reason == "precision"
            or (abs(fit.model.coefficients) > AT_BOUND * HARD_TUBE * weights[fit.support]).any()
        ):
            raise ValueError(
                "With C=inf every row must lie within epsilon of the function, and with this kernel there is "
                "no such function, as far as float64 can tell. Use a finite C."
            )
        if len(fit.support) < FEW_SUPPORT_VECTORS * len(weights):
            spread = formulations.target_spread(rows.data.row_labels[weights > 0], weights[weights > 0])
            if 0 < spread < self.epsilon:
                warnings.warn(
                    f"The targets vary by about {spread:.3g}, so most lie within epsilon={self.epsilon:g} "
                    "of a constant, and the model learns little. Lower epsilon, or scale the targets.",
                    ScaleWarning,
                    stacklevel=3,
                )
        return fit


@documented
class NuSVR(BaseSVR):
    """ν-support vector regression.

    `SVR`, with the share of support vectors given in place of ε.

    Examples
    --------
    >>> from widemargin import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[4]]).round(3)
    array([9.])
    """

    C: float = 1.0
    nu: float = 0.5

    def _formulation(self) -> Formulation:
        if np.isinf(self.C):
            raise ValueError("The 'C' parameter of NuSVR must be finite: its multipliers sum to C·nu·n.")
        return formulations.NuSVR(self.C, self.nu)
