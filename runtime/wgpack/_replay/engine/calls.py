"""Work that a capture records, and that otherwise runs at once."""

from collections.abc import Callable, Hashable, Sequence

from ..._errors import Error
from ..._gpu.memory import Block, Lease
from ..chunks import FIRST_CHUNK, Chunks
from ..parts import Part, whole_of
from ..placement import place
from ..prepared import Prepared, Routine, prepare_copy, prepare_zeros
from ..recorder import Recorder
from ..staging import ByteCopy, issue_staged, staged_slots
from .core import Core

_MAX_LONG_COMMANDS = 1 << 19


class CallIssuing(Core):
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
            is_short = len(commands) < FIRST_CHUNK
            if exposed and is_short:
                # Left in a batch, they could meet a buffer that the host has destroyed.
                self._queue.flush(commands)
            elif exposed:
                Chunks(commands).submit(self._queue)
            elif is_short:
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

    def staged(self, prepared: Prepared, blocks: Sequence[Block]) -> list[int]:
        alignment = self.facts.limits["min-storage-buffer-offset-alignment"]
        return staged_slots(prepared, blocks, alignment)

    def copy_bytes(self, copy: ByteCopy, leases: list[Lease]) -> list[Lease]:
        return self.transfer(self.stock.prepare, (copy,), leases, self.enter())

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
