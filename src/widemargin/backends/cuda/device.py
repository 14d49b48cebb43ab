"""The device: its arrays, its memory, and whose turn it is to use it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import cupy
import cupyx.scipy.sparse
import numpy as np
from scipy import sparse

from widemargin.gram.matrix import DOUBLE, SINGLE

DeviceArray: TypeAlias = cupy.ndarray
DeviceCSR: TypeAlias = cupyx.scipy.sparse.csr_matrix

USABLE_SHARE = 0.8  # Of the free memory. The rest is for the libraries' workspaces and the pool's rounding.
MOST_TILE_BYTES = 2**32  # A tile of this size already hides the cost of launching its operations.
PROBE_SIZE = 256  # Rows of a product that is large enough for cuBLAS to use tensor cores, if it may.

_lock = threading.RLock()


@contextmanager
def in_use() -> Iterator[None]:
    """One thread's turn with the first device, so that the memory that it finds free stays so."""
    with _lock, cupy.cuda.Device(0), cupy.cuda.Stream.null:
        yield


def free_bytes() -> int:
    unallocated, _ = cupy.cuda.runtime.memGetInfo()
    return int(USABLE_SHARE * (unallocated + cupy.get_default_memory_pool().free_bytes()))


def require(size: int, purpose: str) -> None:
    if size > (free := free_bytes()):
        raise MemoryError(
            f"The CUDA device has too little memory for {purpose}: {size / 2**20:,.1f} MB are needed and "
            f'{free / 2**20:,.1f} MB can be used. Free some, use fewer rows, or use device="cpu".'
        )


def tile_capacity() -> int:
    """How many float64 numbers a tile and its temporaries may hold."""
    return min(free_bytes(), MOST_TILE_BYTES) // DOUBLE.itemsize


def slices(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]


def upload(array: np.ndarray | sparse.spmatrix) -> DeviceArray | DeviceCSR:
    return DeviceCSR(array) if sparse.issparse(array) else cupy.asarray(array)


def download(array: DeviceArray, out: np.ndarray) -> None:
    array = array.astype(out.dtype, order="C", copy=False)
    if out.flags.c_contiguous:  # This saves a copy on the host.
        array.get(out=out)
    else:
        out[:] = array.get()


def has_true_float32() -> bool:
    """Whether products keep float32's 24 bits. cuBLAS can be told to round their operands to TF32's 11."""
    if os.environ.get("CUPY_TF32", "0") != "0":
        return False
    last_bit_set = np.full((PROBE_SIZE, PROBE_SIZE), 1 + np.finfo(SINGLE).eps, SINGLE)
    product = upload(last_bit_set) @ upload(np.eye(PROBE_SIZE, dtype=SINGLE))
    return np.array_equal(product.get(), last_bit_set)
