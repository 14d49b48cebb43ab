"""What the five estimators share."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import backend_for, on_host, predictor
from widemargin.estimators.inputs import checked_rows, checked_weights
from widemargin.estimators.kernel_functions import KernelFunction, function_rows, function_set, is_function
from widemargin.estimators.on_cluster import computed, is_on_cluster, spread
from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.scales import warn_of_unequal_scales
from widemargin.gram.matrix import row_count
from widemargin.kernels import RBF, Kernel, Laplacian, Linear, by_name
from widemargin.model.expansion import AnyKernel, Model
from widemargin.problem.dual import Coefficients
from widemargin.problem.formulations import Formulation
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options
from widemargin.training.assembly import Fit
from widemargin.training.data import TrainingSet
from widemargin.training.train import train
from widemargin.training.warm_start import coefficients_of

OPTIONS = [field.name for field in fields(Options)]


class BaseSVM(BaseEstimator, ABC):
    """`model_` holds the fitted function; scikit-learn's attributes are views of it."""

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    max_iter: int
    n_jobs: int | None
    device: str
    warm_start: bool
    n_features_in_: int

    def _keep(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update(
            (name, value) for name, value in parameters.items() if name not in ("self", "__class__")
        )

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    @abstractmethod
    def _train(self, X: Any, y: Any, weights: np.ndarray) -> Fit:
        """Check y, and call `_train_on`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, until its KKT gap in float64 is at most `tol`.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            With a Dask client active, a Dask array or DataFrame is fitted on the cluster.
            With `kernel="precomputed"`, the kernel matrix, of shape (n_samples, n_samples); the methods that
            predict then take a matrix with a column for each of these training rows.
        y : array of shape (n_samples,)
            Class labels of any type, or the targets of a regression.
        sample_weight : array of shape (n_samples,), optional
            A weight of 3 is three copies of the row, and 0 is its absence.

        Returns
        -------
        self : object
            The fitted estimator. After an error or Ctrl-C it is as it was before the call.
        """
        before, (X, y, sample_weight) = dict(vars(self)), map(on_host, (X, y, sample_weight))
        try:
            check_parameters(self)
            if is_on_cluster(X):
                X, y, sample_weight = spread(self, X, y, sample_weight)
            else:
                X, y = self._rows(computed(X), self.kernel, reset=True), computed(y)
            fit = self._train(X, y, checked_weights(sample_weight, row_count(X)))
        except BaseException:
            self.__dict__ = before
            raise
        self.model_, self.support_, self.convergence_ = (
            fit.model,
            fit.support.astype(np.int32),
            fit.convergence,
        )
        self._latest = fit.latest
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        self.fit_status_ = int(fit.convergence.reason != "optimal")
        steps = fit.outcomes["steps"].copy()
        self.n_iter_ = steps if len(fit.model.counts) > 1 else int(steps[0])
        if shortfall := fit.convergence.shortfall(self.tol):
            if fit.convergence.reason == "max_iter":  # Programs filter warnings by scikit-learn's wording.
                shortfall = (
                    f"Solver terminated early (max_iter={self.max_iter}).  Consider pre-processing your data "
                    f"with StandardScaler or MinMaxScaler. {fit.convergence.distance()}"
                )
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=2)
        return self

    def _rows(self, X: Any, kernel: Any, reset: bool) -> Any:
        if is_function(kernel):
            return function_rows(self, kernel, X, reset)
        if kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = checked_rows(self, X, reset)
        if kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape)
            )
        return X

    def _training_set(self, X: Any, y: np.ndarray, weights: np.ndarray) -> TrainingSet:
        if is_function(self.kernel):
            return function_set(X, y, weights)
        return TrainingSet(
            X, y, weights, threads=thread_count(self.n_jobs), statistics=getattr(X, "statistics", None)
        )

    def _kernel_for(self, data: TrainingSet) -> AnyKernel:
        self.gamma_ = None
        if isinstance(self.kernel, Kernel):
            return self.kernel.for_columns(data.X.shape[1], getattr(self, "feature_names_in_", None))
        if is_function(self.kernel):
            return KernelFunction(self.kernel)
        if self.kernel == "precomputed":
            return "precomputed"
        if isinstance(self.gamma, str):
            self.gamma_ = data.scale_gamma() if self.gamma == "scale" else 1 / data.X.shape[1]
        else:
            self.gamma_ = float(self.gamma)
        return by_name(self.kernel, self.gamma_, self.degree, self.coef0)

    def _options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in OPTIONS if hasattr(self, name)})

    def _train_on(self, X: Any, y: np.ndarray, weights: np.ndarray) -> Fit:
        data = self._training_set(X, y, weights)
        kernel = self._kernel_for(data)
        self._check_scales(kernel, data)
        return train(
            self._formulation(),
            kernel,
            data,
            self._options(),
            backend_for(self.device, data.X),
            start=self._start(data),
        )

    def _start(self, data: TrainingSet) -> Coefficients | None:
        if not (self.warm_start and hasattr(self, "support_")):  # A model from a LIBSVM file has none.
            return None
        model, support = vars(self).get("_latest") or (self.model_, self.support_)
        return coefficients_of(model, support, data)

    def _check_scales(self, kernel: AnyKernel, data: TrainingSet) -> None:
        if isinstance(kernel, RBF | Laplacian):
            is_gamma_scaled = self.gamma_ is not None and self.gamma == "scale"
            warn_of_unequal_scales(data, vars(self).get("feature_names_in_"), is_gamma_scaled)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @property
    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.model_

    @property
    def _predictor(self) -> Model:
        return predictor(self._model, self.device)

    def _query(self, X: Any) -> tuple[Any, int]:
        """The arguments of the model's prediction methods."""
        return self._rows(X, self._model.kernel, reset=False), thread_count(self.n_jobs)

    @property
    def _gamma(self) -> float | None:
        """scikit-learn's name for `gamma_` is private, but it is the only one there, so programs read it."""
        return self.gamma_

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn makes the second the positive one."""
        return -1 if len(self._model.counts) == 2 else 1

    @property
    def support_vectors_(self) -> Any:
        """The support vectors; empty with a precomputed kernel or a kernel function."""
        return self._model.vectors if isinstance(self._model.kernel, Kernel) else np.empty((0, 0))

    @property
    def n_support_(self) -> np.ndarray:
        """The number of support vectors in each class."""
        return self._model.counts.astype(np.int32)

    @property
    def dual_coef_(self) -> Any:
        """The support vectors' coefficients, y·α; sparse if the training rows were."""
        coefficients, vectors = self._sign * self._model.coefficients + 0.0, self.support_vectors_
        return type(vectors)(coefficients) if sparse.issparse(vectors) else coefficients

    @property
    def intercept_(self) -> np.ndarray:
        """The bias of each decision function."""
        return self._sign * self._model.biases

    @property
    def coef_(self) -> Any:
        """The weight of each column, with a linear kernel."""
        if not isinstance(self._model.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._sign * self._model.primal_weights()
        (weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return type(self._model.vectors)(weights) if sparse.issparse(weights) else weights
