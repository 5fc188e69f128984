"""Filling a shader's bindings, which makes a dispatch."""

import functools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._ops import Dispatch, InPlace, Launch, Source, Stage
from .._spec.expressions import Operand
from .._spec.fold import U32_MAX, Grid, round_up
from .._spec.layout import CODES, field_size, pack_field, pack_number, pack_values
from .._spec.records import Layout, in_place_bindings
from .._spec.tape import Moving, Tape, call
from .._spec.textures import AS_STORAGE, SamplerKind, TextureKind
from .choice import Choice
from .rules import Rules

# Every device allows this many storage bindings with a dynamic offset.
_MOST_DYNAMIC = 4
# The name and type of a number, or None for bytes that are packed already.
_Label = tuple[str, str] | None
_compiled = functools.lru_cache(1024)(struct.Struct)


class Data:
    """A dispatch's uniform blocks and numbers, which one operation packs.

    Each piece starts at a multiple of `alignment`, so that it can be bound.
    """

    def __init__(self, alignment: int) -> None:
        self._alignment, self._end = alignment, 0
        self._codes = ["<"]
        self._labels: list[_Label] = []
        self._values: list[Any] = []

    def add_block(self, layout: Layout, values: Iterable[Any]) -> int:
        """Add a value for each field, and return where the block starts."""
        start = self._end
        for field, value in zip(layout["fields"], values, strict=True):
            name, kind, length = field["name"], field["type"], field["length"]
            self._skip_to(start + field["offset"])
            self._end += field_size(field)
            if "shape" in field:
                data = call(pack_field, name, field, value)
                self._add(f"{field_size(field)}s", None, [data])
                continue
            numbers = value if type(value) is tuple else (value,)
            if len(numbers) != length:
                pack_values(name, kind, length, value)  # It words the error.
            self._add(f"{length}{CODES[kind]}", (name, kind), numbers)
        self._skip_to(round_up(start + layout["size"], self._alignment))
        return start

    def add_bytes(self, data: Any, size: int) -> int:
        start, self._end = self._end, self._end + round_up(size, self._alignment)
        self._add(f"{self._end - start}s", None, [data])
        return start

    def launch(self, tape: Tape, grid: Grid, pinned: Any, views: Any) -> int:
        """Return the register of a launch with this data."""
        how = _compiled("".join(self._codes)), tuple(self._labels)
        return tape.make(_launch, how, (*grid, pinned, views, *self._values))

    def _add(self, code: str, label: _Label, values: Any) -> None:
        self._codes.append(code)
        self._labels += [label] * len(values)
        self._values += values

    def _skip_to(self, offset: int) -> None:
        self._codes.append(f"{offset - self._end}x")
        self._end = offset


def _launch(how: tuple[struct.Struct, tuple[_Label, ...]], parts: Any) -> Launch:
    form, labels = how
    try:
        data = form.pack(*parts[5:])
    except (OverflowError, struct.error):
        # Some value needs converting, or an error that names it.
        data = form.pack(*map(_converted, labels, parts[5:]))
    return Launch(parts[:3], data, parts[3], parts[4])


def _converted(label: _Label, value: Any) -> Any:
    if label is None:
        return value
    return struct.unpack(f"<{CODES[label[1]]}", pack_number(*label, value))[0]


