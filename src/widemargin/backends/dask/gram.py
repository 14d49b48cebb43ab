"""`DistributedGram`: a `Gram` whose rows are on the workers. The client's solver uses it like any other."""

from collections.abc import Callable

import numpy as np

from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.shard import Layouts
from widemargin.backends.dask.workers import Workers, WorkersChanged
from widemargin.gram.linear import LinearGram
from widemargin.gram.matrix import Gram, Matrix
from widemargin.gram.origin import moved
from widemargin.kernels import Kernel

MESSAGE_BYTES = 2**25  # Rows pass through the client in pieces of about this size.
MOST_DEATHS = 8  # Of workers, in one call. Then it is the call that kills them.


class DistributedGram(Gram):
    """The workers hold nothing but rows, so a call that loses one is simply made again."""

    most_callers = 1

    def __init__(self, X: Partitions, kernel: Kernel, origin: np.ndarray | None, n_jobs: int | None) -> None:
        self.X, sample = X, moved(X.sample(), origin)
        self.layouts, self.settings = Layouts(kernel, sample), (kernel, sample, origin, n_jobs)
        example = self.layouts.gram(sample)
        self.cost, self.width, self.is_linear = example.cost, example.width, isinstance(example, LinearGram)
        self.rank = X.shape[1] if self.is_linear else np.inf
        self.workers: Workers | None = None  # They start when they are first needed.
        self.vectors: dict[object, np.ndarray] = {}
        self.working_set, self.working_rows = np.empty(0, np.intp), sample

    def close(self) -> None:
        if self.workers is not None:
            self.workers.close()
        self.workers = None

    def _retried(self, call: Callable[[Workers], Matrix]) -> Matrix:
        for _ in range(MOST_DEATHS):
            try:
                if self.workers is None or self.workers.has_newcomers():
                    self.close()
                    self.workers = Workers(self.X, *self.settings)
                return call(self.workers)
            except WorkersChanged:
                self.close()
        raise MemoryError(
            f"Workers were lost {MOST_DEATHS} times before the fit could take another step. They may be "
            "running out of memory: see their logs, and add workers or memory."
        )

    def _at(self, rows: np.ndarray, method: str, *arguments: object) -> Matrix:
        return self._retried(lambda workers: workers.at(rows, method, *arguments))

    def _for_each_row(self, method: str, *arguments: object) -> np.ndarray:
        if (key := (method, arguments)) not in self.vectors:
            self.vectors[key] = self._at(np.arange(self.X.shape[0]), method, *arguments)
        return self.vectors[key]

    def sizes(self) -> np.ndarray:
        return self._for_each_row("sizes")

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        return self._for_each_row("rounding", dtype)

    @property
    def suits_float32(self) -> bool:  # type: ignore[override]
        return bool(self._for_each_row("suits_float32").all())

    def _take(self, rows: np.ndarray) -> Matrix:
        """These rows. Those that a round has moved are still at hand."""
        places = np.searchsorted(self.working_set, rows).clip(max=len(self.working_set) - 1)
        if len(self.working_set) and np.array_equal(self.working_set[places], rows):
            return self.working_rows[places]
        return self._at(rows, "take")

    def restricted(self, rows: np.ndarray) -> tuple[Gram, np.ndarray]:
        ascending, places = np.unique(rows, return_inverse=True)
        self.working_set, self.working_rows = ascending, self._take(ascending)
        return self.layouts.gram(self.working_rows), places

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._at(rows, "diagonal")

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        out[:, : len(lefts)] = self._at(lefts, "block", self._take(rights)).T
        out[:, len(lefts) :] = 0

    def matvec(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, dtype: np.dtype, threads: int
    ) -> np.ndarray:
        if self.is_linear and len(rights) > len(self.working_set):  # Only parts of w need travel.
            beta = np.bincount(rights, weights, self.X.shape[0])
            parts = self._retried(lambda workers: workers.ask("sums", beta != 0, [beta]))
            return self._at(lefts, "matvec", parts, np.ones(parts.shape[0]), dtype)
        out, step = np.zeros(len(lefts)), 1 + MESSAGE_BYTES * self.X.shape[0] // (1 + self.X.nbytes)
        for first in range(0, len(rights), step):
            some = slice(first, first + step)
            out += self._at(lefts, "matvec", self._take(rights[some]), weights[some], dtype)
        return out

    def matvec_cost(self, size: int) -> float:
        return self.layouts.gram(self.working_rows).matvec_cost(size)
