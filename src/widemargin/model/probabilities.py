"""From decision values to probabilities: a sigmoid for each class pair, coupled (Wu, Lin and Weng, 2004).

As in LIBSVM, a pair's first class has the probability 1/(1 + exp(A f + B)). `sigmoids[pair]` is (A, B).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from widemargin.model.expansion import Model
from widemargin.model.multiclass import vote_on_values
from widemargin.problem.losses import LOSSES
from widemargin.runtime.compiler import compiled
from widemargin.runtime.threads import parallel_map

LEAST_PROBABILITY = 1e-7  # Of a class within a pair, when pairs are coupled.
LEAD = 1e-9  # By which the winner of a vote leads classes that it ties with.
# LIBSVM's rule for ending the coupling, so that its models give its probabilities.
COUPLING_TOLERANCE = 0.005
COUPLING_ITERATIONS = 100  # At most, or one for each class if that is more.
LARGEST_EXPONENT = 700  # exp overflows float64 a little above it.
VALUES_PER_TASK = 2**16  # What a thread takes at a time.


def own_sigmoids(loss: str, pairs: int) -> np.ndarray | None:
    """The sigmoids of a loss that has probabilities of its own."""
    log_odds = LOSSES[loss].log_odds
    return np.tile([-log_odds, 0.0], (pairs, 1)) if log_odds else None


@compiled
def _couple(pairwise: np.ndarray, out: np.ndarray, Q: np.ndarray, Qp: np.ndarray) -> None:
    """For each row, minimise pᵀQp = Σ (r_ji p_i − r_ij p_j)² with Σp = 1, one coordinate at a time."""
    classes = len(Q)
    for row in range(len(out)):
        p = out[row]
        pair = 0
        for i in range(classes):
            p[i], Q[i, i] = 1 / classes, 0.0
        for i in range(classes):
            for j in range(i + 1, classes):
                r = min(max(pairwise[row, pair], LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
                Q[i, i], Q[j, j], pair = Q[i, i] + (1 - r) ** 2, Q[j, j] + r**2, pair + 1
                Q[i, j] = Q[j, i] = -r * (1 - r)
        for _ in range(max(COUPLING_ITERATIONS, classes)):
            pQp = error = 0.0
            for i in range(classes):
                Qp[i] = 0.0
            for j in range(classes):
                for i in range(classes):
                    Qp[i] += Q[j, i] * p[j]
            for i in range(classes):
                pQp += p[i] * Qp[i]
            for i in range(classes):
                error = max(error, abs(Qp[i] - pQp))
            if error < COUPLING_TOLERANCE / classes:
                break
            for i in range(classes):
                step = (pQp - Qp[i]) / Q[i, i]
                p[i], rescale = p[i] + step, 1 / (1 + step)
                pQp = (pQp + step * (step * Q[i, i] + 2 * Qp[i])) * rescale**2
                for j in range(classes):
                    p[j], Qp[j] = p[j] * rescale, (Qp[j] + step * Q[i, j]) * rescale


def coupled(values: np.ndarray, sigmoids: np.ndarray, classes: int, threads: int = 1) -> np.ndarray:
    """[row, class] probabilities from [row, pair] decision values."""
    out = np.empty((len(values), classes))
    step = 1 + VALUES_PER_TASK // len(sigmoids)

    def part(first: int) -> None:
        rows = slice(first, first + step)
        z = np.multiply(values[rows], sigmoids[:, 0], order="C") + sigmoids[:, 1]
        if classes == 2:
            out[rows] = 1 / (1 + np.exp(np.minimum(z * [1, -1], LARGEST_EXPONENT)))
        else:
            pairwise = 1 / (1 + np.exp(np.minimum(z, LARGEST_EXPONENT)))
            _couple(pairwise, out[rows], np.empty((classes, classes)), np.empty(classes))

    parallel_map(threads, part, range(0, len(values), step))
    return out


class Odds(NamedTuple):
    """All that a classifier needs to give probabilities, and labels that agree with them."""

    sigmoids: np.ndarray
    class_weights: np.ndarray | None = None
    follows_vote: bool = False  # Whether the pairs' vote decides the label, and probabilities are adjusted.

    @staticmethod
    def of(fitted: Mapping[str, Any]) -> "Odds":
        """From an estimator's fitted attributes. The earliest models have only the first."""
        return Odds(fitted["sigmoids_"], fitted.get("decision_weights_"), fitted.get("follows_vote_", False))

    def probabilities(self, model: Model, X: object, threads: int = 1) -> np.ndarray:
        """[row, class]."""
        slices = model.decision_slices(X, threads)
        return np.concatenate([self.at(values, len(model.counts), threads) for values in slices])

    def at(self, values: np.ndarray, classes: int, threads: int = 1) -> np.ndarray:
        """The same from [row, pair] decision values."""
        chances = coupled(values, self.sigmoids, classes, threads)
        return (
            self.adjusted_to_vote(chances, vote_on_values(values, classes)) if self.follows_vote else chances
        )

    def adjusted_to_vote(self, chances: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """Probabilities changed so that the vote's winner has the highest weight × probability.

        The winner's is raised halfway to the highest, and any above that midpoint are lowered to it.
        """
        weights = 1.0 if self.class_weights is None else self.class_weights
        weighted = chances * weights
        is_winner = winners[:, None] == np.arange(chances.shape[1])
        midpoint = (weighted[is_winner] + weighted.max(axis=1))[:, None] / 2
        chances = np.where(is_winner, midpoint * (1 + LEAD), np.minimum(weighted, midpoint)) / weights
        return chances / chances.sum(axis=1, keepdims=True)

    def labels(self, chances: np.ndarray) -> np.ndarray:
        """Each row's class with the highest weight × probability: the one that costs most to miss."""
        return (chances if self.class_weights is None else chances * self.class_weights).argmax(axis=1)
