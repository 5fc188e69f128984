"""Who owns buffers and textures, and the pool that reuses them.

A lease is the right to use a block. Tensors hold leases. When the last holder drops a
lease, its block goes back to the pool.

Of the free blocks of a size, the pool hands out the one that it made first. The order
in which they came back does not count, so a loop meets the same blocks on every pass,
and with them the bind groups that it made on the first. Failing that size it hands out
a block of up to twice as much, or else makes one and drops one of at least half. So
tensors that keep growing leave no trail of free blocks.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from .._cache import BoundWork, Cache
from .._ops import Size
from .._spec.textures import TextureType, allows
from . import flags
from .backend import Backend
from .blocks import Block, Part
from .commands import FILLER_BYTES
from .failures import device_error
from .queue import Queue

# No device needs a coarser alignment for a binding's offset.
ALIGNMENT = 256
# Among the blocks that a cache's entry uses, this stands for all of the scratch.
SCRATCH = Block("scratch", 0)
_MAX_FREE_BLOCKS = 1024
# A dropped buffer lives on until the work that uses it is done.
_MAX_DROPPED_BYTES = 256 << 20
# A smaller block costs less to keep than to drop.
_WORTH_DROPPING = 4 << 10
# Scratch that is outgrown doubles, by up to this much.
_SCRATCH_ROOM = 2 << 20
# A block's rank is its size times this, plus the number of blocks made before it.
_RANKS_A_SIZE = 1 << 40
_SMALL_RANKS = (ALIGNMENT + 1) * _RANKS_A_SIZE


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


def _size_class(size: int) -> int:
    """Round bytes up by at most a sixteenth, so that near sizes share buffers."""
    step = ALIGNMENT if size < 32 * ALIGNMENT else 1 << size.bit_length() - 5
    return size + -size % step or step


def _with_room(size: int) -> int:
    """Return a size class with room to grow, by an eighth."""
    return _size_class(size + size // 8)


class Pool:
    """Hands out blocks, and keeps a bounded number of free ones. Not thread-safe.

    It has `bound` forget a block that is dropped, so that nothing keeps it alive.
    """

    def __init__(
        self, backend: Backend, queue: Queue, capacity: int, bound: BoundWork
    ) -> None:
        self._backend, self._queue, self._capacity = backend, queue, capacity
        self._largest = backend.facts.limits["max-buffer-size"] // 4 * 4
        self._largest_binding = backend.facts.largest_tensor
        self._bound = weakref.ref(bound)
        self.mark = object()  # Unlike the pool itself, it makes no cycle with a block.
        # Blocks by name, which no lease holds, and which never come back to be reused.
        self.scratch: dict[Hashable, Block] = {}
        self.outgrown = 0  # How many of those have been replaced.
        # The free blocks by rank, as they came back; and those ranks in order, for
        # buffers and for each type of texture.
        self._free: dict[int, Block] = {}
        self._ranks: dict[TextureType | None, list[int]] = {}
        # A leased block must be reachable from here too. Otherwise collecting a cycle
        # that holds its tensor would release the buffer, and then return the block.
        self._owned: set[Block] = set()
        self._serials = itertools.count()
        self._free_bytes = self._dropped_bytes = 0
        self._stand_ins: Cache[tuple[int, int], Any] = Cache(64)
        self._fillers: dict[bytes, Block] = {}
        self.returned: deque[Block] = deque()
        self.exposures = 0

    def take(self, size: Size) -> Lease:
        """Lease a block of at least this size, with whatever it last held."""
        texture, nbytes = (None, size) if isinstance(size, int) else (size, size.nbytes)
        ranks, least = self._ranks.get(texture, ()), nbytes * _RANKS_A_SIZE
        at, most = bisect.bisect_left(ranks, least), 2 * least + _SMALL_RANKS
        best = ranks[at] if at < len(ranks) and ranks[at] < most else most
        if returned := self.returned:
            # In a chain of calls, the one block that has come back is the one to take.
            block = returned[0]
            is_alone = len(returned) == 1 and block.reusable
            if is_alone and block.texture == texture and least <= block.rank < best:
                return Lease(self, returned.popleft())
            self.collect()
            return self.take(size)
        if best < most:
            return Lease(self, self._remove(best))
        if texture:
            block = Block(self._create_texture(texture), texture)
        else:
            nbytes = _size_class(nbytes)
            if nbytes > _WORTH_DROPPING and at and ranks[at - 1] >= least // 2:
                self._drop(smaller := self._remove(ranks[at - 1]))
                # So close a size is one that grows, as a decoder's cache does.
                if nbytes <= _with_room(smaller.size):
                    nbytes = _with_room(nbytes)
            buffer = self.create_buffer(min(nbytes, self._largest), flags.TENSOR)
            block = Block(buffer, nbytes)
            block.keeper = self.mark
            block.range = buffer, 0, min(nbytes, self._largest_binding)
        block.rank = block.size * _RANKS_A_SIZE + next(self._serials)
        self._owned.add(block)
        return Lease(self, block)

    def stand_in(self, which: int, size: int) -> Any:
        """Return a buffer to bind in place of an absent or empty tensor."""
        return self._stand_ins.get((which, size)) or self._stand_ins.put(
            (which, size), self.create_buffer(size, flags.STORAGE)
        )

    def filler(self, pattern: bytes = b"") -> Block:
        """Return the memory that fills a texture with a pattern, or with zeros."""
        if pattern not in self._fillers:
            buffer = self.create_buffer(FILLER_BYTES, flags.COPY_SRC | flags.COPY_DST)
            block = Block(buffer, FILLER_BYTES)
            if pattern:
                self._queue.write(block, pattern * (FILLER_BYTES // len(pattern)))
            self._fillers[pattern] = block
        return self._fillers[pattern]

    def create_buffer(self, size: int, usage: int) -> Any:
        return self._allocate(size, lambda: self._backend.create_buffer(size, usage))

    def _create_texture(self, type: TextureType) -> Any:
        backend, usage = self._backend, sum(flags.TEXTURE_USAGES.values())
        if not allows(backend.facts.features, type.format, "write"):
            usage -= flags.TEXTURE_USAGES["STORAGE_BINDING"]
        fields = {**type._asdict(), "usage": usage}
        make = functools.partial(backend.device.create_texture, **fields)
        return self._allocate(type.nbytes, lambda: backend.attempt("OutOfMemory", make))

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
                ranks = self._ranks.setdefault(block.texture, [])
                # The call comes last, so that Ctrl-C cannot land between these.
                self._free[block.rank] = block
                self._free_bytes += block.size
                bisect.insort(ranks, block.rank)
            else:
                self._drop(block)
        keep = self._capacity if keep is None else keep
        while self._free_bytes > keep or len(self._free) > _MAX_FREE_BLOCKS:
            self._drop(self._remove(next(iter(self._free))))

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
            if block.size >= size if is_buffer else block.texture == size:  # type: ignore[operator]
                return block
            self.outgrown += 1
            self._drop(self.scratch.pop(name), SCRATCH)
            # What has grown once will again, and its users are then bound anew.
            if isinstance(size, int):
                size = max(_with_room(size), size + min(size, _SCRATCH_ROOM))
        lease = self.take(size)
        block, lease.block = lease.block, Block(None, 0)
        return self.scratch.setdefault(name, block)

    def drop_scratch(self, keep: int = -1) -> None:
        while self.scratch and sum(b.size for b in self.scratch.values()) > keep:
            self._drop(self.scratch.popitem()[1], SCRATCH)

    def _drop(self, block: Block, *also: Block) -> None:
        if block in self._owned:
            self._dropped_bytes += block.size
            self._owned.remove(block)
        if bound := self._bound():
            for used in (block, *also):
                bound.forget(used.buffer)

    def _remove(self, rank: int) -> Block:
        block = self._free[rank]
        ranks = self._ranks[block.texture]
        del ranks[bisect.bisect_left(ranks, rank)], self._free[rank]
        self._free_bytes -= block.size
        if not ranks:
            del self._ranks[block.texture]
        return block

    def expose(self, block: Block) -> None:
        block.exposed, block.reusable, block.keeper = True, False, None
        self.exposures += 1

    def close(self) -> None:
        self.release()
        self.returned = deque(maxlen=0)
        self._owned.clear()
        self._stand_ins.clear()
        self._fillers.clear()
