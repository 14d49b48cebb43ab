"""All that the package takes from Numba's private parts: a safe cache, and a compilation that ends sooner.

Any release of Numba may break this module. It then raises, and `compiler.py` goes on without it.
"""

import pickle
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import config, event, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

from widemargin.runtime import code_store
from widemargin.runtime.compilation import stop_if_abandoned

if TYPE_CHECKING:
    from numba.core.compiler_machinery import PassManager
    from numba.core.cpu import CPUContext

Signature = Sequence[numba.types.Type]  # The types of a function's arguments.

PACKAGE = Path(__file__).parent.parent
VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
settings: Any = config  # Its names are made at run time.


class _Cache(NullCache):
    """Numba's own cache trusts its files, shares an unlocked index, and misses callees in other files."""

    def __init__(self, function: Callable[..., object], source_stamp: object) -> None:
        self.function = function
        self.source_stamp = source_stamp

    def load_overload(self, signature: Signature, context: "CPUContext") -> CompileResult | None:
        code = code_store.load(_folders(), self._name(signature, context))
        if code is None:
            _explain_the_wait()
            return None
        # Numba's cache would import all that it can compile, and build an allocator that we seldom link.
        if b"NRT_" in code:
            rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Signature, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            code = serialize.dumps(result._reduce())
            code_store.save(_folders(), self._name(signature, result.target_context), code)

    def _name(self, signature: Signature, context: "CPUContext") -> str:
        function = f"{self.function.__module__}.{self.function.__name__}"
        argument_types = [str(each) for each in signature]
        processor = context.codegen().magic_tuple()
        options = int(settings.OPT), settings.BOUNDSCHECK
        return code_store.file_name(function, argument_types, processor, options, self.source_stamp, VERSIONS)


def _folders() -> tuple[Path, Path]:
    """The places that Numba would choose, best first."""
    chosen = Path(settings.CACHE_DIR, "widemargin") if settings.CACHE_DIR else PACKAGE / "__pycache__"
    return chosen, Path(user_cache_dir("numba", appauthor=False), "widemargin")


@cache
def _explain_the_wait() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this processor; later runs reuse the result", file=sys.stderr)


def keep_on_disk(dispatcher: Any, source_stamp: object) -> None:
    dispatcher._cache = _Cache(dispatcher.py_func, source_stamp)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Numba optimises each function, and makes machine code of it, again inside every caller.

    This library only hands its function on, so that the outermost caller does that work once.
    """

    def _optimize_functions(self, module: ir.Module) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Callers link this copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _LinkOnlyCompiler(Compiler):
    def define_pipelines(self) -> "list[PassManager]":
        self.state.library = _LinkOnlyLibrary(
            self.state.targetctx.codegen(), self.state.func_id.func_qualname
        )
        self.state.flags.no_cpython_wrapper = True  # As an option, it would make callees compile twice.
        return super().define_pipelines()


class _BetweenPasses(event.Listener):
    def on_start(self, compiler_pass: event.Event) -> None:
        stop_if_abandoned()

    def on_end(self, compiler_pass: event.Event) -> None:
        pass


event.register("numba:run_pass", _BetweenPasses())
OPTIONS: dict[str, object] = {"no_cfunc_wrapper": True, "_nrt": False}
LINK_OPTIONS = OPTIONS | {"no_cpython_wrapper": False, "pipeline_class": _LinkOnlyCompiler}
