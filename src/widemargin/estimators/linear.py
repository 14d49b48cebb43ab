"""LinearSVC, LinearSVR and l1_min_c: linear SVMs whose model is only w."""

import warnings
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import backend_for, on_host
from widemargin.estimators.aliases import ClassWeight, Samples, Seed
from widemargin.estimators.constructors import HasParameters
from widemargin.estimators.docstrings import documented
from widemargin.estimators.inputs import checked_labels, checked_rows, checked_weights, checked_y
from widemargin.estimators.labels import class_factors
from widemargin.estimators.on_cluster import ScoreMixin, computed, is_on_cluster, partitioned, prediction
from widemargin.estimators.parameters import FINITE_POSITIVE, REGRESSION_LOSS, Rule, check_parameters, one_of
from widemargin.estimators.preparation import options_of, refuse_one_class
from widemargin.gram.layout import is_sparse
from widemargin.gram.matrix import Matrix
from widemargin.problem.losses import HINGE, REGRESSION_LOSSES, SQUARED_HINGE
from widemargin.solvers.primal.row_losses import CRAMMER_SINGER
from widemargin.training.linear import LinearFit, LinearForm, convergence_of, train_linear

CAUSES = {
    # Programs filter warnings by scikit-learn's wording.
    "max_iter": "Liblinear failed to converge, increase the number of iterations. It reached max_iter",
    "max_time": "Solver terminated early: it reached max_time",
    "precision": "Solver terminated early: float64 cannot resolve a smaller duality gap. Raise tol",
}
SLOPES_AT_ZERO = {"squared_hinge": 2.0, "log": 0.5}


