"""Letting a forked child end, although it has inherited a device.

The driver's threads are gone there, so releasing a device would wait for them for ever,
and releasing a buffer could free the parent's memory. The child therefore keeps all
that holds the device's objects, even through Python's exit, and then ends before the
driver's own exit handlers can look for those threads.
"""

import ctypes
import functools
import os
import weakref
from typing import Any

from .._errors import Error

FORKED = (
    "the GPU cannot be used after fork: start worker processes with "
    'multiprocessing\'s "spawn" method'
)
holders = weakref.WeakSet[Any]()
is_child = False


def check_process() -> None:
    """Refuse to go on in a forked child. Call this before the driver is loaded."""
    if is_child:
        raise Error(FORKED)
    _watch()


@functools.cache
def _watch() -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=_leave_the_driver_alone)


def _leave_the_driver_alone() -> None:
    global is_child
    is_child = True
    # Python's exit clears every variable, but not a reference that nothing owns.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(holders)))
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):  # glibc
        # The latest handler runs first: fflush(NULL), and then _exit(status).
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)
