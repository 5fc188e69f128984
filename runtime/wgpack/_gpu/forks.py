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

holders = weakref.WeakSet[Any]()


@functools.cache
def watch() -> None:
    """Call this once the process has a device."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=_leave_the_driver_alone)


def _leave_the_driver_alone() -> None:
    # Python's exit clears every variable, but not a reference that nothing owns.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(holders)))
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):  # glibc
        # The latest handler runs first: fflush(NULL), and then _exit(status).
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)
