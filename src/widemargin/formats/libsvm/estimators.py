"""LIBSVM's model files as estimators, and estimators as such files."""

import io
import warnings

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin.formats.libsvm import conversion
from widemargin.formats.libsvm.conversion import KERNEL_TYPES, ImportedModel, reordered, reordered_sigmoids
from widemargin.formats.libsvm.model import LibsvmModel
from widemargin.formats.libsvm.text import KERNEL_PARAMETERS, MAX_INDEX, SVM_TYPES, open_text
from widemargin.formats.native.values import ESTIMATORS, find_class
from widemargin.model.linear import LinearModel

KINDS = dict(zip(SVM_TYPES, ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"], strict=True))
SVM_TYPE_OF = {kind: svm_type for svm_type, kind in KINDS.items()}


def read_estimator(
    source: io.BufferedReader, n_features: int | None, zero_based: bool | None
) -> BaseEstimator:
    with open_text(source) as text:
        file = LibsvmModel.read(text)
    if file.label is not None and len(file.label) == 1:
        raise ValueError(
            f"{text.name} has one class, and a classifier needs two: it predicts {file.label[0]}."
        )
    parameters = {key: getattr(file, key) for key in KERNEL_PARAMETERS[file.kernel_type]}
    kind = find_class(KINDS[file.svm_type], ESTIMATORS)
    estimator = kind(kernel=file.kernel_type.replace("polynomial", "poly"), **parameters)
    estimator.gamma_ = parameters.get("gamma")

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
        vectors = vectors.toarray() if conversion.suits_dense(shape, vectors.nnz) else vectors
    if n_features is not None:
        if n_features < width:
            raise ValueError(f"n_features is {n_features}, but {text.name} uses {width} features.")
        estimator.n_features_in_ = n_features

    model = conversion.to_model(file, vectors)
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


def from_estimator(estimator: BaseEstimator) -> LibsvmModel:
    if type(estimator).__name__ not in SVM_TYPE_OF:
        raise _cannot_hold(f"a {type(estimator).__name__}, which keeps no support vectors")
    model = estimator.model_
    if type(model.kernel) not in KERNEL_TYPES:
        raise _cannot_hold(f"the kernel {model.kernel!r}: it has only {', '.join(KERNEL_TYPES.values())}")
    model = model.as_expansion() if isinstance(model, LinearModel) else model
    keys = {}
    if len(model.counts) > 1:
        classes = estimator.classes_
        if classes.dtype.kind not in "biuf" or not conversion.is_int32(classes).all():
            raise _cannot_hold(f"labels such as {classes.tolist()[-1]!r}: its classes are 32-bit integers")
        if len(classes) > 2 and estimator.break_ties and not estimator.is_calibrated_:
            raise _cannot_hold("break_ties=True: it gives a tie to the earliest class")
        weights = vars(estimator).get("decision_weights_")
        if weights is not None and (estimator.follows_vote_ or np.ptp(weights)):
            warnings.warn(
                "LIBSVM's format cannot hold the class weights or the vote that decide this model's labels: "
                "with -b 1 it predicts the likeliest class, and without it the vote.",
                stacklevel=3,
            )
        order = getattr(model, "file_order", np.arange(len(classes)))
        model = reordered(model, order)
        keys["label"] = classes[order].astype(np.int64)
        if estimator.sigmoids_ is not None:
            keys["probA"], keys["probB"] = reordered_sigmoids(estimator.sigmoids_, order).T
    if model.kernel == "precomputed":  # Each row is 0:serial_number.
        vectors = conversion.matrix_rows(model.vectors[:, None] + 1, first_index=0)
    else:
        vectors = conversion.matrix_rows(model.vectors, getattr(estimator.model_, "first_index", 1))
    if vectors.indices.max(initial=0) > MAX_INDEX:
        raise _cannot_hold(f"a feature index above {MAX_INDEX}")
    return conversion.from_model(SVM_TYPE_OF[type(estimator).__name__], model, vectors, **keys)


def _cannot_hold(what: str) -> ValueError:
    return ValueError(f"LIBSVM's format cannot hold {what}.")
