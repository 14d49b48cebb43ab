"""`Partitions`: the rows of a Dask collection, checked and left on the workers."""

import warnings
from collections.abc import Callable
from operator import getitem
from typing import Any

import dask
import numpy as np
from scipy import sparse

from widemargin.backends.dask import RemoteRows, is_collection
from widemargin.gram.duplicates import Survey, survey
from widemargin.gram.layout import is_sparse


def stacked(parts: list[Any]) -> Any:
    if any(map(is_sparse, parts)):
        return sparse.vstack([part if is_sparse(part) else sparse.csr_array(part) for part in parts], "csr")
    return np.concatenate(parts)


def whole_rows(X: Any) -> Any:
    """The collection, with all the columns of a row in one block."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead: X needs rows and columns.")
    if hasattr(X, "columns"):
        return X
    if np.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def _checked(check: Callable[[Any], Any], part: Any, number: int) -> Any:
    try:
        return check(part) if part.shape[0] else None
    except ValueError as error:
        raise ValueError(f"In partition {number} of X: {error}") from None


def _surveyed(rows: Any) -> tuple[Survey, int, bool] | None:
    if rows is None:
        return None
    size = rows.data.nbytes + rows.indices.nbytes if is_sparse(rows) else rows.nbytes
    return survey(rows), size, is_sparse(rows)


def _hashes(rows: Any, checksum: int) -> np.ndarray:
    hashes = survey(rows).hashes
    if hashes.sum() != checksum:
        raise ValueError(
            "A lost partition of X came out different when Dask computed it again, so it no longer fits its "
            "labels. Write X to files first, or seed whatever is random in it."
        )
    return hashes


def _dealt(rows: Any, start: int, checksum: int, hands: int) -> list[tuple[Any, np.ndarray]]:
    owners = _hashes(rows, checksum) % np.uint64(hands)
    return [(rows[own], start + own) for own in (np.flatnonzero(owners == hand) for hand in range(hands))]


def _joined(parts: list[Any], checksum: int) -> Any:
    _hashes(rows := stacked(parts), checksum)
    return rows


class Partitions(RemoteRows):
    """`check` turns a partition into what the core takes. `columns` are fetched: one value for each row."""

    def __init__(self, client: Any, X: Any, check: Callable[[Any], Any], *columns: Any) -> None:
        X = whole_rows(X)
        parts = X.to_delayed()
        parts = parts.ravel() if isinstance(parts, np.ndarray) else parts
        checked = [dask.delayed(_checked, pure=False)(check, part, k) for k, part in enumerate(parts)]
        self.client, blocks = client, client.compute(checked)
        surveyed = client.map(_surveyed, blocks, pure=False)
        promised = [client.compute(own) if is_collection(own) else None for own in columns]
        found = client.gather(surveyed)
        self.blocks = [block for block, own in zip(blocks, found, strict=True) if own]
        if not self.blocks:
            raise ValueError("X has no rows.")
        surveys, sizes, are_sparse = zip(*filter(None, found), strict=True)
        self.edges = np.cumsum([0, *(len(own.hashes) for own in surveys)])
        self.survey = Survey(*map(np.concatenate, zip(*surveys, strict=True)))
        self.nbytes, self.is_sparse = sum(sizes), any(are_sparse)
        self.shape = int(self.edges[-1]), len(X.columns) if hasattr(X, "columns") else X.shape[1]
        self.columns = [
            own if future is None else future.result() for own, future in zip(columns, promised, strict=True)
        ]

    def submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A task. Arrays go in its arguments, since scattered ones would be lost with a worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False, **options)

    def __getitem__(self, rows: np.ndarray) -> Any:
        """Fetch a few rows, by their numbers."""
        order = np.argsort(rows, kind="stable")
        parts = np.split(rows[order], np.searchsorted(rows[order], self.edges[1:-1]))
        asked = zip(self.blocks, parts, self.edges, strict=False)
        futures = [self.submit(getitem, block, own - start) for block, own, start in asked if len(own)]
        return stacked(self.client.gather(futures))[np.argsort(order)]

    def deal(self, hands: int) -> list[list[Any]]:
        """For each hand, futures of (rows, their numbers).

        A row's hash decides its hand. So copies meet, and the hands are alike in size and in kind, however
        the partitions were cut or sorted.
        """
        checksums = np.add.reduceat(self.survey.hashes, self.edges[:-1]).tolist()
        dealt = self.client.map(
            _dealt, self.blocks, self.edges[:-1].tolist(), checksums, hands=hands, pure=False
        )
        return [self.client.map(getitem, dealt, [hand] * len(dealt), pure=False) for hand in range(hands)]

    def fits_each_worker(self, copies: float) -> bool:
        """Whether this many times all the rows would fit in the memory of every worker."""
        limits = [own["memory_limit"] for own in self.client.scheduler_info()["workers"].values()]
        return bool(copies * (self.nbytes + 100 * self.shape[0]) < min(filter(None, limits), default=np.inf))

    def whole(self) -> Any:
        """A future of all the rows as one matrix."""
        return self.submit(_joined, self.blocks, int(self.survey.hashes.sum()))
