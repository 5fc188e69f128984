"""Parsing a manifest's expressions into the trees that a bundle stores."""

import ast
import itertools
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from wgpack._spec.forms import ATTRIBUTES, FUNCTIONS, MAX_DEPTH
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.limits import BASELINE_LIMITS
from wgpack._spec.records import Expr

from .._support.errors import choices, suggest
from .tree import tuple_of, walk

MAX_LENGTH = 10_000
MAX_NODES = 5_000
TENSORS = ("input", "output", "scratch")
_COUNT_QUERIES = ("clamped", "on_gpu", "each")
_LIMITS = [name.replace("-", "_") for name in BASELINE_LIMITS]
_TOO_DEEP = f"the expression is nested more than {MAX_DEPTH} deep"
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.Is: "==",
    ast.IsNot: "!=",
}


class ExpressionError(Exception):
    """What is wrong with an expression; the caller adds where it stands."""


def parse(text: str, kinds: Mapping[str, str], constants: Mapping[str, Any]) -> Expr:
    """Parse an expression. `kinds` says what each known name is."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"the expression is over {MAX_LENGTH} characters long")
    text = text.strip()
    if not text:
        raise ExpressionError("the expression is empty")
    try:
        with warnings.catch_warnings(action="ignore"):
            if "\n" in text:
                # Square brackets first, or "a) + (b" would pass in round ones.
                ast.parse(f"[{text}\n]", mode="eval")
            tree = ast.parse(f"({text}\n)" if "\n" in text else text, mode="eval")
        expr = _Translator(kinds, constants).lower(tree.body, 1)
    except (RecursionError, MemoryError):
        raise ExpressionError(_TOO_DEEP) from None
    except (SyntaxError, ValueError) as error:
        if _bracket_depth(text) > MAX_DEPTH:  # Python's parser has a limit too.
            raise ExpressionError(_TOO_DEEP) from None
        reason = getattr(error, "msg", str(error))
        raise ExpressionError(f"cannot parse {text!r}: {reason}") from None
    check_size(expr)
    return expr


def _bracket_depth(text: str) -> int:
    return max(itertools.accumulate((c in "([{") - (c in ")]}") for c in text))


def parse_message(
    text: str, kinds: Mapping[str, str], constants: Mapping[str, Any]
) -> list[Expr]:
    """Split a check's message into text and the expressions in its braces."""
    parts: list[Expr] = []
    for piece in re.split(r"(\{\{|\}\}|\{[^{}]*\}|[{}])", text):
        if piece in ("{", "}"):
            raise ExpressionError(f"unmatched {piece!r}; write it twice for a brace")
        if piece in ("{{", "}}"):
            parts.append(["str", piece[0]])
        elif piece.startswith("{"):
            parts.append(parse(piece[1:-1], kinds, constants))
        elif piece:
            parts.append(["str", piece])
    return parts


