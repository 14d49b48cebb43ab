"""Fewer page faults for a solver that makes and drops arrays of a few megabytes in every step."""

import numpy as np

LARGEST_KEPT = 30 * 2**20  # Bytes. glibc's limit is 32 MB.


def keep_freed_arrays() -> None:
    """glibc gives freed memory back to the system until it has seen a larger block freed, so show it one.

    The block is never touched, so this costs microseconds. It saves a third of a linear fit on narrow rows.
    """
    np.empty(LARGEST_KEPT, np.uint8)
