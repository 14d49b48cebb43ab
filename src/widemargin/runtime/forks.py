"""Keeps `fork` away from work that holds other libraries' locks, such as compiling and importing.

A child inherits every lock but only one thread, so it would wait for ever for a lock that another held.
"""

# These take their own locks at a fork, and the work that we wait for may need them. Hooks run from the
# last registered to the first, so importing them here makes our wait come before they do.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_busy_threads: list[int] = []
_change = threading.Condition()


@contextmanager
def no_fork() -> Iterator[None]:
    """A fork in another thread waits until this block ends. Any number of threads may be in one."""
    with _change:
        _busy_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _change:
            _busy_threads.remove(threading.get_ident())
            _change.notify_all()


def _wait_for_other_threads() -> None:
    _change.acquire()
    _change.wait_for(lambda: set(_busy_threads) <= {threading.get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_other_threads, after_in_parent=_change.release, after_in_child=_change.release
    )
