"""Tables in text files: CSV, TSV and their kin."""

import csv
import importlib
import io
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import polars as pl

from widemargin.formats.table.grid import Record, SpareTabs
from widemargin.formats.table.heading import Heading
from widemargin.formats.table.spaces import Alignment, spaces_separate
from widemargin.tables.frames import LINE, counted

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # By preference. A freer guess often takes cp1252 for a neighbour.
COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
CHUNK = 1 << 22
LONGEST_LINE = 1 << 27
PADDING = re.compile(r"  |[^\S \n]")  # Any white space but single spaces.
LIBSVM_LINE = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?(\s+(\d+|qid):[^\s,;]+)*\s*(#.*)?")


class TextFile:
    def __init__(self, path: Path, encoding: str | None, heading: Heading) -> None:
        self.path = path
        self.heading = heading
        self.encoding = encoding or self._encoding()
        with self._open() as file:
            start = _whole_lines(file, 1 << 16)
        if start.count("\0") > len(start) / 4:
            raise ValueError("it is not text, or is UTF-16 with no byte-order mark; if so, set `encoding`")
        self.first_lines = [line for line in start.replace("\0", "").split("\n") if line.strip()][:50]

    def _encoding(self) -> str:
        with self._open_bytes() as file:
            # ASCII tells nothing, so the sample is the first part of the file that holds anything else.
            sample = next((part for part in iter(lambda: file.read(1 << 18), b"") if not part.isascii()), b"")
            while sample[-1:] >= b"\x80" and len(sample) < 1 << 19 and (rest_of_letter := file.read(2)):
                sample += rest_of_letter
        if not sample:
            return "utf_8"
        from charset_normalizer import from_bytes

        matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100.0)
        possible = [name for match in matches for name in match.could_be_from_charset if name in ENCODINGS]
        if not possible:
            raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; set `encoding`")
        return min(possible, key=ENCODINGS.index)

    @contextmanager
    def _open_bytes(self) -> Iterator[IO[bytes]]:
        module = importlib.import_module(COMPRESSION.get(self.path.suffix.lower(), "io"))
        try:
            with module.open(self.path, "rb") as file:
                yield file
        except (EOFError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
            raise ValueError(f"it is damaged: {error}") from None

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        with self._open_bytes() as raw:
            try:
                file = io.TextIOWrapper(raw, encoding=self.encoding)
            except LookupError:
                raise ValueError(f"`encoding` {self.encoding!r} is not the name of an encoding") from None
            try:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
            except UnicodeError as error:
                raise ValueError(f"it is not all {self.encoding} text ({error}); set `encoding`") from None

    def is_libsvm(self) -> bool:
        lines = [line for line in self.first_lines if not line.lstrip().startswith("#")]
        return any(":" in line for line in lines) and bool(LIBSVM_LINE.fullmatch(lines[0]))

    def separator(self) -> str:
        sample = "\n".join(line[:2000] for line in self.first_lines)
        if declared := re.match(r'"?sep=(.)"?\n', sample):
            return declared[1]
        has_one_column = self.heading.names_the_trained_columns(self.first_lines[:1])
        if not has_one_column and spaces_separate(self.first_lines, SEPARATORS):
            return " "
        candidates = [mark for mark in SEPARATORS if mark in sample]
        if len(candidates) < 2:
            return candidates[0] if candidates else ","
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(self.first_lines), delimiters=candidates)
        if dialect is None:
            raise ValueError("it is not clear what separates its cells; set `separator`")
        return dialect.delimiter or ","

    def batches(self, separator: str, numbers: set[str]) -> Iterator[pl.DataFrame]:
        """The cells as text, but those of `numbers` as floats for as long as they are plain ones."""
        heading = self.heading
        spare_tabs = SpareTabs()
        with self._open() as file:
            if separator == " ":
                lines = list(islice(file, heading.records_needed))
                alignment = Alignment.best_for(lines[(heading.header or 1) - 1 :])
                first = list(alignment.records(lines, 1, strict=False))
            else:
                first = list(islice(_records(file, 1, separator), heading.records_needed))
        split = alignment.records if separator == " " else partial(_records, separator=separator)
        grid, above = heading.read(spare_tabs.dropped_from_first(first) if separator == "\t" else first)
        line = _line_after(first[above - 1]) if above else 1
        size = CHUNK * min(1 + len(grid.names) // 100, 8)  # Each batch has a fixed cost for each column.
        yield grid.frame([])
        with self._open() as file:
            for _ in range(line - 1):
                file.readline()
            while chunk := _whole_lines(file, size):
                batch = _regular_rows(chunk, separator, grid.names, numbers)
                if batch is None and numbers:
                    numbers.clear()
                    batch = _regular_rows(chunk, separator, grid.names, numbers)
                if batch is not None:
                    yield batch.with_columns(pl.int_range(line, line + len(batch)).alias(LINE))
                    line += len(batch)
                    continue
                text = io.StringIO(chunk)
                records = []
                # A quoted cell may run past the end of the chunk, and then takes more lines from the file.
                for record in split(chain(text, file), line):
                    records.append(spare_tabs.dropped(record, grid) if separator == "\t" else record)
                    if text.tell() == len(chunk):
                        break
                line = _line_after(record)
                yield grid.frame(records)
        self._note("lined up the cells between unevenly doubled tabs in", spare_tabs.lines)
        self._note("cells are missing from the end of", grid.short_lines)

    def _note(self, what: str, lines: Collection[int]) -> None:
        if lines:
            self.heading.notes.append(f"{what} {counted(len(lines), 'row')}, from line {min(lines)}")


def _line_after(record: Record) -> int:
    line, cells = record
    return line + 1 + sum(cell.count("\n") for cell in cells)


def _whole_lines(file: IO[str], size: int) -> str:
    start = file.read(size)
    rest = file.readline(LONGEST_LINE)
    if len(rest) == LONGEST_LINE:
        raise ValueError(f"it has a line longer than the limit of {LONGEST_LINE:,} characters")
    return start + rest


def _regular_rows(chunk: str, separator: str, names: list[str], numbers: set[str]) -> pl.DataFrame | None:
    """The quick way, if each line is one full row, and quotes only ever enclose a whole cell."""
    if separator == " " and PADDING.search(chunk):
        return None
    chunk += "" if chunk.endswith("\n") else "\n"
    if '"' in chunk:
        mark = f"\\x{ord(separator):02x}"
        whole_cells = rf'\A(?:(?:(?:"[^"\n]*")+|[^"\n{mark}]*)[\n{mark}])*\z'
        if not pl.Series([chunk]).str.contains(whole_cells).item():
            return None
    try:
        schema = {name: pl.Float64 if name in numbers else pl.String for name in names}
        # Without a byte-order mark before it, Polars would take text that begins x^ for a zlib stream.
        batch = pl.read_csv(chunk.encode("utf-8-sig"), has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if batch[names[-1]].has_nulls():  # An empty last cell, or a row that ends early?
        texts = batch.select(pl.col(pl.String)) if '"' in chunk else ()
        in_cells = sum(int(text.str.count_matches(separator, literal=True).sum()) for text in texts)
        if chunk.count(separator) - in_cells != len(batch) * (len(names) - 1):
            return None
    return batch


def _records(lines: Iterable[str], first_line: int, separator: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    padded = re.compile(f'" +(?={re.escape(separator)}|$)')
    unpadded = (padded.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise ValueError(f'line {line} opens a quote (") that does not close at the end of a cell') from None
