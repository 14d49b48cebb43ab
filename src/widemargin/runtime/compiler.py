"""How every loop in the package is compiled and cached.

Compiled code allocates nothing and holds no lock, so threads never wait on each other. Each dtype, layout
and read-only flag of an argument is another compilation: callers pass C-ordered arrays, and the caller's own
data through `frozen`.
"""

import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

PACKAGE = Path(__file__).parent.parent
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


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


def compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and keep the code on disk if any cache folder is writable."""
    dispatcher = numba.jit(nopython=True, **OPTIONS)(function)
    with suppress(RuntimeError):
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def inner(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. It needs no Python wrapper, which is slow to compile."""
    return numba.extending.register_jitable(no_cpython_wrapper=True, **OPTIONS)(function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view: compiled code cannot alter it, and sees one type whatever the caller's flags."""
    view = array.view()
    view.flags.writeable = False
    return view


class _FirstRunNotice(event.Listener):
    given = False

    def on_start(self, compilation: event.Event) -> None:
        ours = compilation.data["dispatcher"].py_func.__module__.startswith("widemargin.")
        if ours and not self.given and sys.stderr is not None and sys.stderr.isatty():
            self.given = True
            print("widemargin: compiling for this processor; later runs reuse the result", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
