"""Python values as JSON and arrays, and back. docs/model-files.md gives each one's form.

Reading builds nothing but plain data and the classes listed here, so a file cannot run code.
"""

import datetime
import inspect
import math
import os
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import fields, is_dataclass
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from widemargin.formats.native.archive import ARRAY_KINDS
from widemargin.formats.native.checks import (
    KERNEL_SVMS,
    LINEAR_SVMS,
    Attributes,
    check_fitted,
    is_fitted_name,
)
from widemargin.gram.checks import check_sparse
from widemargin.runtime.arrays import check_shape

# These names, with their classes' fields, are part of the file format. Only the modules may change.
ESTIMATORS = dict.fromkeys([*KERNEL_SVMS, *LINEAR_SVMS, "SVCCV", "SVRCV", "TableSVM", "RelevanceScaler"], "")
CLASSES = {
    "Model": "model.expansion",
    "LinearModel": "model.linear",
    "ImportedModel": "formats.libsvm.conversion",
    "Convergence": "training.assembly",
    **dict.fromkeys(["Linear", "Polynomial", "RBF", "Laplacian", "Sigmoid"], "kernels"),
    **dict.fromkeys(["Sum", "Product", "Scaled", "OnColumns", "Weighted"], "kernels"),
    "Preparation": "tables.preparation",
    "Column": "tables.columns",
    "Target": "tables.target",
    **dict.fromkeys(["CategoryMeans", "WordScores"], "tables.statistics"),
    "Embedding": "model.embedding",
    "Intervals": "tables.intervals",
}
_TIMES = {"date": datetime.date, "datetime": datetime.datetime}
_MOST_COLLISIONS = 64  # Keys with one hash take quadratic time to insert, and chance never makes so many.


class Stored(NamedTuple):
    """An estimator as its file has it, which can be read without importing scikit-learn."""

    kind: str
    parameters: Attributes
    attributes: Attributes


def _check_known(name: str, table: dict[str, str]) -> None:
    if name not in table:
        raise ValueError(f"{name!r} is no class that this version knows; a newer widemargin may")


def find_class(name: str, table: dict[str, str]) -> type:
    _check_known(name, table)
    return getattr(import_module(f".{table[name]}", "widemargin"), name)


def is_listed(value: object, table: dict[str, str]) -> bool:
    name = type(value).__name__
    return name in table and type(value) is find_class(name, table)


def encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    """The JSON for `value`, whose arrays are appended to `arrays`. `where` names it in an error."""

    def each(values: Iterable[object]) -> list[Any]:
        return [encode(item, arrays, where) for item in values]

    def named(values: Attributes) -> Attributes:
        return {name: encode(item, arrays, f"{where}.{name}") for name, item in values.items()}

    kind = type(value)
    name = kind.__name__
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind in (list, range):
        return each(value)
    if kind is float:
        return {"float": str(value)}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind in _TIMES.values():
        return {name: value.isoformat()}
    if kind in (tuple, set, frozenset):
        return {name: each(value)}
    if kind is slice:
        return {name: each([value.start, value.stop, value.step])}
    if isinstance(value, dict):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, np.number | np.bool_) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return {"number": [value.dtype.name, *each([value.item()])]}
    if isinstance(value, np.generic):
        return {"scalar": encode(np.asarray(value), arrays, where)}
    if isinstance(value, np.ma.MaskedArray):  # What lies under the mask may be stray memory.
        mask = np.ma.getmaskarray(value)
        return {"masked": each([np.where(mask, np.zeros((), value.dtype), value.data), mask])}
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        arrays.append(np.asarray(value))
        return {"array": len(arrays) - 1}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"objects": [list(value.shape), each(value.flat)]}
    if name in ("csr_matrix", "csr_array"):
        return {name: [list(map(int, value.shape)), *each([value.data, value.indices, value.indptr])]}
    if kind is np.random.RandomState:
        return {"random_state": each(value.get_state())}
    if is_listed(value, ESTIMATORS):
        fitted = {key: item for key, item in vars(value).items() if is_fitted_name(key)}
        return {"estimator": [name, named(value.get_params(deep=False)), named(fitted)]}
    if is_listed(value, CLASSES) and is_dataclass(value):
        return {"record": [name, named({field.name: getattr(value, field.name) for field in fields(value)})]}
    if kind.__module__.startswith("sklearn.model_selection") and kind is _splitter_class(name):
        settings = getattr(value, "cvargs", {}) | vars(value)
        return {"splitter": [name, named({key: settings[key] for key in inspect.signature(kind).parameters})]}
    reason = (
        "a Python callable, and a model file holds data only, so that opening one can never run code"
        if callable(value)
        else f"a {kind.__module__}.{name}, which a model file cannot hold"
    )
    parameter = where.rpartition(".")[2]
    hint = f" Prediction does not use it, so call set_params({parameter}=None) first."
    raise ValueError(f"Cannot save {where}: it is {reason}." + hint * (parameter in ("cv", "scoring")))


