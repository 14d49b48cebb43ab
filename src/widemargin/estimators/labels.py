"""Class labels, kept exactly as they were given.

NumPy and scikit-learn convert without asking: [2**63, 1] and nullable integers become floats, [1, "1"]
becomes two equal strings, and a string loses its trailing NULs.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from widemargin.estimators.aliases import ClassWeight

EXACT_INTEGERS = 2**53  # float64 holds every integer below this.


def _python_values(y: Any) -> list[object]:
    """Python's numbers compare exactly, where NumPy's would first be rounded to one type."""
    # A Polars series converts its values on the way to NumPy, even when asked for objects.
    is_polars = hasattr(type(y), "to_list") and not hasattr(y, "tolist")
    objects = np.array(y.to_list() if is_polars else y, object)
    return [item.item() if isinstance(item, np.number) else item for item in objects.flat]


def exact_labels(y: object) -> np.ndarray:
    """y as an array of the same shape and values. They stay objects if no other dtype holds them all."""
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        raise ValueError(f"Input y is masked at row {np.nonzero(y.mask)[0][0]}. Drop the rows with no label.")
    if zone := getattr(getattr(y, "dtype", None), "time_zone", None):
        raise ValueError(
            f"Input y is in the time zone {zone}, which NumPy would drop. Convert it to strings."
        )
    labels = np.asarray(y)
    if labels.dtype.kind == "T":
        return labels.astype(object)
    is_converted = labels.dtype.kind in "fSU" and not isinstance(getattr(y, "dtype", None), np.dtype)
    if not (is_converted or labels.dtype == object):
        return labels
    given = _python_values(y)
    if all(type(label) is int for label in given):
        for dtype in np.int64, np.uint64:
            with suppress(OverflowError):
                return np.array(given, dtype).reshape(labels.shape)
    has_nan = labels.dtype.kind == "f" and np.isnan(labels).any()  # It equals nothing, and is refused later.
    if labels.dtype == object or has_nan or labels.ravel().tolist() == given:
        return labels
    return np.array(given, object).reshape(labels.shape)


def refuse_unusable(labels: np.ndarray) -> None:
    """Name the first label that is a missing date, or an object other than text."""
    if labels.dtype.kind in "Mm" and (is_missing := np.isnat(labels)).any():
        raise ValueError(f"Input y contains NaT, first at row {is_missing.argmax()}.")
    if labels.dtype != object:
        return
    is_text = np.array([isinstance(label, str) for label in labels])
    if is_text.all():
        return
    if is_text.any():
        row = is_text.argmin()
        raise ValueError(f"Input y contains {labels[row]!r} at row {row}, among labels that are text.")
    is_integer = np.array([isinstance(label, int) and abs(label) < EXACT_INTEGERS for label in labels])
    row = is_integer.argmin()
    raise ValueError(
        f"Unknown label type: y contains {labels[row]!r} at row {row}. Labels must be text, or else all fit "
        "one of NumPy's dtypes exactly. Convert them to strings."
    )


def label_list(labels: np.ndarray) -> list[Any]:
    """The labels as dictionary keys. `tolist` alone would turn times in nanoseconds into integers."""
    values = labels.tolist()
    return list(labels) if labels.dtype.kind in "Mm" and isinstance(values[0], int) else values


def class_factors(class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What `class_weight` comes to for each class, given the total weight of each one's rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):  # "balanced"
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    weights = weights_of_classes(class_weight, classes)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers, 0 or above. Got {class_weight!r}.")
    return weights


def weights_of_classes(class_weight: Mapping[Any, float], classes: np.ndarray) -> np.ndarray:
    """Each class's weight, or 1. scikit-learn's look-up turns labels such as "01" into integers first."""
    weights = {_key(label, classes.dtype): weight for label, weight in class_weight.items()}
    labels = label_list(classes)
    unweighted = [label for label in labels if label not in weights]
    # A fold may lack a class, so a key that names none is an error only if it may be a misspelling.
    if unweighted and len(labels) - len(unweighted) < len(weights):
        raise ValueError(
            f"The classes, {unweighted}, are not in class_weight, which has {list(class_weight)}."
        )
    return np.array([weights.get(label, 1) for label in labels], np.float64)


def _key(label: Hashable, dtype: np.dtype) -> Hashable:
    """One time has many types, and their hashes differ. This is the one that `label_list` gives."""
    if dtype.kind in "Mm":
        with suppress(TypeError, ValueError):
            times = np.array([label], dtype)
            if times[0] == label:
                return label_list(times)[0]
    return label
