"""The `widemargin` command."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from widemargin.cli.arguments import parser
from widemargin.cli.console import complain
from widemargin.cli.shell import run_command


def main(argv: Sequence[str] | None = None) -> int:
    command = partial(_run_subcommand, parser().parse_args(argv))
    return run_command(command, partial(complain, "warning"), _show_error, owns_process=argv is None)


def _run_subcommand(arguments: Namespace) -> None:
    """Its module is imported only now, so that --help is instant."""
    module = "predict" if arguments.command == "predict" else "subcommands"
    getattr(import_module(f"widemargin.cli.{module}"), arguments.command)(arguments)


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
