"""The boundary between the public classes and the device.

An `Engine` owns a runtime's queue, pool and caches, and the lock that orders their
use. Its methods take that lock themselves, and no other module does.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from .._errors import Error
from .._gpu.adapter import backend_for
from .._gpu.backend import PendingRead
from .._gpu.commands import Command, Transfer
from .._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from .._gpu.memory import Block, Lease, Pool, TextureBlock, size_class
from .._gpu.pipelines import Pipelines, Recipe
from .._gpu.queue import TRANSFER_CHUNK, Queue
from .._gpu.texels import Fill
from .._lru import Lru
from .._spec.fold import round_up
from .._spec.records import VariantRecord
from .._spec.textures import TextureType
from .bind import Binder
from .chunks import FIRST_CHUNK, Chunks
from .log import ENTRY_BYTES, LOG_BYTES, Log, check_room
from .parts import Part, PartLease, whole_of
from .placement import place
from .prepared import Prepared, Routine, prepare_copy, prepare_zeros
from .recorder import Recorder, open_recorder
from .recording import Fixed, Run
from .sequence import CommandSequence
from .staging import ByteCopy, Stock, issue_staged, put_back, staged_slots
from .timing import StepTime, time_commands

_FORKED = (
    "the GPU cannot be used after fork: start worker processes with "
    'multiprocessing\'s "spawn" method'
)
# NaN as an f32 and as two f16.
_POISON = b"\xc1\xff"
_MAX_LONG_COMMANDS = 1 << 19
_first_pid: int | None = None


def check_process() -> None:
    """Refuse to go on in a forked child, where the driver's threads are gone."""
    global _first_pid
    _first_pid = _first_pid or os.getpid()
    if os.getpid() != _first_pid:
        raise Error(_FORKED)


