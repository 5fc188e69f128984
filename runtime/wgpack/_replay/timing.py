"""GPU time by dispatch, from timestamp queries."""

import struct
from dataclasses import dataclass

from .._errors import Error
from .._gpu.blocks import Block
from .._gpu.commands import Command, encode_transfer, with_group
from .._gpu.failures import Doing
from .._gpu.flags import COPY_SRC, QUERY_RESOLVE
from .._ops import Dispatch
from .core import Core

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
            if not isinstance(command, Dispatch):
                encode_transfer(encoder, command)
                continue
            compute_pass = encoder.begin_compute_pass(
                timestamp_writes={
                    "query_set": queries,
                    "beginning_of_pass_write_index": used,
                    "end_of_pass_write_index": used + 1,
                }
            )
            core.backend.encode_pass(compute_pass, [with_group(command)])
            compute_pass.end()
            used += 2
        if used:
            encoder.resolve_query_set(queries, 0, used, resolved, 0)
        finished = encoder.finish()
    core.queue.submit(finished, len(commands))
    core.queue.finish_read(
        *core.queue.start_read([(Block(resolved, 0), memoryview(ticks))])
    )
    return ticks
