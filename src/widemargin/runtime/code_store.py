"""Compiled code on disk. Whatever happens to these files costs only the time to compile again.

Each file is named after all that its code depends on, appears whole or not at all, and checks itself. There
is no index, so processes that share a folder need no lock and cannot be handed each other's code.
"""

import hashlib
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from widemargin.runtime.atomic import atomic_open

SUFFIX = ".wmcode"
MOST_BYTES = 2**26  # In one folder. The code for an ordinary fit on one processor takes about a hundredth.
CHECKSUM_BYTES = 4


def file_name(function: str, *dependencies: object) -> str:
    digest = hashlib.sha256(repr(dependencies).encode()).hexdigest()
    return f"{function}-{digest[:32]}{SUFFIX}"


def load(folders: Iterable[Path], name: str) -> bytes | None:
    """The code in the first sound file of this name."""
    for folder in folders:
        with suppress(OSError):
            contents = (folder / name).read_bytes()
            code = contents[CHECKSUM_BYTES:]
            if contents[:CHECKSUM_BYTES] == _checksum(name, code):
                return code
    return None


def save(folders: Iterable[Path], name: str, code: bytes) -> None:
    """Keep the code in the first folder that takes it, if any does."""
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_open(folder / name, is_durable=False) as file:
                file.write(_checksum(name, code) + code)
            _remove_oldest(folder)
            return


def _checksum(name: str, code: bytes) -> bytes:
    """It covers the name, so a sound file under another's name is refused too."""
    return zlib.crc32(code, zlib.crc32(name.encode())).to_bytes(CHECKSUM_BYTES)


def _remove_oldest(folder: Path) -> None:
    """Code that is stale here may be another process's, so age alone decides."""
    with suppress(OSError):  # Another process is at the same work, or the files are another user's.
        files = {path: path.stat() for path in folder.glob(f"*{SUFFIX}")}
        total = 0
        for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
            total += files[path].st_size
            if total > MOST_BYTES:
                path.unlink()
