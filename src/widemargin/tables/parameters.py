"""Checks of a `TableSVM`'s parameters, and their meaning for a table's classes."""

from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np

from widemargin.backends import DEVICES, backend_for
from widemargin.tables.categories import category_codes
from widemargin.tables.cells import ORDER
from widemargin.tables.decisions import check_threshold
from widemargin.tables.frames import as_series, listed
from widemargin.tables.search import SCORINGS
from widemargin.tables.study import Study

if TYPE_CHECKING:
    from widemargin.tables.estimator import TableSVM

CHOICES = {
    "task": ("auto", "classification", "regression", "novelty"),
    "split": ("auto", "random"),
    "device": DEVICES,
    "decimal": (None, ".", ","),
    "dates": (None, *ORDER.evidence),
}
INAPPLICABLE = {  # The parameters that each task has no use for.
    "classification": ("nu",),
    "regression": ("loss", "class_weight", "probability", "nu", "positive", "threshold"),
    "novelty": ("loss", "class_weight", "probability", "C", "positive", "threshold", "scoring"),
}


def check_parameters(model: "TableSVM", target: str | None) -> None:
    for name, choices in CHOICES.items():
        if getattr(model, name) not in choices:
            raise ValueError(f"`{name}` must be one of {listed(choices)}, not {getattr(model, name)!r}")
    backend_for(model.device)
    for name in ("C", "gamma", "max_time"):
        value = getattr(model, name)
        if value is not None and not (isinstance(value, Real) and float(value) > 0):
            raise ValueError(f"`{name}` must be a positive number, not {value!r}")
    limit = model.max_vectors
    if limit is not None and not (isinstance(limit, Integral) and limit > 1):
        raise ValueError(f"`max_vectors` must be a whole number above 1, not {limit!r}")
    if model.split == "random" and (model.group or model.time):
        raise ValueError("`split` cannot be random if `group` or `time` is given")
    if model.kernel == "linear" and model.gamma is not None:
        raise ValueError("`gamma` does not apply to the linear kernel")
    if model.kernel == "precomputed":
        raise ValueError("`kernel` cannot be precomputed, since the features are made from the table")
    if target is None and model.task != "novelty":
        required = "fit requires y to be passed, but the target y is None"  # In scikit-learn's words.
        raise ValueError(f"{required}; or set `task` to novelty")


def check_task(model: "TableSVM", study: Study) -> None:
    for name in INAPPLICABLE[study.task]:
        # The class holds the default. Every task has a hinge of its own.
        if getattr(model, name) not in (getattr(type(model), name), "hinge"):
            hint = " (see `task`)" if model.task == "auto" else ""
            raise ValueError(f"`{name}` does not apply to {study.task}{hint}")
    known = SCORINGS[study.task]
    if model.scoring is not None and str(model.scoring).removeprefix("neg_") not in known:
        raise ValueError(f"in {study.task} `scoring` must be one of {listed(known)}, not {model.scoring!r}")
    classes = len(study.target.classes) if study.target else 0
    if model.positive is not None and classes != 2:
        raise ValueError(
            f"`positive` needs two classes, but there are {classes}; `class_weight` favours one of many"
        )
    if model.threshold is not None:
        check_threshold(model.threshold, classes)


def texts_of(values: Iterable[object] | None) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(map(str, () if values is None else values))


def weights_by_position(weights: dict[Hashable, float], classes: list[str]) -> dict[int, float]:
    if not all(isinstance(each, Real) and 0 < float(each) < np.inf for each in weights.values()):
        raise ValueError("each `class_weight` must be above 0; to omit a class, remove its rows")
    positions = positions_of(list(weights), classes, "class_weight")
    return dict.fromkeys(range(len(classes)), 1.0) | dict(zip(positions, weights.values(), strict=True))


def positions_of(labels: list[Hashable], classes: list[str], option: str) -> list[int]:
    codes = category_codes(as_series(labels, "class"), classes, lambda _: False)
    if codes.min(initial=0) < 0:
        raise ValueError(
            f"`{option}` names {labels[codes.argmin()]!r}, but the classes are {listed(classes)}"
        )
    return list(codes.tolist())
