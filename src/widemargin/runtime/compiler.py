"""How every loop in the package is compiled and cached.

Compiled code allocates nothing and holds no lock, so threads never wait on each other. Each dtype, layout
and read-only flag of an argument is another compilation: callers pass C-ordered arrays, and the caller's own
data through `frozen`.

Numba's public API is enough to run everything. `hooks.py` adds the cache on disk for as long as it works.
"""

import logging
import re
import sys
import time
import zlib
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numba
import numpy as np
from numba.extending import overload

from widemargin.runtime.compilation import seconds_compiling, undisturbed

Function = Callable[..., Any]

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# What compiled code calls, and the function and options that it gets.
_LINKED: dict[Function, tuple[Function, dict[str, object]]] = {}
_DISPATCHERS: dict[Function, Any] = {}
_hooks: ModuleType | None = None


def inner(function: Function) -> Any:
    """A function that is compiled into its compiled callers. From Python it is just Python."""
    _link(function, function)
    return function


def inlined(function: Function) -> Any:
    """An `inner` function that is never left as a call, which would copy every field of its tuples."""
    _link(function, function, forceinline=True)
    return function


def summing(function: Function) -> Any:
    """An `inlined` function whose sums may be reordered, so that its loops can become vector instructions."""
    _link(function, function, forceinline=True, fastmath={"reassoc", "nsz"})
    return function


def compiled(function: Function) -> Any:
    """Compile `function` on its first call, and keep the code on disk if any cache folder is writable."""
    _source_stamp(function.__module__)

    @wraps(function)
    def call(*arguments: object) -> object:
        if function not in _DISPATCHERS:  # Most runs call few functions, so none is set up on import.
            _DISPATCHERS.setdefault(function, undisturbed(_dispatcher, function))
        return _DISPATCHERS[function](*arguments)

    vars(call)["py_func"] = function
    _link(call, function)
    return call


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view: compiled code cannot alter it, and sees one type whatever the caller's flags."""
    view = array.view()
    view.flags.writeable = False
    return view


def working_time() -> float:
    """A clock that leaves out compilation, so that a time limit means the same on the first run."""
    return time.monotonic() - seconds_compiling()


def _link(name: Function, function: Function, **own: object) -> None:
    """Let compiled code that calls `name` link `function` in."""
    _LINKED[name] = function, own
    hooks = _hooks
    options: Any = OPTIONS | own | (hooks.LINK_OPTIONS if hooks else {})
    register = overload(name, jit_options=options, strict=False, prefer_literal=False)
    register(lambda *_, **__: function if hooks is _hooks else None)  # Numba cannot forget an overload.


def _dispatcher(function: Function) -> Any:
    """Numba's object that runs `function`, and compiles it for each new signature."""
    dispatcher: Any = numba.njit(**OPTIONS, **(_hooks.OPTIONS if _hooks else {}))(function)
    if isinstance(dispatcher, FunctionType):  # Numba has handed it back as it was.
        return _refuse_to_interpret
    dispatcher.compile = partial(undisturbed, dispatcher.compile)
    if _hooks:
        dispatcher.compile = partial(_compile_or_fall_back, function, dispatcher.compile)
        if Path(function.__code__.co_filename).exists():  # Without the source, a change would go unseen.
            stamps = _source_stamp(function.__module__), _source_stamp(_hooks.__name__)
            _hooks.keep_on_disk(dispatcher, stamps)
    return dispatcher


def _refuse_to_interpret(*arguments: object) -> NoReturn:
    raise RuntimeError(
        "widemargin's loops run only as compiled code, but NUMBA_DISABLE_JIT has switched Numba's compiler "
        "off. Unset it, or set it to 0."
    )


def _compile_or_fall_back(function: Function, compile_for: Function, signature: object) -> object:
    try:
        return compile_for(signature)
    except Exception as error:  # If the hooks are not to blame, it will be raised again.
        undisturbed(_give_up_hooks, error)
        return _DISPATCHERS[function].compile(signature)


def _give_up_hooks(error: Exception) -> None:
    """Declare every function again, through the public API alone."""
    global _hooks
    if _hooks is None:  # Another thread was first.
        return
    _hooks = None
    _report_no_hooks(error)
    for name, (function, own) in list(_LINKED.items()):
        _link(name, function, **own)
    for function in list(_DISPATCHERS):
        _DISPATCHERS[function] = _dispatcher(function)


def _report_no_hooks(error: Exception) -> None:
    """Numba's public cache is no substitute: a damaged file, or a race, can make it run the wrong code."""
    logging.getLogger("widemargin").warning(
        "widemargin's cache of compiled code fails with Numba %s (%r), so this run compiles without it. "
        "If that recurs, upgrade widemargin or install an older Numba.",
        numba.__version__,
        error,
    )


@cache
def _source_stamp(module: str) -> int:
    """A checksum of a loaded module's source, and of all that it imports from the package.

    It is taken on import, since the files may be replaced while the process runs.
    """
    path = Path(getattr(sys.modules.get(module), "__file__", ""))
    source = path.read_bytes() if path.is_file() else b""
    statements = re.findall(r"^from (widemargin\S*) import (.*)", source.decode(), re.MULTILINE)
    imported = [
        f"{parent}.{name}".rstrip(".") for parent, names in statements for name in ["", *names.split(", ")]
    ]
    return zlib.crc32(
        source + b"".join(b"%d" % _source_stamp(name) for name in imported if name in sys.modules)
    )


try:
    _hooks = import_module("widemargin.runtime.hooks")
    _source_stamp(_hooks.__name__)
except Exception as error:
    _report_no_hooks(error)
