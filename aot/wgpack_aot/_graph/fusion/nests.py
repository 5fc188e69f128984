"""From groups to a nest, and to the arguments that its names stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wgpack._spec.layout import NARROW

from ..._support.keys import FUSED
from ..model import Call, Lines, Value
from ..symbols.sizes import Size
from ..symbols.symbolic import size_of
from .definitions import At, Definition
from .formulas import ROUND, short_name
from .groups import Group
from .indices import (
    NEVER,
    Coordinates,
    Index,
    Term,
    along,
    axis,
    flat,
    frame_of,
    reframed,
    term,
)
from .moves import Write
from .networks import Rank
from .stages import Stage
from .terms import Nest, Store, Tensor, load, wgsl, wide, zero

# What stands for an element of a tensor that is not in memory, given its flat index.
Carrier = Callable[[Index], Term]


class NestWriter:
    """Writes the stores of some groups, which end up in one shader with `calls`.

    `calls` are all that the shader does, in order. Names start with `prefix`.
    """

    def __init__(
        self,
        groups: list[Group],
        calls: list[Call],
        root: Callable[[Value], Value],
        prefix: str = FUSED,
    ) -> None:
        self._root, self.prefix = root, prefix
        self.lines: Lines = (*dict.fromkeys(n for call in calls for n in call.lines),)
        self._inlined = {
            d.result: d for g in groups for s in g.stages for d in s.inlined
        }
        self.args: dict[str, Any] = {}
        self.results: dict[str, Value] = {}
        self.number_types: dict[str, str] = {}
        self.carried: dict[Value, Carrier] = {}
        self.updated: set[Tensor] = set()
        self._tensors: dict[Value, Tensor] = {}
        self._numbers: dict[tuple[Call, str], Term] = {}
        self._line: Term | None = None
        self._members: dict[Value, Term] = {}
        self._done: dict[tuple[Value, At], Term] = {}

    def nest(self, group: Group) -> Nest:
        """Return a group as a loop of its own."""
        lead = group.lead
        frames = [frame_of(stage.shape) for stage in reversed(group.stages)]
        frame = lead.kept if lead else max(frames, key=len)
        axes = tuple(axis(f"a{i}", size) for i, size in enumerate(frame))
        if lead and not (lead.is_short and len(group.by_row) == len(group.stages)):
            self._line = axis("j", lead.length)
        stores = self.stores(group, At(tuple(map(along, axes))), frame)
        moving = tuple(one for one in axes if along(one).parts)
        return Nest(moving, self._line, tuple(stores), frozenset(self.updated))

    def stores(self, group: Group, at: At, frame: tuple[Size, ...]) -> list[Store]:
        """Return what a group stores for one element of a frame, or for one row."""
        stores, stored = [], at._replace(stored=True)
        for stage, coordinates, value in self.elements(group, stored, frame):
            if stage not in group.results:
                continue
            own, shape = stage.definition, stage.shape
            if stage.whole and isinstance(own, Write):
                coordinates, shape = own.map.into(coordinates), own.whole.shape
                self.updated.add(tensor := self._tensor(stage.whole))
            else:
                tensor = self._tensor(stage.value, is_read=False)
            self.results[tensor.name] = stage.value
            index = flat(coordinates, frame_of(shape))
            stores.append(Store(tensor, index, value, at.guard))
        return stores

    def elements(
        self, group: Group, at: At, frame: tuple[Size, ...]
    ) -> list[tuple[Stage, Coordinates, Term]]:
        """Work out each stage's element. `at.stored` says if results go to memory."""
        self._done, made = {}, []
        for stage in group.stages:
            place, sizes, own = at.coordinates, frame, stage.definition
            if self._line and group.lead and stage not in group.by_row:
                place, sizes = (*place, along(self._line)), (*sizes, group.lead.length)
            place = reframed(place, sizes, frame_of(stage.shape))
            is_stored = at.stored and stage in group.results
            if stage.whole and isinstance(own, Write):
                value = self.element(own.part, At(place, at.guard, True))
            else:
                value = own.element(self, At(place, at.guard, is_stored))
            # All of a stored value's readers must see the same number.
            is_rounded = is_stored and stage.value.type == "f16"
            seen = wgsl(f"{ROUND}({{}})", "f32", value) if is_rounded else value
            self._members[stage.value] = seen
            made.append((stage, place, value))
        return made

    def _tensor(self, value: Value, *, is_read: bool = True) -> Tensor:
        if value not in self._tensors:
            name = f"{self.prefix}{len(self._tensors)}"
            self._tensors[value] = Tensor(name, value.type, size_of(value.shape))
            if is_read:
                self.args[name] = value
        return self._tensors[value]

    # What a definition asks of its reader.

    def element(self, value: Value, at: At) -> Term:
        root = self._root(value)
        if NEVER in at.guard:
            return zero(value.type)
        if root in self._members:
            return self._members[root]
        frame = frame_of(root.shape)
        at = at.moved(reframed(at.coordinates, frame_of(value.shape), frame))
        if root in self.carried:
            return self.carried[root](flat(at.coordinates, frame))
        if root not in self._inlined:
            return load(self._tensor(root), flat(at.coordinates, frame), at.guard)
        if (root, at) not in self._done:
            self._done[root, at] = self._inlined[root].element(self, at)
        return self._done[root, at]

    def number(self, call: Call, name: str, number: Any, type: str) -> Term:
        if (call, name) not in self._numbers:
            own = f"{self.prefix}number_{len(self._numbers)}"
            self.args[own], self.number_types[own] = number, NARROW.get(type, type)
            text = f"{wide(type)}(uniforms.{own})"
            self._numbers[call, name] = term("given", text, type=wide(type))
        return self._numbers[call, name]

    def line_of(self, call: Call) -> int:
        """Return its line among the shader's, counted from the last as 1, or else 0."""
        own = call.lines
        return len(self.lines) - self.lines.index(own[-1]) if own else 0

    def line(self, reduction: Definition, length: Size) -> Term | None:
        is_unrolled = reduction.result in self._inlined or isinstance(reduction, Rank)
        return None if is_unrolled else self._line


def words_of(definitions: list[Definition]) -> list[str]:
    """Return what names a shader: its calls, less those that only convert."""
    named = [d for d in definitions if d.cost or d.call.kernel.fusion.move]
    words = [(short_name(d.call.kernel), d.cost and d) for d in named or definitions]
    return [word for word, _ in dict.fromkeys(words)]  # Each kind of move, once.
