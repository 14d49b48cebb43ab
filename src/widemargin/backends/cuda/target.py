"""Compiles the CPU's formulas for a card, where a thread holds one number in place of a vector."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

from numba import cuda

from widemargin.backends.cuda import is_simulated
from widemargin.runtime.compiler import _source_stamp


def device_function(function: Callable[..., Any]) -> Any:
    """A function that kernels call. If it uses `cuda`, the simulator needs it in its kernel's module."""
    return function if is_simulated() else cuda.jit(device=True, forceinline=True)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first launch, and keep the code on disk if any cache folder is writable."""
    # The cache's files are named after the function, and it would miss a change to a callee in another file.
    function.__qualname__ += f"_{_source_stamp(function.__module__)}"
    dispatcher = cuda.jit(function)
    if not is_simulated():
        with suppress(RuntimeError):
            dispatcher.enable_caching()
    return dispatcher


@device_function
def filled(like: Any, number: Any) -> Any:
    """`number`, in the precision of `like`."""
    return type(like)(number)


@device_function
def fma(a: Any, b: Any, c: Any) -> Any:
    return a * filled(a, b) + filled(a, c)


@device_function
def exp2(x: Any) -> Any:
    return filled(x, math.exp2(min(x, filled(x, 0.0))))  # Rounding may leave a distance below zero.


@device_function
def if_above(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return then if a > b else otherwise


@device_function
def maximum(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@device_function
def extremes(gradient: Any, up: Any, down: Any) -> tuple[float, float]:
    """The slopes of a lone variable."""
    return gradient + up, gradient + down


SCALAR_MEANINGS = {each.__name__: each for each in (filled, fma, exp2, if_above, maximum, extremes)}


@cache
def for_card(function: Any) -> Any:
    """The same code as a device function, with its callees replaced by theirs."""
    function = getattr(function, "py_func", function)
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if name in SCALAR_MEANINGS:
            names[name] = SCALAR_MEANINGS[name]
        elif isinstance(getattr(names.get(name), "py_func", names.get(name)), FunctionType):
            names[name] = for_card(names[name])
    return device_function(FunctionType(function.__code__, names))
