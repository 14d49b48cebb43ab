"""Write a file completely or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from widemargin.runtime.drafts import draft_for, remove_abandoned_drafts

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_open(
    path: StrPath, mode: str = "wb", *, is_durable: bool = True, **options: Any
) -> Iterator[IO[Any]]:
    """Like `open(path, mode, **options)` for writing, but `path` changes only if the block ends well.

    The contents go to a neighbouring file that then takes the place of `path`, so an error, a crash
    or a full disk leaves the old file whole. Links are followed and permissions are kept. Devices
    and pipes cannot be replaced, and are written directly. What killed saves have left in the folder is
    removed. Only a durable file waits for the disk, and so is whole after a power cut too.
    """
    if _is_stream(Path(path)):
        with open(path, mode.replace("w", "a"), **options) as stream:
            yield stream
        return

    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):  # Renaming would get round the protection.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    remove_abandoned_drafts(target.parent)
    draft = draft_for(target)
    try:
        with open(draft, mode.replace("w", "x"), **options) as file:
            with suppress(OSError):  # There may be no old file, or no permissions on this file system.
                shutil.copymode(target, draft)
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _is_stream(path: Path) -> bool:
    # /dev/stdout may lead to an ordinary file, which the shell holds open.
    names_a_descriptor = path.parent.as_posix() in ("/dev", "/dev/fd", "/proc/self/fd")
    return path.exists() and (names_a_descriptor or not path.is_file())
