"""Binding: giving each dispatch its pipeline, its bind group and its uniforms' place.

A tensor's block is bound whole, and uniforms at a dynamic offset in a page. So a bind
group depends on neither's size or place, and a new shape finds those of the last one.
"""

import functools
import math
import operator
import os
from collections.abc import Sequence
from typing import Any

from .._gpu.bind_budget import within_budget
from .._gpu.failures import device_error
from .._gpu.flags import COPY_DST, COPY_SRC, STORAGE, UNIFORM
from .._ops import Clear, Dispatch, Launch, Stage
from .._spec.fold import round_up
from .core import Core

# What a bind group counts for in the cache, in operations.
_GROUP_WEIGHT = 8
_MOST_COMPILING_THREADS = 16
_START = operator.attrgetter("buffer", "offset")
# A new page needs new bind groups, so it has room for many calls like its first. Yet
# one call that is still in use keeps its whole page.
_PAGE_CALLS, _LEAST_PAGE, _MOST_PAGE = 256, 128 << 10, 4 << 20


class Binder:
    def __init__(self, core: Core, indirect: str) -> None:
        self._core, self._backend = core, core.backend
        usual = core.backend.direct_bound
        self._direct_bound = {"auto": usual, "always": -1, "never": math.inf}[indirect]
        self._page: Any = None
        self._page_used = self._page_size = 0

    def bind(self, ops: list[Any], groups: dict[Any, Any] | None = None) -> list[Any]:
        """Bind operations that are on blocks, and return those that have work to do.

        With `groups`, they share bind groups only with each other.
        """
        known = self._core.bound if groups is None else groups
        commands, new, data = [], {}, bytearray()
        for op in ops:
            if type(op) is Dispatch and op.value.page is None and op.value not in new:
                new[op.value] = len(data)
                data += op.value.data
        if new:
            self._store(new, data)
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
            key = stage, launch.page, op.memory, launch.pinned
            if (bound := known.get(key)) is None:
                bound = self._make(op, ops)
                if groups is None:
                    self._core.bound.put(key, bound, _GROUP_WEIGHT, op.memory)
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

    def clear(self) -> None:
        self._core.bound.clear()
        self._page, self._page_size = None, 0

    def compile(self, ops: Sequence[Any], start_of: Any = _START) -> None:
        """Compile missing shaders in parallel. `start_of` says where memory starts."""
        each = (op for op in ops if type(op) is Dispatch)
        busy = (op for op in each if op.value.grid[0] or op.value.is_adjustable)
        threads = min(os.cpu_count() or 1, _MOST_COMPILING_THREADS)
        self._core.pipelines.warm(
            (_stage_of(op, start_of).recipe for op in busy), threads
        )

    def _store(self, places: dict[Launch, int], data: bytearray) -> None:
        """Upload the data of launches, which have these places in it.

        Calls share pages, which are only added to, so nothing that queued work reads is
        written over. A page is freed when nothing refers to it.
        """
        if self._page_used + len(data) > self._page_size:
            self.clear()  # What was bound holds the old pages, and few calls need it.
            size = max(_LEAST_PAGE, min(_PAGE_CALLS * len(data), _MOST_PAGE), len(data))
            usage = UNIFORM | STORAGE | COPY_SRC | COPY_DST
            self._page = self._core.pool.create_buffer(size, usage)
            self._page_used, self._page_size = 0, size
        page, start = self._page, self._page_used
        self._page_used += len(data)
        self._core.queue.write_unordered(page, start, data)
        for launch in places:
            launch.start, launch.page = start + places[launch], page

    def _make(self, op: Dispatch, among: list[Any]) -> tuple[Any, Any, Any]:
        """Return a pipeline, and a bind group or else what makes one."""
        core, backend, launch = self._core, self._backend, op.value
        stage, memory = op.stage, op.memory
        sizes: Any = launch.pinned and launch.pinned[0]
        for pair in stage.in_place:
            if memory[pair.source].buffer is memory[pair.target].buffer:
                stage = _stage_of(op)
        bind = backend.bind_group
        ranges: list[Any] = []
        for kind, at, size in stage.sources:
            if kind == "tensor" and not sizes:
                ranges.append(memory[at].range)
            elif kind == "block":
                ranges.append((launch.page, at, size))
            elif kind in ("tensor", "grid"):
                size = size or round_up(sizes[at], 4)
                ranges.append((memory[at].buffer, memory[at].offset, size))
            elif kind == "stand-in":
                ranges.append((core.pool.stand_in(at, size), 0, size))
            elif kind == "number":
                ranges.append((launch.page, launch.start + at, size))
            elif kind == "log":
                ranges.append(core.log.binding())
            else:
                how = stage.recipe.kinds[len(ranges)]
                ranges.append((memory[at].buffer, how) if kind == "texture" else how)
        if stage.pipeline is None:
            if not core.pipelines.find(stage.recipe):
                self.compile(among)
            stage.pipeline = core.pipelines.get(stage.recipe)
        handle, layout = stage.pipeline
        try:
            if not backend.is_lavapipe:
                return handle, bind(layout, ranges), None
            group = within_budget(make := functools.partial(bind, layout, ranges))
        except Exception as error:
            raise device_error(f"binding {op.key}", error) from error
        return handle, group, make if group is None else None

    def _is_indirect(self, stage: Stage, launch: Launch) -> bool:
        if self._backend.hides_indirect_grids and not stage.reads_grid:
            return False  # it would unfold the grid wrongly
        return math.prod(launch.grid) > self._direct_bound


def _stage_of(op: Dispatch, start_of: Any = _START) -> Stage:
    return op.stage.at([*map(start_of, op.memory)]) if op.stage.in_place else op.stage
