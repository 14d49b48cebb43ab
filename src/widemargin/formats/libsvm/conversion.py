"""Between LIBSVM's rows and models and ours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.backends import predictor
from widemargin.formats.libsvm.data import LibsvmRows, positions
from widemargin.formats.libsvm.model import LibsvmModel
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, MAX_INDEX, is_whole
from widemargin.gram.layout import entries, is_sparse
from widemargin.gram.matrix import Matrix
from widemargin.kernels import RBF, Linear, Polynomial, Sigmoid
from widemargin.model.expansion import AnyKernel, Model
from widemargin.model.linear import with_own_weights
from widemargin.model.multiclass import class_pairs, coefficient_row, pair_number
from widemargin.runtime.caching import cached_property

KERNELS: dict[str, type] = {"linear": Linear, "polynomial": Polynomial, "rbf": RBF, "sigmoid": Sigmoid}
KERNEL_TYPES = {kind: name for name, kind in KERNELS.items()} | {str: "precomputed"}


def kernel_of(kernel_type: str, holder: object) -> AnyKernel:
    """One of LIBSVM's kernels, whose parameters are attributes of `holder`."""
    if kernel_type == "precomputed":
        return "precomputed"
    return KERNELS[kernel_type](**{key: getattr(holder, key) for key in KERNEL_PARAMETERS[kernel_type]})


def is_int32(labels: np.ndarray) -> np.ndarray:
    return is_whole(labels.astype(float), lowest=-MAX_INDEX - 1)


def suits_dense(shape: tuple[int, int], n_entries: int) -> bool:
    return shape[0] * shape[1] <= 2 * n_entries + 2**16


def feature_matrix(rows: LibsvmRows, features: np.ndarray) -> Matrix:
    """A column for each of `features`, which include all that occur. Dense rows spare the import of SciPy."""
    width = max(len(features), 1)
    if len(rows.values) == len(rows) * width:
        return rows.values.reshape(-1, width)
    if not suits_dense((len(rows), width), len(rows.values)):
        return rows.matrix(features if len(features) else np.zeros(1, int))
    matrix = np.zeros((len(rows), width))
    matrix[rows.entry_rows(), positions(rows.indices, features)] = rows.values
    return matrix


def kernel_matrix(rows: LibsvmRows, serials: np.ndarray) -> np.ndarray:
    """Precomputed kernel values: each row's entries at these indices."""
    needed = int(serials.max(initial=0))
    is_full = np.diff(rows.indptr) > needed
    is_full[is_full] = rows.indices[rows.indptr[:-1][is_full] + needed] == needed
    rows.refuse(~is_full, f"a precomputed row must hold every index from 0 to {needed}, zeros included")
    matrix = np.empty((len(rows), len(serials)))
    for row, start in zip(matrix, rows.indptr[:-1], strict=True):
        row[:] = rows.values[start + serials]
    return matrix


def to_model(file: LibsvmModel, vectors: Matrix) -> Model:
    """The file's functions, over its support vectors as `vectors` has them."""
    kernel = kernel_of(file.kernel_type, file)
    counts = np.array([len(file.rows)]) if file.nr_sv is None else file.nr_sv
    return Model(kernel, vectors, np.ascontiguousarray(file.rows.leading.T), -file.rho, counts)


def from_model(svm_type: str, model: Model, vectors: LibsvmRows, **keys: Any) -> LibsvmModel:
    """The file for a model whose support vectors have the entries of `vectors`."""
    kernel_type = KERNEL_TYPES[type(model.kernel)]
    keys |= {key: getattr(model.kernel, key) for key in KERNEL_PARAMETERS[kernel_type]}
    rows = replace(vectors, leading=model.coefficients.T)
    nr_sv = model.counts if "label" in keys else None
    return LibsvmModel(svm_type, kernel_type, rows, 0.0 - model.biases, nr_sv=nr_sv, **keys)


def matrix_rows(matrix: Matrix, first_index: int) -> LibsvmRows:
    values, columns, indptr = entries(matrix)
    return LibsvmRows(np.empty((matrix.shape[0], 0)), indptr, columns.astype(np.int64) + first_index, values)


def reordered_pairs(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """If class c is the former class order[c]: each pair's former number, and −1 where its sides swap."""
    first, second = (order[side] for side in class_pairs(len(order)))
    return pair_number(first, coefficient_row(first, second), len(order)), np.where(first < second, 1.0, -1.0)


def reordered(model: Model, order: np.ndarray) -> Model:
    """The same classifier, whose class c is this one's class order[c]."""
    if np.array_equal(order, np.arange(len(order))):
        return model
    former_own = np.repeat(np.arange(len(order)), model.counts)
    vectors = np.argsort(np.argsort(order)[former_own], kind="stable")
    own = np.repeat(np.arange(len(order)), model.counts[order])
    row = np.arange(len(order) - 1)[:, None]
    other = row + (row >= own)
    coefficients = model.coefficients[coefficient_row(order[own], order[other]), vectors]
    coefficients[(own < other) != (order[own] < order[other])] *= -1
    pairs, signs = reordered_pairs(order)
    biases = signs * model.biases[pairs]
    return Model(model.kernel, model.vectors[vectors], coefficients + 0.0, biases, model.counts[order])


def reordered_sigmoids(sigmoids: np.ndarray, order: np.ndarray) -> np.ndarray:
    """1 − 1/(1 + exp(A f + B)) is the same sigmoid of −f, with −B."""
    pairs, signs = reordered_pairs(order)
    return np.column_stack([sigmoids[pairs, 0], signs * sigmoids[pairs, 1]])


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportedModel(Model):
    """A LIBSVM model with its classes sorted, that still predicts as `svm-predict` does.

    Ties go to the class that was first in the file, and rows need not be as wide as the support vectors.
    """

    file_order: np.ndarray  # The classes, as the file listed them.
    first_index: int  # The file's index of column 0.

    def decision_slices(self, X: Matrix, threads: int = 1, tol: float = 0.0) -> Iterator[np.ndarray]:
        model, X = self._matched(X, np.arange(len(self.counts)))
        return predictor(model, self.device).decision_slices(X, threads, tol)

    def winners(self, X: Matrix, threads: int = 1) -> np.ndarray:
        model, X = self._matched(X, self.file_order)
        winners = predictor(model, self.device).winners(X, threads)
        return self.file_order[winners] if len(self.counts) > 1 else winners

    @cached_property
    def _variants(self) -> dict[bytes, Model]:
        return {}

    def _matched(self, X: Matrix, order: np.ndarray) -> tuple[Model, Matrix]:
        """A plain model with its classes in this order, and X, equally wide."""
        is_precomputed = isinstance(self.kernel, str)
        needed = self.vectors.max(initial=0) + 1 if is_precomputed else self.vectors.shape[1]
        if X.shape[1] < needed and not is_sparse(X):
            raise ValueError(f"X has {X.shape[1]} features, but the model uses {needed}.")
        width = max(X.shape[1], needed)
        model = self._variants.get(order.tobytes())
        if model is None or not (is_precomputed or model.vectors.shape[1] == width):
            vectors = self.vectors if is_precomputed else _widened(self.vectors, width)
            model = reordered(Model(self.kernel, vectors, self.coefficients, self.biases, self.counts), order)
            model = self._variants[order.tobytes()] = with_own_weights(model)
        return model, _widened(X, width)


def _widened(matrix: Matrix, width: int) -> Matrix:
    from scipy.sparse import csr_matrix

    return matrix if matrix.shape[1] == width else csr_matrix(entries(matrix), (matrix.shape[0], width))
