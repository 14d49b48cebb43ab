"""`Workers`: a `Shard` on each worker, as a Dask actor, and calls to all of them at once."""

import pickle
import time
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from distributed import Future, secede

from widemargin.backends.dask.partitions import Partitions, current_task, is_cancelled, stacked
from widemargin.backends.dask.shard import Shard
from widemargin.kernels import Kernel

GROWTH = 1.1  # Fewer new workers than this do not repay sharing the rows out again.
POLL_SECONDS = 0.5  # Between two looks at which workers are there.


class WorkersChanged(Exception):
    """A worker has gone."""


class ShardActor:
    """A shard's own errors come back as values, to tell them from Dask's."""

    def __init__(self, *arguments: Any) -> None:
        self.shard, self.token = Shard(*arguments), uuid.uuid4().hex

    def call(self, token: str | None, method: str, own: tuple[Any, ...], common: bytes) -> tuple[str, Any]:
        if token not in (None, self.token):
            raise WorkersChanged  # Dask has rebuilt this actor on a worker that restarted.
        try:
            return self.token, getattr(self.shard, method)(*own, *pickle.loads(common))
        except Exception as error:
            return self.token, error


def _occupy() -> None:
    """An adaptive cluster retires workers that have no task, and an actor is none."""
    task = current_task()
    secede()
    while not is_cancelled(task):
        time.sleep(POLL_SECONDS / 5)


class Worker:
    """The client's end of a `ShardActor`."""

    def __init__(self, future: Future) -> None:
        self.future, self.actor, self.token = future, future.result(), None
        self.address = next(iter(future.client.who_has([future])[future.key]), "")

    def send(self, method: str, own: tuple[Any, ...], common: bytes) -> Any:
        try:
            return self.actor.call(self.token, method, own, common)
        except RuntimeError:  # The client has heard that the actor is lost.
            raise WorkersChanged from None

    def receive(self, promise: Any) -> Any:
        while True:
            try:
                self.token, answer = promise.result(POLL_SECONDS)
                break
            except TimeoutError:
                if self.future.status != "finished" or self.address not in self.future.client.nthreads():
                    raise WorkersChanged from None
            except OSError:
                raise WorkersChanged from None
        if isinstance(answer, Exception):
            raise answer
        return answer


class Workers:
    """The rows are lined up worker by worker. `places` has each of the caller's rows' place in that line."""

    def __init__(
        self, X: Partitions, kernel: Kernel, sample: Any, origin: np.ndarray | None, n_jobs: int | None
    ) -> None:
        self.client = X.client
        while not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1)
        self.count, self.next_poll = len(threads), time.monotonic() + POLL_SECONDS
        self.futures = [X.submit(_occupy, workers=[address]) for address in threads]
        actors, ranges = [], []
        for address, pieces in X.shares(list(threads)).items():
            own_threads = min(threads[address], n_jobs if n_jobs and n_jobs > 0 else threads[address])
            arguments = [piece for piece, _ in pieces], kernel, sample, origin, own_threads
            actors.append(
                X.submit(ShardActor, *arguments, actor=True, workers=[address], allow_other_workers=True)
            )
            ranges.append([np.arange(rows.start, rows.stop) for _, rows in pieces])
        self.futures += actors
        self.workers = [Worker(actor) for actor in actors]
        self.offsets = np.cumsum([0, *(sum(map(len, own)) for own in ranges)])
        self.places = np.empty(X.shape[0], np.intp)
        self.places[np.concatenate([rows for own in ranges for rows in own])] = np.arange(X.shape[0])

    def close(self) -> None:
        """Free the workers' memory."""
        self.client.cancel(self.futures)

    def has_newcomers(self) -> bool:
        if time.monotonic() < self.next_poll:
            return False
        self.next_poll = time.monotonic() + POLL_SECONDS
        return len(self.client.nthreads()) >= GROWTH * self.count

    def _ask(self, method: str, own: Sequence[tuple[Any, ...] | None], *common: object) -> list[Any]:
        """The answers to method(*own, *common) of the shards that have any `own` arguments."""
        message = pickle.dumps(common, pickle.HIGHEST_PROTOCOL)
        asked = [(worker, each) for worker, each in zip(self.workers, own, strict=True) if each is not None]
        promises = [(worker, worker.send(method, each, message)) for worker, each in asked]
        return [worker.receive(promise) for worker, promise in promises]

    def ask_all(self, method: str, *common: object) -> list[Any]:
        return self._ask(method, [()] * len(self.workers), *common)

    def for_each_row(self, method: str, *common: object) -> np.ndarray:
        return np.concatenate(self.ask_all(method, *common))[self.places]

    def at(self, rows: np.ndarray, method: str, *common: object) -> np.ndarray:
        """A method's value at each of these rows. They may be most of all, so they are sent as bits."""
        places, is_asked = self.places.take(rows), np.zeros(len(self.places), bool)
        is_asked[places] = True
        own = [
            (np.packbits(part),) if part.any() else None for part in np.split(is_asked, self.offsets[1:-1])
        ]
        answers = np.concatenate(self._ask(method, own, *common))
        if answers.ndim > 1 or 16 * len(rows) < len(is_asked):
            return answers[np.searchsorted(np.flatnonzero(is_asked), places)]
        values = np.empty(len(is_asked))
        values[is_asked] = answers
        return values.take(places)

    def _ask_of_rows(
        self, method: str, rows: np.ndarray, *vectors: np.ndarray
    ) -> tuple[list[Any], np.ndarray]:
        """Give each shard its own among `rows`, and their part of each vector. Returns their order too."""
        order = np.argsort(self.places[rows])
        places = self.places[rows[order]]
        cuts = np.searchsorted(places, self.offsets)
        own = [
            (places[first:last] - start, *(vector[order[first:last]] for vector in vectors))
            if first < last
            else None
            for start, first, last in zip(self.offsets, cuts, cuts[1:], strict=False)
        ]
        return self._ask(method, own), order

    def take(self, rows: np.ndarray) -> Any:
        parts, order = self._ask_of_rows("take", rows)
        return stacked(parts)[np.argsort(order)]

    def sums(self, rows: np.ndarray, weights: np.ndarray) -> list[Any]:
        return self._ask_of_rows("sums", rows, weights)[0]
