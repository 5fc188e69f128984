"""What a storage buffer's type means for a tensor, and a uniform's for arguments."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from wgpack._spec.layout import ITEMSIZE, padded_shape
from wgpack._spec.records import Field, Layout

from . import fields
from .reflect import Shader
from .syntax import Declaration
from .tokens import WgslError
from .types import ArrayType, PlainType, StructType, Type, is_runtime_sized


@dataclass(frozen=True)
class Storage:
    """A buffer: `fixed` bytes, and then one or more items of `stride` bytes, if any."""

    element: str  # The tensor's type: a scalar, or one of `structs`.
    fixed: int
    stride: int
    least: int  # The bytes that WebGPU requires: with one item, and a struct's padding.
    # The tensor's shape if the buffer's size is fixed, and else one item's.
    shape: tuple[int, ...]
    # Whether the innermost rows have three numbers and the room of four.
    is_padded: bool
    structs: tuple[StructType, ...]
    # The struct that ends in the items, as far as they start.
    header: tuple[str, Layout] | None = None

    @property
    def is_framed(self) -> bool:
        """Whether it has items, and one of them alone is too little."""
        return self.least > self.stride > 0

    @property
    def unit(self) -> int:
        """The bytes of which any size that fits is a multiple."""
        return math.gcd(self.fixed, self.stride)


@dataclass(frozen=True)
class UniformMember:
    """A member of a uniform's struct, or the uniform itself if it is no struct."""

    name: str
    is_whole: bool
    type: Type
    field: Field  # Its offset counts from the start of the uniform.
    start: int
    is_read: bool


def storage_of(shader: Shader, variable: Declaration) -> Storage:
    types, type = shader.types, _type_of(shader, variable)
    header, fixed = None, 0
    if isinstance(type, StructType) and is_runtime_sized(type):
        *members, last = type.members
        *offsets, fixed = types.measure(type).offsets
        described = [
            fields.field_of(types, member.name, member.type, variable.start)
            for member in members
        ]
        for field, offset in zip(described, offsets, strict=True):
            field["offset"] = offset
        header = (type.name, Layout(size=fixed, fields=described)) if fixed else None
        item = last.type
    else:
        item = type
    if isinstance(item, ArrayType) and item.length is None:
        item = item.element
        stride = types.measure(item).stride
    else:
        fixed, stride = types.measure(item).size, 0
    field = fields.field_of(types, variable.name, item, variable.start)
    inner = fields.innermost(types, item)[1]
    element = inner.name if isinstance(inner, StructType) else inner.scalar
    shape = padded_shape(field)
    is_padded = isinstance(inner, PlainType) and inner.rows == 3
    if is_padded and len(shape) == 1:
        shape, is_padded = ((4,), True) if stride else (shape, False)
    parts = list(fields.parts(type))
    structs = [p for p in parts if isinstance(p, StructType)]
    if stride and isinstance(type, StructType):
        structs.remove(type)
    if header:
        scalars = {part.scalar for part in parts if isinstance(part, PlainType)}
        element = scalars.pop() if len(scalars) == 1 else "u32"
        if math.gcd(fixed, stride) % ITEMSIZE[element]:
            element = "f16"
    least = types.measure(type).size
    return Storage(
        element, fixed, stride, least, shape, is_padded, tuple(structs), header
    )


def uniform_members(
    shader: Shader, variable: Declaration, entry: str
) -> Iterator[UniformMember]:
    types, type, name = shader.types, _type_of(shader, variable), variable.name
    if not isinstance(type, StructType):
        field = fields.field_of(types, name, type, variable.start)
        yield UniformMember(name, True, type, field, variable.start, is_read=True)
        return
    used = shader.used_by(entry)
    after = [
        [token.text for token in tokens[i + 1 : i + 3]]
        for tokens, i in shader.mentions(used)
        if tokens[i].text == name
    ]
    is_copied = any(words[:1] != ["."] for words in after)
    dotted = {
        member.text
        for tokens in map(shader.tokens, used)
        for dot, member in itertools.pairwise(tokens)
        if dot.text == "."
    }
    written = shader.module.names[type.name].members
    offsets = types.measure(type).offsets
    for member, source, offset in zip(type.members, written, offsets, strict=True):
        field = fields.field_of(types, member.name, member.type, source.start)
        field["offset"] = offset
        is_read = [".", member.name] in after
        if is_copied:  # Any member of a copy may be read, but padding seldom is.
            is_read = member.name in dotted or not member.name.startswith("_")
        yield UniformMember(
            member.name, False, member.type, field, source.start, is_read
        )


def _type_of(shader: Shader, variable: Declaration) -> Type:
    for found in shader.used_by(variable.name).values():
        if found.keyword == "override":
            raise WgslError(
                f"the binding {variable.name} cannot depend on the override "
                f"{found.name}",
                variable.start,
            )
    return shader.types.of(variable)
