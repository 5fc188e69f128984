"""A choice: what one call or step does, for all the sizes that pass its guards.

It numbers its slots from 0, the arguments first, so steps that differ only in their
tensors share one. Its own steps are only named here. The planner chooses for each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._errors import Error
from .._ops import Clear, Copy, Op, Size
from .._spec.expressions import Operand
from .._spec.fold import ceil_div
from .._spec.tape import Moving, Tape, Trail, call
from .._spec.textures import FORMATS, texture_type
from .plan import Space
from .rejections import Rejection

# Inside a loop with `until`: its kernels that skip turns, and that clear and copy.
Until = tuple[str, str] | None


@dataclass(slots=True)
class Count:
    """A value that lives on the GPU, and the most that it may be."""

    operand: Operand
    max: int

    def __repr__(self) -> str:
        return repr(self.operand)


class Invocation(NamedTuple):
    """A kernel to choose a candidate of."""

    name: str
    until: Until = None
    # The first candidate to try; or the only one, by its program and some axes.
    start: int = 0
    only: tuple[str | None, tuple[tuple[str, Any], ...]] | None = None


@dataclass(eq=False, slots=True)
class Step:
    """A `task` to choose for. Slot i of `args` is `memory[i]` among its caller's."""

    task: Any  # An Invocation, or a loop's Looping.
    args: dict[str, Any]
    memory: tuple[int, ...]
    lines: tuple[str, ...] = ()
    origin: str = ""  # What follows its errors.
    # The choices that it has had. Equal steps share the list.
    choices: list[Choice] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Repeat:
    """A loop's turns: a step for the first, for the odd ones and for the even."""

    count: Any
    turns: list[Step]
    # The name of the turn's number, if they read it.
    number: str | None
    # With `until`, the slots of its status.
    status: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Choice:
    tape: Tape = field(repr=False)
    trail: Trail
    given: int
    until: Until
    # Its own spaces, each with the register of its size.
    spaces: list[tuple[Space, int]] = field(default_factory=list)
    ops: list[Op | Step | Repeat] = field(default_factory=list)
    outputs: dict[str, Operand] = field(default_factory=dict)
    # For a kernel: the candidate's key, if one fits, and those passed over.
    key: str = ""
    rejections: list[Rejection] = field(default_factory=list)
    # The same call with later candidates, for when one of this one's steps misses.
    otherwise: Step | None = None
    # The same call with a tuning table's candidate, and the call that was timed.
    tuned: tuple[Step, str] | None = None
    # Whether it is a variant that a usage file left out.
    is_left_out: bool = False
    # What went wrong after its steps so far, whose own errors come first.
    error: Error | None = None

    def allocate(
        self,
        type: str,
        itemsize: int,
        shape: tuple[int, ...],
        start: str = "overwritten",
        array: str | None = None,
    ) -> Operand:
        operand = Operand(self.given + len(self.spaces), type, itemsize, shape)
        size = size_of(operand)
        constant = (array, size) if array and size else None
        space = Space(start != "overwritten" and not constant, array=constant)
        self.spaces.append((space, self.tape.register(size)))
        return operand

    def clear(self, target: Operand) -> None:
        if self.until:
            self.add_move(self.until[1], target)
        elif target.nbytes:
            self.ops.append(Clear((target.slot,), self.tape.register(size_of(target))))

    def copy(self, source: Operand, target: Operand) -> None:
        if source.nbytes:
            size = self.tape.register(size_of(source))
            self.ops.append(Copy((source.slot, target.slot), size))

    def add_move(self, kernel: str, target: Operand, **args: Any) -> None:
        """Clear or copy by a dispatch, which a loop's gate can skip."""
        args = {n: _words(v) if type(v) is Operand else v for n, v in args.items()}
        out = _words(target)
        args |= {"words": out.size, "out": out}
        self.ops.append(step_of(Invocation(kernel, self.until), args))


def size_of(operand: Operand) -> Size:
    if operand.type not in FORMATS:
        return operand.nbytes
    type: Size = call(texture_type, operand.type, operand.shape)
    return type


def _words(operand: Operand) -> Operand:
    if operand.type in FORMATS:
        raise Error(
            f"a loop with `until` cannot clear {operand}, nor have it as state, since "
            "the GPU cannot skip a texture's clear or copy"
        )
    return replace(
        operand, type="u32", itemsize=4, shape=(ceil_div(operand.nbytes, 4),)
    )


def step_of(
    task: Any, args: dict[str, Any], lines: tuple[str, ...] = (), origin: str = ""
) -> Step:
    slots: dict[int, int] = {}
    own = mapped(args, slot=lambda slot: slots.setdefault(slot, len(slots)))
    return Step(task, own, tuple(slots), lines, origin)


def mapped(
    value: Any,
    leaf: Callable[[Any], Any] | None = None,
    slot: Callable[[int], int] = int,
) -> Any:
    """Return arguments with each plain or moving value, and each slot, replaced."""
    kind = type(value)
    if kind is Operand:
        own = slot(value.slot) if value.slot >= 0 else -1
        rest = mapped((value.shape, value.number, value.data), leaf)
        return Operand(own, value.type, value.itemsize, *rest)
    if kind is Count:
        return Count(mapped(value.operand, leaf, slot), mapped(value.max, leaf))
    if kind is tuple:
        return tuple([mapped(item, leaf, slot) for item in value])
    if kind is dict:
        return {name: mapped(item, leaf, slot) for name, item in value.items()}
    return leaf(value) if leaf else value


def key_of(value: Any) -> Hashable:
    """Return what is equal for arguments that are the same in every call."""
    kind = type(value)
    if kind is Moving:
        return Moving, value.base, value.scale
    if kind is Operand:
        return value.slot, value.type, key_of((value.shape, value.number, value.data))
    if kind is Count:
        return Count, key_of((value.operand, value.max))
    if kind is tuple:
        return tuple, *map(key_of, value)
    if kind is dict:
        return dict, *value, *map(key_of, value.values())
    # By text, since 1 equals 1.0 and 0.0 equals -0.0.
    return value if kind is int else repr(value)
