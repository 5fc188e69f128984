"""The operations: one vocabulary for plans, captures and the GPU's queue.

Each has `memory` and a `value`, which is all of it that may change with a call's sizes.
In a plan those are slot numbers and a register. `on` gives the same operation with
others in their place: at last, blocks of memory and the value itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ._spec.fold import Grid
from ._spec.textures import Kind, TextureType

# Bytes, or for a texture its type.
Size = int | TextureType


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that a pipeline is made from: a shader's text and its bindings' kinds."""

    text: str = field(repr=False)
    kinds: tuple[Kind, ...]
    # Only a label, so that keys with the same text share a pipeline.
    key: str = field(compare=False)
    # The shader's boolean overrides to set to true.
    switches: tuple[str, ...] = ()

    def switched(self, switches: Iterable[str]) -> Recipe:
        return replace(self, switches=tuple(sorted({*self.switches, *switches})))


class Source(NamedTuple):
    """What fills a binding.

    | kind     | what                                      | `at` is                  |
    | tensor   | a block, whole or to the launch's size    | a position in `memory`   |
    | texture  | a texture                                 | likewise                 |
    | grid     | a grid block that the GPU wrote           | likewise                 |
    | block    | uniforms, at a dynamic offset             | an offset in the data    |
    | number   | a number that stands for a tensor         | likewise                 |
    | stand-in | a buffer for an absent or empty tensor    | which of them it is      |
    """

    kind: Literal[
        "tensor", "texture", "grid", "block", "number", "stand-in", "sampler", "log"
    ]
    at: int = 0
    size: int = 0


class InPlace(NamedTuple):
    """An input and an output, as positions in `memory`, that may be the same bytes.

    If they are, the input is bound to `stand_in`, and `switches` make the shader read
    the output instead.
    """

    name: str
    source: int
    target: int
    stand_in: Source
    switches: tuple[str, ...]


@dataclass(eq=False)
class Stage:
    """What stays of a dispatch: its shader, and what fills each binding."""

    recipe: Recipe
    sources: tuple[Source, ...]
    # The positions in `memory` that it may write.
    writes: tuple[int, ...]
    in_place: tuple[InPlace, ...] = ()
    # The binding of its grid block, where the host makes that.
    grid_block: int | None = None
    # Whether the GPU writes its grid block instead. Its grid is then only a bound.
    is_counted: bool = False
    # Whether such a shader is right even if num_workgroups shows it zeros.
    reads_grid: bool = False
    # The key of the planner that sizes it, and whether it is a planner itself.
    planner: str | None = None
    is_planner: bool = False
    # Once it has been compiled: its pipeline, and the layout of its bind group.
    pipeline: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.dynamic = [s.kind for s in self.sources if s.kind in ("block", "grid")]

    def at(self, starts: Sequence[Hashable]) -> Stage:
        """Return the stage for memory that starts at these places, some maybe equal."""
        shared = {
            p.source: p for p in self.in_place if starts[p.source] == starts[p.target]
        }
        if not shared:
            return self
        switches = (name for pair in shared.values() for name in pair.switches)
        sources = tuple(
            shared[s.at].stand_in if s.kind == "tensor" and s.at in shared else s
            for s in self.sources
        )
        return replace(self, recipe=self.recipe.switched(switches), sources=sources)

    @functools.cached_property
    def gated(self) -> Stage:
        """The stage that takes its grid block from the last of its memory."""
        sources = list(self.sources)
        assert self.grid_block is not None
        sources[self.grid_block] = Source("grid", -1, sources[self.grid_block].size)
        return replace(self, sources=tuple(sources), grid_block=None, is_counted=True)


@dataclass(eq=False, slots=True)
class Launch:
    """What moves of a dispatch: its grid, and the bytes of its uniforms and numbers."""

    grid: Grid
    data: bytes
    # What its bind group depends on: any tensors' exact sizes, and then its numbers.
    pinned: tuple[Any, ...] | None
    # Each view's shape, only for `explain`.
    views: dict[str, Any] | None = None
    # Whether a `Scalar` may change the grid and the data between replays.
    is_adjustable: bool = False
    # Where the data was uploaded.
    page: Any = None
    start: int = 0


@dataclass(slots=True)
class Op:
    memory: tuple[Any, ...]
    value: Any

    @property
    def writes(self) -> Sequence[int]:
        """The positions in its memory that it may write."""
        return [len(self.memory) - 1]

    def on(self, memory: tuple[Any, ...], value: Any) -> Op:
        return type(self)(memory, value)


@dataclass(slots=True)
class Dispatch(Op):
    """Its value is a `Launch`."""

    stage: Stage
    lines: tuple[str, ...] = ()  # Of traced functions, the outermost first.
    # Whether a loop's gate has dealt with it, and where that wrote its grid block.
    is_gated: bool = False
    grid_offset: int = 0
    # Once it is bound. For a `group` of None, see `_gpu.bind_budget`.
    pipeline: Any = None
    group: Any = None
    make_group: Callable[[], Any] | None = None
    offsets: tuple[int, ...] = ()
    is_indirect: bool = False

    @property
    def key(self) -> str:
        return self.stage.recipe.key

    @property
    def writes(self) -> Sequence[int]:
        return self.stage.writes

    def on(self, memory: tuple[Any, ...], value: Any) -> Dispatch:
        stage, lines = self.stage, self.lines
        return Dispatch(memory, value, stage, lines, self.is_gated, self.grid_offset)


class Copy(Op):
    """A copy of a `Size` from the first of its memory to the second, or of a `Slab`."""

    __slots__ = ()
    key = "(copy)"


@dataclass(slots=True)
class Clear(Op):
    # WebGPU cannot clear a texture, so this buffer is copied all over it.
    filler: Any = None
    key = "(clear)"


@dataclass(slots=True)
class Loop(Op):
    """Its value is its `Turns`. With `until`, its memory ends with its two statuses."""

    # The positions of a turn's arguments: the first's, the odd ones' and the even.
    phases: Sequence[Sequence[int]]
    writes: Sequence[int] = ()

    def on(self, memory: tuple[Any, ...], value: Any) -> Loop:
        return Loop(memory, value, self.phases, self.writes)


class Look(Op):
    """The place in a turn at which its mask, which is its memory, is looked at."""

    __slots__ = ()
    writes = ()


def written(op: Op) -> list[Any]:
    return [op.memory[position] for position in op.writes]
