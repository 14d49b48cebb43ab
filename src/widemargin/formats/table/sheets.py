"""Tables in workbooks.

Calamine reads a formula whose result was never stored as an empty cell, so those are sought in the XML.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn
from xml.etree import ElementTree

import polars as pl

from widemargin.formats.table.grid import Record
from widemargin.formats.table.heading import Heading
from widemargin.tables.cells import DECIMAL
from widemargin.tables.frames import fold, listed

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

CELLS_AT_ONCE = 1_000_000
WORKBOOK = "xl/workbook.xml"
FORMULA_TAG = re.compile(rb"[<:]f[ />]")
UNCOMPUTED = "=uncomputed formula in "
"""Stands for a formula's missing result, which is no fault in a row of totals or in an unused column."""


class Cell(NamedTuple):
    row: int  # From 1.
    column: int  # From 1.
    name: str  # Such as B3.


def sheet_batches(path: Path, title: str | None, heading: Heading) -> Iterator[pl.DataFrame]:
    """The rows of one sheet of a workbook; by default, of the visible one with the most cells."""
    sheet = _chosen_sheet(path, title, heading.notes)
    uncomputed = _uncomputed_cells(path, sheet.name)
    records = _records(sheet, uncomputed)
    first = list(islice(records, heading.records_needed))
    grid, above = heading.read(first)
    for cell in uncomputed:
        if heading.first_line <= cell.row <= above:
            _refuse(cell.name)
    rest = chain(first[above:], records)
    while True:
        yield (batch := grid.frame(islice(rest, CELLS_AT_ONCE // len(grid.names))))
        if batch.is_empty():
            return


def require_results(batch: pl.DataFrame) -> None:
    """Refuse a formula with no stored result in some columns of a sheet's rows."""
    for cells in batch:
        for text in cells.filter(cells.str.starts_with(UNCOMPUTED)):
            _refuse(text.removeprefix(UNCOMPUTED))


def _refuse(cell: str) -> NoReturn:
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
        visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        offered = visible if title is None else [each for each in titles if fold(each) == fold(title)]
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
        chosen = f"{largest.name!r}, the largest of {listed(offered)}"
        notes.append(f"read the sheet {chosen}; `sheet` picks another")
    if hidden:
        notes.append(about_hidden)
    return largest


def _records(sheet: "CalamineSheet", uncomputed: list[Cell]) -> Iterator[Record]:
    """Rows count from the top of the sheet, but columns from the first that holds a value."""
    _, left = sheet.start or (0, 0)
    bottom, right = sheet.end or (0, 0)
    by_row: dict[int, list[Cell]] = {}
    for cell in uncomputed:
        if cell.row > bottom + 1 or not left < cell.column <= right + 1:
            _refuse(cell.name)
        by_row.setdefault(cell.row, []).append(cell)
    for line, row in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(value) for value in row]
        for cell in by_row.get(line, ()):
            texts[cell.column - 1 - left] = f"{UNCOMPUTED}{cell.name}"
        yield line, texts


def _text(value: object) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if re.match(DECIMAL.ambiguous, text) else text  # The number 1.234 is in no doubt.
    return repr(value.total_seconds()) if hasattr(value, "total_seconds") else str(value)


def _uncomputed_cells(path: Path, sheet: str) -> list[Cell]:
    """The cells of an .xlsx sheet that hold a formula but not its result; none in other workbooks."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if WORKBOOK not in archive.namelist():
            return []
        workbook = ElementTree.fromstring(archive.read(WORKBOOK))
        xml = archive.read(_part_name(archive, workbook, sheet))
    results = dict(_stored_results(xml)) if FORMULA_TAG.search(xml) else {}
    # XlsxWriter, which pandas uses, stores 0 for every result and asks the spreadsheet to compute them all.
    asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in workbook.iterfind("{*}calcPr"))
    are_placeholders = asks and set(results.values()) <= {"0", None}
    return [cell for cell, result in results.items() if result is None or are_placeholders]


def _part_name(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    entry = next(each for each in workbook.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    name = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
    return next(each for each in archive.namelist() if each.lower() == name.lower())


def _stored_results(xml: bytes) -> Iterator[tuple[Cell, str | None]]:
    """A row or cell that does not give its place follows the one before it."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row = int(element.get("r", row + 1))
        column = 0
        for cell in element:
            column = _column_number(cell.get("r", "")) or column + 1
            if cell.find("{*}f") is not None:
                stored = cell.findtext("{*}v", cell.findtext("{*}is"))
                # Only text can be empty, as the result of =IF(A1, "x", "") is.
                result = stored if cell.get("t") in ("str", "inlineStr") else stored or None
                yield Cell(row, column, cell.get("r", f"R{row}C{column}")), result
        element.clear()


def _column_number(name: str) -> int:
    number = 0
    for letter in filter(str.isalpha, name.upper()):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
