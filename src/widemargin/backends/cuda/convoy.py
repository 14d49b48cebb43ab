"""Runs tasks side by side, so that what they ask of the card reaches it as one batch.

Each task has a thread, only to keep its place: one runs at a time, in order, until it asks or ends. So the
batches are the same on every run.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple

MOST_TASKS = 128
_task = threading.local()


class Request(NamedTuple):
    key: Hashable  # Requests with equal keys may share a batch.
    serve: Callable[[list[Any]], list[Any]]  # From items to their results.
    items: list[Any]
    reply: Future[list[Any]]


def ask(key: Hashable, serve: Callable[[list[Any]], list[Any]], items: list[Any]) -> list[Any]:
    """`serve(items)`, together with the other tasks' items if this is a task of a convoy."""
    convoy: Convoy | None = getattr(_task, "convoy", None)
    if convoy is None:
        return serve(items)
    request = Request(key, serve, items, Future())
    with convoy.lock:
        if convoy.is_over:
            raise KeyboardInterrupt
        convoy.unanswered.append(request)
    convoy.pauses.put(None)
    return request.reply.result()


def leave() -> None:
    """From here on this task is served at once. One that waited while it held a lock could stop them all."""
    _task.convoy = None


class Convoy:
    def __init__(self) -> None:
        self.pauses: SimpleQueue[BaseException | None] = SimpleQueue()
        self.unanswered: list[Request] = []
        self.lock, self.is_over = threading.Lock(), False

    def _run(self, function: Callable[[Any], object], item: Any) -> None:
        _task.convoy = self
        try:
            function(item)
        except BaseException as error:
            self.pauses.put(error)
        else:
            self.pauses.put(None)

    def _wait(self) -> None:
        if (error := self.pauses.get()) is not None:
            raise error

    def drive(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        try:
            for item in items:
                threading.Thread(target=self._run, args=(function, item), daemon=True).start()
                self._wait()
            while self.unanswered:
                batch = [each for each in self.unanswered if each.key == self.unanswered[0].key]
                results = iter(batch[0].serve([item for each in batch for item in each.items]))
                for request in batch:
                    self.unanswered = [each for each in self.unanswered if each is not request]
                    request.reply.set_result([next(results) for _ in request.items])
                    self._wait()
        finally:
            with self.lock:  # After an error or Ctrl-C, the tasks that are left end where they ask.
                self.is_over = True
                for request in self.unanswered:
                    request.reply.set_exception(KeyboardInterrupt())


def in_convoys(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Call `function` on each item."""
    for first in range(0, len(items), MOST_TASKS):
        Convoy().drive(function, items[first : first + MOST_TASKS])
