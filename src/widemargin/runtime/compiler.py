"""How every loop in the package is compiled and cached.

Compiled code allocates nothing and holds no lock, so threads never wait on each other. Each dtype, layout
and read-only flag of an argument is another compilation: callers pass C-ordered arrays, and the caller's own
data through `frozen`.
"""

import gc
import re
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.extending import overload

PACKAGE = Path(__file__).parent.parent
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_ENTRY_POINTS: set[Any] = set()


@cache
def _source_stamp(module: str) -> int:
    """A checksum of a module's source, and of all that it imports from the package."""
    path = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.exists() else b""
    imported = re.findall(rb"^from (widemargin\S*) import", source, re.MULTILINE)
    return zlib.crc32(source + b"".join(b"%d" % _source_stamp(name.decode()) for name in imported))


class _PackageCache(FunctionCache):
    """Numba's own cache misses a change to a callee in another file."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, int]:
        return super()._index_key(signature, codegen), _source_stamp(self._py_func.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which cached code does not need."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Numba optimises each function, and makes machine code of it, again inside every caller.

    This library only hands its function on, so that the outermost caller does that work once.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Callers link this copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _LinkOnlyCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkOnlyLibrary(
            self.state.targetctx.codegen(), self.state.func_id.func_qualname
        )
        self.state.flags.no_cpython_wrapper = True  # As an option, it would make callees compile twice.
        return super().define_pipelines()


def _linked(name: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Let compiled code that calls `name` link `function` in."""
    options: Any = OPTIONS | {"no_cpython_wrapper": False, "pipeline_class": _LinkOnlyCompiler}
    overload(name, jit_options=options, strict=False, prefer_literal=False)(lambda *_, **__: function)
    return name


def inner(function: Callable[..., Any]) -> Any:
    """A function that is compiled into its compiled callers. From Python it is just Python."""
    return _linked(function, function)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and keep the code on disk if any cache folder is writable."""
    dispatcher = numba.jit(nopython=True, **OPTIONS)(function)
    _ENTRY_POINTS.add(dispatcher)
    with suppress(RuntimeError):
        dispatcher._cache = _PackageCache(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return dispatcher(*arguments)

    vars(call)["py_func"] = function
    return _linked(call, function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view: compiled code cannot alter it, and sees one type whatever the caller's flags."""
    view = array.view()
    view.flags.writeable = False
    return view


class _FirstRun(event.Listener):
    """Tells a person why the first run waits, and spares it the garbage collector, a tenth of that wait."""

    has_told, was_collecting = False, False
    started, seconds = 0.0, 0.0

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] in _ENTRY_POINTS:
            self.started, self.was_collecting = time.monotonic(), gc.isenabled()
            gc.disable()
            if not self.has_told and sys.stderr is not None and sys.stderr.isatty():
                self.has_told = True
                print(
                    "widemargin: compiling for this processor; later runs reuse the result", file=sys.stderr
                )

    def on_end(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] in _ENTRY_POINTS:
            self.seconds += time.monotonic() - self.started
            if self.was_collecting:
                gc.enable()


_FIRST_RUN = _FirstRun()
event.register("numba:compile", _FIRST_RUN)


def working_time() -> float:
    """A clock that leaves out compilation, so that a time limit means the same on the first run."""
    return time.monotonic() - _FIRST_RUN.seconds
