"""Choosing violators for a working set. Thresholds come from bisection, which costs less than a sort."""

import numpy as np

from widemargin.runtime.compiler import compiled, inner
from widemargin.runtime.simd.arithmetic import filled, if_above, lane_numbers, largest, maximum, total
from widemargin.runtime.simd.memory import element, load, store
from widemargin.runtime.simd.vector import VectorValue, lanes
from widemargin.solvers.optimality import FALL, RISE, Variables, extremes

GOLDEN = 2654435769  # 2³²/φ. Its multiples, modulo 2³², spread evenly.
BISECTIONS = 12  # For the level at which violators pair off.
MOST_BISECTIONS, FEWEST, MOST = 20, 0.9, 1.05  # For a pool, which may have these multiples of its size.


@inner
def first_at_maximum(values: VectorValue, places: VectorValue) -> tuple[int, float]:
    """The lowest index with the highest value, given each lane's best and where its vector started."""
    best = largest(values)
    return int(-largest(if_above(best, values, -np.inf, 0.0 - places - lane_numbers(places)))), best


@inner
def score(
    residual: np.ndarray, kkt_terms: np.ndarray, direction: float, chosen: np.ndarray, out: np.ndarray
) -> None:
    """Each variable's −y∇Ψ, signed so that higher is worse; −∞ if it is chosen already or cannot move."""
    for t in range(0, len(residual), lanes(residual)):
        store(out, t, (load(residual, t) + load(kkt_terms, t)) * direction + load(chosen, t))


@inner
def count_above(scores: np.ndarray, threshold: float) -> float:
    counts = filled(scores, 0.0)
    for t in range(0, len(scores), lanes(scores)):
        counts = if_above(load(scores, t), threshold, counts + 1.0, counts)
    return total(counts)


@inner
def draw(scores: np.ndarray, low: float, pool: float, seed: int, chosen: np.ndarray, out: np.ndarray) -> int:
    """Fill `out` with the top score and an even sample of the `pool` highest above `low`; mark them."""
    best, places = filled(scores, -np.inf), filled(scores, 0.0)
    for t in range(0, len(scores), lanes(scores)):
        value = load(scores, t)
        best, places = maximum(value, best), if_above(value, best, t, places)
    worst, high = first_at_maximum(best, places)
    if high <= low or not len(out):
        return 0
    count = count_above(scores, low)
    for _ in range(MOST_BISECTIONS):
        if count <= MOST * pool:
            break
        trial = (low + high) / 2
        passing = count_above(scores, trial)
        low, high, count = (trial, high, passing) if passing >= FEWEST * pool else (low, trial, count)
    found, odds = 1, int(2**32 * len(out) / count)
    out[0], chosen[worst] = worst, -np.inf
    for t in range(len(scores)):
        is_drawn = (element(scores, t) > low) & (((t + seed) * GOLDEN) & 0xFFFFFFFF < odds)
        if is_drawn and found < len(out) and chosen[t] == 0:
            out[found], chosen[t] = t, -np.inf
            found += 1
    return found


@compiled
def sample_violators(
    variables: Variables, least: float, seed: int, scratch: np.ndarray, out: np.ndarray
) -> int:
    """Fill `out`, or most of it, with variables that scratch[0] does not mark as chosen. Returns how many.

    While violators outnumber its places, the worst are outliers that all push one way, and few can move
    before they overshoot. An even sample of the violators balances itself, so most of it moves, and for good.
    Once violators are few, it takes them all, and then the variables closest to violating. Violations below
    `least` times the gap do not count.
    """
    residual, chosen, rising, falling = variables.residual, scratch[0], scratch[1], scratch[2]
    found, groups = 0, len(variables.up)
    for group in range(groups):
        m, M = extremes(residual, variables.up[group], variables.low[group])
        if m <= M:
            continue
        score(residual, variables.up[group], RISE, chosen, rising)
        score(residual, variables.low[group], FALL, chosen, falling)
        # Violators pair off at the level that as many of I_up exceed as of I_low fall short of.
        low, high, pairs = M, m, 0.0
        for _ in range(BISECTIONS):
            level = (low + high) / 2
            above = count_above(rising, level + least * (m - M))
            below = count_above(falling, least * (m - M) - level)
            low, high = (level, high) if above > below else (low, level)
            pairs = max(pairs, min(above, below))
        quota = (len(out) - found) // (2 * (groups - group))
        # Variables that are within one gap of violating may be drawn too.
        found += draw(rising, 2 * M - m, max(pairs, quota), seed, chosen, out[found : found + quota])
        # A free variable may just have been drawn, and is now chosen.
        score(residual, variables.low[group], FALL, chosen, falling)
        found += draw(falling, M - 2 * m, max(pairs, quota), seed, chosen, out[found : found + quota])
    return found
