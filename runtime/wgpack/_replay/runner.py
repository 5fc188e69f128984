"""Running a call at once: taking its memory, binding it and submitting it."""

import operator
import time
from collections import deque
from typing import Any

from .._gpu.backend import Read
from .._gpu.blocks import Block
from .._gpu.memory import SCRATCH, Lease
from .._gpu.queue import LONG_CALL, Chunks
from .._select.plan import Call
from .bind import Binder
from .core import Core
from .loops import Unrolling, unrolled
from .placement import Placement, Scratch, placement_of
from .sharing import check_apart, check_usages

# How many pieces of a loop with `until` the host runs ahead of the GPU's status.
_PIECES_AHEAD = 2
_POLL_SECONDS = 5e-5
_IS_EXPOSED = operator.attrgetter("exposed")


class Runner:
    """Scratch stays for the next call, unless it is more than `most_scratch` bytes."""

    def __init__(self, core: Core, binder: Binder, most_scratch: int | None) -> None:
        self._core, self._binder, self._most_scratch = core, binder, most_scratch

    def run(
        self, call: Call, leases: list[Lease], blocks: list[Block], is_plain: bool
    ) -> list[Lease]:
        """Return a lease for each new tensor. Plain arguments need no check."""
        core, pool, plan = self._core, self._core.pool, call.plan
        if core.poison:
            return self._run_poisoned(call, leases, blocks)
        is_seen = call.placement is not None
        placement = call.placement = call.placement or placement_of(call, "packed")
        taken, outgrown = [], pool.outgrown
        is_exposed = not is_plain and any(map(_IS_EXPOSED, blocks))
        for size in placement.own(call.sizes):
            taken.append(lease := pool.take(size))
            blocks.append(lease.block)
        # Only arguments that passed every check are ever cached.
        key = call, *blocks
        work: Any = core.bound.get(key) if is_seen else None
        if work is None:
            if not is_plain:
                self.check(call, leases, blocks, None)
            work = self._commands(call, placement, blocks, pool.take_scratch)
            if len(work) >= LONG_CALL and Unrolling not in map(type, work):
                work = Chunks(work, runs_once=not is_seen)
            # Many shapes never come again, and a long call's commands are many.
            if is_seen or type(work) is not Chunks:
                if plan.scratch or plan.loops:
                    blocks.append(SCRATCH)
                core.bound.put(key, work, call.weight, blocks)
        elif is_exposed:
            core.check_usable(plan, leases, None)
        if type(work) is Chunks:
            work.submit(core.queue)
            if is_seen and not is_exposed:
                core.queue.expect(work)
        elif is_exposed or (plan.loops and Unrolling in map(type, work)):
            # Left in a batch, they could meet a buffer that the host has destroyed.
            self._stream(work)
        else:
            core.queue.add(work)
        if plan.loops and pool.outgrown != outgrown:
            # Earlier turns were bound to scratch that later ones outgrew.
            core.bound.clear()
        if self._most_scratch is not None:
            pool.drop_scratch(self._most_scratch)
        return taken[: len(plan.results)]

    def check(
        self, call: Call, leases: list[Lease], blocks: list[Block], recorder: Any
    ) -> None:
        """Refuse arguments that the call cannot use."""
        may_lack_usages = self._core.check_usable(call.plan, leases, recorder)
        if len(call.plan.written) > 1:
            check_apart(call, blocks)
        if may_lack_usages:
            check_usages(call, blocks[: len(leases)])

    def _commands(
        self, call: Call, placement: Placement, taken: Any, scratch: Scratch
    ) -> list[Any]:
        ops = placement.ops(call, taken, scratch)
        if call.plan.loops:
            ops = unrolled(ops, scratch)
        return self._binder.bind(ops)

    def _run_poisoned(
        self, call: Call, leases: list[Lease], blocks: list[Block]
    ) -> list[Lease]:
        """Give each space new memory, so that all of it starts as NaN."""
        core, placement = self._core, placement_of(call, "apart")
        self.check(call, leases, blocks, None)
        take = core.fresh(taken := list[Lease]())
        memory = [*blocks, *(take(None, size) for size in placement.own(call.sizes))]
        self._stream(self._commands(call, placement, memory, take))
        return taken[: len(call.plan.results)]

    def _stream(self, commands: list[Any]) -> None:
        """Submit commands now, making the pieces of their long loops on the way."""
        queue, start = self._core.queue, 0
        for end, command in enumerate([*commands, None]):
            if command is None or type(command) is Unrolling:
                if end - start < LONG_CALL:
                    queue.flush(commands[start:end])
                else:
                    Chunks(commands[start:end]).submit(queue)
                start = end + 1
            if type(command) is Unrolling:
                self._stream_loop(command)

    def _stream_loop(self, loop: Unrolling) -> None:
        queue, reads = self._core.queue, deque[Read]()
        for piece in loop.pieces(self._binder.bind):
            self._stream(piece)
            if not loop.statuses:
                continue
            # This is the older status. If it has stopped, so has the other.
            stopped = memoryview(bytearray(4))
            reads.append(queue.start_read([(loop.statuses[0], stopped)]))
            while reads:
                if queue.finish_read(reads[0], waits=False):
                    if any(reads.popleft().into[0][1]):
                        return
                elif len(reads) > _PIECES_AHEAD:
                    time.sleep(_POLL_SECONDS)
                else:
                    break
