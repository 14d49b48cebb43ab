"""The model file's container: an uncompressed ZIP of one JSON text and NumPy arrays, with a checksum."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from widemargin.runtime.arrays import check_members, read_array

FORMAT = 1
MAX_FILE_BYTES = 2**35
MAX_JSON_BYTES = 2**27
_LIMITS = f"the limits are {MAX_FILE_BYTES >> 30} GiB in all and {MAX_JSON_BYTES >> 20} MiB of JSON"
ARRAY_KINDS = "biufUSMm"  # Numbers, text and times: nothing that holds a Python object.
_JSON = "model.json"
_PICKLE = b"\x80"
_CHECKSUM_PREFIX = b"widemargin sha256 "  # With the digest, it is the ZIP's comment, which ends the file.
_DIGEST_BYTES = 64


class ModelFileError(ValueError):
    """A file that is not a whole, unaltered model of a format that this version reads."""


def seems_archive(start: bytes) -> bool:
    """Whether a file that starts so was meant to be one, even if it is damaged, empty or a pickle."""
    return b"PK".startswith(start[:2]) or start.startswith(_PICKLE) or _JSON.encode() in start[:64]


def write_archive(file: IO[bytes], model: object, arrays: Sequence[np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, "model": model}, allow_nan=False).encode()
    size = len(text) + sum(array.nbytes + 512 for array in arrays)
    if len(text) > MAX_JSON_BYTES or size > MAX_FILE_BYTES:
        raise ValueError(f"The model is too large to save: {_LIMITS}.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _CHECKSUM_PREFIX + bytes(_DIGEST_BYTES)
        archive.writestr(zipfile.ZipInfo(_JSON), text)  # With no dates, equal models give equal files.
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)
    body = buffer.getbuffer()[:-_DIGEST_BYTES]
    file.write(body)
    file.write(hashlib.sha256(body).hexdigest().encode())


def read_archive(file: IO[bytes], name: str) -> tuple[Any, dict[int, np.ndarray]]:
    """What `write_archive` was given. The arrays never take more memory than the file's size."""
    file = file if file.seekable() else io.BytesIO(file.read())
    size = file.seek(0, io.SEEK_END)
    _verify(file, size, name)
    with malformed(name), zipfile.ZipFile(file) as archive:
        check_members(archive, size)
        if archive.getinfo(_JSON).file_size > MAX_JSON_BYTES:
            raise ModelFileError(f"{name} is too large: {_LIMITS}.")
        contents = json.loads(archive.read(_JSON))
        if contents["format"] > FORMAT:
            raise ModelFileError(
                f"{name} has format {contents['format']}, from a newer widemargin; "
                f"this one reads formats up to {FORMAT}. Upgrade widemargin to open it."
            )
        if contents["format"] != FORMAT:
            raise ValueError("its format is unknown")
        numbers = range(len(archive.infolist()) - 1)
        return contents["model"], {n: read_array(archive, f"{n}.npy", ARRAY_KINDS) for n in numbers}


@contextmanager
def malformed(name: str) -> Iterator[None]:
    """A file whose checksum is right can still hold anything, and libraries fail on that in many ways."""
    try:
        yield
    except (ModelFileError, MemoryError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ModelFileError(
            f"{name} does not hold a model that this version can read: {cause[:300]}"
        ) from error


def _verify(file: IO[bytes], size: int, name: str) -> None:
    if not size:
        raise ModelFileError(f"{name} is empty.")
    file.seek(0)
    if file.read(1) == _PICKLE:
        raise ModelFileError(f"{name} is a pickle, which could run code. Write models with widemargin.save.")
    if size > MAX_FILE_BYTES:
        raise ModelFileError(f"{name} is too large: {_LIMITS}.")
    file.seek(max(size - len(_CHECKSUM_PREFIX) - _DIGEST_BYTES, 0))
    comment = file.read()
    if not comment.startswith(_CHECKSUM_PREFIX):
        raise ModelFileError(
            f"{name} is cut short or altered, or is no widemargin model: it has no checksum."
        )
    file.seek(0)
    digest = hashlib.sha256()
    for remaining in range(size - _DIGEST_BYTES, 0, -(2**20)):
        digest.update(file.read(min(remaining, 2**20)))
    if comment != _CHECKSUM_PREFIX + digest.hexdigest().encode():
        raise ModelFileError(f"{name} is damaged or altered: its checksum does not match its contents.")
