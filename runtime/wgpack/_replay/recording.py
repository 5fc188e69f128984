"""Recordings: work for the GPU as plain data, before it has any memory.

Operations refer to memory by slot number. A slot is either the caller's, or a `Space`
that `placement` will find room for. One call is a small recording, and a capture is
those of its calls joined.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._gpu.pipelines import Recipe
from .._gpu.texels import Move, Slab
from .._spec.fold import Grid
from .._spec.textures import SamplerKind, TextureKind, TextureType


class Space(NamedTuple):
    """Memory that a recording needs. If `cleared`, it starts as zeros on every run."""

    nbytes: int
    cleared: bool
    texture: TextureType | None = None


def texture_space(type: TextureType, cleared: bool = False) -> Space:
    return Space(type.nbytes, cleared, type)


@dataclass(eq=False, slots=True)
class CallConstants:
    """One call's uniform blocks and number operands, and where they were uploaded."""

    data: bytes = b""
    place: tuple[Any, int] | None = None


class FromSlot(NamedTuple):
    """A binding of the memory at this position among an operation's slots."""

    position: int
    size: int
    offset: int = 0


class FromTexture(NamedTuple):
    """A binding of the texture at this position among an operation's slots."""

    position: int
    kind: TextureKind
    type: TextureType


class FromConstants(NamedTuple):
    offset: int
    size: int


class StandIn(NamedTuple):
    """A binding for an absent or empty tensor. Those of one `which` share a buffer."""

    which: int
    size: int


class Fixed(NamedTuple):
    """A binding of a buffer that lasts as long as the runtime."""

    buffer: Any
    size: int


Source = FromSlot | FromConstants | StandIn | Fixed | FromTexture | SamplerKind


class InPlace(NamedTuple):
    """Two positions among an operation's slots that may be the same memory.

    If they are, the input is bound to `stand_in`, and `switches` make the shader read
    the output instead.
    """

    source: int
    target: int
    stand_in: StandIn
    switches: tuple[str, ...]


def switched(recipe: Recipe, switches: Iterable[str]) -> Recipe:
    return replace(recipe, switches=tuple(sorted({*recipe.switches, *switches})))


@dataclass(eq=False, slots=True)
class Stage:
    """A dispatch with everything settled but its memory."""

    recipe: Recipe
    bindings: tuple[Source, ...]
    constants: CallConstants
    # The positions among its slots that it may write.
    writes: tuple[int, ...]
    grid: Grid
    # Whether a planner or a gate writes its grid block, at `grid_offset` in its last
    # slot. `grid` is then only a bound.
    counted: bool = False
    # Whether such a shader is right even if num_workgroups shows it zeros.
    reads_grid: bool = False
    # Planners with an equal identity turn equal counts into equal grid blocks.
    identity: Hashable = None
    in_place: tuple[InPlace, ...] = ()
    # Whether it binds anything but buffers.
    textured: bool = False
    grid_offset: int = 0

    def on(self, places: Sequence[Hashable]) -> Stage:
        """Return the stage for slots at these places, some of which may be equal."""
        shared = {
            pair.source: pair
            for pair in self.in_place
            if places[pair.source] == places[pair.target]
        }
        if not shared:
            return self
        switches = (name for pair in shared.values() for name in pair.switches)
        bindings = tuple(
            shared[b.position].stand_in
            if isinstance(b, FromSlot) and b.position in shared
            else b
            for b in self.bindings
        )
        return replace(self, recipe=switched(self.recipe, switches), bindings=bindings)


class Run(NamedTuple):
    slots: tuple[int, ...]
    stage: Stage
    lines: tuple[str, ...] = ()


class Copy(NamedTuple):
    """A copy from the first slot to the second."""

    slots: tuple[int, ...]
    nbytes: int


class Clear(NamedTuple):
    slots: tuple[int, ...]
    nbytes: int


class Blit(NamedTuple):
    """A copy with a texture at one end or both, or given a type, a clear."""

    slots: tuple[int, ...]
    move: Move | TextureType


def whole_copy(source: int, target: int, type: TextureType) -> Blit:
    return Blit((source, target), Move("both", Slab((0, 0, 0), type.size)))


Operation = Run | Copy | Clear | Blit


def written(op: Operation) -> Sequence[int]:
    if isinstance(op, Run):
        return [op.slots[position] for position in op.stage.writes]
    return op.slots[-1:]


def on_slots(op: Operation, slots: tuple[int, ...]) -> Operation:
    """Return the same operation on other slots."""
    if isinstance(op, Run):
        return Run(slots, op.stage, op.lines)
    return op._replace(slots=slots)


@dataclass(slots=True)
class Recording:
    # None stands for memory of the caller's.
    slots: list[Space | None] = field(default_factory=list)
    ops: list[Operation] = field(default_factory=list)
    # The buffer of each slot that is a baked constant. Such a slot is None as well.
    arrays: dict[int, Any] = field(default_factory=dict)

    def add_slot(self, space: Space | None) -> int:
        self.slots.append(space)
        return len(self.slots) - 1

    def extend(self, other: Recording, given: Sequence[int]) -> list[int]:
        """Append `other`, whose first slots are `given`. Return its slots' numbers."""
        numbers = [*given, *map(self.add_slot, other.slots[len(given) :])]
        for slot, buffer in other.arrays.items():
            self.arrays[numbers[slot]] = buffer
        for op in other.ops:
            self.ops.append(on_slots(op, tuple([numbers[slot] for slot in op.slots])))
        return numbers

    def share_planners(self, buffers: Mapping[int, Hashable]) -> None:
        """Drop each planner that would repeat an earlier one on unchanged counts.

        `buffers` names the buffer of each slot that may overlap another slot.
        """
        kept: list[Operation] = []
        # For a planner and its counts, the grid block that is still right.
        valid: dict[Hashable, int] = {}
        # For some memory, the entries of `valid` that a write to it would spoil.
        readers: dict[Hashable, list[Hashable]] = {}
        replaced: dict[int, int] = {}
        for op in self.ops:
            if isinstance(op, Run) and op.stage.identity is not None:
                counts, grid_block = op.slots[:-1], op.slots[-1]
                key = op.stage.identity, counts
                if key in valid:
                    replaced[grid_block] = valid[key]
                    continue
                valid[key] = grid_block
                for slot in counts:
                    readers.setdefault(buffers.get(slot, slot), []).append(key)
            elif readers:
                if op.slots and op.slots[-1] in replaced:
                    op = on_slots(op, (*op.slots[:-1], replaced[op.slots[-1]]))
                for slot in written(op):
                    for spoiled in readers.pop(buffers.get(slot, slot), ()):
                        valid.pop(spoiled, None)
            kept.append(op)
        self.ops = kept
