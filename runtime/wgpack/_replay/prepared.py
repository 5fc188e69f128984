"""A call, copy or allocation made ready to be issued on any tensors that fit it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import Error
from .._gpu.flags import COPY_DST, COPY_SRC
from .._gpu.memory import Block, TextureBlock
from .placement import Placement
from .recording import (
    CallConstants,
    Copy,
    FromTexture,
    Recording,
    Run,
    Space,
    written,
)
from .sharing import add_copy, needs_copy

# An input's slot, a written one in the same buffer, and whether they start together.
_Shared = tuple[int, int, bool]
_NO_SLOTS: frozenset[int] = frozenset()


@dataclass(eq=False, slots=True)
class Routine:
    """What is issued: a recording whose first slots are the arguments."""

    recording: Recording
    results: Sequence[int]
    # The arguments that it copies first, since it writes to their buffers.
    copied: Sequence[int] = ()
    # Made when it first runs as a call by itself. A capture places all at once.
    placement: Placement | None = None


class Prepared:
    """A routine, with what is needed to check its arguments.

    `arguments` gives the name and size in bytes of each of the first slots, and
    `results` the slots that become new tensors.
    """

    def __init__(
        self,
        title: str,
        arguments: Sequence[tuple[str, int]],
        recording: Recording,
        results: Sequence[int],
        constants: CallConstants | None = None,
    ) -> None:
        self.title, self.arguments = title, arguments
        self.constants = constants or CallConstants()
        self.routine = Routine(recording, results)
        # By which inputs share a buffer with which written arguments, and how.
        self._routines: dict[tuple[_Shared, ...], Routine] = {}
        given = len(arguments)
        targets = {s for op in recording.ops for s in written(op) if s < given}
        self.written = tuple(sorted(targets))
        # Which arguments are read matters only where one is written.
        self._read = self._inputs = _NO_SLOTS
        if targets:
            read: set[int] = set()
            for op in recording.ops:
                read.update(set(op.slots).difference(written(op)))
            self._read = frozenset(read.intersection(range(given)))
            self._inputs = self._read - targets

    @property
    def runs(self) -> list[Run]:
        return [op for op in self.routine.recording.ops if isinstance(op, Run)]

    @property
    def reads_what_it_writes(self) -> bool:
        return not self._read.isdisjoint(self.written)

    def skeleton(self) -> object:
        """All that must stay equal for constants and grids to be swapped in place."""
        recording = self.routine.recording
        ops = [
            (op.slots, op.stage.recipe, op.stage.bindings)
            if isinstance(op, Run)
            else op
            for op in recording.ops
        ]
        return recording.slots, recording.arrays, ops

    def routine_for(self, blocks: Sequence[Block]) -> Routine:
        """Return the routine, with a copy first of each input that needs one."""
        shared: tuple[_Shared, ...] = ()
        for target in self.written:
            root, offset = blocks[target].root, blocks[target].offset
            for source in self._inputs:
                if blocks[source].root is root:
                    shared += ((source, target, blocks[source].offset == offset),)
        if not shared:
            return self.routine
        if shared not in self._routines:
            ops = self.routine.recording.ops
            copied = sorted({pair[0] for pair in shared if needs_copy(ops, *pair)})
            self._routines[shared] = (
                self._copy_first(copied, blocks) if copied else self.routine
            )
        return self._routines[shared]

    def _copy_first(self, inputs: list[int], blocks: Sequence[Block]) -> Routine:
        recording = Recording([None] * len(self.arguments))
        given = list(range(len(self.arguments)))
        for slot in inputs:
            size = blocks[slot].texture or self.arguments[slot][1]
            given[slot] = add_copy(recording, slot, size)
        numbers = recording.extend(self.routine.recording, given)
        results = [numbers[slot] for slot in self.routine.results]
        return Routine(recording, results, inputs)

    def check_apart(self, blocks: Sequence[Block], *, staged: bool = False) -> None:
        """Refuse written arguments that meet. `staged` ones may share a buffer."""
        for i, j in itertools.combinations(self.written, 2):
            a, b = blocks[i], blocks[j]
            # No dispatch may bind one buffer both read-only and read-write.
            if a.overlaps(b) or (
                not staged and a.root is b.root and self._read & {i, j}
            ):
                names = f"{self.arguments[i][0]} and {self.arguments[j][0]}"
                raise Error(
                    f"{self.title}: {names} are both written, so they cannot share "
                    f"{'memory' if a.overlaps(b) else 'a buffer'}"
                )

    def check(self, routine: Routine, blocks: Sequence[Block]) -> None:
        """Refuse arguments that WebGPU would refuse only at the submit."""
        if len(self.written) > 1:
            self.check_apart(blocks)
        for op in routine.recording.ops:
            if not isinstance(op, Run):
                needs = _CLEAR_NEEDS if len(op.slots) == 1 else _COPY_NEEDS
                for slot, (usage, purpose) in zip(op.slots, needs, strict=True):
                    if slot < len(blocks) and not blocks[slot].texture:
                        blocks[slot].require(usage, purpose)
                    else:
                        flag = "COPY_SRC" if usage == COPY_SRC else "COPY_DST"
                        self._require(blocks, slot, flag, purpose)
            elif op.stage.textured:
                for binding in op.stage.bindings:
                    if isinstance(binding, FromTexture):
                        need = _SAMPLED if binding.kind.access == "sampled" else _STORED
                        self._require(blocks, op.slots[binding.position], *need)

    def _require(
        self, blocks: Sequence[Block], slot: int, flag: str, purpose: str
    ) -> None:
        if slot < len(blocks) and isinstance(block := blocks[slot], TextureBlock):
            what = f"{self.title}: {self.arguments[slot][0]}"
            block.require_usage(flag, purpose, what)


_SAMPLED = "TEXTURE_BINDING", "sampled"
_STORED = "STORAGE_BINDING", "bound as storage"
_CLEAR_NEEDS = [(COPY_DST, "zeroed")]
_COPY_NEEDS = [(COPY_SRC, "copied"), (COPY_DST, "copied to")]


def prepare_zeros(nbytes: int) -> Prepared:
    return Prepared("zeros", [], Recording([Space(nbytes, cleared=True)]), [0])


def prepare_copy(nbytes: int, target_given: bool) -> Prepared:
    arguments = [("the tensor", nbytes), ("out", nbytes)][: 1 + target_given]
    target = None if target_given else Space(nbytes, cleared=False)
    recording = Recording([None, target], [Copy((0, 1), nbytes)] if nbytes else [])
    return Prepared("copy", arguments, recording, [] if target_given else [1])
