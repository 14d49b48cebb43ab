"""`Together`: all the workers solve one problem at a time, and go on when some leave or join."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.training.checkpoint import Listener
from widemargin.backends.dask.crew import Crew, CrewChanged
from widemargin.backends.dask.shard import Problem
from widemargin.backends.dask.state import ClusterState, Site
from widemargin.problem.dual import STOPPED_SHORT, Coefficients, Dual, Snapshot
from widemargin.kernels import Kernel
from widemargin.training.data import TrainingSet
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options, Monitor
from widemargin.solvers.smo import block_smo

MOST_LOSSES = 8  # In a row, with no round between them. Then it is the fit that kills the workers.


class Answer(NamedTuple):
    outcomes: np.ndarray
    coefficients: Coefficients  # By the caller's rows.
    snapshot: Snapshot | None


class Together:
    """Use it in a `with` statement. `data.X` is the `Partitions`."""

    def __init__(
        self, data: TrainingSet, kernel: Kernel, origin: np.ndarray | None, options: Options
    ) -> None:
        self.data, self.kernel, self.origin, self.options = data, kernel, origin, options
        self.crew: Crew | None = None
        self.site: Site | None = None

    def __enter__(self) -> "Together":
        return self

    def __exit__(self, *exception: object) -> None:
        self._dismiss()

    def _dismiss(self) -> None:
        if self.crew is not None:
            self.crew.dismiss()
        self.crew = self.site = None

    def _hire(self) -> Site:
        """Deal the rows to whoever is there now, with their labels and weights."""
        y, weights, n_jobs = self.data.row_labels, self.data.row_weights, self.options.n_jobs
        self.crew = crew = Crew(self.data.X)
        for hand, rows in zip(crew.hands, crew.ask(crew.hands, "row_numbers"), strict=True):
            hand.rows = rows
        crew.hands = [hand for hand in crew.hands if weights[hand.rows].any()]
        most = thread_count(n_jobs) if n_jobs and n_jobs > 0 else np.inf
        own = [(y[hand.rows], weights[hand.rows], min(hand.threads, most)) for hand in crew.hands]
        options = replace(self.options, random_state=None, checkpoint=None)
        suits, costs = zip(
            *crew.ask(crew.hands, "prepare", self.kernel, self.origin, options, own=own), strict=True
        )
        return Site(crew, self.data.X, self.origin, self.kernel, self.options, all(suits), max(costs))

    def _outline(self, problem: Problem, kept: np.ndarray | None) -> Dual:
        """The problem with each class merged into one row, which has the same sums of α."""
        weights = self.data.row_weights if kept is None else self.data.row_weights * kept
        totals = np.bincount(self.data.row_labels, weights) if problem.pair else weights.sum(keepdims=True)
        classes = np.arange(len(totals))
        return problem.formulation.dual(problem.examples(classes, classes, totals)[1])

    def solve(
        self,
        problem: Problem,
        beta: np.ndarray,
        monitor: Monitor,
        known: Snapshot | None = None,
        on_round: Callable[[ClusterState, bool], None] | None = None,
        kept: np.ndarray | None = None,
        looseness: float = 1.0,
        keeps_snapshot: bool = False,
    ) -> Answer:
        """Solve from `beta`, with the share `kept` of the weights. Both go by the caller's rows."""
        outline, steps, losses = self._outline(problem, kept), 0, 0
        tol = float(self.options.tol * outline.tolerance_scale * looseness)

        def report_state(state: ClusterState, so_far: int, is_last: bool = False) -> None:
            nonlocal steps, losses
            steps, losses = so_far, 0
            if on_round is not None:
                on_round(state, is_last)

        listener: Any = Listener(monitor, report_state)
        while losses < MOST_LOSSES:
            state = None
            try:
                self.site = self.site or self._hire()
                state = ClusterState(self.site, problem, outline, beta, kept, known)
                known, outcomes = None, block_smo(state, tol, self.options, listener, steps).outcomes
                snapshot = (
                    state.snapshot() if keeps_snapshot or outcomes["reason"][0] in STOPPED_SHORT else None
                )
                if any(hand.is_lost for hand in state.hands):
                    raise CrewChanged
                return Answer(outcomes, state.coefficients, snapshot)
            except CrewChanged:
                # Those who are left hand in their gradients, so only the lost rows' are computed again.
                known, losses = state.snapshot() if state else known, losses + 1
                self._dismiss()
        raise RuntimeError(
            f"Workers were lost {MOST_LOSSES} times before the fit could take another step. They may be "
            "running out of memory: see their logs, and add workers or memory."
        )
