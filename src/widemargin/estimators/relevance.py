"""`RelevanceScaler`: learnt column weights, as a scikit-learn transformer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, check_X_y

from widemargin.estimators.aliases import Samples, Seed
from widemargin.estimators.constructors import HasParameters, constructed
from widemargin.estimators.inputs import checked_rows
from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L1
from widemargin.tuning.relevance.examples import Examples
from widemargin.tuning.relevance.learner import learn_weights

FORMULAS = {"rbf": GAUSSIAN, "laplacian": LAPLACIAN_L1}
TASKS = "auto", "classification", "regression"
MOST_WHOLE_CLASSES = 30  # More whole numbers than this are taken for counts or prices.


@constructed
class RelevanceScaler(OneToOneFeatureMixin, TransformerMixin, HasParameters, BaseEstimator):
    """Standardises each column, and weights it by how much it tells a distance kernel about y.

    The weights raise the marginal likelihood of a Gaussian process with that kernel, so they also find
    columns that matter only together. It takes the place of `StandardScaler` in a pipeline.

    Parameters
    ----------
    kernel : {"rbf", "laplacian"}
        That of the SVM which follows.
    task : {"auto", "classification", "regression"}
        "auto" takes text, and up to 30 different whole numbers, for classes.
    random_state : int, RandomState or None
        Decides the batches of rows that the weights are learnt from.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
        The standard deviation of each column after `transform`. Their squares have the mean 1.
    mean_, scale_ : ndarray of shape (n_features,)
        `transform` gives (X − mean_) / scale_ × weights_.
    gamma_ : float
        The γ that was learnt with the weights, for the transformed rows.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import RelevanceScaler
    >>> X = np.random.default_rng(0).normal(size=(500, 10))
    >>> scaler = RelevanceScaler().fit(X, X[:, 2] * X[:, 7] > 0)
    >>> sorted(scaler.weights_.argsort()[-2:].tolist())
    [2, 7]
    """

    _POSITIONAL = ("kernel",)
    kernel: str = "rbf"
    task: str = "auto"
    random_state: Seed = 0

    def fit(self, X: Samples, y: ArrayLike) -> Self:
        """Learn the weights from dense rows and their classes or values."""
        for name, choices in ("kernel", tuple(FORMULAS)), ("task", TASKS):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}. Got {getattr(self, name)!r}.")
        rows = self._rows(X, reset=True)
        rows, targets = check_X_y(rows, y, y_numeric=self.task == "regression", estimator=self)
        has_classes = self.task == "classification" or (self.task == "auto" and _are_classes(targets))
        targets = np.unique(targets, return_inverse=True)[1] if has_classes else targets.astype(float)
        mean = rows.mean(axis=0)
        varies = np.ptp(rows, axis=0) > 0
        ranges = np.where(varies, np.ptp(rows, axis=0), 1)  # Tiny values' own squares would underflow.
        scale = np.where(varies, (rows / ranges).std(axis=0) * ranges, 1)
        examples = Examples((rows - mean) / scale, targets, np.ones(len(rows)), has_classes)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        weights = learn_weights(examples, FORMULAS[self.kernel], rng)
        size = float(np.mean(weights**2)) ** 0.5 or 1.0
        self.mean_, self.scale_, self.weights_ = mean, scale, weights / size
        self.gamma_ = size**2 if self.kernel == "rbf" else size
        return self

    def transform(self, X: Samples) -> np.ndarray:
        """The weighted columns, as a new array."""
        check_is_fitted(self, "weights_")
        return np.asarray((self._rows(X, reset=False) - self.mean_) * (self.weights_ / self.scale_))

    def _rows(self, X: Samples, reset: bool) -> np.ndarray:
        if sparse.issparse(X):
            raise TypeError("RelevanceScaler centres the columns, so X cannot be sparse. Use X.toarray().")
        return np.asarray(checked_rows(self, X, reset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _are_classes(y: np.ndarray) -> bool:
    if type_of_target(y, raise_unknown=True) == "continuous":
        return False
    return y.dtype.kind not in "iuf" or len(np.unique(y)) <= MOST_WHOLE_CLASSES
