"""What the user asks of a fit, the monitor that tells a running fit when to stop, and its progress bar."""

import math
import threading
from dataclasses import dataclass
from typing import Any

from widemargin.runtime.compiler import working_time
from widemargin.runtime.forks import no_fork


@dataclass(frozen=True)
class Options:
    tol: float = 1e-3
    cache_size: float = 200  # Megabytes of kernel values.
    shrinking: bool = True
    max_iter: int = -1  # Steps for each problem; negative for no limit.
    max_time: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    solver: str = "block"
    random_state: Any = None  # For the random starts of Platt's solver.
    checkpoint: Any = None  # The path of a file that keeps the fit's progress.

    @property
    def most_steps(self) -> int:
        return int(self.max_iter) if 0 <= self.max_iter < 2**62 else 2**62

    @property
    def has_limit(self) -> bool:
        return self.max_iter >= 0 or self.max_time is not None

    @property
    def cache_bytes(self) -> int:
        return int(min(float(self.cache_size), 2**30) * 2**20)


class ProgressBar:
    """The display that `verbose` asks for, in fits and searches alike. Threads may share it."""

    def __init__(self, total: int, unit: str, layout: str | None = None) -> None:
        with no_fork():
            from tqdm.auto import tqdm

        self.tqdm = tqdm(total=total, desc="widemargin", unit=unit, bar_format=layout)

    def add_work(self, amount: int) -> None:
        self.tqdm.total += amount

    def advance(self, amount: float, note: str = "") -> None:
        with self.tqdm.get_lock():
            self.tqdm.set_postfix_str(note, refresh=False)
            self.tqdm.update(min(amount, self.tqdm.total - self.tqdm.n))

    def advance_to(self, done: float, note: str) -> None:
        self.advance(max(0.0, done - self.tqdm.n), note)

    def close(self) -> None:
        self.tqdm.close()


class Monitor:
    """The clock and the progress bar of one fit, shared by its threads. Use it in a `with` statement."""

    def __init__(self, options: Options, problems: int = 1) -> None:
        self.deadline = math.inf if options.max_time is None else working_time() + options.max_time
        self.end = self.deadline  # Of the whole fit. `share_time` sets earlier deadlines along the way.
        self.reserve = 0.0  # Seconds held back for each problem that is still to be solved.
        self.problems = problems
        self.is_abandoned = False
        self.first_gap = 0.0
        self.lock = threading.Lock()
        layout = "{l_bar}{bar}| [{elapsed}{postfix}]" if problems == 1 else None
        self.bar = ProgressBar(problems, "problem", layout) if options.verbose else None

    def share_time(self, seconds: float | None) -> None:
        """Hold up to half of the time back for later problems, or the last class pairs would get none."""
        self.reserve = 0.0 if seconds is None or seconds == math.inf else seconds / 2 / self.problems
        self.deadline -= self.reserve * (self.problems - 1)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_abandoned = True
        if self.bar is not None:
            self.bar.close()

    def is_late(self, seconds_to_finish: float = 0.0) -> bool:
        if self.is_abandoned:
            raise KeyboardInterrupt  # Ctrl-C reached the calling thread; the other threads end here.
        return working_time() + seconds_to_finish >= self.deadline

    def report_gap(self, gap: float, tol: float, name: str = "KKT gap") -> None:
        """A single problem's progress: how many of the digits between its first gap and `tol` are gained."""
        if self.bar is not None and self.problems == 1 and tol < gap < math.inf:
            self.first_gap = max(self.first_gap, gap)
            done = math.log(self.first_gap / gap) / math.log(self.first_gap / tol)
            self.bar.advance_to(done, f"{name} {gap:.1e}")

    def report_solved(self, problems: int) -> None:
        with self.lock:
            if self.reserve:
                self.deadline = min(self.end, self.deadline + problems * self.reserve)
            if self.bar is not None:
                self.bar.advance(problems)
