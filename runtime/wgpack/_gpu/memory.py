"""Buffers and textures: who owns them, and the pool that reuses them.

A block is a place in a buffer, and a lease is the right to use one. Tensors hold
leases. When the last holder drops a lease, its block goes back to the pool.

Of the free blocks of a size, the pool hands out the one that it made first. The order
in which they came back does not count, so a loop meets the same blocks on every pass,
and with them the bind groups that it made on the first.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .._lru import Lru
from .._spec.fold import round_up
from .._spec.textures import ANY_DEVICE, TextureType, feature_for
from . import forks
from .backend import Backend
from .commands import Command, Transfer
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
from .texels import FILLER_BYTES, Fill

# No device needs a coarser alignment for a binding's offset.
ALIGNMENT = 256
_TENSOR_USAGE = STORAGE | COPY_SRC | COPY_DST | VERTEX | INDEX | UNIFORM | INDIRECT
_PAGE_USAGE = UNIFORM | STORAGE | COPY_SRC | COPY_DST
# Small, since one call that is still in use keeps its whole page.
_PAGE_BYTES = 16 << 10
_MAX_FREE_BLOCKS = 1024
# A dropped buffer lives on until the work that uses it is done.
_MAX_DROPPED_BYTES = 256 << 20
# Smaller scratch costs less to keep than to drop.
_LARGE_SCRATCH = 1 << 20
_SENIORITY = operator.attrgetter("seniority")


class Block:
    """A place in a buffer. Until its capture ends, a new tensor's has no buffer."""

    __slots__ = ("buffer", "exposed", "kind", "offset", "reusable", "seniority", "size")
    texture: TextureType | None = None
    # Among a pool's blocks, greater for one that was made earlier.
    seniority: int

    def __init__(self, buffer: Any, size: int, offset: int = 0) -> None:
        self.buffer, self.size, self.offset = buffer, size, offset
        # What the pool keeps it under: its size, or a texture's type.
        self.kind: int | TextureType = size
        # The host has the buffer too, so it may map or destroy it at any time.
        self.exposed = False
        # False once the host has the buffer, or commands that use it.
        self.reusable = True

    @property
    def root(self) -> object:
        """What two blocks have in common if they share a buffer."""
        return self if self.buffer is None else self.buffer

    @property
    def start(self) -> tuple[object, int]:
        """What two blocks have in common if they start at the same byte."""
        return self.root, self.offset

    def overlaps(self, other: Block) -> bool:
        return (
            self.root is other.root
            and self.offset < other.offset + other.size
            and other.offset < self.offset + self.size
        )

    def require(self, usage: int, purpose: str) -> None:
        if self.buffer is not None and not self.buffer.usage & usage:
            flag = "COPY_SRC" if usage == COPY_SRC else "COPY_DST"
            raise Error(f"a wrapped buffer needs the usage {flag} to be {purpose}")

    def clear(self, nbytes: int) -> Command:
        return Transfer(None, 0, self.buffer, self.offset, round_up(nbytes, 4))


class TextureBlock(Block):
    """A whole texture, which stands where another block has its buffer."""

    texture: TextureType

    def __init__(self, texture: Any, type: TextureType, zeros: Any = None) -> None:
        super().__init__(texture, type.nbytes)
        self.kind = self.texture = type
        self._zeros = zeros

    def require_usage(self, flag: str, purpose: str, what: str) -> None:
        if self.buffer is not None and not self.buffer.usage & TEXTURE_USAGES[flag]:
            raise Error(f"{what} needs the usage {flag} to be {purpose}")

    def clear(self, nbytes: int) -> Command:
        return Fill(self.buffer, self.texture, self._zeros)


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


def size_class(nbytes: int) -> int:
    """Round up by at most a sixteenth, so that near sizes share buffers."""
    step = ALIGNMENT if nbytes < 32 * ALIGNMENT else 1 << nbytes.bit_length() - 5
    return nbytes + -nbytes % step or step


