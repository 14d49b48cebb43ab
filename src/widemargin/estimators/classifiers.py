"""C-SVC and ν-SVC."""

import math
import warnings
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from widemargin.backends import backend_for
from widemargin.estimators.aliases import Samples
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.constructors import ClassParameters
from widemargin.estimators.docstrings import documented
from widemargin.estimators.on_cluster import ScoreMixin, prediction
from widemargin.estimators.preparation import Prepared
from widemargin.model.expansion import AnyKernel
from widemargin.model.multiclass import one_vs_rest
from widemargin.model.probabilities import Odds, own_sigmoids
from widemargin.problem import formulations
from widemargin.problem.formulations import Formulation, c_svc
from widemargin.problem.losses import LOSSES_WITH_PROBABILITIES
from widemargin.training.assembly import Fit
from widemargin.training.train import train


def calibrates(classifier: BaseEstimator) -> bool:
    return bool(classifier.probability) and classifier.probability != "deprecated"


def gives_probabilities(classifier: BaseEstimator) -> bool:
    """The test for `available_if`, which shows the error to whoever asks for the method."""
    if not (calibrates(classifier) or classifier.loss in LOSSES_WITH_PROBABILITIES):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def shaped(values: np.ndarray, classes: int, shape: str) -> np.ndarray:
    """The pairs' decision values, as `decision_function` returns them."""
    if classes == 2:
        return -values[:, 0]
    return values if shape == "ovo" else one_vs_rest(values, classes)


class BaseSVC(ScoreMixin, ClassifierMixin, ClassParameters, BaseSVM):
    loss = formulations.SoftMargin.loss  # NuSVC has only the default.

    def _train(self, rows: Prepared) -> Fit:
        fit = super()._train(rows)
        self.classes_ = rows.classes
        self.class_weight_ = rows.class_weights
        self.is_calibrated_ = calibrates(self)
        own = own_sigmoids(self.loss, math.comb(len(self.classes_), 2))
        self.sigmoids_ = fit.odds.sigmoids if fit.odds else own
        self.decision_weights_ = fit.odds.class_weights if fit.odds else None
        self.follows_vote_ = bool(fit.odds and fit.odds.follows_vote)
        return fit

    def _folds_seed(self) -> int | None:
        if not calibrates(self):
            return None
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        return int(self.random_state or 0)

    @prediction
    def decision_function(self, X: Samples) -> np.ndarray:
        """The margin f(x) of each row of X, whatever `probability` is.

        Returns
        -------
        values : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, positive for `classes_[1]`. With more and "ovr", each class's votes, plus less
            than a third for its margins. With "ovo", the pairs (0, 1), (0, 2), …, positive for the first.
        """
        slices = self._predictor.decision_slices(*self._query(X), self.tol)
        shape = self.decision_function_shape
        return np.concatenate([shaped(values, len(self.classes_), shape) for values in slices])

    @prediction
    def predict(self, X: Samples) -> np.ndarray:
        """The class of each row, by the vote of the class pairs.

        With `probability=True` it is the class with the highest class weight × probability.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        classes = len(self._model.counts)
        if self.is_calibrated_:
            winners = Odds.of(vars(self)).labels(self._probabilities(X))
        elif self.break_ties and classes > 2:
            winners = self.decision_function(X).argmax(axis=1)
        else:
            winners = self._predictor.winners(*self._query(X))
        return self.classes_.take(winners)

    def _probabilities(self, X: Samples) -> np.ndarray:
        query = self._query(X)
        if self.sigmoids_ is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return Odds.of(vars(self)).probabilities(self._predictor, *query)

    @available_if(gives_probabilities)
    @prediction
    def predict_proba(self, X: Samples) -> np.ndarray:
        """The probability of each class, in the order of `classes_`.

        It needs `probability=True`, or a `loss` that has probabilities of its own.
        """
        return self._probabilities(X)

    @available_if(gives_probabilities)
    @prediction
    def predict_log_proba(self, X: Samples) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self._probabilities(X))

    @property
    def probA_(self) -> np.ndarray:
        """Each pair's A in LIBSVM's 1/(1 + exp(A f + B)); empty without probabilities."""
        return np.empty(0) if self.sigmoids_ is None else self.sigmoids_[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        """Each pair's B."""
        return np.empty(0) if self.sigmoids_ is None else self.sigmoids_[:, 1]


@documented
class SVC(BaseSVC):
    """C-support vector classification.

    Minimises ½‖w‖² + C Σ loss(y f(x)) for each pair of classes, and predicts by their vote.

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC(kernel="linear").fit([[0, 0], [2, 2]], ["low", "high"])
    >>> model.predict([[3, 1]]).tolist()
    ['high']
    >>> model.convergence_.reason
    'optimal'
    """

    C: float = 1.0
    loss: str = "hinge"
    solver: str = "block"

    def _formulation(self) -> Formulation:
        return c_svc(self.C, self.loss)


@documented
class NuSVC(BaseSVC):
    """ν-support vector classification.

    `SVC`, with the share of support vectors given in place of C. A `nu` above twice the lighter class's share
    of a pair's weight is a ValueError.

    Examples
    --------
    >>> from widemargin import NuSVC
    >>> NuSVC(nu=0.5).fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[1.5], [3.5]])
    array([0, 1])
    """

    nu: float = 0.5

    def _formulation(self) -> Formulation:
        return formulations.NuSVC(self.nu)

    def _formulation_for(self, kernel: AnyKernel, rows: Prepared) -> Formulation:
        """scikit-learn ignores NuSVC's class weights, so a program that ran there must not fail on them."""
        _, data, _, class_weights = rows
        totals = np.bincount(data.y, data.weights)
        formulation = self._formulation()
        most = formulations.NuSVC.highest_nu(totals * class_weights)
        if not most < self.nu <= formulations.NuSVC.highest_nu(totals):
            return formulation
        options = replace(self._options(), checkpoint=None)
        backend = backend_for(self.device, data.X)
        margins = formulation.margins(train(formulation, kernel, data, options, backend).outcomes)
        C = float(np.median(1 / margins) / class_weights.max())
        warnings.warn(
            f"With this class_weight nu can be at most {most:.6g}, but it is {self.nu:g}. Fitting "
            f"SVC(C={C:.6g}) instead, so that the heaviest class has the C that nu implies unweighted.",
            stacklevel=5,
        )
        return c_svc(C)
