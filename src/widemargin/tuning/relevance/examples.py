"""The rows and targets that a kernel is learnt from."""

from typing import NamedTuple

import numpy as np

MOST_ROWS = 20_000
FEW_OF_A_CLASS = 100  # Other classes are not thinned to suit a smaller one.
NEIGHBOURS = 16
LOCAL_SHARE = 0.6
LEAST_SKEW = 1.0  # Evening it further would neglect the large values, whose errors count most.
SHIFTS = np.geomspace(100, 0.3, 30)  # In standard deviations. The last gives nearly the logarithm.


class Examples(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # Values, or class numbers from 0.
    weights: np.ndarray
    is_classification: bool


def unskewed(y: np.ndarray) -> np.ndarray:
    """log(y + shift), standardised, with the largest shift that evens it. Else a few rows would decide."""

    def standardised(values: np.ndarray) -> np.ndarray:
        return (values - values.mean()) / (values.std() or 1)

    def skew(values: np.ndarray) -> float:
        return float(np.mean(values * values * values))

    y = standardised(y / (abs(y).max() or 1))
    sign = -1 if skew(y) < 0 else 1
    distances = sign * y - np.min(sign * y)
    for shift in SHIFTS:
        if skew(evened := standardised(np.log(distances + shift))) < LEAST_SKEW:
            break
    return sign * evened


def outputs(y: np.ndarray, is_classification: bool, most: int) -> np.ndarray:
    """[row, output]: the `unskewed` target, or a 0/1 mark for each of the `most` commonest classes."""
    if not is_classification:
        return unskewed(y)[:, None]
    classes, counts = np.unique(y, return_counts=True)
    chosen = classes[-1:] if len(classes) == 2 else classes[np.argsort(-counts, kind="stable")[:most]]
    return 1.0 * (y[:, None] == chosen)


def pool(
    y: np.ndarray, weights: np.ndarray, is_classification: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to learn from, and the rate at which each is offered to the batches.

    It follows the row's weight. Common classes are thinned, so that a batch holds more of a rare one.
    """
    rates = np.minimum(1, weights / weights[weights > 0].mean())
    if is_classification:
        counts = np.bincount(y, rates)
        rates *= np.minimum(1, np.sqrt(max(counts[counts > 0].min(), FEW_OF_A_CLASS) / (counts[y] + 1e-9)))
    kept = np.minimum(1, rates * MOST_ROWS / rates.sum()) if len(y) > MOST_ROWS else 1.0 * (rates > 0)
    rows = np.flatnonzero(rng.random(len(y)) < kept)
    return rows, np.minimum(1, rates[rows] / kept[rows])


def batches(U: np.ndarray, size: int, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each holds some neighbourhoods in U's space, and rows at random.

    Random rows alone lie far apart, so they would hide the fine detail that a model of all rows can use.
    """
    if len(U) <= size:
        return count * [np.arange(len(U))]
    U = (U - U.mean(axis=0)).astype(np.float32)
    norms = np.einsum("ij,ij->i", U, U)
    drawn = []
    for _ in range(count):
        keys = rng.random(len(U))
        centres = rng.integers(len(U), size=int(LOCAL_SHARE * size) // NEIGHBOURS)
        distances = norms - 2 * U[centres] @ U.T
        keys[np.argpartition(distances, NEIGHBOURS)[:, :NEIGHBOURS]] = -1
        drawn.append(np.argpartition(keys, size)[:size])
    return drawn
