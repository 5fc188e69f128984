"""Ordering: batches of commands, uploads, readbacks and waiting."""

from collections.abc import Sequence
from typing import Any

from .._spec.fold import round_up
from .backend import Backend, PendingRead, Pieces, staged_size
from .commands import Command, Transfer, encode
from .failures import device_error
from .flags import COPY_DST, MAP_READ

_BATCH = 128
# Bounds on what the host may run ahead by. A submit counts as several commands.
_MAX_IN_FLIGHT = 16384
_SUBMIT_WEIGHT = 32
_MAX_STAGED_BYTES = 64 << 20
TRANSFER_CHUNK = 16 << 20

# A buffer, an offset in it, and the host's memory to fill from there.
ReadRange = tuple[Any, int, memoryview]


class Queue:
    """Keeps everything in program order on the device's queue.

    Only `wait` and `finish_read` are safe to call from several threads at once.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pending: list[Command] = []
        # Small uploads that have not been made yet: a buffer, an offset and the data.
        self._deferred: list[tuple[Any, int, bytearray]] = []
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
        self._upload_deferred()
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
        elif self._deferred:
            self._upload_deferred()

    def record(self, commands: Sequence[Command], encoder: Any = None) -> Any:
        """Return an open encoder. Unlike a finished one, it may be dropped unused."""
        try:
            encoder = encoder or self._backend.new_encoder()
            encode(encoder, commands, self._backend.encode_pass)
        except Exception as error:
            raise device_error("encoding commands", error) from error
        return encoder

    def finish(self, encoder: Any) -> Any:
        """Finish an encoder. A destroyed device raises here, and aborts at submit."""
        try:
            return encoder.finish()
        except Exception as error:
            raise device_error("encoding commands", error) from error

    def submit(self, finished: Any, count: int) -> None:
        """Submit a command buffer, which must include whatever is batched."""
        send = self._backend.submission(finished)
        try:
            # With no call between these two, Ctrl-C neither loses nor repeats a batch.
            self._pending = []
            send()
            self._backend.check()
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
        """Wait for what has been submitted."""
        self._in_flight = self._staged = 0
        try:
            self._backend.wait()
        except Exception as error:
            raise device_error("waiting for the GPU", error) from error

    def write(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        # A write lands before all of the next submit, so earlier commands go first.
        self.flush_commands()
        for start in range(0, len(data), TRANSFER_CHUNK):
            chunk = data[start : start + TRANSFER_CHUNK]
            if len(chunk) % 4:
                chunk = bytes(chunk).ljust(round_up(len(chunk), 4), b"\0")
            self._upload(buffer, offset + start, chunk)
            if self._staged > _MAX_STAGED_BYTES:
                self.drain()

    def write_unordered(self, buffer: Any, offset: int, data: bytes) -> None:
        """Write to a range that no command has used. Neighbours share one upload."""
        if self._deferred:
            last, start, gathered = self._deferred[-1]
            if last is buffer and start + len(gathered) == offset:
                gathered += data
                return
        self._upload_deferred()
        if self._staged > _MAX_STAGED_BYTES:
            self.drain()
        self._deferred.append((buffer, offset, bytearray(data)))

    def _upload_deferred(self) -> None:
        for buffer, offset, data in self._deferred:
            self._upload(buffer, offset, bytes(data))
        self._deferred = []

    def _upload(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        try:
            self._backend.write(buffer, offset, data)
            self._backend.check()
        except Exception as error:
            raise device_error("uploading", error) from error
        self._unsubmitted_writes = True
        # Each write has a staging buffer of its own, however little it holds.
        self._staged += max(len(data), 64 << 10)

    def start_read(self, ranges: Sequence[ReadRange]) -> tuple[Any, Pieces]:
        """Submit copies to one staging buffer, and return what `finish_read` takes."""
        pieces: Pieces = []
        size = 0
        for _, _, into in ranges:
            pieces.append((size, into))
            size += round_up(len(into), 4)
        # Taken out while mapped, so that an interrupted read cannot leave it so.
        staging, self._readback = self._readback, None
        try:
            if staging is None or staging.size < size:
                room = 1 << max(size - 1, 255).bit_length()
                staging = self._backend.create_buffer(room, MAP_READ | COPY_DST)
        except Exception as error:
            raise device_error("reading", error) from error
        self.flush(
            [
                Transfer(buffer, offset, staging, start, round_up(len(into), 4))
                for (buffer, offset, into), (start, _) in zip(
                    ranges, pieces, strict=True
                )
            ]
        )
        self._in_flight = self._staged = 0
        return staging, pieces

    def finish_read(self, staging: Any, pieces: Pieces) -> None:
        try:
            self._backend.read(staging, staged_size(pieces), pieces)
        except Exception as error:
            raise device_error("reading", error) from error
        self._readback = staging

    def start_pending_read(self, ranges: Sequence[ReadRange]) -> PendingRead:
        """Start a read that nobody waits for, to be tried with `attempt_read`."""
        ahead = self._in_flight + _SUBMIT_WEIGHT + len(self._pending), self._staged
        started = self.start_read(ranges)
        self._in_flight, self._staged = ahead
        try:
            return self._backend.start_mapping(*started)
        except Exception as error:
            raise device_error("reading", error) from error

    def attempt_read(self, read: PendingRead) -> bool:
        try:
            has_come = read.attempt()
        except Exception as error:
            raise device_error("reading", error) from error
        if has_come:
            self._in_flight = self._staged = 0
        return has_come

    def recycle(self, read: PendingRead) -> None:
        self._readback = read.staging

    def close(self) -> None:
        self._pending, self._deferred, self._readback = [], [], None
