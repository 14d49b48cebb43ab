"""Probabilities: a sigmoid for each class pair (Platt, 1999), coupled (Wu, Lin and Weng, 2004).

As in LIBSVM, a pair's first class has the probability 1/(1 + exp(A f + B)). `sigmoids[pair]` is (A, B).
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.assembly import Fit
from widemargin.dual import Dual, Solution
from widemargin.folds import deal_folds, fitted_values, held_out
from widemargin.formulations import Examples, Formulation
from widemargin.losses import LOSSES
from widemargin.model import AnyKernel, Model
from widemargin.problems import TrainingSet
from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.control import Options
from widemargin.training import Afterwards, RemoteSet, Solve, Start, train

FLATTEST = -1e-3  # The highest A, for standardised f. Being negative, it keeps the order of the margins.
RIDGE = 1e-2  # A faint prior on that A, which counts only where the values say nothing.
LEAST_PROBABILITY = 1e-7  # Of a class within a pair, when pairs are coupled.


@inner
def _cross_entropy(
    f: np.ndarray, y: np.ndarray, weights: np.ndarray, sizes: np.ndarray, A: float, B: float
) -> tuple[float, float, float, float, float, float]:
    """The loss, its derivatives by A and B, and its second derivatives by AA, AB and BB."""
    targets = 1 - 1 / (sizes[0] + 2), 1 / (sizes[1] + 2)
    loss, dA, dB, dAA, dAB, dBB = RIDGE * A * A / 2, RIDGE * A, 0.0, RIDGE, 0.0, 1e-100
    for t in range(len(f)):
        z, target = A * f[t] + B, targets[0] if y[t] > 0 else targets[1]
        odds = math.exp(-abs(z))
        likelier = 1 / (1 + odds)
        loss += weights[t] * (target * z + max(-z, 0.0) - math.log(likelier))
        slope = weights[t] * (target - (odds * likelier if z > 0 else likelier))
        curvature = weights[t] * odds * likelier**2
        dA, dB = dA + slope * f[t], dB + slope
        dAA, dAB, dBB = dAA + curvature * f[t] ** 2, dAB + curvature * f[t], dBB + curvature
    return loss, dA, dB, dAA, dAB, dBB


@compiled
def _newton(
    f: np.ndarray, y: np.ndarray, weights: np.ndarray, edges: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    """Minimise each pair's cross-entropy over A ≤ FLATTEST and B. `sizes[pair]` is (N₊, N₋)."""
    for p in range(len(out)):
        own = slice(edges[p], edges[p + 1])
        problem, A, B = (f[own], y[own], weights[own], sizes[p]), -2.0, 0.0
        loss, dA, dB, dAA, dAB, dBB = _cross_entropy(*problem, A, B)
        for _ in range(100):
            step_A = min(FLATTEST - A, (dB * dAB / dBB - dA) / (dAA - dAB**2 / dBB))
            step_B = -(dB + dAB * step_A) / dBB
            gain, share, before = -(dA * step_A + dB * step_B), 1.0, loss
            while gain > 1e-4 * before and share > 1e-100:
                loss, dA, dB, dAA, dAB, dBB = _cross_entropy(*problem, A + share * step_A, B + share * step_B)
                if loss < before - 1e-4 * share * gain:
                    break
                share /= 2
            A, B = A + share * step_A, B + share * step_B
            if not loss < before:
                break
        out[p, 0], out[p, 1] = A, B


def fit_sigmoids(values: np.ndarray, fitted: np.ndarray, examples: Examples) -> np.ndarray:
    """The likeliest rising sigmoid for each pair, given its variables' held-out and fitted values."""
    lengths, totals = np.diff(examples.edges), examples.sums(examples.weights)
    weights = examples.weights * np.repeat(lengths / totals, lengths)

    def mean(f: np.ndarray) -> np.ndarray:
        return np.repeat(examples.sums(weights * f) / lengths, lengths)

    # Held-out values that hardly vary must not bring a steep sigmoid: the fitted values set the scale too.
    centres = mean(values)
    spreads = np.sqrt(mean((values - centres) ** 2 + (fitted - mean(fitted)) ** 2) / 2)
    spreads += 1e-12 * abs(centres) + 1e-100
    # A class's size softens its target. Weights count as copies, but a row is never less than one.
    sides = examples.by_label(np.maximum(examples.weights, 1))
    sizes, sigmoids = np.column_stack([examples.sums(side) for side in sides]), np.empty((len(lengths), 2))
    _newton((values - centres) / spreads, examples.y, weights, examples.edges, sizes, sigmoids)
    sigmoids[:, 0] /= spreads[examples.edges[:-1]]
    sigmoids[:, 1] -= sigmoids[:, 0] * centres[examples.edges[:-1]]
    return sigmoids


def own_sigmoids(loss: str, pairs: int) -> np.ndarray | None:
    """The sigmoids of a loss that has probabilities of its own."""
    log_odds = LOSSES[loss].log_odds
    return np.tile([-log_odds, 0.0], (pairs, 1)) if log_odds else None


