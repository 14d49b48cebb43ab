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


def reach(cells: list[str]) -> int:
    """How many cells there are up to the last filled one."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


class Grid:
    """Makes frames of text from rows of cells, and remembers the rows that end early."""

    def __init__(self, names: list[str], first_rows: Sequence[list[str]]) -> None:
        self.names = names
        # The other columns may be no more than trailing or doubled separators.
        self.in_use = [
            j for j in range(len(names)) if any(j < len(row) and row[j].strip() for row in first_rows)
        ]
        self._short: list[int] = []

    def frame(self, records: Iterable[Record]) -> pl.DataFrame:
        lines, rows = [], []
        for line, cells in records:
            lines.append(line)
            rows.append(cells if len(cells) == len(self.names) else self._fitted(line, cells))
        frame = pl.DataFrame(rows, schema=dict.fromkeys(self.names, pl.String), orient="row")
        return frame.with_columns(pl.all().replace("", None), pl.Series(LINE, lines, dtype=pl.Int64))

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.names)
        if reach(cells) > width:
            columns = counted(width, "column" if all(map(UNNAMED.fullmatch, self.names)) else "column name")
            raise ValueError(
                f"line {line} has {len(cells)} cells, but there are {columns}; remove a doubled separator, "
                "put quotes around a cell that holds the separator, or set `separator` or `header`"
            )
        if 1 < len(cells) <= max(self.in_use, default=0):
            self._short.append(line)
        return (cells + [""] * width)[:width]

    def notes(self) -> list[str]:
        return rows_note("cells are missing from the end of", self._short)


def rows_note(what: str, lines: Sequence[int]) -> list[str]:
    """A note about some rows, if there are any."""
    return [f"{what} {counted(len(lines), 'row')}, from line {lines[0]}"] if lines else []
