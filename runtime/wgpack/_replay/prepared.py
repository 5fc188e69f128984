"""A call, copy or allocation made ready to be issued on any tensors that fit it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import Error
from .._gpu.flags import COPY_DST, COPY_SRC
from .._gpu.memory import Block
from .placement import Placement, place
from .recording import CallConstants, Clear, Copy, Recording, Run, Space, written


@dataclass(eq=False, slots=True)
class Routine:
    """What is issued: a recording whose first slots are the arguments."""

    recording: Recording
    results: Sequence[int]
    _placement: Placement | None = None

    def placement(self, *, apart: bool) -> Placement:
        """Return its placement as a call by itself. A capture places all at once."""
        if self._placement is None:
            self._placement = place(self.recording, self.results, apart=apart)
        return self._placement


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
        self._with_copies: dict[tuple[int, ...], Routine] = {}
        given = len(arguments)
        written_slots: set[int] = set()
        read_slots: set[int] = set()
        for op in recording.ops:
            targets = written(op)
            written_slots.update(targets)
            read_slots.update(slot for slot in op.slots if slot not in targets)
        self._written = sorted(slot for slot in written_slots if slot < given)
        self._read = {slot for slot in read_slots if slot < given}

    @property
    def runs(self) -> list[Run]:
        return [op for op in self.routine.recording.ops if isinstance(op, Run)]

    def skeleton(self) -> object:
        """All that must stay equal for constants and grids to be swapped in place."""
        recording = self.routine.recording
        ops = [
            (op.slots, op.stage.recipe, op.stage.bindings)
            if isinstance(op, Run)
            else op
            for op in recording.ops
        ]
        return recording.slots, ops

    def routine_for(self, blocks: Sequence[Block]) -> Routine:
        """Return the routine, with a copy first of each input that it also writes."""
        if not self._written:
            return self.routine
        roots = [blocks[slot].root for slot in self._written]
        inputs = self._read.difference(self._written)
        shared = tuple([slot for slot in inputs if blocks[slot].root in roots])
        if not shared:
            return self.routine
        if shared not in self._with_copies:
            self._with_copies[shared] = self._copy_first(shared)
        return self._with_copies[shared]

    def _copy_first(self, inputs: tuple[int, ...]) -> Routine:
        recording = Recording([None] * len(self.arguments))
        given = list(range(len(self.arguments)))
        for slot in inputs:
            nbytes = self.arguments[slot][1]
            given[slot] = recording.add_slot(Space(nbytes, cleared=False))
            recording.ops.append(Copy((slot, given[slot]), nbytes))
        numbers = recording.extend(self.routine.recording, given)
        return Routine(recording, [numbers[slot] for slot in self.routine.results])

    def check(self, routine: Routine, blocks: Sequence[Block]) -> None:
        """Refuse arguments that WebGPU would refuse only at the submit."""
        for i, j in itertools.combinations(self._written, 2):
            a, b = blocks[i], blocks[j]
            # No dispatch may bind one buffer both read-only and read-write.
            if a.overlaps(b) or (a.root is b.root and self._read & {i, j}):
                names = f"{self.arguments[i][0]} and {self.arguments[j][0]}"
                raise Error(
                    f"{self.title}: {names} are both written, so they cannot share "
                    f"{'memory' if a.overlaps(b) else 'a buffer'}"
                )
        for op in routine.recording.ops:
            if not isinstance(op, Run):
                needs = _CLEAR_NEEDS if isinstance(op, Clear) else _COPY_NEEDS
                for slot, need in zip(op.slots, needs, strict=True):
                    if slot < len(blocks):
                        blocks[slot].require(*need)


_CLEAR_NEEDS = [(COPY_DST, "zeroed")]
_COPY_NEEDS = [(COPY_SRC, "copied"), (COPY_DST, "copied to")]


def prepare_zeros(nbytes: int) -> Prepared:
    return Prepared("zeros", [], Recording([Space(nbytes, cleared=True)]), [0])


def prepare_copy(nbytes: int, target_given: bool) -> Prepared:
    arguments = [("the tensor", nbytes), ("out", nbytes)][: 1 + target_given]
    target = None if target_given else Space(nbytes, cleared=False)
    recording = Recording([None, target], [Copy((0, 1), nbytes)] if nbytes else [])
    return Prepared("copy", arguments, recording, [] if target_given else [1])
