"""`DistributedFactor`: a `Factor` whose rows are on the workers. The biases' columns are in the client."""

from typing import TYPE_CHECKING

import numpy as np

from widemargin.gram.factor import Factor, RowFactor, exact_total, widened
from widemargin.gram.layout import narrowed
from widemargin.gram.matrix import Matrix

if TYPE_CHECKING:
    from widemargin.backends.dask.gram import DistributedGram

ROUND_TRIP, NUMBER_SENT = 1e7, 10.0  # In nanoseconds.


class DistributedFactor(Factor):
    most_callers = 1

    def __init__(self, gram: "DistributedGram", rows: np.ndarray, bias_columns: np.ndarray) -> None:
        self.gram = gram
        self.index = rows
        self.rows = len(rows)
        self.features = gram.features
        self.columns = gram.columns
        self.bias_columns = np.broadcast_to(bias_columns, (len(bias_columns), len(rows)))
        sample = gram.settings.sample
        example = RowFactor(sample if self.columns is None else narrowed(sample, self.columns))
        threads = max(1, sum(gram.X.client.nthreads().values()))
        self.row_cost = example.row_cost / threads + NUMBER_SENT
        self.hessian_cost = example.hessian_cost / threads
        self.call_cost = ROUND_TRIP

    def close(self) -> None:
        self.gram.close()

    def _at(self, rows: np.ndarray, method: str, *arguments: object) -> np.ndarray:
        return self.gram.retried(lambda workers: workers.at(rows, method, *arguments))

    def _ask(self, method: str, weights: np.ndarray, *arguments: object) -> np.ndarray:
        """The workers' answers for weights[function, row]. A row that two variables share gets their sum."""
        by_row = np.column_stack([np.bincount(self.index, own, self.gram.X.shape[0]) for own in weights])
        is_asked = np.count_nonzero(by_row, axis=1) > 0
        is_asked[0] = True  # Somebody must answer.
        return self.gram.retried(lambda workers: workers.ask(method, is_asked, [by_row], *arguments))

    def times(self, W: np.ndarray, where: np.ndarray) -> np.ndarray:
        F = np.einsum("kb,bi->ki", W[:, self.features :], self.bias_columns)
        if len(wanted := np.flatnonzero(where.any(axis=0))):
            F[:, wanted] += self._at(self.index[wanted], "times", W[:, : self.features]).T
        return np.where(where, F, 0.0)

    def transposed_times(self, B: np.ndarray) -> np.ndarray:
        of_biases = np.einsum("ki,bi->kb", B, self.bias_columns)
        return np.hstack([self._ask("transposed_times", B).sum(axis=0), of_biases])

    def exact_sum(self, beta: np.ndarray) -> np.ndarray:
        of_biases = RowFactor(np.ascontiguousarray(self.bias_columns.T)).exact_sum(beta)
        sums = np.append(exact_total(self._ask("exact_sum", beta[None])), exact_total(of_biases))
        return np.array([sums, 0 * sums])

    def row_squares(self) -> np.ndarray:
        return self._at(self.index, "row_squares")

    def column_norms(self, weights: np.ndarray, power: int) -> np.ndarray:
        of_features = self._ask("column_norms", weights[None], power).sum(axis=0)
        return np.append(of_features, [weights.sum()] * self.biases)

    def add_hessian(self, weights: np.ndarray, out: np.ndarray) -> None:
        out[: self.features, : self.features] += self._ask("hessian", weights[None]).sum(axis=0)
        if self.biases:
            of_biases = self.transposed_times(weights * self.bias_columns)
            out[: self.width, self.features : self.width] += of_biases.T

    def as_rows(self, W: np.ndarray) -> Matrix:
        return widened(W[:, : self.features], self.columns, self.gram.X.shape[1], self.gram.X.is_sparse)
