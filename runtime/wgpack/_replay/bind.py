"""Binding prepared calls to buffers, which gives commands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._gpu.adapter import device_error
from .._gpu.commands import Command, Compute
from .._gpu.memory import COPY_DST, COPY_SRC, INDIRECT, STORAGE, UNIFORM, Block
from .._select.plan import Launch, Shader, Zero
from .._spec.fold import round_up
from .prepared import Prepared

if TYPE_CHECKING:
    from .engine import Engine

# A buffer, an offset and a size.
_Range = tuple[Any, int, int]


class Binder:
    """Builds one sequence of commands, in which equal plans are computed once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._plans: dict[tuple[Any, bytes, tuple[Block | None, ...]], Any] = {}
        self.commands: list[Command] = []

    def note_write(self, block: Block) -> None:
        """Forget the plans whose counts may have changed."""
        for key in [
            key for key in self._plans if any(b and b.overlaps(block) for b in key[2])
        ]:
            del self._plans[key]

    def clear(self, block: Block, nbytes: int) -> None:
        if nbytes:
            self.commands.append(block.clear(nbytes))
            self.note_write(block)

    def copy(self, source: Block, target: Block, nbytes: int) -> None:
        self.commands.append(source.copy_to(target, nbytes))
        self.note_write(target)

    def call(
        self, prepared: Prepared, blocks: Sequence[Block], *, adjustable: bool = False
    ) -> list[Compute]:
        """Add a call's commands, and return the dispatch made for each launch.

        An `adjustable` call's uniforms and grids may change later, so it shares no
        plan and keeps its dispatches of no work.
        """
        engine, made = self._engine, []
        if prepared.buffer is None and prepared.data:
            usage = UNIFORM | STORAGE | COPY_SRC | COPY_DST
            buffer = engine.pool.create_buffer(len(prepared.data), usage)
            engine.queue.write_unordered(buffer, 0, prepared.data)
            prepared.buffer = buffer
        for i, op in enumerate(prepared.plan.ops):
            if isinstance(op, Zero):
                self.clear(blocks[op.operand.slot], op.operand.nbytes)
            elif op.grid[0] or adjustable:
                made.append(self._launch(prepared, blocks, i, op, adjustable))
        return made

    def _launch(
        self,
        prepared: Prepared,
        blocks: Sequence[Block],
        i: int,
        op: Launch,
        adjustable: bool,
    ) -> Compute:
        data, offsets = prepared.buffer, prepared.offsets
        ranges = [(data, offsets[i, "uniforms"], len(op.shader.uniforms))]
        indirect = None
        if op.plan is not None:
            ranges.append((data, offsets[i, "plan"], len(op.plan)))
        elif op.planner is not None:
            plan = self._plan(prepared, blocks, i, op, op.planner, adjustable)
            ranges.append((plan, 0, plan.size))
            if math.prod(op.grid) > self._engine.direct_bound:
                indirect = plan
        command = self._dispatch(prepared, blocks, op.shader, ranges)
        command.grid, command.indirect = op.grid, indirect
        bindings = prepared.bundle._variant(op.shader.key)["bindings"]
        for binding, operand in zip(bindings, op.shader.operands, strict=False):
            if self._plans and operand and binding["kind"] == "read_write":
                self.note_write(blocks[operand.slot])
        return command

    def _plan(
        self,
        prepared: Prepared,
        blocks: Sequence[Block],
        i: int,
        op: Launch,
        planner: Shader,
        adjustable: bool,
    ) -> Any:
        """Return the buffer with a launch's plan, running its planner if need be."""
        slots = [None if o is None else o.slot for o in planner.operands]
        shareable = not adjustable and all(s is None or s >= 0 for s in slots)
        key = (
            self._engine.pipelines.get(prepared.bundle, planner.key),
            planner.uniforms,
            tuple(None if s is None or s < 0 else blocks[s] for s in slots),
        )
        if shareable and key in self._plans:
            return self._plans[key]
        layout = prepared.bundle._variant(op.shader.key)["plan"]
        size = layout["size"] if layout else 0
        plan = self._engine.pool.create_buffer(size, STORAGE | UNIFORM | INDIRECT)
        uniforms = (
            prepared.buffer,
            prepared.offsets[i, "planner"],
            len(planner.uniforms),
        )
        self._dispatch(prepared, blocks, planner, [(plan, 0, size), uniforms])
        if shareable:
            self._plans[key] = plan
        return plan

    def _dispatch(
        self,
        prepared: Prepared,
        blocks: Sequence[Block],
        shader: Shader,
        rest: list[_Range],
    ) -> Compute:
        engine = self._engine
        bindings = prepared.bundle._variant(shader.key)["bindings"]
        ranges: list[_Range] = []
        for number, operand in enumerate(shader.operands):
            binding = bindings[number]
            if operand is None or operand.nbytes == 0:
                size = round_up(binding["stride"], 4)
                # Writable bindings may not overlap, so each has a stand-in of its own.
                which = number if binding["kind"] == "read_write" else -1
                ranges.append((engine.stand_in(which, size), 0, size))
            elif operand.slot < 0:
                ranges.append((prepared.buffer, prepared.offsets[operand.slot], 4))
            else:
                block = blocks[operand.slot]
                ranges.append((block.buffer, block.offset, round_up(operand.nbytes, 4)))
        entries = [
            {
                "binding": i,
                "resource": {"buffer": buffer, "offset": offset, "size": size},
            }
            for i, (buffer, offset, size) in enumerate(ranges + rest)
        ]
        pipeline = engine.pipelines.get(prepared.bundle, shader.key)
        try:
            group = engine.device.create_bind_group(
                layout=pipeline.layout, entries=entries
            )
        except Exception as error:
            raise device_error(f"binding {shader.key}", error) from error
        command = Compute(shader.key, pipeline.handle, group, (1, 1, 1))
        self.commands.append(command)
        return command
