"""What must hold of a model from a file before compiled code, which checks no index, may read it."""

from typing import Any

import numpy as np

from widemargin.gram.layout import is_sparse
from widemargin.kernels import Kernel, Linear
from widemargin.model.expansion import Model
from widemargin.model.linear import LinearModel

Attributes = dict[str, Any]  # An estimator's parameters or fitted attributes, by name.
KERNEL_SVMS = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"
LINEAR_SVMS = "LinearSVC", "LinearSVR"


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def check_fitted(kind: str, attributes: Attributes) -> None:
    """Check an estimator's fitted attributes against each other."""
    _require(all(map(is_fitted_name, attributes)), "a fitted attribute's name must end in an underscore")
    if kind == "TableSVM":
        inner = attributes["estimator_"]
        fitted = getattr(inner, "attributes", None) or vars(inner)
        _require(attributes["preparation_"].width == fitted["model_"].vectors.shape[1], "miscounted features")
    if kind in LINEAR_SVMS:
        _check_linear(kind, attributes)
    if kind not in KERNEL_SVMS:
        _require("model_" not in attributes, "a model_ where none belongs")
        return
    model = attributes["model_"]
    _require(isinstance(model, Model), "model_ is no Model")
    _require(_is_array(model.counts, "i", (len(model.counts),)) and model.counts.min() >= 0, "bad counts")
    classes = len(model.counts)
    total = sum(model.counts.tolist())
    functions = max(1, classes * (classes - 1) // 2)
    _require(_is_array(model.coefficients, "f", (max(1, classes - 1), total)), "bad coefficients")
    _require(_is_array(model.biases, "f", (functions,)), "bad biases")
    _require(np.isfinite(model.coefficients).all() and not np.isnan(model.biases).any(), "NaN in the model")

    vectors = model.vectors
    width = attributes.get("n_features_in_")
    is_imported = hasattr(model, "file_order")
    _require(width is None or np.isscalar(width), "n_features_in_ is no number")
    if isinstance(model.kernel, Kernel):
        _require(_is_matrix(vectors, not isinstance(model.kernel, Linear)), "bad support vectors")
        _require(vectors.ndim == 2 and vectors.shape[0] == total, "the support vectors are miscounted")
        _require(width == vectors.shape[1] or is_imported, "n_features_in_ is not their width")
        model.kernel.for_columns(vectors.shape[1]).terms()  # Refuses bad columns, and too many factors.
    else:
        _require(model.kernel == "precomputed" and _is_array(vectors, "i", (total,)), "bad kernel")
        _require(((vectors >= 0) & (vectors < (width or np.inf))).all(), "bad training row numbers")

    _require((classes > 1) == kind.endswith("SVC"), "the model does not suit the estimator")
    _require(classes == 1 or attributes["classes_"].shape == (classes,), "classes_ is miscounted")
    if (sigmoids := attributes.get("sigmoids_")) is not None:
        _require(_is_array(sigmoids, "f", (functions, 2)) and np.isfinite(sigmoids).all(), "bad sigmoids")
    if (weights := attributes.get("decision_weights_")) is not None:
        _require(_is_array(weights, "f", (classes,)), "bad class weights")
    _require(attributes.get("follows_vote_", False) in (False, classes > 2), "follows_vote_ needs a vote")
    if isinstance(model, LinearModel):
        _require(isinstance(model.kernel, Linear), "w needs a linear kernel")
        _require(_is_matrix(model.w) and model.w.shape == (functions, vectors.shape[1]), "bad w")
    if is_imported:
        _require(np.array_equal(np.sort(model.file_order), np.arange(classes)), "bad order of classes")


def _check_linear(kind: str, attributes: Attributes) -> None:
    functions, shape = 1, (attributes["n_features_in_"],)
    if kind == "LinearSVC":
        (classes,) = attributes["classes_"].shape
        _require(classes > 1, "too few classes")
        functions = 1 if classes == 2 else classes
    w, biases = attributes["coef_"], attributes["intercept_"]
    _require(
        _is_matrix(w) and w.shape == (shape if kind == "LinearSVR" else (functions, *shape)), "bad coef_"
    )
    _require(type(biases) is float or _is_array(biases, "f", (functions,)), "bad intercept_")
    _require(np.isfinite(biases).all(), "NaN in the model")


def _is_array(value: object, kind: str, shape: tuple[int, ...]) -> bool:
    if type(value) is not np.ndarray:
        return False
    return value.dtype.kind == kind and value.shape == shape and (kind != "f" or value.itemsize == 8)


def _is_matrix(value: Any, may_be_single: bool = False) -> bool:
    values = value.data if is_sparse(value) else value
    is_canonical = not is_sparse(value) or value.has_canonical_format
    is_single = may_be_single and type(value) is np.ndarray and value.dtype == np.float32
    is_float = is_single or _is_array(values, "f", values.shape)
    return bool(is_float and np.isfinite(values).all() and is_canonical)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
