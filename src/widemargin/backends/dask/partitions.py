"""`Partitions`: the rows of a Dask collection, checked and left on the workers."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from operator import getitem
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, KilledWorker, Scheduler, get_worker
from scipy import sparse

from widemargin.backends import RemoteRows, is_collection
from widemargin.gram.duplicates import RowStatistics, row_statistics
from widemargin.gram.layout import entries, is_sparse, stacked
from widemargin.gram.matrix import DOUBLE, Matrix
from widemargin.training.backend import Backend

# A worker holds its share of the rows, their float32 copy and a few numbers for each. Dask pauses a worker
# that has filled four fifths of its memory.
MEMORY_FOR_ROWS = 1.6 / 0.8
SAMPLE, LARGEST_IN_SAMPLE = 512, 8  # Rows.
UNEVENNESS = 1.05  # A worker keeps up to this multiple of an even share, since moving rows copies them.
BYTES_PER_ROW = 100  # That a fit keeps, besides the row itself.


def current_task() -> object:
    worker = get_worker()
    return worker.state.tasks.get(worker.get_current_task())


def is_cancelled(task: object) -> bool:
    """Dask cannot interrupt a task, so a long one looks whether anyone still waits for it."""
    return getattr(task, "state", "") == "cancelled"


def _refuse_other_versions(client: Client) -> None:
    def versions() -> dict[str, str]:  # It is sent whole, so it runs where widemargin is missing.
        from importlib.metadata import distributions

        names = "widemargin", "numpy", "numba"
        return {name: next((own.version for own in distributions(name=name)), "none") for name in names}

    here = versions()
    for address, there in client.run(versions).items():
        if there["widemargin"] != here["widemargin"] or "none" in there.values():
            raise ValueError(
                f"The worker at {address} has {there}, and this process has {here}. Install the same version "
                "of widemargin on the client, the scheduler and every worker."
            )


def whole_rows(X: Any) -> Any:
    """The collection, with all the columns of a row in one block."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead: X needs rows and columns.")
    if hasattr(X, "columns"):
        return X
    if np.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def _memory_limits(dask_scheduler: Scheduler) -> list[float]:
    return [worker.memory_limit or np.inf for worker in dask_scheduler.workers.values()]


def _checked(check: Callable[[Any], Matrix], part: Any, number: int) -> "Matrix | None":
    try:
        return check(part) if part.shape[0] else None
    except ValueError as error:
        raise ValueError(f"In partition {number} of X: {error}") from None


def _statistics(rows: "Matrix | None") -> tuple[RowStatistics, int, bool] | None:
    if rows is None:
        return None
    size = rows.data.nbytes + rows.indices.nbytes if is_sparse(rows) else rows.nbytes
    return row_statistics(rows), size, is_sparse(rows)


def _used_columns(rows: Matrix) -> np.ndarray:
    return np.unique(entries(rows)[1])


def _joined(parts: list[Matrix], own: slice, checksum: int) -> Matrix:
    """These rows of some partitions. They are copied only if they must be."""
    rows = parts[0] if len(parts) == 1 else stacked(parts)
    rows = rows if own.stop - own.start == rows.shape[0] else rows[own]
    if row_statistics(rows).hashes.sum() != checksum:
        raise ValueError(
            "A lost partition of X came out different when Dask computed it again, so it no longer fits its "
            "labels. Write X to files first, or seed whatever is random in it."
        )
    return rows


