"""ε-SVR and ν-SVR."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.inputs import checked_targets
from widemargin.formulations import EpsilonTube, Formulation, NuTube
from widemargin.training import Fit


class BaseSVR(RegressorMixin, BaseSVM):
    C: float

    def _train(self, X: Any, y: Any, weights: np.ndarray) -> Fit:
        return self._train_on(X, checked_targets(self, y, len(weights)), weights)

    def predict(self, X: Any) -> np.ndarray:
        """f(x) for each row, in float64."""
        return self._model.decision_values(*self._query(X))[:, 0]


class SVR(BaseSVR):
    """ε-support vector regression."""

    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return EpsilonTube(self.C, self.epsilon)


class NuSVR(BaseSVR):
    """ν-support vector regression."""

    nu: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return NuTube(self.C, self.nu)