class Bindings:
    """One dispatch's bindings: `operands`, and then the blocks that are added."""

    def __init__(
        self, rules: Rules, key: str, operands: Sequence[Operand | None]
    ) -> None:
        self._rules, self._operands = rules, operands
        self._recipe, self._variant = rules.recipe(key), rules.bundle._variant(key)
        self._data = Data(rules.device.alignment)
        self.sources: list[Source] = []
        self._memory: list[Operand] = []
        self._writes: list[int] = []
        self._numbers: list[Any] = []
        for binding, operand in enumerate(operands):
            self.sources.append(self._source(binding, operand))

    def add_block(self, layout: Layout, values: Sequence[Any]) -> None:
        start = self._data.add_block(layout, values)
        self.sources.append(Source("block", start, layout["size"]))

    def add_grid(self, block: Operand, size: int) -> None:
        self.sources.append(Source("grid", len(self._memory), size))
        self._memory.append(block)

    def add_to(self, choice: Choice, grid: Grid, views: Any, **traits: Any) -> None:
        """Add the dispatch, after a copy of each input that it would spoil."""
        if "log" in self._variant:
            self._add_log()
        in_place = self._share(choice)
        # Such a shader measures its bindings, or may count on them to stop its reads.
        is_exact = "unfolded" in self._variant or "arrayLength" in self._recipe.text
        sizes = tuple([operand.nbytes for operand in self._memory]) if is_exact else ()
        pinned = (sizes, *self._numbers) if sizes or self._numbers else None
        launch = self._data.launch(choice.tape, grid, pinned, views)
        sources, writes = tuple(self.sources), tuple(self._writes)
        stage = Stage(self._recipe, sources, writes, in_place, **traits)
        slots = tuple([operand.slot for operand in self._memory])
        choice.ops.append(Dispatch(slots, launch, stage))

    def _source(self, binding: int, operand: Operand | None) -> Source:
        kind = self._recipe.kinds[binding]
        if isinstance(kind, SamplerKind):
            return Source("sampler")
        is_texture = isinstance(kind, TextureKind)
        if operand is None or not (is_texture or operand.nbytes):
            return self._stand_in(binding)
        if operand.slot < 0:
            size = max(int(operand.nbytes), 4)
            data: Any = operand.data
            start, kinds = self._data.add_bytes(data, size), self._recipe.kinds
            moves = self._rules.in_turn and type(data) is Moving
            if moves and kind == "read" and kinds.count(AS_STORAGE) < _MOST_DYNAMIC:
                # It takes another pipeline, but then all turns share a bind group.
                kinds = (*kinds[:binding], AS_STORAGE, *kinds[binding + 1 :])
                self._recipe = replace(self._recipe, kinds=kinds)
                return Source("block", start, size)
            self._numbers.append(data)
            return Source("number", start, size)
        if getattr(kind, "access", kind) in ("write", "read_write"):
            self._writes.append(len(self._memory))
        self._memory.append(operand)
        return Source("texture" if is_texture else "tensor", len(self._memory) - 1)

    def _stand_in(self, number: int) -> Source:
        binding = self._variant["bindings"][number]
        # Writable bindings may not overlap, so each has a stand-in of its own.
        which = number if binding["kind"] == "read_write" else -1
        return Source("stand-in", which, round_up(binding["stride"], 4))

    def _add_log(self) -> None:
        """Its block is the dispatch's number in the log, and each tensor's size."""
        sizes = [operand.nbytes if operand else 0 for operand in self._operands]
        words = 0, *[size if size <= U32_MAX else U32_MAX for size in sizes]
        field: Any = {"name": "log", "type": "u32", "length": len(words), "offset": 0}
        size = round_up(4 + 4 * len(self.sources), 16)
        self.sources.append(Source("log"))
        self.add_block({"size": size, "fields": [field]}, [words])

    def _share(self, choice: Choice) -> tuple[InPlace, ...]:
        """Return the inputs that may be overwritten, and copy others that would be."""
        memory, pairs = self._memory, []
        for number, output in in_place_bindings(self._variant).items():
            source, target = self.sources[number], self.sources[output]
            if source.kind == target.kind == "tensor":
                a, b = memory[source.at], memory[target.at]
                if a.itemsize == b.itemsize and a.size == b.size:
                    name = self._variant["bindings"][number]["name"]
                    how = self._stand_in(number), self._rules.in_place_switches(number)
                    pairs.append(InPlace(name, source.at, target.at, *how))
        slots = [operand.slot for operand in memory]
        safe = [p.source for p in pairs if slots[p.source] == slots[p.target]]
        targets = [slots[position] for position in self._writes]
        for i, old in enumerate(memory):
            if old.slot in targets and i not in safe and i not in self._writes:
                memory[i] = choice.allocate(old.type, old.itemsize, old.shape)
                choice.copy(old, memory[i])
        return tuple(pairs)
