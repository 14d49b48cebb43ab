"""NumPy arrays from a ZIP archive that may hold anything, in no more memory than the file's size."""

import math
import zipfile
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from numpy.lib import format as npy

# An empty array costs a file nothing, yet a loop visits all its rows. This allows one for each class.
MOST_EMPTY_BYTES = 2**16


def check_members(archive: zipfile.ZipFile, size: int) -> None:
    """Refuse an archive of `size` bytes whose members claim to hold more."""
    members = archive.infolist()
    is_plain = all(
        not member.compress_type and member.compress_size == member.file_size for member in members
    )
    if not is_plain or sum(member.file_size for member in members) > size:
        raise ValueError("its members are compressed, or larger than the file")


def check_shape(shape: Sequence[int], itemsize: int) -> None:
    """Refuse a huge shape or item size that an axis of length zero hides."""
    if 0 in shape and math.prod(takewhile(bool, shape)) * itemsize > MOST_EMPTY_BYTES:
        raise ValueError(f"an empty array claims the shape {tuple(shape)}, with items of {itemsize} bytes")


def read_array(archive: zipfile.ZipFile, name: str, kinds: str) -> np.ndarray:
    """An NPY member of an archive that passed `check_members`. Its dtype must be of one of these kinds."""
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not an NPY file of version 1.0")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in kinds or not dtype.itemsize:
            raise ValueError(f"{name} has the type {dtype}, which is not allowed")
        if member.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
            raise ValueError(f"{name} claims the shape {shape}, which is not what it holds")
        check_shape(shape, dtype.itemsize)
        member.seek(0)
        return npy.read_array(member, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
