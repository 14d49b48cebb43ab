"""A worker's side of a distributed fit: its share of the rows, and a `State` over them."""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.training.assembly import nonzero_coefficients
from widemargin.backends.dask.partitions import stacked
from widemargin.problem.dual import ALPHA, COST, ROOM, Coefficients, Dual, Snapshot, beta_of, meet_sums
from widemargin.problem.formulations import Examples, Formulation
from widemargin.gram.matrix import Gram
from widemargin.gram.tiled import Side
from widemargin.kernels import Kernel
from widemargin.training.data import TrainingSet
from widemargin.solvers.control import Options
from widemargin.solvers.optimality import Variables, extremes, set_offsets
from widemargin.solvers.state import State


class Problem(NamedTuple):
    """One problem, in terms that any share of the rows can apply to itself."""

    formulation: Formulation
    pair: tuple[int, int] | None = None  # The classes, in classification.
    factors: tuple[float, float] = (1.0, 1.0)  # Their class weights.
    level: float = 0.0  # The targets' `far_level`, in regression.

    def examples(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Examples]:
        """Which of these rows take part, and how."""
        if self.pair is None:
            return np.arange(len(y)), Examples(rows, y - self.level, weights, np.array([0, len(y)]))
        members = np.flatnonzero(np.isin(y, self.pair))
        is_first = y[members] == self.pair[0]
        weights = weights[members] * np.where(is_first, *self.factors)
        return members, Examples(rows[members], 2.0 * is_first - 1, weights, np.array([0, len(members)]))


class Report(NamedTuple):
    extremes: np.ndarray  # [group, (highest rising slope, lowest falling slope)]
    active: int
    kept: int
    seconds_to_wake: float


class Offer(NamedTuple):
    """A shard's part of a block."""

    names: np.ndarray  # The caller's row numbers.
    X: Any
    multipliers: np.ndarray
    gradient: np.ndarray
    staying: int  # How many would stay active after shrinking.


def shifted(data: TrainingSet, origin: np.ndarray | None) -> TrainingSet:
    if origin is not None:
        data = copy(data)
        data.X = data.X - origin
    return data


def towards(gram: Any, X: Any) -> Gram:
    """K(the gram's own rows, X)."""
    other = copy(gram)
    other.right = Side(gram.layout.rows(X), gram.layout)
    return other  # type: ignore[no-any-return]


