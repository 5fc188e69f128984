"""Turning a recorder into commands that are bound for good, and replaying those."""

import gc
import struct
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .._gpu import forks
from .._gpu.bind_budget import bind_for_host
from .._gpu.blocks import Block
from .._gpu.commands import Command, encode
from .._gpu.failures import Doing
from .._gpu.flags import COPY_DST, COPY_SRC, QUERY_RESOLVE
from .._gpu.memory import Lease
from .._gpu.queue import Chunks
from .._ops import Clear, Copy, Dispatch, Launch
from .._select.plan import share_planners
from .bind import Binder
from .core import Core
from .placement import placement_of
from .recorder import Recorder

# Each timed pass opens two command buffers, and Metal loses the device past 4,096.
_PER_SUBMIT = 256
_SPAN = struct.Struct("<qq")


@dataclass(frozen=True)
class StepTime:
    """How long the GPU spent on one dispatch of a capture.

    `lines` are those of the traced functions that it came from, such as "rows.py:5".
    """

    __module__ = "wgpack"

    key: str
    seconds: float
    lines: tuple[str, ...] = ()


def time_commands(commands: list[Command], core: Core) -> list[StepTime]:
    if "timestamp-query" not in core.backend.facts.features:
        raise Error("profiling needs a device with the feature timestamp-query")
    seconds_per_tick = core.backend.nanoseconds_per_tick() * 1e-9
    core.queue.flush()
    times = []
    for start in range(0, len(commands), _PER_SUBMIT):
        part = commands[start : start + _PER_SUBMIT]
        spans = _SPAN.iter_unpack(_timestamps(part, core))
        dispatches = [command for command in part if isinstance(command, Dispatch)]
        times += [
            StepTime(dispatch.key, (end - begin) * seconds_per_tick, dispatch.lines)
            for dispatch, (begin, end) in zip(dispatches, spans, strict=False)
        ]
    return times


def _timestamps(commands: list[Command], core: Core) -> bytearray:
    """Run commands, and return the ticks at which each dispatch began and ended."""
    device, ticks = core.backend.device, bytearray(len(commands) * _SPAN.size)
    resolved = core.pool.create_buffer(len(ticks), QUERY_RESOLVE | COPY_SRC)
    used = 0
    with Doing("encoding a profile"):
        queries = device.create_query_set(type="timestamp", count=2 * len(commands))
        encoder = device.create_command_encoder()
        for command in commands:
            writes = {
                "query_set": queries,
                "beginning_of_pass_write_index": used,
                "end_of_pass_write_index": used + 1,
            }
            encode(
                encoder, [command], core.backend.encode_pass, timestamp_writes=writes
            )
            used += 2 * isinstance(command, Dispatch)
        if used:
            encoder.resolve_query_set(queries, 0, used, resolved, 0)
    core.queue.submit(encoder, len(commands))
    read = core.queue.start_read([(Block(resolved, 0), memoryview(ticks))])
    core.queue.finish_read(read)
    return ticks


