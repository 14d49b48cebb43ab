"""Prediction on the device, all in float64."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from widemargin.backends.cuda import SPARSE_COST
from widemargin.backends.cuda.gram import device_gram
from widemargin.gram.matrix import DOUBLE
from widemargin.gram.tiled import TileGram
from widemargin.model.expansion import Expansion, Model
from widemargin.model.multiclass import vote_on_values

THREADS_WORTH = 256  # A slice of rows holds as much work as it would for this many of the host's threads.


class DeviceExpansion(Expansion):
    """The support vectors stay on the device between calls."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, SPARSE_COST)
        self.on_device = None if self.gram is None else device_gram(self.gram)
        pairs = self.double
        shape = len(pairs.biases), len(self.all_vectors)
        weights = sparse.csc_matrix((pairs.weights, (self.function, pairs.places)), shape)
        self.weights = weights if self.classes > 2 else weights.toarray()

    def grams(self, X: np.ndarray | sparse.csr_matrix, outputs: int, threads: int) -> Iterator[TileGram]:
        return super().grams(X, len(self.double.biases), THREADS_WORTH)

    def values(self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int) -> np.ndarray:
        sums = device_gram(gram, self.on_device).weighted_sums(rows, self.all_vectors, self.weights, DOUBLE)
        return sums.T + self.double.biases

    def values_within(self, tol: float, gram: TileGram, rows: np.ndarray, threads: int) -> np.ndarray:
        return super().values_within(0.0, gram, rows, threads)

    def winners(self, gram: TileGram, rows: np.ndarray, threads: int) -> np.ndarray:
        return vote_on_values(self.values(gram, rows, DOUBLE, threads), self.classes)
