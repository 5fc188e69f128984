"""GPU time by dispatch, from timestamp queries."""

from dataclasses import dataclass

import numpy as np

from .._errors import Error
from .._gpu.adapter import device_error
from .._gpu.commands import Command, Compute
from .._gpu.memory import COPY_SRC, QUERY_RESOLVE
from .engine import Engine

# A query set holds at most 4096 timestamps.
_PER_QUERY_SET = 2048


@dataclass(frozen=True)
class StepTime:
    """How long the GPU spent on one dispatch of a capture."""

    __module__ = "wgpack"

    key: str
    seconds: float


def time_commands(engine: Engine, commands: list[Command]) -> list[StepTime]:
    if "timestamp-query" not in engine.facts.features:
        raise Error("profiling needs a device with the feature timestamp-query")
    engine.queue.flush()
    times = []
    for start in range(0, len(commands), _PER_QUERY_SET):
        times += _time_part(engine, commands[start : start + _PER_QUERY_SET])
    return times


def _time_part(engine: Engine, commands: list[Command]) -> list[StepTime]:
    device, queue = engine.device, engine.queue
    ticks = np.zeros((len(commands), 2), np.int64)
    resolved = engine.pool.create_buffer(ticks.nbytes, QUERY_RESOLVE | COPY_SRC)
    keys: list[str] = []
    try:
        queries = device.create_query_set(type="timestamp", count=ticks.size)
        encoder = device.create_command_encoder()
        for command in commands:
            if not isinstance(command, Compute):
                command.encode(encoder)
                continue
            compute_pass = encoder.begin_compute_pass(
                timestamp_writes={
                    "query_set": queries,
                    "beginning_of_pass_write_index": 2 * len(keys),
                    "end_of_pass_write_index": 2 * len(keys) + 1,
                }
            )
            queue.fill(compute_pass, [command])
            compute_pass.end()
            keys.append(command.key)
        if keys:
            encoder.resolve_query_set(queries, 0, 2 * len(keys), resolved, 0)
        finished = encoder.finish()
    except Exception as error:
        raise device_error("encoding a profile", error) from error
    queue.submit(finished, len(commands))
    queue.read(resolved, 0, ticks.data.cast("B"))
    tick = (queue.native.nanoseconds_per_tick() if queue.native else 1.0) * 1e-9
    spans = (ticks[:, 1] - ticks[:, 0]).tolist()
    return [StepTime(key, span * tick) for key, span in zip(keys, spans, strict=False)]
