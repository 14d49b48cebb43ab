"""Numbers, dates and missing values, as people spell them."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import polars as pl

from widemargin.tables.dates import SECONDS_A_DAY, days_from_text
from widemargin.tables.frames import LINE, fold, quoted

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "<na>", "\\n", "(blank)", "?"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
USUALLY_MISSING = frozenset({"none", "nil", "missing", "-", "--", "---", "–", "—", ".", ".."})
"""Usually a missing value too, but sometimes the name of a class."""

ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d)?")


class Ambiguity(NamedTuple):
    """A way in which a cell can have two readings."""

    option: str
    ambiguous: str  # The pattern of such a cell.
    evidence: dict[str, str]  # For each answer, the pattern of a cell that only it can read.
    question: str


def _decimal_evidence(mark: str, other: str) -> str:
    not_thousands = rf"\d*{mark}(\d\d?|\d{{4,}})|(0?|\d{{4,}}){mark}\d+"
    grouped = rf"\d+({other}\d{{3}})+{mark}\d+|\d+({other}\d{{3}}){{2,}}|\d+( \d{{3}})+{mark}\d+"
    return rf"^[-+]?({not_thousands}|{grouped})$"


_OVER_12 = r"(1[3-9]|[23]\d)"
DECIMAL = Ambiguity(
    "decimal",
    r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$",
    {".": _decimal_evidence(r"\.", ","), ",": _decimal_evidence(",", r"\.")},
    "may have decimals or thousands; set `decimal` to '.' or ','",
)
ORDER = Ambiguity(
    "dates",
    r"^(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/](\d\d|\d{4})\b",
    {
        "day-first": rf"^{_OVER_12}[-/]\d\d?[-/](\d\d|\d{{4}})\b",
        "month-first": rf"^\d\d?[-/]{_OVER_12}[-/](\d\d|\d{{4}})\b",
    },
    "may have the day or the month first; set `dates` to day-first or month-first",
)


@dataclass
class Spelling:
    """Reads the cells of one table.

    Most cells can be read in one way only. For the rest (1,234 and 01/02/2024) the answer comes from
    the other cells of their column, or else from `decimal` and `dates`, or else it is an error.
    """

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    separator: str | None = None  # Of a text file, whose rows are named by their lines.
    answers: dict[tuple[str, str], str] = field(default_factory=dict)  # By option and column.
    unseen: dict[str, object] = field(default_factory=dict)  # Each column's first category not in training.

    @property
    def place(self) -> str:
        return "line" if self.separator else "row"

    def completed(self, frame: pl.DataFrame, trained: "Spelling | None" = None) -> "Spelling":
        """Fill in what is unknown: from the first rows if they agree, or else as training read its table."""
        trained = trained or Spelling()
        head = frame.head(max(100_000 // frame.width, 1))
        cells = pl.concat([pl.Series(dtype=pl.String), *(text for text in head if text.dtype == pl.String)])
        cells = cells.str.strip_chars()
        marks, orders = _proven_answers(DECIMAL, cells), _proven_answers(ORDER, cells)
        decimal = self.decimal or (marks[0] if len(marks) == 1 else None)
        dates = self.dates or (orders[0] if len(orders) == 1 else trained.dates)
        if decimal is None and self.separator == trained.separator:
            decimal = trained.decimal
        # Assume decimal points if commas separate the cells, or if no number has one and semicolons do not.
        no_commas = self.separator != ";" and not cells.str.contains(r"^\W*[\d.]+,\d+$").any()
        if decimal is None and (self.separator == "," or no_commas):
            decimal = "."
        return Spelling(decimal, dates, tuple(dict.fromkeys(trained.missing + self.missing)), self.separator)

    def is_missing(self, text: str) -> bool:
        key = fold(text)
        return key in MISSING or key in USUALLY_MISSING or key in map(fold, self.missing)

    def present(self, cells: pl.Series) -> pl.Series:
        """Text without its padding, and null where it spells a missing value."""
        text = cells.cast(pl.String).str.normalize("NFKC").str.strip_chars(" \t\r\n\0")
        absent = text.str.to_lowercase().is_in([*MISSING, *USUALLY_MISSING, *map(fold, self.missing)])
        return text.set(absent.fill_null(False), None)

    def numbers(self, frame: pl.DataFrame, name: str, unit: str = "") -> pl.Series:
        """A column's numbers: null where one is missing, and NaN where a cell holds something else."""
        cells = frame[name]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64).fill_nan(None)
        elif cells.dtype == pl.Duration:
            values = cells.dt.total_microseconds() / 1e6
        elif (plain := self._plain_numbers(cells.cast(pl.String), name)) is not None:
            values = plain
        else:
            values = self._written_numbers(frame, name, unit)
        if self.missing:  # Codes such as -999, however they are written.
            codes = pl.Series(self.missing).cast(pl.Float64, strict=False).drop_nulls()
            values = values.set(values.is_in(codes.to_list()).fill_null(False), None)
        infinite = values.is_infinite()
        return values.set(infinite.fill_null(False), float("nan")) if infinite.any() else values

    def _plain_numbers(self, text: pl.Series, name: str) -> pl.Series | None:
        """The quick way, for a column that holds only bare numbers and missing values."""
        decimal = self.answers.get((DECIMAL.option, name), self.decimal)
        if decimal != "." and text.str.contains(".", literal=True).any():
            return None
        bare = text.str.replace(",", ".", literal=True) if decimal == "," else text
        values = bare.cast(pl.Float64, strict=False)
        if values.null_count() > text.null_count():
            rest = text.filter(values.is_null()).drop_nulls().unique()
            if not all(map(self.is_missing, rest)):
                return None
        return values.fill_nan(None)

    def _written_numbers(self, frame: pl.DataFrame, name: str, unit: str) -> pl.Series:
        present = self.present(frame[name])
        text = present.str.replace(unit, "", literal=True) if unit else present
        percent = text.str.ends_with("%").fill_null(False)
        text = text.str.strip_suffix("%").str.strip_chars().str.replace("[−–]", "-")
        text = text.str.replace(r"^\(\s*(.*\S)\s*\)$|^(.*\d)-$", "-${1}${2}")  # As accountants write -12.
        comma = text.str.contains(DECIMAL.evidence[","]) | text.str.contains(r"^[-+]?\d+,\d+[eE][-+]?\d+$")
        if self._answer(DECIMAL, frame, name, text) == ",":
            comma |= text.str.contains(DECIMAL.ambiguous)
        text = text.str.replace_many([",", "."], [".", ","]).zip_with(comma.fill_null(False), text)
        grouped = text.str.contains(r"^[-+]?\d{1,3}((,\d\d)*([, '’]\d{3})+)(\.\d*)?$").fill_null(False)
        values = text.str.replace_all("[, '’]", "").zip_with(grouped, text).cast(pl.Float64, strict=False)
        return _flag_unread((values / 100).zip_with(percent, values), present)

    def days(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """A column's dates as days since 1970, with null and NaN as in `numbers`."""
        cells = frame[name]
        if cells.dtype == pl.String:  # The quick way, for a column in one ISO 8601 layout.
            first = str(cells.drop_nulls().first())
            if ISO.fullmatch(first) and (cells.str.len_bytes() == len(first)).all():
                layout = "%Y-%m-%d" + f"{first[10:11]}%H:%M:%S" * (len(first) > 10)
                moments = cells.str.to_datetime(layout, strict=False, cache=False)
                cells = moments if moments.null_count() == cells.null_count() else cells
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.dt.epoch("ms") / (1000 * SECONDS_A_DAY)
        text = self.present(cells)
        day_first = self._answer(ORDER, frame, name, text) != "month-first"
        distinct = text.drop_nulls().unique()
        days = days_from_text(distinct, day_first)
        return _flag_unread(text.replace_strict(distinct, days, default=None, return_dtype=pl.Float64), text)

    def _answer(self, ambiguity: Ambiguity, frame: pl.DataFrame, name: str, text: pl.Series) -> str | None:
        """How to read the ambiguous cells of a column, the same in every batch of its rows."""
        proven = _proven_answers(ambiguity, text)
        earlier = self.answers.get((ambiguity.option, name))
        ambiguous = text.str.contains(ambiguity.ambiguous)
        answer = earlier or (proven[0] if proven else getattr(self, ambiguity.option))
        if not proven and not ambiguous.any():
            return answer
        if answer is None:
            self.refuse(frame, name, ambiguous, ambiguity.question)
        for other in proven:
            if other != answer and (earlier or ambiguity is ORDER or ambiguous.any()):
                clash = f"needs `{ambiguity.option}` {other!r}, but other cells were read with {answer!r}"
                self.refuse(frame, name, text.str.contains(ambiguity.evidence[other]), clash)
        if len(proven) < 2:
            self.answers[ambiguity.option, name] = answer
        return answer

    def refuse(self, frame: pl.DataFrame, name: str, wrong: pl.Series, problem: str) -> NoReturn:
        """Raise an error about the first of the `wrong` cells of a column."""
        line, cell = frame.filter(wrong).sort(LINE).select(LINE, name).row(0)
        raise ValueError(f"{self.place} {line}, column {name!r}: {quoted(cell)} {problem}")


def _proven_answers(ambiguity: Ambiguity, text: pl.Series) -> list[str]:
    return [answer for answer, pattern in ambiguity.evidence.items() if text.str.contains(pattern).any()]


def _flag_unread(values: pl.Series, text: pl.Series) -> pl.Series:
    return values.set(values.is_null() & text.is_not_null(), float("nan"))
