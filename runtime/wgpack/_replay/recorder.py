"""An open capture: it joins its calls' recordings, and knows whose calls are its own.

A capture belongs to the context that opened it, so asyncio's other tasks are left
alone. A task or thread may inherit a context, so the thread is compared as well.
"""

import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from .._errors import Error
from .._gpu.blocks import Block
from .._gpu.memory import Lease, Pool
from .._gpu.queue import Queue
from .._ops import Dispatch, Launch
from .._select.plan import Call, Recording
from .loops import flattened


def with_own_launches(call: Call) -> Call:
    """Return a call whose launches no other shares, so that they can be changed."""
    flat = flattened(call)
    values = list(flat.values)
    for place, value in enumerate(values):
        if type(value) is Launch:
            # Its numbers will change, so no other launch may find its bind group.
            pinned = value.pinned and (value.pinned[0], object())
            values[place] = replace(value, is_adjustable=True, page=None, pinned=pinned)
    return Call(flat.plan, flat.sizes, values, call.shapes)


class Adjustable:
    """A recorded call whose numbers may change between replays.

    `plan` plans it with the present values of its `scalars`.
    """

    def __init__(self, plan: Callable[[], Call], scalars: Collection[Any]) -> None:
        self._plan, self._scalars = plan, scalars
        self._applied: object = self._version()
        self.call = with_own_launches(plan())
        self.launches = _launches(self.call)
        self._skeleton, self.data = _skeleton(self.call), _data(self.launches)

    @property
    def place(self) -> Block:
        """Where its data lies, once it is bound."""
        return Block(self.launches[0].page, len(self.data), self.launches[0].start)

    def adjust(self, queue: Queue, on_new_grid: Callable[[], None]) -> None:
        """Bring its launches up to date, if a scalar has been set."""
        if (version := self._version()) == self._applied:
            return
        self._applied = None  # unknown, should Ctrl-C stop the adjusting
        call = flattened(self._plan())
        if _skeleton(call) != self._skeleton:
            values = ", ".join(repr(scalar.value) for scalar in self._scalars)
            raise Error(
                f"{call.plan.title}: with its scalars at {values} the call needs other "
                "shaders or shapes than were captured: capture it again"
            )
        if (data := _data(launches := _launches(call))) != self.data:
            self.data = b""  # unknown, should Ctrl-C stop the write
            queue.write(self.place, data)
            self.data = data
        for old, new in zip(self.launches, launches, strict=True):
            if old.grid != new.grid:
                on_new_grid()  # first, so that Ctrl-C cannot lose it
                old.grid = new.grid
        self._applied = version

    def _version(self) -> object:
        return [scalar._version for scalar in self._scalars]


def _launches(call: Call) -> list[Launch]:
    return [value for value in call.values if type(value) is Launch]


def _data(launches: list[Launch]) -> bytes:
    return b"".join([launch.data for launch in launches])


def _skeleton(call: Call) -> object:
    """All that must stay equal for data and grids to be swapped in place."""
    ops = [
        (op.memory, op.stage.recipe, op.stage.sources, op.grid_offset)
        if type(op) is Dispatch
        else (op.memory, type(op), value)
        for op, value in zip(call.plan.ops, call.values, strict=True)
    ]
    return call.plan.spaces, tuple(call.sizes), tuple(call.shapes), ops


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
        others = [ref for ref in installed.get() if (r := ref()) and r.is_open]
        installed.set((*others, weakref.ref(self)))

    def knows(self, block: Block) -> bool:
        return block in self._slots

    def add(self, call: Call, leases: Sequence[Lease]) -> list[Lease]:
        """Record a call, and return leases for its results, with no memory yet."""
        if call.plan.loops:
            call = self._flat.get(call) or self._flat.setdefault(call, flattened(call))
        slots = self.recording.extend(call, [self._slot(lease) for lease in leases])
        results = []
        for slot in (slots[slot] for slot in call.plan.results):
            block = Block(None, self.recording.sizes[slot])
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
installed: ContextVar[tuple[weakref.ref[Recorder], ...]] = ContextVar(
    "wgpack_captures", default=()
)


def open_recorder(pool: Pool) -> Recorder | None:
    """Return the capture that the running code has open on a runtime, if any."""
    for ref in installed.get():
        recorder = ref()
        if (
            recorder is not None
            and recorder.is_open
            and recorder._pool is pool
            and recorder._thread is threading.current_thread()
        ):
            return recorder
    return None
