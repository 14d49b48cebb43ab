"""Runs each of Numba's compilations where neither Ctrl-C nor a fork can leave it half done."""

import gc
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from widemargin.runtime.forks import no_fork

_turn = threading.Lock()
_seconds = 0.0


def seconds_compiling() -> float:
    return _seconds


def undisturbed(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """compile_for(signature), on a thread of its own.

    Python handles signals on the main thread only. Inside one of LLVM's callbacks a KeyboardInterrupt would
    be lost; here it ends the wait at once, while the compilation finishes and is kept.
    """
    executor = ThreadPoolExecutor(1, "widemargin-compiler")
    try:
        compilation = executor.submit(_take_turn, compile_for, signature)
    except RuntimeError:  # No thread can start while the interpreter shuts down.
        return _take_turn(compile_for, signature)
    finally:
        executor.shutdown(wait=False)
    return compilation.result()


def _take_turn(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    global _seconds
    with no_fork(), _turn:
        started = time.monotonic()
        was_collecting = gc.isenabled()
        gc.disable()  # It would take a tenth of the time.
        try:
            return compile_for(signature)
        finally:
            _seconds += time.monotonic() - started
            if was_collecting:
                gc.enable()