class Replay:
    """A finished capture. Making it compiles, places and binds what was recorded."""

    def __init__(self, core: Core, binder: Binder, recorder: Recorder) -> None:
        self._core, self._names = core, recorder.names
        core.enter()
        starts = {slot: lease.block.start for slot, lease in recorder.given.items()}
        # Other threads go on meanwhile, since this needs no lock.
        binder.compile(recorder.recording.ops, lambda slot: starts.get(slot, slot))
        # This makes many objects and no cycles. Python's collector would walk the whole
        # heap again and again, which takes longer than the work itself.
        collects = gc.isenabled()
        try:
            gc.disable()
            self._finish(binder, recorder)
        finally:
            if collects:
                gc.enable()

    def _finish(self, binder: Binder, recorder: Recorder) -> None:
        core, recording = self._core, recorder.recording
        given = {slot: lease.block for slot, lease in recorder.given.items()}
        roots = {slot: block.root for slot, block in given.items()}
        recording.ops = share_planners(recording.ops, _fixed_data, roots)
        held = {slot: lease for slot, ref in recorder.made.items() if (lease := ref())}
        call = recording.call("", [], list(held))
        placement = placement_of(call, "apart" if core.poison else "packed")
        take = core.fresh(taken := list[Lease]())
        with core.lock:
            for buffer in {block.buffer for block in given.values() if block.exposed}:
                core.backend.probe(buffer, self._names.get(buffer, "a texture"))
            own = [take(None, size) for size in placement.own(call.sizes)]
            ops = placement.ops(call, [*given.values(), *own], take)
            self._commands: list[Command] = binder.bind(ops, {})
            # A result that is read before any replay must not show old data.
            clears = [Clear((b,), b.texture or b.buffer.size) for b in own[: len(held)]]
            core.queue.flush(binder.bind(clears))
        self._leases = [*recorder.given.values(), *held.values(), *taken[len(held) :]]
        self._adjustables = list(recorder.adjustables.values())
        self._exposed: list[Any] = []
        self._exposures = 0
        self._chunks: Chunks | None = Chunks(self.live_commands())
        forks.holders.add(self)
        # Only now that nothing can fail do the caller's tensors get their memory.
        for lease, result in zip(held.values(), taken, strict=False):
            lease.block, result.block = result.block, lease.block

    def live_commands(self) -> list[Command]:
        return [c for c in self._commands if type(c) is not Dispatch or c.value.grid[0]]

    def replay(self) -> None:
        with self._core.lock:
            chunks = self._refresh()
            chunks.submit(self._core.queue)
            self._core.queue.expect(chunks)

    def encode(self, encoder: Any) -> None:
        with self._core.lock:
            self._refresh()
            bind_for_host(self._commands)
            before, after = self._pin_scalars()
            self._core.queue.flush()
            for lease in self._leases:  # The host may submit after this is gone.
                lease.block.whole.reusable = False
            self._core.queue.record([*before, *self.live_commands(), *after], encoder)

    def profile(self) -> list[StepTime]:
        with self._core.lock:
            self._refresh()
            return time_commands(self.live_commands(), self._core)

    def _refresh(self) -> Chunks:
        """Check the host's buffers, and bring changed scalars up to date."""
        core = self._core
        if self._exposures != core.pool.exposures:
            blocks = (lease.block for lease in self._leases)
            self._exposed = list({b.buffer: None for b in blocks if b.exposed})
            self._exposures = core.pool.exposures
        for buffer in self._exposed:
            core.backend.probe(buffer, self._names.get(buffer, "a texture"))
        for call in self._adjustables:
            call.adjust(core.queue, self._forget_chunks)
        if self._chunks is None:
            self._chunks = Chunks(self.live_commands())
        return self._chunks

    def _forget_chunks(self) -> None:
        self._chunks = None

    def _pin_scalars(self) -> tuple[list[Copy], list[Copy]]:
        """Return commands that swap in the present uniforms, and swap them out again.

        Before the host submits, the scalars may be set for another encode or replay,
        whose uniforms would not match the grids encoded here.
        """
        data = b"".join(call.data for call in self._adjustables)
        before: list[Copy] = []
        after: list[Copy] = []
        if not data:
            return before, after
        store = self._core.pool.create_buffer(2 * len(data), COPY_SRC | COPY_DST)
        self._core.queue.write_unordered(store, 0, data)
        offset = 0
        for place in (call.place for call in self._adjustables if call.data):
            size = place.size
            present, saved = (Block(store, size, offset + at) for at in (0, len(data)))
            before += Copy((place, saved), size), Copy((present, place), size)
            after.append(Copy((saved, place), size))
            offset += size
        return before, after


def _fixed_data(launch: Launch) -> bytes | None:
    return None if launch.is_adjustable else launch.data
