"""LIBSVM's way with options, errors and exit codes, which wm-train, wm-predict and wm-scale share."""

import math
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import IO

from widemargin.cli.shell import run_command
from widemargin.formats.libsvm.text import MAX_INDEX, is_whole, quote, to_number
from widemargin.runtime.atomic import atomic_open


class UsageError(Exception):
    """A command line that cannot be understood; the usage text follows its message."""


def run(command: Callable[[list[str]], None], usage: str, arguments: Sequence[str] | None) -> int:
    """Run a command, and turn whatever can go wrong into one line and an exit status."""
    if arguments is None:  # Leave by an exception, so that a half-written output is removed.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    words = list(sys.argv[1:] if arguments is None else arguments)
    work = partial(print, usage, end="") if "--help" in words else partial(command, words)
    return run_command(work, warn, partial(_show_error, usage), owns_process=arguments is None)


def _show_error(usage: str, error: BaseException) -> None:
    if isinstance(error, UsageError):
        print(*error.args, file=sys.stderr, end="\n" if error.args else "")
        print(usage, end="")
    elif isinstance(error, OSError) and error.filename:
        print(f"ERROR: can't use file {error.filename}: {error.strerror}", file=sys.stderr)
    elif isinstance(error, OSError | ValueError | MemoryError | RuntimeError):
        print(f"ERROR: {str(error) or 'out of memory'}", file=sys.stderr)
    elif not isinstance(error, KeyboardInterrupt):
        raise error


def open_output(name: str, inputs: Sequence[str]) -> AbstractContextManager[IO[str]]:
    """A file that appears only once it is whole, or standard output for "-"."""
    if name in ("-", "/dev/stdout"):
        return nullcontext(sys.stdout)
    if os.path.isfile(name) and any(os.path.isfile(each) and os.path.samefile(name, each) for each in inputs):
        raise ValueError(f"{name} is an input, and the output would overwrite it")
    return atomic_open(name, "w", encoding="ascii")


def warn(message: str) -> None:
    print(f"WARNING: {message}", file=sys.stderr)


def split_options(arguments: list[str], arity: Mapping[str, int]) -> tuple[list[list[str]], list[str]]:
    """The options, each as its flag and values, and the file names that follow them.

    `arity` gives the number of values for each letter, and "-" stands for --device. As in LIBSVM, only the
    first letter names an option, and its values are the next arguments even if they start with a dash.
    """
    options, rest = [], arguments
    while rest and rest[0].startswith("-") and rest[0] != "-":
        flag = rest[0]
        if flag[1] not in arity or (flag[1] == "-" and flag != "--device"):
            raise UsageError(f"Unknown option: {flag}")
        size = 1 + arity[flag[1]]
        if flag[1] != "w" and any(character.isdigit() for character in flag):
            raise UsageError(f"Option {flag[:2]} needs a space before its value: {flag}")
        if len(rest) < size:
            raise UsageError(f"Option {flag} needs a value")
        options.append(rest[:size])
        rest = rest[size:]
    for name in rest:
        if name.startswith("-") and name != "-":
            raise UsageError(f"Options go before the file names: {name}")
    return options, rest


def device(word: str) -> str:
    from widemargin.backends import backend_for

    backend_for(word)
    return word


def real(flag: str, word: str) -> float:
    """LIBSVM reads a mistyped number as 0, and carries on."""
    value = to_number(word.strip())
    if math.isnan(value):
        raise ValueError(f"{flag} needs a finite number, not {quote(word)}")
    return value


def integer(flag: str, word: str) -> int:
    value = to_number(word.strip())
    if not is_whole(value, lowest=-MAX_INDEX):
        raise ValueError(f"{flag} needs a whole number, not {quote(word)}")
    return int(value)
