"""A preconditioner for I + SKS, with S diagonal, by randomly pivoted Cholesky (Chen et al., 2022)."""

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.runtime.forks import no_fork

ROUNDING = 1e-14  # The share of a kernel value that is lost in the factorisation.
FIRST_PIVOTS, MOST_PIVOTS = 32, 128  # In one round.


class LowRank:
    """SKS ≈ FᵀF + a diagonal remainder. If the kernel's rank is at most `rank`, nothing remains."""

    def __init__(
        self, gram: Gram, rows: np.ndarray, s: np.ndarray, diagonal: np.ndarray, rank: int, threads: int
    ) -> None:
        F, found = np.empty((min(rank, len(rows)), len(rows))), 0
        whole, random = s**2 * diagonal, np.random.default_rng(0)
        remainder = whole.clip(0)
        # Beside I, a remainder whose trace is below 1 no longer matters.
        while found < len(F) and remainder.sum() > 1:
            count = min(max(found, FIRST_PIVOTS), MOST_PIVOTS, rank - found, int(np.count_nonzero(remainder)))
            pivots = np.argpartition(-remainder / random.exponential(size=len(rows)), count - 1)[:count]
            block = gram.block(rows[pivots], rows, threads)
            block *= s
            block *= s[pivots, None]
            if found:
                block -= F[:found, pivots].T @ F[:found]
            values, vectors = np.linalg.eigh(block[:, pivots])
            kept = np.flatnonzero(values > ROUNDING * whole[pivots].sum())[found - len(F) :]
            if not len(kept):
                break
            new = np.matmul((vectors[:, kept] / np.sqrt(values[kept])).T, block, out=F[found:][: len(kept)])
            found += len(kept)
            remainder -= np.einsum("ij,ij->j", new, new)
            remainder[remainder < ROUNDING * whole] = 0
        self.is_cut_short = found == rank and remainder.sum() > 1
        self.scale, self.F = 1 / np.sqrt(1 + remainder), F[:found]
        self.F *= self.scale
        inner = self.F @ self.F.T
        inner.flat[:: found + 1] = inner.diagonal() * (1 + ROUNDING) + 1
        self.factor = np.linalg.cholesky(inner).T

    def solve(self, x: np.ndarray) -> np.ndarray:
        """About (I + SKS)⁻¹x, by Woodbury's identity."""
        with no_fork():
            from scipy.linalg import cho_solve  # Slow to import, and most fits never get here.

        x = self.scale * x
        return self.scale * (x - cho_solve((self.factor, False), self.F @ x, check_finite=False) @ self.F)
