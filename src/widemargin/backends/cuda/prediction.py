"""A model's twin that predicts on the card. The model itself never holds anything of the card's."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np

from widemargin.backends.cuda import SPARSE_COSTS
from widemargin.backends.cuda.gram import DeviceGram
from widemargin.backends.cuda.matrix import DeviceSide
from widemargin.gram.tiled import TileGram
from widemargin.model.expansion import Expansion, Model

THREADS_WORTH = 256  # A slice of rows holds as much work as it would for this many of the host's threads.


class DeviceExpansion(Expansion):
    """The support vectors stay on the card between calls."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, SPARSE_COSTS["cuda"])
        self.right = None if self.gram is None else DeviceSide(self.gram.right)

    def grams(self, X: Any, outputs: int, threads: int) -> Iterator[TileGram]:
        return super().grams(X, len(self.double.biases), THREADS_WORTH)

    def _poll(self, gram: TileGram, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return DeviceGram(gram, self.right).poll(rows, self.everyone, self.double, self.classes)

    def values(self, gram: TileGram, rows: np.ndarray, dtype: np.dtype, threads: int) -> np.ndarray:
        return self._poll(gram, rows)[1]

    def winners(self, gram: TileGram, threads: int) -> np.ndarray:
        return self._poll(gram, np.arange(len(gram.left.double.dense)))[0]


def on_card(model: Model) -> Model:
    if "_twin" not in vars(model):
        twin = copy(model)
        vars(twin).update(device="cuda", _expansion=DeviceExpansion(model))
        vars(model)["_twin"] = twin
    return vars(model)["_twin"]  # type: ignore[no-any-return]
