"""What each column is, and how it becomes features."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from widemargin.tables.categories import ABSENT, UNSEEN, category_codes, count_categories
from widemargin.tables.cells import Spelling
from widemargin.tables.dates import calendar_part, calendar_parts
from widemargin.tables.frames import counted, listed, quoted
from widemargin.tables.statistics import MOST_MEANS, CategoryMeans, WordScores, is_free_text

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_CATEGORIES = 100
MOST_BESIDE_MEANS = 16  # With more categories and a target, so many get 0/1 features and all get means.
FEW_VALUES = 20
MOSTLY = 0.8  # The share of its cells that makes a column one of numbers or dates.
OFTEN_MISSING, MANY_MISSING = 0.05, 10  # From this share or count on, a feature marks the missing cells.
FARTHEST = 1e30  # Standard deviations. Kernel values would overflow not far beyond.

SPARSE = pl.List(pl.Struct({"index": pl.Int64, "value": pl.Float64}))
"""The type of a column that holds a whole sparse row, as a wide LIBSVM file gives."""

IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^(id[\W_]|(index|row|no\.?|nr\.?|#)$))|[a-z]I[dD]$"
)
DATE_NAME = re.compile(r"(?i:(^|[\W_])date$|^date[\W_])|[a-z]Date$")
SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(key|code|number|num|no|nr|phone|account)\.?$")
UNIT = r"^[-+−(]?\s*(\p{Sc})|\d ?(\p{Sc}|[\p{L}°][\p{L}/²³]{0,7})\)?$"


@dataclass(frozen=True)
class Column:
    """How one column becomes features.

    A "number" or "date" x becomes (x − centre) / scale, with `fill` for a missing x; a date's calendar
    `parts` follow. A "category" becomes a 0/1 feature for each of `categories`. It may have a `statistic`
    too, and a "text" has only that. With `marks_missing`, one more feature is 1 where the cell is missing.
    A "subject" becomes its place in `categories`, from 1, or 0 if it is new. A "sparse" column keeps its
    `indices`, each divided by its entry in `scales`.
    """

    name: str
    kind: str  # "number", "date", "category", "text", "subject", "sparse" or "left out"
    note: str = ""
    unit: str = ""
    fill: float = 0.0
    centre: float = 0.0
    scale: float = 1.0
    categories: tuple[str, ...] = ()
    marks_missing: bool = False
    indices: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    parts: tuple[str, ...] = ()
    statistic: CategoryMeans | WordScores | None = None

    @property
    def width(self) -> int:
        if self.kind == "subject":
            return 1
        values = (self.kind in ("number", "date")) + len(self.parts) + len(self.indices)
        return (
            values
            + len(self.categories)
            + (self.statistic.width if self.statistic else 0)
            + self.marks_missing
        )

    @property
    def statistic_span(self) -> slice:
        return slice(len(self.categories), self.width - self.marks_missing)

    def values(self, frame: pl.DataFrame, name: str, spelling: Spelling) -> np.ndarray:
        """The numbers or dates in `frame[name]`, with NaN where one is missing."""
        if self.kind == "number" and frame[name].dtype == pl.Float64 and not spelling.missing:
            ready = frame[name].to_numpy()  # A wide table would spend most of its time on the calls below.
            if not np.isinf(ready).any():
                return ready
        is_date = self.kind == "date"
        values = spelling.days(frame, name) if is_date else spelling.numbers(frame, name, self.unit)
        if (wrong := values.is_nan()).any():
            problem = f"is not a {self.kind}; correct it, or name it in `missing`"
            spelling.refuse(frame, name, wrong, problem)
        return values.to_numpy()

    def encode(self, frame: pl.DataFrame, name: str, spelling: Spelling, out: np.ndarray) -> None:
        """Write this column's features into `out`, which holds zeros."""
        if self.kind == "subject":
            out[:, 0] = np.maximum(category_codes(frame[name], self.categories, spelling.is_missing) + 1, 0)
        elif isinstance(self.statistic, WordScores):
            out[:] = self.statistic.of(spelling.present(frame[name]))
        elif self.kind == "category":
            categories = self.statistic.categories if self.statistic else self.categories
            codes = category_codes(frame[name], categories, spelling.is_missing)
            marked = np.flatnonzero((codes >= 0) & (codes < len(self.categories)))
            out[marked, codes[marked]] = 1
            if self.statistic:
                out[:, self.statistic_span] = self.statistic.of(codes)
            missing = codes == ABSENT
            if len(unseen := np.flatnonzero(codes == UNSEEN)) and len(categories) < MOST_CATEGORIES:
                spelling.unseen.setdefault(name, frame[name][int(unseen[0])])
        else:
            values = self.values(frame, name, spelling)
            missing = np.isnan(values)
            filled = np.where(missing, self.fill, values) - self.centre
            if (absurd := np.abs(filled) > FARTHEST * self.scale).any():
                spelling.refuse(frame, name, pl.Series(absurd), "is absurdly far from the values in training")
            out[:, 0] = filled / self.scale
            for place, part in enumerate(self.parts, 1):
                out[:, place] = calendar_part(part, np.where(missing, self.fill, values))
        if self.marks_missing:
            out[:, -1] = missing

    def encode_sparse(self, cells: pl.Series) -> "csr_array":
        from scipy.sparse import csr_array

        rows, indices, values = _entries(cells)
        known = np.isin(indices, self.indices)
        at = np.searchsorted(self.indices, indices[known])
        scaled = values[known] / np.asarray(self.scales)[at]
        return csr_array((scaled, (rows[known], at)), shape=(len(cells), self.width))


