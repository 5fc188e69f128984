"""Types that live in memory, and their layout by WGSL's rules.

`Types.resolve` finds a type's structure, and evaluates nothing. So an array whose
length is beyond `Constants` still has a type, and only measuring it fails.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from wgpack._spec.fold import round_up

from .constants import Constants
from .syntax import (
    SUFFIXES,
    VECTOR_OR_MATRIX,
    Attributes,
    Declaration,
    Expression,
    Module,
)
from .tokens import WgslError

_SCALAR_SIZES = {"bool": 4, "f16": 2, "f32": 4, "i32": 4, "u32": 4}
_SCALAR_SIZES |= {"f64": 8, "i64": 8, "u64": 8}  # Extensions of wgpu's.


@dataclass(frozen=True)
class PlainType:
    """A scalar, a vector of `rows` of them, or a matrix of `columns` such vectors."""

    scalar: str
    rows: int = 1
    columns: int = 1
    atomic: bool = False

    @property
    def is_float(self) -> bool:
        return self.scalar in ("f16", "f32", "f64")

    def __str__(self) -> str:
        if self.columns > 1:
            return f"mat{self.columns}x{self.rows}<{self.scalar}>"
        if self.rows > 1:
            return f"vec{self.rows}<{self.scalar}>"
        return f"atomic<{self.scalar}>" if self.atomic else self.scalar


@dataclass(frozen=True)
class ArrayType:
    element: "Type"
    length: Expression | None  # None if the binding's size decides it.
    start: int


@dataclass(frozen=True)
class StructMember:
    name: str
    type: "Type"
    attributes: Attributes


@dataclass(frozen=True)
class StructType:
    name: str
    members: tuple[StructMember, ...]


Type = PlainType | ArrayType | StructType


def is_runtime_sized(type: Type) -> bool:
    """Say whether it is an array with no length, or a struct that ends in one."""
    last = type.members[-1].type if isinstance(type, StructType) else type
    return isinstance(last, ArrayType) and last.length is None


def part_of(type: Type | None, step: Expression) -> Type | None:
    """Return the type of a member, a swizzle or an element, if there is one."""
    if isinstance(type, StructType):
        return next((m.type for m in type.members if m.name == step.text), None)
    if isinstance(type, ArrayType):
        return type.element if step.form == "index" else None
    if type is None or type.rows == 1:
        return None
    if type.columns > 1:
        return replace(type, columns=1)
    return replace(type, rows=len(step.text) or 1)


class UnknownType(WgslError):
    """A name that is no type at all, or none that memory can hold."""

    def __init__(self, text: str, node: Expression) -> None:
        super().__init__(f"{text} is not a type that memory can hold", node.start)
        self.name = node.text


class Footprint(NamedTuple):
    size: int
    alignment: int
    offsets: tuple[int, ...] = ()  # Of a struct's members.

    @property
    def stride(self) -> int:
        """The distance between the elements of an array of this type."""
        return round_up(self.size, self.alignment)


class Types:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.constants = Constants(module)
        # Kept by name, since a struct may use another many times over.
        self._structs: dict[str, StructType] = {}
        self._footprints: dict[str, Footprint] = {}

    def of(self, variable: Declaration) -> Type:
        if variable.type is None:
            raise WgslError(f"{variable.name} has no stated type", variable.start)
        return self.resolve(variable.type)

    def struct(self, declared: Declaration) -> StructType:
        self.resolve(
            Expression("name", declared.name, (), declared.start, declared.end)
        )
        return self._structs[declared.name]

    def length(self, array: ArrayType) -> int:
        """Return the length of an array that must have one."""
        if array.length is None:
            raise WgslError("this array needs a length", array.start)
        return self._positive(array.length)

    def resolve(self, node: Expression) -> Type:
        try:
            return self._resolve(node)
        except RecursionError:
            raise WgslError(f"{node.text} contains itself", node.start) from None

    def _resolve(self, written: Expression) -> Type:
        node = self._module.unalias(written)
        declared = self._module.names.get(node.text)
        if declared and declared.keyword == "struct":
            members = (
                StructMember(m.name, self._resolve(m.type), m.attributes)
                for m in declared.members
            )
            if node.text not in self._structs:
                if not declared.members:
                    raise WgslError(f"{node.text} has no members", declared.start)
                self._structs[node.text] = StructType(node.text, tuple(members))
            return self._structs[node.text]
        shape = VECTOR_OR_MATRIX.fullmatch(node.text)
        if shape and shape[1] and shape[3] in ("i", "u"):
            shape = None  # Matrices hold floats.
        match node.text, node.operands:
            case name, () if name in _SCALAR_SIZES:
                return PlainType(name)
            case "atomic", (scalar,):
                if self._scalar(scalar) in ("bool", "f16", "f32", "f64"):
                    raise WgslError("only i32 and u32 can be atomic", node.start)
                return PlainType(self._scalar(scalar), atomic=True)
            case "array", (element,):
                return ArrayType(self._resolve(element), None, node.start)
            case "array", (element, length):
                return ArrayType(self._resolve(element), length, node.start)
            case _, () if shape and shape[3]:
                return PlainType(SUFFIXES[shape[3]], int(shape[2]), int(shape[1] or 1))
            case _, (scalar,) if shape:
                rows, columns = int(shape[2]), int(shape[1] or 1)
                type = PlainType(self._scalar(scalar), rows, columns)
                if columns == 1 or type.is_float:
                    return type
        raise UnknownType(self._module.text(node), node)

    def _scalar(self, node: Expression) -> str:
        name = self._module.unalias(node).text
        if name not in _SCALAR_SIZES:
            raise WgslError(f"{name} is not a scalar type", node.start)
        return name

    def measure(self, type: Type) -> Footprint:
        """Lay a type out. An array with no length counts as one element, its least."""
        if isinstance(type, StructType):
            if type.name not in self._footprints:
                self._footprints[type.name] = self._measure_struct(type)
            return self._footprints[type.name]
        if isinstance(type, ArrayType):
            element = self.measure(type.element)
            length = self._positive(type.length) if type.length else 1
            return Footprint(element.stride * length, element.alignment)
        scalar = _SCALAR_SIZES[type.scalar]
        alignment = scalar * (4 if type.rows == 3 else type.rows)
        size = alignment * type.columns if type.columns > 1 else scalar * type.rows
        return Footprint(size, alignment)

    def _measure_struct(self, struct: StructType) -> Footprint:
        offsets, end, widest = [], 0, 1
        for member in struct.members:
            size, alignment, _ = self.measure(member.type)
            if stated := member.attributes.get("size"):
                size = self._at_least(size, stated[0], f"the size of {member.name}")
            if stated := member.attributes.get("align"):
                what = f"the alignment of {member.name}"
                alignment = self._at_least(alignment, stated[0], what)
                if alignment.bit_count() > 1:
                    raise WgslError(f"{what} must be a power of 2", stated[0].start)
            offsets.append(round_up(end, alignment))
            end, widest = offsets[-1] + size, max(widest, alignment)
        return Footprint(round_up(end, widest), widest, tuple(offsets))

    def _positive(self, node: Expression) -> int:
        return self._at_least(1, node, "a size")

    def _at_least(self, least: int, node: Expression, what: str) -> int:
        number = self.constants.integer(node)
        if number < least:
            message = f"{what} must be {least} or more, but is {number}"
            raise WgslError(message, node.start)
        return number

    def workgroup_bytes(self, type: Type) -> int:
        """Return what a variable counts for in WebGPU's limit on workgroup memory."""
        return round_up(self.measure(type).size, 16)
