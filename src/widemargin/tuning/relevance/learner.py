"""`Learner`: automatic relevance determination, for a sum of distance kernels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L1
from widemargin.gram.gradients import DistanceMatrix, distance_gram
from widemargin.gram.matrix import SINGLE
from widemargin.model.embedding import FORMULAS, Embedding, subject_features
from widemargin.runtime.compiler import working_time
from widemargin.runtime.heap import keep_freed_arrays
from widemargin.tuning.relevance import evidence
from widemargin.tuning.relevance.adam import Parameter
from widemargin.tuning.relevance.examples import Examples, batches, outputs, pool
from widemargin.tuning.relevance.warps import Warps

# Chosen on the tables of benchmarks/boosting.toml. Twice the steps, or the batch, gains under 1% there.
STEPS, BATCH, RATE = 100, 256, 0.15
QUICK_STEPS, QUICK_RATE = 50, 0.25  # These leave about 0.3% more error.
STEPS_PER_DRAW = 10  # Neighbours are found again after so many.
SEGMENTS = 16
MOST_MIXED, MIXING_RATE = 24, 0.5
WEIGHT_PRECISION, SCALE_PRECISION, MIXING_PRECISION = 2.5, 0.3, 24.0  # Of the priors.
INITIAL_DISTANCE = {LAPLACIAN_L1: 0.5, GAUSSIAN: 0.15}  # Σ w, and Σ w².
INITIAL_NARROWING = np.array([0.0, 0.0, 1.0])  # Added to the log weights of an `Embedding`'s terms.
INITIAL_LOG_NOISE = -1.5
FAINT_CORRELATION = 0.05
# Where one class has a region to itself, the likelihood would rise for ever as the noise fell to 0. So this
# much is added, over the number of classes less one. C counts only a part of it.
CLASS_NOISE, CLASS_NOISE_IN_C = 0.2, 0.3
PROBES = 100  # Rows at which `shared_part` is measured.
LEAST_SHARED, FULLY_SHARED = 1e-3, 0.5  # Of the sum of a row's squared kernel values with the others.
MOST_OUTPUTS = 64
INDEPENDENT_OUTPUTS = 4  # More classes than this tell no more about the weights.
# An SVM with the squared loss and C = signal / (2 noise) is the process's mean. The logistic loss is flatter.
C_OF_VALUES, C_OF_CLASSES, MOST_C = 0.5, 5.0, 1000.0


class Learnt(NamedTuple):
    embedding: Embedding
    C: float  # For the logistic loss or, in regression, the squared one on standardised targets.
    noise: float  # Its standard deviation.
    rows: int
    is_complete: bool


class Learner:
    """Raises the marginal likelihood by stochastic gradient ascent, over all of a kernel's parameters.

    log w[term, feature] = of_terms[term] + of_features[feature] + of_pairs[term, feature], so that the terms
    share what is learnt about a feature.
    """

    def __init__(
        self,
        examples: Examples,
        rng: np.random.Generator,
        formulas: Sequence[int],
        narrowing: np.ndarray,
        segments: int,
        most_mixed: int,
    ) -> None:
        X, y, weights, is_classification = examples
        self.rng = rng
        self.least_noise = CLASS_NOISE / max(1, y.max()) if is_classification else 0.0
        self.formulas = formulas
        self.rows, self.rates = pool(y, weights, is_classification, rng)
        self.warps = Warps(X[self.rows], segments)
        Y = outputs(y[self.rows], is_classification, MOST_OUTPUTS)
        Y -= np.average(Y, 0, self.rates)
        self.Y = Y / (np.average(Y**2, 0, self.rates).mean() ** 0.5 or 1)
        self.subjects = np.empty(
            (len(Y), 0)
        )  # Features that only the last term reads, with no weights to learn.

        # A feature starts with more weight if it goes with a target by itself.
        Z = self.warps.at(slice(None))
        products = np.einsum("ij,ik->jk", Z, self.Y * self.rates[:, None]) / self.rates.sum()
        initial = np.sqrt(abs(products).max(axis=1) / (Z.std(axis=0) + 1e-9) + FAINT_CORRELATION)
        self.mixed = np.sort(np.argsort(-initial, kind="stable")[:most_mixed])
        powers = [0.5 if formula == GAUSSIAN else 1 for formula in formulas]
        scales = powers * np.log([INITIAL_DISTANCE[formula] / len(initial) for formula in formulas])
        self.of_features = Parameter(np.log(initial / initial.mean()), WEIGHT_PRECISION)
        self.of_terms = Parameter(scales + narrowing, SCALE_PRECISION)
        self.of_pairs = Parameter(np.zeros((len(formulas), len(initial))), WEIGHT_PRECISION)
        self.log_amplitudes = Parameter(np.full(len(formulas), -math.log(len(formulas))), SCALE_PRECISION)
        self.log_noise = Parameter(np.array([INITIAL_LOG_NOISE]), 0.0)
        self.mixing = Parameter(np.eye(len(self.mixed)), MIXING_PRECISION * len(self.mixed))

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(np.exp(self.of_terms.value[:, None] + self.of_features.value + self.of_pairs.value))

    @property
    def learnt_noise(self) -> float:
        return math.exp(self.log_noise.value[0])

    @property
    def noise(self) -> float:
        return self.learnt_noise + self.least_noise

    def embedded(self, term: int, Z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        U = Z * self.weights[term]
        if self.formulas[term] == GAUSSIAN:
            U[:, self.mixed] = U[:, self.mixed] @ self.mixing.value
        return np.hstack([U, self.subjects[rows]]) if term == len(self.formulas) - 1 else U

    def shared_part(self, term: int) -> float:
        """How much of a term's variance a row shares with others. The rest is noise by another name.

        The likelihood cannot tell the two apart, but an SVM's weights and loss act only on its noise.
        """
        rows = np.arange(len(self.Y))
        U = self.embedded(term, self.warps.at(rows), rows)
        K = distance_gram(self.formulas[term], U).block(rows[:: 1 + len(rows) // PROBES], rows)
        with_others = np.clip(np.einsum("ij,ij->i", K, K) - 1, LEAST_SHARED, 1)
        return float(min(1, with_others.mean() / FULLY_SHARED))

    def run(self, seconds: float | None = None, is_quick: bool = False) -> bool:
        """Returns whether there was time for every step."""
        deadline = working_time() + (seconds or math.inf)
        steps, rate = (QUICK_STEPS, QUICK_RATE) if is_quick else (STEPS, RATE)
        keep_freed_arrays()
        with threadpool_limits(1, "blas"):  # More threads gain nothing here, and would change the rounding.
            for draw, done in enumerate(range(0, steps, STEPS_PER_DRAW)):
                drawn = np.flatnonzero(self.rng.random(len(self.Y)) * self.rates.max() < self.rates)
                U = self.embedded(draw % len(self.formulas), self.warps.at(drawn), drawn)
                for step, batch in enumerate(batches(U, BATCH, STEPS_PER_DRAW, self.rng), done + 1):
                    if working_time() > deadline:
                        return False
                    self.climb(drawn[batch], rate * min(1, 2 * (1 - (step - 1) / steps)), step)
        return True

    def climb(self, rows: np.ndarray, rate: float, step: int) -> None:
        """One step of every parameter, on these rows."""
        Z, weights = self.warps.at(rows), self.weights
        terms = [DistanceMatrix(kind, self.embedded(t, Z, rows)) for t, kind in enumerate(self.formulas)]
        K = np.ones((len(rows), len(rows)), SINGLE)  # The 1 is the bias's prior.
        for term, log_amplitude in zip(terms, self.log_amplitudes.value.tolist(), strict=True):
            term.padded *= math.exp(log_amplitude)
            K += term.values
        G = evidence.slope(K, self.noise, self.Y[rows])
        # The batch stands for all the rows, against the priors.
        G *= float(self.rates.sum() / len(rows) * min(self.Y.shape[1], INDEPENDENT_OUTPUTS) ** 0.5)

        # By the chain rule. `by_x` is the likelihood's slope by x.
        by_log_amplitude, by_embedded = zip(*(term.gradient(G) for term in terms), strict=True)
        by_weighted = np.array([slope[:, : Z.shape[1]] for slope in by_embedded], float)
        if len(mixed := self.mixed):
            t = self.formulas.index(GAUSSIAN)
            by_mixed = by_weighted[t][:, mixed]
            by_weighted[t][:, mixed] = by_mixed @ self.mixing.value.T
            by_mixing = (Z * weights[t])[:, mixed].T @ by_mixed
            self.mixing.climb(by_mixing, MIXING_RATE * rate / len(mixed) ** 0.5, step)
        by_log_weight = np.einsum("tij,ij->tj", by_weighted, Z) * weights
        self.warps.climb(rows, np.einsum("tij,tj->ij", by_weighted, weights), rate, step)
        self.of_features.climb(by_log_weight.sum(axis=0), rate, step)
        self.of_terms.climb(by_log_weight.sum(axis=1), rate, step)
        self.of_pairs.climb(by_log_weight, rate, step)
        self.log_amplitudes.climb(np.array(by_log_amplitude), rate, step)
        self.log_noise.climb(np.array([self.learnt_noise * float(np.trace(G))]), rate, step)


def learn_weights(examples: Examples, formula: int, rng: np.random.Generator) -> np.ndarray:
    """A factor for each column, after which the kernel needs γ = 1. It is 0 for a constant column."""
    learner = Learner(examples, rng, [formula], np.zeros(1), segments=1, most_mixed=0)
    learner.run()
    ranges = np.diff(learner.warps.knots)[:, 0]
    return np.asarray(learner.weights[0] * learner.warps.rises[:, 0] / np.where(ranges, ranges, 1))


def learn_embedding(
    examples: Examples,
    has_subjects: bool,
    rng: np.random.Generator,
    seconds: float | None = None,
    is_quick: bool = False,
) -> Learnt:
    """With subjects, their numbers are X's last column."""
    X = examples.X
    features = examples._replace(X=X[:, : X.shape[1] - has_subjects])
    learner = Learner(features, rng, FORMULAS, INITIAL_NARROWING, SEGMENTS, MOST_MIXED)
    if has_subjects:
        learner.subjects = subject_features(X[learner.rows, -1])
    is_complete = learner.run(seconds, is_quick)

    learnt = np.exp(learner.log_amplitudes.value)
    amplitudes = learnt * [learner.shared_part(term) for term in range(len(FORMULAS))]
    signal = float(amplitudes.sum())
    noise = learner.learnt_noise + CLASS_NOISE_IN_C * learner.least_noise + evidence.JITTER * (1 + signal)
    noise += float(learnt.sum()) - signal
    C = signal / noise * (C_OF_CLASSES if examples.is_classification else C_OF_VALUES)
    warps, mixing = learner.warps, learner.mixing.value
    embedding = Embedding(
        warps.knots, warps.levels, learner.weights, amplitudes / signal, learner.mixed, mixing, has_subjects
    )
    return Learnt(embedding, min(C, MOST_C), noise**0.5, len(learner.rows), is_complete)