def literal(value: Any) -> Expr:
    """Return the expression for a plain value."""
    if isinstance(value, list):
        return tuple_of(*map(literal, value))
    if isinstance(value, str):
        if not value.isprintable():
            raise ExpressionError(f"the string {value!a} is not printable")
        return ["str", value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ExpressionError("an integer does not fit in 64 bits")
    if value is None or isinstance(value, int | float):
        return value
    kind = "table" if isinstance(value, dict) else f"{type(value).__name__} value"
    raise ExpressionError(f"an expression cannot hold a {kind}")


def check_size(expr: Expr) -> None:
    for count, (_, depth) in enumerate(walk(expr)):
        if depth > MAX_DEPTH:
            raise ExpressionError(_TOO_DEEP)
        if count >= MAX_NODES:
            raise ExpressionError(f"the expression has over {MAX_NODES} parts")


def _unknown(what: str, word: str, known: Collection[str]) -> ExpressionError:
    return ExpressionError(f"unknown {what} {word!r}{choices(word, known)}")


class _Translator:
    """Turns Python's syntax tree into the forms of `wgpack._spec.forms`."""

    def __init__(self, kinds: Mapping[str, str], constants: Mapping[str, Any]) -> None:
        self.kinds = kinds
        self.constants = constants

    def lower(self, node: ast.expr | None, depth: int) -> Expr:
        if depth > MAX_DEPTH:
            raise ExpressionError(_TOO_DEEP)

        def sub(*nodes: ast.expr | None) -> list[Expr]:
            return [self.lower(item, depth + 1) for item in nodes]

        match node:
            case None:
                return None
            case ast.Constant(value):
                return literal(value)
            case ast.Name(name):
                return self.name(name)
            case ast.Tuple(items) | ast.List(items):
                return ["tuple"] + [
                    ["star", *sub(i.value)] if isinstance(i, ast.Starred) else sub(i)[0]
                    for i in items
                ]
            case ast.Attribute(ast.Name("limits"), name):
                if name not in _LIMITS:
                    raise _unknown("limit", name, _LIMITS)
                return ["limit", name.replace("_", "-")]
            case ast.Attribute(owner, name):
                return self.attribute(sub(owner)[0], name)
            case ast.Subscript(items, ast.Slice(start, stop, step)):
                return ["slice", *sub(items, start, stop, step)]
            case ast.Subscript(items, index):
                return ["index", *sub(items, index)]
            case ast.IfExp(test, then, otherwise):
                return ["if", *sub(test, then, otherwise)]
            case ast.BoolOp(op, values):
                return _chain("and" if isinstance(op, ast.And) else "or", sub(*values))
            case ast.UnaryOp(ast.Not(), operand):
                return ["not", *sub(operand)]
            case ast.UnaryOp(ast.USub(), operand):
                [inner] = sub(operand)
                number = type(inner) in (int, float)
                return literal(-inner) if number else ["neg", inner]
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return [_OPERATORS[type(op)], *sub(left, right)]
            case ast.Compare(left, ops, rights):
                sides = sub(left, *rights)
                return _chain("and", list(map(_compare, ops, sides, sides[1:])))
            case ast.Call(ast.Name(name), args, []):
                return self.call(name, sub(*args))
        raise ExpressionError(f"{ast.unparse(node)!r} is not allowed in an expression")

    def name(self, name: str) -> Expr:
        if name in self.constants:
            return literal(self.constants[name])
        if name not in self.kinds:
            hint = suggest(name, [*self.kinds, "True", "False", "None"])
            if name in ITEMSIZE:
                hint = f"; a type is a string, so write '{name}' in quotes"
            raise ExpressionError(f"unknown name {name!r}{hint}")
        if self.kinds[name] in ("view", "struct", "alias", "sampler"):
            raise ExpressionError(f"the {self.kinds[name]} {name} has no value")
        return name

    def attribute(self, owner: Expr, name: str) -> Expr:
        if name not in ATTRIBUTES:
            aliases = {"ndim": "rank", "dtype": "type"}
            if name in aliases:
                raise ExpressionError(f"write .{aliases[name]} in place of .{name}")
            raise _unknown("attribute", name, ATTRIBUTES)
        if isinstance(owner, str) and self.kinds[owner] not in (*TENSORS, "let"):
            raise ExpressionError(f"{owner} is not a tensor, so it has no .{name}")
        return ["attr", owner, name]

    def call(self, name: str, args: list[Expr]) -> Expr:
        if name in _COUNT_QUERIES:
            match args:
                case [str(count)] if self.kinds.get(count) == "count":
                    return f"{count}.{name}"
            raise ExpressionError(f"{name}() takes the name of a gpu uniform")
        if name not in FUNCTIONS:
            raise _unknown("function", name, [*FUNCTIONS, *_COUNT_QUERIES])
        form = FUNCTIONS[name]
        if not form.takes(len(args)):
            least, most = form.fewest, form.most
            span = {None: f"{least} or more", least: f"{least}"}
            wanted = span.get(most, f"{least} to {most}")
            noun = "argument" if wanted == "1" else "arguments"
            raise ExpressionError(f"{name}() takes {wanted} {noun}, not {len(args)}")
        return [name, *args]


def _chain(op: str, parts: list[Expr]) -> Expr:
    result = parts[0]
    for part in parts[1:]:
        result = [op, result, part]
    return result


def _compare(op: ast.cmpop, left: Expr, right: Expr) -> Expr:
    if isinstance(op, ast.NotIn):
        return ["not", ["in", left, right]]
    if isinstance(op, ast.Is | ast.IsNot) and right is not None:
        raise ExpressionError("'is' only compares with None; use == for the rest")
    return [_OPERATORS[type(op)], left, right]
