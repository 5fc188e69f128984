"""Recording a capture, and giving its tensors buffers once their lives are known."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._gpu.commands import Command, Compute
from .._gpu.memory import Block, Lease, size_class
from .bind import Binder
from .prepared import Prepared

if TYPE_CHECKING:
    from .._api.scalar import Scalar
    from .engine import Engine

# An intermediate that must start as zeros costs a clear on each replay if it shares
# a buffer. Below this size a buffer of its own is cheaper.
_SHARE_CLEARED_FROM = 64 << 10


@dataclass
class Adjustable:
    """A recorded call that uses scalars, and how to plan it for their new values."""

    scalars: list[Scalar]
    prepare: Callable[[], Prepared]
    prepared: Prepared
    versions: list[int]
    dispatches: list[Compute] = field(default_factory=list)


@dataclass
class _New:
    """A tensor made while recording."""

    lease: weakref.ref[Lease]
    nbytes: int
    start: str
    last_use: int = -1


@dataclass
class _Op:
    """A call, a copy from the first block to the second, or a clear of one block."""

    blocks: list[Block]
    prepared: Prepared | None = None
    adjustable: Adjustable | None = None
    nbytes: int = 0


class Recording:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._new: dict[Block, _New] = {}
        self._ops: list[_Op] = []
        # Holding these keeps the pool from giving their blocks to anyone else.
        self.leases: dict[Block, Lease] = {}
        self.adjustables: list[Adjustable] = []

    def owns(self, block: Block) -> bool:
        return block in self._new

    def allocate(self, nbytes: int, start: str) -> Lease:
        lease = self._declare(nbytes, start)
        if start == "zeroed":
            self._add(_Op([lease.block], nbytes=nbytes), [lease])
        return lease

    def copy(self, source: Lease, target: Lease, nbytes: int) -> None:
        self._add(_Op([source.block, target.block], nbytes=nbytes), [source, target])

    def call(
        self, prepared: Prepared, leases: list[Lease], adjustable: Adjustable | None
    ) -> list[Lease]:
        temps = [self._declare(t.operand.nbytes, t.start) for t in prepared.plan.temps]
        leases = leases + temps
        self._add(_Op([lease.block for lease in leases], prepared, adjustable), leases)
        return temps

    def _declare(self, nbytes: int, start: str) -> Lease:
        lease = Lease(Block(self._engine.pool, None, size_class(nbytes)))
        self._new[lease.block] = _New(weakref.ref(lease), nbytes, start)
        return lease

    def _add(self, op: _Op, leases: list[Lease]) -> None:
        for lease in leases:
            if lease.block in self._new:
                self._new[lease.block].last_use = len(self._ops)
            else:
                self.leases[lease.block] = lease
        self._ops.append(op)

    def finish(self) -> list[Command]:
        """Compile, place and bind everything. Call this with the engine's lock."""
        engine = self._engine
        calls = dict.fromkeys(op.prepared for op in self._ops if op.prepared)
        shaders = [(call.bundle, s.key) for call in calls for s in call.shaders]
        engine.pipelines.warm(shaders, min(os.cpu_count() or 1, 8))
        held = {b: lease for b, new in self._new.items() if (lease := new.lease())}
        placed = {
            block: engine.allocate(new.nbytes, "cleared", None)
            for block, new in self._new.items()
            if block in held
            or (new.start == "cleared" and new.nbytes < _SHARE_CLEARED_FROM)
        }
        binder = Binder(engine)
        self._bind(binder, placed)
        for block, lease in held.items():
            # The tensor's own lease takes over, and this one dies holding nothing.
            lease.block, placed[block].block = placed[block].block, block
            placed[block] = lease
        self.leases |= {lease.block: lease for lease in placed.values()}
        self._new, self._ops = {}, []
        return binder.commands

    def _bind(self, binder: Binder, placed: dict[Block, Lease]) -> None:
        """Bind each op; blocks not yet `placed` share buffers where lives allow."""
        free: list[Lease] = []
        shared: set[Block] = set()
        for number, op in enumerate(self._ops):
            for block in op.blocks:
                if block in self._new and block not in placed:
                    placed[block] = self._reuse(free, block.size)
                    shared.add(block)
                    if self._new[block].start == "cleared":
                        binder.clear(placed[block].block, self._new[block].nbytes)
            blocks = [placed[b].block if b in placed else b for b in op.blocks]
            if op.prepared and op.adjustable:
                made = binder.call(op.prepared, blocks, adjustable=True)
                op.adjustable.dispatches = made
                self.adjustables.append(op.adjustable)
            elif op.prepared:
                binder.call(op.prepared, blocks)
            elif len(blocks) == 2:
                binder.copy(blocks[0], blocks[1], op.nbytes)
            else:
                binder.clear(blocks[0], op.nbytes)
            for block in dict.fromkeys(op.blocks):
                if block in shared and self._new[block].last_use == number:
                    free.append(placed[block])

    def _reuse(self, free: list[Lease], size: int) -> Lease:
        fitting = [lease for lease in free if lease.block.size >= size]
        if not fitting:
            return Lease(self._engine.pool.take(size))
        lease = min(fitting, key=lambda lease: lease.block.size)
        free.remove(lease)
        return lease
