"""Binding a placed recording to buffers, which gives commands."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._gpu.backend import Backend
from .._gpu.bind_budget import within_budget
from .._gpu.commands import Command, Compute, Transfer
from .._gpu.failures import device_error
from .._gpu.memory import Block, Lease, Pool
from .._gpu.pipelines import Pipelines
from .._gpu.texels import Fill, Move, TexelCopy
from .._spec.fold import round_up
from .placement import Placement
from .recording import (
    Blit,
    Copy,
    Fixed,
    FromConstants,
    FromSlot,
    FromTexture,
    Recording,
    Run,
    Stage,
    StandIn,
)

# A buffer and an offset.
_Address = tuple[Any, int]
# The dispatch of each stage on each set of addresses. Equal calls share one.
Dispatches = dict[tuple[Stage, tuple[_Address, ...]], Compute]


class Binder:
    def __init__(
        self, backend: Backend, pool: Pool, pipelines: Pipelines, indirect: str
    ) -> None:
        self._backend, self._pool, self._pipelines = backend, pool, pipelines
        usual = backend.direct_bound
        self._direct_bound = {"auto": usual, "always": -1, "never": math.inf}[indirect]

    def bind(
        self,
        recording: Recording,
        placement: Placement,
        given: Iterable[tuple[int, Block]],
        taken: Sequence[Lease],
    ) -> tuple[list[Command], Dispatches]:
        """`given` has the caller's slots, and `taken` the placement's buffers."""
        addresses = {slot: (b.buffer, b.offset) for slot, b in given}
        for slot, (number, offset) in placement.places.items():
            addresses[slot] = taken[number].block.buffer, offset
        for slot, buffer in recording.arrays.items():
            addresses[slot] = buffer, 0
        clears = {}
        for number, wanted in placement.clears.items():
            clears[number] = [taken[i].block.clear(nbytes) for i, nbytes in wanted]
        commands: list[Command] = [*clears.pop(0, ())]
        dispatches: Dispatches = {}
        for number, op in enumerate(recording.ops):
            commands += clears.get(number, ())
            where = tuple(map(addresses.__getitem__, op.slots))
            if isinstance(op, Run):
                key = op.stage, where
                if (dispatch := dispatches.get(key)) is None:
                    dispatches[key] = dispatch = self._dispatch(op.stage, where)
                    dispatch.lines = op.lines
                elif dispatch.lines != op.lines:
                    dispatch = replace(dispatch, lines=op.lines)
                commands.append(dispatch)
            elif isinstance(op, Blit):
                commands.append(self._blit(op, where))
            else:
                source = where[0] if isinstance(op, Copy) else (None, 0)
                target, size = where[-1], round_up(op.nbytes, 4)
                commands.append(Transfer(source[0], source[1], *target, size))
        return commands, dispatches

    def _blit(self, op: Blit, where: tuple[_Address, ...]) -> Command:
        if not isinstance(op.move, Move):
            return Fill(where[0][0], op.move, self._pool.filler())
        # A texture's offset is 0.
        (source, start), (target, offset) = where
        return TexelCopy(source, target, start + offset, op.move)

    def _dispatch(self, stage: Stage, where: tuple[_Address, ...]) -> Compute:
        if stage.in_place:
            stage = stage.on(where)
        constants = stage.constants
        if constants.place is None:
            constants.place = self._pool.store(constants.data)
        page, start = constants.place
        ranges: list[Any] = []
        for binding in stage.bindings:
            if isinstance(binding, FromSlot):
                buffer, offset = where[binding.position]
                ranges.append((buffer, offset + binding.offset, binding.size))
            elif isinstance(binding, FromConstants):
                ranges.append((page, start + binding.offset, binding.size))
            elif isinstance(binding, Fixed):
                ranges.append((binding.buffer, 0, binding.size))
            elif isinstance(binding, StandIn):
                ranges.append((self._pool.stand_in(*binding), 0, binding.size))
            elif isinstance(binding, FromTexture):
                ranges.append((where[binding.position][0], binding.kind))
            else:
                ranges.append(binding)
        backend = self._backend
        bind = backend.bind_resources if stage.textured else backend.bind_group
        key, pipeline = stage.recipe.key, self._pipelines.get(stage.recipe)
        make = functools.partial(bind, pipeline.layout, ranges)
        try:
            group = within_budget(make) if backend.is_lavapipe else make()
        except Exception as error:
            raise device_error(f"binding {key}", error) from error
        indirect = where[-1][0] if stage.counted and self._is_indirect(stage) else None
        dispatch = Compute(
            key, pipeline.handle, group, stage.grid, indirect, stage.grid_offset
        )
        if group is None:
            dispatch.make_group = make
        return dispatch

    def _is_indirect(self, stage: Stage) -> bool:
        if self._backend.hides_indirect_grids and not stage.reads_grid:
            return False  # it would unfold the grid wrongly
        return math.prod(stage.grid) > self._direct_bound
