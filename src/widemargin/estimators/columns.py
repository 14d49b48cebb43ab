"""The names and the number of X's columns, which a fit records and a prediction must match.

The rules and the wording are scikit-learn's. Its own check misses the names of a Polars 2 frame before 1.9.
"""

import warnings

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.estimators.aliases import Samples
from widemargin.estimators.scales import callers_level

MOST_LISTED = 5


def names_of(X: Samples) -> list[str] | None:
    """A frame's column names. As in scikit-learn, only strings count: numbers are mere positions."""
    # The class is asked, because pandas turns a column's name into an attribute of the frame.
    if not hasattr(type(X), "columns"):
        return None
    columns = X.column_names if hasattr(type(X), "column_names") else X.columns
    names = columns.tolist() if hasattr(columns, "tolist") else list(columns)  # pandas iterates slowly.
    others = [name for name in names if not isinstance(name, str)]
    if len(others) == len(names):
        return None
    if others:
        raise TypeError(
            f"Feature names are only supported if all input features have string names, but X also has a "
            f"column named {others[0]!r}. Convert them, as with X.columns = X.columns.astype(str)."
        )
    return names


def _listed(heading: str, names: set[str]) -> list[str]:
    """The lines of an error that show the first few names."""
    lines = [f"- {name}" for name in sorted(names)]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = ["- ..."]
    return [heading, *lines] if lines else []


def _mismatch(names: list[str], fitted: list[str]) -> str:
    lines = _listed("Feature names unseen at fit time:", set(names) - set(fitted))
    lines += _listed("Feature names seen at fit time, yet now missing:", set(fitted) - set(names))
    if not lines:
        lines = ["Feature names must be in the same order as they were in fit."]
        moved = [(name, expected) for name, expected in zip(names, fitted, strict=False) if name != expected]
        lines += [f"X has {name!r} in the place of {expected!r}." for name, expected in moved[:1]]
    return "\n".join(["The feature names should match those that were passed during fit.", *lines, ""])


def check_names(estimator: BaseEstimator, names: list[str] | None, reset: bool) -> None:
    """With `reset`, record the names in the estimator. Otherwise compare them with its record."""
    record = vars(estimator)
    if reset:
        record.pop("feature_names_in_", None)
        if names is not None:
            record["feature_names_in_"] = np.array(names, object)
        return
    fitted = record.get("feature_names_in_")  # shap sets it to None, in order to pass arrays.
    if names is None and fitted is None:
        return
    if names is None or fitted is None:
        kind = type(estimator).__name__
        warnings.warn(
            f"X does not have valid feature names, but {kind} was fitted with feature names"
            if names is None
            else f"X has feature names, but {kind} was fitted without feature names",
            stacklevel=callers_level(),
        )
    elif names != list(fitted):
        raise ValueError(_mismatch(names, list(fitted)))


def recorded_columns(estimator: BaseEstimator) -> dict[str, object]:
    """Whichever of `n_features_in_` and `feature_names_in_` it has."""
    return {name: value for name, value in vars(estimator).items() if name.endswith("_in_")}


def check_width(estimator: BaseEstimator, width: int, reset: bool) -> None:
    """As `check_names`, for the number of columns. A model from a LIBSVM file may have no record of it."""
    if reset:
        estimator.n_features_in_ = width
    elif width != (fitted := vars(estimator).get("n_features_in_", width)):
        kind = type(estimator).__name__
        raise ValueError(f"X has {width} features, but {kind} is expecting {fitted} features as input.")
