"""The column to predict."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from widemargin.gram.matrix import LARGEST
from widemargin.tables.categories import ABSENT, category_codes, category_key, count_categories
from widemargin.tables.cells import USUALLY_MISSING, Spelling
from widemargin.tables.columns import FEW_VALUES, Column, recognise
from widemargin.tables.frames import LINE, WEIGHT, counted, find_columns, fold, listed, names_of, tidy

MOST_CLASSES = 500
COMMON = 0.05  # A word such as "none" names a class if it has this share of the rows.


@dataclass(frozen=True)
class Target:
    """An SVM learns each row's position in `classes` or, with no classes, (y − centre) / scale."""

    name: str
    classes: tuple[Hashable, ...] = ()
    unit: str = ""
    centre: float = 0.0
    scale: float = 1.0
    least: float = -math.inf  # Of a prediction. It is 0 if no training value was negative.

    @property
    def texts(self) -> list[str]:
        return [tidy(text) for text in pl.Series(self.classes).cast(pl.String)]

    def read(self, frame: pl.DataFrame, spelling: Spelling, name: str | None = None) -> np.ndarray:
        """Each row's value or class position; NaN where it has none, and negative for an unknown class."""
        [name] = find_columns([name or self.name], names_of(frame))
        if not self.classes:
            return Column(name, "number", unit=self.unit).values(frame, name, spelling)
        codes = category_codes(frame[name], self.texts, spelling.is_missing)
        return np.where(codes == ABSENT, np.nan, codes)

    def scaled_to(self, values: np.ndarray) -> "Target":
        if self.classes:
            return self
        least = 0.0 if values.min() >= 0 else -math.inf
        return replace(self, centre=float(values.mean()), scale=float(values.std()) or 1.0, least=least)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.intp) if self.classes else (values - self.centre) / self.scale

    def decode(self, predicted: np.ndarray) -> np.ndarray:
        return predicted if self.classes else np.maximum(predicted * self.scale + self.centre, self.least)


def task_of(target: Target | None) -> str:
    return "novelty" if target is None else "classification" if target.classes else "regression"


def weighed(
    frame: pl.DataFrame, spelling: Spelling, name: str | None, sample_weight: pl.Series | None = None
) -> pl.DataFrame:
    """With a WEIGHT column: the named column times `sample_weight`. Rows of weight 0 are left out."""
    weights = np.ones(len(frame))
    if sample_weight is not None and len(sample_weight) != len(frame):
        raise ValueError(f"X has {counted(len(frame), 'row')}, but sample_weight has {len(sample_weight):,}")
    for cells in ([] if name is None else [frame[name]]) + ([] if sample_weight is None else [sample_weight]):
        alone = pl.DataFrame([frame[LINE], cells])
        values = Column(cells.name, "number").values(alone, cells.name, spelling)
        if not (values >= 0).all():
            spelling.refuse(
                alone, cells.name, pl.Series(~(values >= 0)), "is no weight, which is a number from 0 up"
            )
        weights *= values
    if len(weights) and not weights.any():
        raise ValueError("every row has the weight 0")
    return frame.with_columns(pl.Series(WEIGHT, weights)).filter(weights > 0)


def labelled_rows(
    frame: pl.DataFrame, spelling: Spelling, target: Target | None
) -> tuple[pl.DataFrame, np.ndarray, list[str]]:
    """The rows that have a target, its values (zeros in novelty detection), and a note if others lack one."""
    y = target.read(frame, spelling) if target else np.zeros(len(frame))
    labelled = ~np.isnan(y)
    others = frame[LINE].filter(~labelled)
    left_out = f"left out {counted(len(others), 'row')} with no target"
    notes = [f"{left_out}, the first being {spelling.place} {first}" for first in others.head(1)]
    return frame.filter(labelled), y[labelled], notes


def recognise_target(frame: pl.DataFrame, name: str, spelling: Spelling, task: str) -> Target:
    """Tell classes from quantities, unless `task` does."""
    column = Column(name, "category") if task == "classification" else recognise(frame, name, spelling)
    if column.kind not in ("number", "category"):
        raise ValueError(f"the target {name!r} must hold classes or numbers, but holds {column.kind} values")
    if task == "regression" or column.kind == "number":
        values = replace(column, kind="number").values(frame, name, spelling)
        distinct = np.unique(values[~np.isnan(values)])
        _require_two(name, distinct[:2].tolist())
        if task == "regression" or not _are_class_numbers(distinct, len(values), name):
            if (is_huge := abs(values) > LARGEST).any():
                spelling.refuse(frame, name, pl.Series(is_huge), f"is beyond the limit of {LARGEST:g}")
            return Target(name, unit=column.unit)

    classes = _classes(frame[name], spelling)
    _require_two(name, classes)
    if len(classes) > min(MOST_CLASSES, max(FEW_VALUES, len(frame) / 2)):
        raise ValueError(
            f"the target {name!r} has {len(classes):,} different values in {len(frame):,} rows, such as "
            f"{listed(classes, most=3)}; there can be {MOST_CLASSES} classes, and no more than half the rows"
        )
    return Target(name, tuple(classes))


def _require_two(name: str, values: Sequence[Hashable]) -> None:
    if len(values) < 2:
        found = f"only one class, {listed(values)}" if values else "no values"
        raise ValueError(f"the target {name!r} has {found}, so there is nothing to learn")


def _are_class_numbers(distinct: np.ndarray, rows: int, name: str) -> bool:
    named_so = re.search(r"(?i)(^|[\W_])(class|label|category)$", name)
    most = min(MOST_CLASSES if named_so else FEW_VALUES, rows / 4)
    # Codes lie close together; a dozen prices such as 1200 and 4500 do not.
    close = distinct[-1] - distinct[0] < 10 * len(distinct) or named_so
    are_whole = (distinct == np.round(distinct)).all()
    return len(distinct) == 2 or bool(are_whole and len(distinct) <= most and close)


def _classes(cells: pl.Series, spelling: Spelling) -> Sequence[Hashable]:
    counts = count_categories(cells)
    declared = set(map(fold, spelling.missing))

    def is_class(text: str) -> bool:
        common_word = fold(text) in USUALLY_MISSING - declared and counts[text] >= COMMON * len(cells)
        return common_word or not spelling.is_missing(text)

    texts = [text for text in counts if is_class(text)]
    if cells.dtype.is_integer() or cells.dtype.is_float() or cells.dtype == pl.Boolean:
        distinct = cells.drop_nulls().unique().sort()
        kept = distinct.filter(distinct.cast(pl.String).is_in(texts))
        # A float32's 0.1 must stay 0.1, to be matched as text later.
        return (kept.cast(pl.String).cast(pl.Float64) if cells.dtype.is_float() else kept).to_list()
    if all(re.fullmatch(r"-?\d+(\.\d+)?", category_key(text)) for text in texts):
        return sorted(texts, key=lambda text: float(category_key(text)))
    return sorted(texts)
