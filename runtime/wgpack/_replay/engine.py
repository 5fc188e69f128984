"""The state behind a Runtime, and how calls, copies and clears are issued."""

from __future__ import annotations

import itertools
import math
import os
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import Error
from .._gpu.adapter import device_facts, is_software
from .._gpu.commands import Command, Transfer
from .._gpu.memory import COPY_DST, COPY_SRC, STORAGE, Block, Lease, Pool, size_class
from .._gpu.pipelines import Pipelines
from .._gpu.queue import Queue
from .._lru import Lru
from .._spec.fold import round_up
from .bind import Binder
from .prepared import Prepared

if TYPE_CHECKING:
    from .recording import Adjustable, Recording

# Up to this many workgroups, launching a count's bound and letting the guard turn
# the surplus away beats wgpu's check of an indirect dispatch (docs/performance.md).
_DIRECT_BOUND = 8192
_DIRECT_BOUND_IN_SOFTWARE = 64

_FORKED = (
    "the GPU cannot be used after fork: start worker processes with "
    'multiprocessing\'s "spawn" method'
)
_first_pid: int | None = None


def check_process() -> None:
    """Refuse to go on in a forked child, where the driver's threads are gone."""
    global _first_pid
    _first_pid = _first_pid or os.getpid()
    if os.getpid() != _first_pid:
        raise Error(_FORKED)


