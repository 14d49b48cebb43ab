"""How much more memory this process may use."""

from contextlib import suppress

from widemargin.runtime.cores import CONTROL_GROUP
from widemargin.runtime.forks import no_fork

# The files that hold a container's limit and its use, in versions 2 and 1 of control groups.
LIMIT_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


def free_bytes() -> int:
    with no_fork():
        import psutil

    free = int(psutil.virtual_memory().available)
    for names in LIMIT_FILES:
        with suppress(OSError, ValueError):  # No limit is written as "max".
            limit, used = (int((CONTROL_GROUP / name).read_text()) for name in names)
            free = min(free, limit - used)
    return free
