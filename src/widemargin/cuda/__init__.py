"""The solver on an NVIDIA card. Nothing here imports CUDA until `device="cuda"` asks for it."""

import sys
import warnings
from collections.abc import Callable
from copy import copy
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import numba
import numpy as np

from widemargin.gram.layout import SPARSE_COST
from widemargin.gram.matrix import Gram
from widemargin.gram.tiled import TileGram
from widemargin.model import Model
from widemargin.solvers.control import Options
from widemargin.solvers.solve import RemoteGram

Method = TypeVar("Method", bound=Callable[..., Any])

DEVICES = ("cpu", "cuda")
# What a stored sparse value costs, in dense columns. A card's threads lose step when they merge two rows.
SPARSE_COSTS = {"cpu": SPARSE_COST, "cuda": 32.0}


def is_simulated() -> bool:
    return bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]


@cache
def what_is_missing() -> str | None:
    """Why CUDA cannot be used here, if it cannot."""
    if is_simulated():
        return None
    packages = {"CuPy": "cupy", "numba-cuda": "numba_cuda"}
    if absent := [name for name, module in packages.items() if find_spec(module) is None]:
        return f"{' and '.join(absent)} cannot be found: install the extra widemargin[cuda]"
    try:
        import cupy
        from numba import cuda
    except ImportError as error:
        return f"its packages do not load ({error}): install the extra widemargin[cuda] again"
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"no NVIDIA GPU with a working driver was found ({error})"
    return None if cuda.is_available() else "NVIDIA's NVVM library is absent: install widemargin[cuda] again"


def require(device: str) -> None:
    if device not in DEVICES:
        raise ValueError(f"The device must be cpu or cuda, not {device!r}.")
    if device == "cuda" and (missing := what_is_missing()):
        raise ValueError(f'device="cuda" needs CUDA, but {missing}.')


def placed(gram: Gram, options: Options, same_rows: Gram | None = None) -> Gram:
    """`gram`, on the device that the options name. It shares the rows of `same_rows`, if they are there."""
    if options.device == "cpu" or isinstance(gram, RemoteGram):
        return gram
    require(options.device)
    if options.solver == "platt":
        raise ValueError('solver="platt" takes one step at a time, on the CPU. Use it with device="cpu".')
    if not isinstance(gram, TileGram):
        raise ValueError(
            "A Python kernel function cannot run under CUDA, and its matrix is too large to be computed "
            'first. Raise cache_size, or use device="cpu".'
        )
    from widemargin.cuda.gram import DeviceGram

    return DeviceGram(gram, same_rows.right if isinstance(same_rows, DeviceGram) else None)


def predictor(model: Model, device: str) -> Model:
    """`model`, or its twin on the card. A model that has been taken to a machine without one still works."""
    if device != "cuda":
        return model
    if missing := what_is_missing():
        message = f'Predicting on the CPU, since CUDA cannot be used: {missing}. Set device="cpu" to mean it.'
        warnings.warn(message, stacklevel=2)
        return model
    from widemargin.cuda.prediction import on_card

    return on_card(model)


def moved(estimator: Any, device: str) -> Any:
    """A fitted inner estimator, which predicts wherever its owner has since been told to."""
    return estimator if estimator.device == device else copy(estimator).set_params(device=device)


def is_cupy(array: Any) -> bool:
    """Whether this is a CuPy array or sparse matrix."""
    return type(array).__module__.startswith("cupy")


def on_host(array: Any) -> Any:
    return array.get() if is_cupy(array) else array


def takes_cupy(method: Method) -> Method:
    """Let an estimator's method take CuPy arrays. If X is one, so is the result, unless that holds text."""

    @wraps(method)
    def wrapper(self: Any, X: Any, *others: Any, **named: Any) -> Any:
        others, named = tuple(map(on_host, others)), {name: on_host(each) for name, each in named.items()}
        result = method(self, on_host(X), *others, **named)
        is_numeric = isinstance(result, np.ndarray) and result.dtype.kind in "biuf"
        return sys.modules["cupy"].asarray(result) if is_cupy(X) and is_numeric else result

    return cast(Method, wrapper)