class Pool:
    """Hands out blocks, and keeps a bounded number of free ones. Not thread-safe.

    `forget` is told of the blocks that are dropped, so that no cache keeps them alive.
    """

    def __init__(
        self,
        backend: Backend,
        queue: Queue,
        capacity: int,
        forget: Callable[[set[Block]], None],
    ) -> None:
        self._backend, self._queue = backend, queue
        self._capacity, self._forget = capacity, forget
        self._largest = backend.facts.limits["max-buffer-size"] // 4 * 4
        # The free blocks: in order of seniority for each size, and as they came back.
        self._by_size: dict[int | TextureType, list[Block]] = {}
        self._by_age: dict[Block, None] = {}
        # A leased block must be reachable from here too. Otherwise collecting a cycle
        # that holds its tensor would release the buffer, and then return the block.
        self._owned: set[Block] = set()
        self._scratch: set[Block] = set()  # The large ones that were made as scratch.
        self._seniorities = itertools.count(0, -1)
        self._free_bytes = self._dropped_bytes = 0
        self._stand_ins: Lru[tuple[int, int], Any] = Lru(64)
        self._fillers: dict[bytes, Any] = {}
        self._page: Any = None
        self._page_used = 0
        self.returned: deque[Block] = deque()
        self.exposures = 0

    def take(self, size: int | TextureType, is_scratch: bool = False) -> Lease:
        """Lease a block of a `size_class`, or a texture, with whatever it last held.

        Scratch comes back at once, so it may have a larger block, and calls of all
        shapes share theirs.
        """
        if returned := self.returned:
            # In a chain of calls, the one block that has come back is the one to take.
            block, free = returned[0], self._by_size.get(size)
            if (
                len(returned) == 1
                and block.reusable
                and (block.texture or block.size) == size
                and not (free and free[-1].seniority > block.seniority)
            ):
                return Lease(self, returned.popleft())
            self.collect()
        if free := self._by_size.get(size):
            self._remove(block := free[-1])
            return Lease(self, block)
        if isinstance(size, TextureType):
            block = TextureBlock(self._create_texture(size), size, self.filler())
        elif is_scratch:
            return self._take_scratch(size)
        else:
            buffer = self.create_buffer(min(size, self._largest), _TENSOR_USAGE)
            block = Block(buffer, size)
        block.seniority = next(self._seniorities)
        self._owned.add(block)
        return Lease(self, block)

    def _take_scratch(self, size: int) -> Lease:
        if larger := [s for s in self._by_size if isinstance(s, int) and s > size]:
            return self.take(min(larger))
        # The new block can do the work of a smaller one, which need not be kept.
        if outgrown := [block for block in self._scratch if block in self._by_age]:
            block = max(outgrown, key=lambda block: (block.size, block.seniority))
            self._remove(block)
            self._drop({block})
        lease = self.take(size)
        if size >= _LARGE_SCRATCH:
            self._scratch.add(lease.block)
        return lease

    def stand_in(self, which: int, size: int) -> Any:
        """Return a buffer to bind in place of an absent or empty tensor."""
        return self._stand_ins.get((which, size)) or self._stand_ins.put(
            (which, size), self.create_buffer(size, STORAGE)
        )

    def filler(self, pattern: bytes = b"") -> Any:
        """Return the buffer that fills a texture with a pattern, or with zeros."""
        if pattern not in self._fillers:
            buffer = self.create_buffer(FILLER_BYTES, COPY_SRC | COPY_DST)
            if pattern:
                self._queue.write(buffer, 0, pattern * (FILLER_BYTES // len(pattern)))
            self._fillers[pattern] = buffer
        return self._fillers[pattern]

    def store(self, data: bytes) -> tuple[Any, int]:
        """Upload uniforms, a multiple of `ALIGNMENT` long. Return a buffer and offset.

        Calls share pages, since a buffer and an upload for each would cost more than
        all else in a new call. A page is freed when nothing refers to it.
        """
        page, offset = self._page, self._page_used
        # A page that is larger than the rest is full from the start.
        if page is None or offset + len(data) > _PAGE_BYTES:
            size = max(len(data), _PAGE_BYTES)
            page, offset = self.create_buffer(size, _PAGE_USAGE), 0
        self._page, self._page_used = page, offset + len(data)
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
            self.collect(keep=0)
            self._queue.drain()
        try:
            return create()
        except Exception as error:
            raise device_error(f"allocating {size} bytes", error) from error

    def collect(self, keep: int | None = None) -> None:
        """Take in returned blocks, and drop the oldest until `keep` bytes are left."""
        dropped = set()
        while self.returned:
            block = self.returned.popleft()
            if block.reusable:
                free = self._by_size.setdefault(block.kind, [])
                # The call comes last, so that Ctrl-C cannot land between these.
                self._by_age[block] = None
                self._free_bytes += block.size
                bisect.insort(free, block, key=_SENIORITY)
            else:
                dropped.add(block)
        keep = self._capacity if keep is None else keep
        while self._free_bytes > keep or len(self._by_age) > _MAX_FREE_BLOCKS:
            block = next(iter(self._by_age))
            self._remove(block)
            dropped.add(block)
        if dropped:
            self._drop(dropped)

    def _drop(self, blocks: set[Block]) -> None:
        self._dropped_bytes += sum(block.size for block in blocks & self._owned)
        self._owned -= blocks
        self._scratch -= blocks
        self._forget(blocks)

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
        self.collect(keep=0)
        self.returned = deque(maxlen=0)
        self._owned.clear()
        self._scratch.clear()
        self._stand_ins.clear()
        self._fillers.clear()
        self._page = None
