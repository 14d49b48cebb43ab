"""How problems share their passes over the rows.

A solver is a generator. Where it needs ΦW or ΦᵀB, it yields that request, and is sent the answer.
"""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from widemargin.gram.factor import Factor


class Times(NamedTuple):
    W: np.ndarray
    where: np.ndarray


class TransposedTimes(NamedTuple):
    B: np.ndarray


Result = TypeVar("Result")
Solver = Generator[Times | TransposedTimes, np.ndarray, Result]


def in_lockstep(factor: Factor, solvers: list[Solver[None]]) -> None:
    """Run the solvers to their ends. One pass answers all those that wait for the same kind."""
    waiting = {solver: request for solver in solvers if (request := next(solver, None))}
    while waiting:
        for kind, method in (Times, factor.times), (TransposedTimes, factor.transposed_times):
            asking = {solver: request for solver, request in waiting.items() if type(request) is kind}
            if not asking:
                continue
            arguments = zip(*asking.values(), strict=True)
            stacked = method(*(np.concatenate(each) if len(each) > 1 else each[0] for each in arguments))
            answers = stacked.reshape(len(asking), -1, stacked.shape[1])
            for solver, answer in zip(asking, answers, strict=True):
                try:
                    waiting[solver] = solver.send(np.ascontiguousarray(answer))
                except StopIteration:
                    del waiting[solver]
