"""The values that each parameter may take, and where a search starts: at the data's own scale."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L1, LAPLACIAN_L2
from widemargin.gram.layout import used_columns
from widemargin.gram.matrix import Gram
from widemargin.kernels import Kernel
from widemargin.model.expansion import AnyKernel
from widemargin.problem.formulations import target_spread
from widemargin.training.data import TrainingSet
from widemargin.tuning.grams import with_gamma

SAMPLE = 128  # Rows.
NEGLIGIBLE = 1e-200  # A smaller value counts as 0, since its reciprocal might overflow.
WIDEST_COLUMN = 10  # Times the median column's standard deviation.
METRICS = {GAUSSIAN: "sqeuclidean", LAPLACIAN_L1: "cityblock", LAPLACIAN_L2: "euclidean"}


class Axis(NamedTuple):
    """The values that the user listed or, on a free axis, the one to start from."""

    values: Sequence[Any] = (None,)  # Numbers, "scale" or "auto"; None for a parameter that does not apply.
    is_free: bool = False

    @property
    def middle(self) -> Any:
        return self.values[len(self.values) // 2]


def _typical(values: np.ndarray) -> float:
    """The power of two nearest to the median of the positive values, or 1."""
    values = values[(values > NEGLIGIBLE) & (values < np.inf)]
    return 2.0 ** round(math.log2(np.median(values))) if len(values) else 1.0


def typical_gamma(kernel: AnyKernel, data: TrainingSet) -> float:
    """1 over what γ multiplies in the kernel's formula: the distance between two rows, or else x·x."""
    from scipy.spatial.distance import pdist

    # A compound kernel has several formulas, so γ = 0 marks the one whose γ is searched.
    marked = with_gamma(kernel, 0.0)
    assert isinstance(marked, Kernel)
    leaf = next(leaf for term in marked.terms() for leaf in term.leaves if leaf.gamma == 0)
    rows = data.X[data.sample(SAMPLE)].astype(float)
    X, _ = used_columns(rows if leaf.view is None else leaf.view(rows))
    return 1 / _typical(pdist(X, METRICS[leaf.formula]) if leaf.formula in METRICS else (X * X).sum(axis=1))


def typical_target(data: TrainingSet) -> float:
    """How far a regression's targets vary."""
    return _typical(np.array([target_spread(data.y, data.weights)]))


def typical_c(gram: Gram, data: TrainingSet) -> float:
    """The C at which one row can move f by about 1: 1 over its weight and its distance in feature space."""
    sample = data.sample(SAMPLE)
    if gram.has_factor:
        distances = _distances_at_one_scale(used_columns(data.X[sample])[0])
    else:
        K = gram.block(sample, sample)
        distances = K.diagonal()[:, None] + K.diagonal() - 2 * K
    return 1 / _typical(distances) / _typical(data.weights)


def _distances_at_one_scale(X: np.ndarray) -> np.ndarray:
    """Squared. A linear model gives a huge column a tiny weight, so it is the other columns that need C."""
    from scipy.spatial.distance import pdist

    spreads = X.std(axis=0)
    most = WIDEST_COLUMN * np.quantile(spreads[spreads > 0], 0.5, method="lower") if spreads.any() else 1.0
    return pdist(X * (most / np.maximum(spreads, most)), "sqeuclidean")
