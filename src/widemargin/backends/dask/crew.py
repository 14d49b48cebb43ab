"""`Crew`: one `Shard` on each worker, as a Dask actor, and calls to all of them at once."""

import pickle
import time
import uuid
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.shard import Shard

GROWTH = 1.1  # Fewer new workers than this do not repay dealing the rows again.
ROLL_CALL = 0.5  # Seconds between two looks at who is there.


class CrewChanged(Exception):
    """A worker has gone, or enough have come."""


class Post:
    """The actor. Messages are pickled once for all workers, and a shard's own errors come back as values."""

    def __init__(self, pieces: list[tuple[Any, np.ndarray]]) -> None:
        self.shard, self.token = Shard(pieces), uuid.uuid4().hex

    def call(self, token: str | None, method: str, own: bytes, common: bytes) -> bytes:
        if token not in (None, self.token):
            raise CrewChanged  # Dask has rebuilt this actor, on a worker that restarted at the same address.
        try:
            target = self.shard if hasattr(self.shard, method) else self.shard.state
            answer = getattr(target, method)(*pickle.loads(own), *pickle.loads(common))
        except Exception as error:
            answer = error
        return pickle.dumps((self.token, answer), pickle.HIGHEST_PROTOCOL)


class Hand:
    """The client's end of a `Post`."""

    def __init__(self, future: Any, threads: dict[str, int]) -> None:
        self.future, self.actor, self.token, self.is_lost = future, future.result(), None, False
        self.address = next(iter(future.client.who_has([future])[future.key]), "")
        self.threads = threads.get(self.address, 1)
        self.rows = np.empty(0, np.intp)  # Its numbers among the caller's.

    def send(self, method: str, own: tuple[Any, ...], common: bytes) -> Any:
        try:
            return self.actor.call(self.token, method, pickle.dumps(own, pickle.HIGHEST_PROTOCOL), common)
        except RuntimeError:  # The client has heard that the actor is lost.
            return None

    def receive(self, promise: Any) -> Any:
        while promise is not None:
            try:
                self.token, answer = pickle.loads(promise.result(ROLL_CALL))
                return answer
            except TimeoutError:
                is_there = self.future.status == "finished" and self.address in self.future.client.nthreads()
                if not is_there:
                    break
            except (OSError, CrewChanged):
                break
        self.is_lost = True
        return None


class Crew:
    def __init__(self, partitions: Partitions) -> None:
        self.client = client = partitions.client
        while not (workers := client.nthreads()):
            client.wait_for_workers(1)
        self.futures = [
            partitions.submit(Post, pieces, actor=True, workers=[worker], allow_other_workers=True)
            for worker, pieces in zip(workers, partitions.deal(len(workers)), strict=True)
        ]
        self.hands = [Hand(future, workers) for future in self.futures]
        self.next_roll_call = time.monotonic() + ROLL_CALL

    def ask(
        self,
        hands: list[Hand],
        method: str,
        *common: Any,
        own: Sequence[tuple[Any, ...]] = (),
        all_: bool = True,
    ) -> list[Any]:
        """Each shard's answer to method(*own, *common). Unless `all_` are needed, a lost one answers None.

        It waits for everyone who is left, so those stay in step with each other.
        """
        message = cloudpickle.dumps(common)
        promises = [hand.send(method, own[k] if own else (), message) for k, hand in enumerate(hands)]
        answers = [hand.receive(promise) for hand, promise in zip(hands, promises, strict=True)]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        if all_ and any(hand.is_lost for hand in hands):
            raise CrewChanged
        return answers

    def look_for_newcomers(self) -> None:
        if time.monotonic() >= self.next_roll_call:
            self.next_roll_call = time.monotonic() + ROLL_CALL
            if len(self.client.nthreads()) >= GROWTH * len(self.futures):
                raise CrewChanged

    def dismiss(self) -> None:
        """Free the workers' memory."""
        for future in self.futures:
            future.cancel()
