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
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.kernels import Kernel
from widemargin.model.expansion import AnyKernel
from widemargin.problem.dual import OUTCOME, Coefficients, Dual, Reason, Snapshot
from widemargin.problem.formulations import Formulation
from widemargin.runtime.arrays import check_members, read_array
from widemargin.runtime.atomic import atomic_open
from widemargin.solvers.control import Options
from widemargin.solvers.smo.loop import OnRound
from widemargin.solvers.smo.state import State
from widemargin.training.problems import Problems
from widemargin.training.solved import Solved

FORMAT = "widemargin checkpoint 1"
LEAST_INTERVAL = 1.0  # Seconds between two writes.
WRITING_SHARE = 0.02  # Of the fit's time.
VALUES = " with values that sum to "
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


def _identity(formulation: Formulation, kernel: AnyKernel, gram: Gram, problems: Problems) -> dict[str, str]:
    """All that decides the optimum, under the names by which a refusal calls it."""
    data = problems.data
    class_weights = problems.class_weights
    hashes = () if data.statistics is None else (data.statistics.hashes,)
    kernel_words = _in_words(kernel)
    if not isinstance(kernel, Kernel) or "Weighted" in kernel_words:
        # A function's name does not say what it computes, nor does a hash say what a text holds.
        rows = data.duplicates.earliest()
        some = rows[:: 1 + len(rows) // 8]
        values = gram.times(rows, some, np.cos(np.arange(len(some))))
        kernel_words += f"{VALUES}{abs(values) @ (2 + np.sin(rows)):.9g}"
    return {
        "rows": digest(*hashes),
        "labels or weights": digest(data.row_labels.astype(float), data.row_weights),
        "class weights": _in_words(None if class_weights is None else class_weights.tolist()),
        "parameters": _in_words(formulation),
        "kernel": kernel_words,
    }


def _differs(then: str, now: str) -> bool:
    """Files of 0.1 have other names for three formulations, and no kernel values if a cluster wrote them."""
    for old, new in ("EpsilonTube", "EpsilonSVR"), ("NuTube", "NuSVR"), ("NuMargin", "NuSVC"):
        then = then.replace(old, new)
    return then not in (now, now.partition(VALUES)[0])


def _vectors(archive: zipfile.ZipFile, names: Sequence[str], kinds: str) -> list[np.ndarray]:
    return [read_array(archive, f"{name}.npy", kind).ravel() for name, kind in zip(names, kinds, strict=True)]


def _is_within(numbers: np.ndarray, start: int, stop: int) -> bool:
    return bool(((numbers >= start) & (numbers < stop)).all())


class Checkpoint:
    """Shared by the threads of one fit. Leaving its `with` block writes whatever is new."""

    def __init__(
        self, formulation: Formulation, kernel: AnyKernel, gram: Gram, problems: Problems, options: Options
    ) -> None:
        if options.solver == "platt":
            raise ValueError('checkpoint needs solver="block": Platt\'s solver always starts from zero.')
        identity = _identity(formulation, kernel, gram, problems)
        self.rows = problems.data.duplicates.earliest()  # The caller's row for each distinct one.
        self.members = problems.data.duplicates.groups(len(problems.data.row_weights))  # The other way round.
        self.path = os.fspath(options.checkpoint)
        self.tol = float(options.tol)
        self.header = {"format": FORMAT, "tol": self.tol, "identity": identity}
        self.outcomes = np.zeros(len(problems.sizes), OUTCOME)
        self.outcomes["reason"] = NEVER_SOLVED
        self.old = NOTHING  # What the file held.
        self.is_old = np.ones(len(problems.sizes), bool)  # For which problems that still holds.
        self.new: list[Coefficients] = []
        self.snapshots: dict[int, Snapshot] = {}
        self.lock = threading.RLock()
        self.has_news = False
        self.due = time.monotonic() + LEAST_INTERVAL
        if os.path.exists(self.path) and os.path.getsize(self.path):
            self._read(identity, len(self.members))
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
                saved = header["identity"]
                differences = [name for name in identity if _differs(saved[name], identity[name])]
                if not differences:
                    self._take_over(archive, header, rows)
        except (ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            raise ValueError(f"{self.path} is not a checkpoint, or is damaged ({error}). {advice}") from None
        for name in differences:
            is_in_words = name in ("class weights", "parameters", "kernel")
            detail = f": {saved[name]}, not {identity[name]}" if is_in_words else ""
            what = "another kernel" if name == "kernel" else f"other {name}"
            raise ValueError(f"The checkpoint {self.path} was made with {what}{detail}. {advice}")

    def _take_over(self, archive: zipfile.ZipFile, header: dict[str, Any], rows: int) -> None:
        problems = len(self.outcomes)
        outcomes = read_array(archive, "outcomes.npy", "V")
        for name in outcomes.dtype.names or ():  # Files of 0.1 call a bias a level, and have no m.
            self.outcomes[name.replace("level", "bias")] = outcomes[name]
        if "m" not in (outcomes.dtype.names or ()):
            self.outcomes["m"] = self.outcomes["plus_bias"]
        self.old = old = Coefficients(*_vectors(archive, Coefficients._fields, "iiff"))
        fits = len(set(map(len, old))) == 1 and np.isfinite(old.beta).all()
        if not (fits and _is_within(old.problem, 0, problems) and _is_within(old.member, 0, rows)):
            raise ValueError("its coefficients do not fit the rows")
        if header["tol"] > self.tol:  # What was solved more loosely is now only a start.
            self.outcomes["reason"] = NEVER_SOLVED
        for p in dict.fromkeys(header["under way"]):
            names = [f"{p}.{k}" for k in range(6)]
            residual, error_bound, as_of, offsets, support, beta = _vectors(archive, names, "ffiiif")
            fits = len(residual) == len(error_bound) == len(as_of) == rows and len(support) == len(beta)
            fits = fits and p in range(problems) and 2 <= len(offsets) <= rows + 2
            if not (fits and _is_within(support, 0, rows) and _is_within(as_of, -1, len(offsets) - 1)):
                raise ValueError("its arrays do not fit the rows")
            betas = [(support[first:last], beta[first:last]) for first, last in pairwise(offsets)]
            self.snapshots[p] = Snapshot(residual, error_bound, as_of, betas)

    def _write(self, began: float) -> None:
        with self.lock:
            header = json.dumps(self.header | {"under way": list(self.snapshots)}).encode()
            arrays: dict[str, Any] = {"header": np.frombuffer(header, np.uint8), "outcomes": self.outcomes}
            still_old = self.old.taken(self.is_old[self.old.problem])
            arrays |= Coefficients.joined([still_old, *self.new])._asdict()
            for p, (*vectors, betas) in self.snapshots.items():
                offsets = np.cumsum([0, *(len(beta) for _, beta in betas)])
                parts = *vectors, offsets, *map(np.concatenate, zip(*betas, strict=True))
                arrays |= {f"{p}.{k}": part for k, part in enumerate(parts)}
            with atomic_open(self.path) as file:
                np.savez(file, **arrays)
            now = time.monotonic()
            self.has_news = False
            self.due = now + max(LEAST_INTERVAL, (now - began) / WRITING_SHARE)

    def _latest(self, batch: slice) -> Coefficients:
        """The latest β of these problems."""
        with self.lock:
            under_way = {
                p: own.betas[-1] for p, own in self.snapshots.items() if batch.start <= p < batch.stop
            }
        old = self.old.taken((self.old.problem >= batch.start) & (self.old.problem < batch.stop))
        latest = [Coefficients(np.full(len(b), p), s, b, np.nan * b) for p, (s, b) in under_way.items()]
        by_row = Coefficients.joined([old.taken(~np.isin(old.problem, list(under_way))), *latest])
        by_row = by_row.taken(np.argsort(by_row.problem, kind="stable"))
        return by_row._replace(member=self.members[by_row.member])

    def solved(self, batch: slice) -> Solved | None:
        """These problems' solutions, if all of them are at their optimum."""
        is_solved = (self.outcomes["reason"][batch] == Reason.OPTIMAL).all()
        return Solved(self.outcomes[batch].copy(), self._latest(batch)) if is_solved else None

    def start(self, batch: slice) -> Coefficients | None:
        latest = self._latest(batch)
        return latest if len(latest.beta) else None

    def resumed(self, batch: slice, members: np.ndarray, dual: Dual) -> tuple[Dual, OnRound | None]:
        """For a single problem: its dual with the residuals that were saved, and what goes on saving them."""
        if len(dual) > 1:
            return dual, None
        rows = self.rows[members]
        variables = np.full(len(self.members), -1)
        variables[rows] = np.arange(len(rows))
        if (known := self.snapshots.get(batch.start)) is not None:
            dual = replace(dual, snapshot=known.renumbered(rows, variables))

        def on_round(state: State, is_last: bool) -> None:
            if (began := time.monotonic()) >= self.due or is_last:
                with self.lock:
                    self.snapshots[batch.start] = state.snapshot().renumbered(variables, rows)
                    self.outcomes["reason"][batch.start] = NEVER_SOLVED
                    self._write(began)

        return dual, on_round

    def record(self, batch: slice, solved: Solved) -> None:
        """These problems have ended, at their optimum or at a limit."""
        outcomes = solved.outcomes
        coefficients = solved.latest or solved.coefficients
        with self.lock:
            self.outcomes[batch] = outcomes
            self.is_old[batch] = False
            self.has_news = True
            self.new.append(coefficients._replace(member=self.rows[coefficients.member]))
            if len(outcomes) > 1 or outcomes["reason"][0] not in (Reason.MAX_ITER, Reason.MAX_TIME):
                self.snapshots = {
                    p: own for p, own in self.snapshots.items() if not batch.start <= p < batch.stop
                }
            if time.monotonic() >= self.due:
                self._write(time.monotonic())
