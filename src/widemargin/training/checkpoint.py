"""A file that keeps a fit's progress: the problems that are solved, and a snapshot of those under way.

It is an .npz archive of plain arrays and one JSON text. Variables go by the caller's row numbers, so a fit
that began on a cluster can go on in one process, and the other way round.
"""

import hashlib
import json
import os
import re
import threading
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from widemargin.problem.dual import OUTCOME, Coefficients, Dual, Reason, Snapshot
from widemargin.gram.matrix import Gram
from widemargin.kernels import Kernel
from widemargin.runtime.arrays import check_members, read_array
from widemargin.runtime.atomic import atomic_open
from widemargin.solvers.control import Options, Monitor

FORMAT = "widemargin checkpoint 1"
LEAST_INTERVAL = 1.0  # Seconds between two writes.
WRITING_SHARE = 0.02  # Of the fit's time.
NEVER_SOLVED = len(Reason)
NOTHING = Coefficients(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0), np.empty(0))


def digest(*arrays: np.ndarray) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _in_words(thing: object) -> str:
    """Its repr, less addresses, and less the digits of gamma="scale" that depend on the order of a sum."""
    with np.printoptions(legacy="1.25"):  # NumPy's scalars then print as plain numbers.
        text = re.sub(r" at 0x\w+", "", repr(thing))
    return re.sub(r"(?<![\w.])\d+(\.\d*)?(e[-+]?\d+)?", lambda number: f"{float(number[0]):.10g}", text)


def identity(formulation: object, kernel: Any, data: Any, class_weights: np.ndarray | None) -> dict[str, str]:
    """All that decides the optimum, under the names by which a refusal calls it. `data` is a TrainingSet."""
    hashes = () if data.survey is None else (data.survey.hashes,)
    return {
        "rows": digest(*hashes),
        "labels or weights": digest(data.row_labels.astype(float), data.row_weights),
        "class weights": _in_words(None if class_weights is None else class_weights.tolist()),
        "parameters": _in_words(formulation),
        "kernel": _in_words(kernel),
    }


def _vectors(archive: zipfile.ZipFile, names: Sequence[str], kinds: str) -> list[np.ndarray]:
    return [read_array(archive, f"{name}.npy", kind).ravel() for name, kind in zip(names, kinds, strict=True)]


def _is_within(numbers: np.ndarray, start: int, stop: int) -> bool:
    return bool(((numbers >= start) & (numbers < stop)).all())


