"""Scratch: the memory of a call's temporary tensors."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._gpu.blocks import Block
from .._gpu.memory import Lease, Pool, size_class
from .._ops import Size
from .._select.plan import Recording, Space


class Buffers:
    """Blocks by name, which only grow.

    Calls run one after another, so all of them can share these. A call of a new shape
    then meets the same blocks, and with them its bind groups.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def take(self, name: Hashable, size: Size) -> Block:
        if block := self._pool.scratch.get(name):
            if block.kind == size:
                return block
            if isinstance(size, int) and not block.texture:
                if block.size > size:
                    return block
                # What has grown once will again, and its users are then bound anew.
                size += size // 8
        return self._pool.grow_scratch(name, size_class(size))

    def constants(self, blocks: Sequence[Any]) -> Sequence[Any]:
        return blocks


class Leases:
    """A new block every time, which is kept as long as `leases` is."""

    def __init__(self, take: Callable[[Size], Lease]) -> None:
        self._take = take
        self.leases: list[Lease] = []

    def take(self, name: Hashable, size: Size) -> Block:
        self.leases.append(self._take(size_class(size)))
        return self.leases[-1].block

    def constants(self, blocks: Sequence[Any]) -> Sequence[Any]:
        return blocks


class Slots:
    """Slots of a recording, for work that has no memory yet."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._slots: dict[Hashable, int] = {}

    def take(self, name: Hashable, size: Size) -> int:
        key, sizes = (name, isinstance(size, int) or size), self._recording.sizes
        if key not in self._slots:
            self._slots[key] = self._recording.add(size)
        slot = self._slots[key]
        sizes[slot] = max(sizes[slot], size)
        return slot

    def constants(self, blocks: Sequence[Any]) -> Sequence[int]:
        for block in blocks:
            if block not in self._slots:
                self._slots[block] = self._recording.add(0, Space(array=block))
        return [self._slots[block] for block in blocks]
