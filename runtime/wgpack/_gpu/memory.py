"""Who owns buffers and textures, and the pool that reuses them.

A lease is the right to use a block. Tensors hold leases. When the last holder drops a
lease, its block goes back to the pool.

Of the free blocks of a size, the pool hands out the one that it made first. The order
in which they came back does not count, so a loop meets the same blocks on every pass,
and with them the bind groups that it made on the first. Failing that size it hands out
a block of up to twice as much, or else makes one and drops one of at least half. So
tensors that keep growing, as a decoder's cache does, leave no trail of free blocks.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from .._lru import Lru
from .._ops import Size
from .._spec.fold import round_up
from .._spec.textures import ANY_DEVICE, TextureType, feature_for
from . import forks
from .backend import Backend
from .blocks import Block, Part, TextureBlock
from .failures import device_error
from .flags import (
    COPY_DST,
    COPY_SRC,
    INDEX,
    INDIRECT,
    STORAGE,
    TEXTURE_USAGES,
    UNIFORM,
    VERTEX,
)
from .queue import Queue
from .texels import FILLER_BYTES

# No device needs a coarser alignment for a binding's offset.
ALIGNMENT = 256
_TENSOR_USAGE = STORAGE | COPY_SRC | COPY_DST | VERTEX | INDEX | UNIFORM | INDIRECT
_PAGE_USAGE = UNIFORM | STORAGE | COPY_SRC | COPY_DST
# A new page needs new bind groups, so it has room for many calls like its first. Yet
# one call that is still in use keeps its whole page.
_PAGE_CALLS, _LEAST_PAGE, _MOST_PAGE = 256, 128 << 10, 4 << 20
_MAX_FREE_BLOCKS = 1024
# A dropped buffer lives on until the work that uses it is done.
_MAX_DROPPED_BYTES = 256 << 20
# A smaller block costs less to keep than to drop.
_WORTH_DROPPING = 4 << 10
_SENIORITY = operator.attrgetter("seniority")


class Lease:
    """The right to use a block, which goes back to the pool when the lease dies."""

    __slots__ = ("__weakref__", "block", "pool")

    def __init__(self, pool: Pool, block: Block) -> None:
        self.pool, self.block = pool, block

    def __del__(self) -> None:
        # This may run on any thread and inside any lock, so it only leaves a note.
        block = getattr(self, "block", None)  # Ctrl-C may have stopped __init__
        if block is not None and block.buffer is not None:
            self.pool.returned.append(block)


class PartLease(Lease):
    """The right to `nbytes` from byte `start` of a tensor, as `t[i]` holds."""

    __slots__ = ("nbytes", "start", "whole", "whole_bytes")

    def __init__(self, of: Lease, of_bytes: int, start: int, nbytes: int) -> None:
        if isinstance(of, PartLease):
            of_bytes, start, of = of.whole_bytes, of.start + start, of.whole
        self.pool = of.pool
        self.whole: Lease = of
        self.whole_bytes: int = of_bytes
        # At 0, an empty part can be bound, and overlaps nothing.
        self.start: int = start if nbytes else 0
        self.nbytes = nbytes

    @property
    def block(self) -> Part:  # type: ignore[override]
        # Not kept, since the end of a capture gives its tensors other blocks.
        is_last = self.start + self.nbytes == self.whole_bytes
        return Part(self.whole.block, self.start, self.nbytes, is_last)

    def __del__(self) -> None:
        """Nothing goes back to the pool until the whole tensor's lease dies."""


def size_class(size: Size) -> Size:
    """Round bytes up by at most a sixteenth, so that near sizes share buffers."""
    if isinstance(size, TextureType):
        return size
    step = ALIGNMENT if size < 32 * ALIGNMENT else 1 << size.bit_length() - 5
    return size + -size % step or step


