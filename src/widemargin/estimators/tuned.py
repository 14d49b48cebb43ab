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

PARAMETERS = {
    "Cs": """list of float, int or None
        The values of C to try, or how many of them to spread over a wide range. None searches freely.""",
    "gammas": """list, int or None
        The same for γ, if the kernel has one. A named kernel's list may hold "scale" and "auto".""",
    "epsilons": """list of float, int or None
        The same for ε.""",
    "cv": """int, splitter, list of splits, "loo" or None
        As in GridSearchCV, where None is 5 folds. "loo" is exact leave-one-out, scored over all rows.""",
    "scoring": """str, callable or None
        One of scikit-learn's scorers, or a function `(estimator, X, y)`. None is accuracy, or R².""",
    "refit": """bool
        Whether to fit the best point on all the rows, as `best_estimator_`.""",
    "max_time": """float or None
        The most seconds to search. The best point so far is then fitted.""",
    "probability": """bool
        Whether `best_estimator_` has probabilities. The search scores them only if the scorer asks.""",
    "cache_size": """float
        The most megabytes of kernel values for each running fit, and for the matrix that they all share.""",
}
ATTRIBUTES = {
    "best_params_": """dict
        The point with the highest mean score.""",
    "best_score_": """float
        That score.""",
    "best_index_": """int
        Its position in `cv_results_`.""",
    "best_estimator_": """SVC or SVR
        The model of all the rows at that point, if `refit`.""",
    "cv_results_": """dict of arrays
        Each scored point, as GridSearchCV lays them out.""",
    "n_splits_": """int
        The number of splits; 1 with "loo".""",
    "stopped_by_": """{None, "max_time", "interrupt"}
        What ended the search early.""",
}


@documented(is_classifier=True, own_parameters=PARAMETERS, own_attributes=ATTRIBUTES)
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


@documented(own_parameters=PARAMETERS, own_attributes=ATTRIBUTES)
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
