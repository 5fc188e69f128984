"""What selection decides, as plain data that needs no device.

A `Plan` is what stays from one shape to the next, and a `Call` is a plan with one
shape's numbers. Operations name memory by slot. A slot is the caller's, or a `Space`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._ops import Dispatch, Loop, Op, Size, written


class Space(NamedTuple):
    """Memory that a plan needs. If `cleared`, it starts as zeros on every run."""

    cleared: bool = False
    # Whether it is a step's own, and so may come and go with that step's choice.
    is_inner: bool = False
    # For a baked constant, its checksum and size, and in a plan its block.
    array: Any = None


@dataclass(eq=False)
class Plan:
    """`names` are those of the first slots, and `results` become new tensors."""

    title: str
    names: Sequence[str]
    spaces: list[Space | None]
    ops: list[Op]
    results: Sequence[int] = ()
    # Each output's name, slot and type.
    outputs: Sequence[tuple[str, int, str]] = ()
    # What is worked out from it when it runs: placements, and plans that copy first.
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @functools.cached_property
    def written(self) -> list[int]:
        """The arguments that it may write."""
        given = len(self.names)
        return sorted({s for op in self.ops for s in written(op) if s < given})

    @functools.cached_property
    def read(self) -> set[int]:
        """The arguments that it may bind read-only."""
        read: set[int] = set()
        for op in self.ops:
            read |= set(op.memory).difference(() if type(op) is Loop else written(op))
        return read.intersection(range(len(self.names)))

    @functools.cached_property
    def inputs(self) -> list[int]:
        """The arguments that it only reads."""
        return sorted(self.read.difference(self.written))

    @functools.cached_property
    def keys(self) -> set[str]:
        return {op.key for op in self.ops if type(op) is Dispatch}

    @functools.cached_property
    def loops(self) -> list[int]:
        return [place for place, op in enumerate(self.ops) if type(op) is Loop]

    @functools.cached_property
    def scratch(self) -> list[int]:
        own = (i for i, space in enumerate(self.spaces) if space and not space.array)
        return [slot for slot in own if slot not in self.results]


@dataclass(eq=False, slots=True)
class Call:
    """A plan, with a size for each slot, a value for each operation, and shapes."""

    plan: Plan
    sizes: Sequence[Size]
    values: Sequence[Any]
    shapes: Sequence[tuple[int, ...]] = ()
    # What is worked out from it when it runs, as for a plan.
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def keys(self) -> set[str]:
        """Return the keys of its shaders, with those of the turns planned so far."""
        return self.plan.keys.union(*(self.values[i].keys() for i in self.plan.loops))

    def ops_on(self, slots: Sequence[Any]) -> list[Op]:
        """Return the operations with their values, and with these for their slots."""
        return [
            op.on(tuple([slots[slot] for slot in op.memory]), value)
            for op, value in zip(self.plan.ops, self.values, strict=True)
        ]


@dataclass(slots=True)
class Recording:
    """A call in the making, whose operations hold their own values."""

    spaces: list[Space | None] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def add(self, size: Size, space: Space | None = Space()) -> int:  # noqa: B008
        """Return a new slot, which with no space is the caller's."""
        self.spaces.append(space)
        self.sizes.append(size)
        return len(self.sizes) - 1

    def extend(self, call: Call, given: Sequence[int]) -> list[int]:
        """Append a call whose arguments are `given`, and return its slots' numbers."""
        own = call.sizes[len(given) :], call.plan.spaces[len(given) :]
        slots = [*given, *map(self.add, *own)]
        self.ops += call.ops_on(slots)
        return slots

    def call(self, title: str, names: Sequence[str], results: Sequence[int]) -> Call:
        plan = Plan(title, names, self.spaces, self.ops, results)
        return Call(plan, self.sizes, [op.value for op in self.ops])


def share_planners(
    ops: list[Op],
    identity: Callable[[Any], Hashable],
    buffers: Mapping[int, Hashable],
) -> list[Op]:
    """Drop each planner that would repeat an earlier one on unchanged counts.

    `identity` is equal for launches that do the same, or None. `buffers` names the
    buffer of each slot that may overlap another slot.
    """
    kept: list[Op] = []
    # For a planner and its counts, the grid block that is still right.
    valid: dict[Hashable, int] = {}
    # For some memory, the entries of `valid` that a write to it would spoil.
    readers: dict[Hashable, list[Hashable]] = {}
    replaced: dict[int, int] = {}
    if not any(type(op) is Dispatch and op.stage.is_planner for op in ops):
        return ops
    # A loop's turns use their slots again, so no block of theirs stays right.
    writes = Counter(slot for op in ops for slot in written(op))
    for op in ops:
        is_planner = type(op) is Dispatch and op.stage.is_planner
        if is_planner and writes[op.memory[-1]] == 1 and identity(op.value):
            assert isinstance(op, Dispatch)
            *counts, block = op.memory
            key = op.stage.recipe, op.stage.sources, identity(op.value), *counts
            if key in valid:
                replaced[block] = valid[key]
                continue
            valid[key] = block
            for slot in counts:
                readers.setdefault(buffers.get(slot, slot), []).append(key)
        elif valid or replaced:
            if not replaced.keys().isdisjoint(op.memory):
                op = op.on(tuple([replaced.get(s, s) for s in op.memory]), op.value)
            for slot in written(op):
                for spoiled in readers.pop(buffers.get(slot, slot), ()):
                    valid.pop(spoiled, None)
        kept.append(op)
    return kept
