"""Tell a line of names or of units from a row of data, by comparing it with the rows below it."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import islice, pairwise

from widemargin.tables.frames import fold

# The start of a number or a date, but not of a unit such as 1/min, 10^3 or [1].
VALUE = re.compile(r"[^\w\[]*\d(?!\d*(/[^\W\d]|\^))")
PLAIN_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
DASHES = re.compile(r"[:+ ]*[-–—=_][-–—=_:+ ]*")
BRACKETED = re.compile(r"\(.*\)|\[.*\]")
CELLS_PER_KIND = 25
MOST_SHAPES_ALIKE = 0.8
YEARS = range(1700, 2101)
LONG_SERIES = 6  # Chance puts this many numbers in order once in 360 times.

IsMissing = Callable[[str], bool]


class Verdict(Enum):
    NAMES = auto()
    PERHAPS_DATA = auto()
    DATA = auto()
    UNDECIDED = auto()  # Words above other words, or a line with nothing below it.


def is_value(cell: str) -> bool:
    return bool(VALUE.match(cell))


def most(answers: Iterable[object], share: float = 0.5) -> bool:
    """Whether more than `share` of the answers are true."""
    truths = [bool(answer) for answer in answers]
    return sum(truths) > share * len(truths)


class CellAbove:
    """A filled cell of a line, and the first cells of the column below it."""

    def __init__(self, text: str, below: list[str], is_missing: IsMissing) -> None:
        self.text = text
        self.below = below
        present = (cell for cell in below if is_value(cell) or not is_missing(cell))
        self.is_above_values = most(map(is_value, islice(present, CELLS_PER_KIND)))
        self.is_above_categories = not self.is_above_values and 1 < len(set(below) - {""}) <= len(below) / 2

    def comes_again(self) -> bool:
        return fold(self.text) in map(fold, set(self.below))

    def is_like_a_value_below(self) -> bool:
        return is_value(self.text) and _shape(self.text) in map(_shape, self.below)


def _shape(cell: str) -> str:
    """All that is kept of a number is its size and its unit: -3.25 kg and 7 kg are both 9 kg."""
    return re.sub(r"\d", "9", re.sub(r"^[-+−]|[.,]\d+", "", cell))


def _cells_above(cells: list[str], below: Sequence[list[str]], is_missing: IsMissing) -> list[CellAbove]:
    others = [row for row in below if row != cells]  # A copy of the whole line tells nothing.
    return [
        CellAbove(cell.strip(), [row[j].strip() for row in others if j < len(row)], is_missing)
        for j, cell in enumerate(cells)
        if cell.strip()
    ]


def judge_first_line(cells: list[str], below: Sequence[list[str]], is_missing: IsMissing) -> Verdict:
    """Whether a table's first line holds its names."""
    present = [cell for cell in _cells_above(cells, below, is_missing) if not is_missing(cell.text)]
    above_values = [cell for cell in present if cell.is_above_values]
    comes_again = [cell.comes_again() for cell in present if cell.is_above_categories]
    no_category_is_known = bool(comes_again) and not any(comes_again)
    alike = (cell.is_like_a_value_below() for cell in above_values)
    looks_like_a_row = not _is_series([cell.text for cell in above_values]) and most(alike, MOST_SHAPES_ALIKE)

    if not all(is_value(cell.text) for cell in above_values):
        return Verdict.PERHAPS_DATA if looks_like_a_row else Verdict.NAMES
    if most(comes_again):
        return Verdict.DATA
    if not above_values:
        return Verdict.NAMES if no_category_is_known else Verdict.UNDECIDED
    heads_row_labels = not cells[0].strip()
    if looks_like_a_row and not no_category_is_known and not heads_row_labels:
        return Verdict.DATA
    return Verdict.PERHAPS_DATA


def _is_series(cells: list[str]) -> bool:
    """Whether numbers run in order, as the years, pixels or wavelengths that name columns do."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if PLAIN_NUMBER.fullmatch(cell)]
    steps = {after - before for before, after in pairwise(numbers)}
    if not steps or min(steps) <= 0 <= max(steps):
        return False
    even = steps == {1} or (len(steps) == 1 and len(numbers) > 2)
    return even or len(numbers) >= LONG_SERIES or all(number in YEARS for number in numbers)


def holds_units(cells: list[str], below: Sequence[list[str]], is_missing: IsMissing) -> bool:
    """Whether a line under the names gives their units, or is only a rule of dashes."""
    if any(map(is_value, cells)):
        return False
    filled = _cells_above(cells, below, is_missing)
    if all(DASHES.fullmatch(cell.text) for cell in filled):
        # A dash also stands for a missing value, which is all that a row of one column need hold.
        return not all(cell.text in cell.below or len(cells) == len(cell.text) == 1 for cell in filled)
    words = [cell for cell in filled if not is_missing(cell.text)]
    if any(not cell.is_above_values and cell.comes_again() for cell in words):
        return False
    units = {cell.text for cell in words if cell.is_above_values or BRACKETED.fullmatch(cell.text)}
    # One stray word beside other text is more likely a mistake in a row, which must not be passed over.
    return len(units) > 1 or (len(cells) > 1 and bool(units) and all(cell.text in units for cell in words))
