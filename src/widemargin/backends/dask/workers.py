"""`Workers`: an actor on each worker that holds its share of the rows, and calls to all of them at once."""

import pickle
import time
import uuid
from typing import NamedTuple

import numpy as np
from distributed import BaseActorFuture, Future, secede

from widemargin.backends.dask.partitions import Partitions, current_task, is_cancelled
from widemargin.backends.dask.shard import SUMS, Layouts, Piece
from widemargin.gram.layout import stacked
from widemargin.gram.matrix import Matrix
from widemargin.gram.origin import moved
from widemargin.kernels import Kernel

GROWTH = 1.1  # Fewer new workers than this do not repay sharing the rows out again.
POLL_SECONDS = 0.5  # Between two looks at which workers are there.
OCCUPY_SECONDS = 0.01  # So short that the task has ended before a cluster can be closed.

# For each piece that is asked: its number, which of its rows as bits, and arguments of its own.
Requests = list[tuple[int, np.ndarray, list[np.ndarray]]]


class Settings(NamedTuple):
    """What every worker needs besides its rows."""

    kernel: Kernel
    sample: Matrix
    origin: np.ndarray | None
    columns: np.ndarray | None  # Of a `Factor`, if not all.


class WorkersChanged(Exception):
    """A worker has gone."""


class Shard:
    """The actor. Its own errors come back as values, to tell them from Dask's."""

    def __init__(self, pieces: list[Matrix], settings: Settings, threads: int) -> None:
        layouts = Layouts(settings.kernel, settings.sample)
        self.token = uuid.uuid4().hex
        self.pieces = [Piece(moved(X, settings.origin), layouts, settings.columns, threads) for X in pieces]

    def call(self, token: str | None, method: str, requests: Requests, common: bytes) -> tuple[str, object]:
        if token not in (None, self.token):
            raise WorkersChanged  # Dask has rebuilt this actor on a worker that restarted.
        try:
            arguments = pickle.loads(common)
            answers = (
                getattr(self.pieces[k], method)(np.flatnonzero(np.unpackbits(bits)), *own, *arguments)
                for k, bits, own in requests
            )
            return self.token, [sum(answers)] if method in SUMS else list(answers)
        except Exception as error:
            return self.token, error


def _occupy() -> None:
    """An adaptive cluster retires workers that have no task, and an actor is none."""
    task = current_task()
    secede()
    while not is_cancelled(task):
        time.sleep(OCCUPY_SECONDS)


class Worker:
    """The client's end of a `Shard`, whose pieces hold these `ranges` of the rows."""

    def __init__(self, future: Future, ranges: list[slice]) -> None:
        self.ranges = ranges
        self.future, self.actor, self.token = future, future.result(), None
        self.address = next(iter(future.client.who_has([future])[future.key]), "")

    def send(self, method: str, requests: Requests, common: bytes) -> BaseActorFuture:
        try:
            return self.actor.call(self.token, method, requests, common)
        except RuntimeError:  # The client has heard that the actor is lost.
            raise WorkersChanged from None

    def receive(self, promise: BaseActorFuture) -> list[Matrix]:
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
    def __init__(self, X: Partitions, settings: Settings, n_jobs: int | None) -> None:
        self.client, self.rows = X.client, X.shape[0]
        while not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1)
        self.count, self.next_poll = len(threads), time.monotonic() + POLL_SECONDS
        self.futures = [X.submit(_occupy, workers=[address]) for address in threads]
        actors = {}
        for address, pieces in X.shares(list(threads)).items():
            own_threads = min(threads[address], n_jobs if n_jobs and n_jobs > 0 else threads[address])
            arguments = [piece for piece, _ in pieces], settings, own_threads
            actor = X.submit(Shard, *arguments, actor=True, workers=[address], allow_other_workers=True)
            actors[actor] = [rows for _, rows in pieces]
        self.futures += actors
        self.workers = [Worker(actor, ranges) for actor, ranges in actors.items()]

    def close(self) -> None:
        """Free the workers' memory."""
        self.client.cancel(self.futures)

    def has_newcomers(self) -> bool:
        if time.monotonic() < self.next_poll:
            return False
        self.next_poll = time.monotonic() + POLL_SECONDS
        return len(self.client.nthreads()) >= GROWTH * self.count

    def ask(self, method: str, is_asked: np.ndarray, vectors: list[np.ndarray], *common: object) -> Matrix:
        """The pieces' answers, in the order of their rows. Each gets its part of the `vectors`."""
        message, promises = pickle.dumps(common, pickle.HIGHEST_PROTOCOL), []
        for worker in self.workers:
            requests = [
                (k, np.packbits(is_asked[rows]), [vector[rows][is_asked[rows]] for vector in vectors])
                for k, rows in enumerate(worker.ranges)
                if is_asked[rows].any()
            ]
            if requests:
                starts = [worker.ranges[k].start for k, *_ in requests]
                promises.append((worker, starts, worker.send(method, requests, message)))
        answers: dict[int, Matrix] = {}
        for worker, starts, promise in promises:
            answers |= zip(starts, worker.receive(promise), strict=method not in SUMS)
        return stacked([answers[start] for start in sorted(answers)])

    def at(self, rows: np.ndarray, method: str, *common: object) -> Matrix:
        """What a method of `Piece` gives for each of these rows."""
        is_asked = np.zeros(self.rows, bool)
        is_asked[rows] = True
        return self.ask(method, is_asked, [], *common)[is_asked.cumsum().take(rows) - 1]
