"""Runs each of Numba's compilations where neither Ctrl-C nor a fork can leave it half done.

Python handles signals on the main thread only, and a KeyboardInterrupt inside one of LLVM's callbacks is
lost. So a compilation has a thread of its own, and Ctrl-C interrupts only the wait for it.
"""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Generic, TypeVar

from widemargin.runtime.forks import no_fork

Argument = TypeVar("Argument")
Result = TypeVar("Result")

SIGNAL_INTERVAL = 0.05  # Seconds. A signal that reaches another thread does not wake the main one.
FRAME_SLOTS = 2**15  # The size of the first frame on a compiling thread: see `_Compilation.run`.
_one_at_a_time = threading.Lock()
_seconds = 0.0


def undisturbed(compile_for: Callable[[Argument], Result], signature: Argument) -> Result:
    """compile_for(signature), on another thread."""
    compilation = _Compilation(compile_for, signature)
    try:
        compilation.start()
    except RuntimeError:  # No thread can start while the interpreter shuts down.
        compilation.run()
    try:
        while not compilation.outcome.done():
            wait([compilation.outcome], SIGNAL_INTERVAL)
    finally:
        compilation.is_abandoned = True
    return compilation.outcome.result()


def stop_if_abandoned() -> None:
    """For points at which a compilation can safely end. One that went on would delay the process's exit."""
    thread = threading.current_thread()
    if isinstance(thread, _Compilation) and thread.is_abandoned:
        raise KeyboardInterrupt


def seconds_compiling() -> float:
    return _seconds


class _Compilation(threading.Thread, Generic[Result]):
    def __init__(self, compile_for: Callable[[Argument], Result], signature: Argument) -> None:
        # Not a daemon, since LLVM must not be at work while the process exits.
        super().__init__(name="widemargin-compiler", daemon=False)
        self.compile_for = compile_for
        self.signature = signature
        self.outcome: Future[Result] = Future()
        self.is_abandoned = False

    def run(self) -> None:
        try:
            with no_fork(), _one_at_a_time, _timed(), _no_garbage_collection():
                result = self.compile_for(self.signature)
        except BaseException as error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(result)

    # Python maps memory for its frames in small pieces, and Numba's deep calls can cross the end of one
    # often enough to add a tenth to the time. A large first frame gets a piece with room for them all.
    run.__code__ = run.__code__.replace(co_stacksize=FRAME_SLOTS)


@contextmanager
def _timed() -> Iterator[None]:
    global _seconds
    started = time.monotonic()
    try:
        yield
    finally:
        _seconds += time.monotonic() - started


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """It would take a tenth of a compilation's time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
