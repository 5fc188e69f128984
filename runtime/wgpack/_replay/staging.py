"""Calls on parts that WebGPU cannot address.

It binds a buffer only from a coarsely aligned offset, and copies only whole words. A
part that allows it is used like any other block. Any other is *staged*: the call gets a
copy, which is copied back if the call wrote to it. Those copies are WebGPU's own where
the part is whole words, and otherwise a stock kernel's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .._gpu.flags import COPY_DST, COPY_SRC
from .._gpu.memory import Block, Lease
from .parts import Part, PartLease
from .prepared import Prepared
from .recorder import Recorder
from .recording import Copy


class ByteCopy(NamedTuple):
    """A copy of `nbytes` between tensors. With no `target_bytes`, to a new one.

    The source's words repeat if they run out.
    """

    source_bytes: int
    skip: int
    target_bytes: int | None
    start: int
    nbytes: int


class Stock(Protocol):
    """What the runtime itself takes from the stock bundle."""

    def kernel(self, name: str) -> Any: ...

    def used_keys(self, digest: str) -> set[str]: ...

    def prepare(self, copy: ByteCopy) -> Prepared: ...


class Issuing(Protocol):
    """What staging asks of `Engine`."""

    def issue(
        self, prepared: Prepared, leases: list[Lease], recorder: Recorder | None
    ) -> list[Lease]: ...

    def zeros(self, nbytes: int) -> Lease: ...

    def copy(self, source: Lease, target: Lease | None, nbytes: int) -> Lease: ...

    def copy_bytes(self, copy: ByteCopy, leases: list[Lease]) -> list[Lease]: ...


def staged_slots(
    prepared: Prepared, blocks: Sequence[Block], alignment: int
) -> list[int]:
    """Return the arguments to stage, on a device that binds at this `alignment`."""
    if all(isinstance(op, Copy) for op in prepared.routine.recording.ops):
        alignment = 4
    staged, written = [], prepared.written
    for slot, block in enumerate(blocks):
        if isinstance(block, Part):
            # One written tensor may be read through a binding that bars the others.
            others = (blocks[i].root for i in written if i != slot)
            crowded = slot in written and any(root is block.root for root in others)
            if not block.is_addressable(alignment) or (
                crowded and prepared.reads_what_it_writes
            ):
                staged.append(slot)
    return staged


def issue_staged(
    engine: Issuing,
    prepared: Prepared,
    leases: list[Any],
    staged: list[int],
    recorder: Recorder | None,
) -> list[Lease]:
    blocks = [lease.block for lease in leases]
    prepared.check_apart(blocks, staged=True)
    # One copy of each part, so that a call in place stays in place.
    parts = {blocks[slot]: leases[slot] for slot in staged}
    copies = {block: _take_out(engine, part) for block, part in parts.items()}
    given = [copies.get(block, leases[slot]) for slot, block in enumerate(blocks)]
    results = engine.issue(prepared, given, recorder)
    for slot in prepared.written:
        if blocks[slot] in copies:
            put_back(engine, given[slot], leases[slot])
    return results


def _take_out(engine: Issuing, part: PartLease) -> Lease:
    if not part.nbytes:
        return engine.zeros(0)
    if part.block.is_copyable(COPY_SRC):
        return engine.copy(part, None, part.nbytes)
    copy = ByteCopy(part.whole_bytes, part.start, None, 0, part.nbytes)
    return engine.copy_bytes(copy, [part.whole])[0]


def put_back(engine: Issuing, source: Lease, part: PartLease) -> None:
    """Copy to a part, and leave the rest of its first and last words as they are."""
    if part.block.is_copyable(COPY_DST):
        engine.copy(source, part, part.nbytes)
    elif part.nbytes:
        copy = ByteCopy(part.nbytes, 0, part.whole_bytes, part.start, part.nbytes)
        engine.copy_bytes(copy, [source, part.whole])
