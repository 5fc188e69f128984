"""The boundary between the public classes and the device.

An `Engine` owns a runtime's queue, pool and caches, and the lock that orders their
use. Its methods take that lock themselves, and nothing outside this package does.
Each module here holds the methods of one job, as a base class: they are one object,
so a call pays for no delegation.
"""

import contextlib
from collections.abc import Iterable

from ..._errors import Error
from ..._gpu.pipelines import Recipe
from .captures import Capturing
from .core import check_process
from .host import HostAccess

__all__ = ["Engine", "check_process"]


class Engine(HostAccess, Capturing):
    """All of the jobs, and what concerns the runtime as a whole."""

    def warm(self, recipes: Iterable[Recipe], threads: int) -> None:
        self._pipelines.warm(recipes, threads)

    def flush(self) -> None:
        self.enter()
        with self._lock:
            self._pool.collect()
            self._queue.flush()

    def drain(self) -> None:
        """Wait for all work so far, and leave its faults to a read."""
        self.flush()
        self._queue.wait()

    def wait(self) -> None:
        self.enter()
        with self._lock:
            self._pool.collect()
            watch = self._log.watch()
            started = watch.ranges and self._queue.start_read(watch.ranges)
            self._queue.flush()
        if started:
            self._queue.finish_read(*started)
        else:
            self._queue.wait()
        self.report_log(watch)

    def close(self) -> None:
        if self._closed:
            return
        check_process()
        with self._lock:
            with contextlib.suppress(Error):  # a lost device has nothing to finish
                self._queue.drain()
            self._closed = True
            self._pool.close()
            self._queue.close()
            vars(self).pop("stock", None)
            for cache in (self.calls, self._bound, self._transfers, self._pipelines):
                cache.clear()
            self._long.clear()
