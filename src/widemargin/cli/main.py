"""The `widemargin` command. Only the chosen subcommand's module is imported, so that --help is instant."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from widemargin.cli.arguments import parser
from widemargin.cli.console import complain


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if argv is None:  # The process is ours, and most of its objects are modules' that live to its end.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            importlib.import_module(f"widemargin.cli.{arguments.command}").run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return 130
    except Exception as error:
        if os.environ.get("WIDEMARGIN_TRACEBACK"):
            raise
        complain("error", _cause(error))
        return 1
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    return f"{type(error).__name__}: {error} (set WIDEMARGIN_TRACEBACK=1 to see where)"


if __name__ == "__main__":
    sys.exit(main())
