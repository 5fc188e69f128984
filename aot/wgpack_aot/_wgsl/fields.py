"""Host-shareable types as a bundle records them, and as a manifest spells them."""

import math
from collections.abc import Iterator

from wgpack._bundle.verify import MAX_FIELD_DEPTH, MAX_STRUCT_BYTES
from wgpack._spec.records import Field, Layout

from .tokens import WgslError
from .types import ArrayType, PlainType, StructMember, StructType, Type, Types

SHAREABLE = ("f32", "f16", "i32", "u32")
# A record repeats a struct wherever it is used, so a few lines could make millions.
_MAX_FIELDS = 4096


def parts(type: Type) -> Iterator[Type]:
    """Yield a type and all that are inside it, each struct once."""
    pending, seen = [type], set()
    while pending:
        match part := pending.pop():
            case StructType(name, members):
                if name in seen:
                    continue
                seen.add(name)
                pending += [member.type for member in reversed(members)]
            case ArrayType(element, _):
                pending.append(element)
        yield part


def innermost(types: Types, type: Type) -> tuple[list[int], PlainType | StructType]:
    """Return the lengths of the arrays around a type, and that type."""
    lengths = []
    while isinstance(type, ArrayType):
        lengths.append(types.length(type))
        type = type.element
    return lengths, type


def spell_type(types: Types, type: Type) -> str:
    """Return WGSL for a type, with no aliases and no named constants."""
    if isinstance(type, ArrayType):
        return f"array<{spell_type(types, type.element)}, {types.length(type)}>"
    return type.name if isinstance(type, StructType) else str(type)


def spell_layout(types: Types, member: StructMember) -> str:
    """Return a member's @align and @size, each followed by a space."""
    return implied_alignment(types, member) + "".join(
        f"@{name}({types.constants.integer(arguments[0])}) "
        for name in ("align", "size")
        if (arguments := member.attributes.get(name))
    )


def implied_alignment(types: Types, member: StructMember) -> str:
    """Return an @align for a member whose type has one inside, and else "".

    By WGSL's rules it changes nothing. But naga forgets that a struct is as aligned as
    its members were told to be, and would put this member elsewhere.
    """
    structs = (part for part in parts(member.type) if isinstance(part, StructType))
    has_one = any("align" in m.attributes for s in structs for m in s.members)
    if "align" in member.attributes or not has_one:
        return ""
    return f"@align({types.measure(member.type).alignment}) "


def suits_a_uniform(types: Types, type: Type) -> bool:
    """Say whether a uniform buffer can hold a type everywhere. Storage always can.

    Arrays and structs there keep to multiples of 16 bytes. So must a matrix's columns,
    since on Vulkan naga misreads those of any other that is inside a nested struct.
    """
    for part in parts(type):
        size, alignment, offsets = types.measure(part)
        if isinstance(part, StructType):
            edges = []
            for member, *ends in zip(
                part.members, offsets, [*offsets[1:], 0], strict=True
            ):
                edges += ends if not isinstance(member.type, PlainType) else []
        elif isinstance(part, ArrayType):
            edges = [size // types.length(part)]
        else:
            edges = [alignment] if part.columns > 1 else []
        if any(edge % 16 for edge in edges):
            return False
    return True


def field_of(types: Types, name: str, type: Type, at: int) -> Field:
    """Describe a value at offset 0. `at` is the position that an error names."""
    count = 0

    def describe(name: str, type: Type, offset: int, depth: int) -> Field:
        nonlocal count
        count += depth > 1
        if count > _MAX_FIELDS or depth > MAX_FIELD_DEPTH:
            raise WgslError(
                f"the structs inside a type may have {_MAX_FIELDS} fields in all, "
                f"nested {MAX_FIELD_DEPTH} deep, and these have more",
                at,
            )
        shape, inner = innermost(types, type)
        length = math.prod(shape)
        field = Field(name=name, type="struct", length=length, offset=offset)
        if isinstance(inner, StructType):
            size, _, offsets = types.measure(inner)
            fields = [
                describe(member.name, member.type, start, depth + 1)
                for member, start in zip(inner.members, offsets, strict=True)
            ]
            field["shape"], field["members"] = shape, Layout(size=size, fields=fields)
        elif inner.scalar not in SHAREABLE:
            raise WgslError(
                f"{name} holds {inner.scalar}, but a buffer holds only "
                f"{', '.join(SHAREABLE)}",
                at,
            )
        else:
            shape += [n for n in (inner.columns, inner.rows) if n > 1]
            # In an array or a matrix, a vector of three takes the room of four.
            pitch = 4 if inner.rows == 3 and len(shape) > 1 else inner.rows
            field["type"], field["length"] = (
                inner.scalar,
                length * inner.columns * pitch,
            )
            if len(shape) > 1:
                field["shape"] = shape
        if len(shape) > MAX_FIELD_DEPTH:
            raise WgslError(f"{name} has over {MAX_FIELD_DEPTH} dimensions", at)
        return field

    if (size := types.measure(type).size) > MAX_STRUCT_BYTES:
        limit = f"the limit is {MAX_STRUCT_BYTES:,}"
        raise WgslError(f"{name} takes {size:,} bytes, and {limit}", at)
    return describe(name, type, 0, 0)
