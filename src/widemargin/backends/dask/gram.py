"""`DistributedGram`: a `Gram` whose rows are on the workers. The client's solver uses it like any other."""

from collections.abc import Callable

import numpy as np

from widemargin.backends.dask.factor import DistributedFactor
from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.shard import Layouts
from widemargin.backends.dask.workers import Settings, Workers, WorkersChanged
from widemargin.gram.factor import Factor
from widemargin.gram.linear import ROWS_PER_COLUMN
from widemargin.gram.matrix import Gram, Matrix
from widemargin.gram.origin import moved
from widemargin.kernels import Kernel, Linear

MESSAGE_BYTES = 2**25  # Rows pass through the client in pieces of about this size.
WIDE = 1024  # With more columns in use, the primal solver's many passes cost more than SMO's rounds.
MOST_DEATHS = 8  # Of workers, in one call. Then it is the call that kills them.


class DistributedGram(Gram):
    """The workers hold nothing but rows, so a call that loses one is simply made again."""

    most_callers = 1

    def __init__(self, X: Partitions, kernel: Kernel, origin: np.ndarray | None, n_jobs: int | None) -> None:
        self.X = X
        self.has_factor = isinstance(kernel, Linear)
        # A pass sends w whole, so without the empty columns.
        self.columns = X.used_columns() if self.has_factor and X.is_sparse else None
        self.features = X.shape[1] if self.columns is None else len(self.columns)
        sample = moved(X.sample(), origin)
        self.layouts = Layouts(kernel, sample)
        self.settings = Settings(kernel, sample, origin, self.columns)
        self.n_jobs = n_jobs
        example = self.layouts.gram(sample)
        self.cost, self.width = example.cost, example.width
        self.workers: Workers | None = None  # They start when they are first needed.
        self.vectors: dict[object, np.ndarray] = {}
        self.working_set, self.working_rows = np.empty(0, np.intp), sample

    def close(self) -> None:
        if self.workers is not None:
            self.workers.close()
        self.workers = None

    def retried(self, call: Callable[[Workers], Matrix]) -> Matrix:
        for _ in range(MOST_DEATHS):
            try:
                if self.workers is None or self.workers.has_newcomers():
                    self.close()
                    self.workers = Workers(self.X, self.settings, self.n_jobs)
                return call(self.workers)
            except WorkersChanged:
                self.close()
        raise MemoryError(
            f"Workers were lost {MOST_DEATHS} times before the fit could take another step. They may be "
            "running out of memory: see their logs, and add workers or memory."
        )

    def _at(self, rows: np.ndarray, method: str, *arguments: object) -> Matrix:
        return self.retried(lambda workers: workers.at(rows, method, *arguments))

    def _for_each_row(self, method: str, *arguments: object) -> np.ndarray:
        if (key := (method, arguments)) not in self.vectors:
            self.vectors[key] = self._at(np.arange(self.X.shape[0]), method, *arguments)
        return self.vectors[key]

    def sizes(self) -> np.ndarray:
        return np.sqrt(self._for_each_row("row_squares")) if self.has_factor else self._for_each_row("sizes")

    def factor(self, rows: np.ndarray, bias_columns: np.ndarray, threads: int) -> Factor:
        return DistributedFactor(self, rows, bias_columns)

    def for_pair_steps(self, rows: int) -> Gram | None:
        return self if self.features > WIDE or rows <= ROWS_PER_COLUMN * self.features else None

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
        out, step = np.zeros(len(lefts)), 1 + MESSAGE_BYTES * self.X.shape[0] // (1 + self.X.nbytes)
        for first in range(0, len(rights), step):
            some = slice(first, first + step)
            out += self._at(lefts, "matvec", self._take(rights[some]), weights[some], dtype)
        return out
