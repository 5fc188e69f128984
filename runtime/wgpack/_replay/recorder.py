"""An open capture: it joins its calls' recordings, and knows whose calls are its own.

A capture belongs to the context that opened it, so asyncio's other tasks are left
alone. A task or thread may inherit a context, so the thread is compared as well.
"""

import threading
import weakref
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from .._gpu.blocks import Block, TextureBlock
from .._gpu.memory import Lease, Pool
from .._select.plan import Call, Recording
from .adjustable import Adjustable
from .loops import flattened


class Recorder:
    def __init__(self, pool: Pool) -> None:
        self.is_open = False
        self._pool, self._thread = pool, threading.current_thread()
        self.recording = Recording()
        # Holding these keeps the pool from giving their blocks to anyone else.
        self.given: dict[int, Lease] = {}
        # Weak, since a tensor that the caller drops needs no memory of its own.
        self.made: dict[int, weakref.ref[Lease]] = {}
        self.adjustables: dict[Hashable, Adjustable] = {}
        # For each texture that the host has too, the argument that it was given as.
        self.names: dict[Any, str] = {}
        self._slots: dict[Block, int] = {}
        # Equal calls share their turns' uniforms.
        self._flat: dict[Call, Call] = {}

    def install(self) -> None:
        """Make this known to the running context, which uses it while it is open."""
        others = [ref for ref in _installed.get() if (r := ref()) and r.is_open]
        _installed.set((*others, weakref.ref(self)))

    def knows(self, block: Block) -> bool:
        return block in self._slots

    def add(self, call: Call, leases: Sequence[Lease]) -> list[Lease]:
        """Record a call, and return leases for its results, with no memory yet."""
        if call.plan.loops:
            call = self._flat.get(call) or self._flat.setdefault(call, flattened(call))
        slots = self.recording.extend(call, [self._slot(lease) for lease in leases])
        results = []
        for slot in (slots[slot] for slot in call.plan.results):
            size: Any = self.recording.sizes[slot]
            block = (Block if type(size) is int else TextureBlock)(None, size)
            results.append(Lease(self._pool, block))
            self._slots[block] = slot
            self.made[slot] = weakref.ref(results[-1])
        return results

    def _slot(self, lease: Lease) -> int:
        if lease.block not in self._slots:
            slot = self.recording.add(0, None)
            self.given[slot] = lease
            self._slots[lease.block] = slot
        return self._slots[lease.block]


# Weak, since a context can outlive its captures by far.
_installed: ContextVar[tuple[weakref.ref[Recorder], ...]] = ContextVar(
    "wgpack_captures", default=()
)


def open_recorder(pool: Pool) -> Recorder | None:
    """Return the capture that the running code has open on a runtime, if any."""
    for ref in _installed.get():
        recorder = ref()
        if (
            recorder is not None
            and recorder.is_open
            and recorder._pool is pool
            and recorder._thread is threading.current_thread()
        ):
            return recorder
    return None
