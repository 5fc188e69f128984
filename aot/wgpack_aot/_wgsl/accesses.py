"""Finding the places where a function indexes memory, and the type that it indexes.

A function's tokens are read in order, with a stack of scopes that gives the type of
each name where that is plain: a variable or parameter that states it, or a `let` or
`var` made from a part of one, or from a pointer to it. Wherever such a name starts an
expression, the parser reads that expression, and its members and indices are followed
through the type. What has no known type is passed over.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .parser import local_at, operand_at
from .references import BEFORE_AN_EXPRESSION
from .syntax import Declaration, Expression, Module
from .tokens import Token, TokenKind, WgslError, spellings, tokenize
from .types import ArrayType, Type, Types, part_of

TEXEL_CALLS = ("textureLoad", "textureStore")


@dataclass(frozen=True)
class Memory:
    """A variable or a part of one. `type` is None unless memory can hold it."""

    label: str
    type: Type | None
    # The module-scope variable that it is in, if any.
    variable: Declaration | None = None
    # The name of a whole variable's or a parameter's type, such as texture_2d.
    kind: str = ""


@dataclass(frozen=True)
class Access:
    """An index into `memory`, or the argument of a call that stands for one."""

    memory: Memory
    index: Expression
    call: str | None = None


class AccessFinder:
    """`accessors` maps a function to the variable that its first argument indexes."""

    def __init__(self, module: Module, accessors: dict[str, str]) -> None:
        self._module, self._types = module, Types(module)
        self._accessors = accessors
        self._scopes: list[dict[str, Memory | None]] = [{}]
        for found in module.declarations:
            if found.keyword == "var":
                type = self._resolve(found.type or _constructor(found.value))
                self._scopes[0][found.name] = Memory(
                    found.name, type, found, self._kind(found.type)
                )

    def find(self, function: Declaration) -> list[Access]:
        assert function.body is not None
        tokens = tokenize(self._module.code, function.body, function.end)
        del self._scopes[1:]
        self._scopes.append({})
        for parameter in function.members:
            type, kind = self._resolve(parameter.type), self._kind(parameter.type)
            self._scopes[-1][parameter.name] = Memory(parameter.name, type, None, kind)
        found: dict[int, Access] = {}
        for i in self._walk(tokens):
            with contextlib.suppress(WgslError):  # A compiler will explain it.
                for access in self._starting_at(tokens, i):
                    found[access.index.start] = access
        return list(found.values())

    def _walk(self, tokens: list[Token]) -> Iterator[int]:
        """Yield each token's index, with the scopes as they are at that token."""
        # The scopes that a `for` opened, by their depth. Each ends with its body.
        loops: list[int] = []
        declared: Declaration | None = None
        for i, token in enumerate(tokens):
            if token.text in ("{", "for"):
                self._scopes.append({})
                loops += [len(self._scopes)] * (token.text == "for")
            elif token.text == "}" and len(self._scopes) > 2:
                self._scopes.pop()
                if loops[-1:] == [len(self._scopes)]:
                    del self._scopes[-1], loops[-1]
            elif token.text in ("let", "var", "const"):
                declared = local_at(self._module.code, token.start)
            elif token.text == ";" and declared:
                # Until here the name was the outer one, as in `let x = x[i];`.
                self._scopes[-1][declared.name] = self._local(declared)
                declared = None
            else:
                yield i

    def _starting_at(self, tokens: list[Token], i: int) -> Iterator[Access]:
        before, token = tokens[i - 1], tokens[i]
        if before.text in (".", "@"):
            return
        is_argument = before.kind is TokenKind.LIST_END or (
            before.kind is TokenKind.NAME and before.text not in BEFORE_AN_EXPRESSION
        )
        if token.text in self._accessors or token.text.startswith("texture"):
            yield from self._call(operand_at(tokens, i))
        if self._lookup(token.text) or (token.text == "(" and not is_argument):
            node = operand_at(tokens, i)
            while node.form in ("member", "index"):
                inner = node.operands[0]
                if node.form == "index" and (memory := self._memory(inner)):
                    yield Access(memory, node.operands[1])
                node = inner

    def _call(self, node: Expression) -> Iterator[Access]:
        while node.form in ("member", "index"):
            node = node.operands[0]
        if node.form != "call" or len(node.operands) < 2:
            return
        name, first, *rest = node.operands
        if name.text in self._accessors:
            if memory := self._scopes[0].get(self._accessors[name.text]):
                yield Access(memory, first, name.text)
        elif name.text in TEXEL_CALLS and rest and (memory := self._memory(first)):
            yield Access(memory, rest[0], name.text)

    def _lookup(self, name: str) -> Memory | None:
        return next((s[name] for s in reversed(self._scopes) if name in s), None)

    def _memory(self, node: Expression) -> Memory | None:
        """Return what an expression names, or points to."""
        if node.form == "name":
            return self._lookup(node.text)
        if node.form == "operator":
            is_pointer = len(node.operands) == 1 and node.text in ("&", "*")
            return self._memory(node.operands[0]) if is_pointer else None
        if node.form not in ("member", "index"):
            return None
        outer = self._memory(node.operands[0])
        if outer is None or (type := part_of(outer.type, node)) is None:
            return None
        step = f".{node.text}" if node.form == "member" else "[]"
        return replace(outer, label=outer.label + step, type=type)

    def _local(self, local: Declaration) -> Memory | None:
        if local.keyword == "const":
            return None  # It may be used where no function can be called.
        if local.value and (source := self._memory(local.value)):
            is_pointer = local.value.form in ("operator", "name")
            unsized = isinstance(source.type, ArrayType) and not source.type.length
            keeps_name = local.keyword == "let" and (is_pointer or unsized)
            return source if keeps_name else Memory(local.name, source.type)
        written = local.type or _constructor(local.value)
        return Memory(local.name, self._resolve(written))

    def _kind(self, type: Expression | None) -> str:
        try:
            return self._module.unalias(type).text if type else ""
        except WgslError:
            return ""

    def _resolve(self, node: Expression | None) -> Type | None:
        if node is None:
            return None
        if node.text == "ptr" and len(node.operands) > 1:
            node = node.operands[1]
        # `Types` would take a local constant for the module's of the same name.
        words = spellings(self._module.text(node))
        if any(word in scope for scope in self._scopes[2:] for word in words):
            return None
        try:
            return self._types.resolve(node)
        except WgslError:
            return None


def _constructor(value: Expression | None) -> Expression | None:
    return value.operands[0] if value and value.form == "call" else None
