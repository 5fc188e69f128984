"""Following an expression back to the variable or the parameter that it is a part of.

A pointer cannot be stored or returned, so it is either a parameter or a `let` whose
value says where it points. After `let p = &tiles[i];`, the expression `(*p).seen` is
therefore the variable `tiles`, an index and a member.
"""

import bisect
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .parser import local_at, operand_at
from .scopes import declarers
from .syntax import Declaration, Expression, Module, TypedName
from .tokens import ASSIGNMENTS, Token, TokenKind, WgslError, tokenize

BEFORE_AN_EXPRESSION = ("case", "if", "return", "switch", "while")


@dataclass(frozen=True)
class Reference:
    """A variable or a parameter, and the members and indices that lead into it."""

    root: Declaration | TypedName
    path: tuple[Expression, ...] = ()
    is_pointer: bool = False


@dataclass(frozen=True)
class Use:
    """A whole reference in a body. An update is a store that reads too, as `+=` is."""

    node: Expression
    reference: Reference
    kind: Literal["load", "store", "update", "pointer"]
    # Where the right side of an assignment starts and ends.
    value: tuple[int, int] | None = None


class Body:
    """A function, and what the names in it mean."""

    def __init__(self, module: Module, function: Declaration) -> None:
        self._module, self.function = module, function
        self.tokens = tokenize(module.code, function.start, function.end)
        self._starts = [token.start for token in self.tokens]
        self._declarers = dict(declarers(function, self.tokens))

    def meaning(self, index: int) -> Declaration | TypedName | None:
        """Return what declares the name at a token. It is None for a built-in one."""
        if index not in self._declarers:
            return None
        if (start := self._declarers[index]) is None:
            return self._module.names.get(self.tokens[index].text)
        parameter = next((p for p in self.function.members if p.start == start), None)
        return parameter or local_at(self._module.code, start)

    def indices(self, node: Expression) -> range:
        """Return the indices of an expression's tokens."""
        return range(self.index_at(node.start), self.index_at(node.end))

    def index_at(self, position: int) -> int:
        return bisect.bisect_left(self._starts, position)

    def calls(self) -> Iterator[tuple[Expression, Declaration | None]]:
        """Yield each call, with the module's declaration of its name if it has one."""
        for i, start in self._declarers.items():
            if start is None and self.tokens[i + 1].text == "(" and self._in_body(i):
                with contextlib.suppress(WgslError):  # As for the bracket of a `for`.
                    node = operand_at(self.tokens, i)
                    while node.form in ("member", "index"):
                        node = node.operands[0]
                    yield node, self._module.names.get(self.tokens[i].text)

    def locals(self) -> Iterator[Declaration]:
        """Yield each `let`, `var` and `const`."""
        for token in self.tokens:
            is_keyword = token.text in ("let", "var", "const")
            if is_keyword and (found := local_at(self._module.code, token.start)):
                yield found

    def reference(self, node: Expression) -> Reference | None:
        """Return what an expression is a part of. None stands for a computed value."""
        if node.form == "name":
            return self.named(self._name_in(node))
        inner = self.reference(node.operands[0]) if _leads_inwards(node) else None
        if inner is None:
            return None
        if node.form == "operator":
            return replace(inner, is_pointer=node.text == "&")
        return Reference(inner.root, (*inner.path, node))

    def uses(self) -> Iterator[Use]:
        """Yield each reference that is not just the start of a longer one."""
        seen = set()
        for i in filter(self._may_start_a_reference, range(len(self.tokens))):
            try:
                node = name = operand_at(self.tokens, i)
            except WgslError:
                continue  # A compiler will explain it.
            while _leads_inwards(name):
                name = name.operands[0]
            if (found := self.reference(node)) and self._name_in(name) not in seen:
                seen.add(self._name_in(name))
                yield self._use(node, found)

    def _use(self, node: Expression, found: Reference) -> Use:
        operator, *rest = self.tokens[self.indices(node).stop :]
        if found.is_pointer:
            return Use(node, found, "pointer")
        if operator.text in ASSIGNMENTS:
            value = operator.end, _statement_end(rest)
            return Use(
                node, found, "store" if operator.text == "=" else "update", value
            )
        is_step = self._module.code.startswith(("++", "--"), operator.start)
        return Use(node, found, "update" if is_step else "load")

    def named(self, index: int) -> Reference | None:
        """Return what the name at a token is a part of."""
        found = self.meaning(index)
        if isinstance(found, TypedName):
            is_pointer = self._module.unalias(found.type).text == "ptr"
            return Reference(found, (), is_pointer)
        if found is None:
            # A template's tensors are declared after its text is read.
            name = self.tokens[index]
            return Reference(Declaration("var", name.text, {}, name.start, name.end))
        if found.keyword not in ("var", "let"):
            return None
        if found.keyword == "let" and found.value:
            target = self.reference(found.value)
            if target and target.is_pointer:
                return target
        return Reference(found)

    def _name_in(self, name: Expression) -> int:
        """Return the index of a name's token, past any brackets around it."""
        return next(i for i in self.indices(name) if self.tokens[i].text != "(")

    def _in_body(self, index: int) -> bool:
        return self.tokens[index].start > (self.function.body or 0)

    def _may_start_a_reference(self, index: int) -> bool:
        before, token = self.tokens[index - 1], self.tokens[index]
        if not self._in_body(index):
            return False
        if token.text not in ("(", "&", "*"):
            return index in self._declarers and token.text not in BEFORE_AN_EXPRESSION
        # After an operand, these are a call's bracket and binary operators.
        if before.kind is TokenKind.SYMBOL:
            return before.text not in (")", "]")
        return before.text in BEFORE_AN_EXPRESSION


def bodies(module: Module) -> list[Body]:
    return [Body(module, f) for f in module.declarations if f.body is not None]


def _leads_inwards(node: Expression) -> bool:
    """Say whether an expression is its first operand's part, address or target."""
    is_prefix = node.form == "operator" and len(node.operands) == 1
    return node.form in ("member", "index") or (is_prefix and node.text in ("&", "*"))


def _statement_end(tokens: list[Token]) -> int:
    """Return the position of the semicolon, or of the bracket that closes a `for`."""
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0 or token.text == ";":
            return token.start
    raise WgslError("this statement never ends", tokens[0].start if tokens else 0)