class Shard:
    """Some of the rows. A distinct row goes by the caller's number for its earliest copy: its *name*."""

    def __init__(self, pieces: list[tuple[Any, np.ndarray]]) -> None:
        parts, numbers = zip(*pieces, strict=True)
        self.X, self.numbers = stacked(list(parts)), np.concatenate(numbers)

    def row_numbers(self) -> np.ndarray:
        return self.numbers

    def prepare(
        self, y: np.ndarray, weights: np.ndarray, threads: int, kernel: Kernel, origin: Any, options: Options
    ) -> tuple[bool, float]:
        """Returns whether the rows suit float32, and the cost of a kernel value."""
        self.data = shifted(TrainingSet(self.X, y, weights, threads=threads), origin)
        self.gram, self.options, self.threads = self.data.gram(kernel, options), options, threads
        return self.gram.suits_float32, self.gram.cost

    def pose(self, beta: np.ndarray, kept: np.ndarray | None, problem: Problem) -> np.ndarray | None:
        """Set up its part of a problem, near `beta`. Returns each side's Σα and room, if it has a part."""
        data = self.data
        self.sources: list[Any] = []
        weights = data.weights if kept is None else data.weights * kept[data.copies.earliest()]
        members, examples = problem.examples(data.rows, data.y, weights)
        if not len(members):
            return None
        self.places = data.copies.earliest()[members]
        self.dual = problem.formulation.dual(examples).clipped_to(data.copies.totals(beta)[members])
        alpha, room, cost = (self.dual.multipliers[:, :, k] for k in (ALPHA, ROOM, COST))
        return np.array([alpha.sum(axis=0), np.where(room < np.inf, room, cost).sum(axis=0)])

    def balance(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each side this Σα. Returns the support's names and β."""
        meet_sums(self.dual.multipliers, self.dual.edges, sums[None])
        beta = beta_of(self.dual.multipliers)
        return self.numbers[self.places[beta != 0]], beta[beta != 0]

    def learn(self, X: Any) -> None:
        """Take in more sources."""
        self.sources.append(X)

    def start(self, known: Any, betas: list[Any], beta: np.ndarray, suits_float32: bool) -> Report:
        """`known` has a snapshot's vectors for its own rows; `betas` and `beta` are the sources'."""
        snapshot = known and Snapshot(*(vector[self.places] for vector in known), betas)  # type: ignore[call-arg, misc]
        self.gram.suits_float32 = suits_float32
        self.state = ShardState(self, replace(self.dual, known=snapshot), beta)
        return self.state.report()


class ShardState(State):
    """The state of a shard's variables.

    Their gradient depends on every row that has moved, on any worker: the *sources*, which each shard
    keeps. The other shards' variables are stood in for by a ghost, whose slopes are the whole problem's
    extremes. With it in place, `State` selects, shrinks and verifies as if it held all the rows.
    """

    SPARE = 1

    def __init__(self, shard: Shard, dual: Dual, beta: np.ndarray) -> None:
        self.X, self.names = shard.data.X, shard.numbers[shard.places]
        self.sources, self.beta, self.to_sources = shard.sources, beta, (shard.gram, np.arange(0))
        super().__init__(shard.gram, dual, shard.options, shard.threads)

    def _beta(self) -> np.ndarray:
        return self.beta

    def _sources(self) -> tuple[Gram, np.ndarray]:
        if len(self.to_sources[1]) < len(self.beta):
            self.sources[:] = [stacked(self.sources)]
            self.to_sources = towards(self.gram, self.sources[0]), np.arange(len(self.beta))
        return self.to_sources

    def _set_ghost(self, whole: Any) -> None:
        self.variables.up[:, -1], self.variables.down[:, -1] = np.transpose(whole)

    def report(self) -> Report:
        self._set_ghost([(-np.inf, np.inf)])
        _, gradient, up, down = self.variables
        own = np.array([extremes(gradient, *offsets) for offsets in zip(up, down, strict=True)])
        return Report(own, len(self.active), len(self.kept), self.seconds_to_wake())

    def offer(self, fresh: int, keep: int, whole: np.ndarray) -> Offer:
        self._set_ghost(whole)
        self.block = self._draw(fresh, keep)
        members = self.active[self.block]
        staying = np.count_nonzero(self._near_extremes(0.0))
        gradient = self.variables.gradient[self.block]
        return Offer(
            self.names[members],
            self.X[self.rows[self.block]],
            self.multipliers[members],
            gradient,
            int(staying),
        )

    def follow(
        self,
        multipliers: np.ndarray,
        quotas: tuple[int, int],
        X: Any,
        slots: np.ndarray,
        steps: np.ndarray,
        beta: np.ndarray,
    ) -> tuple[Report, Offer]:
        """Take over its part of a solved block, in which the sources `slots`, with rows X, have moved."""
        members, (_, gradient, up, down) = self.active[self.block], self.variables
        self.support += int(
            np.count_nonzero(beta_of(multipliers)) - np.count_nonzero(beta_of(self.multipliers[members]))
        )
        self.multipliers[members] = multipliers
        rising, falling = np.empty((2, len(up), len(members)))
        set_offsets(Variables(self.multipliers, gradient, rising, falling), self.rules, members)
        up[:, self.block], down[:, self.block] = rising, falling
        self.kept = self.block[(rising == falling).any(axis=0)]
        if len(new := np.flatnonzero(slots >= len(self.beta))):
            self.sources.append(X[new])
            self.beta, self.extent = np.pad(self.beta, (0, len(new))), np.pad(self.extent, (0, len(new)))
        self.beta[slots] = beta
        if len(steps):
            # The block's gradient is updated here too, so that a kernel value always has the same error.
            gram = towards(self.gram, X)
            gradient[: len(self.rows)] -= self._matvec(
                gram, self.rows, np.arange(len(steps)), steps, self.dtype
            )
            self.travel += float(abs(steps) @ gram.sizes())
        report = self.report()
        return report, self.offer(*quotas, report.extremes)

    def sleep(self) -> Report:
        self._keep_awake(self._near_extremes(0.0))
        return self.report()

    def then_report(self, method: str) -> Report:
        getattr(self, method)()
        return self.report()

    def recompute(self, whole: np.ndarray, margin: float, is_first: bool) -> tuple[Report, int]:
        if is_first:
            self.is_exact = np.zeros(len(self.everyone), bool)
        self._set_ghost(whole)
        count = self._recompute(margin, self.is_exact)
        return self.report(), count

    def noise_at(self, whole: np.ndarray) -> float:
        self._set_ghost(whole)
        return self.noise()

    def named_snapshot(self, with_betas: bool) -> tuple[np.ndarray, Snapshot]:
        snapshot = self.snapshot()
        return self.names, snapshot if with_betas else snapshot._replace(betas=[])

    def conclude(self, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray, Coefficients]:
        """Its outcome, how many free variables each group's level rests on, and its coefficients by name."""
        self._set_ghost(whole)
        solution, (_, _, up, down) = self.solution(), self.variables
        coefficients = nonzero_coefficients(slice(0, 1), self.names, self.dual, beta_of(solution.multipliers))
        return solution.outcomes, (up == down)[:, :-1].sum(axis=1), coefficients
