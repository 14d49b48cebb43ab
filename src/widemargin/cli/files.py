"""The files that the subcommands share."""

import errno
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from widemargin.formats.table.reader import Table
from widemargin.tables.frames import name_key
from widemargin.tables.preparation import Preparation

READING_OPTIONS = ("separator", "encoding", "sheet", "header", "decimal", "dates", "missing")


@contextmanager
def table_of(arguments: Namespace, trained: Preparation | None = None) -> Iterator[Table]:
    """The FILE argument. Errors within the block begin with its name, and end with what was guessed."""
    options = {name: getattr(arguments, name) for name in READING_OPTIONS}
    table = Table(arguments.file, trained=trained, **options)
    try:
        yield table
    except ValueError as error:
        guesses = "".join(f". Note: {guess}" for guess in table.heading.guesses)
        raise ValueError(f"{arguments.file}: {error}{guesses}") from error


def require_table_model(path: str, kind: str) -> None:
    if kind != "TableSVM":
        raise ValueError(
            f"{path} holds a bare {kind}, which knows no columns; `widemargin fit` makes a model that does"
        )


def column_list(options: Sequence[str], names: Sequence[str]) -> list[str]:
    """Split options at commas, unless the whole is a column's name."""
    known = set(map(name_key, names))
    return [
        name for text in options for name in ([text] if name_key(text) in known else text.split(",")) if name
    ]


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse before the work, not after it, an output that cannot be written or would replace an input."""
    if output is None:
        return
    path = Path(output)
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), output)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), output)
    if path.is_file() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise ValueError(f"{output} is also an input, and would be lost; choose another name for the output")
