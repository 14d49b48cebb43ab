"""`Embedding`: the learnt part of a table's kernel. It maps features to those that its terms read."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L1
from widemargin.kernels import RBF, Kernel, Laplacian, Sum

FORMULAS = LAPLACIAN_L1, GAUSSIAN, LAPLACIAN_L1
KERNELS = {LAPLACIAN_L1: Laplacian, GAUSSIAN: RBF}
# A subject is whoever several rows are about, such as a patient. Its number is written in digits, so that the
# features stay small enough for float32.
BASE, DIGITS = 32, 5
DIGIT_WEIGHT = 14.0  # Two subjects' rows are at least so far apart, and e⁻¹⁴ is as good as 0.


def subject_features(numbers: np.ndarray) -> np.ndarray:
    return DIGIT_WEIGHT * (numbers[:, None] // BASE ** np.arange(DIGITS) % BASE)


@dataclass(frozen=True, eq=False)
class Embedding:
    """Each feature x is warped to z, by a rising broken line that is flat beyond its knots. Then

        K = s₀ exp(−‖w₀(z − z′)‖₁) + s₁ exp(−‖M w₁(z − z′)‖²) + s₂ exp(−‖w₂(z − z′)‖₁)

    The first term is wide, and so nearly a sum of one function of each feature. The last is narrow. If the
    rows have subjects, whose numbers then follow the features, it is 0 between two subjects.
    """

    knots: np.ndarray  # [feature, knot]
    levels: np.ndarray  # z at each knot.
    weights: np.ndarray  # w[term, feature]
    shares: np.ndarray  # s[term], which add up to 1.
    mixed: np.ndarray  # M is the identity, but among these features.
    mixing: np.ndarray
    has_subjects: bool

    def __post_init__(self) -> None:
        terms, features = len(FORMULAS), len(self.knots)
        shapes = self.levels.shape, self.weights.shape, self.shares.shape, self.mixing.shape
        is_listed = self.mixed.dtype.kind == "i" and np.isin(self.mixed, np.arange(features)).all()
        if shapes != (self.knots.shape, (terms, features), (terms,), 2 * self.mixed.shape) or not is_listed:
            raise ValueError("the arrays of an Embedding do not match")

    @property
    def width(self) -> int:
        return self.weights.size + DIGITS * self.has_subjects

    def kernel(self) -> Kernel:
        """K, as a function of the embedded rows."""
        count = self.weights.shape[1]
        starts = [*range(0, self.weights.size, count), self.width]
        terms = zip(self.shares.tolist(), FORMULAS, pairwise(starts), strict=True)
        return Sum(tuple(share * KERNELS[formula]().on(slice(*span)) for share, formula, span in terms))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        Z = np.array([np.interp(*line) for line in zip(X.T, self.knots, self.levels, strict=False)])
        terms = self.weights[:, :, None] * Z
        # BLAS would round a row differently among other rows.
        terms[1, self.mixed] = np.einsum("jk,ji->ki", self.mixing, terms[1, self.mixed])
        embedded = np.empty((len(X), self.width))
        embedded[:, : self.weights.size] = terms.reshape(self.weights.size, len(X)).T
        if self.has_subjects:
            embedded[:, self.weights.size :] = subject_features(X[:, -1])
        return embedded
