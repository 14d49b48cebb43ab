"""Read a table from a CSV, TSV, Excel, Parquet or LIBSVM file, a batch of rows at a time."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from widemargin.formats.table.grid import UNNAMED
from widemargin.formats.table.heading import Heading
from widemargin.formats.table.sheets import require_results, sheet_batches
from widemargin.formats.table.text import TextFile
from widemargin.tables.cells import Spelling
from widemargin.tables.frames import LINE, columns_among, counted, name_key, names_of, quoted
from widemargin.tables.preparation import Preparation

ROWS_AT_ONCE = 100_000
MOST_CELLS = 300_000_000
SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
LAID_OUT = ("text", "spreadsheet")  # The formats in which people add empty rows and footers.
TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?|sum(me)?:?|gesamt:?")


@dataclass
class Table:
    """A file of rows, to read once. Options left at None are worked out from it, or else from `trained`.

    Cells stay as they are written; `spelling` reads them. `notes` tells of all that was passed over.
    """

    path: str | os.PathLike[str]
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None  # The line of the column names; 0 if there is none.
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    trained: Preparation | None = None
    unused: Sequence[str] = ()  # Columns whose cells do not matter.

    def __post_init__(self) -> None:
        missing = (*self.missing, *(self.trained.missing if self.trained else ()))
        self.spelling = Spelling(self.decimal, self.dates, missing)  # Completed from the first batch.
        self.heading = Heading(self.header, self.trained, self.spelling.is_missing)
        self.notes = self.heading.notes
        self._empty_rows = 0

    def read(self) -> pl.DataFrame:
        """All the rows."""
        batches = []
        cells = 0
        for batch in self.batches():
            batches.append(batch)
            if (cells := cells + batch.height * batch.width) > MOST_CELLS:
                raise ValueError(f"it has more than {MOST_CELLS:,} cells, the most that are read at once")
        frame = pl.concat(batches, rechunk=True)
        if frame.is_empty():
            raise ValueError("it has no rows below the column names")
        unnamed = [name for name in names_of(frame) if UNNAMED.fullmatch(name)]
        return frame.drop(name for name in unnamed if _blank(frame[name]).all())

    def batches(self, *, verbatim: bool = True) -> Iterator[pl.DataFrame]:
        """At least one batch. Unless `verbatim`, columns trained as numbers may come parsed, for speed."""
        numbers: set[str] = set()  # Filled in below; the source parses these columns in later batches.
        source = map(self._without_empty_rows, self._source(numbers))
        batch = next(source)
        following = (each for each in source if not each.is_empty())
        batch = next(following, batch) if batch.is_empty() else batch
        self.spelling = self.spelling.completed(batch, self.trained.spelling if self.trained else None)
        if self.trained and not verbatim and self.spelling.decimal == ".":
            trained_numbers = [column.name for column in self.trained.used if column.kind == "number"]
            numbers.update(columns_among(batch, trained_numbers))
        for each in following:  # One batch is held back, since only the last can have a footer.
            yield self._computed(batch, verbatim)
            batch = each
        yield self._computed(self._without_footer(batch) if self.format in LAID_OUT else batch, verbatim)
        if self._empty_rows:
            self.notes.append(f"passed over {counted(self._empty_rows, 'empty row')}")

    def column(self, name: str) -> str:
        """Where the first line is a row, a column can also be called by its cell in that row."""
        return self.heading.columns_by_cell.get(name_key(name), name)

    def _computed(self, batch: pl.DataFrame, with_target: bool) -> pl.DataFrame:
        """`batch`, once it is known that no formula in a column that matters lacks its result."""
        if self.format == "spreadsheet" and self.trained is None:
            require_results(batch.drop(LINE, *columns_among(batch, self.unused)))
        elif self.format == "spreadsheet" and self.trained:
            needed = [*self.trained.used, self.trained.target if with_target else None]
            require_results(batch.select(columns_among(batch, [each.name for each in needed if each])))
        return batch

    def _source(self, numbers: set[str]) -> Iterator[pl.DataFrame]:
        path = Path(self.path)
        if path.exists() and not path.is_file() and not path.is_dir():
            raise ValueError("it is a pipe or a device; save the table to a file first")
        with open(path, "rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            self.format = "parquet"
            return _parquet_batches(path)
        if start in SPREADSHEET_STARTS:
            self.format = "spreadsheet"
            return sheet_batches(path, self.sheet, self.heading)
        text = TextFile(path, self.encoding, self.heading)
        if self.separator is None and text.is_libsvm():
            from widemargin.formats.table.libsvm import libsvm_batches

            self.format = "libsvm"
            return libsvm_batches(path, self.trained)
        self.format = "text"
        self.spelling.separator = self.separator or text.separator()
        return text.batches(self.spelling.separator, numbers)

    def _without_empty_rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self.format not in LAID_OUT:
            return batch
        empty = pl.repeat(True, len(batch), eager=True)
        for name in names_of(batch):
            if not (empty := empty & _blank(batch[name])).any():
                return batch
        self._empty_rows += int(empty.sum())
        return batch.filter(~empty)

    def _without_footer(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Without a row of totals or a remark below the table."""
        names = names_of(batch)
        while len(batch) > 1 and len(names) > 1:
            row = batch.row(-1, named=True)
            filled = [name for name in names if row[name] is not None and str(row[name]).strip()]
            text = str(row[filled[0]]).strip()
            remark = len(names) > 2 and filled == names[:1] and re.search(r"[^\W\d]:? \S|```|^#", text)
            if not (remark or TOTAL.fullmatch(text)) or (batch[filled[0]] == row[filled[0]]).sum() > 1:
                break
            place = f"{self.spelling.place} {row[LINE]}"
            self.notes.append(f"passed over {place}, below the table: {quoted(text)}")
            batch = batch.head(-1)
        return batch


def _blank(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_null()


def _parquet_batches(path: Path) -> Iterator[pl.DataFrame]:
    try:
        rows = pl.scan_parquet(path.resolve(), glob=False).with_row_index(LINE, offset=1)
        for start in range(0, max(rows.select(pl.len()).collect().item(), 1), ROWS_AT_ONCE):
            yield rows.slice(start, ROWS_AT_ONCE).collect()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"it cannot be read as Parquet: {error}") from None
