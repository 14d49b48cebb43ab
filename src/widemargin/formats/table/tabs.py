"""Tabs that were typed twice, or added to line the cells up, and so stand for no empty cell."""

from collections.abc import Sequence

from widemargin.formats.table.grid import Grid, Record, filled_cells, reach, rows_note


class SpareTabs:
    """Lays out a row of the wrong length anew, if it has exactly one filled cell for each column in use."""

    def __init__(self) -> None:
        self._lines: set[int] = set()

    def dropped_from_first(self, records: list[Record]) -> list[Record]:
        """Before the columns are known. Tabs are spare if the fullest rows differ in length."""
        width = max((len(filled_cells(cells)) for _, cells in records), default=0)
        full = [cells for _, cells in records if len(filled_cells(cells)) == width]
        if width < 2 or len(set(map(len, full))) < 2 or len(set(map(reach, full))) < 2:
            return records
        return [self._laid_out(record, range(width)) for record in records]

    def dropped(self, record: Record, grid: Grid) -> Record:
        line, cells = record
        if len(cells) == len(grid.names):
            return record
        is_overlong = len(cells) > len(grid.names)
        if self._lines and is_overlong and len(filled_cells(cells)) < min(reach(cells), len(grid.in_use)):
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
            self._lines.add(line)
        return line, laid_out

    def notes(self) -> list[str]:
        return rows_note("lined up the cells between unevenly doubled tabs in", sorted(self._lines))
