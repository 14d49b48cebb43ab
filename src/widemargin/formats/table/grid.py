"""Rows of text cells, whether a spreadsheet's or a CSV file's, made to fit their table's columns."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from widemargin.tables.frames import LINE, counted

Record = tuple[int, list[str]]  # The line on which a row starts, and its cells.

RECORDS_STUDIED = 200
UNNAMED = re.compile(r"column \d+")


def filled_cells(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def filled_width(cells: list[str]) -> int:
    """How many cells there are up to the last filled one."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


class Grid:
    """Makes frames of text from rows of cells, and remembers the rows that end early."""

    def __init__(self, names: list[str], first_rows: Sequence[list[str]]) -> None:
        self.names = names
        # The other columns may be no more than trailing or doubled separators.
        filled = {j for row in first_rows for j, cell in enumerate(row[: len(names)]) if cell.strip()}
        self.in_use = sorted(filled)
        self.short_lines: list[int] = []

    def frame(self, records: Iterable[Record]) -> pl.DataFrame:
        lines = []
        rows = []
        for line, cells in records:
            lines.append(line)
            rows.append(cells if len(cells) == len(self.names) else self._fitted(line, cells))
        frame = pl.DataFrame(rows, schema=dict.fromkeys(self.names, pl.String), orient="row")
        return frame.with_columns(pl.all().replace("", None), pl.Series(LINE, lines, dtype=pl.Int64))

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.names)
        if filled_width(cells) > width:
            columns = counted(width, "column" if all(map(UNNAMED.fullmatch, self.names)) else "column name")
            raise ValueError(
                f"line {line} has {len(cells)} cells, but there are {columns}; remove a doubled separator, "
                "put quotes around a cell that holds the separator, or set `separator` or `header`"
            )
        if 1 < len(cells) <= max(self.in_use, default=0):
            self.short_lines.append(line)
        return (cells + [""] * width)[:width]


class SpareTabs:
    """Drops tabs that were typed twice, or added to line the cells up, and so stand for no empty cell.

    A row of the wrong length is laid out anew if it has exactly one filled cell for each column in use.
    """

    def __init__(self) -> None:
        self.lines: set[int] = set()  # Those that were laid out anew.

    def dropped_from_first(self, records: list[Record]) -> list[Record]:
        """Before the columns are known. Tabs are spare if the fullest rows differ in length."""
        width = max((len(filled_cells(cells)) for _, cells in records), default=0)
        full = [cells for _, cells in records if len(filled_cells(cells)) == width]
        if width < 2 or len(set(map(len, full))) < 2 or len(set(map(filled_width, full))) < 2:
            return records
        return [self._laid_out(record, range(width)) for record in records]

    def dropped(self, record: Record, grid: Grid) -> Record:
        line, cells = record
        if len(cells) == len(grid.names):
            return record
        has_a_gap = len(filled_cells(cells)) < min(filled_width(cells), len(grid.in_use))
        if self.lines and len(cells) > len(grid.names) and has_a_gap:
            raise ValueError(
                f"line {line} has spare tabs and a missing cell, so it is not clear which column lacks it; "
                "put one tab between cells, or write NA in the empty one"
            )
        return self._laid_out(record, grid.in_use)

    def _laid_out(self, record: Record, columns: Sequence[int]) -> Record:
        line, cells = record
        if len(filled := filled_cells(cells)) != len(columns):
            return record
        by_column = dict(zip(columns, filled, strict=True))
        laid_out = [by_column.get(j, "") for j in range(columns[-1] + 1)]
        if laid_out != cells[: len(laid_out)]:
            self.lines.add(line)
        return line, laid_out