class Checkpoint:
    """Shared by the threads of one fit. Leaving its `with` block writes whatever is new."""

    def __init__(self, options: Options, identity: dict[str, str], problems: int, rows: int) -> None:
        if options.solver == "platt":
            raise ValueError('checkpoint needs solver="block": Platt\'s solver always starts from zero.')
        self.path, self.tol = os.fspath(options.checkpoint), float(options.tol)
        self.header = {"format": FORMAT, "tol": self.tol, "identity": identity}
        self.outcomes = np.zeros(problems, OUTCOME)
        self.outcomes["reason"] = NEVER_SOLVED
        self.old, self.is_old = (
            NOTHING,
            np.ones(problems, bool),
        )  # What the file held, and where it still holds.
        self.new: list[Coefficients] = []
        self.snapshots: dict[int, Snapshot] = {}
        self.lock, self.has_news, self.due = threading.RLock(), False, time.monotonic() + LEAST_INTERVAL
        if os.path.exists(self.path) and os.path.getsize(self.path):
            self._read(identity, rows)
        else:
            self._write(time.monotonic())  # A path that cannot be written fails now, not in an hour.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.has_news:
            self._write(time.monotonic())

    def _read(self, identity: dict[str, str], rows: int) -> None:
        advice = "It is left as it is: delete it to start afresh, or choose another path."
        try:
            with zipfile.ZipFile(self.path) as archive:
                check_members(archive, os.path.getsize(self.path))
                header = json.loads(read_array(archive, "header.npy", "u").tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                differences = {name: header["identity"][name] for name in identity}
                differences = {name: then for name, then in differences.items() if then != identity[name]}
                if not differences:
                    self._take_over(archive, header, rows)
        except (ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            raise ValueError(f"{self.path} is not a checkpoint, or is damaged ({error}). {advice}") from None
        for name, then in differences.items():
            detail = (
                f": {then}, not {identity[name]}" if name in ("class weights", "parameters", "kernel") else ""
            )
            what = "another kernel" if name == "kernel" else f"other {name}"
            raise ValueError(f"The checkpoint {self.path} was made with {what}{detail}. {advice}")

    def _take_over(self, archive: zipfile.ZipFile, header: dict[str, Any], rows: int) -> None:
        problems = len(self.outcomes)
        outcomes = read_array(archive, "outcomes.npy", "V")
        self.outcomes["top"] = outcomes["plus_level"]  # The earliest files do not have it.
        for name in outcomes.dtype.names or ():
            self.outcomes[name] = outcomes[name]
        self.old = old = Coefficients(*_vectors(archive, Coefficients._fields, "iiff"))
        fits = len(set(map(len, old))) == 1 and np.isfinite(old.beta).all()
        if not (fits and _is_within(old.problem, 0, problems) and _is_within(old.member, 0, rows)):
            raise ValueError("its coefficients do not fit the rows")
        if header["tol"] > self.tol:  # What was solved more loosely is now only a start.
            self.outcomes["reason"] = NEVER_SOLVED
        for p in dict.fromkeys(header["under way"]):
            names = [f"{p}.{k}" for k in range(6)]
            gradient, doubt, stamps, edges, support, beta = _vectors(archive, names, "ffiiif")
            fits = len(gradient) == len(doubt) == len(stamps) == rows and len(support) == len(beta)
            fits = fits and p in range(problems) and 2 <= len(edges) <= rows + 2
            if not (fits and _is_within(support, 0, rows) and _is_within(stamps, -1, len(edges) - 1)):
                raise ValueError("its arrays do not fit the rows")
            betas = [(support[first:last], beta[first:last]) for first, last in pairwise(edges)]
            self.snapshots[p] = Snapshot(gradient, doubt, stamps, betas)

    def _write(self, began: float) -> None:
        with self.lock:
            header = json.dumps(self.header | {"under way": list(self.snapshots)}).encode()
            arrays: dict[str, Any] = {"header": np.frombuffer(header, np.uint8), "outcomes": self.outcomes}
            arrays |= Coefficients.joined(
                [self.old.taken(self.is_old[self.old.problem]), *self.new]
            )._asdict()
            for p, (*vectors, betas) in self.snapshots.items():
                edges = np.cumsum([0, *(len(beta) for _, beta in betas)])
                parts = *vectors, edges, *map(np.concatenate, zip(*betas, strict=True))
                arrays |= {f"{p}.{k}": part for k, part in enumerate(parts)}
            with atomic_open(self.path) as file:
                np.savez(file, **arrays)
            now = time.monotonic()
            self.has_news, self.due = False, now + max(LEAST_INTERVAL, (now - began) / WRITING_SHARE)

    def start(self, some: slice) -> Coefficients:
        """The latest β of these problems, by the caller's rows."""
        with self.lock:
            under_way = {p: own.betas[-1] for p, own in self.snapshots.items() if some.start <= p < some.stop}
        old = self.old.taken((self.old.problem >= some.start) & (self.old.problem < some.stop))
        latest = [Coefficients(np.full(len(b), p), s, b, np.nan * b) for p, (s, b) in under_way.items()]
        return Coefficients.joined([old.taken(~np.isin(old.problem, list(under_way))), *latest])

    def solved(self, some: slice) -> tuple[np.ndarray, Coefficients] | None:
        """The outcomes and coefficients of these problems, if all of them are at their optimum."""
        is_solved = (self.outcomes["reason"][some] == Reason.OPTIMAL).all()
        return (self.outcomes[some].copy(), self.start(some)) if is_solved else None

    def record(self, some: slice, outcomes: np.ndarray, coefficients: Coefficients) -> None:
        """These problems have ended, at their optimum or at a limit."""
        with self.lock:
            self.outcomes[some], self.is_old[some], self.has_news = outcomes, False, True
            self.new.append(coefficients)
            if len(outcomes) > 1 or outcomes["reason"][0] not in (Reason.MAX_ITER, Reason.MAX_TIME):
                self.snapshots = {
                    p: own for p, own in self.snapshots.items() if not some.start <= p < some.stop
                }
            if time.monotonic() >= self.due:
                self._write(time.monotonic())

    def offer(self, p: int, snapshot: Callable[[], Snapshot], is_last: bool) -> None:
        """Problem p is between two rounds. If it is time, keep its snapshot."""
        if (began := time.monotonic()) >= self.due or is_last:
            with self.lock:
                self.snapshots[p], self.outcomes["reason"][p] = snapshot(), NEVER_SOLVED
                self._write(began)


class Listener:
    """A monitor that also passes on each report of a state."""

    def __init__(self, monitor: Monitor, report_state: Callable[..., None]) -> None:
        self.monitor, self.report_state = monitor, report_state

    def __getattr__(self, name: str) -> Any:
        return getattr(self.monitor, name)


class LocalCheckpoint(Checkpoint):
    """The checkpoint of a fit in this process, whose variables go by the numbers of distinct rows."""

    def __init__(
        self,
        formulation: object,
        kernel: Any,
        gram: Gram,
        data: Any,
        options: Options,
        class_weights: np.ndarray | None,
        problems: int,
    ) -> None:
        self.rows, self.members = data.copies.earliest(), data.copies.groups(len(data.row_weights))
        own = identity(formulation, kernel, data, class_weights)
        if not isinstance(kernel, Kernel) or "Weighted" in own["kernel"]:
            # A function's name does not say what it computes, nor does a hash say what a text holds.
            some = self.rows[:: 1 + len(self.rows) // 8]
            values = gram.matvec(self.rows, some, np.cos(np.arange(len(some))))
            own["kernel"] += f" with values that sum to {abs(values) @ (2 + np.sin(self.rows)):.9g}"
        super().__init__(options, own, problems, len(self.members))

    def start(self, some: slice) -> Coefficients:
        by_row = super().start(some)
        return by_row._replace(member=self.members[by_row.member])

    def record(self, some: slice, outcomes: np.ndarray, coefficients: Coefficients) -> None:
        super().record(some, outcomes, coefficients._replace(member=self.rows[coefficients.member]))

    def resumed(self, some: slice, members: np.ndarray, dual: Dual, monitor: Monitor) -> tuple[Dual, Any]:
        """The dual, from where it was left, and a monitor that keeps its progress."""
        if len((start := self.start(some)).beta):
            dual = dual.started_from(start.spread(some, members, dual.edges))
        if len(dual) > 1:
            return dual, monitor
        rows, variables = self.rows[members], np.full(len(self.members), -1)
        variables[rows] = np.arange(len(rows))
        if (known := self.snapshots.get(some.start)) is not None:
            dual = replace(dual, known=known.renumbered(rows, variables))

        def report_state(state: Any, steps: int, is_last: bool = False) -> None:
            if hasattr(state, "snapshot"):
                self.offer(some.start, lambda: state.snapshot().renumbered(variables, rows), is_last)

        return dual, Listener(monitor, report_state)
