"""Turning a recorder into commands, and running those."""

import os
from typing import Any

from ..placement import place
from ..recorder import Recorder
from ..recording import Run
from ..sequence import CommandSequence
from ..timing import StepTime, time_commands
from .core import Core


class Capturing(Core):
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
