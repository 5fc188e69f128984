"""A finished capture: commands that are bound for good, and replayed in chunks."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._gpu import forks
from .._gpu.backend import Backend
from .._gpu.bind_budget import bind_for_host
from .._gpu.commands import Command, Compute, Transfer
from .._gpu.flags import COPY_DST, COPY_SRC
from .._gpu.memory import Lease, Pool
from .._gpu.queue import Queue
from .bind import Dispatches
from .chunks import Chunks
from .recorder import Adjustable
from .recording import Stage


class CommandSequence:
    """Only `Engine` calls its methods, with its lock held."""

    def __init__(
        self,
        commands: list[Command],
        dispatches: Dispatches,
        leases: list[Lease],
        adjustables: Iterable[Adjustable],
        names: Mapping[Any, str],
    ) -> None:
        self._names = names
        self._commands, self._leases = commands, leases
        self._adjustables = [a for a in adjustables if a.prepared.runs]
        self._dispatches_of: dict[Stage, list[Compute]] = {
            run.stage: [] for call in self._adjustables for run in call.prepared.runs
        }
        for (stage, _), dispatch in dispatches.items():
            if stage in self._dispatches_of:
                self._dispatches_of[stage].append(dispatch)
        self._exposed: list[Any] = []
        self._exposures = 0
        self._split()
        forks.holders.add(self)

    def live_commands(self) -> list[Command]:
        return [c for c in self._commands if not isinstance(c, Compute) or c.grid[0]]

    def refresh(self, backend: Backend, pool: Pool, queue: Queue) -> None:
        """Check the host's buffers, and bring changed scalars up to date."""
        if self._exposures != pool.exposures:
            blocks = (lease.block for lease in self._leases)
            self._exposed = list({b.buffer: None for b in blocks if b.exposed})
            self._exposures = pool.exposures
        for buffer in self._exposed:
            backend.probe(buffer, self._names.get(buffer, "a texture"))
        for call in self._adjustables:
            if (version := call.version()) != call.applied:
                call.applied = None  # unknown, should Ctrl-C stop the adjusting
                self._adjust(call, queue)
                call.applied = version
        if self._grids_changed:
            self._split()

    def replay(self, queue: Queue) -> None:
        self._chunks.submit(queue)
        self._chunks.encode_ahead(queue)

    def encode(self, encoder: Any, pool: Pool, queue: Queue) -> None:
        bind_for_host(self._commands)
        before, after = self._pin_scalars(pool, queue)
        queue.flush()
        for lease in self._leases:
            lease.block.reusable = False  # the host may submit after this is gone
        queue.record([*before, *self.live_commands(), *after], encoder)

    def _pin_scalars(
        self, pool: Pool, queue: Queue
    ) -> tuple[list[Transfer], list[Transfer]]:
        """Return commands that swap in the present uniforms, and swap them out again.

        Before the host submits, the scalars may be set for another encode or replay,
        whose uniforms would not match the grids encoded here.
        """
        pinned = [call.prepared.constants for call in self._adjustables]
        data = b"".join(constants.data for constants in pinned)
        before: list[Transfer] = []
        after: list[Transfer] = []
        if not data:
            return before, after
        store = pool.create_buffer(2 * len(data), COPY_SRC | COPY_DST)
        queue.write_unordered(store, 0, data)
        offset = 0
        for constants in pinned:
            assert constants.place is not None
            size, saved = len(constants.data), len(data) + offset
            before.append(Transfer(*constants.place, store, saved, size))
            before.append(Transfer(store, offset, *constants.place, size))
            after.append(Transfer(store, saved, *constants.place, size))
            offset += size
        return before, after

    def _split(self) -> None:
        self._chunks = Chunks(self.live_commands())
        self._grids_changed = False

    def _adjust(self, call: Adjustable, queue: Queue) -> None:
        old, new = call.prepared, call.prepare_again()
        constants = old.constants
        if new.constants.data != constants.data:
            assert constants.place is not None
            constants.data = b""  # unknown, should Ctrl-C stop the write
            queue.write(*constants.place, new.constants.data)
            constants.data = new.constants.data
        for was, now in zip(old.runs, new.runs, strict=True):
            for dispatch in self._dispatches_of[was.stage]:
                if dispatch.grid != now.stage.grid:
                    self._grids_changed = True  # first, so that Ctrl-C cannot lose it
                    dispatch.grid = now.stage.grid
