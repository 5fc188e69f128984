"""Submitting a long list of commands again and again.

WebGPU's command buffers can be submitted only once, so each run must encode anew.
"""

from collections.abc import Sequence
from typing import Any

from .._gpu.bind_budget import unbound
from .._gpu.commands import Command
from .._gpu.queue import Queue

# The GPU starts on a short first chunk while the host encodes the rest.
FIRST_CHUNK = 64
_CHUNK = 256
_CHUNKS_AHEAD = 4


class Chunks:
    def __init__(self, commands: Sequence[Command], first: int = FIRST_CHUNK) -> None:
        starts = [0, *range(first, len(commands) - first, _CHUNK)]
        spans = zip(starts, [*starts[1:], len(commands)], strict=True)
        self._chunks = [commands[a:b] for a, b in spans if b > a]
        # Open encoders that hold the first chunks of the next run.
        self._ready: list[Any] = []
        # The groups that encoding makes must not pile up.
        self._makes_groups = bool(unbound(commands))

    def submit(self, queue: Queue) -> None:
        queue.flush_commands()
        ready, self._ready = self._ready, []
        for i, chunk in enumerate(self._chunks):
            encoder = ready[i] if i < len(ready) else queue.record(chunk)
            queue.submit(queue.finish(encoder), len(chunk))
            if self._makes_groups:
                queue.wait()

    def encode_ahead(self, queue: Queue) -> None:
        """Do half of the next run's encoding, while the GPU is busy with this one."""
        if not self._makes_groups:
            self._ready = [queue.record(c) for c in self._chunks[:_CHUNKS_AHEAD]]