class Partitions(RemoteRows):
    """`check` turns a partition into what the core takes. `columns` are fetched: one value for each row."""

    def __init__(self, client: Client, X: Any, check: Callable[[Any], Matrix], *columns: Any) -> None:
        X, self.client = whole_rows(X), client
        _refuse_other_versions(client)
        if not hasattr(X, "columns") and not sparse.issparse(X._meta):
            self._refuse_too_little_memory(DOUBLE.itemsize * X.size)
        parts = X.to_delayed()
        parts = parts.ravel() if isinstance(parts, np.ndarray) else parts
        checked = [dask.delayed(_checked, pure=False)(check, part, k) for k, part in enumerate(parts)]
        blocks = client.compute(checked)
        statistics = client.map(_statistics, blocks, pure=False)
        promised = [client.compute(own) if is_collection(own) else None for own in columns]
        try:
            found = client.gather(statistics)
        except KilledWorker as error:
            raise MemoryError(
                "Workers kept dying while X was computed, probably for lack of memory. Use smaller "
                "partitions, or add workers or memory."
            ) from error
        self.blocks = [block for block, own in zip(blocks, found, strict=True) if own]
        if not self.blocks:
            raise ValueError("X has no rows.")
        each, sizes, are_sparse = zip(*filter(None, found), strict=True)
        self.offsets = np.cumsum([0, *(len(own.hashes) for own in each)])
        self.statistics = RowStatistics(*map(np.concatenate, zip(*each, strict=True)))
        self.nbytes, self.is_sparse = sum(sizes), any(are_sparse)
        self._refuse_too_little_memory(self.nbytes)
        self.shape = int(self.offsets[-1]), len(X.columns) if hasattr(X, "columns") else X.shape[1]
        self.columns = [
            own if future is None else future.result() for own, future in zip(columns, promised, strict=True)
        ]

    def backend(self) -> Backend:
        from widemargin.backends.dask.backend import DaskBackend

        return DaskBackend(self)

    def _refuse_too_little_memory(self, nbytes: float) -> None:
        """An adaptive cluster may still grow."""
        limits = self.client.run_on_scheduler(_memory_limits)
        is_adaptive = getattr(self.client.cluster, "_adaptive", None) is not None
        if limits and not is_adaptive and MEMORY_FOR_ROWS * nbytes > sum(limits):
            raise MemoryError(
                f"The rows take {nbytes / 1e9:.3g} GB in float64, so the workers need {MEMORY_FOR_ROWS:g} "
                f"times that, but together they have {sum(limits) / 1e9:.3g} GB. Add workers or memory."
            )

    def submit(self, function: Callable[..., object], *arguments: object, **options: object) -> Future:
        """A task. Arrays go in its arguments, since scattered ones would be lost with a worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False, **options)

    def __getitem__(self, rows: np.ndarray) -> Matrix:
        """Fetch a few rows, by their numbers."""
        order = np.argsort(rows, kind="stable")
        parts = np.split(rows[order], np.searchsorted(rows[order], self.offsets[1:-1]))
        asked = zip(self.blocks, parts, self.offsets, strict=False)
        futures = [self.submit(getitem, block, own - start) for block, own, start in asked if len(own)]
        futures = futures or [self.submit(getitem, self.blocks[0], rows)]  # No rows still have columns.
        return stacked(self.client.gather(futures))[np.argsort(order)]

    def sample(self) -> Matrix:
        """Rows from all over, and the largest, which decide how carefully distances must be summed."""
        norms = self.statistics.deviations + self.shape[1] * self.statistics.means**2
        largest = np.argpartition(-norms, min(LARGEST_IN_SAMPLE, len(norms) - 1))[:LARGEST_IN_SAMPLE]
        rows = self[np.union1d(np.arange(0, len(norms), 1 + len(norms) // SAMPLE), largest)]
        return stacked([rows, sparse.csr_array((0, self.shape[1]))]) if self.is_sparse else rows

    def used_columns(self) -> np.ndarray:
        """Those with any value that is not 0, and the first."""
        futures = [self.submit(_used_columns, block) for block in self.blocks]
        return np.unique(np.concatenate([[0], *self.client.gather(futures)]))

    def shares(self, addresses: list[str]) -> dict[str, list[tuple[Future, slice]]]:
        """Even shares of the rows, as futures of pieces, each with its rows' numbers."""
        even, holders = -(-self.shape[0] // len(addresses)), self.client.who_has(self.blocks)
        shares: dict[str, list[tuple[Future, slice]]] = {}
        loads = dict.fromkeys(addresses, 0)

        def give(address: str, number: int, rows: slice) -> None:
            own = slice(rows.start - self.offsets[number], rows.stop - self.offsets[number])
            piece = self.submit(_joined, [self.blocks[number]], own, int(self.statistics.hashes[rows].sum()))
            shares.setdefault(address, []).append((piece, rows))
            loads[address] += rows.stop - rows.start

        unplaced = []
        for number, (start, stop) in enumerate(pairwise(self.offsets.tolist())):
            near = [address for address in holders.get(self.blocks[number].key, ()) if address in loads]
            address = min(near, key=loads.__getitem__, default=None)
            if address and loads[address] + stop - start <= UNEVENNESS * even:
                give(address, number, slice(start, stop))
            else:
                unplaced.append((number, start, stop))
        for number, start, stop in unplaced:
            while start < stop:
                address = min(loads, key=loads.__getitem__)
                end = min(stop, start + even - loads[address])
                give(address, number, slice(start, end))
                start = end
        return shares

    def fits_each_worker(self, copies: float) -> bool:
        """Whether this many times all the rows would fit in the memory of every worker."""
        least = min(self.client.run_on_scheduler(_memory_limits), default=np.inf)
        return bool(copies * (self.nbytes + BYTES_PER_ROW * self.shape[0]) < least)

    def whole(self) -> Future:
        """A future of all the rows as one matrix."""
        return self.submit(_joined, self.blocks, slice(0, self.shape[0]), int(self.statistics.hashes.sum()))
