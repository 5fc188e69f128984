"""What all of an engine's jobs share: the device's objects, the lock and the guards."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._cache import BoundWork
from .._errors import Error
from .._gpu import forks
from .._gpu.adapter import backend_for
from .._gpu.blocks import Block
from .._gpu.memory import Lease, Pool
from .._gpu.pipelines import Pipelines
from .._gpu.queue import Queue
from .._ops import Clear, Size
from .._select.plan import Plan
from .log import Log
from .recorder import Recorder, installed, open_recorder

MAX_KEPT_OPS = 1 << 16
# NaN as an f32 and as two f16.
_POISON = b"\xc1\xff"


class Core:
    """With `poison`, memory starts as NaN wherever nothing promises zeros."""

    def __init__(self, device: Any, pool_bytes: int, poison: bool) -> None:
        self.backend = backend = backend_for(device)
        # It orders all use of what is here, and of the plans that calls keep.
        self.lock = threading.RLock()
        self.is_closed, self.poison = False, poison
        self.queue = Queue(backend)
        # Bind groups, and the commands of calls on particular blocks.
        self.bound = BoundWork(MAX_KEPT_OPS)
        self.pool = Pool(backend, self.queue, pool_bytes, self.bound)
        self.pipelines = Pipelines(backend)
        self.log = Log(self.pool, self.queue, self.lock)

    def enter(self) -> Recorder | None:
        """Check that the runtime is usable, and return the caller's open capture."""
        if forks.is_child:
            raise Error(forks.FORKED)
        if self.is_closed:
            raise Error("the runtime is closed")
        self.log.note_work()
        return open_recorder(self.pool) if installed.get() else None

    def enter_outside_capture(self, action: str) -> None:
        if self.enter() is not None:
            raise Error(f"cannot {action} inside a capture, which runs nothing")

    def take(self, size: Size) -> Lease:
        lease = self.pool.take(size)
        if self.poison and (block := lease.block).texture:
            self.queue.add([Clear((block,), size, self.pool.filler(_POISON))])
        elif self.poison:
            self.queue.write(block, _POISON * (block.buffer.size // 2))
        return lease

    def fresh(self, leases: list[Lease]) -> Callable[[Hashable, Size], Block]:
        """Return a source of scratch that is new every time, and kept in `leases`."""

        def take(name: Hashable, size: Size) -> Block:
            leases.append(self.take(size))
            return leases[-1].block

        return take

    def usable(self, lease: Lease, what: str, recorder: Recorder | None) -> Block:
        block = lease.block
        if lease.pool is not self.pool:
            raise Error(f"{what} belongs to another Runtime")
        if block.buffer is None and not (recorder and recorder.knows(block.whole)):
            raise Error(f"{what} was made in a capture that is still open or failed")
        if block.exposed:
            self.backend.probe(block.buffer, what)
            if recorder:
                recorder.names.setdefault(block.buffer, what)
        return block

    def check_usable(
        self, plan: Plan, leases: Sequence[Lease], recorder: Recorder | None
    ) -> bool:
        """Check a call's arguments, and say whether any may lack a usage."""
        may_lack = False
        for slot, lease in enumerate(leases):
            block = lease.block
            if block.exposed or lease.pool is not self.pool or block.buffer is None:
                self.usable(lease, f"{plan.title}: {plan.names[slot]}", recorder)
            if block.exposed or block.texture:
                may_lack = True
        return may_lack
