"""Find what stands above a table's rows: titles, the column names if it has any, and units."""

import re
from collections.abc import Sequence
from statistics import median_high

from widemargin.formats.table.grid import RECORDS_STUDIED, UNNAMED, Grid, Record, filled_cells
from widemargin.formats.table.lines import IsMissing, Verdict, holds_units, is_value, judge_first_line
from widemargin.tables.frames import LINE, counted, listed, name_key, quoted, tidy, usable_name
from widemargin.tables.preparation import Preparation

MOST_COLUMNS = 20_000
CELLS_QUOTED = 3


class Heading:
    """Reads the top of one table, and adds what it passes over or has to guess to `notes`."""

    def __init__(self, header: int | None, trained: Preparation | None, is_missing: IsMissing) -> None:
        self.header = header  # The line of the column names, if the user gave it; 0 if there is none.
        self.is_missing = is_missing
        self.records_needed = RECORDS_STUDIED + (header or 0)
        self.notes: list[str] = []
        self.guesses: list[str] = []  # The notes that may explain an error.
        self.first_line = 1  # The first below the titles.
        self.columns_by_cell: dict[str, str] = {}  # If the first line is a row: the column of each cell.
        self._trained = [column.name for column in trained.columns] if trained else []
        self._wanted = [column.name for column in trained.used] if trained else []
        self._needs_names = not all(map(UNNAMED.fullmatch, self._wanted))

    def read(self, records: list[Record]) -> tuple[Grid, int]:
        """The table's columns, and how many of its first `records` stand above the data."""
        lines = [line for line, _ in records]
        rows = [cells for _, cells in records]
        if not any(map(filled_cells, rows)):
            raise ValueError("it is empty")
        if self.header == 0:
            return Grid(self._names_by_position(rows), rows), 0
        if self.header and self.header not in lines:
            raise ValueError(f"`header` is {self.header}, but no row starts on that line")
        top = lines.index(self.header) if self.header else _first_full_row(rows)
        is_data = not self.header and self._is_data(lines[top], rows[top], rows[top + 1 :])
        while is_data and top and self._is_a_row_with_gaps(rows[top - 1], rows[top:]):
            top -= 1
        self.first_line = lines[top]
        if titles := [filled[0] for filled in map(filled_cells, rows[:top]) if filled]:
            above = f"{counted(len(titles), 'line')} above the {'table' if is_data else 'column names'}"
            self.notes.append(f"passed over {above}: {quoted(titles[0])}")
        if is_data:
            return Grid(self._names_of_data(lines[top], rows[top:]), rows[top:]), top
        return Grid(_names(rows[top], self.notes), rows[top:]), self._below_units(lines, rows, top + 1)

    def names_the_trained_columns(self, cells: list[str]) -> bool:
        wanted = set(map(name_key, self._wanted))
        return bool(wanted) and wanted <= set(map(name_key, _names(cells, [])))

    def _is_data(self, line: int, cells: list[str], below: Sequence[list[str]]) -> bool:
        if self.names_the_trained_columns(cells):
            return False
        verdict = judge_first_line(cells, below, self.is_missing)
        if self._wanted and not self._needs_names:
            return verdict is not Verdict.NAMES
        if verdict is Verdict.PERHAPS_DATA:
            guess = f"took line {line} for the column names ({_some(cells)})"
            self._guess(f"{guess}; if it is a row, set `header` to 0")
        return verdict is Verdict.DATA

    def _names_of_data(self, line: int, rows: Sequence[list[str]]) -> list[str]:
        self._guess(
            f"line {line} holds data ({_some(rows[0])}), so the columns are numbered from 'column 1'; "
            f"if it holds their names, set `header` to {line}"
        )
        if self._needs_names:
            raise ValueError(
                f"the model needs the columns {listed(self._wanted)}; add a line of names, or set `header` "
                "to 0 if the file has all the training file's columns but the target, in the same order"
            )
        names = self._names_by_position(rows)
        self.columns_by_cell = dict(zip(map(name_key, _names(rows[0], [])), names, strict=False))
        return names

    def _is_a_row_with_gaps(self, cells: list[str], below: Sequence[list[str]]) -> bool:
        """Such a row fills as few cells as a title does."""
        has_values = len(cells) == len(below[0]) and any(map(is_value, cells))
        return has_values and judge_first_line(cells, below, self.is_missing) is not Verdict.NAMES

    def _names_by_position(self, rows: Sequence[list[str]]) -> list[str]:
        # The usual length and not the greatest, so that one overlong row does not add a column.
        width = median_high([len(cells) for cells in rows if len(cells) > 1] or [1])
        numbered = _names([""] * width, self.notes)
        trained = self._trained
        may_lack_the_target = self.header is None or not set(self._wanted) <= set(numbered)
        if len(trained) == width and trained != numbered and may_lack_the_target:
            self.notes.append(f"took the columns for those of training without the target: {listed(trained)}")
            return trained
        return numbered

    def _below_units(self, lines: list[int], rows: list[list[str]], start: int) -> int:
        """The position of the first row from `start` that is neither units nor a rule."""
        for at, cells in enumerate(rows[start:], start):
            if not filled_cells(cells):
                continue
            if not holds_units(cells, rows[at + 1 :], self.is_missing):
                break
            self._guess(f"passed over line {lines[at]}, which holds units or dashes: {_some(cells)}")
            start = at + 1
        return start

    def _guess(self, note: str) -> None:
        self.notes.append(note)
        self.guesses.append(note)


def _some(cells: list[str]) -> str:
    return listed([tidy(cell) for cell in filled_cells(cells)], CELLS_QUOTED)


def _first_full_row(rows: list[list[str]]) -> int:
    """Titles and remarks fill fewer cells than the table's rows do."""
    filled = [len(filled_cells(cells)) for cells in rows]
    usual = median_high([count for count in filled if count > 1] or [1])

    def could_be_names(at: int) -> bool:
        """Names are words, and do not come again in their columns."""
        cells = {(j, cell) for j, cell in enumerate(rows[at]) if cell.strip()}
        again = any(cells.intersection(enumerate(below)) for below in rows[at + 1 :])
        return filled[at] > usual / 2 and not again and all(re.search(r"[^\W\d]", cell) for _, cell in cells)

    for at, (cells, count) in enumerate(zip(rows, filled, strict=True)):
        corner = count > 0 and not cells[0].strip() and count + 1 == len(cells)  # As above row labels.
        if count + corner > 2 * usual / 3:
            if not corner and at + 1 < len(rows) and filled[at + 1] > count and could_be_names(at + 1):
                return at + 1  # This row names groups of columns.
            some_unnamed = at > 0 and len(rows[at - 1]) == len(cells) and could_be_names(at - 1)
            return at - 1 if some_unnamed and not could_be_names(at) else at
    return 0


def _names(cells: list[str], notes: list[str]) -> list[str]:
    if len(cells) > MOST_COLUMNS:
        raise ValueError(f"it has {len(cells):,} columns, and the limit is {MOST_COLUMNS:,}")
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, start=1):
        name = usable_name(tidy(cell)) or f"column {position}"
        if name in names or name == LINE:
            notes.append(f"column {position} is also named {name!r}, so it is read as '{name} ({position})'")
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
