"""Parsing a module's declarations, by recursive descent.

Module scope is first cut into pieces, each ending at a semicolon or a closing brace.
Pieces are parsed one by one, so a piece that is not WGSL costs only itself, and is
left for a compiler to explain. Functions' bodies are most of the text and are skipped.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from .syntax import (
    Attributes,
    Declaration,
    Directive,
    Expression,
    Module,
    TypedName,
    Unreadable,
)
from .tokens import Token, TokenKind, WgslError, blank_comments, tokenize

T = TypeVar("T")

DIRECTIVES = ("enable", "requires", "diagnostic")
_KEYWORDS = ("var", "const", "override", "alias", "struct", "fn")

# WGSL has no strings, so in code each of these characters is a token.
_PUNCTUATION = re.compile(r"[{};]")
# Loosest first. WGSL forbids many mixtures, and orders those that it allows like this.
_LEVELS = ("||", "&&", "|", "^", "&", "== != < <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {op: n for n, level in enumerate(_LEVELS, 1) for op in level.split()}
_PREFIXES = ("-", "!", "~", "*", "&")


def parse(text: str) -> Module:
    module = Module(blank_comments(text))
    for start, brace, end in pieces(module.code):
        tokens = tokenize(module.code, start, end if brace is None else brace + 1)
        if brace is not None and all(token.text != "fn" for token in tokens):
            tokens += tokenize(module.code, brace + 1, end)
        if not tokens:
            continue
        try:
            node = _Parser(tokens, end).piece()
        except WgslError as error:
            module.unreadable.append(Unreadable(error, tokens[0].start, end))
            continue
        if isinstance(node, Directive):
            module.directives.append(node)
        elif node is not None:
            module.declarations.append(node)
            module.names.setdefault(node.name, node)
    return module


def directive_at(code: str, start: int) -> Directive | None:
    """Return the directive that starts at a position, in any scope, if one does."""
    end = code.find(";", start) + 1
    try:
        return _Parser(tokenize(code, start, end), end).directive()
    except WgslError:
        return None


def local_at(code: str, start: int) -> Declaration | None:
    """Return the `let`, `var` or `const` at a position in a function, if it is one."""
    end = code.find(";", start) + 1
    try:
        return _Parser(tokenize(code, start, end), end).declaration(
            ("let", "var", "const")
        )
    except (WgslError, RecursionError):
        return None


def operand_at(tokens: list[Token], index: int) -> Expression:
    """Return the name, call or bracket at a token, with its members and indices."""
    end = next((i for i in range(index, len(tokens)) if tokens[i].text == ";"), -1)
    try:
        return _Parser(tokens[index:end], tokens[end].start).operand()
    except RecursionError:
        raise WgslError("this is nested too deeply", tokens[index].start) from None


def pieces(code: str) -> Iterator[tuple[int, int | None, int]]:
    """Yield where each piece starts, where its first brace is, and where it ends."""
    start, brace, depth = 0, None, 0
    for mark in _PUNCTUATION.finditer(code):
        if mark[0] == "{":
            brace = mark.start() if depth == 0 else brace
            depth += 1
        elif mark[0] == "}":
            depth = max(depth - 1, 0)
        if depth == 0:
            yield start, brace, mark.end()
            start, brace = mark.end(), None
    yield start, None, len(code)


class _Parser:
    """Reads the tokens of one piece, which ends at the position `end`."""

    def __init__(self, tokens: list[Token], end: int) -> None:
        self._tokens = [*tokens, Token(TokenKind.SYMBOL, "", end)]
        self._index = 0
        self._end = end

    def piece(self) -> Directive | Declaration | None:
        """Return what the piece declares, or None if it is one that names nothing."""
        start = self._next.start
        if self._next.text in (";", "const_assert"):
            return None
        if self._next.text in DIRECTIVES:
            return self.directive()
        try:
            return self.declaration(_KEYWORDS)
        except RecursionError:
            raise WgslError("this is nested too deeply", start) from None

    def directive(self) -> Directive:
        keyword = self._name()
        if keyword.text == "diagnostic":
            self._expect("(")
            arguments = self._list(self._dotted_name, ")")
            self._expect(";")
        else:
            arguments = self._list(self._dotted_name, ";")
        return Directive(keyword.text, arguments, keyword.start, self._end)

    def declaration(self, keywords: tuple[str, ...]) -> Declaration:
        start = self._next.start
        attributes = self._attributes()
        if self._next.text not in keywords:
            raise self._unexpected("a declaration")
        keyword = self._take().text
        qualifiers = self._template_list() if keyword == "var" else ()
        head = Declaration(keyword, self._name().text, attributes, start, self._end)
        if keyword == "struct":
            self._expect("{")
            return replace(head, members=self._list(self._typed_name, "}"))
        if keyword == "fn":
            return self._function(head)
        type = value = None
        if self._accept("=" if keyword == "alias" else ":"):
            type = self._templated_name()
        if self._accept("="):
            value = self._expression()
        self._expect(";")
        words = tuple(qualifier.text for qualifier in qualifiers)
        return replace(head, qualifiers=words, type=type, value=value)

    def _function(self, head: Declaration) -> Declaration:
        self._expect("(")
        parameters, result = self._list(self._typed_name, ")"), None
        if self._accept("->"):
            self._attributes()
            result = self._templated_name()
        self._attributes()
        body = self._expect("{").start
        return replace(head, members=parameters, type=result, body=body)

    def _attributes(self) -> Attributes:
        attributes = {}
        while self._accept("@"):
            name = self._name().text
            given = self._accept("(")
            attributes[name] = self._list(self._expression, ")") if given else ()
        return attributes

    def _typed_name(self) -> TypedName:
        start = self._next.start
        attributes = self._attributes()
        name = self._name().text
        self._expect(":")
        type = self._templated_name()
        return TypedName(name, type, attributes, start, type.end)

    def _expression(self, looser: int = 0) -> Expression:
        """Read as far as the first operator whose precedence is `looser` or less."""
        start = self._next.start
        left = self.operand()
        while (
            self._next.kind is TokenKind.SYMBOL
            and _PRECEDENCE.get(self._next.text, 0) > looser
        ):
            operator = self._take().text
            right = self._expression(_PRECEDENCE[operator])
            left = Expression("operator", operator, (left, right), start, self._done)
        return left

    def operand(self) -> Expression:
        start = self._next.start
        if self._next.text in _PREFIXES:
            operator = self._take().text
            operand = self.operand()
            return Expression("operator", operator, (operand,), start, self._done)
        node = self._primary()
        while self._next.text in (".", "["):
            if self._take().text == ".":
                member = self._name().text
                node = Expression("member", member, (node,), start, self._done)
            else:
                index = self._expression()
                self._expect("]")
                node = Expression("index", "", (node, index), start, self._done)
        return node

    def _primary(self) -> Expression:
        token = self._next
        if token.kind is TokenKind.NUMBER or token.text in ("true", "false"):
            return Expression("literal", self._take().text, (), token.start, token.end)
        if self._accept("("):
            inner = self._expression()
            self._expect(")")
            return replace(inner, start=token.start, end=self._done)
        name = self._templated_name()
        if not self._accept("("):
            return name
        arguments = self._list(self._expression, ")")
        return Expression("call", "", (name, *arguments), token.start, self._done)

    def _templated_name(self) -> Expression:
        name = self._name()
        parameters = self._template_list()
        return Expression("name", name.text, parameters, name.start, self._done)

    def _template_list(self) -> tuple[Expression, ...]:
        if self._next.kind is not TokenKind.LIST_START:
            return ()
        self._take()
        return self._list(self._expression, ">")

    def _dotted_name(self) -> str:
        name = self._name().text
        return f"{name}.{self._name().text}" if self._accept(".") else name

    def _list(self, item: Callable[[], T], closer: str) -> tuple[T, ...]:
        """Read items with commas between them, and perhaps after, up to `closer`."""
        items = []
        while not self._accept(closer):
            items.append(item())
            if self._next.text != closer:
                self._expect(",")
        return tuple(items)

    @property
    def _next(self) -> Token:
        return self._tokens[self._index]

    @property
    def _done(self) -> int:
        """The position after the last token that was taken."""
        return self._tokens[self._index - 1].end

    def _take(self) -> Token:
        self._index += 1
        return self._tokens[self._index - 1]

    def _accept(self, text: str) -> Token | None:
        return self._take() if self._next.text == text else None

    def _expect(self, text: str) -> Token:
        if self._next.text != text:
            raise self._unexpected(repr(text))
        return self._take()

    def _name(self) -> Token:
        if self._next.kind is not TokenKind.NAME:
            raise self._unexpected("a name")
        return self._take()

    def _unexpected(self, wanted: str) -> WgslError:
        found = repr(self._next.text) if self._next.text else "the end"
        return WgslError(f"expected {wanted}, but found {found}", self._next.start)
