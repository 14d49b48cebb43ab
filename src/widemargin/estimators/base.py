"""What the five estimators share."""

import warnings
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.backends import backend_for, on_host, predictor
from widemargin.estimators.aliases import FilePath, Samples
from widemargin.estimators.constructors import KernelParameters
from widemargin.estimators.inputs import checked_weights, checked_y
from widemargin.estimators.on_cluster import computed, is_on_cluster, partitioned
from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.preparation import Prepared, kernel_for, options_of, prepared, rows_for
from widemargin.estimators.scales import warn_of_unequal_scales
from widemargin.gram.matrix import Matrix, row_count
from widemargin.kernels import RBF, Kernel, Laplacian, Linear
from widemargin.model.expansion import AnyKernel, Model
from widemargin.problem.dual import Coefficients
from widemargin.problem.formulations import Formulation
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options
from widemargin.training.assembly import Fit
from widemargin.training.train import train
from widemargin.training.warm_start import coefficients_of


class BaseSVM(KernelParameters, BaseEstimator, ABC):
    """`model_` holds the fitted function; scikit-learn's attributes are views of it."""

    gamma: float | str = "scale"
    warm_start: bool = False
    checkpoint: FilePath | None = None

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    def _formulation_for(self, kernel: AnyKernel, rows: Prepared) -> Formulation:
        return self._formulation()

    def fit(self, X: Samples, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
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
        before = dict(vars(self))
        X, y, sample_weight = map(on_host, (X, y, sample_weight))
        try:
            check_parameters(self)
            if is_on_cluster(X):
                X, y, sample_weight = partitioned(self, X, y, sample_weight)
            else:
                X = rows_for(self, computed(X), self.kernel, reset=True)
                y = computed(y)
            weights = checked_weights(sample_weight, row_count(X))
            classes, y = checked_y(self, y, len(weights))
            fit = self._train(prepared(self, X, classes, y, weights))
        except BaseException:
            self.__dict__ = before
            raise
        self.model_ = fit.model
        self.support_ = fit.support.astype(np.int32)
        self.convergence_ = fit.convergence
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

    def _options(self) -> Options:
        return options_of(self)

    def _folds_seed(self) -> int | None:
        """None, unless probabilities are to be fitted."""
        return None

    def _train(self, rows: Prepared) -> Fit:
        data = rows.data
        kernel, self.gamma_ = kernel_for(self, rows.all_classes)
        if isinstance(kernel, RBF | Laplacian):
            is_gamma_scaled = self.gamma_ is not None and self.gamma == "scale"
            warn_of_unequal_scales(data, vars(self).get("feature_names_in_"), is_gamma_scaled)
        formulation = self._formulation_for(kernel, rows)
        backend = backend_for(self.device, data.X)
        start = self._start(rows) if self.warm_start else None
        seed = self._folds_seed()
        return train(formulation, kernel, data, self._options(), backend, rows.class_weights, start, seed)

    def _start(self, rows: Prepared) -> Coefficients | None:
        """The last fit, if it had the same classes. A model from a LIBSVM file has no `support_`."""
        if not (hasattr(self, "support_") and np.array_equal(vars(self).get("classes_", ()), rows.classes)):
            return None
        model, support = vars(self).get("_latest") or (self.model_, self.support_)
        return coefficients_of(model, support, rows.data)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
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

    def _query(self, X: Samples) -> tuple[Samples, int]:
        """The arguments of the model's prediction methods."""
        return rows_for(self, X, self._model.kernel, reset=False), thread_count(self.n_jobs)

    @property
    def _gamma(self) -> float | None:
        """scikit-learn's name for `gamma_` is private, but it is the only one there, so programs read it."""
        return self.gamma_

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn makes the second the positive one."""
        return -1 if len(self._model.counts) == 2 else 1

    @property
    def support_vectors_(self) -> Matrix:
        """The support vectors; empty with a precomputed kernel or a kernel function."""
        if not isinstance(self._model.kernel, Kernel):
            return np.empty((0, 0))
        return self._model.vectors.astype(np.float64, copy=False)

    @property
    def n_support_(self) -> np.ndarray:
        """The number of support vectors in each class."""
        return self._model.counts.astype(np.int32)

    @property
    def dual_coef_(self) -> Matrix:
        """Each support vector's y·α, or α − α* in regression; sparse if the training rows were."""
        coefficients = self._sign * self._model.coefficients + 0.0  # Adding 0 turns −0 into 0.
        vectors = self._model.vectors
        is_sparse = isinstance(self._model.kernel, Kernel) and sparse.issparse(vectors)
        return type(vectors)(coefficients) if is_sparse else coefficients

    @property
    def intercept_(self) -> np.ndarray:
        """The bias of each decision function."""
        return self._sign * self._model.biases

    @property
    def coef_(self) -> Matrix:
        """The weight of each column, with a linear kernel."""
        if not isinstance(self._model.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._sign * self._model.primal_weights()
        np.asarray(weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return type(self._model.vectors)(weights) if sparse.issparse(weights) else weights
