"""Groups of calls that one shader can do, and the rules by which one grows.

A group's calls all run over one flat index, so a reshape between two costs nothing.
Each tensor that they read has a *place*: its shape, and the *frame* that it is
broadcast to. A call that is smaller than its reader is *widened*: its places take the
reader's frame, so it is worked out again for each element, and cannot be stored.

A group with a reduction has a *layout*, its count of rows and their length. It can
also hold, and store, calls that make one element for each row.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .. import sizes
from ..model import Call, Value
from ..sizes import Shape, Size
from .circuit import Kind, may_fault, passes_on
from .formulas import Function

MAX_BINDINGS = 8  # WebGPU's baseline of storage buffers in a shader.
# Bounds the work of a join, and a driver's time to compile.
MAX_CALLS = 48
_MAX_MEMBERS = 4 * MAX_CALLS  # With the conversions between them.
_MAX_WIDENED = 8

Layout = tuple[Size, Size]
# What a member makes: an element for each of the group's, or for each row, or neither.
Level = Literal["full", "row", "widened"]


@functools.lru_cache(maxsize=1024)
def size_of(shape: Shape) -> Hashable:
    """Return what is equal for shapes that are known to have as many elements."""
    return sizes.multiply(*shape) if isinstance(shape, tuple) else ("size", shape)


class Place(NamedTuple):
    value: Value  # before any reshape
    shape: Shape
    frame: Shape

    def kind(self, layout: Layout | None = None) -> Kind:
        shape, frame, size = self.shape, self.frame, size_of(self.shape)
        if size == size_of(frame):
            return "whole"
        if size == 1:
            return "one"
        if layout and isinstance(shape, tuple) and isinstance(frame, tuple):
            rows, length = layout
            if frame[-1:] == (length,) and (shape[-1], size) == (1, rows):
                return "row"
            if frame[-1] == shape[-1] == size == length:
                return "column"
        return "spread"

    def key(self, layout: Layout | None) -> Hashable:
        """Return what is equal for places that can share a binding."""
        kind = self.kind(layout)
        return self if kind == "spread" else (self.value, kind)

    def is_per_row(self, layout: Layout) -> bool:
        return self.kind(layout) == ("one" if layout[0] == 1 else "row")


class NumberOperand(NamedTuple):
    value: Any
    type: str


# A bare value is one that an earlier member makes.
Operand = Place | NumberOperand | Value


class Member(NamedTuple):
    call: Call
    operation: Function | str  # or a reduction
    operands: tuple[Operand, ...]
    position: int
    # The function in place of `operation` if its result is stored.
    storing: Function | None = None
    # Whether its result is larger than its operands broadcast, as that of an expand is.
    spreads: bool = False
    level: Level = "full"

    @property
    def value(self) -> Value:
        return self.call.makes()[0]


@dataclass(eq=False)
class Group:
    members: list[Member]
    layout: Layout | None = None
    # Until something outside reads one of its values, it can move down to a new member.
    is_open: bool = True

    def places(self) -> list[Place]:
        return [o for m in self.members for o in m.operands if isinstance(o, Place)]

    def bindings(self) -> int:
        """Count the tensors that it reads, and the log if it may fault."""
        forms = (
            form for m in self.members for form in (m.operation, m.storing) if form
        )
        tensors = {place.key(self.layout) for place in self.places()}
        return len(tensors) + any(map(may_fault, forms))

    def calls(self) -> int:
        """Count the members that cost anything."""
        return sum(not passes_on(member.operation) for member in self.members)

    def results(self, uses: Mapping[Value, int]) -> list[Member]:
        """Return the members whose values are read from outside."""
        operands = (o for member in self.members for o in member.operands)
        inside = Counter(o for o in operands if isinstance(o, Value))
        return [m for m in self.members if uses[m.value] > inside[m.value]]


def joined(
    new: Member,
    layout: Layout | None,
    groups: list[Group],
    uses: Mapping[Value, int],
) -> Group | None:
    """Return these open groups and their reader as one, if a shader can do them all.

    `layout` is given if the reader is a reduction.
    """
    layouts = {layout, *(group.layout for group in groups)} - {None}
    if len(layouts) > 1 or sum(group.calls() for group in groups) >= MAX_CALLS:
        return None
    if sum(len(group.members) for group in groups) >= _MAX_MEMBERS:
        return None
    is_reduction, layout = layout is not None, next(iter(layouts), None)
    if layout and not is_reduction:
        size = size_of(new.value.shape)
        if size == layout[0]:
            per_row = _widened([new], (layout[0], 1), layout, "row")
            if per_row is None:
                return None
            (new,) = per_row
        elif size != size_of(layout):
            return None

    members: list[Member] = []
    for group in groups:
        own = {member.value: member for member in group.members}
        reads = [o for o in new.operands if isinstance(o, Place) and o.value in own]
        if (taken := _taken(group, own, reads, layout)) is None:
            return None
        members += taken
    inside = {member.value for member in members}
    operands = tuple(
        o.value if isinstance(o, Place) and o.value in inside else o
        for o in new.operands
    )
    level = "row" if is_reduction else new.level
    members.sort(key=lambda member: member.position)
    group = Group([*members, new._replace(operands=operands, level=level)], layout)
    results = group.results(uses)
    if any(member.level == "widened" for member in results):
        return None
    # Over rows, a value has an element for each column only if an operand has.
    if layout and any(member.spreads for member in group.members):
        return None
    if layout and any(place.kind(layout) == "spread" for place in group.places()):
        return None
    return group if group.bindings() + len(results) <= MAX_BINDINGS else None


def _taken(
    group: Group, own: dict[Value, Member], reads: list[Place], layout: Layout | None
) -> list[Member] | None:
    """Return a group's members as they must be for a reader that has these `reads`."""
    if group.layout:
        fits = all(
            read.is_per_row(group.layout)
            if own[read.value].level == "row"
            else read.kind() == "whole"
            for read in reads
        )
        return group.members if fits else None
    if all(read.kind() == "whole" for read in reads):
        return group.members
    if len({(read.shape, read.frame) for read in reads}) > 1:
        return None
    _, shape, frame = read = reads[0]
    if layout and read.is_per_row(layout):
        return _widened(group.members, shape, frame, "row")
    if group.calls() > _MAX_WIDENED:
        return None
    return _widened(group.members, shape, frame, "widened")


def _widened(
    members: list[Member], shape: Shape, frame: Shape, level: Level
) -> list[Member] | None:
    """Return members whose results, seen as `shape`, are broadcast to `frame`."""
    changed = []
    for member in members:
        operands = list(member.operands)
        for index, place in enumerate(operands):
            if not isinstance(place, Place):
                continue
            kind = place.kind()
            if kind == "spread" and place.frame != shape:
                return None
            own = shape if kind == "whole" else place.shape
            operands[index] = Place(place.value, own, frame)
        new_level = level if member.level == "full" else member.level
        changed.append(member._replace(operands=tuple(operands), level=new_level))
    return changed
