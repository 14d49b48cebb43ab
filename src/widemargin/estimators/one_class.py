"""The one-class SVM."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from widemargin.estimators.aliases import Samples
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.docstrings import documented
from widemargin.estimators.on_cluster import prediction
from widemargin.problem.formulations import Formulation, OneClass


@documented
class OneClassSVM(OutlierMixin, BaseSVM):
    """Novelty detection: the region that holds all but a share `nu` of the rows.

    Examples
    --------
    >>> from widemargin import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]])
    array([ 1, -1])
    """

    nu: float = 0.5

    def _formulation(self) -> Formulation:
        return OneClass(self.nu)

    def fit(self, X: Samples, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the region of X. `y` is ignored."""
        return super().fit(X, y, sample_weight)

    @property
    def offset_(self) -> np.ndarray:
        """`score_samples` less `decision_function`."""
        return -self.intercept_

    @prediction
    def decision_function(self, X: Samples) -> np.ndarray:
        """Positive inside the region and negative outside."""
        return self._predictor.decision_values(*self._query(X), self.tol)[:, 0]

    @prediction
    def score_samples(self, X: Samples) -> np.ndarray:
        """Σ α K(support vector, x): higher where the training rows are dense."""
        return self.decision_function(X) + self.offset_

    @prediction
    def predict(self, X: Samples) -> np.ndarray:
        """1 inside the region and −1 outside."""
        return 1 - 2 * self._predictor.winners(*self._query(X))
