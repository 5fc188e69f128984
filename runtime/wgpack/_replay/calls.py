"""Issuing work, which a capture records, and which otherwise runs at once.

WebGPU binds a buffer only from a coarsely aligned offset, and copies only whole words.
A part of a tensor that allows it is used like any other block. Any other is *staged*:
the call gets a copy, which is copied back if the call wrote to it. Those copies are
WebGPU's own where the part is whole words, and otherwise a stock kernel's.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._bundle.reader import Bundle
from .._cache import Cache
from .._gpu.blocks import Block, Part
from .._gpu.flags import COPY_DST, COPY_SRC
from .._gpu.memory import Lease, PartLease
from .._ops import Copy
from .._select.plan import Call, Plan, Space
from .._select.planner import Selector
from .._select.rules import Rules
from .._spec.expressions import Operand
from .._spec.fold import ceil_div
from .core import Core
from .recorder import Recorder
from .runner import Runner
from .sharing import check_apart, copied_first, reads_any, with_copies


class Calls:
    def __init__(self, core: Core, runner: Runner) -> None:
        self._core, self._runner = core, runner
        self._transfers: Cache[Hashable, Call] = Cache(256)
        # The keys that operators, fills and staging have chosen from the stock bundle.
        self.used: set[str] = set()

    @functools.cached_property
    def stock(self) -> Bundle:
        return Bundle.open()

    def issue(
        self, call: Call, leases: list[Lease], recorder: Recorder | None
    ) -> list[Lease]:
        """Run or record a call, and return a lease for each new tensor."""
        # Most calls have only our own whole buffers, each once, and need no check.
        blocks, is_plain, mark = [], True, self._core.pool.mark
        for lease in leases:
            blocks.append(block := lease.block)
            if block.keeper is not mark:
                is_plain = False
        with self._core.lock:
            if not is_plain and (staged := self.staged(call, blocks)):
                return self._issue_staged(call, leases, staged, recorder)
            if call.plan.written and not (is_plain and len({*blocks}) == len(blocks)):
                is_plain = False
                if inputs := copied_first(call.plan, blocks):
                    call = with_copies(call, inputs, blocks)
            if recorder is None:
                return self._runner.run(call, leases, blocks, is_plain)
            self._runner.check(call, leases, blocks, recorder)
            return recorder.add(call, leases)

    def transfer(
        self,
        prepare: Callable[..., Call],
        how: tuple[Hashable, ...],
        leases: list[Lease],
        at_once: bool = False,
    ) -> list[Lease]:
        """Issue what `prepare(*how)` returns, and `at_once` even inside a capture."""
        recorder = self._core.enter()
        if (call := self._transfers.get(key := (prepare.__name__, how))) is None:
            with self._core.lock:
                call = self._transfers.put(key, prepare(*how))
        return self.issue(call, leases, None if at_once else recorder)

    def zeros(self, nbytes: int) -> Lease:
        return self.transfer(_zeros, (nbytes,), [])[0]

    def copy(self, source: Lease, target: Lease | None, nbytes: int) -> Lease:
        leases, how = [source, target] if target else [source], (nbytes, bool(target))
        return [*leases, *self.transfer(_copy, how, leases)][-1]

    def fill(self, pattern: Lease, size: int, nbytes: int) -> Lease:
        """Return new memory that repeats a pattern of `size` bytes, in whole words."""
        how = size, 0, None, 0, nbytes
        return self.transfer(self._copy_bytes, how, [pattern])[0]

    def put_back(self, source: Lease, part: PartLease) -> None:
        """Copy to a part, and leave the rest of its first and last words alone."""
        if part.block.is_copyable(COPY_DST):
            self.copy(source, part, part.nbytes)
        elif part.nbytes:
            how = part.nbytes, 0, part.whole_bytes, part.start, part.nbytes
            self.transfer(self._copy_bytes, how, [source, part.whole])

    def staged(self, call: Call, blocks: Sequence[Block]) -> list[int]:
        """Return the arguments to stage."""
        if Part not in map(type, blocks):
            return []
        plan, alignment = call.plan, 4
        if not all(type(op) is Copy and type(op.value) is int for op in plan.ops):
            limits = self._core.backend.facts.limits
            alignment = limits["min-storage-buffer-offset-alignment"]
        staged, written = [], plan.written
        for slot, block in enumerate(blocks):
            if isinstance(block, Part):
                # One written tensor may be read through a binding that bars the others.
                others = (blocks[i].root for i in written if i != slot)
                crowded = slot in written and any(root is block.root for root in others)
                if not block.is_addressable(alignment) or (
                    crowded and reads_any(call, written)
                ):
                    staged.append(slot)
        return staged

    def clear(self) -> None:
        self._transfers.clear()
        for name in ("stock", "_selector"):
            vars(self).pop(name, None)

    def _issue_staged(
        self, call: Call, leases: list[Any], staged: list[int], recorder: Any
    ) -> list[Lease]:
        blocks = [lease.block for lease in leases]
        self._core.check_usable(call.plan, leases, recorder)
        check_apart(call, blocks, staged=True)
        # One copy of each part, so that a call in place stays in place.
        parts = {blocks[slot]: leases[slot] for slot in staged}
        copies = {block: self._take_out(part) for block, part in parts.items()}
        given = [copies.get(block, leases[slot]) for slot, block in enumerate(blocks)]
        results = self.issue(call, given, recorder)
        for slot in call.plan.written:
            if blocks[slot] in copies:
                self.put_back(given[slot], leases[slot])
        return results

    def _take_out(self, part: PartLease) -> Lease:
        if not part.nbytes:
            return self.zeros(0)
        if part.block.is_copyable(COPY_SRC):
            return self.copy(part, None, part.nbytes)
        how = part.whole_bytes, part.start, None, 0, part.nbytes
        return self.transfer(self._copy_bytes, how, [part.whole])[0]

    @functools.cached_property
    def _selector(self) -> Selector:
        return Selector(Rules(self.stock, self._core.backend.facts))

    def _copy_bytes(
        self, source: int, skip: int, target: int | None, start: int, count: int
    ) -> Call:
        """Plan a copy of `count` bytes between tensors of `source` and `target` bytes.

        With no target it makes one. The source's words repeat if they run out.
        """
        words = ceil_div(target or count, 4)
        args = {
            "x": Operand(0, "u32", 4, (ceil_div(source, 4),)),
            **{"words": words, "skip": skip, "start": start},
            **{"count": count, "keeps": int(target is not None)},
        }
        if target is not None:
            args["out"] = Operand(1, "u32", 4, (words,))
        call = self._selector.plan("copy_bytes", args)
        self.used |= call.keys()
        return call


# These plans serve every size. A copy of no bytes is dropped when it is bound.
_ZEROS = Plan("zeros", [], [Space(cleared=True)], [], [0])
_COPY = Plan("copy", ["the tensor"], [None, Space()], [Copy((0, 1), 0)], [1])
_COPY_TO = Plan("copy", ["the tensor", "out"], [None, None], [Copy((0, 1), 0)])


def _zeros(nbytes: int) -> Call:
    return Call(_ZEROS, [nbytes], [])


def _copy(nbytes: int, has_target: bool) -> Call:
    return Call(_COPY_TO if has_target else _COPY, [nbytes, nbytes], [nbytes])
