"""A traced function as a graph: what passes work on, between tracing and lowering.

The graph is pure. Each `Value` is made once, by one node or as an input, and never
changes; nodes come in an order that makes a value before it is read. Where the function
wrote to a tensor, the graph has a new value. A pass may therefore drop, move and merge
nodes by their operands alone, and `memory` decides afterwards where each value lives.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._api.dtypes import DTYPES
from wgpack._spec.keys import AxisValue
from wgpack._spec.records import Dimension

from .._read.model import KernelDecl
from .symbols.sizes import Shape, Size, Sym


class TraceError(Exception):
    """What a traced function may not do. The tracer adds the file and the line."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if (made := refusals.get()) is not None:
            made.append(self)


# A front end may collect them, to find one that the function has caught.
refusals: ContextVar[list[TraceError] | None] = ContextVar("refusals", default=None)


# Where a node came from, such as ("rows.py:5",). A merged node has several.
Lines = tuple[str, ...]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor's content at one moment. Equal shapes are known to be equal."""

    type: str  # An element type, a texture's format, or a `struct_type`.
    itemsize: Size
    shape: Shape
    texture: Dimension | None = None


@dataclass(eq=False, slots=True)
class Call:
    """A call of a kernel.

    `args` has a value, a plain Python value or a `Sym` for each argument that was
    given. `results` has a value for every output, and for each `read_write` input that
    was given. A name in both is an update: its result starts as its argument.
    """

    kernel: KernelDecl
    args: dict[str, Any]
    results: dict[str, Value]
    lines: Lines
    why: tuple[str, ...] = ()  # Why its results are stored. Fusion obeys and adds.

    def reads(self) -> list[Value]:
        return [arg for arg in self.args.values() if isinstance(arg, Value)]

    def makes(self) -> list[Value]:
        return list(self.results.values())

    def updates(self) -> list[str]:
        return [name for name in self.results if name in self.args]


@dataclass(eq=False, slots=True)
class Reshape:
    """The same elements under another shape. It costs nothing."""

    source: Value
    result: Value
    lines: Lines

    def reads(self) -> list[Value]:
        return [self.source]

    def makes(self) -> list[Value]:
        return [self.result]


@dataclass(eq=False, slots=True)
class Constant:
    """An array that is baked. `data` has its result's shape, and is never written to.

    It may be a view, and floats may still be of another width. `array` converts them.
    """

    data: NDArray[Any]
    result: Value
    lines: Lines
    name: str = ""  # Its name in a model.
    _array: NDArray[Any] | None = field(default=None, init=False, repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES.get(self.result.type) or self.data.dtype

    @property
    def array(self) -> NDArray[Any]:
        """The elements in the result's type. Asking for them may make a copy, once."""
        if self._array is None:
            with np.errstate(over="ignore"):
                self._array = self.data.astype(self.dtype, copy=False)
        return self._array

    def label(self) -> str:
        """Return what messages call it."""
        places = (f"at {line}" for line in self.lines[:1])
        return " ".join([*[repr(self.name)] * bool(self.name), *places])

    def reads(self) -> list[Value]:
        return []

    def makes(self) -> list[Value]:
        return [self.result]


@dataclass(eq=False, slots=True)
class Repeat:
    """`wgpack.loop`: `state` is `initial` in the first turn, and then `following`.

    Before each turn `test` makes `stop`, a one-element mask, from `state`. Then `body`
    makes `following`. Both may also read `index`, and any value from before the loop.
    """

    count: Size
    index: Sym
    initial: list[Value]
    state: list[Value]
    test: list[Operation]
    stop: Value | None
    body: list[Operation]
    following: list[Value]
    results: list[Value]
    lines: Lines
    # As a graph's, but for each turn.
    checks: dict[Sym, tuple[Any, ...]] = field(default_factory=dict)
    # With `stop`, the gate and the move that the runtime calls.
    implied: list[KernelDecl] = field(default_factory=list)

    def reads(self) -> list[Value]:
        inner = [*self.test, *self.body]
        own = {*self.state, *(value for node in inner for value in node.makes())}
        used = [value for node in inner for value in node.reads()]
        used += [*self.following, *([self.stop] if self.stop else [])]
        return [*self.initial, *dict.fromkeys(v for v in used if v not in own)]

    def makes(self) -> list[Value]:
        return self.results


Operation = Call | Reshape | Constant | Repeat


@dataclass(eq=False, slots=True)
class Read:
    """The host reads `source`, a vector of i32, whose elements are then `sizes`.

    It is no node. Whatever mentions one of its sizes comes after what makes `source`.
    """

    source: Value
    sizes: tuple[Sym, ...]
    lines: Lines


@dataclass(eq=False)
class Graph:
    """A function at one point of its kernel's axes."""

    kernel: KernelDecl
    axes: dict[str, AxisValue]
    # Whether each optional input and param is given. The function can tell.
    present: dict[str, bool] = field(default_factory=dict)
    inputs: dict[str, Value] = field(default_factory=dict)
    nodes: list[Operation] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    # The last content of each `read_write` input that the function wrote to.
    updates: dict[str, Value] = field(default_factory=dict)
    # What a call must satisfy, in order, with the parts of each test's message. They
    # stay whatever becomes of the nodes that asked for them.
    checks: dict[Sym, tuple[Any, ...]] = field(default_factory=dict)
    # Until `rounds` cuts the graph at them.
    reads: list[Read] = field(default_factory=list)
    # After that, what earlier rounds give it by name. The values are inputs too.
    earlier: dict[str, Value | Sym] = field(default_factory=dict)

    def kept(self) -> list[Value]:
        """Return the values that the caller or the host sees."""
        sources = (read.source for read in self.reads)
        return [*self.outputs.values(), *self.updates.values(), *sources]


def every_node(nodes: list[Operation]) -> Iterator[Operation]:
    """Yield the nodes in order, each loop followed by those inside it."""
    for node in nodes:
        yield node
        if isinstance(node, Repeat):
            yield from every_node([*node.test, *node.body])
