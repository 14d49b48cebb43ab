"""Text for the terminal."""

import re
import sys
from collections.abc import Iterable
from typing import TextIO

OPTION = re.compile(
    r"`(C|categories|class_weight|dates|decimal|drop|encoding|gamma|group|header|interval|kernel|loss|max_time"
    r"|max_vectors|missing|nu|numbers|positive|probability|scores|scoring|separator|sheet|split|task|threshold"
    r"|time|weight)`"
)


def with_flags(text: str) -> str:
    """Messages name options as Python does; here `max_time` becomes --max-time."""
    return OPTION.sub(lambda name: "-C" if name[1] == "C" else "--" + name[1].replace("_", "-"), text)


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print lines, so that a cell's control characters cannot act on the terminal."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in with_flags(line))
        print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def complain(kind: str, message: str) -> None:
    say([f"widemargin: {kind}: {' '.join(message.splitlines())}"], sys.stderr)
