"""Ending quietly when the reader of standard output has gone.

`build.py` uses this before anything is installed, so it needs only Python.
"""

import errno
import os
import sys
from collections.abc import Callable

# What a shell reports for a command that SIGPIPE ended.
_CLOSED_PIPE = 141


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _is_closed_pipe(error: Exception) -> bool:
    """Say whether the reader of our output has gone, as `head` does."""
    if sys.platform == "win32" and isinstance(error, OSError) and not error.filename:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def status_of(work: Callable[[], int]) -> int:
    """Return the exit status of work that prints."""
    try:
        try:
            return work()
        finally:
            _flush()
    except OSError as error:
        if _is_closed_pipe(error):
            return _CLOSED_PIPE
        raise
