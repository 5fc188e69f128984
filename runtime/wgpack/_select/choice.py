"""A choice: what one call or step does, for all the sizes that pass its guards.

It numbers its slots from 0, the arguments first, so steps that differ only in their
tensors share one. Its own steps are only named here. The planner chooses for each.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._errors import Error
from .._ops import Clear, Copy, Op, Size
from .._spec.expressions import Operand, Scope
from .._spec.fold import ceil_div
from .._spec.layout import ITEMSIZE
from .._spec.limits import DeviceFacts
from .._spec.records import OutputRecord
from .._spec.tape import Tape, call
from .._spec.textures import FORMATS, checked_type, texture_type
from .._spec.trail import Trail
from .plan import Space
from .rejections import Rejection
from .values import is_texture, mapped

_SIZES = ITEMSIZE | {name: format.itemsize for name, format in FORMATS.items()}
# Inside a loop with `until`: its kernels that skip turns, and that clear and copy.
Until = tuple[str, str] | None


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
    # Why fusion stored the results of its steps.
    stored: list[str] = field(default_factory=list)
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


class Tensors(NamedTuple):
    """Makes a kernel's outputs and scratch."""

    device: DeviceFacts
    # The element type and item size of each name that is a type, or an axis of them.
    elements: dict[str, tuple[str, int]]

    def element(self, declared: str, scope: Scope) -> tuple[str, int]:
        if declared in self.elements:
            return self.elements[declared]
        type = scope.evaluate(declared, f"the type {declared}")
        if type in self.elements:
            return self.elements[type]
        if type not in _SIZES:
            raise Error(f"{type!r} is not an element type")
        return type, _SIZES[type]

    def make(
        self, entry: OutputRecord, scope: Scope, choice: Choice, given: Any = None
    ) -> Operand:
        """Add a tensor to the choice, or check the one that was given."""
        name, declared, dimension = entry["name"], entry["type"], entry.get("texture")
        if dimension and declared in FORMATS:
            type, itemsize = declared, _SIZES[declared]
        else:
            type, itemsize = self.element(declared, scope)
        shape = scope.shape(entry["shape"], f"the shape of {name}")
        if dimension:
            size = call(checked_type, name, dimension, type, shape, scope.limits)
        if given is None:
            array = entry.get("array")
            return choice.allocate(type, itemsize, shape, entry["start"], array)
        if dimension:  # A single channel may be left out of its shape.
            fits = is_texture(given) and not int(
                call(operator.ne, size_of(given), size)
            )
        else:
            is_tensor = isinstance(given, Operand) and given.slot >= 0
            fits = is_tensor and (given.type, given.shape) == (type, shape)
        if not fits:
            wanted = Operand(0, type, itemsize, shape)
            raise Error(f"{name} must be {wanted}, but got {given!r}")
        return Operand(given.slot, type, itemsize, shape) if dimension else given

    def add_scratch(
        self, entries: list[OutputRecord], scope: Scope, choice: Choice
    ) -> None:
        for entry in entries:
            kind = "constant" if "array" in entry else "scratch"
            title = f"the {kind} {entry.get('label') or entry['name']}"
            tensor = self.make({**entry, "name": title}, scope, choice)
            if self.is_too_large(tensor):
                self.device.check_size(title, tensor.nbytes)
            scope.values[entry["name"]] = tensor

    def is_too_large(self, tensor: Operand) -> bool:
        """A texture's limits are on its sides, and have been checked."""
        return tensor.type not in FORMATS and tensor.nbytes > self.device.largest_tensor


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
