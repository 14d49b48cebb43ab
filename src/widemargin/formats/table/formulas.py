"""Formulas in an .xlsx workbook whose results were never stored. Calamine reads those as empty cells."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

WORKBOOK = "xl/workbook.xml"
FORMULA_TAG = re.compile(rb"[<:]f[ />]")
LETTERS = 26


class Cell(NamedTuple):
    row: int  # From 1.
    column: int  # From 1.

    def __str__(self) -> str:
        letters = ""
        column = self.column
        while column:
            column, letter = divmod(column - 1, LETTERS)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row}"


def uncomputed_cells(path: Path, sheet: str) -> list[Cell]:
    """The cells of a sheet that hold a formula but not its result; none in another kind of workbook."""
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
                yield Cell(row, column), _result(cell)
        element.clear()


def _result(cell: ElementTree.Element) -> str | None:
    """Only text can be empty, as the result of =IF(A1, "x", "") is."""
    stored = cell.findtext("{*}v", cell.findtext("{*}is"))
    return stored if cell.get("t") in ("str", "inlineStr") else stored or None


def _column_number(reference: str) -> int:
    number = 0
    for letter in filter(str.isalpha, reference.upper()):
        number = LETTERS * number + ord(letter) - ord("A") + 1
    return number
