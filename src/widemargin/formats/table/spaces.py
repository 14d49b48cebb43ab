"""Columns that spaces separate or align."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from statistics import multimode

from widemargin.formats.table.grid import Record, filled_width
from widemargin.formats.table.lines import is_value, most

QUOTED = re.compile(r'"(?:[^"]|"")*"')
UNQUOTED = r"\S+(?:(?<=\d)[\xa0\u202f]\d{3}\S*)*"  # A no-break space between thousands ends no word.
WORD = re.compile(rf"{QUOTED.pattern}(?!\S)|{UNQUOTED}")
PHRASE = re.compile(rf"(?:{WORD.pattern})(?:[ \xa0](?:{WORD.pattern}))*")  # Words that one space joins.
WIDE_GAP = re.compile(r"[^\s,;|] {2,}[^\s,;|]")  # With no other separator on either side.

Pieces = list[re.Match[str]]


class Alignment:
    """Splits lines into `width` cells.

    A line with that many phrases, or else words, is split into them. Where the columns keep to their own
    places in the line, those places also tell which cell of a row is blank.
    """

    def __init__(self, first_lines: Sequence[str], width: int) -> None:
        self.width = width
        self._titles = _titles(first_lines)
        lines = _table_lines(first_lines)
        self._top = lines[:1]
        self._is_padded = not most(len(_between_spaces(line)) == width for line in lines)
        self._places = self._places_in(lines) if self._is_padded else []
        self.lines_that_fit = sum(len(self.cells(line) or ()) > 1 for line in lines)
        self._full_lines = sum(bool(self._full(line)) for line in lines)

    @classmethod
    def best_for(cls, first_lines: Sequence[str]) -> "Alignment":
        """The one that reads the most lines; of those, the one that leaves the fewest with blanks."""
        widths = {1}
        for piece in (PHRASE, WORD):
            counts = [len(piece.findall(line)) for line in _table_lines(first_lines)]
            widths.update(multimode(counts), counts[:1], sorted(counts)[-1:])  # Commonest, first, largest.
        return max(
            (cls(first_lines, width) for width in widths),
            key=lambda each: (each.lines_that_fit, each._full_lines, each.width),
        )

    def records(self, lines: Iterable[str], first_line: int, *, strict: bool = True) -> Iterator[Record]:
        """Unless `strict`, a line that cannot be split is one cell."""
        for number, line in enumerate(lines, first_line):
            cells = self.cells(line)
            if cells is None and strict and not _is_remark(line):
                raise ValueError(
                    f"spaces do not split line {number} into {self.width} cells, as they do the others; "
                    "write NA for a missing value, put quotes around a cell with spaces, or set `separator`"
                )
            yield number, cells or [line.strip()]

    def cells(self, line: str) -> list[str] | None:
        phrases = list(PHRASE.finditer(line))
        if len(phrases) == self.width:
            return [_unquoted(phrase[0]) for phrase in phrases]
        if line in self._titles or line.startswith("# "):
            return None
        if len(phrases) > 1 and (placed := self._placed(phrases)):
            return placed
        words = list(WORD.finditer(line))
        if len(words) == self.width:
            return [_unquoted(word[0]) for word in words]
        if line in self._top and len(names := QUOTED.findall(line)) == len(words) == self.width - 1:
            return ["", *map(_unquoted, names)]  # R writes no name above its row labels.
        if self._is_padded:
            return None if _is_remark(line) else self._placed(words)
        cells = _between_spaces(line)
        return cells if len(cells) == self.width else None

    def _full(self, line: str) -> Pieces:
        """The pieces of a line that has one for each column."""
        splits = (list(piece.finditer(line)) for piece in (PHRASE, WORD))
        return next((pieces for pieces in splits if len(pieces) == self.width), [])

    def _places_in(self, lines: Sequence[str]) -> list[range]:
        """The positions that each column covers, or none if columns overlap."""
        # A line whose phrases are its cells is the surest guide, and the names may stand out of line.
        rows = [pieces for line in lines if len(pieces := list(PHRASE.finditer(line))) == self.width]
        rows = rows or [pieces for line in lines if (pieces := self._full(line))]
        for guides in (rows, rows[1:]):
            places = [
                range(min(cell.start() for cell in column), max(cell.end() for cell in column))
                for column in zip(*guides, strict=True)
            ]
            if all(left.stop <= right.start for left, right in pairwise(places)):
                return places
        return []

    def _placed(self, pieces: Pieces) -> list[str] | None:
        """Each piece in the one column that it touches."""
        cells = [""] * self.width
        for piece in pieces:
            start, end = piece.span()
            touched = [j for j, place in enumerate(self._places) if start < place.stop and place.start < end]
            if len(touched) != 1:
                return None
            cells[touched[0]] = f"{cells[touched[0]]} {_unquoted(piece[0])}".lstrip()
        return cells[: filled_width(cells)]


def spaces_separate(first_lines: Sequence[str], marks: str) -> bool:
    """Whether spaces, rather than one of `marks`, stand between the cells of a file."""
    lines = [QUOTED.sub("text", line) for line in _table_lines(first_lines)]
    rows = lines[len(lines) // 2 :]  # Well below any title.
    rivals = [mark for mark in marks if most(mark in line for line in rows)]
    if not lines or (rivals and not most(map(WIDE_GAP.search, rows))):
        return False
    if re.fullmatch(r"\s*\w\S*\s*", lines[0]) and most(len(PHRASE.findall(line)) == 1 for line in rows):
        return False  # One name, above dates or other cells that hold spaces.
    fitting = Alignment.best_for(first_lines).lines_that_fit
    marked = max((sum(mark in line for line in lines) for mark in rivals), default=0)
    return fitting > len(lines) / 2 and fitting >= marked


def _table_lines(lines: Sequence[str]) -> list[str]:
    titles = _titles(lines)
    return [line for line in lines if line.strip() and line not in titles and not line.startswith("#")]


def _titles(lines: Sequence[str]) -> set[str]:
    """The lines of one phrase that stand above names with wide gaps between them."""
    above = list(takewhile(lambda line: len(PHRASE.findall(line)) < 2, lines))
    names = lines[len(above) :][:1]
    are_names = names and not any(map(is_value, names[0].split()))
    return set(above) if are_names else set()


def _is_remark(line: str) -> bool:
    """Whether a line is blank, a comment, or one phrase that is mostly words."""
    words = line.split()
    mostly_words = most(not is_value(word) for word in words)
    return not words or line.startswith("#") or (len(PHRASE.findall(line)) == 1 and mostly_words)


def _between_spaces(line: str) -> list[str]:
    """The cells of a line in which each space separates two, so that a cell may be empty."""
    return [_unquoted(cell) for cell in re.findall(rf"(?:^| )({QUOTED.pattern}|[^ ]*)", line.rstrip("\n"))]


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if QUOTED.fullmatch(text) else text
