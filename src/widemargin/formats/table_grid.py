"""Find the table in a grid of text cells, whether a spreadsheet's or a CSV file's."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import Any

import polars as pl

from widemargin.tables.cells import DECIMAL
from widemargin.tables.frames import LINE, counted, fold, listed, quoted, tidy, usable_name

Record = tuple[int, list[str]]  # The line on which a row starts, and its cells.

MOST_COLUMNS = 20_000
RECORDS_STUDIED = 200
UNNAMED = re.compile(r"column \d+")


def find_header(records: list[Record], header: int | None, notes: list[str]) -> tuple[list[str], int]:
    """The column names, and how many of the first `records` stand above the data."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
    if not any(filled):
        raise ValueError("it is empty")
    if header == 0:
        return _names([""] * max(len(cells) for _, cells in records), notes), 0
    if header is None:
        at = _header_row(records, filled)
    elif header in (lines := [line for line, _ in records]):
        at = lines.index(header)
    else:
        raise ValueError(f"`header` is {header}, but no row starts on that line")
    if titles := [cells for (_, cells), count in zip(records[:at], filled, strict=False) if count]:
        first = next(cell for cell in titles[0] if cell.strip())
        notes.append(f"passed over {counted(len(titles), 'line')} above the column names: {quoted(first)}")
    return _names(records[at][1], notes), at + 1


def _header_row(records: list[Record], filled: list[int]) -> int:
    """Titles and remarks fill fewer cells than the table's rows do."""
    usual = median_high([count for count in filled if count > 1] or [1])

    def could_be_names(at: int) -> bool:
        """Names are words, and do not come again in their columns."""
        cells = {(j, cell) for j, cell in enumerate(records[at][1]) if cell.strip()}
        again = any(cells.intersection(enumerate(below)) for _, below in records[at + 1 :])
        return filled[at] > usual / 2 and not again and all(re.search(r"[^\W\d]", cell) for _, cell in cells)

    for at, ((_, cells), count) in enumerate(zip(records, filled, strict=True)):
        corner = count > 0 and not cells[0].strip() and count + 1 == len(cells)  # As above row labels.
        if count + corner > 2 * usual / 3:
            if not corner and at + 1 < len(records) and filled[at + 1] > count and could_be_names(at + 1):
                return at + 1  # This row names groups of columns.
            some_unnamed = at > 0 and len(records[at - 1][1]) == len(cells) and could_be_names(at - 1)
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


def to_frame(records: Iterable[Record], names: list[str], short: list[int]) -> pl.DataFrame:
    """Rows of cells as a frame of text. The lines of rows that end early are added to `short`."""
    lines, rows, width = [], [], len(names)
    for line, cells in records:
        if len(cells) != width:
            if any(cell.strip() for cell in cells[width:]):
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but there are {counted(width, 'column name')}; "
                    "put quotes around a cell that holds the separator, or set `separator` or `header`"
                )
            if 1 < len(cells) < width and not UNNAMED.fullmatch(names[len(cells)]):
                short.append(line)
            cells = (cells + [""] * width)[:width]
        lines.append(line)
        rows.append(cells)
    frame = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
    return frame.with_columns(pl.all().replace("", None), pl.Series(LINE, lines, dtype=pl.Int64))


def sheet_batches(
    path: Path, sheet: str | None, header: int | None, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """The rows of one sheet of a workbook; by default, of the one with the most cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(path, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        titles = workbook.sheet_names
        chosen = [title for title in titles if sheet is None or fold(title) == fold(sheet)]
        if not chosen:
            raise ValueError(f"there is no sheet {sheet!r}; the sheets are {listed(titles)}")
        sheets = [workbook.get_sheet_by_name(title, load_merged_cells=False) for title in chosen]
    except CalamineError as error:
        raise ValueError(f"it cannot be read as a spreadsheet: {error}") from None
    filled = [each for each in sheets if each.height]
    if not filled:
        raise ValueError("it is empty")
    grid = max(filled, key=lambda each: each.height * each.width)
    if len(filled) > 1:
        notes.append(f"read the sheet {grid.name!r}, the largest of {listed(chosen)}; `sheet` picks another")

    records = ((line, [_text(cell) for cell in row]) for line, row in enumerate(grid.iter_rows(), start=1))
    first = list(islice(records, RECORDS_STUDIED + (header or 0)))
    names, above = find_header(first, header, notes)
    rest = chain(first[above:], records)
    while True:
        yield (batch := to_frame(islice(rest, 1_000_000 // len(names)), names, []))
        if batch.is_empty():
            return


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if re.match(DECIMAL.ambiguous, text) else text  # The number 1.234 is in no doubt.
    return repr(cell.total_seconds()) if hasattr(cell, "total_seconds") else str(cell)