def recognise(frame: pl.DataFrame, name: str, spelling: Spelling) -> Column:
    """Whether a column holds numbers, dates or categories. No fill or scale is learnt yet."""
    cells = frame[name]
    if cells.dtype == SPARSE:
        return Column(name, "sparse")
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Null):
        note = "empty" if cells.dtype == pl.Null else f"holds {cells.dtype.base_type()}"
        return Column(name, "left out", note)
    if cells.dtype in (pl.Date, pl.Datetime, pl.Time):
        return Column(name, "date")
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration:
        return Column(name, "number")
    if cells.dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        return Column(name, "category")

    values = spelling.numbers(frame, name)
    if not values.is_nan().any():
        return Column(name, "number")
    text = spelling.present(cells).drop_nulls()
    # A stray word among many numbers is a mistake, but 0, 1, 2 and 3+ are categories.
    few = text.n_unique() <= min(FEW_VALUES, len(text) // 2)
    needed = len(text) * (1 if few else MOSTLY)
    if values.is_finite().sum() >= needed:
        return Column(name, "number")
    units = text.str.extract(UNIT, 1).fill_null(text.str.extract(UNIT, 2)).drop_nulls().unique()
    if len(units) == 1 and spelling.numbers(frame, name, units[0]).is_finite().sum() >= needed:
        return Column(name, "number", unit=units[0])
    may_be_dates = text.str.contains(r"\d[-/.: ]|[-/ ]\d").sum() >= needed
    if may_be_dates and spelling.days(frame, name).is_finite().sum() >= needed:
        return Column(name, "date")
    return Column(name, "category")


def are_dates(frame: pl.DataFrame, name: str, spelling: Spelling) -> bool:
    """Whether numbers are named as dates and read as such, as a spreadsheet's 45292 and 20240101 do."""
    if not DATE_NAME.search(name):
        return False
    days = spelling.days(frame, name)
    return bool(days.is_finite().any() and not days.is_nan().any())


def learn(column: Column, frame: pl.DataFrame, spelling: Spelling, *, keep: bool, has_target: bool) -> Column:
    """Learn a column's fill, scale or categories, or leave it out. With `keep`, never as an identifier.

    A `statistic` has no weights yet, since they need the target.
    """
    if column.kind == "left out":
        return column
    if column.kind == "subject":
        subjects = tuple(sorted(_ranked(frame[column.name], spelling)[0]))
        return replace(
            column, note=f"{len(subjects):,} subjects; a new one is like none of them", categories=subjects
        )
    if column.kind == "sparse":
        return _learn_sparse(column, frame[column.name])
    if column.kind == "category":
        return _learn_categories(column, frame, spelling, keep, has_target)

    values = column.values(frame, column.name, spelling)
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    missing = len(values) - len(present)
    marks_missing = missing >= min(OFTEN_MISSING * len(values), MANY_MISSING if has_target else np.inf)
    if len(distinct) == 0 or (len(distinct) == 1 and not marks_missing):
        return Column(column.name, "left out", "constant" if len(distinct) else "empty")
    if column.kind == "number" and not keep and (distinct == np.round(distinct)).all():
        if IDENTIFIER_NAME.search(column.name) and len(distinct) <= len(present) / 2:
            return _learn_categories(Column(column.name, "category"), frame, spelling, keep, has_target)
        is_serial = SERIAL_NAME.search(column.name) and len(distinct) == len(values)
        if IDENTIFIER_NAME.search(column.name) or is_serial or _are_row_numbers(distinct, len(values)):
            return Column(column.name, "left out", "an identifier (`numbers` keeps it)")

    if len(distinct) == 2:  # A yes or no, which standardising would blow up where one of them is rare.
        centre = distinct[0]
        scale = distinct[1] - distinct[0]
        note = "scaled to 0 and 1"
    else:
        size = np.abs(distinct).max() or 1.0  # Keeps the squares of extreme values finite.
        centre = (present / size).mean() * size
        scale = (present / size).std() * size
        note = "standardised"
    if column.kind == "date" and has_target and (parts := calendar_parts(distinct)):
        column = replace(column, parts=parts)
        note += ", with its " + ", ".join(dict.fromkeys(part.split(" (")[0] for part in parts))
    fill = float(np.median(present))
    if missing:
        shown = np.datetime64(int(fill), "D") if column.kind == "date" else f"{fill:g}"
        note += f"; {missing:,} missing, filled with {shown}" + " and marked" * marks_missing
    column = replace(column, note=note, fill=fill, marks_missing=marks_missing)
    return replace(column, centre=float(centre), scale=float(scale) or 1.0)


def _are_row_numbers(distinct: np.ndarray, rows: int) -> bool:
    """Whether whole numbers, none repeated, lie as close together as row numbers do, and are not years."""
    years = distinct[0] >= 1700 and distinct[-1] <= 2100
    return len(distinct) == rows >= FEW_VALUES and distinct[-1] - distinct[0] < 1.5 * rows and not years


def _ranked(cells: pl.Series, spelling: Spelling) -> tuple[list[str], int]:
    """The categories, from the commonest down, and the number of cells that have one."""
    counts = count_categories(cells)
    ranked = [text for text, _ in counts.most_common() if not spelling.is_missing(text)]
    return ranked, sum(counts[text] for text in ranked)


def _learn_categories(
    column: Column, frame: pl.DataFrame, spelling: Spelling, keep: bool, has_target: bool
) -> Column:
    if has_target and not keep and is_free_text(text := spelling.present(frame[column.name])):
        words = WordScores.common_in(text)
        if words.words:
            return Column(
                column.name, "text", f"scored by its {len(words.words):,} commonest words", statistic=words
            )
    ranked, present = _ranked(frame[column.name], spelling)
    missing = len(frame) - present
    if len(ranked) + (missing > 0) < 2:
        return Column(column.name, "left out", "constant" if ranked else "empty")
    mostly_distinct = len(ranked) > max(present / 2, FEW_VALUES) or len(ranked) == len(frame)
    if mostly_distinct and not keep:
        what = f"{len(ranked):,} different texts, such as {quoted(min(ranked))}"
        return Column(column.name, "left out", f"an identifier or free text: {what} (`categories` keeps it)")
    has_means = has_target and len(ranked) > MOST_BESIDE_MEANS
    most = MOST_BESIDE_MEANS if has_means else MOST_CATEGORIES
    kept = sorted(ranked[:most], key=str.casefold)
    note = listed(kept, most=4)
    if len(ranked) > len(kept):
        note = f"the commonest {len(kept)} of {len(ranked):,}: {note}"
    if has_means:
        column = replace(column, statistic=CategoryMeans((*kept, *ranked[most:MOST_MEANS]), np.empty((0, 0))))
        note += "; and each one's mean target"
    if missing:
        note += f"; {missing:,} missing, a category of their own"
    return replace(column, note=note, categories=tuple(kept), marks_missing=missing > 0)


def _entries(cells: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, index and value of each entry of a sparse column."""
    entries = cells.explode().drop_nulls().struct
    rows = np.repeat(np.arange(len(cells)), cells.list.len().fill_null(0).to_numpy())
    return rows, entries.field("index").to_numpy(), entries.field("value").to_numpy()


def _learn_sparse(column: Column, cells: pl.Series) -> Column:
    _, indices, values = _entries(cells)
    kept, at = np.unique(indices[values != 0], return_inverse=True)
    largest = np.ones(len(kept))  # Values within ±1, such as tf-idf, are already weighted as they should be.
    np.maximum.at(largest, at, np.abs(values[values != 0]))
    note = f"{counted(len(kept), 'feature')}, each brought within ±1"
    return replace(column, note=note, indices=tuple(kept.tolist()), scales=tuple(largest.tolist()))
