"""The boundary between the public classes and the device."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

from .._bundle.reader import Bundle
from .._cache import Cache
from .._errors import Error
from .._gpu import forks
from .._select.plan import Call
from .._select.rules import Lookup, Rules
from .bind import Binder
from .calls import Calls
from .core import MAX_KEPT_OPS, Core
from .host import Host
from .runner import Runner

POOL_BYTES = 1 << 30


class Engine:
    """An object for each job. Each uses only those that are made before it."""

    # Only tensors use these: the library behind their operators, and what loads it.
    operators: Any = None
    load_operators: Callable[[Any], Any]

    def __init__(
        self, device: Any, indirect: str, pool_bytes: int, poison: bool
    ) -> None:
        self.core = core = Core(device, pool_bytes, poison)
        self.device, self.facts = device, core.backend.facts
        self.adapter_name = core.backend.adapter_name()
        self.enter, self.enter_outside_capture = core.enter, core.enter_outside_capture
        # What kernels have planned, by their arguments. All kernels share one bound.
        self.planned = Cache[Hashable, Call](MAX_KEPT_OPS)
        self.binder = Binder(core, indirect)
        most_scratch = pool_bytes if pool_bytes < POOL_BYTES else None
        self.runner = Runner(core, self.binder, most_scratch)
        self.calls = Calls(core, self.runner)
        self.host = Host(core, self.calls)
        forks.holders.add(self)

    def rules(self, bundle: Bundle, lookup: Lookup | None) -> Rules:
        # It keeps each constant's block for as long as its library lives.
        array = functools.cache(functools.partial(self.host.array, bundle))
        enroll = functools.partial(self.core.log.enroll, bundle, self.facts)
        return Rules(bundle, self.facts, array, enroll, self.core.poison, lookup)

    def require_own(self, thing: Any, mark: str, noun: str, demand: str) -> None:
        """Refuse a host's object if it lacks the attribute `mark`, or is foreign."""
        if not hasattr(thing, mark):
            raise Error(f"{demand}, but got {type(thing).__name__}")
        if getattr(thing, "_device", self.device) is not self.device:
            raise Error(f"the {noun} belongs to another device")

    def close(self, reports: bool = True) -> None:
        core = self.core
        if core.is_closed:
            return
        forks.check_process()
        with core.lock:
            watch = None
            with contextlib.suppress(Error):  # a lost device has nothing to finish
                watch = self.host.settle()
            try:
                if watch and reports:
                    core.log.report(watch)
            finally:
                core.is_closed, self.operators = True, None
                core.pool.close()
                core.queue.close()
                for job in (self.planned, self.binder, self.calls):
                    job.clear()
                core.pipelines.close()
