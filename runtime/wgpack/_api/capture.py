"""Captures: sequences of calls that are recorded once and replayed."""

from __future__ import annotations

import threading
from types import TracebackType
from typing import Any

from .._errors import Error
from .._gpu.adapter import device_error
from .._gpu.commands import Command, Compute, Transfer, encode
from .._gpu.memory import COPY_DST, COPY_SRC
from .._replay.engine import Engine
from .._replay.recording import Adjustable, Recording
from .._replay.timing import StepTime, time_commands
from .._select.plan import Launch

# The GPU starts on a short first chunk while the host encodes the rest.
_FIRST_CHUNK = 64
_CHUNK = 256
_CHUNKS_AHEAD = 4


class Capture:
    """Records the calls made in its `with` block. Make one with `Runtime.capture`."""

    __module__ = "wgpack"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._state = "has not been recorded: use `with gpu.capture() as step:`"
        self._thread: int | None = None
        self._recording = Recording(engine)
        self._commands: list[Command] = []
        self._chunks: list[list[Command]] = []
        self._grids_changed = False
        self._ready: list[Any] = []
        self._exposed: list[Any] = []
        self._exposures = 0

    def __enter__(self) -> Capture:
        self._engine.enter_outside_capture("start a capture")
        if self._thread is not None:
            raise Error("a capture is recorded only once")
        self._thread = threading.get_ident()
        self._state = "is still recording"
        self._engine.recordings[self._thread] = self._recording
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        engine = self._engine
        engine.recordings.pop(self._thread or 0, None)
        self._state = "failed while it was recorded"
        recording, self._recording = self._recording, Recording(engine)
        if kind is None:
            engine.enter()
            with engine.lock:
                self._commands = recording.finish()
            self._recording = recording
            self._split()
            self._state = ""

    def replay(self) -> None:
        """Submit the recorded calls, after all earlier work. This does not wait."""
        queue = self._engine.queue
        self._check("replay")
        with self._engine.lock:
            self._refresh()
            queue.flush_commands()
            ready, self._ready = self._ready, []
            for i, chunk in enumerate(self._chunks):
                encoder = ready[i] if i < len(ready) else queue.record(chunk)
                queue.submit(queue.finish(encoder), len(chunk))
            # Half of the next replay's encoding is done while the GPU runs this one.
            self._ready = [queue.record(c) for c in self._chunks[:_CHUNKS_AHEAD]]

    def encode(self, encoder: Any) -> None:
        """Add the recorded calls to the host's `GPUCommandEncoder`.

        Earlier calls are submitted first. The encoder's work sees scalars as they are
        now, and tensors as they are when the host submits it.
        """
        queue = self._engine.queue
        self._check("encode")
        if not hasattr(encoder, "begin_compute_pass"):
            raise Error(
                f"encode needs a GPUCommandEncoder, but got {type(encoder).__name__}"
            )
        if getattr(encoder, "_device", queue.device) is not queue.device:
            raise Error("the encoder belongs to another device")
        with self._engine.lock:
            self._refresh()
            commands = self._pin_scalars([c for chunk in self._chunks for c in chunk])
            queue.flush()
            for block in self._recording.leases:
                block.reusable = False  # the host may submit after the capture is gone
            try:
                encode(encoder, commands, queue.fill)
            except Exception as error:
                raise device_error("encoding commands", error) from error

    def profile(self) -> list[StepTime]:
        """Replay once, and return the GPU time of each dispatch."""
        self._check("profile")
        with self._engine.lock:
            self._refresh()
            return time_commands(
                self._engine, [c for part in self._chunks for c in part]
            )

    def _check(self, action: str) -> None:
        self._engine.enter_outside_capture(action)
        if self._state:
            raise Error(f"cannot {action} a capture that {self._state}")

    def _pin_scalars(self, commands: list[Command]) -> list[Command]:
        """Have commands swap in the present uniforms, and swap them out again.

        Before the host submits, the scalars may be set for another encode or replay,
        whose uniforms would not match the grids encoded here.
        """
        calls = [c.prepared for c in self._recording.adjustables if c.prepared.data]
        if not calls:
            return commands
        data = b"".join(call.data for call in calls)
        store = self._engine.pool.create_buffer(2 * len(data), COPY_SRC | COPY_DST)
        self._engine.queue.write_unordered(store, 0, data)
        before, after, pinned = [], [], 0
        for call in calls:
            size, saved = len(call.data), len(data) + pinned
            before.append(Transfer(call.buffer, 0, store, saved, size))
            before.append(Transfer(store, pinned, call.buffer, 0, size))
            after.append(Transfer(store, saved, call.buffer, 0, size))
            pinned += size
        return [*before, *commands, *after]

    def _split(self) -> None:
        live = [c for c in self._commands if not isinstance(c, Compute) or c.grid[0]]
        starts = [0, *range(_FIRST_CHUNK, len(live) - _FIRST_CHUNK, _CHUNK)]
        ends = [*starts[1:], len(live)]
        self._ready = []
        self._chunks = [live[a:b] for a, b in zip(starts, ends, strict=True) if b > a]
        self._grids_changed = False

    def _refresh(self) -> None:
        """Check the host's buffers, and bring changed scalars up to date."""
        pool = self._engine.pool
        if self._exposures != pool.exposures:
            blocks = self._recording.leases
            self._exposed = list({b.buffer: None for b in blocks if b.exposed})
            self._exposures = pool.exposures
        for buffer in self._exposed:
            pool.probe(buffer)
        for call in self._recording.adjustables:
            versions = [scalar._version for scalar in call.scalars]
            if versions != call.versions:
                self._adjust(call)
                call.versions = versions
        if self._grids_changed:
            self._split()

    def _adjust(self, call: Adjustable) -> None:
        old, new = call.prepared, call.prepare()
        if new.skeleton() != old.skeleton():
            values = ", ".join(repr(scalar.value) for scalar in call.scalars)
            raise Error(
                f"{old.kernel}: with its scalars at {values} the call needs other "
                "shaders or shapes than were captured: capture it again"
            )
        if new.data != old.data:
            old.data = b""  # unknown, should Ctrl-C stop the write
            self._engine.queue.write(old.buffer, 0, new.data)
            old.data = new.data
        grids = [op.grid for op in new.plan.ops if isinstance(op, Launch)]
        if grids != [dispatch.grid for dispatch in call.dispatches]:
            self._grids_changed = True  # first, so that Ctrl-C cannot lose the news
            for dispatch, grid in zip(call.dispatches, grids, strict=True):
                dispatch.grid = grid
