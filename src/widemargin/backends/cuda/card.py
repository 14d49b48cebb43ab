"""The card's arrays and launches: CuPy's and Numba's or, under Numba's simulator, NumPy's and Python's."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from widemargin.backends.cuda import is_simulated

if is_simulated():
    xp: Any = np
else:
    import cupy as xp  # type: ignore[no-redef]

USABLE_SHARE = 0.8  # Of the free memory. The rest is for the driver, and for the pool's rounding.
_turn = threading.RLock()


@contextmanager
def in_use() -> Iterator[None]:
    """One thread's turn with the first card. Numba launches on the default stream, so CuPy must too."""
    with _turn, warnings.catch_warnings():
        # Numba warns of a small problem's few blocks, and CuPy of Numba's name for the default stream.
        warnings.filterwarnings("ignore", "(?s).*(Grid size|Stream 0 is passed)")
        if is_simulated():
            with np.errstate(all="ignore"):
                yield
        else:
            with xp.cuda.Device(0), xp.cuda.Stream.null:
                yield


def free_bytes() -> int:
    if is_simulated():
        return 2**30
    return int(USABLE_SHARE * (xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()))


def need(size: int, purpose: str) -> None:
    if size > (free := free_bytes()):
        raise MemoryError(
            f"The CUDA device has too little memory for {purpose}: {size / 2**20:,.1f} MB are needed and "
            f'{free / 2**20:,.1f} MB can be used. Free some, use fewer rows, or use device="cpu".'
        )


def upload(array: np.ndarray) -> Any:
    """A C-ordered copy on the card. An empty array has no address to launch with, so it gets one element."""
    return xp.array(array if array.size else np.zeros((1,) * array.ndim, array.dtype), order="C")


def download(array: Any) -> np.ndarray:
    return np.array(array) if is_simulated() else xp.asnumpy(array)


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    """Queue a kernel. Arrays must be C-ordered, so that each kernel is compiled once for each precision."""
    kernel[int(blocks), threads](*arguments)
