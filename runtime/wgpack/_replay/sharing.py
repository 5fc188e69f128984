"""What to do about arguments that share a buffer, and those that a call cannot use.

WebGPU lets no dispatch bind one buffer both read-only and read-write, so the rule is to
copy an input first if the call writes to its buffer. There are two exceptions. The call
may be done with the input before it first writes. Or the dispatch that first writes may
be the last to read it, and be able to work in place, which needs both to start at the
same byte.
"""

import itertools
from collections.abc import Sequence

from .._errors import Error
from .._gpu.blocks import Block
from .._ops import Clear, Copy, Dispatch, Loop, Op, written
from .._select.plan import Call, Plan, Recording
from .._spec.textures import TextureKind

# An input's slot, a written one in the same buffer, and whether they start together.
_Shared = tuple[int, int, bool]


def copied_first(plan: Plan, blocks: Sequence[Block]) -> tuple[int, ...]:
    """Return the inputs that must be copied before the call writes to their buffers."""
    shared: tuple[_Shared, ...] = ()
    for target in plan.written:
        root, offset = blocks[target].root, blocks[target].offset
        for source in plan.inputs:
            if blocks[source].root is root:
                shared += ((source, target, blocks[source].offset == offset),)
    if shared and shared not in plan.derived:
        needed = {pair[0] for pair in shared if _needs_copy(plan.ops, *pair)}
        plan.derived[shared] = tuple(sorted(needed))
    return plan.derived[shared] if shared else ()


def with_copies(call: Call, inputs: tuple[int, ...], blocks: Sequence[Block]) -> Call:
    """Return a call that works on copies of these inputs."""
    if inputs not in call.derived:
        plan, given = call.plan, list(range(len(blocks)))
        copying = Recording([None] * len(given), list(call.sizes[: len(given)]))
        for slot in inputs:
            size = blocks[slot].texture or call.sizes[slot]
            given[slot] = copying.add(size)
            copying.ops.append(Copy((slot, given[slot]), size))
        slots = copying.extend(call, given)
        results = [slots[slot] for slot in plan.results]
        call.derived[inputs] = copying.call(plan.title, plan.names, results)
    return call.derived[inputs]  # type: ignore[no-any-return]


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


def _read_by(call: Call) -> set[int]:
    """Return the slots that a call binds read-only, in its loops' turns too."""
    read: set[int] = set()
    for op, value in zip(call.plan.ops, call.values, strict=True):
        if not isinstance(op, Loop):
            read |= set(op.memory).difference(written(op))
            continue
        for (phase, _), turn in value.samples.items():
            given = [op.memory[position] for position in op.phases[phase]]
            read |= {given[slot] for slot in _read_by(turn) if slot < len(given)}
    return read


def check_apart(call: Call, blocks: Sequence[Block], *, staged: bool = False) -> None:
    """Refuse written arguments that meet. `staged` ones may share a buffer."""
    plan = call.plan
    for i, j in itertools.combinations(plan.written, 2):
        a, b = blocks[i], blocks[j]
        # No dispatch may bind one buffer both read-only and read-write.
        if a.overlaps(b) or (
            not staged and a.root is b.root and _read_by(call) & {i, j}
        ):
            raise Error(
                f"{plan.title}: {plan.names[i]} and {plan.names[j]} are both written, "
                f"so they cannot share {'memory' if a.overlaps(b) else 'a buffer'}"
            )


def check_usages(call: Call, given: Sequence[tuple[str, Block] | None]) -> None:
    """Refuse the host's memory where WebGPU would refuse it only at the submit.

    `given` has what messages call each argument, and its block.
    """
    for op, value in zip(call.plan.ops, call.values, strict=True):
        ends = [given[slot] if slot < len(given) else None for slot in op.memory]
        needs: list[tuple[int, str, str]] = []
        if isinstance(op, Loop):
            for (phase, _), turn in value.samples.items():
                check_usages(turn, [ends[i] for i in op.phases[phase]])
        elif isinstance(op, Dispatch):
            for source, kind in zip(
                op.stage.sources, op.stage.recipe.kinds, strict=True
            ):
                if isinstance(kind, TextureKind):
                    needs.append((source.at, *_BOUND[kind.access == "sampled"]))
        elif isinstance(op, Copy) and value != 0:
            needs = [(0, "COPY_SRC", "copied"), (1, "COPY_DST", "copied to")]
        elif isinstance(op, Clear):
            needs = [(0, "COPY_DST", "zeroed")]
        for position, flag, purpose in needs:
            if end := ends[position]:
                end[1].require(flag, purpose, end[0])


_BOUND = ("STORAGE_BINDING", "bound as storage"), ("TEXTURE_BINDING", "sampled")
