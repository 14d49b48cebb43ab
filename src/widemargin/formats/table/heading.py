"""Find what stands above a table's rows: titles, the column names if it has any, and units."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median_high

from widemargin.formats.table.grid import RECORDS_STUDIED, UNNAMED, Grid, Record, filled_cells
from widemargin.formats.table.lines import Verdict, holds_units, is_value, judge_first_line
from widemargin.tables.frames import LINE, counted, listed, name_key, quoted, tidy, usable_name
from widemargin.tables.preparation import Preparation

MOST_COLUMNS = 20_000
CELLS_QUOTED = 3


@dataclass
class Heading:
    """Reads the top of one table, and adds what it passes over or has to guess to `notes`."""

    header: int | None  # The line of the column names, if the user gave it; 0 if there is none.
    trained: Preparation | None
    is_missing: Callable[[str], bool]
    notes: list[str]
    guesses: list[str] = field(init=False, default_factory=list)  # The notes that may explain an error.
    first_line: int = field(init=False, default=1)  # The first below the titles.
    # Where the first line proved to be a row: the column of each of its cells.
    columns_by_cell: dict[str, str] = field(init=False, default_factory=dict)

    @property
    def records_needed(self) -> int:
        return RECORDS_STUDIED + (self.header or 0)

    def read(self, records: list[Record]) -> tuple[Grid, int]:
        """The table's columns, and how many of its first `records` stand above the data."""
        rows = [cells for _, cells in records]
        if not any(map(filled_cells, rows)):
            raise ValueError("it is empty")
        if self.header == 0:
            return Grid(self._names_by_position(rows), rows), 0
        if self.header is None:
            top = _first_full_row(rows)
            if self._is_data(records[top], rows[top + 1 :]):
                return self._read_without_names(records, top)
        elif self.header in (lines := [line for line, _ in records]):
            top = lines.index(self.header)
        else:
            raise ValueError(f"`header` is {self.header}, but no row starts on that line")
        self._pass_titles(records, top, "column names")
        return Grid(_names(rows[top], self.notes), rows[top:]), self._below_units(records, top + 1)

    def names_the_trained_columns(self, cells: list[str]) -> bool:
        wanted = set(map(name_key, self._wanted))
        return bool(wanted) and wanted <= set(map(name_key, _names(cells, [])))

    @property
    def _wanted(self) -> list[str]:
        return [column.name for column in self.trained.used] if self.trained else []

    @property
    def _trained_without_names(self) -> bool:
        return bool(self._wanted) and all(map(UNNAMED.fullmatch, self._wanted))

    def _is_data(self, record: Record, below: Sequence[list[str]]) -> bool:
        line, cells = record
        if self.names_the_trained_columns(cells):
            return False
        verdict = judge_first_line(cells, below, self.is_missing)
        if self._trained_without_names:
            return verdict is not Verdict.NAMES
        if verdict is Verdict.PERHAPS_DATA:
            self._guess(
                f"took line {line} for the column names ({_some(cells)}); if it is a row, set `header` to 0"
            )
        return verdict is Verdict.DATA

    def _read_without_names(self, records: list[Record], top: int) -> tuple[Grid, int]:
        rows = [cells for _, cells in records]
        while top and self._is_a_row_with_gaps(rows[top - 1], rows[top:]):
            top -= 1
        line, cells = records[top]
        self._pass_titles(records, top, "table")
        self._guess(
            f"line {line} holds data ({_some(cells)}), so the columns are numbered from 'column 1'; "
            f"if it holds their names, set `header` to {line}"
        )
        if self.trained and not self._trained_without_names:
            raise ValueError(
                f"the model needs the columns {listed(self._wanted)}; add a line of names, or set `header` "
                "to 0 if the file has all the training file's columns but the target, in the same order"
            )
        names = self._names_by_position(rows[top:])
        self.columns_by_cell = dict(zip(map(name_key, _names(cells, [])), names, strict=False))
        return Grid(names, rows[top:]), top

    def _is_a_row_with_gaps(self, cells: list[str], below: Sequence[list[str]]) -> bool:
        """Such a row fills as few cells as a title does."""
        has_values = len(cells) == len(below[0]) and any(map(is_value, cells))
        return has_values and judge_first_line(cells, below, self.is_missing) is not Verdict.NAMES

    def _names_by_position(self, rows: Sequence[list[str]]) -> list[str]:
        # The usual length and not the greatest, so that one overlong row does not add a column.
        width = median_high([len(cells) for cells in rows if len(cells) > 1] or [1])
        numbered = _names([""] * width, self.notes)
        trained = [column.name for column in self.trained.columns] if self.trained else []
        may_lack_the_target = self.header is None or not set(self._wanted) <= set(numbered)
        if len(trained) == width and trained != numbered and may_lack_the_target:
            self.notes.append(f"took the columns for those of training without the target: {listed(trained)}")
            return trained
        return numbered

    def _below_units(self, records: list[Record], start: int) -> int:
        """The position of the first record from `start` that is neither units nor a rule."""
        rows = [cells for _, cells in records]
        for at, (line, cells) in enumerate(records[start:], start):
            if not filled_cells(cells):
                continue
            if not holds_units(cells, rows[at + 1 :], self.is_missing):
                break
            self._guess(f"passed over line {line}, which holds units or dashes: {_some(cells)}")
            start = at + 1
        return start

    def _pass_titles(self, records: list[Record], top: int, above: str) -> None:
        self.first_line, _ = records[top]
        if titles := [filled[0] for _, cells in records[:top] if (filled := filled_cells(cells))]:
            self.notes.append(
                f"passed over {counted(len(titles), 'line')} above the {above}: {quoted(titles[0])}"
            )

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
