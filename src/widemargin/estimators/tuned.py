"""SVC and SVR with their own cross-validated search."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.inputs import checked_labels, checked_targets
from widemargin.estimators.regressors import SVR
from widemargin.estimators.search import BaseSearch
from widemargin.tuning.fold import Fold


def _gives_probabilities(search: BaseSearch) -> bool:
    return bool(search._estimator()._gives_probabilities())


class SVCCV(ClassifierMixin, BaseSearch):
    """C-support vector classification, with C and γ chosen by cross-validation."""

    _plain, _keep = SVC, BaseSVM._keep

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        loss: str = "hinge",
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _targets(self, y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
        return checked_labels(self, y, rows)

    def _fold(self, X: Any, y: np.ndarray, classes: Any, weights: np.ndarray, test: np.ndarray) -> Fold:
        plain = self._estimator()
        totals = np.bincount(y, weights, len(classes))
        class_weights = plain._class_weights(classes, totals)
        is_present = totals * class_weights > 0
        if is_present.sum() < 2:
            raise ValueError(
                f"The number of classes has to be greater than one; got {is_present.sum()} class"
            )
        data = plain._training_set(X, (np.cumsum(is_present) - 1).clip(0)[y], weights * is_present[y])
        return Fold(data, test, np.flatnonzero(is_present), class_weights[is_present])

    def decision_function(self, X: Any) -> np.ndarray:
        """The best estimator's margins."""
        return self._best.decision_function(X)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The best estimator's probability of each class."""
        return self._best.predict_proba(X)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._best.predict_log_proba(X)


class SVRCV(RegressorMixin, BaseSearch):
    """ε-support vector regression, with C, γ and ε chosen by cross-validation."""

    _plain, _keep = SVR, BaseSVM._keep

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        kernel: Any = "rbf",
        degree: int = 3,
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

    def _targets(self, y: Any, rows: int) -> tuple[None, np.ndarray]:
        return None, checked_targets(self, y, rows)

    def _fold(self, X: Any, y: np.ndarray, classes: Any, weights: np.ndarray, test: np.ndarray) -> Fold:
        if not weights.any():
            raise ValueError("none has a positive weight.")
        return Fold(self._estimator()._training_set(X, y, weights), test)
