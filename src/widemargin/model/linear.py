"""A linear model that keeps its w.

w = Σβx cancels: with a column of large values, such as prices, its terms can be 10¹⁰ times the sum. So it is
summed once, by the routine that the solver verified it with, and prediction reads nothing else.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.gram.layout import is_sparse
from widemargin.gram.linear import row_sums
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF, Matrix
from widemargin.gram.origin import far_origin, moved
from widemargin.kernels import Linear
from widemargin.model.expansion import Model, is_balanced

# With many classes, w is far larger than the support vectors. It is then kept only if sums of kernel values
# would round by more than this, and up to this many numbers.
HARMLESS_ROUNDING = 1e-8
MOST_WEIGHTS = 2**27


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    w: Matrix  # [function, column]; sparse if the support vectors are.

    @property
    def predicts_from_w(self) -> bool:
        return True

    def primal_weights(self) -> Matrix:
        return self.w


def with_weights(
    model: Model,
    X: Matrix,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    origin: np.ndarray | None,
    margins: np.ndarray,
) -> Model:
    """`model` with w = Σ β (x − origin) / margin, for `entries` that are (function, row of X, β)."""
    function, row, beta = entries
    used, row = np.unique(row, return_inverse=True)
    vectors = X[used]
    functions = len(model.biases)
    width = len(np.unique(vectors.indices)) if is_sparse(vectors) else vectors.shape[1]
    if functions * width > vectors.size + len(beta):
        squares = vectors.multiply(vectors) if is_sparse(vectors) else vectors**2
        norms = np.sqrt(np.asarray(squares.sum(axis=1)).ravel())
        weighted_norms = np.bincount(function, abs(beta) * norms[row], functions) / margins
        rounding = UNIT_ROUNDOFF[DOUBLE] * norms.max(initial=0) * weighted_norms.max(initial=0)
        if rounding < HARMLESS_ROUNDING or functions * width > MOST_WEIGHTS:
            return model

    order = np.argsort(function, kind="stable")
    offsets = np.searchsorted(function[order], np.arange(functions + 1))
    w = row_sums(moved(vectors, origin), row[order], beta[order], offsets)[:-1]
    if is_sparse(w):
        w.data /= np.repeat(margins, np.diff(w.indptr))
    else:
        w /= margins[:, None]
    return LinearModel(model.kernel, model.vectors, model.coefficients, model.biases, model.counts, w)


def with_own_weights(model: Model) -> Model:
    """For a model from a file that holds only β."""
    if not (isinstance(model.kernel, Linear) and model.counts.any()):
        return model
    entries = model.entries()
    all_rows = np.arange(model.counts.sum())
    origin = far_origin(model.vectors, all_rows) if is_balanced(entries[2]) else None
    return with_weights(model, model.vectors, entries, origin, np.ones(len(model.biases)))
