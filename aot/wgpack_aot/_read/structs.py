"""A manifest's structs, and the types that its uniforms spell out.

They are written in WGSL's words, so they are joined into a WGSL module and read by the
same parser as a shader, and laid out by the same rules.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from wgpack._spec.records import Field, Layout

from .._support.errors import suggest
from .._wgsl import fields
from .._wgsl.parser import parse
from .._wgsl.syntax import Module
from .._wgsl.tokens import WgslError, locate
from .._wgsl.types import PlainType, Types, UnknownType
from . import reserved
from .toml import Node

_FIELD = re.compile(r"\s*((?:@\s*(?:align|size)\s*\(\s*\w+\s*\)\s*)*)([\w<>,\s]+)")
_PROBE = "wp_type"


class Composite(TypedDict):
    """The type of a uniform that is more than a scalar or a vector."""

    wgsl: str
    field: Field
    alignment: int  # In a uniform block.
    needs_storage: bool


class Structs:
    """The layout of each struct, and its members as WGSL."""

    def __init__(self, table: Node) -> None:
        # The module's lines, each with the entry that it came from.
        self._lines: list[tuple[str, Node]] = []
        self._names = list(table.table())
        for title, node in table.table().items():
            if not node.table():
                raise node.error("needs at least one field")
            self._lines.append((f"struct {title} {{", node))
            self._lines += [(_member(n, m), m) for n, m in node.table().items()]
            self._lines.append(("}", node))
        self.layouts: dict[str, Layout] = {}
        self.members: dict[str, list[str]] = {}
        with self._reading(self._lines) as (module, types):
            for title in self._names:
                declared = module.names[title]
                struct = types.struct(declared)
                field = fields.field_of(types, title, struct, declared.start)
                self.layouts[title] = field["members"]
                self.members[title] = [
                    f"{fields.spell_layout(types, member)}{member.name}: "
                    + fields.spell_type(types, member.type)
                    for member in struct.members
                ]

    def uniform_type(self, name: str, node: Node) -> PlainType | Composite:
        """Read a uniform's type, which is plain if it is a scalar or a vector."""
        found = _FIELD.fullmatch(node.text())
        if not found or found[1]:
            raise node.error(f"{node.value!r} is not a type")
        line = f"var<uniform> {_PROBE}: {' '.join(node.value.split())};"
        with self._reading([*self._lines, (line, node)]) as (module, types):
            variable = module.names[_PROBE]
            type = types.of(variable)
            field = fields.field_of(types, name, type, variable.start)
            if any(isinstance(p, PlainType) and p.atomic for p in fields.parts(type)):
                raise node.error("a uniform cannot hold an atomic")
            if isinstance(type, PlainType) and type.columns == 1:
                return type
            return {
                "wgsl": fields.spell_type(types, type),
                "field": field,
                "alignment": max(types.measure(type).alignment, 16),
                "needs_storage": not fields.suits_a_uniform(types, type),
            }

    @contextmanager
    def _reading(self, lines: list[tuple[str, Node]]) -> Iterator[tuple[Module, Types]]:
        module = parse("\n".join(text for text, _ in lines))
        try:
            for piece in module.unreadable:
                raise piece.error
            yield module, Types(module)
        except WgslError as error:
            hint = ""
            if isinstance(error, UnknownType):
                hint = suggest(error.name, [*fields.SHAREABLE, *self._names])
            line, _ = locate(module.code, error.position)
            raise lines[line - 1][1].error(f"{error}{hint}") from None


def _member(name: str, node: Node) -> str:
    if not node.is_reflected:
        objection = reserved.python_objection(name)
        if objection := objection or reserved.wgsl_objection(name, builtins=False):
            raise node.error(f"the name {name!r} {objection}")
    found = _FIELD.fullmatch(node.text())
    if not found:
        raise node.error(
            f"{node.value!r} is not a field's type: write one as WGSL does, perhaps "
            "after @align(N) and @size(N)"
        )
    return " ".join(f"{found[1]} {name}: {found[2]},".split())
