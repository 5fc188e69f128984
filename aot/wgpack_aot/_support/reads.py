"""Noting the files that a project's Python reads, so that they can be watched."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_listener: ContextVar[Callable[[Path], None] | None] = ContextVar("reads", default=None)
_is_running = ContextVar("project's Python", default=False)


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def telling(
    listener: Callable[[Path], None],
) -> contextlib.AbstractContextManager[None]:
    """Call `listener` before a project's Python opens a file to read it."""
    _install()
    return setting(_listener, listener)


def running_project() -> contextlib.AbstractContextManager[None]:
    return setting(_is_running, True)


@functools.cache  # An audit hook cannot be removed.
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and _is_running.get() and (listener := _listener.get()):
        file, _, flags = args
        if not isinstance(file, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            path = Path(os.path.abspath(os.fsdecode(file)))
            if path.suffix != ".pyc":  # Python writes these as it imports.
                listener(path)
