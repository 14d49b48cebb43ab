"""SVC and SVR with their own cross-validated search."""

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin.estimators.aliases import Candidates, ClassWeight, KernelLike, Samples, Scoring, Seed, Splits
from widemargin.estimators.classifiers import SVC, gives_probabilities
from widemargin.estimators.docstrings import documented
from widemargin.estimators.on_cluster import ScoreMixin
from widemargin.estimators.parameters import FINITE_POSITIVE
from widemargin.estimators.regressors import SVR
from widemargin.estimators.search import BaseSearch


@documented
class SVCCV(ScoreMixin, ClassifierMixin, BaseSearch):
    """C-support vector classification, with C and γ chosen by cross-validation.

    Examples
    --------
    >>> from widemargin import SVCCV
    >>> search = SVCCV(cv=2).fit([[0], [1], [2], [3], [7], [8], [9], [10]], list("aaaabbbb"))
    >>> search.best_score_, search.predict([[2.5]]).tolist()
    (1.0, ['a'])
    """

    _ESTIMATOR = SVC

    def __init__(
        self,
        *,
        Cs: Candidates = None,
        gammas: Candidates = None,
        cv: Splits = None,
        scoring: Scoring = None,
        refit: bool = True,
        loss: str = "hinge",
        kernel: KernelLike = "rbf",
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
        device: str = "cpu",
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
    ) -> None:
        self._keep(locals())

    def decision_function(self, X: Samples) -> np.ndarray:
        """The best estimator's margins."""
        return self._best.decision_function(X)

    @available_if(gives_probabilities)
    def predict_proba(self, X: Samples) -> np.ndarray:
        """The best estimator's probability of each class."""
        return self._best.predict_proba(X)

    @available_if(gives_probabilities)
    def predict_log_proba(self, X: Samples) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._best.predict_log_proba(X)


@documented
class SVRCV(ScoreMixin, RegressorMixin, BaseSearch):
    """ε-support vector regression, with C, γ and ε chosen by cross-validation.

    Examples
    --------
    >>> from widemargin import SVRCV
    >>> X, y = [[0], [3], [1], [4], [2], [5]], [1, 7, 3, 9, 5, 11]
    >>> SVRCV(kernel="linear", Cs=[0.01, 10], epsilons=[0], cv=3).fit(X, y).best_params_
    {'C': 10, 'epsilon': 0}
    """

    _ESTIMATOR = SVR
    _C_RULE = FINITE_POSITIVE

    def __init__(
        self,
        *,
        Cs: Candidates = None,
        gammas: Candidates = None,
        epsilons: Candidates = None,
        cv: Splits = None,
        scoring: Scoring = None,
        refit: bool = True,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())
