"""The `widemargin` command."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from widemargin.cli.arguments import parser
from widemargin.cli.console import complain
from widemargin.cli.shell import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def command() -> None:
        arguments = parser().parse_args(argv)
        subcommands = import_module("widemargin.cli.subcommands")  # Only now, so that --help is instant.
        getattr(subcommands, arguments.command)(arguments)

    return run_command(command, partial(complain, "warning"), _show_error, owns_process=argv is None)


def _show_error(error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        cause = "interrupted"
    elif os.environ.get("WIDEMARGIN_TRACEBACK"):
        raise error
    elif isinstance(error, OSError) and error.filename:
        cause = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ValueError | OSError):
        cause = str(error)
    elif isinstance(error, MemoryError):
        cause = "there is not enough memory"
    else:
        cause = f"{type(error).__name__}: {error} (set WIDEMARGIN_TRACEBACK=1 to see where)"
    complain("error", cause)


if __name__ == "__main__":
    sys.exit(main())
