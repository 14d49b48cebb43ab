"""`ClusterState`: a `State` on each worker, and the merge of what they report.

Most rounds are one call to each shard: the rows that moved go out, and its next violators come back.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.backends.dask.crew import Crew
from widemargin.backends.dask.partitions import stacked
from widemargin.backends.dask.shard import Offer, Problem, Report
from widemargin.problem.dual import Coefficients, Dual, Snapshot, Solution, beta_of
from widemargin.gram.linear import kernel_gram
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.kernels import Kernel
from widemargin.runtime.simd import aligned, whole_vectors
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options, Monitor
from widemargin.solvers.optimality import Variables, gap_and_goal
from widemargin.solvers.state import SHRINK_BELOW, block_memory, block_quotas
from widemargin.solvers.subproblem import Subproblem

MESSAGE_BYTES = 2**25  # Sources pass through the client in pieces of about this size.


@dataclass
class Block:
    offers: list[Offer]

    def __post_init__(self) -> None:
        self.names, self.multipliers, self.gradient = (
            np.concatenate([getattr(offer, name) for offer in self.offers])
            for name in ("names", "multipliers", "gradient")
        )
        self.X = stacked([offer.X for offer in self.offers])

    def __len__(self) -> int:
        return len(self.names)


@dataclass
class Site:
    """A crew that has its rows, labels and kernel."""

    crew: Crew
    X: Any  # The `Partitions`.
    origin: np.ndarray | None
    kernel: Kernel
    options: Options
    suits_float32: bool
    cost: float


class ClusterState:
    """`beta` has an entry for each of the caller's rows, and is kept up to date in place.

    `outline` is the problem with each class merged into one row: it knows the rules and the sums of α.
    """

    def __init__(
        self,
        site: Site,
        problem: Problem,
        outline: Dual,
        beta: np.ndarray,
        kept: np.ndarray | None,
        known: Snapshot | None,
    ) -> None:
        self.site, self.crew, self.options, self.rules, self.beta = (
            site,
            site.crew,
            site.options,
            outline.rules,
            beta,
        )
        is_single = site.suits_float32 and outline.side_sums().max() < 1e30
        self.dtype, self.memory = SINGLE if is_single else DOUBLE, np.empty(0)
        self.asleep = self.may_shrink = False
        self._pose(problem, outline, kept)
        self._start(known)

    def _pose(self, problem: Problem, outline: Dual, kept: np.ndarray | None) -> None:
        """Move `beta` to a feasible point. Each shard makes up its share of what the sums lack."""
        hands = self.crew.hands
        own = [(self.beta[hand.rows], None if kept is None else kept[hand.rows]) for hand in hands]
        answers = self.crew.ask(hands, "pose", problem, own=own)
        self.hands = [hand for hand, answer in zip(hands, answers, strict=True) if answer is not None]
        both = np.array([answer for answer in answers if answer is not None])
        sums, rooms = both[:, 0], both[:, 1]
        lacking = outline.feasible_sums(sums.sum(axis=0))[0] - sums.sum(axis=0)
        shares = np.where(lacking > 0, rooms, sums)
        sums += lacking * (shares / (shares.sum(axis=0) + 1e-300))
        supports = self._ask("balance", own=[(own,) for own in sums])
        self.beta[:] = 0
        for names, beta in supports:
            self.beta[names] = beta

    def _start(self, known: Snapshot | None) -> None:
        """Give every shard the sources, and what is known of its gradient."""
        betas, is_source = known.betas if known else [], self.beta != 0
        for support, _ in betas:
            is_source[support] = True
        sources, X = np.flatnonzero(is_source), self.site.X
        self.slots, self.source_count = np.full(len(self.beta), -1, np.int32), len(sources)
        self.slots[sources] = np.arange(len(sources))
        step = 1 + MESSAGE_BYTES * X.shape[0] // (1 + X.nbytes)
        for first in range(0, len(sources), step):
            rows = X[sources[first : first + step]]
            self._ask("learn", rows if self.site.origin is None else rows - self.site.origin)
        own = [(known and [vector[hand.rows] for vector in known[:3]],) for hand in self.hands]
        betas = [(self.slots[support], beta) for support, beta in betas]
        self._merge(self._ask("start", betas, self.beta[sources], self.dtype == SINGLE, own=own))

    def _ask(self, method: str, *common: Any, **options: Any) -> list[Any]:
        return self.crew.ask(self.hands, method, *common, **options)

    def _merge(self, reports: list[Report]) -> None:
        self.reports, own = reports, np.array([report.extremes for report in reports])
        self.extremes = np.column_stack([own[:, :, 0].max(axis=0), own[:, :, 1].min(axis=0)])
        self.offers: list[Offer] = []
        self.active, self.may_shrink = range(sum(report.active for report in reports)), False

    def gap_and_goal(self, tol: float) -> tuple[float, float]:
        """As for one variable, whose slopes are the extremes."""
        groups, length = self.rules.groups, whole_vectors(1, DOUBLE)
        vectors = aligned((1 + 2 * groups) * length, DOUBLE).reshape(-1, length)
        vectors[0], vectors[1:] = 0, self.extremes.T.reshape(-1, 1)
        ghost = Variables(np.zeros((1, 2, 3)), vectors[0], vectors[1 : 1 + groups], vectors[1 + groups :])
        return gap_and_goal(ghost, self.rules, tol)  # type: ignore[no-any-return]

    def noise(self) -> float:
        return float(max(self._ask("noise_at", self.extremes)))

    def resolution(self, of_typical_row: bool = False) -> float:
        parts = self._ask("resolution", of_typical_row)
        return math.hypot(*parts) if self.dtype == SINGLE else math.fsum(parts)

    def _quotas(self, kept: list[int]) -> list[tuple[int, int]]:
        """Each shard fills a share of the block, in proportion to its active variables."""
        active, total = len(self.active), sum(kept)
        fresh, keep = block_quotas(active, total, self.site.cost, self.dtype, self.options)
        return [
            (fresh and max(8, fresh * report.active // active), keep * own // max(1, total))
            for report, own in zip(self.reports, kept, strict=True)
        ]

    def _ask_for_offers(self) -> None:
        self.offers = self._ask("offer", self.extremes, own=self._quotas([own.kept for own in self.reports]))

    def _should_shrink(self) -> bool:
        return self.may_shrink and sum(own.staying for own in self.offers) < SHRINK_BELOW * len(self.active)

    def violators(self) -> Block:
        """The offers that came with the last reports will do, if each shard alone saw most of the gap."""
        self.crew.look_for_newcomers()
        own = np.array([report.extremes for report in self.reports])
        gaps, whole = own[:, :, 0] - own[:, :, 1], self.extremes[:, 0] - self.extremes[:, 1]
        if not self.offers or self._should_shrink() or (gaps < whole / 2).any():
            self._ask_for_offers()
        if self._should_shrink():
            self._merge(self._ask("sleep"))
            self._ask_for_offers()
            self.asleep = True
        return Block(self.offers)

    def subproblem(self, block: Block) -> Subproblem:
        gram = kernel_gram(self.site.kernel.terms(), block.X)
        self.memory = block_memory(self.memory, len(block), self.dtype, self.options)
        rows, threads = np.arange(len(block)), thread_count(self.options.n_jobs)
        return Subproblem(gram, rows, block.multipliers, block.gradient, self.rules, self.memory, threads)

    def apply(self, block: Block, solved: Subproblem) -> None:
        moved, steps = solved.moves()
        names, beta = block.names[moved], beta_of(solved.multipliers)[moved]
        new = names[self.slots[names] < 0]
        self.beta[names], self.slots[new] = beta, self.source_count + np.arange(len(new))
        self.source_count += len(new)
        cuts = np.cumsum([len(offer.names) for offer in block.offers[:-1]], dtype=np.intp)
        quotas = self._quotas([int(part.sum()) for part in np.split(solved.is_free(), cuts)])
        own = list(zip(np.split(solved.multipliers, cuts), quotas, strict=True))
        answers = self._ask("follow", block.X[moved], self.slots[names], steps, beta, own=own)
        self._merge([report for report, _ in answers])
        self.offers = [offer for _, offer in answers]

    def shrink(self) -> None:
        """The shards need the merged extremes for this, so it goes with the next call for violators."""
        self.may_shrink = self.options.shrinking and len(self.active) > 512

    def seconds_to_wake(self) -> float:
        """A shard counts only its own support vectors."""
        return len(self.reports) * max(report.seconds_to_wake for report in self.reports)

    def wake(self) -> None:
        if self.asleep:
            self._merge(self._ask("then_report", "wake"))
        self.asleep = self.may_shrink = False

    def verify(self, tol: float) -> None:
        counts, is_first = (1,), True
        while any(counts):
            reports, counts = zip(
                *self._ask("recompute", self.extremes, tol * is_first, is_first), strict=True
            )
            self._merge(list(reports))
            is_first = False

    def promote(self) -> None:
        self.dtype, self.asleep = DOUBLE, False
        self._merge(self._ask("then_report", "promote"))

    def patience(self) -> float:
        return math.inf  # Newton's method needs all the rows in one place.

    def finish(self, tol: float, most_steps: int, monitor: Monitor) -> int:
        raise AssertionError("A state of endless patience is never asked to finish.")

    def snapshot(self) -> Snapshot:
        """By the caller's rows. The gradients of workers that are lost are not known."""
        rows, hands = len(self.beta), [hand for hand in self.hands if not hand.is_lost]
        whole = Snapshot(np.zeros(rows), np.zeros(rows), np.full(rows, -1, np.int32), [])
        sources = np.flatnonzero(self.slots >= 0)
        sources = sources[np.argsort(self.slots[sources])]
        for hand in hands:  # One at a time, so that the client holds one copy.
            if answer := self.crew.ask([hand], "named_snapshot", not whole.betas, all_=False)[0]:
                names, part = answer
                whole.gradient[names], whole.doubt[names], whole.stamps[names] = part[:3]
                whole.betas.extend((sources[slots], beta) for slots, beta in part.betas)
        whole.betas.append((np.flatnonzero(self.beta), self.beta[self.beta != 0]))
        return whole

    def solution(self) -> Solution:
        """It has only the outcome. The nonzero β are left in `coefficients`."""
        self.wake()
        parts, free, coefficients = zip(*self._ask("conclude", self.extremes), strict=True)
        self.coefficients, own = Coefficients.joined(coefficients), np.concatenate(parts)
        outcomes = own[:1].copy()
        outcomes["objective"] = own["objective"].sum()
        for level, counts in ("plus_level", np.array(free)[:, 0]), ("minus_level", np.array(free)[:, -1]):
            if counts.any():
                outcomes[level] = own[level] @ counts / counts.sum()
        return Solution(np.empty((0, 2, 3)), np.empty(0), outcomes)
