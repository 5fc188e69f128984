"""Ordering: batches of commands, uploads, readbacks and waiting."""

import functools
from collections.abc import Sequence
from typing import Any

from .._spec.fold import round_up
from .adapter import device_error, is_software
from .backend import Native
from .commands import Command, Transfer, encode, encode_pass
from .memory import COPY_DST, MAP_READ

_BATCH = 128
# Bounds on what the host may run ahead by. A submit counts as several commands.
_MAX_IN_FLIGHT = 16384
_SUBMIT_WEIGHT = 32
_MAX_STAGED_BYTES = 64 << 20
_TRANSFER_CHUNK = 16 << 20


class Queue:
    """Keeps everything in program order on the device's queue. Not thread-safe."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.native = Native.for_device(device)
        self.fill = self.native.encode_pass if self.native else encode_pass
        # Spinning would take a core from a software adapter.
        self._spins = self.native is not None and not is_software(device)
        self._pending: list[Command] = []
        self._in_flight = self._staged = 0
        self._unsubmitted_writes = False
        self._readback: Any = None

    def add(self, commands: Sequence[Command]) -> None:
        self._pending += commands
        if len(self._pending) >= _BATCH:
            self.flush()

    def flush(self, also: Sequence[Command] = ()) -> None:
        """Submit the batch and then `also`, which no failure leaves behind in it."""
        commands = [*self._pending, *also]
        if commands or self._unsubmitted_writes:
            try:
                finished = self.finish(self.record(commands))
            except Exception:
                if not also:
                    self._pending = []  # it would fail again, whereas Ctrl-C keeps it
                raise
            self.submit(finished, len(commands))

    def flush_commands(self) -> None:
        """Submit the batch, but let writes ride with whatever is submitted next."""
        if self._pending:
            self.flush()

    def record(self, commands: Sequence[Command]) -> Any:
        """Return an open encoder. Unlike a finished one, it may be dropped unused."""
        try:
            encoder = self.device.create_command_encoder()
            encode(encoder, commands, self.fill)
        except Exception as error:
            raise device_error("encoding commands", error) from error
        return encoder

    def finish(self, encoder: Any) -> Any:
        """Finish an encoder. A lost device raises here; at submit it would abort."""
        try:
            return encoder.finish()
        except Exception as error:
            raise device_error("encoding commands", error) from error

    def submit(self, finished: Any, count: int) -> None:
        """Submit a command buffer, which must include whatever is batched."""
        if self.native:
            send = self.native.submission(finished)
        else:
            send = functools.partial(self.device.queue.submit, [finished])
        try:
            # With no call between these two, Ctrl-C neither loses nor repeats a batch.
            self._pending = []
            send()
        except Exception as error:
            raise device_error("submitting commands", error) from error
        self._unsubmitted_writes = False
        self._in_flight += count + _SUBMIT_WEIGHT
        if self._in_flight > _MAX_IN_FLIGHT:
            self.wait()

    def drain(self) -> None:
        self.flush()
        self.wait()

    def wait(self) -> None:
        """Wait for what has been submitted. Safe to call with no lock held."""
        self._in_flight = self._staged = 0
        if self._spins and self.native and self.native.spin_until_idle():
            return
        try:
            if self.native:
                self.native.sleep_until_idle()
            else:
                self.device.queue.on_submitted_work_done_sync()
        except Exception as error:
            raise device_error("waiting for the GPU", error) from error

    def write(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        # A write lands before all of the next submit, so earlier commands go first.
        self.flush_commands()
        for start in range(0, len(data), _TRANSFER_CHUNK):
            chunk = data[start : start + _TRANSFER_CHUNK]
            if len(chunk) % 4:
                chunk = bytes(chunk).ljust(round_up(len(chunk), 4), b"\0")
            self.write_unordered(buffer, offset + start, chunk)

    def write_unordered(
        self, buffer: Any, offset: int, data: bytes | memoryview
    ) -> None:
        """Write to a buffer that no batched command uses."""
        try:
            self.device.queue.write_buffer(buffer, offset, data)
        except Exception as error:
            raise device_error("uploading", error) from error
        self._unsubmitted_writes = True
        # Each write has a staging buffer of its own, however little it holds.
        self._staged += max(len(data), 64 << 10)
        if self._staged > _MAX_STAGED_BYTES:
            self.drain()

    def read(self, buffer: Any, offset: int, into: memoryview) -> None:
        for start in range(0, len(into), _TRANSFER_CHUNK):
            chunk = into[start : start + _TRANSFER_CHUNK]
            size = round_up(len(chunk), 4)
            # Taken out while mapped, so that an interrupted read cannot leave it so.
            staging, self._readback = self._readback, None
            try:
                if staging is None or staging.size < size:
                    staging = self.device.create_buffer(
                        size=1 << max(size - 1, 255).bit_length(),
                        usage=MAP_READ | COPY_DST,
                    )
            except Exception as error:
                raise device_error("reading", error) from error
            self.flush([Transfer(buffer, offset + start, staging, 0, size)])
            try:
                self._read_staged(staging, size, chunk)
            except Exception as error:
                raise device_error("reading", error) from error
            self._readback = staging
            self._in_flight = self._staged = 0

    def _read_staged(self, staging: Any, size: int, into: memoryview) -> None:
        if self.native:
            self.native.read(staging, size, into, self.wait)
        else:
            staging.map_sync(MAP_READ, 0, size)
            into[:] = staging.read_mapped(0, size, copy=False)[: len(into)]
            staging.unmap()

    def close(self) -> None:
        self._pending, self._readback = [], None
