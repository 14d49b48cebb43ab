"""The choice of where kernel values are computed. A back end is imported only once it is chosen."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from widemargin.model.expansion import Model
from widemargin.training.backend import CPU, Backend

Method = TypeVar("Method", bound=Callable[..., Any])

DEVICES = ("cpu", "cuda")


class RemoteRows(ABC):
    """Rows on a cluster, for those who must tell them from a matrix without importing Dask."""

    @abstractmethod
    def backend(self) -> Backend: ...


def backend_for(device: str, X: object = None) -> Backend:
    """Rows that are on a cluster are fitted there. A device that cannot be used is an error that says why."""
    if isinstance(X, RemoteRows):
        return X.backend()
    if device not in DEVICES:
        raise ValueError(f"The device must be cpu or cuda, not {device!r}.")
    if device == "cpu":
        return CPU
    from widemargin.backends import cuda

    if missing := cuda.what_is_missing():
        raise ValueError(f'device="cuda" needs CUDA, but {missing}.')
    return cuda.CudaBackend()


def predictor(model: Model, device: str) -> Model:
    """`model`, or a copy that predicts on the GPU. It still works on a machine without one."""
    if device != "cuda":
        return model
    from widemargin.backends import cuda

    if missing := cuda.what_is_missing():
        message = f'Predicting on the CPU, since CUDA cannot be used: {missing}. Set device="cpu" to mean it.'
        warnings.warn(message, stacklevel=2)
        return model
    return cuda.on_device(model)


def is_collection(thing: object) -> bool:
    """Whether this is a Dask array, DataFrame or Series."""
    return type(thing).__module__.startswith("dask") and hasattr(thing, "npartitions")


def active_client() -> Any:
    """The user's Dask client, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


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
