"""Running a call at once: taking its memory, binding it and submitting it."""

import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from .._errors import Error
from .._gpu.backend import PendingRead
from .._gpu.blocks import Block
from .._gpu.memory import Lease, size_class
from .._select.plan import Call
from .bind import Binder
from .cache import Cache
from .chunks import FIRST_CHUNK, Chunks
from .core import Core
from .loops import Unrolling, unrolled
from .placement import Placement, Scratch, placement_of
from .recorder import Recorder
from .sharing import check_apart, check_usages

MAX_KEPT_OPS = 1 << 16
_LONG_CALLS_KEPT = 8
# How many pieces of a loop with `until` the host runs ahead of the GPU's status.
_PIECES_AHEAD = 2
_POLL_SECONDS = 5e-5


def weight_of(call: Call) -> int:
    """Return what a cached call counts for: about its operations, and its upkeep."""
    weight = 32 + len(call.values)
    for place in call.plan.loops:
        weight += call.values[place].weight
    return weight


class Runner:
    """Scratch stays for the next call, unless it is more than `most_scratch` bytes."""

    def __init__(self, core: Core, binder: Binder, most_scratch: int | None) -> None:
        self._core, self._binder, self._most_scratch = core, binder, most_scratch
        # The commands for a call on particular blocks.
        self._bound = Cache(MAX_KEPT_OPS)
        # The latest of those that are long, which run as a capture's do.
        self._long = Cache(_LONG_CALLS_KEPT)
        core.pool.caches += map(weakref.ref, (self._bound, self._long))

    def run(
        self, call: Call, leases: list[Lease], blocks: list[Block], exposed: list[Any]
    ) -> list[Lease]:
        """Return a lease for each new tensor. `exposed` are the host's buffers."""
        core, plan = self._core, call.plan
        if core.poison:
            return self._run_poisoned(call, leases, blocks)
        if not (is_seen := "placed" in call.derived):
            placement = placement_of(call, "packed")
            sizes = [*map(size_class, placement.own(call.sizes))]
            call.derived["placed"] = placement, sizes
        placement, sizes = call.derived["placed"]
        # Every call comes through here, and loops are quicker than comprehensions.
        taken, parts = [], [call, *blocks]
        for size in sizes:
            taken.append(lease := core.pool.take(size))
            parts.append(lease.block)
        # Only arguments that passed every check are ever cached.
        if (commands := self._bound.get(key := tuple(parts))) is None:
            self.check(call, leases, None)
            commands = self._commands(
                call, placement, parts[1:], core.pool.take_scratch
            )
            # Many shapes never come again, and a long call's commands are many.
            if is_seen or len(commands) < FIRST_CHUNK:
                self._bound.put(key, commands, weight_of(call), self._uses(key))
        elif exposed:
            try:
                for buffer in exposed:
                    core.backend.probe(buffer)
            except Error:  # Check again, for an error that names the argument.
                self.check(call, leases, None)
                raise
        if exposed or (plan.loops and Unrolling in map(type, commands)):
            # Left in a batch, they could meet a buffer that the host has destroyed.
            self._stream(commands)
        elif len(commands) < FIRST_CHUNK:
            core.queue.add(commands)
        elif chunks := self._long.get(key):
            chunks.submit(core.queue)
            chunks.encode_ahead(core.queue)
        elif is_seen:
            self._long.put(key, Chunks(commands), 1, self._uses(key)).submit(core.queue)
        else:
            Chunks(commands, first=FIRST_CHUNK // 2).submit(core.queue)
        if plan.loops:
            core.pool.drop_outgrown()
        if self._most_scratch is not None:
            core.pool.drop_scratch(self._most_scratch)
        return taken[: len(plan.results)]

    def check(
        self, call: Call, leases: Sequence[Lease], recorder: Recorder | None
    ) -> None:
        """Refuse arguments that the call cannot use."""
        core, plan, blocks, is_hosts = self._core, call.plan, [], False
        for name, lease in zip(plan.names, leases, strict=True):
            blocks.append(block := lease.block)
            if lease.pool is not core.pool or block.buffer is None or block.exposed:
                core.usable(lease, f"{plan.title}: {name}", recorder)
            is_hosts = is_hosts or block.exposed or bool(block.texture)
        if len(plan.written) > 1:
            check_apart(call, blocks)
        if is_hosts:
            names = (f"{plan.title}: {name}" for name in plan.names)
            check_usages(call, [*zip(names, blocks, strict=True)])

    def clear(self) -> None:
        self._bound.clear()
        self._long.clear()

    def _commands(
        self, call: Call, placement: Placement, taken: Any, scratch: Scratch
    ) -> list[Any]:
        ops = placement.ops(call, taken, scratch)
        if call.plan.loops:
            ops = unrolled(ops, scratch)
        return self._binder.bind(ops)

    def _uses(self, key: tuple[Any, ...]) -> list[Block]:
        """Return the blocks whose dropping must drop a call's commands."""
        uses = [block.whole for block in key[1:]]
        if key[0].plan.scratch or key[0].plan.loops:
            uses += *self._core.pool.scratch.values(), *self._core.pool.outgrown
        return uses

    def _run_poisoned(
        self, call: Call, leases: list[Lease], blocks: list[Block]
    ) -> list[Lease]:
        """Give each space new memory, so that all of it starts as NaN."""
        core, placement = self._core, placement_of(call, "apart")
        self.check(call, leases, None)
        take = core.fresh(taken := list[Lease]())
        memory = [*blocks, *(take(None, size) for size in placement.own(call.sizes))]
        self._stream(self._commands(call, placement, memory, take))
        return taken[: len(call.plan.results)]

    def _stream(self, commands: list[Any]) -> None:
        """Submit commands now, making the pieces of their long loops on the way."""
        queue, start = self._core.queue, 0
        for end, command in enumerate([*commands, None]):
            if command is None or type(command) is Unrolling:
                if end - start < FIRST_CHUNK:
                    queue.flush(commands[start:end])
                else:
                    Chunks(commands[start:end]).submit(queue)
                start = end + 1
            if type(command) is Unrolling:
                self._stream_loop(command)

    def _stream_loop(self, loop: Unrolling) -> None:
        queue, reads = self._core.queue, deque[PendingRead]()
        for piece in loop.pieces(self._binder.bind):
            self._stream(piece)
            if not loop.statuses:
                continue
            # This is the older status. If it has stopped, so has the other.
            stopped = memoryview(bytearray(4))
            reads.append(queue.start_pending_read([(loop.statuses[0], stopped)]))
            while reads:
                if queue.attempt_read(reads[0]):
                    queue.recycle(read := reads.popleft())
                    if any(read.into[0][1]):
                        return
                elif len(reads) > _PIECES_AHEAD:
                    time.sleep(_POLL_SECONDS)
                else:
                    break
