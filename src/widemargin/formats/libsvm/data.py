"""LIBSVM's rows, `label index:value index:value ...`, read and written a block at a time.

NumPy converts the numbers and checks the layout of a whole block at once. Only a block that fails is
read line by line, to say what is wrong and where.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, TYPE_CHECKING

import numpy as np

from widemargin.formats.libsvm.text import MAX_INDEX, Text, format_error, open_text, row_fault, to_number
from widemargin.runtime.atomic import StrPath

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SEPARATORS = b" \t\v\f\n:"
# Keeps printable ASCII, so that NumPy's idea of white space cannot differ from ours.
_TO_WORDS = bytes(32 if byte in _SEPARATORS else byte if 32 < byte < 127 else ord("?") for byte in range(256))
_ENTRIES_PER_WRITE = 2**16


@dataclass(frozen=True)
class LibsvmRows:
    """Rows in compressed sparse form, with the indices as the file has them."""

    leading: np.ndarray  # The numbers that start each row: a label, or a support vector's coefficients.
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    lines: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # Each row's line in the file `name`.
    name: str = ""

    def __len__(self) -> int:
        return len(self.leading)

    @property
    def labels(self) -> np.ndarray:
        return self.leading[:, 0]

    def entry_rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def features(self) -> np.ndarray:
        """The indices that occur, ascending."""
        if self.indices.max(initial=0) < 4 * len(self.indices):
            return np.flatnonzero(np.bincount(self.indices))
        return np.unique(self.indices)

    def matrix(self, features: np.ndarray) -> "csr_array":
        """A matrix with one column for each of the ascending `features`; other entries are left out."""
        from scipy.sparse import csr_array

        columns = positions(self.indices, features)
        kept = columns >= 0
        indptr = np.concatenate(([0], np.cumsum(kept)))[self.indptr]
        return csr_array((self.values[kept], columns[kept], indptr), shape=(len(self), len(features)))

    def take(self, some: np.ndarray) -> "LibsvmRows":
        counts = np.diff(self.indptr)[some]
        indptr = np.concatenate(([0], np.cumsum(counts)))
        entries = np.repeat(self.indptr[some] - indptr[:-1], counts) + np.arange(indptr[-1])
        indices, values = self.indices[entries], self.values[entries]
        return LibsvmRows(self.leading[some], indptr, indices, values, self.lines[some], self.name)

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        """Raise an error at the first row for which `wrong` holds, if there is one."""
        if wrong.any():
            raise format_error(self.name, self.lines[wrong.argmax()], cause)


def positions(indices: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Where each index stands among the ascending `features`, or -1."""
    top = int(max(indices.max(initial=0), features[-1] if len(features) else 0))
    if top < 4 * len(indices):  # A table is quicker, but an index of two billion must cost no memory.
        table = np.full(top + 1, -1, np.int32)
        table[features] = np.arange(len(features))
        return table[indices]
    found = np.searchsorted(features, indices)
    return np.where(np.searchsorted(features, indices, "right") > found, found, -1)


def read_data(path: StrPath) -> LibsvmRows:
    """All the rows of a data file, or of standard input for "-"."""
    with open_text(path) as text:
        return read_rows(text)


def read_blocks(path: StrPath) -> Iterator[LibsvmRows]:
    """The rows of a data file, a small block at a time."""
    with open_text(path) as text:
        for first_line, chunk in text.chunks():
            yield _parse(chunk, 1, text.name, first_line)


def read_batches(path: StrPath, size: int, per_row: int) -> Iterator[LibsvmRows]:
    """The rows of a data file, joined until their entries and `per_row` more for each row reach `size`."""
    blocks = []
    for block in filter(len, read_blocks(path)):
        blocks.append(block)
        if sum(len(each.values) + per_row * len(each) for each in blocks) >= size:
            yield concatenate(blocks)
            blocks = []
    if blocks:
        yield concatenate(blocks)


def read_rows(text: Text, n_leading: int = 1) -> LibsvmRows:
    """The rest of `text`, as rows that each start with `n_leading` numbers."""
    blocks = [_parse(chunk, n_leading, text.name, first_line) for first_line, chunk in text.chunks()]
    return concatenate(blocks or [_parse("\n", n_leading, text.name, 1)])


def concatenate(blocks: Sequence[LibsvmRows]) -> LibsvmRows:
    return LibsvmRows(
        np.concatenate([block.leading for block in blocks]),
        np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])),
        np.concatenate([block.indices for block in blocks]),
        np.concatenate([block.values for block in blocks]),
        np.concatenate([block.lines for block in blocks]),
        blocks[0].name,
    )


