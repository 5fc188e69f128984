"""Binding: giving each dispatch its pipeline, its bind group and its uniforms' place.

A tensor's block is bound whole, and uniforms at a dynamic offset in a page. So a bind
group depends on neither's size or place, and a new shape finds those of the last one.
"""

import functools
import math
import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

from .._gpu.bind_budget import within_budget
from .._gpu.failures import device_error
from .._ops import Clear, Dispatch, Launch, Stage
from .cache import Cache
from .core import Core

_MAX_GROUPS = 8192
_MOST_COMPILING_THREADS = 16
_START = operator.attrgetter("buffer", "offset")


class Binder:
    def __init__(self, core: Core, indirect: str) -> None:
        self._core, self._backend = core, core.backend
        usual = core.backend.direct_bound
        self._direct_bound = {"auto": usual, "always": -1, "never": math.inf}[indirect]
        self._groups = Cache(_MAX_GROUPS)
        self.clear = self._groups.clear
        core.pool.caches.append(weakref.ref(self._groups))

    def bind(self, ops: list[Any], groups: dict[Any, Any] | None = None) -> list[Any]:
        """Bind operations that are on blocks, and return those that have work to do.

        With `groups`, they share bind groups only with each other.
        """
        known = self._groups if groups is None else groups
        self._store([op.value for op in ops if type(op) is Dispatch])
        commands = []
        for op in ops:
            if type(op) is not Dispatch:
                if type(op) is Clear and op.memory[0].texture:
                    op.filler = self._core.pool.filler()
                if getattr(op, "value", None) != 0:
                    commands.append(op)
                continue
            launch, stage = op.value, op.stage
            if not launch.grid[0] and not launch.is_adjustable:
                continue
            pinned = launch if launch.is_adjustable else launch.pinned
            key = stage, launch.page, op.memory, pinned
            if (bound := known.get(key)) is None:
                bound = self._make(op, ops)
                if groups is None:
                    self._groups.put(key, bound, 1, [b.whole for b in op.memory])
                else:
                    groups[key] = bound
            op.pipeline, op.group, op.make_group = bound
            if stage.is_counted:
                offsets = {"block": launch.start, "grid": op.grid_offset}
                op.offsets = tuple(map(offsets.__getitem__, stage.dynamic))
                op.is_indirect = self._is_indirect(stage, launch)
            else:
                op.offsets = (launch.start,) * len(stage.dynamic)
            commands.append(op)
        return commands

    def compile(self, ops: Sequence[Any], start_of: Any = _START) -> None:
        """Compile missing shaders in parallel. `start_of` says where memory starts."""
        each = (op for op in ops if type(op) is Dispatch)
        busy = (op for op in each if op.value.grid[0] or op.value.is_adjustable)
        threads = min(os.cpu_count() or 1, _MOST_COMPILING_THREADS)
        self._core.pipelines.warm(
            (_stage_of(op, start_of).recipe for op in busy), threads
        )

    def _store(self, launches: list[Launch]) -> None:
        """Upload, at once, the data that has not been."""
        if new := dict.fromkeys([each for each in launches if each.page is None]):
            page, start = self._core.pool.store(b"".join([each.data for each in new]))
            if not start:  # Few calls will need the old pages' groups, which hold them.
                self._groups.clear()
            for launch in new:
                launch.start, launch.page = start, page
                start += len(launch.data)

    def _make(self, op: Dispatch, among: list[Any]) -> tuple[Any, Any, Any]:
        """Return a pipeline, and a bind group or else what makes one."""
        core, backend, launch = self._core, self._backend, op.value
        stage, sizes = _stage_of(op), launch.pinned and launch.pinned[0]
        largest = backend.facts.largest_tensor
        bind: Any = backend.bind_group
        ranges: list[Any] = []
        for kind, at, size in stage.sources:
            if kind == "tensor":
                block = op.memory[at]
                size = sizes[at] if sizes else min(block.size, largest)
                ranges.append((block.buffer, block.offset, size + -size % 4))
            elif kind in ("block", "number"):
                start = launch.start if kind == "number" else 0
                ranges.append((launch.page, start + at, size))
            elif kind == "grid":
                ranges.append((op.memory[at].buffer, op.memory[at].offset, size))
            elif kind == "stand-in":
                ranges.append((core.pool.stand_in(at, size), 0, size))
            elif kind == "log":
                ranges.append(core.log.binding())
            else:
                how, bind = stage.recipe.kinds[len(ranges)], backend.bind_resources
                ranges.append((op.memory[at].buffer, how) if kind == "texture" else how)
        if (pipeline := core.pipelines.find(stage.recipe)) is None:
            self.compile(among)
            pipeline = core.pipelines.get(stage.recipe)
        make = functools.partial(bind, pipeline.layout, ranges)
        try:
            group = within_budget(make) if backend.is_lavapipe else make()
        except Exception as error:
            raise device_error(f"binding {op.key}", error) from error
        return pipeline.handle, group, make if group is None else None

    def _is_indirect(self, stage: Stage, launch: Launch) -> bool:
        if self._backend.hides_indirect_grids and not stage.reads_grid:
            return False  # it would unfold the grid wrongly
        return math.prod(launch.grid) > self._direct_bound


def _stage_of(op: Dispatch, start_of: Any = _START) -> Stage:
    return op.stage.at([*map(start_of, op.memory)]) if op.stage.in_place else op.stage
