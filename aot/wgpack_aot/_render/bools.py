"""Baking each bool in workgroup memory as a u32, since NVIDIA loses stores to them.

A type that holds a bool has a *twin* with u32 in its place. Workgroup variables, and
pointers to them, are given the twin. A load is then wrapped in a function that gives
the type as it was written, and the right side of a store in one that gives the twin:

    seen[i] |= !seen[j];    becomes    seen[i] |= wp_words0(!wp_bools0(seen[j]));

A word is 0 or 1, so `&=` and `|=` mean what they did. WGSL counts a bool as four
bytes, so the memory's size stays as it was too.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .._wgsl.fields import parts
from .._wgsl.parser import operand_at
from .._wgsl.references import Body, Reference, bodies
from .._wgsl.syntax import Expression, Module, TypedName
from .._wgsl.tokens import TokenKind, WgslError, tokenize
from .._wgsl.types import ArrayType, PlainType, StructType, Type, Types, part_of
from . import prelude, text


def with_words_for_bools(module: Module) -> str:
    """Return the module's code. Lines stay as they are, and new ones come last."""
    twins = _Twins(module)
    edits = list(twins.retypings())
    if not edits:
        return module.code
    for body in bodies(module):
        edits += twins.conversions(body)
    return "\n".join([text.edit_within_lines(module.code, edits), *twins.lines])


@dataclass(frozen=True)
class _Written:
    """A type and its spelling. naga tells an array from the same one by an alias."""

    type: Type
    node: Expression | None = None  # A vector's part is written nowhere.

    @property
    def holds_bool(self) -> bool:
        plain = (part for part in parts(self.type) if isinstance(part, PlainType))
        return any(part.scalar == "bool" for part in plain)


class _Twins:
    def __init__(self, module: Module) -> None:
        self._module, self._types = module, Types(module)
        self.lines: list[str] = []  # The structs and functions that the edits need.
        self._declared: set[str] = set()
        self._numbers: dict[str, int] = {}  # Of the types that are converted.

    def retypings(self) -> Iterator[text.Edit]:
        """Yield the edits to the types of variables and of pointers."""
        module = self._module
        nodes = [variable.type for variable in module.variables("workgroup")]
        tokens = tokenize(module.code) if "ptr" in module.code else []
        for i, token in enumerate(tokens[:-1]):
            if token.text == "ptr" and tokens[i + 1].kind is TokenKind.LIST_START:
                nodes.append(module.pointee(operand_at(tokens, i), "workgroup"))
        for node in nodes:
            if node and (written := self._with_bools(node)):
                yield node.start, node.end, self._twin(written)

    def conversions(self, body: Body) -> Iterator[text.Edit]:
        """Yield the edits to a function's loads and stores."""
        for use in body.uses():
            if use.kind == "pointer" or not (written := self._type(use.reference)):
                continue
            if use.value:
                yield from self._wrap(*use.value, self._converter(written, "words"))
            elif use.kind == "load":
                function = self._converter(written, "bools")
                yield from self._wrap(use.node.start, use.node.end, function)
            else:
                raise WgslError("a bool cannot be counted up or down", use.node.start)
        for call, callee in body.calls():
            name, *arguments = call.operands
            if name.text == "workgroupUniformLoad" and not callee and arguments:
                found = body.reference(arguments[0])
                if found and (written := self._type(found)):
                    function = self._converter(written, "bools")
                    yield from self._wrap(call.start, call.end, function)

    def _wrap(self, start: int, end: int, function: str) -> list[text.Edit]:
        code = self._module.code
        start = end - len(code[start:end].lstrip(" "))
        space = " " * code[start - 1].isalpha()  # As in `if(seen)`.
        return [(start, start, f"{space}{function}("), (end, end, ")")]

    def _with_bools(self, node: Expression) -> _Written | None:
        with contextlib.suppress(WgslError):  # Measuring it will say what is wrong.
            written = _Written(self._types.resolve(node), node)
            return written if written.holds_bool else None
        return None

    def _type(self, found: Reference) -> _Written | None:
        """Return a reference's type, if it is workgroup memory that holds a bool."""
        root = found.root
        if isinstance(root, TypedName):
            node = self._module.pointee(root.type, "workgroup")
        else:
            node = root.type if root.qualifiers[:1] == ("workgroup",) else None
        if not node or not (written := self._with_bools(node)):
            return None
        for step in found.path:
            if (type := part_of(written.type, step)) is None:
                problem = "is no part of its variable's type"
                raise WgslError(f"{self._module.text(step)} {problem}", step.start)
            written = self._inside(written).get(step.text, _Written(type))
        return written if written.holds_bool else None

    def _inside(self, outer: _Written) -> dict[str, _Written]:
        """Return a struct's members by name, or an array's element under no name."""
        if isinstance(outer.type, StructType):
            sources = self._module.names[outer.type.name].members
            pairs = zip(outer.type.members, sources, strict=True)
            return {m.name: _Written(m.type, source.type) for m, source in pairs}
        if isinstance(outer.type, ArrayType) and outer.node:
            element = self._module.unalias(outer.node).operands[0]
            return {"": _Written(outer.type.element, element)}
        return {}

    def _spelling(self, written: _Written) -> str:
        node = written.node
        return self._text(node.start, node.end) if node else str(written.type)

    def _twin(self, written: _Written) -> str:
        type, inside = written.type, self._inside(written)
        if not written.holds_bool:
            return self._spelling(written)
        if isinstance(type, PlainType):
            return str(replace(type, scalar="u32"))
        if isinstance(type, ArrayType):
            return f"array<{self._twin(inside[''])}, {self._length(type)}>"
        if self._is_new(name := f"wp_{type.name}_words"):
            members = [
                f"{self._text(m.start, m.type.start)} {self._twin(inside[m.name])}"
                for m in self._module.names[type.name].members
            ]
            self.lines += prelude.struct(name, members)
        return name

    def _length(self, array: ArrayType) -> str:
        if array.length is None:
            raise WgslError("this array needs a length", array.start)
        return self._text(array.length.start, array.length.end)

    def _text(self, start: int, end: int) -> str:
        return " ".join(self._module.code[start:end].split())

    def _is_new(self, name: str) -> bool:
        is_new = name not in self._declared
        self._declared.add(name)
        return is_new

    def _converter(self, written: _Written, to: Literal["words", "bools"]) -> str:
        """Return the function from a type to its twin, or from the twin to it."""
        if not written.holds_bool:
            return ""  # Brackets alone leave a value as it is.
        own, twin = self._spelling(written), self._twin(written)
        source, target = (own, twin) if to == "words" else (twin, own)
        name = f"wp_{to}{self._numbers.setdefault(own, len(self._numbers))}"
        if not self._is_new(name):
            return name
        inner = {n: self._converter(w, to) for n, w in self._inside(written).items()}
        if isinstance(written.type, ArrayType):
            count = f"u32({self._length(written.type)})"
            body = [
                "var wp_items = wp_value;",
                f"var wp_result: {target};",
                f"for (var wp_i = 0u; wp_i < {count}; wp_i++) {{",
                f"  wp_result[wp_i] = {inner['']}(wp_items[wp_i]);",
                "}",
                "return wp_result;",
            ]
        else:
            members = [f"{call}(wp_value.{member})" for member, call in inner.items()]
            body = [f"return {target}({', '.join(members) or 'wp_value'});"]
        head = f"fn {name}(wp_value: {source}) -> {target} {{"
        self.lines += [head, *(f"  {line}" for line in body), "}"]
        return name
