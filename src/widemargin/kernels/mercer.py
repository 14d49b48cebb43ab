"""Mercer's condition, tried on data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.gram.given import KernelFunction, call_kernel
from widemargin.gram.matrix import row_count, take_rows

MOST_ROWS = 10_000  # Eigenvalues take cubic time.
ROUNDING = 1e-12  # What rounding may do to one kernel value, as a share of the largest.


@dataclass(frozen=True)
class MercerCheck:
    """Whether a kernel's matrix on `n_rows` rows is symmetric and positive semi-definite, up to rounding."""

    is_psd: bool
    smallest_eigenvalue: float
    largest_eigenvalue: float
    is_symmetric: bool
    n_rows: int

    def __bool__(self) -> bool:
        return self.is_psd


def check_mercer(
    kernel: KernelFunction, X: Any, max_rows: int = 1000, random_state: "int | np.random.Generator | None" = 0
) -> MercerCheck:
    """Test a kernel object, or a function k(X, Z), on X or on a random sample of `max_rows` of its rows.

    A negative eigenvalue proves that the function is no kernel. Passing speaks only for the rows tried.
    """
    if not callable(kernel):
        raise TypeError(f"check_mercer takes a kernel object, such as RBF(), or a function. Got {kernel!r}.")
    if not (isinstance(max_rows, int | np.integer) and 1 <= max_rows <= MOST_ROWS):
        raise ValueError(f"max_rows must be an integer from 1 to {MOST_ROWS:,}. Got {max_rows!r}.")
    if row_count(X) > max_rows:
        sample = np.sort(np.random.default_rng(random_state).choice(row_count(X), max_rows, replace=False))
        X = take_rows(X.tocsr() if hasattr(X, "tocsr") else X, sample)
    K = call_kernel(kernel, X, X)
    rounding = ROUNDING * abs(K).max()
    eigenvalues = np.linalg.eigvalsh((K + K.T) / 2)
    is_symmetric = bool(abs(K - K.T).max() <= len(K) * rounding)
    is_psd = is_symmetric and bool(eigenvalues[0] >= -len(K) * rounding)
    return MercerCheck(is_psd, float(eigenvalues[0]), float(eigenvalues[-1]), is_symmetric, len(K))
