"""Names for files that are still being written, and the removal of those whose writer was killed.

A draft's name says which process writes it, so a later save can tell whether that process still runs.
"""

import os
import platform
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path

DRAFT = re.compile(r"\..+\.(?:(?P<system>[0-9a-f]{8})-(?P<process>\d{1,9})-)?[0-9a-f]{12}\.part")
LONGEST_SILENCE = 7 * 24 * 3600  # Seconds without a write, after which a writer elsewhere counts as dead.


def draft_for(target: Path) -> Path:
    """An unused name beside `target`."""
    return target.with_name(f".{target.name[:32]}.{_system()}-{os.getpid()}-{os.urandom(6).hex()}.part")


def remove_abandoned_drafts(folder: Path) -> None:
    try:
        names = os.listdir(folder)
    except OSError:  # A folder may allow writing but not listing.
        return
    for draft in filter(None, map(DRAFT.fullmatch, names)):
        path = folder / draft.string
        with suppress(OSError):  # Another user's draft, or one that has just gone.
            if os.name == "posix" and draft["system"] == _system():
                is_abandoned = not _is_running(int(draft["process"]))
            else:
                is_abandoned = time.time() - path.stat().st_mtime > LONGEST_SILENCE
            if is_abandoned:
                path.unlink()


def _system() -> str:
    """Where our process numbers mean something. Machines and containers may share a folder, and a name."""
    identity = platform.node()
    with suppress(OSError):  # Only Linux has these.
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(os.fsencode(identity)):08x}"


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)  # On POSIX, signal 0 only asks.
    except ProcessLookupError:
        return False
    return True
