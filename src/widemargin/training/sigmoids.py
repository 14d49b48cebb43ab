"""Platt scaling: the sigmoid 1/(1 + exp(A f + B)) that best fits a class pair's held-out values f."""

import math
from functools import partial

import numpy as np

from widemargin.problem.formulations import Examples
from widemargin.runtime.compiler import compiled, inner
from widemargin.training.problems import by_variable

FLATTEST = -1e-3  # The highest A, for standardised f. Being negative, it keeps the order of the margins.
RIDGE = 1e-2  # A faint prior on that A, which counts only where the values say nothing.
EVIDENCE = 1.35  # The gain in log likelihood that one more parameter has by chance once in ten times.
LEAST_SPREAD = 1e-9  # Of f, whose margins are at ±1. Less is rounding.
MOST_EXTRA_LOSS = 0.02  # The share of the log loss that is given up to keep labels that are more often right.
# Newton's method, with Lin, Lin and Weng's (2007) backtracking: a step must gain SUFFICIENT of what its slope
# promises. It ends once that is under LEAST_GAIN of the loss.
FIRST_A, MOST_STEPS, SUFFICIENT, LEAST_GAIN = -2.0, 100, 1e-4, 1e-5


@inner
def _cross_entropy(
    f: np.ndarray, y: np.ndarray, weights: np.ndarray, sizes: np.ndarray, A: float, B: float
) -> tuple[float, float, float, float, float, float]:
    """The loss, its derivatives by A and B, and its second derivatives by AA, AB and BB."""
    targets = 1 - 1 / (sizes[0] + 2), 1 / (sizes[1] + 2)
    loss, dA, dB, dAA, dAB, dBB = RIDGE * A * A / 2, RIDGE * A, 0.0, RIDGE, 0.0, 1e-100
    for t in range(len(f)):
        z = A * f[t] + B
        target = targets[0] if y[t] > 0 else targets[1]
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
    f: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    fits_B: bool,
    out: np.ndarray,
) -> None:
    """Minimise each pair's cross-entropy over A ≤ FLATTEST, and perhaps B.

    `sizes[pair]` is (N₊, N₋). `out[pair]` is (A, B, cross-entropy), and holds the first B.
    """
    for p in range(len(out)):
        own = slice(offsets[p], offsets[p + 1])
        problem = f[own], y[own], weights[own], sizes[p]
        A, B = FIRST_A, out[p, 1]
        loss, dA, dB, dAA, dAB, dBB = _cross_entropy(*problem, A, B)
        for _ in range(MOST_STEPS):
            inverse = fits_B / dBB
            step_A = min(FLATTEST - A, (dB * dAB * inverse - dA) / (dAA - dAB**2 * inverse))
            step_B = -(dB + dAB * step_A) * inverse
            gain = -(dA * step_A + dB * step_B)
            share = 1.0
            before = loss
            while gain > LEAST_GAIN * before and share > 1e-100:
                loss, dA, dB, dAA, dAB, dBB = _cross_entropy(*problem, A + share * step_A, B + share * step_B)
                if loss < before - SUFFICIENT * share * gain:
                    break
                share /= 2
            A, B = A + share * step_A, B + share * step_B
            if not loss < before:
                break
        out[p, 0], out[p, 1], out[p, 2] = A, B, loss


def errs_more(changes: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Whether the changes in cost between two offsets add up to more than their standard deviation."""
    variances = np.add.reduceat(changes**2 / counts, offsets[:-1])
    return np.add.reduceat(changes, offsets[:-1]) > np.sqrt(variances)


def fit_sigmoids(
    values: np.ndarray, fitted: np.ndarray, examples: Examples, counts: np.ndarray, even_B: np.ndarray
) -> np.ndarray:
    """A rising sigmoid for each pair, from its examples' held-out and fitted values.

    `counts` says how many observations each example stands for. With B = `even_B[pair]` the probabilities
    give the SVM's own labels, and B leaves that value only where the held-out values are evidence against it.
    """
    each = partial(by_variable, examples)
    totals = examples.sums(counts)
    weights = examples.weights * each(totals / examples.sums(examples.weights))
    sizes = np.column_stack([examples.sums(side) for side in examples.by_label(counts * 1.0)])

    def mean(f: np.ndarray) -> np.ndarray:
        return examples.sums(weights * f) / totals

    def best(centres: np.ndarray, spreads: np.ndarray, B: np.ndarray, fits_B: bool) -> np.ndarray:
        out = np.column_stack([B, B, B])
        spreads = spreads + LEAST_SPREAD
        standardised = (values - each(centres)) / each(spreads)
        _newton(standardised, examples.y, weights, examples.offsets, sizes, fits_B, out)
        out[:, 0] /= spreads
        out[:, 1] -= out[:, 0] * centres
        return out

    # Held-out values that hardly vary must not bring a steep sigmoid: the fitted values set the scale too.
    centres = mean(values)
    zeros = np.zeros(len(totals))
    variances = mean((values - each(centres)) ** 2 + (fitted - each(mean(fitted))) ** 2) / 2
    free = best(centres, np.sqrt(variances), zeros, True)
    pinned = best(zeros, np.sqrt(variances + centres**2), even_B, False)

    # Where f is not sigmoid in the odds, as on a few categories, a better likelihood can mean worse labels.
    is_first = each(free[:, 0]) * fitted + each(free[:, 1]) < each(even_B)
    costs = weights * np.exp(examples.y * each(even_B) / 2)
    is_harmful = errs_more(examples.y * ((fitted > 0) * 1.0 - is_first) * costs, counts, examples.offsets)
    needed = np.maximum(EVIDENCE, MOST_EXTRA_LOSS * pinned[:, 2] * is_harmful)
    return np.where((pinned[:, 2] - free[:, 2] > needed)[:, None], free[:, :2], pinned[:, :2])