def decode(node: object, arrays: dict[int, np.ndarray], instantiate: bool) -> Any:
    """The inverse of `encode`. Without `instantiate`, estimators stay `Stored`, and splitters become None."""

    def each(nodes: list[object]) -> list[Any]:
        return [decode(item, arrays, instantiate) for item in nodes]

    def named(nodes: Attributes) -> Attributes:
        return {name: decode(item, arrays, instantiate) for name, item in nodes.items()}

    if isinstance(node, list):
        return each(node)
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag, content:
        case "float", "inf" | "-inf" | "nan":
            return float(content)
        case "bytes", str():
            return bytes.fromhex(content)
        case _, str() if tag in _TIMES:
            return _TIMES[tag].fromisoformat(content)
        case "tuple", list():
            return tuple(each(content))
        case "set" | "frozenset", list():
            return (set if tag == "set" else frozenset)(_keys(each(content)))
        case "slice", list():
            return slice(*each(content))
        case "dict", list():
            keys = _keys(each([key for key, _ in content]))
            return dict(zip(keys, each([value for _, value in content]), strict=True))
        case "number", [str(dtype), number] if np.dtype(dtype).kind in "biuf":
            return np.dtype(dtype).type(*each([number]))
        case "scalar", {"array": int(number)}:
            return arrays.pop(number).reshape(())[()]
        case "masked", [_, _]:
            data, mask = map(_array, each(content))
            return np.ma.MaskedArray(data, mask)
        case "array", int():
            return arrays.pop(content)  # Once only, or a small file could fill the memory with copies.
        case "objects", [list(shape), list(items)]:
            check_shape(shape, np.dtype(object).itemsize)
            return np.fromiter(each(items), object, len(items)).reshape(shape)
        case "csr_matrix" | "csr_array", [[int(), int()] as shape, _, _, _]:
            # With any other number of parts, SciPy would allocate for the shape, whatever the file holds.
            parts = tuple(map(_array, each(content[1:])))
            matrix = getattr(import_module("scipy.sparse"), tag)(parts, tuple(shape))
            check_sparse(matrix)
            return matrix
        case "random_state", ["MT19937", _, int(position), _, _] if 0 <= position <= 624:
            generator = np.random.RandomState()
            generator.set_state(tuple(each(content)))
            return generator
        case "estimator", [str(name), dict(parameters), dict(attributes)]:
            _check_known(name, ESTIMATORS)
            stored = Stored(name, named(parameters), named(attributes))
            check_fitted(name, stored.attributes)
            if not instantiate:
                return stored
            estimator = find_class(name, ESTIMATORS)(**stored.parameters)
            vars(estimator).update(stored.attributes)
            return estimator
        case "record", [str(name), dict(values)]:
            return _record(find_class(name, CLASSES), named(values))
        case "splitter", [str(name), dict(settings)]:
            return _splitter_class(name)(**named(settings)) if instantiate else None
    raise ValueError(f"it holds a value of the unknown form {tag!r}")


def _record(kind: type, values: Attributes) -> object:
    """Arrays where numbers belong would broadcast against each other, to any size."""
    for field in fields(kind):
        if field.name in values and not _has_form(values[field.name], field.type):
            raise ValueError(f"the {field.name} of a {kind.__name__} is of the wrong type")
    return kind(**values)


def _has_form(value: object, annotation: object) -> bool:
    """Whether a scalar, an array or a tuple is where the annotation asks for one."""
    arguments = get_args(annotation)
    if annotation in (bool, int, float, str):
        return np.isscalar(value)
    if annotation in (np.ndarray, NoneType):
        return type(value) is annotation
    if isinstance(annotation, UnionType):
        return any(_has_form(value, option) for option in arguments)
    if get_origin(annotation) is tuple and arguments[-1] is ...:
        return isinstance(value, tuple | list) and all(_has_form(item, arguments[0]) for item in value)
    return True


def _keys(keys: list[Hashable]) -> list[Hashable]:
    if max(Counter(map(hash, keys)).values(), default=0) > _MOST_COLLISIONS:
        raise ValueError("too many keys of a set or dictionary have the same hash")
    return keys


def _array(value: object) -> np.ndarray:
    if type(value) is not np.ndarray:
        raise ValueError("an array is missing")
    return value


def _splitter_class(name: str) -> Any:
    """One of scikit-learn's public cross-validation splitters, or None."""
    found = vars(import_module("sklearn.model_selection")).get(name)
    return found if isinstance(found, type) and hasattr(found, "get_n_splits") else None
