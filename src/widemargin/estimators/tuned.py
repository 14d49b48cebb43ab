"""SVC and SVR with their own cross-validated search."""

from typing import ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin.estimators.aliases import Candidates, Samples
from widemargin.estimators.classifiers import SVC, gives_probabilities
from widemargin.estimators.constructors import ClassParameters
from widemargin.estimators.docstrings import documented
from widemargin.estimators.on_cluster import ScoreMixin
from widemargin.estimators.parameters import FINITE_POSITIVE
from widemargin.estimators.regressors import SVR
from widemargin.estimators.search import BaseSearch


@documented
class SVCCV(ScoreMixin, ClassifierMixin, ClassParameters, BaseSearch):
    """C-support vector classification, with C and γ chosen by cross-validation.

    Examples
    --------
    >>> from widemargin import SVCCV
    >>> search = SVCCV(cv=2).fit([[0], [1], [2], [3], [7], [8], [9], [10]], list("aaaabbbb"))
    >>> search.best_score_, search.predict([[2.5]]).tolist()
    (1.0, ['a'])
    """

    _ESTIMATOR = SVC
    loss: str = "hinge"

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
    _RULES: ClassVar = SVR._RULES
    epsilons: Candidates = None
    loss: str = "epsilon_insensitive"
