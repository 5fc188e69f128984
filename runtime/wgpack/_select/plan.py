"""What selection decides for a call, as plain data that needs no device."""

from dataclasses import dataclass, field

from .._spec.expressions import Operand
from .._spec.fold import Grid
from .._spec.records import Layout


@dataclass(frozen=True, slots=True)
class Count:
    """A value that lives on the GPU, and the most that it may be."""

    operand: Operand
    max: int


@dataclass(frozen=True, slots=True)
class Temp:
    """A tensor that the call allocates: an output or scratch."""

    operand: Operand
    start: str


@dataclass(frozen=True, slots=True)
class Zero:
    operand: Operand


@dataclass(frozen=True, slots=True)
class Shader:
    """One shader's arguments, with an operand or None for each storage binding."""

    key: str
    operands: tuple[Operand | None, ...]
    uniforms: bytes


@dataclass(frozen=True, slots=True)
class Launch:
    """One dispatch. With a planner, `grid` covers the most that it could ask for."""

    shader: Shader
    grid: Grid
    views: dict[str, tuple[int, ...]]
    plan: bytes | None
    planner: Shader | None


@dataclass(slots=True)
class Plan:
    """A call's commands.

    Slots number the caller's tensors and then `temps`. A number that stands for a
    tensor has slot -1 - i, and its bytes are `constants[i]`.
    """

    given: list[Operand]
    temps: list[Temp] = field(default_factory=list)
    constants: list[bytes] = field(default_factory=list)
    ops: list[Launch | Zero] = field(default_factory=list)
    outputs: dict[str, Operand] = field(default_factory=dict)
    structs: dict[str, Layout] = field(default_factory=dict)
    rejected: list[str] = field(default_factory=list)

    def allocate(
        self, type: str, itemsize: int, shape: tuple[int, ...], start: str
    ) -> Operand:
        operand = Operand(len(self.given) + len(self.temps), type, itemsize, shape)
        self.temps.append(Temp(operand, start))
        return operand

    def constant(self, type: str, data: bytes) -> Operand:
        self.constants.append(data)
        return Operand(-len(self.constants), type, len(data), ())
