"""What the parser makes of a module. `code[node.start : node.end]` is a node's text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from .tokens import WgslError, spellings

# The scalar type that the last letter of `1u` or of `vec3u` stands for.
SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
# It gives a matrix's columns, the rows, and such a letter.
VECTOR_OR_MATRIX = re.compile(r"(?:vec|mat([234])x)([234])([fhiu]?)")


@dataclass(frozen=True)
class Expression:
    """An expression or a type, which WGSL spells alike.

    | form     | text         | operands                       |
    |----------|--------------|--------------------------------|
    | literal  | as written   |                                |
    | name     | the name     | its template list              |
    | call     |              | a name, then the arguments     |
    | operator | the operator | one or two                     |
    | member   | the member   | the struct or vector           |
    | index    |              | the array, then the index      |
    """

    form: Literal["literal", "name", "call", "operator", "member", "index"]
    text: str
    operands: tuple["Expression", ...]
    start: int
    end: int


# Each attribute's arguments, by its name without the @.
Attributes = dict[str, tuple[Expression, ...]]


@dataclass(frozen=True)
class Directive:
    keyword: str
    arguments: tuple[str, ...]
    start: int
    end: int


@dataclass(frozen=True)
class TypedName:
    """A struct's member or a function's parameter."""

    name: str
    type: Expression
    attributes: Attributes
    start: int
    end: int


@dataclass(frozen=True)
class Declaration:
    """A var, const, override, alias, struct or fn. `start` is before its attributes."""

    keyword: str
    name: str
    attributes: Attributes
    start: int
    end: int
    # A var's address space and access mode, as far as they are written.
    qualifiers: tuple[str, ...] = ()
    # The type that is stated, that an alias stands for, or that a function returns.
    type: Expression | None = None
    value: Expression | None = None
    # A struct's members, or a function's parameters.
    members: tuple[TypedName, ...] = ()
    # The position of the brace that opens a function's body.
    body: int | None = None


@dataclass(frozen=True)
class Unreadable:
    """A stretch of module scope that is not WGSL."""

    error: WgslError
    start: int
    end: int


@dataclass
class Module:
    code: str
    directives: list[Directive] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    # The first declaration of each name.
    names: dict[str, Declaration] = field(default_factory=dict)

    def text(self, node: Expression | Directive | Declaration | Unreadable) -> str:
        return self.code[node.start : node.end]

    def unalias(self, type: Expression) -> Expression:
        """Return the type that a name stands for, through any aliases."""
        seen = set()
        while (alias := self.names.get(type.text)) and alias.keyword == "alias":
            if alias.type is None or alias.name in seen:
                raise WgslError(f"the alias {alias.name} names no type", alias.start)
            seen.add(alias.name)
            type = alias.type
        return type

    def pointee(self, type: Expression, space: str) -> Expression | None:
        """Return the type that is pointed to, if this is a pointer into `space`."""
        pointer = self.unalias(type)
        is_pointer = pointer.text == "ptr" and len(pointer.operands) > 1
        is_into = is_pointer and pointer.operands[0].text == space
        return pointer.operands[1] if is_into else None

    def variables(self, space: str) -> list[Declaration]:
        return [d for d in self.declarations if d.qualifiers[:1] == (space,)]

    def reachable(self, entry: str) -> set[str]:
        """Return `entry`, the words in it, those in what they name, and so on.

        Scopes are not followed: a local name counts as the declaration that it hides.
        """
        found, pending = {entry}, [entry]
        while pending:
            if declaration := self.names.get(pending.pop()):
                new = set(_unqualified(self.text(declaration))) - found
                found |= new
                pending += new
        return found


def _unqualified(code: str) -> Iterator[str]:
    """Yield each token that is not the name of a member or of an attribute."""
    words = spellings(code)
    for before, word in zip(["", *words], words, strict=False):
        if before not in (".", "@"):
            yield word
