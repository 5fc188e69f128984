"""A read that does not block."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Generator
from typing import Any

from numpy.typing import NDArray

from .._gpu.memory import Lease
from .._replay.engine import Engine

_POLL_SECONDS = 0.001
# The event loops that are not asyncio's, and where each has its `sleep`.
_SLEEPS = {"trio": "trio", "rendercanvas": "rendercanvas.utils.asyncadapter"}


class Readback:
    """Data on its way to the host. Poll it with `done()`, or await it."""

    __module__ = "wgpack"

    def __init__(
        self, engine: Engine, lease: Lease, into: memoryview, finish: Callable[[], Any]
    ) -> None:
        self._engine, self._finish = engine, finish
        self._pending, self._watch = engine.host.start_reading(lease, into)
        self._array: NDArray[Any] | None = None

    def done(self) -> bool:
        """Say, without waiting, whether `result()` would return at once."""
        return not self._pending or self._engine.host.advance(self._pending)

    def result(self) -> NDArray[Any]:
        """Return the array, after waiting for the GPU if it is not `done()`."""
        if self._array is None:
            while not self.done():
                self._engine.host.flush()
                self._engine.core.queue.wait()
            self._engine.core.log.report(self._watch)
            self._array = self._finish()
        return self._array

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        # A running loop installs this hook, which tells whose loop it is.
        hook = sys.get_asyncgen_hooks().firstiter
        owner = getattr(hook, "__module__", "").partition(".")[0]
        loop = importlib.import_module(_SLEEPS.get(owner, "asyncio"))
        while not self.done():
            yield from loop.sleep(_POLL_SECONDS).__await__()
        return self.result()

    def __repr__(self) -> str:
        return f"<wgpack.Readback, {'pending' if self._pending else 'done'}>"
