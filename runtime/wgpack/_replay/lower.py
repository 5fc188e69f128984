"""Lowering a plan to a recording: the last step that needs the bundle."""

import functools
import itertools
import struct
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from .._bundle.reader import Bundle
from .._gpu.memory import ALIGNMENT
from .._gpu.pipelines import Recipe
from .._select.plan import Copied, Launch, Plan, ShaderCall
from .._spec.expressions import Operand
from .._spec.fold import U32_MAX, Grid, round_up
from .._spec.records import (
    LOG_KINDS,
    POISON_OVERRIDE,
    SWAP_OVERRIDE,
    grid_block_of,
    in_place_bindings,
    in_place_override,
)
from .._spec.textures import FORMATS, SamplerKind, TextureKind, kind_of, texture_type
from .engine import Engine
from .prepared import Prepared
from .recording import (
    Blit,
    CallConstants,
    Clear,
    Copy,
    Fixed,
    FromConstants,
    FromSlot,
    FromTexture,
    InPlace,
    Recording,
    Run,
    Source,
    Space,
    Stage,
    StandIn,
    switched,
    texture_space,
    whole_copy,
)
from .sharing import add_copy

# Most calls have the same few, and a look-up is quicker than a new named tuple.
_from_constants = functools.lru_cache(256)(FromConstants)


class Recipes(dict[str, Recipe]):
    """A bundle's shaders by key, as one backend takes them."""

    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self.bundle, self._engine = bundle, engine
        self._standard, self._poison = engine.takes_standard_text, engine.poison
        # The shaders in use that write to the log.
        self.logging: set[str] = set()
        # By a shader's key and a binding's number.
        self.stand_ins: dict[tuple[str, int], StandIn] = {}
        self._arrays: dict[tuple[str, int], Any] = {}

    def array(self, checksum: str, size: int) -> Any:
        """Return the buffer of a baked constant, uploading it on first use."""
        if (key := (checksum, size)) not in self._arrays:
            self._arrays[key] = self._engine.array(key, self.bundle._array(*key))
        return self._arrays[key]

    def __missing__(self, key: str) -> Recipe:
        variant = self.bundle._variant(key)
        kinds = tuple(map(kind_of, variant["bindings"]))
        switches = (POISON_OVERRIDE,) if self._poison and variant.get("poison") else ()
        if "log" in variant:
            self.logging.add(key)
            kinds += LOG_KINDS
        text = self.bundle.source(key, standard=self._standard)
        return self.setdefault(key, Recipe(text, kinds, key, switches))

    def open_log(self, key: str, lines: tuple[str, ...]) -> tuple[Fixed, int]:
        variant = self.bundle._variant(key)
        return self._engine.open_log(self.bundle.digest, key, lines, variant)

    def in_place_switches(self, binding: int) -> tuple[str, ...]:
        """Return the overrides to turn on when an output takes an input's place."""
        return in_place_override(binding), *[SWAP_OVERRIDE] * self._poison

    def every_form(self, key: str) -> Iterator[Recipe]:
        """Yield a shader's recipe for each set of inputs that may be overwritten."""
        inputs = in_place_bindings(self.bundle._variant(key))
        for switches in itertools.product(
            *(((), self.in_place_switches(binding)) for binding in inputs)
        ):
            yield switched(self[key], itertools.chain(*switches))


def lower(
    kernel: str,
    plan: Plan,
    names: Sequence[str],
    recipes: Recipes,
    *,
    adjustable: bool = False,
) -> Prepared:
    """Prepare a call whose tensor arguments have these `names`.

    An `adjustable` call's uniforms and grids may change later, so it shares no planner
    and keeps its dispatches of no work.
    """
    lowering = _Lowering(plan, recipes, adjustable)
    recording = lowering.recording
    for op in plan.ops:
        if isinstance(op, Launch):
            lowering.add_launch(op)
        elif isinstance(op, Copied):
            lowering.add_copy(op.source, op.target.slot)
        elif op.operand.type in FORMATS:
            type = texture_type(op.operand.type, op.operand.shape)
            recording.ops.append(Blit((op.operand.slot,), type))
        elif op.operand.nbytes:
            recording.ops.append(Clear((op.operand.slot,), op.operand.nbytes))
    if lowering.planners > 1:
        recording.share_planners({})
    lowering.constants.data = bytes(lowering.data)
    arguments = [(name, o.nbytes) for name, o in zip(names, plan.given, strict=True)]
    results = [o.slot for o in plan.outputs.values() if o.slot >= len(names)]
    return Prepared(kernel, arguments, recording, results, lowering.constants)