class Engine:
    """With `poison`, memory starts as NaN wherever nothing promises zeros."""

    def __init__(
        self,
        device: Any,
        indirect: str,
        pool_bytes: int,
        load_stock: Callable[["Engine"], Stock],
        *,
        poison: bool = False,
    ) -> None:
        self._load_stock = load_stock
        self._backend = backend = backend_for(device)
        if backend.is_inherited():
            raise Error(_FORKED)
        self.device, self.facts = device, backend.facts
        self.adapter_name = backend.adapter_name()
        self.facts_to_try = backend.facts_to_try()
        self.takes_standard_text = backend.takes_standard_text
        # What kernels have planned, by their arguments. All kernels share one bound.
        self.calls: Lru[Hashable, Any] = Lru(1024)
        self._lock = threading.RLock()
        self._closed, self.poison = False, poison
        # The commands for a routine on particular blocks.
        self._bound: Lru[tuple[Any, ...], list[Command]] = Lru(2048)
        # The latest of those that are long, which run as a capture's do.
        self._long: Lru[tuple[Any, ...], Chunks] = Lru(8)
        self._long_commands = 0
        self._transfers: Lru[Hashable, Prepared] = Lru(256)
        # Baked constants by content. Libraries and planned calls keep them alive.
        self._arrays = weakref.WeakValueDictionary[Hashable, Any]()
        self._log: Log | None = None
        caches = self._bound, self._long

        def forget(blocks: set[Block]) -> None:
            for cache in caches:
                cache.discard_if(lambda key: not blocks.isdisjoint(key))

        self._queue = Queue(backend)
        self._pool = Pool(backend, self._queue, pool_bytes, forget)
        self._pipelines = Pipelines(backend)
        self._binder = Binder(backend, self._pool, self._pipelines, indirect)

    @functools.cached_property
    def stock(self) -> Stock:
        return self._load_stock(self)

    def enter(self) -> Recorder | None:
        """Check that the runtime is usable, and return the caller's open capture."""
        if os.getpid() != _first_pid:
            check_process()
        if self._closed:
            raise Error("the runtime is closed")
        return open_recorder(self._pool)

    def enter_outside_capture(self, action: str) -> None:
        if self.enter() is not None:
            raise Error(f"cannot {action} inside a capture, which runs nothing")

    # Work that a capture records, and that otherwise runs at once.

    def issue(
        self, prepared: Prepared, leases: list[Lease], recorder: Recorder | None
    ) -> list[Lease]:
        """Run or record a call, and return a lease for each new tensor."""
        # Every call comes through here, and loops are quicker than comprehensions.
        blocks, wholes, exposed = [], [], []
        for lease in leases:
            blocks.append(block := lease.block)
            if type(block) is Part:
                wholes.append(block.whole)
            if block.exposed:
                exposed.append(block.buffer)
        if wholes and (staged := self.staged(prepared, blocks)):
            with self._lock:
                for slot, lease in enumerate(leases):
                    what = f"{prepared.title}: {prepared.arguments[slot][0]}"
                    self._usable(whole_of(lease), what, recorder)
                return issue_staged(self, prepared, leases, staged, recorder)
        routine = prepared.routine_for(blocks) if prepared.written else prepared.routine
        with self._lock:
            if recorder is not None:
                self._check_arguments(prepared, routine, leases, recorder)
                return recorder.add(routine, leases)
            if (placement := routine.placement) is None:
                placement = place(routine.recording, routine.results, apart=self.poison)
                routine.placement = placement
                if (length := len(routine.recording.ops)) >= FIRST_CHUNK:
                    self._note_long_call(length)
            # By `wholes` in the key, the pool finds the commands that use a buffer.
            taken: list[Lease] = []
            parts = [routine, *blocks, *wholes]
            results, take = len(routine.results), self._pool.take
            for size in placement.sizes:
                is_scratch = len(taken) >= results
                lease = self._take(size) if self.poison else take(size, is_scratch)
                taken.append(lease)
                parts.append(lease.block)
            # Only arguments that passed every check are ever cached.
            if (commands := self._bound.get(key := tuple(parts))) is None:
                self._check_arguments(prepared, routine, leases, None)
                commands, _ = self._binder.bind(
                    routine.recording, placement, enumerate(blocks), taken
                )
                self._bound.put(key, commands)
            elif exposed:
                try:
                    for buffer in exposed:
                        self._backend.probe(buffer)
                except Error:  # Check again, for an error that names the argument.
                    self._check_arguments(prepared, routine, leases, None)
                    raise
            if exposed:
                # Left in a batch, they could meet a buffer that the host has destroyed.
                self._queue.flush(commands)
            elif len(commands) < FIRST_CHUNK:
                self._queue.add(commands)
            elif chunks := self._long.get(key):
                chunks.submit(self._queue)
                chunks.encode_ahead(self._queue)
            else:
                self._long.put(key, Chunks(commands)).submit(self._queue)
            return taken[:results]

    def _note_long_call(self, length: int) -> None:
        """Bound the caches by commands too, since one loop may have thousands."""
        self._long_commands += length
        if self._long_commands > _MAX_LONG_COMMANDS:
            self._long_commands = length
            for cache in (self.calls, self._bound, self._long):
                cache.clear()

    def zeros(self, nbytes: int) -> Lease:
        prepared = self._transfers.get(nbytes) or self._transfers.put(
            nbytes, prepare_zeros(nbytes)
        )
        return self.issue(prepared, [], self.enter())[0]

    def copy(self, source: Lease, target: Lease | None, nbytes: int) -> Lease:
        key = nbytes, target is not None
        prepared = self._transfers.get(key) or self._transfers.put(
            key, prepare_copy(*key)
        )
        leases = [source, target] if target else [source]
        return [*leases, *self.issue(prepared, leases, self.enter())][-1]

    def transfer(
        self,
        prepare: Callable[..., Prepared],
        how: tuple[Hashable, ...],
        leases: list[Lease],
        recorder: Recorder | None,
    ) -> list[Lease]:
        """Issue what `prepare(*how)` returns."""
        key = prepare, how
        prepared = self._transfers.get(key) or self._transfers.put(key, prepare(*how))
        return self.issue(prepared, leases, recorder)

    def fill(self, pattern: bytes, nbytes: int) -> Lease:
        """Return new memory that repeats `pattern`, which is whole words."""
        copy = ByteCopy(len(pattern), 0, None, 0, nbytes)
        return self.copy_bytes(copy, [self.upload(memoryview(pattern))])[0]

    def staged(self, prepared: Prepared, blocks: Sequence[Block]) -> list[int]:
        alignment = self.facts.limits["min-storage-buffer-offset-alignment"]
        return staged_slots(prepared, blocks, alignment)

    def copy_bytes(self, copy: ByteCopy, leases: list[Lease]) -> list[Lease]:
        return self.transfer(self.stock.prepare, (copy,), leases, self.enter())

    # Memory, as the host sees it.

    def upload(self, data: memoryview) -> Lease:
        with self._lock:
            lease = self._take(size_class(len(data)))
            self._queue.write(lease.block.buffer, 0, data)
        return lease

    def array(
        self, key: Hashable, source: contextlib.AbstractContextManager[memoryview]
    ) -> Any:
        """Return a buffer that is never written to again, and is made only once."""
        with self._lock:
            if (buffer := self._arrays.get(key)) is None:
                with source as data:
                    size = round_up(len(data), 4)
                    buffer = self._pool.create_buffer(
                        size, STORAGE | COPY_SRC | COPY_DST
                    )
                    self._queue.write(buffer, 0, data)
                self._arrays[key] = buffer
            return buffer

    def write(self, lease: Lease, data: memoryview) -> None:
        with self._lock:
            block = self._usable(lease, "the tensor", None)
            block.require(COPY_DST, "written")
            if isinstance(lease, PartLease) and not lease.block.fills_words:
                put_back(self, self.upload(data), lease)
            else:
                self._queue.write(block.buffer, block.offset, data)
            if block.exposed:
                self._queue.flush()

    def read(self, lease: Lease, into: memoryview) -> None:
        """Copy out what a block holds now. Other threads go on while this waits."""
        with self._lock:
            self._usable(lease, "the tensor", None).require(COPY_SRC, "read")
            if len(into) > TRANSFER_CHUNK:
                # Another thread could write to the tensor between two chunks.
                lease = self.copy(lease, None, len(into))
        for start in range(0, len(into), TRANSFER_CHUNK):
            block, chunk = lease.block, into[start : start + TRANSFER_CHUNK]
            with self._lock:
                offset = block.offset + start
                staging = self._queue.start_read(block.buffer, offset, len(chunk))
            self._queue.finish_read(staging, chunk)
        self.report_log()

    def start_reading(self, lease: Lease, into: memoryview) -> list[PendingRead]:
        """Begin to copy out what a block holds now, for `advance` to finish."""
        with self._lock:
            block = self._usable(lease, "the tensor", None)
            block.require(COPY_SRC, "read")
            return [
                self._queue.start_pending_read(
                    block.buffer, block.offset + i, into[i : i + TRANSFER_CHUNK]
                )
                for i in range(0, len(into), TRANSFER_CHUNK)
            ]

    def advance(self, pending: list[PendingRead]) -> bool:
        """Finish and remove the reads whose data has come. Say if that is all."""
        self.enter()
        with self._lock:
            while pending and self._queue.attempt_read(pending[0]):
                self._queue.recycle(pending.pop(0))
            return not pending

    def wrap(self, buffer: Any, offset: int, nbytes: int) -> Lease:
        return self._adopt(Block(buffer, nbytes, offset))

    def wrap_texture(self, texture: Any, type: TextureType) -> Lease:
        return self._adopt(TextureBlock(texture, type))

    def _adopt(self, block: Block) -> Lease:
        with self._lock:
            self._pool.collect()
            self._backend.probe(block.buffer, "the texture")
            self._pool.expose(block)
        return Lease(self._pool, block)

    def hand_out(self, lease: Lease, nbytes: int) -> Any:
        if isinstance(lease, PartLease):
            nbytes, lease = lease.whole_bytes, lease.whole
        with self._lock:
            what = "the texture" if lease.block.texture else "the tensor"
            block, used = self._usable(lease, what, None), round_up(nbytes, 4)
            if not block.exposed:
                # Past the tensor's end lies whatever the buffer held before.
                if not block.texture and (rest := block.buffer.size - used) > 0:
                    self._queue.add([Transfer(None, 0, block.buffer, used, rest)])
                self._pool.expose(block)
            self._queue.flush()
        return block.buffer

    # Captures.

    def new_recorder(self) -> Recorder:
        return Recorder(self._pool)

    def finish(self, recorder: Recorder) -> CommandSequence:
        """Compile, place and bind all that a stopped recorder has."""
        self.enter()
        recording = recorder.recording
        given = {slot: lease.block for slot, lease in recorder.given.items()}
        starts = {slot: block.start for slot, block in given.items()}
        recipes = (
            op.stage.on([starts.get(slot, slot) for slot in op.slots]).recipe
            if op.stage.in_place
            else op.stage.recipe
            for op in recording.ops
            if isinstance(op, Run)
        )
        self._pipelines.warm(recipes, min(os.cpu_count() or 1, 8))
        held = {slot: lease for slot, ref in recorder.made.items() if (lease := ref())}
        recording.share_planners({slot: block.root for slot, block in given.items()})
        placement = place(recording, held, apart=self.poison)
        with self._lock:
            for buffer in {block.buffer for block in given.values() if block.exposed}:
                self._backend.probe(buffer, recorder.names.get(buffer, "a texture"))
            taken = [self._take(size) for size in placement.sizes]
            commands, dispatches = self._binder.bind(
                recording, placement, given.items(), taken
            )
            results, shared = taken[: len(held)], taken[len(held) :]
            # A result that is read before any replay must not show old data.
            self._queue.flush([r.block.clear(r.block.buffer.size) for r in results])
        # Only now that nothing can fail do the caller's tensors get their memory.
        for lease, result in zip(held.values(), results, strict=True):
            lease.block, result.block = result.block, lease.block
        leases = [*recorder.given.values(), *held.values(), *shared]
        return CommandSequence(
            commands, dispatches, leases, recorder.adjustables.values(), recorder.names
        )

    def replay(self, sequence: CommandSequence) -> None:
        with self._lock:
            sequence.refresh(self._backend, self._pool, self._queue)
            sequence.replay(self._queue)

    def encode(self, sequence: CommandSequence, encoder: Any) -> None:
        with self._lock:
            sequence.refresh(self._backend, self._pool, self._queue)
            sequence.encode(encoder, self._pool, self._queue)

    def profile(self, sequence: CommandSequence) -> list[StepTime]:
        with self._lock:
            sequence.refresh(self._backend, self._pool, self._queue)
            commands = sequence.live_commands()
            return time_commands(commands, self._backend, self._pool, self._queue)

    # The log of a debug bake.

    def open_log(
        self, digest: str, key: str, variant: VariantRecord
    ) -> tuple[Fixed, int]:
        """Return the log's binding, and the number that a shader has in it."""
        with self._lock:
            check_room(key, variant, self.facts)
            if self._log is None:
                usage = STORAGE | COPY_SRC | COPY_DST
                self._log = Log(self._pool.create_buffer(LOG_BYTES, usage))
            number = self._log.enroll(digest, key, variant["log"])
            return Fixed(self._log.buffer, LOG_BYTES), number

    def report_log(self) -> None:
        """Wait for the work so far, print what it logged, and raise its first fault."""
        if (log := self._log) is None:
            return
        with self._lock:
            staging = self._queue.start_read(log.buffer, 0, LOG_BYTES)
            # Submitted now, or it could come after work that a host submits.
            self._queue.flush([Transfer(None, 0, log.buffer, 0, ENTRY_BYTES)])
        data = memoryview(bytearray(LOG_BYTES))
        self._queue.finish_read(staging, data)
        log.report(data)

    # The runtime as a whole.

    def warm(self, recipes: Iterable[Recipe], threads: int) -> None:
        self._pipelines.warm(recipes, threads)

    def flush(self) -> None:
        self.enter()
        with self._lock:
            self._pool.collect()
            self._queue.flush()

    def wait(self) -> None:
        self.flush()
        self._queue.wait()
        self.report_log()

    def close(self) -> None:
        if self._closed:
            return
        check_process()
        with self._lock:
            with contextlib.suppress(Error):  # a lost device has nothing to finish
                self._queue.drain()
            self._closed = True
            self._pool.close()
            self._queue.close()
            vars(self).pop("stock", None)
            for cache in (self.calls, self._bound, self._transfers, self._pipelines):
                cache.clear()
            self._long.clear()

    def _take(self, size: int | TextureType) -> Lease:
        lease = self._pool.take(size)
        if self.poison and isinstance(size, TextureType):
            self._queue.add(
                [Fill(lease.block.buffer, size, self._pool.filler(_POISON))]
            )
        elif self.poison:
            buffer = lease.block.buffer
            self._queue.write(buffer, 0, _POISON * (buffer.size // 2))
        return lease

    def _usable(self, lease: Lease, what: str, recorder: Recorder | None) -> Block:
        block = lease.block
        if lease.pool is not self._pool:
            raise Error(f"{what} belongs to another Runtime")
        if block.buffer is None and not (recorder and recorder.knows(block)):
            raise Error(f"{what} was made in a capture that is still open or failed")
        if block.exposed:
            self._backend.probe(block.buffer, what)
            if recorder:
                recorder.names.setdefault(block.buffer, what)
        return block

    def _check_arguments(
        self,
        prepared: Prepared,
        routine: Routine,
        leases: Sequence[Lease],
        recorder: Recorder | None,
    ) -> None:
        blocks: list[Block] = []
        for lease in leases:
            blocks.append(block := lease.block)
            if lease.pool is not self._pool or block.buffer is None or block.exposed:
                what = f"{prepared.title}: {prepared.arguments[len(blocks) - 1][0]}"
                self._usable(lease, what, recorder)
        prepared.check(routine, blocks)