class BaseLinear(HasParameters, BaseEstimator, ABC):
    _RULES: ClassVar[dict[str, Rule]]

    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    tol: float = 1e-4
    verbose: bool | int = False
    max_iter: int = -1
    max_time: float | None = None
    n_jobs: int | None = None
    warm_start: bool = False
    random_state: Seed = None

    @abstractmethod
    def _form(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LinearForm: ...

    @abstractmethod
    def _keep(self, fit: LinearFit, classes: np.ndarray) -> None:
        """Set `coef_`, `intercept_` and any `classes_`."""

    def _refuse_combination(self, penalty: str, loss: str) -> None:
        """scikit-learn's rule, which comes from LIBLINEAR's solvers. Here `dual` does nothing else."""
        is_squared = loss.startswith("squared")
        if penalty == "l1" and not is_squared:
            problem = "is not supported"
        elif self.dual != "auto" and (penalty == "l1" if self.dual else not is_squared):
            problem = f"are not supported when dual={self.dual}"
        else:
            return
        raise ValueError(
            f"Unsupported set of arguments: The combination of penalty={penalty!r} and loss={loss!r} "
            f"{problem}, Parameters: penalty={penalty!r}, loss={loss!r}, dual={self.dual!r}"
        )

    def fit(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, until its duality gap in float64 is at most `tol` times its objective.

        The arguments are those of the other estimators. After an error or Ctrl-C it is as it was before.
        """
        before = dict(vars(self))
        X, y, sample_weight = map(on_host, (X, y, sample_weight))
        try:
            check_parameters(self)
            if is_on_cluster(X):
                X, y, sample_weight = partitioned(self, X, y, sample_weight)
            else:
                X, y = checked_rows(self, computed(X), reset=True), computed(y)
            weights = checked_weights(sample_weight, X.shape[0])
            classes, y = self._weighted_classes(y, weights)
            form = self._form(classes, y, weights)
            start = self._start(X, classes, form) if self.warm_start else None
            backend = backend_for("cpu", X)
            fit, endings = train_linear(
                form, X, y, weights, options_of(self), backend, start, self.warm_start
            )
        except BaseException:
            self.__dict__ = before
            raise
        self._keep(fit, classes)
        self._multipliers = fit.B
        self.convergence_ = convergence_of(endings)
        self.n_iter_ = max(end.steps for end in endings)
        if cause := CAUSES.get(self.convergence_.reason):
            message = f"{cause}. The duality gap is {self.convergence_.gap:.2g} of the objective."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _weighted_classes(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`checked_y`, without the classes whose rows have no weight."""
        classes, y = checked_y(self, y, len(weights))
        if not len(classes) or (is_present := np.bincount(y, weights) > 0).all():
            return classes, y
        refuse_one_class(self, is_present)
        return classes[is_present], (np.cumsum(is_present) - 1).clip(0)[y]

    def _fitted(self, form: LinearForm) -> LinearFit:
        """The inverse of `_keep`."""
        w = np.atleast_2d(self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_)
        biases = np.broadcast_to(self.intercept_, len(w))
        if form.loss == CRAMMER_SINGER and len(w) == 1:
            return LinearFit(np.vstack([-w, w]) / 2, np.append(-biases, biases) / 2, None)
        return LinearFit(w, biases, None)

    def _start(self, X: Matrix, classes: np.ndarray, form: LinearForm) -> LinearFit | None:
        """The last fit, if it had the same classes and columns."""
        if not (hasattr(self, "coef_") and np.array_equal(vars(self).get("classes_", ()), classes)):
            return None
        last = self._fitted(form)
        B = vars(self).get("_multipliers")
        last = last._replace(B=B) if B is not None and B.shape == (len(last.w), X.shape[0]) else last
        return last if last.w.shape[1] == X.shape[1] else None

    def _values(self, X: Samples) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        values = checked_rows(self, X, reset=False) @ self.coef_.T
        return (values.toarray() if sparse.issparse(values) else values) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@documented
class LinearSVC(ScoreMixin, ClassifierMixin, BaseLinear):
    """Linear support vector classification, for many rows or many columns.

    Minimises ½‖w‖² + C Σ loss(y f(x)), or ‖w‖₁ in its place, for each class against the rest. Unlike in
    `SVC(kernel="linear")`, the bias is penalised as one more weight, and no support vectors are kept.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> model = LinearSVC().fit([[0, 0], [2, 2]], ["low", "high"])
    >>> model.predict([[3, 1]]).tolist(), model.convergence_.reason
    (['high'], 'optimal')
    """

    _POSITIONAL = ("penalty", "loss")
    _RULES: ClassVar = {"C": FINITE_POSITIVE, "loss": one_of("hinge", "squared_hinge")}
    penalty: str = "l2"
    loss: str = "squared_hinge"
    multi_class: str = "ovr"
    class_weight: ClassWeight = None

    def _form(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LinearForm:
        class_weights = class_factors(self.class_weight, classes, np.bincount(y, weights))
        refuse_one_class(self, class_weights > 0)
        scaling = self.intercept_scaling * self.fit_intercept
        if self.multi_class == "crammer_singer":
            return LinearForm(CRAMMER_SINGER, self.C, False, scaling, class_weights=class_weights)
        self._refuse_combination(self.penalty, self.loss)
        loss = HINGE if self.loss == "hinge" else SQUARED_HINGE
        return LinearForm(loss, self.C, self.penalty == "l1", scaling, class_weights=class_weights)

    def _keep(self, fit: LinearFit, classes: np.ndarray) -> None:
        w, biases = fit.w, fit.biases
        if len(w) == len(classes) == 2:  # Crammer and Singer's two functions are one boundary.
            w, biases = np.diff(w, axis=0), np.diff(biases)
        self.classes_ = classes
        self.coef_: Matrix = w
        self.intercept_ = biases if self.fit_intercept else 0.0

    @prediction
    def decision_function(self, X: Samples) -> np.ndarray:
        """f(x) for each class. With two classes it is one value, which is positive for `classes_[1]`."""
        values = self._values(X)
        return values[:, 0] if values.shape[1] == 1 else values

    @prediction
    def predict(self, X: Samples) -> np.ndarray:
        """The class with the highest f(x)."""
        values = self._values(X)
        winners = (values[:, 0] > 0).astype(np.intp) if values.shape[1] == 1 else values.argmax(axis=1)
        return self.classes_.take(winners)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which is smaller where `penalty="l1"` has left few weights."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray(order="F") if is_sparse(self.coef_) else self.coef_
        return self


@documented
class LinearSVR(ScoreMixin, RegressorMixin, BaseLinear):
    """Linear support vector regression, for many rows or many columns.

    Minimises ½‖w‖² + C Σ max(0, |y − f(x)| − ε), or the squares of those. Unlike in `SVR(kernel="linear")`,
    the bias is penalised as one more weight, and no support vectors are kept.

    Examples
    --------
    >>> from widemargin import LinearSVR
    >>> LinearSVR(C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[4]]).round(3)
    array([9.])
    """

    _RULES: ClassVar = {"C": FINITE_POSITIVE, "loss": REGRESSION_LOSS}
    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def _form(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LinearForm:
        self._refuse_combination("l2", self.loss)
        loss = REGRESSION_LOSSES[self.loss]
        return LinearForm(loss, self.C, False, self.intercept_scaling * self.fit_intercept, self.epsilon)

    def _keep(self, fit: LinearFit, classes: np.ndarray) -> None:
        self.coef_ = fit.w[0]
        self.intercept_ = fit.biases if self.fit_intercept else 0.0

    @prediction
    def predict(self, X: Samples) -> np.ndarray:
        """f(x) for each row."""
        return self._values(X)


def l1_min_c(
    X: Samples,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C above which a model with the L1 penalty has any weight that is not 0.

    It is for `LinearSVC(penalty="l1")` or, with `loss="log"`, scikit-learn's `LogisticRegression`, with the
    same `fit_intercept` and `intercept_scaling` and no class weights.

    Examples
    --------
    >>> l1_min_c([[0], [1], [4]], [0, 0, 1], fit_intercept=False) == 1 / 6
    True
    """
    if loss not in SLOPES_AT_ZERO:
        raise ValueError(
            f"The 'loss' parameter of l1_min_c must be 'squared_hinge' or 'log'. Got {loss!r} instead."
        )
    svc = LinearSVC(fit_intercept=fit_intercept, intercept_scaling=intercept_scaling)
    check_parameters(svc)
    X = checked_rows(svc, X, reset=True)
    classes, codes = checked_labels(svc, y, X.shape[0])
    largest = 0.0
    for k in range(len(classes)):
        signs = np.where(codes == k, 1.0, -1.0)
        largest = max(largest, abs(signs @ X).max(), fit_intercept * intercept_scaling * abs(signs.sum()))
    if not largest:
        raise ValueError(
            "Ill-posed l1_min_c calculation: l1 will always select zero coefficients for this data."
        )
    return float(1 / (SLOPES_AT_ZERO[loss] * largest))