class _Lowering:
    def __init__(self, plan: Plan, recipes: Recipes, adjustable: bool) -> None:
        self._recipes, self._adjustable = recipes, adjustable
        self.constants, self.data = CallConstants(), bytearray()
        self._given, self.planners = len(plan.given), 0
        # For a family of dispatches: their stage, and which operands are its slots.
        self._families: dict[Hashable, tuple[Stage, list[int]]] = {}
        self._numbers = list(map(self._store, plan.constants))
        slots: list[Space | None] = [None] * self._given
        arrays = {}
        for temp in plan.temps:
            if (o := temp.operand).nbytes and temp.array:
                arrays[len(slots)] = recipes.array(temp.array, o.nbytes)
                slots.append(None)
            elif o.type in FORMATS:
                slots.append(texture_space(texture_type(o.type, o.shape), temp.cleared))
            else:
                slots.append(Space(o.nbytes, temp.cleared))
        self.recording = Recording(slots, [], arrays)

    def _store(self, block: bytes) -> FromConstants:
        offset, size = len(self.data), len(block)
        self.data += block.ljust(size + -size % ALIGNMENT, b"\0")
        return _from_constants(offset, size)

    def add_copy(self, source: Operand, target: int) -> None:
        if source.type in FORMATS:
            type = texture_type(source.type, source.shape)
            self.recording.ops.append(whole_copy(source.slot, target, type))
        elif source.nbytes:
            self.recording.ops.append(Copy((source.slot, target), source.nbytes))

    def add_launch(self, op: Launch) -> None:
        if not (op.grid[0] or self._adjustable):
            return
        # A fault names its lines, so only equal ones can share a signature in the log.
        signs = self._recipes[op.shader.key].key in self._recipes.logging
        family = op.family and (
            op.family,
            op.gate and op.gate.offset,
            signs and op.lines,
        )
        operands: Any = op.shader.operands
        if family and (known := self._families.get(family)):
            stage, slots = known[0], tuple([operands[i].slot for i in known[1]])
        else:
            before = len(self.recording.ops)
            slots, stage = self._whole_stage(op)
            if family and before == len(self.recording.ops):  # else it copies an input
                own = [operand and operand.slot for operand in operands]
                self._families[family] = stage, list(map(own.index, slots))
        if op.gate:
            slots += (op.gate.blocks.slot,)
        elif op.planner:
            size = self._grid_block_size(op)
            slots += (self._add_planner(op.planner, size, op.lines),)
        self.recording.ops.append(Run(slots, stage, op.lines))

    def _whole_stage(self, op: Launch) -> tuple[tuple[int, ...], Stage]:
        """Return a stage and its slots, less that of a grid block made on the GPU."""
        slots, stage = self._stage(op.shader, op.grid)
        stage.bindings += (self._store(op.shader.uniforms),)
        if op.grid_block is not None:
            stage.bindings += (self._store(op.grid_block),)
        elif op.planner or op.gate:
            variant = self._recipes.bundle._variant(op.shader.key)
            stage.counted, stage.reads_grid = True, variant.get("reads_grid", False)
            stage.grid_offset = offset = op.gate.offset if op.gate else 0
            stage.bindings += (FromSlot(len(slots), self._grid_block_size(op), offset),)
        if op.shader.key in self._recipes.logging:
            self._bind_log(op.shader, op.lines, stage)
        return slots, stage

    def _grid_block_size(self, op: Launch) -> int:
        layout = grid_block_of(self._recipes.bundle._variant(op.shader.key))
        assert layout is not None
        return layout["size"]

    def _bind_log(
        self, shader: ShaderCall, lines: tuple[str, ...], stage: Stage
    ) -> None:
        log, number = self._recipes.open_log(shader.key, lines)
        facts = [number, *(min(o.nbytes, U32_MAX) if o else 0 for o in shader.operands)]
        data = struct.pack(f"<{len(facts)}I", *facts)
        size = round_up(4 + 4 * len(stage.bindings), 16)
        stage.bindings += (log, self._store(data.ljust(size, b"\0")))

    def _add_planner(
        self, planner: ShaderCall, size: int, lines: tuple[str, ...]
    ) -> int:
        """Run a planner, and return the slot of the grid block that it writes."""
        self.planners += 1
        slots, stage = self._stage(planner, (1, 1, 1))
        reads_numbers = any(isinstance(b, FromConstants) for b in stage.bindings)
        if not (self._adjustable or reads_numbers):
            kinds = tuple(map(type, stage.bindings))
            stage.identity = stage.recipe, planner.uniforms, kinds, size
        stage.bindings += (FromSlot(len(slots), size), self._store(planner.uniforms))
        stage.writes = (len(slots),)
        grid_block = self.recording.add_slot(Space(size, cleared=False))
        self.recording.ops.append(Run((*slots, grid_block), stage, lines))
        return grid_block

    def _stage(self, shader: ShaderCall, grid: Grid) -> tuple[tuple[int, ...], Stage]:
        """Return the slots and a stage with the bindings of a shader's tensors."""
        recipe = self._recipes[shader.key]
        bindings: list[Source] = []
        slots: list[int] = []
        writes: list[int] = []
        textured = False
        for number, operand in enumerate(shader.operands):
            if not isinstance(kind := recipe.kinds[number], str):
                textured = True
                bindings.append(_texture_source(kind, operand, slots, writes))
            elif operand is None or not (nbytes := operand.nbytes):
                bindings.append(self._stand_in(shader, number))
            elif operand.slot < 0:
                start = self._numbers[-1 - operand.slot].offset
                bindings.append(FromConstants(start, max(nbytes, 4)))
            else:
                bindings.append(FromSlot(len(slots), nbytes + -nbytes % 4))
                if kind == "read_write":
                    writes.append(len(slots))
                slots.append(operand.slot)
        stage = Stage(recipe, tuple(bindings), self.constants, tuple(writes), grid)
        stage.textured = textured
        for position in writes:
            # Memory that the call makes for one binding alone is no other's.
            if slots[position] < self._given or slots.count(slots[position]) > 1:
                self._allow_sharing(shader, stage, slots)
                break
        return tuple(slots), stage

    def _stand_in(self, shader: ShaderCall, number: int) -> StandIn:
        known, place = self._recipes.stand_ins, (shader.key, number)
        if place not in known:
            binding = self._recipes.bundle._variant(shader.key)["bindings"][number]
            # Writable bindings may not overlap, so each has a stand-in of its own.
            which = number if binding["kind"] == "read_write" else -1
            known[place] = StandIn(which, round_up(binding["stride"], 4))
        return known[place]

    def _allow_sharing(
        self, shader: ShaderCall, stage: Stage, slots: list[int]
    ) -> None:
        """Note which inputs may be overwritten, and copy any other that a step does."""
        bindings = stage.bindings
        for pair in shader.overwritable() if shader.in_place else ():
            source, target = bindings[pair.source], bindings[pair.target]
            assert isinstance(source, FromSlot) and isinstance(target, FromSlot)
            stand_in = self._stand_in(shader, pair.source)
            switches = self._recipes.in_place_switches(pair.source)
            stage.in_place += (
                InPlace(source.position, target.position, stand_in, switches),
            )
        if len(set(slots)) == len(slots):
            return
        safe = {p.source for p in stage.in_place if slots[p.source] == slots[p.target]}
        targets = [slots[position] for position in stage.writes]
        for binding in (b for b in bindings if isinstance(b, FromSlot | FromTexture)):
            i = binding.position
            if slots[i] in targets and i not in safe and i not in stage.writes:
                size = binding.size if isinstance(binding, FromSlot) else binding.type
                slots[i] = add_copy(self.recording, slots[i], size)


def _texture_source(
    kind: TextureKind | SamplerKind,
    operand: Operand | None,
    slots: list[int],
    writes: list[int],
) -> Source:
    """Return what fills a binding that is no buffer, adding a texture's slot."""
    if isinstance(kind, SamplerKind):
        return kind
    assert operand is not None
    if kind.access in ("write", "read_write"):
        writes.append(len(slots))
    slots.append(operand.slot)
    return FromTexture(len(slots) - 1, kind, texture_type(operand.type, operand.shape))