def _parse(chunk: str, n_leading: int, name: str, first_line: int) -> LibsvmRows:
    raw = b" " + chunk.encode("ascii", "replace")
    words = raw.translate(_TO_WORDS)
    characters = np.frombuffer(raw, np.uint8)
    in_word = np.frombuffer(words, np.uint8) != ord(" ")

    # A token is the start of a word, a colon or a line end.
    is_token = (characters == ord(":")) | (characters == ord("\n"))
    is_token[1:] |= in_word[1:] > in_word[:-1]
    tokens = characters[np.flatnonzero(is_token)]
    colons, ends = np.flatnonzero(tokens == ord(":")), np.flatnonzero(tokens == ord("\n"))
    n_tokens = np.diff(ends, prepend=-1) - 1
    lines = np.flatnonzero(n_tokens)
    indptr = np.concatenate(([0], np.searchsorted(colons, ends[lines])))
    counts = np.diff(indptr)

    # A well-formed line is n_leading words, and then (word, colon, word) for each entry.
    entries = np.arange(len(colons))
    starts = np.arange(len(lines)) * n_leading + 2 * indptr[:-1]  # Each row's first word.
    at_index = np.repeat(starts + n_leading - 2 * indptr[:-1], counts) + 2 * entries
    well_formed = np.array_equal(n_tokens[lines], n_leading + 3 * counts) and np.array_equal(
        colons, at_index + 1 + entries + np.repeat(lines, counts)
    )
    if well_formed:
        numbers = _numbers(words.decode()) if len(lines) else np.empty(0)
        indices = numbers[at_index]
        ascending = np.diff(indices, prepend=-1) > 0
        ascending[indptr[:-1][counts > 0]] = True
        whole = (indices >= 0) & (indices <= MAX_INDEX) & (indices == np.floor(indices))
        if np.isfinite(numbers).all() and ascending.all() and whole.all():
            leading = numbers[starts[:, None] + np.arange(n_leading if len(lines) else 0)]
            leading = leading.reshape(len(lines), n_leading)
            values = numbers[at_index + 1]
            return LibsvmRows(leading, indptr, indices.astype(np.int32), values, first_line + lines, name)

    faults = ((at, row_fault(line, n_leading)) for at, line in enumerate(chunk.split("\n"), first_line))
    raise format_error(name, *next((at, cause) for at, cause in faults if cause))


def _numbers(words: str) -> np.ndarray:
    try:
        numbers = np.loadtxt([words], comments=None, ndmin=1)
    except ValueError:  # Hexadecimal, or no number at all.
        numbers = np.array([to_number(word) for word in words.split()])
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def write_rows(file: IO[str], rows: LibsvmRows, value_format: str) -> None:
    """Write rows as LIBSVM does: 17 digits for the leading numbers, and a space after every item."""
    head = "%.17g " * rows.leading.shape[1]
    sizes = rows.indptr + np.arange(len(rows) + 1) * (rows.leading.shape[1] + 1)
    features = rows.features()
    start = 0
    prefixes = _format(features, "%d:")
    while start < len(rows):
        stop = min(int(np.searchsorted(sizes, sizes[start] + _ENTRIES_PER_WRITE)), len(rows))
        entries = slice(rows.indptr[start], rows.indptr[stop])
        pieces = np.empty((entries.stop - entries.start, 2), object)
        pieces[:, 0] = prefixes[positions(rows.indices[entries], features)]
        pieces[:, 1] = _format(rows.values[entries], value_format + " ")
        flat = pieces.ravel().tolist()
        edges = (2 * (rows.indptr[start : stop + 1] - entries.start)).tolist()
        lines = zip(rows.leading[start:stop].tolist(), pairwise(edges), strict=True)
        file.write("".join(head % tuple(leading) + "".join(flat[a:b]) + "\n" for leading, (a, b) in lines))
        start = stop


def _format(numbers: np.ndarray, pattern: str) -> np.ndarray:
    """Formatting is the slow part, so each distinct number goes through it once."""
    distinct, inverse = np.unique(numbers, return_inverse=True)
    text = (pattern + "\n") * len(distinct) % tuple(distinct.tolist())
    return np.array(text.replace(".0 ", " ").splitlines(), object)[inverse]  # %r writes 1 as 1.0.
