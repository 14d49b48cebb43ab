"""`DeviceMatrix`: the kernel matrices of a batch of problems over the same rows, on the card."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from widemargin.backends.cuda import tiles
from widemargin.backends.cuda.card import launch, need, upload, xp
from widemargin.backends.cuda.tiles import Leaf, Lists
from widemargin.gram.tiled import Side
from widemargin.gram.tiles import Rows


class DeviceSide:
    """One side's rows. Each precision is sent to the card when it is first used, and stays there."""

    def __init__(self, host: Side) -> None:
        self.host = host
        self.sent: dict[np.dtype, Rows] = {}

    def rows(self, dtype: np.dtype) -> Rows:
        if dtype not in self.sent:
            rows = self.host.rows(dtype)
            need(sum(array.nbytes for array in rows), "the rows")
            self.sent[dtype] = Rows(*map(upload, rows))
        return self.sent[dtype]


class DeviceMatrix(NamedTuple):
    """In one precision. Each problem has a program of its own, so their γ may differ."""

    programs: Any  # [problem, leaf, field]
    left: Rows
    right: Rows

    @classmethod
    def of(cls, programs: np.ndarray, left: DeviceSide, right: DeviceSide, dtype: np.dtype) -> "DeviceMatrix":
        """`programs` holds [problem, leaf] records."""
        fields = structured_to_unstructured(programs[list(Leaf._fields)], np.float64)
        return cls(upload(fields), left.rows(dtype), right.rows(dtype))

    def fill(self, lefts: Lists, rights: Lists) -> Any:
        """[problem, right, left]. What lies past the lists' counts is left unset."""
        (problems, width), height = lefts.rows.shape, rights.rows.shape[1]
        out = xp.empty((problems, height, width), self.right.dense.dtype)
        blocks = problems * -(-width // tiles.LEFTS) * -(-height // tiles.RIGHTS)
        launch(tiles.fill, blocks, tiles.SIDE**2, self.programs, self.left, lefts, self.right, rights, out)
        return out

    def expand(self, lefts: Lists, rights: Lists, weights: Any) -> Any:
        """[problem, left]: K @ weights in float64, and zero past the lists' counts."""
        out, weights = xp.zeros(lefts.rows.shape), xp.ascontiguousarray(weights, self.right.dense.dtype)
        operands = self.programs, self.left, lefts, self.right, rights, weights, out
        launch(tiles.expand, len(out) * -(-out.shape[1] // tiles.LEFTS), tiles.SIDE**2, *operands)
        return out
