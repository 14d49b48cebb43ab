"""What block SMO asks of a state, whether that lives in this process, on a card or on a cluster."""

from collections.abc import Sized
from typing import Any, Protocol

import numpy as np

from widemargin.dual import Rules, Solution
from widemargin.solvers.control import Watch


class AnyState(Protocol):
    """`state.State` is the plainest, and says what each method does. A block is anything with a length."""

    rules: Rules
    dtype: np.dtype  # Of kernel values.

    @property
    def active(self) -> Sized: ...

    @property
    def asleep(self) -> object:
        """True if any variable is shrunk."""

    def gap_and_goal(self, tol: float) -> tuple[float, float]: ...

    def resolution(self, of_typical_row: bool = False) -> float: ...

    def noise(self) -> float: ...

    def violators(self) -> Any: ...

    def subproblem(self, block: Any) -> Any:
        """Something with the `solve` and `steps` of a `Subproblem`."""

    def apply(self, block: Any, solved: Any) -> None: ...

    def shrink(self) -> None: ...

    def seconds_to_wake(self) -> float: ...

    def wake(self) -> None: ...

    def verify(self, tol: float) -> None: ...

    def promote(self) -> None: ...

    def patience(self) -> float: ...

    def finish(self, tol: float, most_steps: int, watch: Watch) -> int: ...

    def solution(self) -> Solution: ...
