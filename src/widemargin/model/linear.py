"""A linear model that keeps its w.

w = Σβx cancels: with a column of large values, such as prices, its terms can be 10¹⁰ times the sum. So the
model keeps the w that the solver verified, and prediction reads nothing else.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from widemargin.gram.checks import checked_matrix
from widemargin.gram.factor import RowFactor, compacted
from widemargin.gram.layout import is_sparse, stacked
from widemargin.gram.linear import products, row_sums
from widemargin.gram.matrix import DOUBLE, UNIT_ROUNDOFF, Matrix
from widemargin.gram.origin import far_origin, moved
from widemargin.kernels import Linear
from widemargin.model.expansion import Model, is_balanced
from widemargin.model.multiclass import class_pairs, coefficient_row
from widemargin.runtime.caching import cached_property

# With many classes, w is far larger than the support vectors. It is then kept only if sums of kernel values
# would round by more than this, and up to this many numbers.
HARMLESS_ROUNDING = 1e-8
MOST_WEIGHTS = 2**27
MOST_DENSE_WEIGHTS = 2**22  # A sparse w of more columns stays sparse in prediction.
VISIBLE_ERROR, SAMPLE = 1e-3, 256  # In a decision value, and the rows on which it is looked for.

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # (function, row, β)


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    w: Matrix  # [function, column]; sparse if the support vectors are.

    @property
    def predicts_from_w(self) -> bool:
        return True

    def primal_weights(self) -> Matrix:
        return self.w

    @cached_property
    def _single_w(self) -> "Matrix | None":
        """w, if there is one function and the device is the CPU. It then needs no tiles, but one pass."""
        if len(self.biases) > 1 or self.device != "cpu":
            return None
        return self.w.toarray() if is_sparse(self.w) and self.w.shape[1] <= MOST_DENSE_WEIGHTS else self.w

    def decision_slices(self, X: Matrix, threads: int = 1, tol: float = 0.0) -> Iterator[np.ndarray]:
        if self._single_w is None:
            return super().decision_slices(X, threads)
        return iter([products(checked_matrix(X, self.w.shape[1]), self._single_w, threads) + self.biases])

    def winners(self, X: Matrix, threads: int = 1) -> np.ndarray:
        if self._single_w is None:
            return super().winners(X, threads)
        return (self.decision_values(X, threads)[:, 0] <= 0).astype(np.intp)

    def as_expansion(self) -> Model:
        """For a format that holds only β: the model if β gives its values, or else each w as a vector."""
        sample = self.vectors[:: 1 + self.vectors.shape[0] // SAMPLE]
        by_beta = Model(self.kernel, self.vectors, self.coefficients, self.biases, self.counts)
        if not sample.shape[0] or (
            _rounding(self.vectors, self.entries(), np.ones(len(self.biases))) < VISIBLE_ERROR
            and abs(by_beta.decision_values(sample) - self.decision_values(sample)).max() < VISIBLE_ERROR
        ):
            return self
        first, second = class_pairs(max(2, len(self.counts)))
        coefficients = np.zeros((len(self.coefficients), len(first)))
        coefficients[coefficient_row(first, second), np.arange(len(first))] = 1
        return Model(
            self.kernel, self.w, coefficients, self.biases, np.bincount(first, minlength=len(self.counts))
        )


def _rounding(vectors: Matrix, entries: Entries, margins: np.ndarray) -> float:
    """About how far a sum of kernel values may be from x·w."""
    function, row, beta = entries
    norms = np.sqrt(RowFactor(vectors).row_squares())
    weighted_norms = np.bincount(function, abs(beta) * norms[row], len(margins)) / margins
    return UNIT_ROUNDOFF[DOUBLE] * norms.max(initial=0) * weighted_norms.max(initial=0)


def with_weights(
    model: Model,
    X: Matrix,
    entries: Entries,
    origin: np.ndarray | None,
    margins: np.ndarray,
    known: dict[int, Matrix],
) -> Model:
    """`model` with each w divided by its margin. Unless `known`, w = Σ β (x − origin) over `entries`."""
    functions = len(model.biases)
    if len(known) < functions:
        function, row, beta = entries
        used, row = np.unique(row, return_inverse=True)
        vectors = X[used]
        size = functions * compacted(vectors).features
        if is_sparse(vectors):
            size = min(size, np.diff(vectors.indptr)[row].sum())
        is_harmless = (
            not known
            and size > vectors.size + len(beta)
            and _rounding(vectors, (function, row, beta), margins) < HARMLESS_ROUNDING
        )
        if is_harmless or (size > MOST_WEIGHTS and not known):
            return model
        order = np.argsort(function, kind="stable")
        order = order[~np.isin(function[order], list(known))]
        offsets = np.searchsorted(function[order], np.arange(functions + 1))
        w = row_sums(moved(vectors, origin), row[order], beta[order], offsets)
    if known:
        w = stacked([known[p] if p in known else w[p : p + 1] for p in range(functions)])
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
    return with_weights(model, model.vectors, entries, origin, np.ones(len(model.biases)), {})
