"""A Gaussian process's log marginal likelihood (Rasmussen and Williams, 2006, equations 5.8 and 5.9).

L = −½ yᵀRy + ½ log |R|,   R = (K + σ²I)⁻¹,   ∂L/∂K = ½ (ααᵀ − R),   α = Ry
"""

import numpy as np
from scipy.linalg.lapack import spotrf, strtri

from widemargin.gram.matrix import SINGLE

JITTER = 2e-5  # Of K's diagonal. With this much more noise, float32 nearly always finds a Cholesky factor.


def _inverse(K: np.ndarray, noise: float) -> np.ndarray:
    jitter = JITTER * float(K[0, 0])
    while True:
        noisy = K.copy()
        noisy.flat[:: len(K) + 1] += noise + jitter
        factor, failed_at = spotrf(noisy.T, lower=True, overwrite_a=True)
        if not failed_at:
            V, _ = strtri(factor, lower=True, overwrite_c=True)
            return np.asarray(V.T @ V)
        jitter *= 10


def slope(K: np.ndarray, noise: float, Y: np.ndarray) -> np.ndarray:
    """∂L/∂K, as a mean over Y's columns. `noise` is σ²."""
    R = _inverse(K, noise)
    alpha = R @ Y.astype(SINGLE)
    return np.asarray((np.dot(alpha, alpha.T / Y.shape[1]) - R) / 2)
