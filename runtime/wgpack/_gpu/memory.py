"""Buffers: who owns them, and the pool that reuses them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .._spec.fold import round_up
from .adapter import device_error, is_dawn
from .commands import Transfer

# WebGPU's buffer usage flags.
MAP_READ, COPY_SRC, COPY_DST, VERTEX, INDEX = 1, 4, 8, 32, 16
UNIFORM, STORAGE, INDIRECT, QUERY_RESOLVE = 64, 128, 256, 512
COMPUTE_STAGE = 4
_TENSOR_USAGE = STORAGE | COPY_SRC | COPY_DST | VERTEX | INDEX | UNIFORM | INDIRECT

_MAX_FREE_BLOCKS = 1024
# A dropped buffer lives on until the work that uses it is done.
_MAX_DROPPED_BYTES = 256 << 20


class Block:
    """A place in a buffer. Until its capture ends, a new tensor's has no buffer."""

    __slots__ = ("buffer", "exposed", "offset", "pool", "reusable", "size")

    def __init__(self, pool: Pool, buffer: Any, size: int, offset: int = 0) -> None:
        self.pool, self.buffer, self.size, self.offset = pool, buffer, size, offset
        # The host has the buffer too, so it may map or destroy it at any time.
        self.exposed = False
        # False once the host has the buffer, or commands that use it.
        self.reusable = True

    @property
    def root(self) -> object:
        """What two blocks have in common if they share a buffer."""
        return self if self.buffer is None else self.buffer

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

    def clear(self, nbytes: int) -> Transfer:
        self.require(COPY_DST, "zeroed")
        return Transfer(None, 0, self.buffer, self.offset, round_up(nbytes, 4))

    def copy_to(self, target: Block, nbytes: int) -> Transfer:
        size = round_up(nbytes, 4)
        return Transfer(self.buffer, self.offset, target.buffer, target.offset, size)


class Lease:
    """The right to use a block, which goes back to the pool when the lease dies."""

    __slots__ = ("__weakref__", "block")

    def __init__(self, block: Block) -> None:
        self.block = block

    def __del__(self) -> None:
        # This may run on any thread and inside any lock, so it only leaves a note.
        block = getattr(self, "block", None)  # Ctrl-C may have stopped __init__
        if block is not None and block.buffer is not None:
            block.pool.returned.append(block)


def size_class(nbytes: int) -> int:
    """Round up by at most a sixteenth, so that near sizes share buffers."""
    return round_up(max(nbytes, 1), max(256, 1 << max(nbytes.bit_length() - 5, 0)))


class Pool:
    """Hands out blocks, and keeps a bounded number of free ones. Not thread-safe."""

    def __init__(
        self,
        device: Any,
        capacity: int,
        forget: Callable[[set[Block]], None],
        drain: Callable[[], None],
    ) -> None:
        self._device, self._capacity = device, capacity
        self._forget, self._drain = forget, drain
        self._largest = int(device.limits["max-buffer-size"]) // 4 * 4
        self._by_size: dict[int, dict[Block, None]] = {}
        self._by_age: dict[Block, None] = {}
        # A leased block must be reachable from here too. Otherwise collecting a cycle
        # that holds its tensor would release the buffer, and then return the block.
        self._owned: set[Block] = set()
        self._free_bytes = self._dropped_bytes = 0
        self._probe_layout: Any = None
        self.returned: deque[Block] = deque()
        self.exposures = 0

    def take(self, size: int) -> Block:
        """Return a block of a `size_class`, with whatever it last held."""
        if self.returned:
            self.collect()
        free = self._by_size.get(size)
        if not free:
            buffer = self.create_buffer(min(size, self._largest), _TENSOR_USAGE)
            block = Block(self, buffer, size)
            self._owned.add(block)
            return block
        block = next(reversed(free))
        self._remove(block)
        return block

    def create_buffer(self, size: int, usage: int) -> Any:
        if self._dropped_bytes > _MAX_DROPPED_BYTES:
            self._dropped_bytes = 0
            self._drain()
        try:
            return self._device.create_buffer(size=size, usage=usage)
        except Exception:
            self.collect(keep=0)
            self._drain()
        try:
            return self._device.create_buffer(size=size, usage=usage)
        except Exception as error:
            raise device_error(f"allocating {size} bytes", error) from error

    def collect(self, keep: int | None = None) -> None:
        """Take in returned blocks, and drop the oldest until `keep` bytes are left."""
        dropped = set()
        while self.returned:
            block = self.returned.popleft()
            if block.reusable:
                self._by_size.setdefault(block.size, {})[block] = None
                self._by_age[block] = None
                self._free_bytes += block.size
            else:
                dropped.add(block)
        keep = self._capacity if keep is None else keep
        while self._free_bytes > keep or len(self._by_age) > _MAX_FREE_BLOCKS:
            block = next(iter(self._by_age))
            self._remove(block)
            dropped.add(block)
        if dropped:
            self._dropped_bytes += sum(block.size for block in dropped & self._owned)
            self._owned -= dropped
            self._forget(dropped)

    def _remove(self, block: Block) -> None:
        free = self._by_size[block.size]
        del free[block], self._by_age[block]
        self._free_bytes -= block.size
        if not free:
            del self._by_size[block.size]

    def close(self) -> None:
        self.collect(keep=0)
        self.returned = deque(maxlen=0)
        self._owned.clear()

    def expose(self, block: Block) -> None:
        block.exposed, block.reusable = True, False
        self.exposures += 1

    def probe(self, buffer: Any) -> None:
        """Refuse a host's buffer that would abort the process when submitted."""
        if buffer.map_state != "unmapped":
            raise Error("a tensor's buffer is mapped: unmap it first")
        try:
            if self._probe_layout is None:
                entry = {"binding": 0, "visibility": COMPUTE_STAGE}
                self._probe_layout = self._device.create_bind_group_layout(
                    entries=[entry | {"buffer": {"type": "read-only-storage"}}]
                )
            resource = {"buffer": buffer, "offset": 0, "size": 4}
            group = self._device.create_bind_group(
                layout=self._probe_layout,
                entries=[{"binding": 0, "resource": resource}],
            )
            if is_dawn(self._device):
                self._submit_alone(group)
        except Exception as error:
            if "destroyed" in str(error).lower() and "lost" not in str(error).lower():
                raise Error("a tensor's buffer has been destroyed") from error
            raise device_error("checking a host's buffer", error) from error

    def _submit_alone(self, group: Any) -> None:
        """Dawn notices a destroyed buffer only at submit, and then drops the batch."""
        encoder = self._device.create_command_encoder()
        compute_pass = encoder.begin_compute_pass()
        compute_pass.set_bind_group(0, group)
        compute_pass.end()
        self._device.queue.submit([encoder.finish()])
