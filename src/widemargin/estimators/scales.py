"""Noticing columns so unequal in scale that a distance kernel cannot see most of them."""

import sys
import traceback
import warnings
from itertools import takewhile

import numpy as np

from widemargin.gram.layout import used_columns
from widemargin.gram.matrix import Matrix
from widemargin.training.data import TrainingSet

SAMPLE = 64  # Rows.
# A column is unseen if all of its range is this many times less than one deviation of another column.
UNSEEN = 15
UNSEEN_IN_COUNTS = 1000  # Counts share one unit, and a common word rightly varies more than a rare one.
MANY_COLUMNS = 32  # So many columns of whole numbers, none negative, are taken for counts.
MOST_NAMED = 5
CENTRED = 1e-9  # Of the largest value. Only rounding leaves every mean so small.


class ScaleWarning(UserWarning):
    """The columns are so unequal in scale that a distance kernel cannot see most of them."""


def callers_level() -> int:
    """The `stacklevel` of the first frame outside the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in takewhile(lambda module: module.startswith("widemargin."), modules))


def _is_centred(X: Matrix, sample: np.ndarray) -> bool:
    """Then a transformer made the columns, such as PCA or `RelevanceScaler`, and their scales are meant."""
    is_dense = isinstance(X, np.ndarray)
    return is_dense and bool(abs(X.mean(axis=0, dtype=float)).max() < CENTRED * abs(sample).max())


def warn_of_unequal_scales(data: TrainingSet, names: np.ndarray | None, is_gamma_scaled: bool) -> None:
    """With gamma="scale" a column far from the others, such as a timestamp, blinds the kernel as well."""
    rows, columns = used_columns(data.X[data.sample(SAMPLE)])
    values = rows.T.copy()  # [column, row]
    high, low = values.max(axis=1), values.min(axis=1)
    ranges = np.sort((high - low)[high > low])
    if not len(ranges):
        return
    typical = ranges[(len(ranges) - 1) // 2]
    if high.max() - low.min() < UNSEEN * typical:
        return
    sizes = values.std(axis=1)
    if is_gamma_scaled:
        means = values.mean(axis=1)
        sizes = np.hypot(sizes, (means - np.median(means)) / np.sqrt(len(means)))
    is_counts = low.min() >= 0 and (
        2 * np.count_nonzero(values) < values.size or (len(values) >= MANY_COLUMNS and not (values % 1).any())
    )
    large = np.flatnonzero(sizes > (UNSEEN_IN_COUNTS if is_counts else UNSEEN) * typical)
    if len(large) and not _is_centred(data.X, values):
        worst = columns[large[np.argsort(-sizes[large])]][:MOST_NAMED].tolist()
        listed = ", ".join(repr(column if names is None else names[column]) for column in worst)
        listed += f" and {len(large) - MOST_NAMED} more" * (len(large) > MOST_NAMED)
        warnings.warn(
            f"The kernel can hardly see most columns of X, because column{'s' * (len(large) > 1)} {listed} "
            f"dwarf{'s' * (len(large) == 1)} them: a scale of {sizes.max():.3g}, where a typical one spans "
            f"{typical:.3g}. Standardise the columns, as with make_pipeline(StandardScaler(), model).",
            ScaleWarning,
            stacklevel=callers_level(),
        )
