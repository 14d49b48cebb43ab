"""Tables in workbooks."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import polars as pl

from widemargin.formats.table.formulas import Cell, uncomputed_cells
from widemargin.formats.table.grid import Record
from widemargin.formats.table.heading import Heading
from widemargin.tables.cells import DECIMAL
from widemargin.tables.frames import fold, listed

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

CELLS_AT_ONCE = 1_000_000
UNCOMPUTED = "=uncomputed formula in "
"""Stands for a formula's missing result, which is no fault in a row of totals or in an unused column."""


def sheet_batches(path: Path, title: str | None, heading: Heading) -> Iterator[pl.DataFrame]:
    """The rows of one sheet of a workbook; by default, of the visible one with the most cells."""
    sheet = _chosen_sheet(path, title, heading.notes)
    uncomputed = uncomputed_cells(path, sheet.name)
    records = _records(sheet, uncomputed)
    first = list(islice(records, heading.records_needed))
    grid, above = heading.read(first)
    for cell in uncomputed:
        if heading.first_line <= cell.row <= above:
            _refuse(cell)
    rest = chain(first[above:], records)
    while True:
        yield (batch := grid.frame(islice(rest, CELLS_AT_ONCE // len(grid.names))))
        if batch.is_empty():
            return


def require_results(batch: pl.DataFrame, names: Iterable[str]) -> None:
    """Refuse a formula with no stored result in the named columns of a sheet's rows."""
    for cells in batch.select(names):
        for text in cells.filter(cells.str.starts_with(UNCOMPUTED)):
            _refuse(text.removeprefix(UNCOMPUTED))


def _refuse(cell: Cell | str) -> NoReturn:
    raise ValueError(
        f"cell {cell} holds a formula whose result is not stored; "
        "open the workbook in a spreadsheet program, recalculate it and save it"
    )


def _chosen_sheet(path: Path, title: str | None, notes: list[str]) -> "CalamineSheet":
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with open(path, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        titles = workbook.sheet_names
        if title is None:
            offered = [
                each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible
            ]
        else:
            offered = [each for each in titles if fold(each) == fold(title)]
        sheets = [workbook.get_sheet_by_name(each, load_merged_cells=False) for each in offered]
    except CalamineError as error:
        raise ValueError(f"it cannot be read as a spreadsheet: {error}") from None
    if title is not None and not sheets:
        raise ValueError(f"there is no sheet {title!r}; the sheets are {listed(titles)}")
    hidden = [each for each in titles if each not in offered and title is None]
    about_hidden = f"did not read what is hidden ({listed(hidden)}); `sheet` picks a hidden sheet"
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise ValueError(f"its visible sheets are empty; {about_hidden}" if hidden else "it is empty")
    largest = max(filled, key=lambda sheet: sheet.height * sheet.width)
    if len(filled) > 1:
        notes.append(
            f"read the sheet {largest.name!r}, the largest of {listed(offered)}; `sheet` picks another"
        )
    if hidden:
        notes.append(about_hidden)
    return largest


def _records(sheet: "CalamineSheet", uncomputed: list[Cell]) -> Iterator[Record]:
    """Rows count from the top of the sheet, but columns from the first that holds a value."""
    (_, left), (bottom, right) = sheet.start or (0, 0), sheet.end or (0, 0)
    by_row: dict[int, list[Cell]] = {}
    for cell in uncomputed:
        if cell.row > bottom + 1 or not left < cell.column <= right + 1:
            _refuse(cell)
        by_row.setdefault(cell.row, []).append(cell)
    for line, row in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(value) for value in row]
        for cell in by_row.get(line, ()):
            texts[cell.column - 1 - left] = f"{UNCOMPUTED}{cell}"
        yield line, texts


def _text(value: object) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if re.match(DECIMAL.ambiguous, text) else text  # The number 1.234 is in no doubt.
    return repr(value.total_seconds()) if hasattr(value, "total_seconds") else str(value)
