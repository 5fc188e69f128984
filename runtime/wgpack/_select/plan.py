"""What selection decides, as plain data that needs no device.

A `Plan` is what stays from one shape to the next, and a `Call` is a plan with one
shape's numbers. Operations name memory by slot. A slot is the caller's, or a `Space`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._errors import Error, MissingVariantError
from .._ops import Dispatch, Loop, Op, Size, written
from .rejections import Miss

# What keeping a call costs besides its operations, counted in operations.
UPKEEP = 32
# The operations of the turns that are kept once they are planned.
_KEPT_OPS = 1 << 15
# Under `until`, later turns are planned as they come, since the GPU may not reach them.
_EARLY = 256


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
    # What is worked out from it when it runs: placements, and which inputs to copy.
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @functools.cached_property
    def written(self) -> list[int]:
        """The arguments that it may write."""
        given = len(self.names)
        return sorted({s for op in self.ops for s in written(op) if s < given})

    @functools.cached_property
    def inputs(self) -> list[int]:
        """The arguments that it only reads."""
        used = {slot for op in self.ops for slot in op.memory if slot < len(self.names)}
        return sorted(used.difference(self.written))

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

    @functools.cached_property
    def cleared(self) -> list[int]:
        """The scratch that starts as zeros."""
        return [i for i in self.scratch if (space := self.spaces[i]) and space.cleared]


@dataclass(eq=False, slots=True)
class Call:
    """A plan, with a size for each slot, a value for each operation, and shapes."""

    plan: Plan
    sizes: Sequence[Size]
    values: Sequence[Any]
    shapes: Sequence[tuple[int, ...]] = ()
    # What it counts for in a cache.
    weight: int = UPKEEP
    placement: Any = field(default=None, repr=False)  # Once it has run.
    # The same call on copies of some inputs, by their slots.
    on_copies: dict[tuple[int, ...], Call] | None = field(default=None, repr=False)

    def keys(self) -> set[str]:
        """Return the keys of its shaders, with those of the turns planned so far."""
        return self.plan.keys.union(*(self.values[i].keys() for i in self.plan.loops))

    def ops_on(self, slots: Sequence[Any]) -> list[Op]:
        """Return the operations with their values, and with these for their slots."""
        return [
            op.on(tuple([slots[slot] for slot in op.memory]), value)
            for op, value in zip(self.plan.ops, self.values, strict=True)
        ]

    def sampled(self, given: Sequence[Any]) -> Iterator[Op]:
        """Yield the operations on these arguments, with None for all other memory.

        In a loop's place comes one turn of each kind.
        """
        for op in self.ops_on([*given, *[None] * len(self.sizes)]):
            if not isinstance(op, Loop):
                yield op
                continue
            for (phase, _), turn in op.value.samples.items():
                yield from turn.sampled([op.memory[i] for i in op.phases[phase]])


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
        values = [op.value for op in self.ops]
        loops = sum(values[place].weight for place in plan.loops)
        return Call(plan, self.sizes, values, (), UPKEEP + len(values) + loops)


class Body(NamedTuple):
    # What plans the first turn, the odd ones and the even ones. Mostly all are one.
    plans: list[Callable[[Sequence[Any]], Call]]
    varies: bool  # Whether it reads the turn's number.
    stops: bool  # Whether it has `until`.
    # Under its own `until` or an outer loop's, what plans a call of the gate.
    gate: Callable[[dict[str, Any]], Call] | None


class Turns:
    """A loop's turns in one call. Each is a call of the loop's body.

    Making it refuses a turn that cannot run. `inputs` has each phase's numbers.
    """

    def __init__(
        self, title: str, body: Body, count: int, inputs: Sequence[tuple[Any, ...]]
    ) -> None:
        self._title, self._inputs, self.body, self.count = title, inputs, body, count
        early = (_EARLY if body.stops else count) if body.varies else 3
        # A turn for each phase and plan that turns have had, and the gates' keys.
        self.samples: dict[tuple[int, Plan], Call] = {}
        self._keys: set[str] = set()
        self._kept = [first := self._plan(0)]
        each = 1 + sum(getattr(value, "weight", 1) for value in first.values)
        most = max(_KEPT_OPS // each, 3)
        for turn in range(1, min(count, early)):
            self._kept += [self._plan(turn)] * (turn < most)
        # About how many operations are kept of it, once it has run.
        self.weight = min(count, most) * each

    def __getitem__(self, turn: int) -> Call:
        if not self.body.varies:
            return self._kept[phase_of(turn)]
        if turn < len(self._kept):
            return self._kept[turn]
        return self._worded(self._plan, turn)

    def gate(self, args: dict[str, Any]) -> Call:
        call = self._worded(self.body.gate, args)
        self._keys |= call.plan.keys
        return call

    def keys(self) -> set[str]:
        return self._keys.union(*(call.keys() for call in self.samples.values()))

    def _plan(self, turn: int) -> Call:
        inputs = self._inputs[phase := phase_of(turn)]
        call = self.body.plans[phase]((*inputs, turn) if self.body.varies else inputs)
        self.samples.setdefault((phase, call.plan), call)
        return call

    def _worded(self, plan: Any, argument: Any) -> Call:
        try:
            call: Call = plan(argument)
        except Miss as miss:
            raise MissingVariantError(str(miss)) from None
        except Error as error:
            raise type(error)(f"{self._title or 'a loop'}: {error}") from None
        return call


def phase_of(turn: int) -> int:
    return turn and 2 - turn % 2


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
