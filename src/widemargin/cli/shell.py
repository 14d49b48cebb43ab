"""What every command runs inside: it turns warnings and errors into messages and an exit status."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable


def run_command(
    command: Callable[[], None],
    show_warning: Callable[[str], None],
    show_error: Callable[[BaseException], None],
    *,
    owns_process: bool,
) -> int:
    """Run `command`, and return its exit status. `show_error` may raise the error again, for a traceback."""
    if owns_process:  # Most objects are modules' and live to the end, so collecting garbage only costs time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: show_warning(str(message))
            command()
        sys.stdout.flush()
    except BrokenPipeError:  # As in `wm-scale data | head`. Python would report it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Exception, KeyboardInterrupt) as error:
        show_error(error)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
