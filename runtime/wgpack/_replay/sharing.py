"""What to do about an input that shares its buffer with something that a call writes.

WebGPU lets no dispatch bind one buffer both read-only and read-write, so the rule is to
copy the input first. There are two exceptions. The call may be done with the input
before it first writes. Or the dispatch that first writes may be the last to read it,
and be able to work in place, which needs both to start at the same byte.
"""

from collections.abc import Sequence

from .._spec.textures import TextureType
from .recording import (
    Copy,
    Operation,
    Recording,
    Run,
    Space,
    texture_space,
    whole_copy,
    written,
)


def needs_copy(ops: Sequence[Operation], source: int, target: int, level: bool) -> bool:
    """`level` says whether the two slots start at the same byte."""
    is_spoiled = False
    for op in ops:
        writes = target in written(op)
        if source in op.slots and (
            is_spoiled or (writes and not (level and _overwrites(op, source, target)))
        ):
            return True
        is_spoiled = is_spoiled or writes
    return False


def _overwrites(op: Operation, source: int, target: int) -> bool:
    """Say whether every binding of `source` can give way to one of `target`."""
    if not isinstance(op, Run):
        return False
    allowed = {p.source for p in op.stage.in_place if op.slots[p.target] == target}
    return all(i in allowed for i, slot in enumerate(op.slots) if slot == source)


def add_copy(recording: Recording, slot: int, size: int | TextureType) -> int:
    """Copy a slot to new memory, and return the copy's slot."""
    if isinstance(size, TextureType):
        copy = recording.add_slot(texture_space(size))
        recording.ops.append(whole_copy(slot, copy, size))
    else:
        copy = recording.add_slot(Space(size, cleared=False))
        recording.ops.append(Copy((slot, copy), size))
    return copy
