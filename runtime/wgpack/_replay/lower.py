"""Lowering a plan to a recording: the last step that needs the bundle."""

from collections.abc import Sequence

from .._bundle.reader import Bundle
from .._gpu.memory import ALIGNMENT
from .._gpu.pipelines import Recipe
from .._select.plan import Launch, Plan, ShaderCall, Zero
from .._spec.fold import Grid, round_up
from .._spec.records import POISON_OVERRIDE, grid_block_of
from .prepared import Prepared
from .recording import (
    CallConstants,
    Clear,
    FromConstants,
    FromSlot,
    Recording,
    Run,
    Space,
    Stage,
    StandIn,
)


class Recipes(dict[str, Recipe]):
    """A bundle's shaders by key, as one backend takes them."""

    def __init__(self, bundle: Bundle, standard: bool, poison: bool) -> None:
        self.bundle, self._standard, self._poison = bundle, standard, poison

    def __missing__(self, key: str) -> Recipe:
        variant = self.bundle._variant(key)
        kinds = tuple(b["kind"] for b in variant["bindings"])
        switches = (POISON_OVERRIDE,) if self._poison and variant.get("poison") else ()
        text = self.bundle.source(key, standard=self._standard)
        return self.setdefault(key, Recipe(text, kinds, key, switches))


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
        if not isinstance(op, Zero):
            lowering.add_launch(op)
        elif op.operand.nbytes:
            recording.ops.append(Clear((op.operand.slot,), op.operand.nbytes))
    if len(recording.ops) > 2:
        recording.share_planners({})
    lowering.constants.data = bytes(lowering.data)
    arguments = [(name, o.nbytes) for name, o in zip(names, plan.given, strict=True)]
    results = [o.slot for o in plan.outputs.values() if o.slot >= len(names)]
    return Prepared(kernel, arguments, recording, results, lowering.constants)


class _Lowering:
    def __init__(self, plan: Plan, recipes: Recipes, adjustable: bool) -> None:
        self._recipes, self._adjustable = recipes, adjustable
        self.constants, self.data = CallConstants(), bytearray()
        self._numbers = [self._store(data).offset for data in plan.constants]
        self.recording = Recording([None] * len(plan.given))
        self.recording.slots += [Space(t.operand.nbytes, t.cleared) for t in plan.temps]

    def _store(self, block: bytes) -> FromConstants:
        offset = len(self.data)
        self.data += block.ljust(round_up(len(block), ALIGNMENT), b"\0")
        return FromConstants(offset, len(block))

    def add_launch(self, op: Launch) -> None:
        if not (op.grid[0] or self._adjustable):
            return
        slots, stage = self._stage(op.shader, op.grid)
        stage.bindings += (self._store(op.shader.uniforms),)
        if op.grid_block is not None:
            stage.bindings += (self._store(op.grid_block),)
        elif op.planner is not None:
            variant = self._recipes.bundle._variant(op.shader.key)
            layout = grid_block_of(variant)
            assert layout is not None
            stage.bindings += (FromSlot(len(slots), layout["size"]),)
            stage.counted, stage.reads_grid = True, variant.get("reads_grid", False)
            slots += (self._add_planner(op.planner, layout["size"]),)
        self.recording.ops.append(Run(slots, stage))

    def _add_planner(self, planner: ShaderCall, size: int) -> int:
        """Run a planner, and return the slot of the grid block that it writes."""
        slots, stage = self._stage(planner, (1, 1, 1))
        reads_numbers = any(isinstance(b, FromConstants) for b in stage.bindings)
        if not (self._adjustable or reads_numbers):
            kinds = tuple(map(type, stage.bindings))
            stage.identity = stage.recipe, planner.uniforms, kinds, size
        stage.bindings += (FromSlot(len(slots), size), self._store(planner.uniforms))
        stage.writes = (len(slots),)
        grid_block = self.recording.add_slot(Space(size, cleared=False))
        self.recording.ops.append(Run((*slots, grid_block), stage))
        return grid_block

    def _stage(self, shader: ShaderCall, grid: Grid) -> tuple[tuple[int, ...], Stage]:
        """Return the slots and a stage with the bindings of a shader's tensors."""
        records = self._recipes.bundle._variant(shader.key)["bindings"]
        bindings: list[FromSlot | FromConstants | StandIn] = []
        slots: list[int] = []
        writes: list[int] = []
        for number, operand in enumerate(shader.operands):
            is_written = records[number]["kind"] == "read_write"
            if operand is None or not (nbytes := operand.nbytes):
                # Writable bindings may not overlap, so each has a stand-in of its own.
                size = round_up(records[number]["stride"], 4)
                bindings.append(StandIn(number if is_written else -1, size))
            elif operand.slot < 0:
                bindings.append(FromConstants(self._numbers[-1 - operand.slot], 4))
            else:
                bindings.append(FromSlot(len(slots), round_up(nbytes, 4)))
                if is_written:
                    writes.append(len(slots))
                slots.append(operand.slot)
        recipe = self._recipes[shader.key]
        stage = Stage(recipe, tuple(bindings), self.constants, tuple(writes), grid)
        return tuple(slots), stage
