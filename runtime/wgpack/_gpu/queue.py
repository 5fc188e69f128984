"""Ordering: batches of commands, uploads, readbacks and waiting."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from .._ops import Copy
from .._spec.fold import round_up
from .backend import Backend, Read
from .bind_budget import unbound
from .blocks import Block
from .commands import Command, encode
from .failures import Doing, device_error
from .flags import COPY_DST, COPY_SRC, MAP_READ

_BATCH = 128
# Bounds on what the host may run ahead by. A submit counts as several commands.
_MAX_IN_FLIGHT = 16384
_SUBMIT_WEIGHT = 32
_MAX_STAGED_BYTES = 64 << 20
TRANSFER_CHUNK, READ_CHUNK = 16 << 20, 64 << 20
# Writes of up to this size can wait in the batch, as copies from a buffer of that one.
_SMALL_WRITE, _BATCHED_BYTES = 16 << 10, 256 << 10

# One of this size is submitted at once, so that it travels while the host goes on.
_LARGE_WRITE = 1 << 20

_ENCODING, _SUBMITTING = Doing("encoding commands"), Doing("submitting commands")
_READING = Doing("reading")

# Where to read from, and the host's memory to fill.
ReadRange = tuple[Block, memoryview]
# From this many commands, a call is submitted in chunks.
LONG_CALL = 64
# The GPU starts on a short first chunk. Each next one is three times as long, since the
# host submits about that much faster than the GPU works.
_FIRST_CHUNK, _CHUNK = 16, 256
# So many chunks are encoded ahead, of each of so many calls.
_CHUNKS_AHEAD, _CALLS_AHEAD = 7, 8


class Queue:
    """Keeps everything in program order on the device's queue.

    Only `wait` and `finish_read` are safe to call from several threads at once.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pending: list[Command] = []
        # An upload that has not been made yet: a buffer, an offset and the data.
        self._deferred: tuple[Any, int, bytearray] | None = None
        self._in_flight = self._staged = 0
        self._unsubmitted_writes = False
        self._readback: Any = None
        # The data of the batch's small writes, and the buffer that they copy it from.
        self._batched = bytearray()
        self._relay: Any = None
        # The latest long calls, and whether each is to be encoded ahead.
        self._latest = weakref.WeakKeyDictionary["Chunks", bool]()

    def add(self, commands: Sequence[Command]) -> None:
        self._pending += commands
        if len(self._pending) >= _BATCH:
            self.flush()

    def flush(self, also: Sequence[Command] = ()) -> None:
        """Submit the batch and then `also`, which no failure leaves behind in it."""
        commands = [*self._pending, *also]
        self._upload_deferred()
        if self._batched:
            self._upload(self._relay, 0, bytes(self._batched))
        if commands or self._unsubmitted_writes:
            try:
                self.submit(self.record(commands), len(commands))
            except Exception:
                if not also:
                    self._pending = []  # it would fail again, whereas Ctrl-C keeps it
                raise

    def flush_commands(self) -> None:
        """Submit the batch, but let writes ride with whatever is submitted next."""
        if self._pending:
            self.flush()
        elif self._deferred:
            self._upload_deferred()

    def record(self, commands: Sequence[Command], encoder: Any = None) -> Any:
        """Return an open encoder. Unlike a finished one, it may be dropped unused."""
        with _ENCODING:
            encoder = encoder or self._backend.new_encoder()
            encode(encoder, commands, self._backend.encode_pass)
        return encoder

    def submit(self, encoder: Any, count: int) -> None:
        """Finish and submit an encoder, which must include whatever is batched."""
        with _ENCODING:  # A destroyed device raises here, and would abort at submit.
            finished = encoder.finish()
        send = self._backend.submission(finished)
        with _SUBMITTING:
            # With no call between these two, Ctrl-C neither loses nor repeats a batch.
            self._pending = []
            send()
            self._batched = bytearray()
            self._backend.check()
        self._unsubmitted_writes = False
        self._in_flight += count + _SUBMIT_WEIGHT
        if self._in_flight > _MAX_IN_FLIGHT:
            self.wait()

    def expect(self, chunks: "Chunks") -> None:
        """Note what was just submitted. What comes twice is likely to come again."""
        self._latest[chunks] = self._latest.pop(chunks, None) is not None
        for older in [*self._latest][:-_CALLS_AHEAD]:
            older.ready.clear()
            del self._latest[older]

    def encode_ahead(self) -> None:
        """Record the expected runs' first chunks, in time that would go to waiting."""
        for chunks, is_due in list(self._latest.items()) if self._latest else ():
            if is_due:
                self._latest[chunks] = False
                chunks.encode_ahead(self)

    def drain(self) -> None:
        self.flush()
        self.wait()

    def wait(self) -> None:
        """Wait for what has been submitted."""
        self._in_flight = self._staged = 0
        with Doing("waiting for the GPU"):
            self._backend.wait()

    def write(self, block: Block, data: bytes | memoryview) -> None:
        room = min(_SMALL_WRITE, _BATCHED_BYTES - len(self._batched))
        if self._pending and 0 < len(data) <= room and not block.exposed:
            self._write_in_batch(block, data)
            return
        # A write lands before all of the next submit, so earlier commands go first.
        self.flush_commands()
        words = len(data) - len(data) % 4
        if words < len(data):
            self._upload(block.buffer, block.offset + words, _padded(data[words:]))
        for start in range(0, words, TRANSFER_CHUNK):
            chunk = data[start : min(start + TRANSFER_CHUNK, words)]
            self._upload(block.buffer, block.offset + start, chunk)
            if self._staged > _MAX_STAGED_BYTES:
                self.drain()
        if len(data) >= _LARGE_WRITE:
            self.flush()

    def _write_in_batch(self, block: Block, data: bytes | memoryview) -> None:
        """Keep a write's place among the batch's commands, with no submit."""
        if self._relay is None:
            with Doing("uploading"):
                self._relay = self._backend.create_buffer(
                    _BATCHED_BYTES, COPY_SRC | COPY_DST
                )
        source = Block(self._relay, len(data), len(self._batched))
        self._batched += _padded(data)
        self.add([Copy((source, block), len(data))])

    def write_unordered(
        self, buffer: Any, offset: int, data: bytes | bytearray
    ) -> None:
        """Write to a range that no command has used. Neighbours share one upload."""
        if self._deferred:
            last, start, gathered = self._deferred
            if last is buffer and start + len(gathered) == offset:
                gathered += data
                return
        self._upload_deferred()
        if self._staged > _MAX_STAGED_BYTES:
            self.drain()
        self._deferred = buffer, offset, bytearray(data)

    def _upload_deferred(self) -> None:
        if self._deferred:
            buffer, offset, data = self._deferred
            self._upload(buffer, offset, bytes(data))
            self._deferred = None

    def _upload(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        try:  # Unlike a `with`, this adds nothing to the time of a small upload.
            self._backend.write(buffer, offset, data)
            self._backend.check()
        except Exception as error:
            raise device_error("uploading", error) from error
        self._unsubmitted_writes = True
        # Each write has a staging buffer of its own, however little it holds.
        self._staged += max(len(data), 64 << 10)

    def start_read(self, ranges: Sequence[ReadRange]) -> Read:
        """Submit copies to one staging buffer, and ask for its data."""
        sizes = [round_up(len(into), 4) for _, into in ranges]
        *starts, size = itertools.accumulate(sizes, initial=0)
        # Taken out while mapped, so that an interrupted read cannot leave it so.
        staging, self._readback = self._readback, None
        if staging is None or staging.size < size:
            room = 1 << max(size - 1, 255).bit_length()
            with _READING:
                staging = self._backend.create_buffer(room, MAP_READ | COPY_DST)
        read, copies = Read(staging, size, []), []
        for (source, into), start in zip(ranges, starts, strict=True):
            read.into.append((start, into))
            copies.append(Copy((source, Block(staging, 0, start)), len(into)))
        self.flush(copies)
        with _READING:
            self._backend.start_read(read)
        return read

    def finish_read(self, read: Read, waits: bool = True) -> bool:
        """Fill the host's memory if the data has come, and say whether it has."""
        if not read.is_done:
            with _READING:
                self._backend.finish_read(read, waits)
            if read.is_done:
                self._readback, self._in_flight, self._staged = read.staging, 0, 0
        return read.is_done

    def close(self) -> None:
        self._pending = []
        self._deferred = self._readback = self._relay = None


class Chunks:
    """A long list of commands, to submit again and again.

    WebGPU's command buffers can be submitted only once, so each run must encode anew.
    """

    def __init__(self, commands: Sequence[Command], runs_once: bool = False) -> None:
        # With nothing encoded ahead the GPU keeps up, so the last chunk must be short.
        most = min(max(len(commands) // 8, 32), _CHUNK) if runs_once else _CHUNK
        self._chunks, start = list[Sequence[Command]](), 0
        while (left := len(commands) - start) > 0:
            size = min(2 * start + _FIRST_CHUNK, most)
            size = size if left > size + _FIRST_CHUNK else left
            self._chunks.append(commands[start : (start := start + size)])
        # Open encoders that hold the first chunks of the next run.
        self.ready: list[Any] = []
        # The groups that encoding makes must not pile up.
        self._makes_groups = bool(unbound(commands))

    def submit(self, queue: Queue) -> None:
        queue.flush_commands()
        ready, self.ready = self.ready, []
        for i, chunk in enumerate(self._chunks):
            encoder = ready[i] if i < len(ready) else queue.record(chunk)
            queue.submit(encoder, len(chunk))
            if self._makes_groups:
                queue.wait()

    def encode_ahead(self, queue: Queue) -> None:
        if not self._makes_groups:
            self.ready = [queue.record(c) for c in self._chunks[:_CHUNKS_AHEAD]]


def _padded(data: bytes | memoryview) -> bytes:
    return bytes(data).ljust(round_up(len(data), 4), b"\0")