class Pool:
    """Hands out blocks, and keeps a bounded number of free ones. Not thread-safe.

    Each of `caches` must `forget` a block that is dropped, so that none keeps it alive.
    """

    def __init__(self, backend: Backend, queue: Queue, capacity: int) -> None:
        self._backend, self._queue, self._capacity = backend, queue, capacity
        self._largest = backend.facts.limits["max-buffer-size"] // 4 * 4
        self.caches: list[weakref.ref[Any]] = []
        # Blocks by name, which no lease holds, and which never come back to be reused.
        self.scratch: dict[Hashable, Block] = {}
        # Those that were replaced, to which a loop's earlier turns may still be bound.
        self.outgrown = weakref.WeakSet[Block]()
        # The free blocks: in order of seniority for each size, and as they came back.
        self._by_size: dict[Size, list[Block]] = {}
        self._by_age: dict[Block, None] = {}
        self._sizes: list[int] = []  # Each that a buffer has had, in order.
        # A leased block must be reachable from here too. Otherwise collecting a cycle
        # that holds its tensor would release the buffer, and then return the block.
        self._owned: set[Block] = set()
        self._seniorities = itertools.count(0, -1)
        self._free_bytes = self._dropped_bytes = 0
        self._stand_ins: Lru[tuple[int, int], Any] = Lru(64)
        self._fillers: dict[bytes, Block] = {}
        self._page: Any = None
        self._page_used = self._page_size = 0
        self.returned: deque[Block] = deque()
        self.exposures = 0

    def take(self, size: Size) -> Lease:
        """Lease a block for a `size_class`, with whatever it last held."""
        if returned := self.returned:
            # In a chain of calls, the one block that has come back is the one to take.
            block, free = returned[0], self._by_size.get(size)
            if (
                len(returned) == 1
                and block.reusable
                and block.kind == size
                and not (free and free[-1].seniority > block.seniority)
            ):
                return Lease(self, returned.popleft())
            self.collect()
        if free := self._by_size.get(size) or self._free_near(size, larger=True):
            self._remove(block := free[-1])
            return Lease(self, block)
        if isinstance(size, TextureType):
            block = TextureBlock(self._create_texture(size), size)
        else:
            if size > _WORTH_DROPPING and (free := self._free_near(size, larger=False)):
                self._remove(block := free[0])
                self._drop(block)
            if size not in self._sizes:
                bisect.insort(self._sizes, size)
            buffer = self.create_buffer(min(size, self._largest), _TENSOR_USAGE)
            block = Block(buffer, size)
        block.seniority = next(self._seniorities)
        self._owned.add(block)
        return Lease(self, block)

    def _free_near(self, size: Size, *, larger: bool) -> list[Block] | None:
        """Return the free blocks of the nearest size within a factor of two."""
        if isinstance(size, TextureType):
            return None
        low, high = (size, 2 * size) if larger else (size // 2, size)
        start = bisect.bisect_left(self._sizes, low)
        near = self._sizes[start : bisect.bisect(self._sizes, high)]
        return next(filter(None, map(self._by_size.get, near[:: 2 * larger - 1])), None)

    def stand_in(self, which: int, size: int) -> Any:
        """Return a buffer to bind in place of an absent or empty tensor."""
        return self._stand_ins.get((which, size)) or self._stand_ins.put(
            (which, size), self.create_buffer(size, STORAGE)
        )

    def filler(self, pattern: bytes = b"") -> Block:
        """Return the memory that fills a texture with a pattern, or with zeros."""
        if pattern not in self._fillers:
            buffer = self.create_buffer(FILLER_BYTES, COPY_SRC | COPY_DST)
            block = Block(buffer, FILLER_BYTES)
            if pattern:
                self._queue.write(block, pattern * (FILLER_BYTES // len(pattern)))
            self._fillers[pattern] = block
        return self._fillers[pattern]

    def store(self, data: bytes) -> tuple[Any, int]:
        """Upload uniforms of an aligned length, and return their buffer and offset.

        Calls share pages, which are only added to, so nothing that queued work reads is
        written over. A page is freed when nothing refers to it.
        """
        page, offset, size = self._page, self._page_used, self._page_size
        if offset + len(data) > size:
            size = max(_LEAST_PAGE, min(_PAGE_CALLS * len(data), _MOST_PAGE), len(data))
            size = round_up(size, ALIGNMENT)
            page, offset = self.create_buffer(size, _PAGE_USAGE), 0
        self._page, self._page_used, self._page_size = page, offset + len(data), size
        self._queue.write_unordered(page, offset, data)
        return page, offset

    def create_buffer(self, size: int, usage: int) -> Any:
        buffer = self._allocate(size, lambda: self._backend.create_buffer(size, usage))
        forks.holders.add(buffer)
        return buffer

    def _create_texture(self, type: TextureType) -> Any:
        backend, usage = self._backend, sum(TEXTURE_USAGES.values())
        if feature_for(type.format, "write") not in {
            ANY_DEVICE,
            *backend.facts.features,
        }:
            usage -= TEXTURE_USAGES["STORAGE_BINDING"]
        create = functools.partial(
            backend.device.create_texture, **type._asdict(), usage=usage
        )
        return self._allocate(
            type.nbytes, lambda: backend.attempt("OutOfMemory", create)
        )

    def _allocate(self, size: int, create: Callable[[], Any]) -> Any:
        if self._dropped_bytes > _MAX_DROPPED_BYTES:
            self._dropped_bytes = 0
            self._queue.drain()
        try:
            return create()
        except Exception:
            self.release()
            self._queue.drain()
        try:
            return create()
        except Exception as error:
            raise device_error(f"allocating {size} bytes", error) from error

    def collect(self, keep: int | None = None) -> None:
        """Take in returned blocks, and drop the oldest until `keep` bytes are left."""
        while self.returned:
            block = self.returned.popleft()
            if block.reusable:
                free = self._by_size.setdefault(block.kind, [])
                # The call comes last, so that Ctrl-C cannot land between these.
                self._by_age[block] = None
                self._free_bytes += block.size
                bisect.insort(free, block, key=_SENIORITY)
            else:
                self._drop(block)
        keep = self._capacity if keep is None else keep
        while self._free_bytes > keep or len(self._by_age) > _MAX_FREE_BLOCKS:
            self._remove(block := next(iter(self._by_age)))
            self._drop(block)

    def release(self) -> None:
        """Drop all that no tensor or capture holds."""
        self.drop_scratch()
        self.collect(keep=0)

    def take_scratch(self, name: Hashable, size: Size) -> Block:
        """Return the block of this name, after replacing it if it does not do.

        Calls run one after another, so all of them can share these. A call of a new
        shape then meets the same blocks, and with them its bind groups.
        """
        if block := self.scratch.get(name):
            is_buffer = isinstance(size, int) and not block.texture
            if block.kind == size or (is_buffer and block.kind > size):  # type: ignore[operator]
                return block
            self._drop(self.scratch.pop(name))
            self.outgrown.add(block)
            # What has grown once will again, and its users are then bound anew.
            size = size + size // 8 if isinstance(size, int) else size
        lease = self.take(size_class(size))
        block, lease.block = lease.block, Block(None, 0)
        return self.scratch.setdefault(name, block)

    def drop_outgrown(self) -> None:
        while self.outgrown:
            self._drop(self.outgrown.pop())

    def drop_scratch(self, keep: int = -1) -> None:
        while self.scratch and sum(b.size for b in self.scratch.values()) > keep:
            self._drop(self.scratch.popitem()[1])

    def _drop(self, block: Block) -> None:
        if block in self._owned:
            self._dropped_bytes += block.size
            self._owned.remove(block)
        for reference in self.caches:
            if (cache := reference()) is not None:
                cache.forget(block)

    def _remove(self, block: Block) -> None:
        free = self._by_size[block.kind]
        del free[-1 if free[-1] is block else free.index(block)], self._by_age[block]
        self._free_bytes -= block.size
        if not free:
            del self._by_size[block.kind]

    def expose(self, block: Block) -> None:
        block.exposed, block.reusable = True, False
        self.exposures += 1

    def close(self) -> None:
        self.release()
        self.returned = deque(maxlen=0)
        self._owned.clear()
        self._stand_ins.clear()
        self._fillers.clear()
        self._page, self._page_size = None, 0
