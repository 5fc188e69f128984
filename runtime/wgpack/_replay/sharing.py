"""What to do about arguments that share a buffer, and those that a call cannot use.

WebGPU lets no dispatch bind one buffer both read-only and read-write, so the rule is to
copy an input first if the call writes to its buffer. There are two exceptions. The call
may be done with the input before it first writes. Or the dispatch that first writes may
be the last to read it, and be able to work in place, which needs both to start at the
same byte.
"""

import itertools
from collections.abc import Collection, Sequence

from .._errors import Error
from .._gpu.blocks import Block
from .._ops import Clear, Copy, Dispatch, Op, written
from .._select.plan import Call, Plan, Recording
from .._spec.textures import TextureKind

# An input's slot, a written one in the same buffer, and whether they start together.
_Shared = tuple[int, int, bool]


def copied_first(plan: Plan, blocks: Sequence[Block]) -> tuple[int, ...]:
    """Return the inputs that must be copied before the call writes to their buffers."""
    shared: tuple[_Shared, ...] = ()
    for target in plan.written:
        block = blocks[target]
        for source in plan.inputs:
            other = blocks[source]
            if other.buffer is block.buffer and other.root is block.root:
                shared += ((source, target, other.offset == block.offset),)
    if shared and shared not in plan.derived:
        needed = {pair[0] for pair in shared if _needs_copy(plan.ops, *pair)}
        plan.derived[shared] = tuple(sorted(needed))
    return plan.derived[shared] if shared else ()


def with_copies(call: Call, inputs: tuple[int, ...], blocks: Sequence[Block]) -> Call:
    """Return a call that works on copies of these inputs."""
    known = call.on_copies = call.on_copies or {}
    if inputs not in known:
        plan, given = call.plan, list(range(len(blocks)))
        copying = Recording([None] * len(given), list(call.sizes[: len(given)]))
        for slot in inputs:
            size = blocks[slot].texture or call.sizes[slot]
            given[slot] = copying.add(size)
            copying.ops.append(Copy((slot, given[slot]), size))
        slots = copying.extend(call, given)
        results = [slots[slot] for slot in plan.results]
        known[inputs] = copying.call(plan.title, plan.names, results)
    return known[inputs]


def _needs_copy(ops: Sequence[Op], source: int, target: int, level: bool) -> bool:
    """`level` says whether the two slots start at the same byte."""
    is_spoiled = False
    for op in ops:
        writes = target in written(op)
        if source in op.memory and (
            is_spoiled or (writes and not (level and _overwrites(op, source, target)))
        ):
            return True
        is_spoiled = is_spoiled or writes
    return False


def _overwrites(op: Op, source: int, target: int) -> bool:
    """Say whether every binding of `source` can give way to one of `target`."""
    if not isinstance(op, Dispatch):
        return False
    allowed = {p.source for p in op.stage.in_place if op.memory[p.target] == target}
    return all(i in allowed for i, slot in enumerate(op.memory) if slot == source)


def reads_any(call: Call, slots: Collection[int]) -> bool:
    """Say whether a call binds any of these arguments read-only."""
    ops = call.sampled(range(len(call.plan.names)))
    return any(s in slots for op in ops for s in {*op.memory}.difference(written(op)))


def check_apart(call: Call, blocks: Sequence[Block], *, staged: bool = False) -> None:
    """Refuse written arguments that meet. `staged` ones may share a buffer."""
    plan = call.plan
    for i, j in itertools.combinations(plan.written, 2):
        a, b = blocks[i], blocks[j]
        # No dispatch may bind one buffer both read-only and read-write.
        if a.overlaps(b) or (
            not staged and a.root is b.root and reads_any(call, (i, j))
        ):
            raise Error(
                f"{plan.title}: {plan.names[i]} and {plan.names[j]} are both written, "
                f"so they cannot share {'memory' if a.overlaps(b) else 'a buffer'}"
            )


def check_usages(call: Call, blocks: Sequence[Block]) -> None:
    """Refuse the host's memory where WebGPU would refuse it only at the submit."""
    plan = call.plan
    for op in call.sampled(range(len(blocks))):
        needs: list[tuple[int, str, str]] = []
        if isinstance(op, Dispatch):
            bindings = zip(op.stage.sources, op.stage.recipe.kinds, strict=True)
            for source, kind in bindings:
                if isinstance(kind, TextureKind):
                    needs.append((source.at, *_BOUND[kind.access == "sampled"]))
        elif isinstance(op, Copy) and op.value != 0:
            needs = [(0, "COPY_SRC", "copied"), (1, "COPY_DST", "copied to")]
        elif isinstance(op, Clear):
            needs = [(0, "COPY_DST", "zeroed")]
        for position, flag, purpose in needs:
            if (slot := op.memory[position]) is not None:
                blocks[slot].require(flag, purpose, f"{plan.title}: {plan.names[slot]}")


_BOUND = ("STORAGE_BINDING", "bound as storage"), ("TEXTURE_BINDING", "sampled")
