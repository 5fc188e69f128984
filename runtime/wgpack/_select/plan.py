"""What selection decides for a call, as plain data that needs no device."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._spec.expressions import Operand
from .._spec.fold import Grid
from .._spec.records import Layout
from .rejections import Rejection


@dataclass(slots=True)
class Count:
    """A value that lives on the GPU, and the most that it may be."""

    operand: Operand
    max: int

    def __repr__(self) -> str:
        return repr(self.operand)


@dataclass(slots=True)
class Temp:
    """A tensor that the call allocates: an output or scratch."""

    operand: Operand
    cleared: bool
    array: str | None = None  # The checksum of a constant, which is there already.


@dataclass(slots=True)
class Zero:
    """A clear of a loop's next state, or of a given output that starts zeroed."""

    operand: Operand


@dataclass(slots=True)
class Copied:
    """A copy of a loop's state to where it must end."""

    source: Operand
    target: Operand


class Gate(NamedTuple):
    """Where a loop's gate writes a dispatch's grid block, or zeros to skip it."""

    blocks: Operand
    offset: int


class Overwrite(NamedTuple):
    """An input whose memory may be an output's too, and the two's bindings."""

    name: str
    source: int
    target: int


@dataclass(slots=True)
class ShaderCall:
    """One shader's arguments, with an operand or None for each storage binding."""

    key: str
    operands: tuple[Operand | None, ...]
    uniforms: bytes
    in_place: tuple[Overwrite, ...] = ()

    def overwritable(self) -> Iterator[Overwrite]:
        """Yield those of `in_place` whose tensors match, element for element."""
        for pair in self.in_place:
            a, b = self.operands[pair.source], self.operands[pair.target]
            if (
                a
                and b
                and a.slot >= 0
                and a.size == b.size
                and a.nbytes == b.nbytes > 0
            ):
                yield pair


@dataclass(slots=True)
class Launch:
    """One dispatch. With a planner, `grid` covers the most that it could ask for."""

    shader: ShaderCall
    grid: Grid
    # Each view's shape and strides.
    views: dict[str, Any]
    # Made on the host, unless a planner makes it or the kernel takes no GPU count.
    grid_block: bytes | None
    planner: ShaderCall | None
    # Equal for dispatches that differ only in their slots.
    family: Hashable = field(default=None, compare=False)
    # In a loop with `until`, this takes the place of `grid_block` and `planner`.
    gate: Gate | None = None
    # Set for the gates and planners in such a loop.
    never_skipped: bool = False
    lines: tuple[str, ...] = ()  # Of traced functions, the outermost first.


Op = Launch | Zero | Copied


@dataclass(frozen=True, slots=True)
class Swap:
    """A tuned choice: the manifest's key, the one in its place, and the timed call."""

    default: str
    key: str
    call: str


@dataclass(slots=True)
class Plan:
    """A call's work.

    Slots number the caller's tensors and then `temps`. A number that stands for a
    tensor has slot -1 - i, and its bytes are `constants[i]`.
    """

    given: list[Operand]
    temps: list[Temp] = field(default_factory=list)
    constants: list[bytes] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: dict[str, Operand] = field(default_factory=dict)
    structs: dict[str, Layout] = field(default_factory=dict)
    rejected: list[Rejection] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)
    # The keys that it would use, had a usage file not left them out.
    left_out: list[str] = field(default_factory=list)
    # What `reuse` knows of the steps so far, or None if each must be chosen afresh.
    chosen: dict[Hashable, Any] | None = field(default=None, compare=False)
    # The turns of all its loops, and the status of the open loop that has `until`.
    turns: int = 0
    status: Operand | None = None

    def mark(self) -> list[int]:
        """Return the present state, for `undo`."""
        return list(map(len, self._growing()))

    def undo(self, mark: list[int]) -> None:
        if self.chosen:
            self.chosen.clear()  # They may refer to the constants that go.
        for items, length in zip(self._growing(), mark, strict=True):
            del items[length:]

    def _growing(self) -> tuple[list[Any], ...]:
        return self.temps, self.constants, self.ops, self.swaps, self.left_out

    def shader_keys(self) -> list[str]:
        keys = []
        for op in self.ops:
            if isinstance(op, Launch):
                keys.append(op.shader.key)
                if op.planner:
                    keys.append(op.planner.key)
        return keys

    def allocate(
        self,
        type: str,
        itemsize: int,
        shape: tuple[int, ...],
        start: str,
        array: str | None = None,
    ) -> Operand:
        operand = Operand(len(self.given) + len(self.temps), type, itemsize, shape)
        self.temps.append(Temp(operand, start != "overwritten", array))
        return operand

    def constant(self, type: str, number: float, data: bytes) -> Operand:
        self.constants.append(data)
        return Operand(-len(self.constants), type, len(data), (), number)
