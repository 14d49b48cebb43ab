"""`DeviceGram`: a `Gram` whose values are computed on the card. It takes and returns the host's arrays."""

from functools import partial

import numpy as np

from widemargin.backends.cuda.batches import solve_problems
from widemargin.backends.cuda.card import download, free_bytes, in_use, need, upload, xp
from widemargin.backends.cuda.convoy import ask
from widemargin.backends.cuda.matrix import DeviceMatrix, DeviceSide
from widemargin.backends.cuda.state import Problem
from widemargin.backends.cuda.tiles import Lists
from widemargin.gram.linear import LinearGram
from widemargin.gram.matrix import DOUBLE
from widemargin.gram.tiled import TileGram
from widemargin.model.multiclass import Pairs, elect
from widemargin.problem.dual import Dual, Solution
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.solve import RemoteGram


def _one_list(rows: np.ndarray) -> Lists:
    return Lists(upload(rows[None].astype(np.int32)), upload(np.array([len(rows)], np.int64)))


def _slices(count: int, bytes_for_each: int, purpose: str) -> list[slice]:
    """Runs of `count` things that fit in half of the free memory: the last run's may not be returned yet."""
    need(2 * bytes_for_each, purpose)
    step = max(1, free_bytes() // (2 * bytes_for_each))
    return [slice(first, first + step) for first in range(0, count, step)]


class DeviceGram(RemoteGram):
    """`host` lays the rows out and bounds their errors. `right` is its right side, if that is on the card."""

    def __init__(self, host: TileGram, right: DeviceSide | None = None) -> None:
        self.host, self.cost, self.rank, self.width = host, host.cost, host.rank, host.width
        self.right = right or DeviceSide(host.right)
        self.left = self.right if host.left is host.right else DeviceSide(host.left)

    def rounding(self, dtype: np.dtype) -> np.ndarray:
        return self.host.rounding(dtype)

    def sizes(self) -> np.ndarray:
        return self.host.sizes()

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.host.diagonal(rows)

    def matvec_cost(self, size: int) -> float:
        return self.host.matvec_cost(size)

    def _matrix(self, dtype: np.dtype, problems: int = 1) -> DeviceMatrix:
        return DeviceMatrix.of(
            np.tile(self.host.programs[dtype], (problems, 1)), self.left, self.right, dtype
        )

    def fill(self, rights: np.ndarray, lefts: np.ndarray, out: np.ndarray, threads: int = 1) -> None:
        out[:, len(lefts) :] = 0
        if len(lefts) and len(rights):
            with in_use():
                matrix, columns = self._matrix(out.dtype), _one_list(lefts)
                for some in _slices(len(rights), len(lefts) * out.itemsize, "one row of the kernel matrix"):
                    out[some, : len(lefts)] = download(matrix.fill(columns, _one_list(rights[some])))[0]

    def matvec(
        self,
        lefts: np.ndarray,
        rights: np.ndarray,
        weights: np.ndarray,
        dtype: np.dtype = DOUBLE,
        threads: int = 1,
    ) -> np.ndarray:
        if isinstance(self.host, LinearGram):  # Two passes over the rows cost less than any matrix.
            return self.host.matvec(lefts, rights, weights)
        return self._expand(lefts, rights, weights, np.array([len(rights)]), dtype)[0]

    def _expand(
        self, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray, counts: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        """[function, left]. The functions' terms lie end to end, and `counts` says how many each has."""
        out = np.zeros((len(counts), len(lefts)))
        if not (len(lefts) and len(rights)):
            return out
        is_term = np.arange(counts.max()) < counts[:, None]
        rows, factors = np.zeros(is_term.shape, np.int32), np.zeros(is_term.shape, dtype)
        rows[is_term], factors[is_term] = rights, weights
        with in_use():
            need(rows.nbytes + factors.nbytes, "the coefficients")
            terms, factors = Lists(upload(rows), upload(counts.astype(np.int64))), upload(factors)
            matrix = self._matrix(dtype, len(counts))
            for some in _slices(len(lefts), 16 * len(counts), "one row's decision values"):
                columns = Lists(*(xp.repeat(each, len(counts), axis=0) for each in _one_list(lefts[some])))
                out[:, some] = download(matrix.expand(columns, terms, factors))
        return out

    def poll(
        self, lefts: np.ndarray, rights: np.ndarray, pairs: Pairs, classes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `multiclass.poll`: each row's class, and values[row, pair]. All in float64."""
        sums = self._expand(lefts, rights[pairs.places], pairs.weights, np.diff(pairs.edges), DOUBLE)
        values = sums.T + pairs.biases
        return elect(values, classes), values

    def solve(self, dual: Dual, tol: float, most_steps: int, options: Options, monitor: Monitor) -> Solution:
        sides = self.left, self.right
        serve = partial(
            solve_problems, sides=sides, tol=tol, most_steps=most_steps, options=options, monitor=monitor
        )
        problems = [Problem(self.host, dual.problem(p)) for p in range(len(dual))]
        solutions = ask((self.right, dual.rules, tol, most_steps), serve, problems)
        return Solution(*map(np.concatenate, zip(*solutions, strict=True)))