def _with_loose_tolerance(solve: Solve, options: Options, dual: Dual) -> Solution:
    """Two numbers are read from the folds, and a gap of a fifth of the margin does not move them."""
    looseness = min(200.0, max(1.0, 0.2 / options.tol))
    return solve(replace(dual, tolerance_scale=dual.tolerance_scale * looseness))


def calibrator(
    formulation: Formulation, data: TrainingSet, options: Options, seed: int, sigmoids: np.ndarray
) -> Afterwards:
    """What fills in each pair's `sigmoids` once it is solved."""
    folds = deal_folds(np.bincount(data.y), seed)

    def calibrate(
        some: slice, members: np.ndarray, examples: Examples, dual: Dual, full: Solution, solve: Solve
    ) -> None:
        refit = partial(_with_loose_tolerance, solve, options)
        values = held_out(formulation, examples, dual, full, folds[members], refit)
        sigmoids[some] = fit_sigmoids(values, fitted_values(formulation, dual, full), examples)

    return calibrate


def train_calibrated(
    formulation: Formulation,
    kernel: AnyKernel,
    data: TrainingSet,
    options: Options,
    class_weights: np.ndarray | None = None,
    seed: int = 0,
    start: Start | None = None,
) -> tuple[Fit, np.ndarray]:
    """`train`, and sigmoids fitted on held-out decision values."""
    if isinstance(data, RemoteSet):
        return data.train(formulation, kernel, options, class_weights, start, seed=seed)
    sigmoids = np.empty((math.comb(data.y.max() + 1, 2), 2))
    calibrate = calibrator(formulation, data, options, seed, sigmoids)
    return train(formulation, kernel, data, options, class_weights, start, calibrate), sigmoids


def train_with_held_out_values(
    formulation: Formulation, kernel: AnyKernel, data: TrainingSet, options: Options, seed: int = 0
) -> tuple[Fit, np.ndarray]:
    """`train` a lone function, such as a regression, and give its held-out value at each of `data.rows`."""
    folds, values = deal_folds(np.array([len(data.rows)]), seed), np.empty(len(data.rows))

    def hold_out(
        some: slice, members: np.ndarray, examples: Examples, dual: Dual, full: Solution, solve: Solve
    ) -> None:
        values[members] = held_out(formulation, examples, dual, full, folds[members], solve)

    return train(formulation, kernel, data, options, afterwards=hold_out), values


@compiled
def _couple(pairwise: np.ndarray, out: np.ndarray, Q: np.ndarray, Qp: np.ndarray) -> None:
    """For each row, minimise pᵀQp = Σ (r_ji p_i − r_ij p_j)² with Σp = 1, one coordinate at a time."""
    classes = len(Q)
    for row in range(len(out)):
        p, pair = out[row], 0
        for i in range(classes):
            p[i], Q[i, i] = 1 / classes, 0.0
        for i in range(classes):
            for j in range(i + 1, classes):
                r = min(max(pairwise[row, pair], LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
                Q[i, i], Q[j, j], pair = Q[i, i] + (1 - r) ** 2, Q[j, j] + r**2, pair + 1
                Q[i, j] = Q[j, i] = -r * (1 - r)
        for _ in range(max(100, classes)):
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
            if error < 0.005 / classes:  # LIBSVM's rule, so that its models give its probabilities.
                break
            for i in range(classes):
                step = (pQp - Qp[i]) / Q[i, i]
                p[i], shrink = p[i] + step, 1 / (1 + step)
                pQp = (pQp + step * (step * Q[i, i] + 2 * Qp[i])) * shrink**2
                for j in range(classes):
                    p[j], Qp[j] = p[j] * shrink, (Qp[j] + step * Q[i, j]) * shrink


def coupled(values: np.ndarray, sigmoids: np.ndarray, classes: int, threads: int = 1) -> np.ndarray:
    """[row, class] probabilities from [row, pair] decision values."""
    out, step = np.empty((len(values), classes)), 1 + 2**16 // len(sigmoids)

    def part(first: int) -> None:
        own = slice(first, first + step)
        z = np.multiply(values[own], sigmoids[:, 0], order="C") + sigmoids[:, 1]
        if classes == 2:
            out[own] = 1 / (1 + np.exp(np.minimum(z * [1, -1], 700)))
        else:
            pairwise = 1 / (1 + np.exp(np.minimum(z, 700)))
            _couple(pairwise, out[own], np.empty((classes, classes)), np.empty(classes))

    parallel_map(threads, part, range(0, len(values), step))
    return out


def probabilities(model: Model, sigmoids: np.ndarray, X: object, threads: int = 1) -> np.ndarray:
    """[row, class]."""
    slices = model.decision_slices(X, threads)
    return np.concatenate([coupled(values, sigmoids, len(model.counts), threads) for values in slices])
