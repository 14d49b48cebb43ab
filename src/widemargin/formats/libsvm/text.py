"""What LIBSVM's data, model and range files share: lines of numbers in plain or compressed text."""

import importlib
import io
import math
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from widemargin.runtime.atomic import StrPath

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
MAX_LINE = 2**27  # Characters: room for five million features in a row.
MAX_INDEX = 2**31 - 1
_CHUNK = 2**18  # Characters; the arrays made from this many stay in the processor's cache.
_COMPRESSION = {b"\x1f\x8b": "gzip", b"BZ": "bz2", b"\xfd7": "lzma"}
_COMMENT = re.compile(r"#.*")
_BLANKS = re.compile(r"[ \t\v\f]+")
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_HEXADECIMAL = re.compile(r"[+-]?0x[0-9a-f.]+(p[+-]?\d{1,4})?", re.ASCII | re.IGNORECASE)


class Text:
    """A text that is read once, without its comments, and knows the number of the last line read."""

    def __init__(self, file: IO[str], name: str) -> None:
        self.name = name
        self.line = 0
        self.ends_with_newline = True
        self._file = file

    def words(self) -> list[str]:
        """The words of the next line that has any; none at the end of the text."""
        while line := self._read(0):
            if words := line.split():
                return words
        return []

    def chunks(self) -> Iterator[tuple[int, str]]:
        """The rest of the text, many whole lines at a time, each time with the number of the first."""
        first_line = self.line + 1
        while chunk := self._read(_CHUNK):
            yield first_line, chunk
            first_line = self.line + 1

    def numbers(self, words: list[str]) -> list[float]:
        """The values of some words of the last line read."""
        values = [to_number(word) for word in words]
        for word, value in zip(words, values, strict=True):
            if math.isnan(value):
                raise self.error(_not_a_number(word))
        return values

    def error(self, cause: str) -> ValueError:
        return format_error(self.name, max(self.line, 1), cause)

    def _read(self, size: int) -> str:
        lzma = sys.modules.get("lzma")  # Python can be built without it.
        damage = (OSError, EOFError, zlib.error, lzma.LZMAError if lzma else OSError)
        try:
            start = self._file.read(size)
            rest = self._file.readline(MAX_LINE)
        except damage as error:
            raise ValueError(f"{self.name} cannot be read to its end: {error}") from None
        text = start + rest
        if not text:
            return text
        self.line += text.count("\n", 0, -1) + 1
        self.ends_with_newline = text.endswith("\n")
        if len(rest) == MAX_LINE:
            raise self.error(f"the line is longer than the limit of {MAX_LINE:,} characters")
        if "\0" in text:
            raise ValueError(f"{self.name} is not LIBSVM's plain text; if it is UTF-16, save it as UTF-8")
        text += "" if self.ends_with_newline else "\n"
        return _COMMENT.sub("", text) if "#" in text else text


@contextmanager
def open_text(source: StrPath | io.BufferedReader) -> Iterator[Text]:
    """Read a file, or standard input for "-", through gzip, bz2 or xz if it is compressed."""
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if source == "-" else source
        if isinstance(raw, str | os.PathLike):
            raw = stack.enter_context(open(raw, "rb"))
        name = "standard input" if source == "-" else str(raw.name)
        if module := _COMPRESSION.get(raw.peek(2)[:2]):
            raw = stack.enter_context(importlib.import_module(module).open(raw))
        file = io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace")
        stack.callback(file.detach)  # Otherwise it would close a stream that is not ours.
        yield Text(file, name)


def to_number(word: str) -> float:
    """The finite real that C's `strtod` reads from the whole of `word`, or else NaN."""
    try:
        value = float(word) if _DECIMAL.fullmatch(word) else math.nan
        value = float.fromhex(word) if _HEXADECIMAL.fullmatch(word) else value
    except (ValueError, OverflowError):
        return math.nan
    return value if math.isfinite(value) else math.nan


def is_whole(values: Any, lowest: int = 0, highest: int = MAX_INDEX) -> Any:
    """Whether a float, or each in an array of them, is a whole number within these limits."""
    return (values % 1 == 0) & (lowest <= values) & (values <= highest)


def row_fault(line: str, n_leading: int) -> str | None:
    """What is wrong with one line that should hold `n_leading` numbers and then its entries."""
    too_few = "the label is missing" if n_leading == 1 else f"{n_leading} coefficients must start the row"
    items = [item for item in _BLANKS.sub(" ", line).replace(" :", ":").replace(": ", ":").split(" ") if item]
    previous = -1.0
    for count, item in enumerate(items, 1):
        first, colon, second = item.partition(":")
        number = to_number(first)
        if count <= n_leading:
            if math.isnan(number) or colon:
                return _not_a_number(first) if first and (not colon or "," in first) else too_few
        elif not colon:
            return f"{quote(first)} is not index:value; a dense row needs its indices, and a comment needs #"
        elif not is_whole(number):
            return f"the index in {quote(item)} is not a whole number from 0 to {MAX_INDEX}"
        elif number <= previous:
            return f"index {number:.0f} follows {previous:.0f}, but indices must ascend"
        elif not second or (":" in second and "," not in second):
            return f"index {number:.0f} needs one value, not {quote(second)}"
        elif math.isnan(to_number(second)):
            return _not_a_number(second)
        else:
            previous = number
    return too_few if 0 < len(items) < n_leading else None


def _not_a_number(word: str) -> str:
    hint = "; write decimals with a point, and separate items with spaces" if "," in word else ""
    return f"{quote(word)} is not a finite number{hint}"


def quote(word: str) -> str:
    return ascii(word[:40] + "..." * (len(word) > 40))


def format_error(name: str, line: int, cause: str) -> ValueError:
    return ValueError(f"Wrong input format at line {line} of {name}: {cause}")
