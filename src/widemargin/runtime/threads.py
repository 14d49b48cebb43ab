"""A pool of threads that survives `fork` and may be entered from any thread, its own included."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from widemargin.runtime.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "widemargin")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(n_jobs: int | None) -> int:
    """None means every core that the process may use; −1 too, −2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, usable_cores() + 1 + (n_jobs or -1))


def together(threads: int, task: Callable[[], object]) -> None:
    """Run `task` here and on up to `threads` − 1 other threads.

    The task takes pieces of work until none is left, so a thread that starts late, or never, costs nothing.
    """
    futures: list[Future[object]] = []
    with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
        futures.extend(_pool().submit(task) for _ in range(threads - 1))
    try:
        task()
    finally:
        running = [future for future in futures if not future.cancel()]
    for future in running:
        future.result()


def parallel_map(threads: int, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """[function(item) for item in items]. After an exception no further item starts."""
    waiting = list(enumerate(items))[::-1]
    results: dict[int, Result] = {}

    def work() -> None:
        try:
            while True:
                try:
                    position, item = waiting.pop()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()

    together(min(threads, len(waiting)), work)
    return [results[position] for position in range(len(results))]
