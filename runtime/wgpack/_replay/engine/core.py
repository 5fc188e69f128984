"""What all parts of an `Engine` share: its state, its lock and its guards."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from ..._errors import Error
from ..._gpu import forks
from ..._gpu.adapter import backend_for
from ..._gpu.commands import Command
from ..._gpu.memory import Block, Lease, Pool
from ..._gpu.pipelines import Pipelines
from ..._gpu.queue import Queue
from ..._gpu.texels import Fill
from ..._lru import Lru
from ..._spec.textures import TextureType
from ..bind import Binder
from ..chunks import Chunks
from ..log import Log
from ..prepared import Prepared
from ..recorder import Recorder, open_recorder
from ..staging import Stock

_FORKED = (
    "the GPU cannot be used after fork: start worker processes with "
    'multiprocessing\'s "spawn" method'
)
# NaN as an f32 and as two f16.
_POISON = b"\xc1\xff"
_first_pid: int | None = None


def check_process() -> None:
    """Refuse to go on in a forked child, where the driver's threads are gone."""
    global _first_pid
    _first_pid = _first_pid or os.getpid()
    if os.getpid() != _first_pid:
        raise Error(_FORKED)


class Core:
    """With `poison`, memory starts as NaN wherever nothing promises zeros."""

    def __init__(
        self,
        device: Any,
        indirect: str,
        pool_bytes: int,
        load_stock: Callable[[Any], Stock],
        *,
        poison: bool = False,
    ) -> None:
        self._load_stock = load_stock
        self._backend = backend = backend_for(device)
        if backend.is_inherited():
            raise Error(_FORKED)
        self.device, self.facts = device, backend.facts
        self.adapter_name = backend.adapter_name()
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
        self._log = Log()
        caches = self._bound, self._long

        def forget(blocks: set[Block]) -> None:
            for cache in caches:
                cache.discard_if(lambda key: not blocks.isdisjoint(key))

        self._queue = Queue(backend)
        self._pool = Pool(backend, self._queue, pool_bytes, forget)
        self._pipelines = Pipelines(backend)
        self._binder = Binder(backend, self._pool, self._pipelines, indirect)
        forks.holders.add(self)
        forks.watch()

    @functools.cached_property
    def stock(self) -> Stock:
        return self._load_stock(self)

    def used_stock_keys(self, digest: str) -> set[str]:
        """Return what `stock` has chosen from a bundle, without loading it."""
        return self.stock.used_keys(digest) if "stock" in vars(self) else set()

    def enter(self) -> Recorder | None:
        """Check that the runtime is usable, and return the caller's open capture."""
        if os.getpid() != _first_pid:
            check_process()
        if self._closed:
            raise Error("the runtime is closed")
        self._log.note_work()
        return open_recorder(self._pool)

    def enter_outside_capture(self, action: str) -> None:
        if self.enter() is not None:
            raise Error(f"cannot {action} inside a capture, which runs nothing")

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
