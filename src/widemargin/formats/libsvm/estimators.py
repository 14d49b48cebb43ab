"""LIBSVM's model files as estimators, and estimators as such files."""

import io
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin.formats.libsvm.conversion import (
    KERNEL_TYPES,
    ImportedModel,
    from_model,
    is_int32,
    kernel_name,
    matrix_rows,
    reordered,
    reordered_sigmoids,
    serial_rows,
    suits_dense,
    to_model,
)
from widemargin.formats.libsvm.model import LibsvmModel
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, MAX_INDEX, SVM_TYPES, open_text
from widemargin.formats.native.values import ESTIMATORS, find_class

KINDS = dict(zip(SVM_TYPES, ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"], strict=True))


def read_estimator(
    source: io.BufferedReader, n_features: int | None, zero_based: bool | None
) -> BaseEstimator:
    with open_text(source) as text:
        file = LibsvmModel.read(text)
    if file.label is not None and len(file.label) == 1:
        raise ValueError(
            f"{text.name} has one class, and a classifier needs two: it predicts {file.label[0]}."
        )
    estimator = find_class(KINDS[file.svm_type], ESTIMATORS)(
        kernel=kernel_name(file.kernel_type),
        **{key: getattr(file, key) for key in KERNEL_PARAMETERS[file.kernel_type]},
    )
    estimator.gamma_ = file.gamma if "gamma" in KERNEL_PARAMETERS[file.kernel_type] else None

    rows = file.rows
    first_index = int(rows.indices.all() if zero_based is None else not zero_based)
    if file.kernel_type == "precomputed":
        vectors = rows.values.astype(np.intp) - 1
        width = int(vectors.max(initial=0)) + 1
    else:
        if (rows.indices < first_index).any():
            raise ValueError(f"{text.name} uses index 0, so zero_based cannot be False.")
        width = int(rows.indices.max(initial=first_index)) + 1 - first_index
        shape = len(rows), max(width, n_features or 0)
        vectors = sparse.csr_matrix((rows.values, rows.indices - first_index, rows.indptr), shape)
        vectors = vectors.toarray() if suits_dense(shape, vectors.nnz) else vectors
    if n_features is not None:
        if n_features < width:
            raise ValueError(f"n_features is {n_features}, but {text.name} uses {width} features.")
        estimator.n_features_in_ = n_features

    model = to_model(file, vectors)
    order = np.zeros(1, np.intp)
    if file.label is not None:
        order = np.argsort(file.label)
        estimator.classes_ = file.label[order]
        model = reordered(model, order)
        estimator.probability = estimator.is_calibrated_ = file.has_probabilities
        estimator.sigmoids_ = reordered_sigmoids(file.sigmoids, order) if file.has_probabilities else None
    parts = model.kernel, model.vectors, model.coefficients, model.biases, model.counts
    estimator.model_ = ImportedModel(*parts, file_order=np.argsort(order), first_index=first_index)
    if file.kernel_type == "precomputed":
        estimator.support_ = model.vectors.astype(np.int32)
    return estimator


def from_estimator(estimator: Any) -> LibsvmModel:
    svm_types = {kind: svm_type for svm_type, kind in KINDS.items()}
    if obstacle := _obstacle(estimator):
        raise ValueError(f"LIBSVM's format cannot hold {obstacle}.")
    model, first_index = estimator.model_, 1
    order = np.arange(len(model.counts))
    if isinstance(model, ImportedModel):
        order, first_index = model.file_order, model.first_index
    keys = {}
    if len(order) > 1:
        model, keys["label"] = reordered(model, order), estimator.classes_[order].astype(np.int64)
        if vars(estimator).get("decision_weights_") is not None:
            _warn_of_other_labels(estimator)
        if estimator.sigmoids_ is not None:
            keys["probA"], keys["probB"] = reordered_sigmoids(estimator.sigmoids_, order).T
    is_precomputed = isinstance(model.kernel, str)
    vectors = serial_rows(model.vectors + 1) if is_precomputed else matrix_rows(model.vectors, first_index)
    if vectors.indices.max(initial=0) > MAX_INDEX:
        raise ValueError(f"LIBSVM's format cannot hold a feature index above {MAX_INDEX}.")
    return from_model(svm_types[type(estimator).__name__], model, vectors, **keys)


def _warn_of_other_labels(estimator: BaseEstimator) -> None:
    if estimator.follows_vote_ or np.ptp(estimator.decision_weights_):
        warnings.warn(
            "LIBSVM's format cannot hold the class weights or the vote that decide this model's labels: with "
            "-b 1 it predicts the likeliest class, and without it the vote.",
            stacklevel=4,
        )


def _obstacle(estimator: BaseEstimator) -> str | None:
    if type(estimator.model_.kernel) not in KERNEL_TYPES:
        return f"the kernel {estimator.model_.kernel!r}: it has only {', '.join(KERNEL_TYPES.values())}"
    classes = getattr(estimator, "classes_", np.zeros(0))
    if classes.dtype.kind not in "biuf" or not is_int32(classes).all():
        return f"labels such as {classes.tolist()[-1]!r}: its classes are 32-bit integers"
    if len(classes) > 2 and estimator.break_ties and not estimator.is_calibrated_:
        return "break_ties=True: it gives a tie to the earliest class"
    return None
