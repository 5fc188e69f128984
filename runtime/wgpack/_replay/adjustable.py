"""Recorded calls whose numbers may change between replays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._errors import Error
from .._gpu.blocks import Block
from .._gpu.queue import Queue
from .._ops import Dispatch, Launch
from .._select.plan import Call
from .loops import flattened


def with_own_launches(call: Call) -> Call:
    """Return a call whose launches no other shares, so that they can be changed."""
    flat = flattened(call)
    values = list(flat.values)
    for place, value in enumerate(values):
        if type(value) is Launch:
            values[place] = replace(value, is_adjustable=True, page=None)
    return Call(flat.plan, flat.sizes, values, call.shapes)


class Adjustable:
    """`plan` plans the call with the present values of its `scalars`."""

    def __init__(self, plan: Callable[[], Call], scalars: Sequence[Any]) -> None:
        self._plan, self._scalars = plan, scalars
        self._applied: object = self._version()
        self.planned = plan()
        self.call = with_own_launches(self.planned)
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
        call = flattened(planned := self._plan())
        if _skeleton(call) != self._skeleton or planned.shapes != self.call.shapes:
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
    return call.plan.spaces, tuple(call.sizes), ops
