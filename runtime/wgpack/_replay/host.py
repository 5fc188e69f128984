"""Memory as the host sees it: uploads, reads, waits, wrapping and handing out."""

import weakref
from typing import Any

from .._bundle.reader import Bundle
from .._gpu.backend import Read
from .._gpu.blocks import Block
from .._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from .._gpu.memory import Lease, PartLease
from .._gpu.queue import READ_CHUNK, ReadRange
from .._ops import Clear
from .._spec.fold import round_up
from .calls import Calls
from .core import Core
from .log import Watch

# What to read, and the host's memory to fill.
_Wanted = tuple[Lease, memoryview]


class Host:
    def __init__(self, core: Core, calls: Calls) -> None:
        self._core, self._calls = core, calls
        self._lock, self._queue, self._log = core.lock, core.queue, core.log
        # Baked constants by content. Libraries and planned calls keep them alive.
        self._arrays = weakref.WeakValueDictionary[tuple[str, int], Block]()

    def upload(self, data: memoryview) -> Lease:
        with self._lock:
            lease = self._core.take(len(data))
            self._queue.write(lease.block, data)
        return lease

    def array(self, bundle: Bundle, checksum: str, size: int) -> Block:
        """Return the block of a baked constant, which is uploaded only once."""
        with self._lock:
            if (block := self._arrays.get((checksum, size))) is None:
                with bundle._array(checksum, size) as data:
                    room, usage = round_up(size, 4), STORAGE | COPY_SRC | COPY_DST
                    block = Block(self._core.pool.create_buffer(room, usage), room)
                    self._queue.write(block, data)
                self._arrays[checksum, size] = block
            return block

    def write(self, lease: Lease, data: memoryview) -> None:
        with self._lock:
            block = self._core.usable(lease, "the tensor", None)
            block.require("COPY_DST", "written")
            if isinstance(lease, PartLease) and not lease.block.fills_words:
                self._calls.put_back(self.upload(data), lease)
            else:
                self._queue.write(block, data)
            if block.exposed:
                self._queue.flush()

    def read(self, *wanted: _Wanted) -> None:
        """Copy out what blocks hold now. Other threads go on while this waits."""
        held = []
        with self._lock:
            for lease, into in wanted:
                self._core.usable(lease, "the tensor", None).require("COPY_SRC", "read")
                if len(into) > READ_CHUNK:
                    # Another thread could write to the tensor between two chunks.
                    lease = self._calls.copy(lease, None, len(into))
                held.append((lease, into))
        for ranges in _in_chunks(held, watch := self._log.watch()):
            with self._lock:
                started = self._queue.start_read(ranges)
                self._queue.encode_ahead()
            self._queue.finish_read(started)
        self._log.report(watch)

    def start_reading(self, lease: Lease, into: memoryview) -> tuple[list[Read], Watch]:
        """Begin to copy out what a block holds now, for `advance` to finish."""
        with self._lock:
            self._core.usable(lease, "the tensor", None).require("COPY_SRC", "read")
            chunks = _in_chunks([(lease, into)], watch := self._log.watch())
            reads = list(map(self._queue.start_read, chunks))
            self._queue.encode_ahead()
            return reads, watch

    def advance(self, pending: list[Read]) -> bool:
        """Finish and remove the reads whose data has come. Say if that is all."""
        self._core.enter()
        with self._lock:
            while pending and self._queue.finish_read(pending[0], waits=False):
                del pending[0]
            return not pending

    def flush(self) -> None:
        self._core.enter()
        with self._lock:
            self._core.pool.collect()
            self._queue.flush()

    def wait(self) -> None:
        self._log.report(self.settle())

    def settle(self) -> Watch:
        """Wait for all work so far, and return what the log has to say of it."""
        self._core.enter()
        with self._lock:
            self._core.pool.collect()
            watch = self._log.watch()
            started = self._queue.start_read(watch.ranges) if watch.ranges else None
            self._queue.flush()
            self._queue.encode_ahead()
        if started:
            self._queue.finish_read(started)
        else:
            self._queue.wait()
        return watch

    def wrap(self, block: Block) -> Lease:
        """Lease the host's own buffer or texture."""
        pool = self._core.pool
        with self._lock:
            pool.collect()
            self._core.backend.probe(block.buffer, "the texture")
            pool.expose(block)
        return Lease(pool, block)

    def hand_out(self, lease: Lease, nbytes: int) -> Any:
        if isinstance(lease, PartLease):
            nbytes, lease = lease.whole_bytes, lease.whole
        with self._lock:
            what = "the texture" if lease.block.texture else "the tensor"
            block, used = self._core.usable(lease, what, None), round_up(nbytes, 4)
            if not block.exposed:
                # Past the tensor's end lies whatever the buffer held before.
                if not block.texture and (rest := block.buffer.size - used) > 0:
                    self._queue.add([Clear((Block(block.buffer, rest, used),), rest)])
                self._core.pool.expose(block)
            self._queue.flush()
        return block.buffer


def _in_chunks(wanted: list[_Wanted], watch: Watch) -> list[list[ReadRange]]:
    """Return the ranges of each submit of a read. The last has the log's head too."""
    chunks: list[list[ReadRange]] = [[]]
    room = READ_CHUNK
    for lease, into in wanted:
        for at in range(0, len(into), READ_CHUNK):
            block, piece = lease.block, into[at : at + READ_CHUNK]
            if (room := room - len(piece)) < 0:
                chunks.append([])
                room = READ_CHUNK - len(piece)
            chunks[-1].append((Block(block.buffer, 0, block.offset + at), piece))
    chunks[-1] += watch.ranges
    return chunks if chunks[0] else []