class Engine:
    def __init__(self, device: Any, indirect: str, pool_bytes: int) -> None:
        self.device = device
        self.facts = device_facts(device)
        usual = _DIRECT_BOUND_IN_SOFTWARE if is_software(device) else _DIRECT_BOUND
        self.direct_bound = {"auto": usual, "always": -1, "never": math.inf}[indirect]
        self.lock = threading.RLock()
        self.closed = False
        self.queue = Queue(device)
        if self.queue.native and self.queue.native.is_inherited():
            raise Error(_FORKED)
        self.pipelines = Pipelines(device)
        self.prepared: Lru[tuple[Any, ...], Prepared] = Lru(1024)
        self.recordings: dict[int, Recording] = {}
        self._stand_ins: Lru[tuple[int, int], Any] = Lru(64)
        # The commands for a prepared call on particular blocks.
        bound: Lru[tuple[Any, ...], list[Command]] = Lru(2048)
        self._bound = bound

        def forget(blocks: set[Block]) -> None:
            bound.discard_if(lambda key: not blocks.isdisjoint(key))

        self.pool = Pool(device, pool_bytes, forget, self.queue.drain)

    def enter(self) -> Recording | None:
        """Check that the runtime is usable, and return this thread's open capture."""
        if os.getpid() != _first_pid:
            check_process()
        if self.closed:
            raise Error("the runtime is closed")
        return self.recordings.get(threading.get_ident()) if self.recordings else None

    def enter_outside_capture(self, action: str) -> None:
        if self.enter() is not None:
            raise Error(f"cannot {action} inside a capture, which runs nothing")

    def close(self) -> None:
        self.closed = True
        self.pool.close()
        self.queue.close()
        for cache in (self.prepared, self._bound, self._stand_ins, self.pipelines):
            cache.clear()

    def stand_in(self, which: int, size: int) -> Any:
        return self._stand_ins.get((which, size)) or self._stand_ins.put(
            (which, size), self.pool.create_buffer(size, STORAGE)
        )

    def check_block(self, block: Block, what: str, recording: Recording | None) -> None:
        if block.pool is not self.pool:
            raise Error(f"{what} belongs to another Runtime")
        if block.buffer is None and not (recording and recording.owns(block)):
            raise Error(f"{what} was made in a capture that is still open or failed")
        if block.exposed:
            self.pool.probe(block.buffer)

    def hand_out(self, block: Block, nbytes: int) -> None:
        # Past the tensor's end lies whatever the buffer held before.
        used = round_up(nbytes, 4)
        if block.buffer.size > used:
            rest = block.buffer.size - used
            self.queue.add([Transfer(None, 0, block.buffer, used, rest)])
        self.pool.expose(block)

    def allocate(self, nbytes: int, start: str, recording: Recording | None) -> Lease:
        if recording:
            return recording.allocate(nbytes, start)
        lease = Lease(self.pool.take(size_class(nbytes)))
        if nbytes and start != "overwritten":
            self.queue.add([lease.block.clear(nbytes)])
        return lease

    def copy(
        self, source: Lease, target: Lease, nbytes: int, recording: Recording | None
    ) -> None:
        source.block.require(COPY_SRC, "copied")
        target.block.require(COPY_DST, "copied to")
        if not nbytes:
            return
        if source.block.root is target.block.root:
            # WebGPU refuses a copy within one buffer.
            source = self._snapshot(source, nbytes, recording)
        if recording:
            recording.copy(source, target, nbytes)
        else:
            blocks = source.block, target.block
            self._issue([blocks[0].copy_to(blocks[1], nbytes)], blocks)

    def call(
        self,
        prepared: Prepared,
        leases: list[Lease],
        recording: Recording | None,
        adjustable: Adjustable | None = None,
    ) -> list[Lease]:
        """Run or record a call, and return a lease for each of its plan's slots."""
        if recording:
            safe = self._check_arguments(prepared, leases, recording)
            return leases + recording.call(prepared, safe, adjustable)
        temps = [Lease(self.pool.take(size)) for size in prepared.sizes]
        blocks = [lease.block for lease in leases + temps]
        commands = self._bound.get((prepared, *blocks))
        if commands is not None:
            # Only arguments that passed every check are ever cached.
            self._issue(commands, blocks, probe=True)
            return leases + temps
        safe = self._check_arguments(prepared, leases, None)
        blocks = [lease.block for lease in safe + temps]
        commands = self._bound.get((prepared, *blocks)) or self._bind(prepared, blocks)
        self._issue(commands, blocks)
        return leases + temps

    def _bind(self, prepared: Prepared, blocks: list[Block]) -> list[Command]:
        binder = Binder(self)
        for temp in prepared.plan.temps:
            if temp.start == "cleared":
                binder.clear(blocks[temp.operand.slot], temp.operand.nbytes)
        binder.call(prepared, blocks)
        return self._bound.put((prepared, *blocks), binder.commands)

    def _issue(
        self, commands: Sequence[Command], blocks: Iterable[Block], probe: bool = False
    ) -> None:
        exposed = [block for block in blocks if block.exposed]
        for block in exposed if probe else ():
            self.pool.probe(block.buffer)
        if exposed:
            # Left in a batch, it could meet a buffer that the host has since destroyed.
            self.queue.flush(commands)
        else:
            self.queue.add(commands)

    def _check_arguments(
        self, prepared: Prepared, leases: list[Lease], recording: Recording | None
    ) -> list[Lease]:
        """Return the arguments, with a copy of each input that the call also writes."""
        names, given = prepared.names, prepared.plan.given
        for name, lease in zip(names, leases, strict=True):
            self.check_block(lease.block, f"{prepared.kernel}: {name}", recording)
        used = [i for i, operand in enumerate(given) if operand.nbytes]
        written = [i for i in used if i in prepared.written]
        for i, j in itertools.combinations(written, 2):
            a, b = leases[i].block, leases[j].block
            # No dispatch may bind one buffer both read-only and read-write.
            if a.overlaps(b) or (a.root is b.root and prepared.read & {i, j}):
                raise Error(
                    f"{prepared.kernel}: {names[i]} and {names[j]} are both written, "
                    f"so they cannot share {'memory' if a.overlaps(b) else 'a buffer'}"
                )
        for i in prepared.zeroed.intersection(used):
            leases[i].block.require(COPY_DST, "zeroed")
        roots = [leases[i].block.root for i in written]
        safe = list(leases)
        for i in used:
            if i not in written and any(leases[i].block.root is r for r in roots):
                safe[i] = self._snapshot(leases[i], given[i].nbytes, recording)
        return safe

    def _snapshot(
        self, lease: Lease, nbytes: int, recording: Recording | None
    ) -> Lease:
        snapshot = self.allocate(nbytes, "overwritten", recording)
        self.copy(lease, snapshot, nbytes, recording)
        return snapshot
