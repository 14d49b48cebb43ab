"""How many cores this process may use."""

import math
import os
import sys
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

CONTROL_GROUP = Path("/sys/fs/cgroup")
# The files that hold a quota of processor time and its period, in versions 2 and 1 of control groups.
QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
DASK_SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "65536"), ("OMP_NUM_THREADS", "1")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota() or cores, _thread_limit() or cores)


@cache
def _quota() -> int | None:
    """A container's limit. `joblib.cpu_count` knows it too, but is slow both to import and to call."""
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # No limit is written as "max", or as −1.
            text = " ".join((CONTROL_GROUP / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def _thread_limit() -> int | None:
    """The limit that the user has set, or that joblib or Dask has given to this worker process."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if not limit.isdecimal():
        return None
    if limit == "1" and "distributed" in sys.modules and _was_left_by_dask(os.getpid(), len(os.environ)):
        return None
    return int(limit)


@lru_cache(maxsize=1)
def _was_left_by_dask(process: int, variable_count: int) -> bool:
    """Dask sets its workers' variables in the process that starts them, and leaves them there.

    It adds only those that are unset, and `os.environ` keeps the order of addition. So Dask's limit comes
    straight after its other setting, and the user's own does not. The arguments say when to look again.
    """
    is_worker = sys.modules["multiprocessing"].parent_process() is not None  # Dask has imported it.
    return not is_worker and DASK_SETTINGS in pairwise(os.environ.items())
