"""`save` and `load`."""

import io
import os
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from widemargin.formats.native.archive import malformed, read_archive, seems_archive, write_archive
from widemargin.formats.native.values import ESTIMATORS, Stored, decode, encode, is_listed
from widemargin.runtime.atomic import StrPath, atomic_open

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def save(
    model: "BaseEstimator", path: StrPath, format: Literal["widemargin", "libsvm"] = "widemargin"
) -> None:
    """Write a fitted estimator to a file. If anything fails, an older file at `path` is left whole.

    Parameters
    ----------
    model : a fitted widemargin estimator
    path : str or path
    format : "widemargin" or "libsvm"
        The first holds every estimator, and gives the same predictions bit for bit. The second is the text
        that `svm-predict` reads.

    Raises
    ------
    ValueError
        If the format cannot hold the model, such as one with a Python function in it.
    """
    check_estimator(model)
    if format == "widemargin":
        arrays: list[np.ndarray] = []
        contents = encode(model, arrays, type(model).__name__)
        with malformed(f"This {type(model).__name__}"):  # Never replace a file with one that will not load.
            decode(contents, dict(enumerate(arrays)), instantiate=False)
        with atomic_open(path) as file:
            write_archive(file, contents, arrays)
    elif format == "libsvm":
        from widemargin.formats.libsvm.estimators import from_estimator

        converted = from_estimator(final_svm(model, "LIBSVM's format"))
        with atomic_open(path, "w", encoding="ascii") as file:
            converted.write(file)
    else:
        raise ValueError(f"format must be 'widemargin' or 'libsvm'. Got {format!r}.")


def load(path: StrPath, *, n_features: int | None = None, zero_based: bool | None = None) -> "BaseEstimator":
    """Read a fitted estimator from a file that `save`, `wm-train` or LIBSVM wrote. No code in it can run.

    Parameters
    ----------
    path : str or path
    n_features : int, optional
        For a LIBSVM model, which does not record it: the number of columns. Without it, rows may have
        more columns than the model uses, and sparse rows may have fewer.
    zero_based : bool, optional
        For a LIBSVM model: whether the first column has index 0. By default it has index 1, unless the
        model uses index 0.

    Raises
    ------
    ValueError
        If the file is cut short, altered, too large, from a newer version, or no model at all.
    """
    with open(path, "rb") as file:
        if seems_archive(file.peek(64)):
            if n_features is not None or zero_based is not None:
                raise ValueError(f"n_features and zero_based are for LIBSVM's models, and {path} is not one.")
            return _read(file, instantiate=True)

        from widemargin.formats.libsvm.estimators import read_estimator

        return read_estimator(file, n_features, zero_based)


def read_stored(path: StrPath) -> Stored:
    """The checked contents of a model file, without importing scikit-learn."""
    with open(path, "rb") as file:
        return _read(file, instantiate=False)


def check_estimator(model: "BaseEstimator") -> None:
    from sklearn.utils.validation import check_is_fitted

    if not is_listed(model, ESTIMATORS):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected one of widemargin's estimators ({', '.join(ESTIMATORS)}), not a {kind}.")
    check_is_fitted(model)


def final_svm(model: "BaseEstimator", format_name: str) -> "BaseEstimator":
    """The SVM that makes a model's predictions, for a format that holds nothing else."""
    if hasattr(model, "preparation_"):
        raise ValueError(f"{format_name} cannot hold a table's column preparation.")
    svm = getattr(model, "best_estimator_", model)
    if hasattr(svm, "cv_results_"):
        raise ValueError(f"{format_name} cannot hold a search that has no fitted model; use refit=True.")
    return svm


def _read(file: io.BufferedReader, instantiate: bool) -> Any:
    name = os.fsdecode(file.name)
    contents, arrays = read_archive(file, name)
    with malformed(name):
        if "estimator" not in contents:
            raise ValueError("it holds no estimator")
        return decode(contents, arrays, instantiate)
