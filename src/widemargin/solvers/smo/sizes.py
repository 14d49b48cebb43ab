"""How large a working set is."""

import numpy as np

from widemargin.gram.matrix import DOUBLE
from widemargin.runtime.simd.vector import whole_vectors
from widemargin.solvers.control import Options

COSTLY = 100  # Multiply-adds for a kernel value, beyond which computing it is far slower than reading it.
VIOLATORS_SHARE = 1 / 16  # Of the active variables.
FEWEST_VIOLATORS, MOST_VIOLATORS, MOST_COSTLY_VIOLATORS = 512, 2048, 3072
# With so many active variables that their share makes a far larger working set, passes over them would take
# longer than kernel values on many cores. Such a working set is itself solved in rounds.
FEWEST_NESTED, MOST_NESTED = 4 * MOST_VIOLATORS, 2**15
VIOLATORS_PER_MULTIPLY_ADD = 8
# Few working sets need all their rows. So one may be this many times too large for the cache, if its free
# variables' rows fill at most this share of it.
OVERSIZE, FREE_ROWS_SHARE = 1.2, 0.9
# It takes every active variable if, besides the free, they are at most so many for each violator that it
# would take or, with a costly kernel, for each multiply-add.
ALL_PER_VIOLATOR, ALL_PER_MULTIPLY_ADD = 1.5, 40
# Larger working sets would only slow each step, and smaller ones could not hold a pair and its choice.
LEAST_BYTES, MOST_BYTES = 2**17, 2**30


def cache_bytes(options: Options) -> int:
    return min(max(options.cache_bytes, LEAST_BYTES), MOST_BYTES)


def nested_quota(active: int, cost: float, options: Options) -> int:
    """The violators in a working set that is solved in rounds, or 0. Their rows must fit in the cache."""
    rows_in_cache = options.cache_bytes / DOUBLE.itemsize / cost / 4
    violators = int(min(VIOLATORS_SHARE * active, MOST_NESTED, rows_in_cache))
    return violators if violators >= FEWEST_NESTED else 0


def holds_whole_matrix(active: int, dtype: np.dtype, options: Options) -> bool:
    return active * whole_vectors(active, dtype) * dtype.itemsize <= cache_bytes(options)


def quotas(active: int, free: int, cost: float, dtype: np.dtype, options: Options) -> tuple[int, int] | None:
    """How many violators, and how many of the `free` variables, a working set takes. None is all."""
    if violators := nested_quota(active, cost, options):
        return violators, min(free, violators)
    # Costly kernel values are worth keeping for longer, which takes larger working sets.
    is_costly = cost > COSTLY
    values = cache_bytes(options) // dtype.itemsize // (1 if is_costly else 2)
    capacity = int(values**0.5)
    wanted = max(VIOLATORS_SHARE * active, VIOLATORS_PER_MULTIPLY_ADD * cost, FEWEST_VIOLATORS)
    violators = int(min(wanted, capacity / 2, MOST_COSTLY_VIOLATORS if is_costly else MOST_VIOLATORS))
    fits = active <= capacity or (active <= OVERSIZE * capacity and active * free < FREE_ROWS_SHARE * values)
    free = min(free, capacity - violators)
    is_nearly_all = active <= free + max(
        ALL_PER_VIOLATOR * violators, ALL_PER_MULTIPLY_ADD * cost * is_costly
    )
    return None if fits and is_nearly_all else (violators, free)
