"""Memory as the host sees it: uploads, reads, and what is wrapped or handed out."""

import contextlib
from collections.abc import Hashable
from typing import Any

from ..._gpu.backend import PendingRead
from ..._gpu.commands import Transfer
from ..._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from ..._gpu.memory import Block, Lease, TextureBlock, size_class
from ..._gpu.queue import TRANSFER_CHUNK, ReadRange
from ..._spec.fold import round_up
from ..._spec.textures import TextureType
from ..log import Watch
from ..parts import PartLease
from ..staging import ByteCopy, put_back
from .calls import CallIssuing
from .logging import Logging


class HostAccess(CallIssuing, Logging):
    def upload(self, data: memoryview) -> Lease:
        with self._lock:
            lease = self._take(size_class(len(data)))
            self._queue.write(lease.block.buffer, 0, data)
        return lease

    def fill(self, pattern: bytes, nbytes: int) -> Lease:
        """Return new memory that repeats `pattern`, which is whole words."""
        copy = ByteCopy(len(pattern), 0, None, 0, nbytes)
        return self.copy_bytes(copy, [self.upload(memoryview(pattern))])[0]

    def array(
        self, key: Hashable, source: contextlib.AbstractContextManager[memoryview]
    ) -> Any:
        """Return a buffer that is never written to again, and is made only once."""
        with self._lock:
            if (buffer := self._arrays.get(key)) is None:
                with source as data:
                    size = round_up(len(data), 4)
                    buffer = self._pool.create_buffer(
                        size, STORAGE | COPY_SRC | COPY_DST
                    )
                    self._queue.write(buffer, 0, data)
                self._arrays[key] = buffer
            return buffer

    def write(self, lease: Lease, data: memoryview) -> None:
        with self._lock:
            block = self._usable(lease, "the tensor", None)
            block.require(COPY_DST, "written")
            if isinstance(lease, PartLease) and not lease.block.fills_words:
                put_back(self, self.upload(data), lease)
            else:
                self._queue.write(block.buffer, block.offset, data)
            if block.exposed:
                self._queue.flush()

    def read(self, lease: Lease, into: memoryview) -> None:
        """Copy out what a block holds now. Other threads go on while this waits."""
        with self._lock:
            self._usable(lease, "the tensor", None).require(COPY_SRC, "read")
            if len(into) > TRANSFER_CHUNK:
                # Another thread could write to the tensor between two chunks.
                lease = self.copy(lease, None, len(into))
        watch = self._log.watch()
        for ranges in _in_chunks(lease.block, into, watch):
            with self._lock:
                started = self._queue.start_read(ranges)
            self._queue.finish_read(*started)
        self.report_log(watch)

    def start_reading(
        self, lease: Lease, into: memoryview
    ) -> tuple[list[PendingRead], Watch]:
        """Begin to copy out what a block holds now, for `advance` to finish."""
        with self._lock:
            block = self._usable(lease, "the tensor", None)
            block.require(COPY_SRC, "read")
            watch = self._log.watch()
            chunks = _in_chunks(block, into, watch)
            return list(map(self._queue.start_pending_read, chunks)), watch

    def advance(self, pending: list[PendingRead]) -> bool:
        """Finish and remove the reads whose data has come. Say if that is all."""
        self.enter()
        with self._lock:
            while pending and self._queue.attempt_read(pending[0]):
                self._queue.recycle(pending.pop(0))
            return not pending

    def wrap(self, buffer: Any, offset: int, nbytes: int) -> Lease:
        return self._adopt(Block(buffer, nbytes, offset))

    def wrap_texture(self, texture: Any, type: TextureType) -> Lease:
        return self._adopt(TextureBlock(texture, type))

    def _adopt(self, block: Block) -> Lease:
        with self._lock:
            self._pool.collect()
            self._backend.probe(block.buffer, "the texture")
            self._pool.expose(block)
        return Lease(self._pool, block)

    def hand_out(self, lease: Lease, nbytes: int) -> Any:
        if isinstance(lease, PartLease):
            nbytes, lease = lease.whole_bytes, lease.whole
        with self._lock:
            what = "the texture" if lease.block.texture else "the tensor"
            block, used = self._usable(lease, what, None), round_up(nbytes, 4)
            if not block.exposed:
                # Past the tensor's end lies whatever the buffer held before.
                if not block.texture and (rest := block.buffer.size - used) > 0:
                    self._queue.add([Transfer(None, 0, block.buffer, used, rest)])
                self._pool.expose(block)
            self._queue.flush()
        return block.buffer


def _in_chunks(block: Block, into: memoryview, watch: Watch) -> list[list[ReadRange]]:
    """Return the ranges of each submit of a read. The last has the log's head too."""
    chunks = [
        [(block.buffer, block.offset + start, into[start : start + TRANSFER_CHUNK])]
        for start in range(0, len(into), TRANSFER_CHUNK)
    ]
    last = [*(chunks.pop() if chunks else ()), *watch.ranges]
    return [*chunks, last] if last else chunks
