"""The little that the builder has to understand of WGSL text."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from wgpack._spec.fold import round_up

_COMMENT_START = re.compile(r"//[^\n]*|/\*")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_WORD = re.compile(r"\b[^\W\d]\w*")
_SCALAR_SIZES = {"f16": 2, "h": 2} | dict.fromkeys(
    ("f32", "i32", "u32", "bool", "f", "i", "u"), 4
)
_ARITHMETIC: dict[Any, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    "u32": int,
    "i32": int,
    "min": min,
    "max": max,
}


def strip_comments(text: str) -> str:
    """Remove comments, which may nest, and keep every line where it is."""
    parts, position = [], 0
    while start := _COMMENT_START.search(text, position):
        parts.append(text[position : start.start()])
        position, depth = start.end(), int(start[0] == "/*")
        while depth:
            edge = _COMMENT_EDGE.search(text, position)
            if edge is None:
                return "".join(parts) + text[start.start() :]
            position, depth = edge.end(), depth + (1 if edge[0] == "/*" else -1)
        parts.append(" " + "\n" * text.count("\n", start.start(), position))
    return "".join(parts) + text[position:]


def tidy(text: str) -> str:
    """Indent by nesting and drop blank lines, so that spacing never splits sources."""
    lines, depth = [], 0
    for raw in text.split("\n"):
        if line := " ".join(raw.split()):
            lines.append("  " * (depth - (line[0] in "})")) + line)
            opened = line.count("{") + line.count("(")
            depth = max(depth + opened - line.count("}") - line.count(")"), 0)
    return "\n".join(lines)


def words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def reachable_words(text: str, entry: str) -> set[str]:
    """Return the words in the block after `entry`, and in the functions it calls."""
    pieces = re.split(rf"\bfn\s+(\w+)|\b(?={entry}\b)", text)
    bodies = {n or entry: body for n, body in zip(*[iter(pieces[1:])] * 2, strict=True)}
    found: set[str] = set()
    pending = {entry}
    while pending:
        found |= words(bodies.pop(pending.pop(), ""))
        pending = found & bodies.keys()
    return found


class UnknownSize(Exception):
    """The size of the named workgroup variable cannot be worked out."""


def workgroup_memory(text: str) -> int:
    """Return the bytes of workgroup memory, counted as WebGPU counts them."""
    variables = re.findall(r"\bvar\s*<\s*workgroup\s*>\s*(\w+)\s*:([^;]*);", text)
    module = _Module(text) if variables else None
    total = 0
    for name, type in variables:
        assert module is not None
        try:
            total += round_up(module.measure(type)[0], 16)
        except (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError):
            raise UnknownSize(name) from None
        except ValueError:
            raise UnknownSize(name) from None
    return total


class _Module:
    """A shader's module-scope constants and types."""

    def __init__(self, text: str) -> None:
        self.structs = dict(re.findall(r"\bstruct\s+(\w+)\s*\{([^}]*)\}", text))
        outside, depth = [], 0
        for piece in re.split(r"([{}])", text):
            depth += (piece == "{") - (piece == "}")
            if depth == 0:
                outside.append(piece)
        top = "".join(outside)
        self.aliases = dict(re.findall(r"\balias\s+(\w+)\s*=([^;]*);", top))
        self.constants = dict(
            re.findall(r"\b(?:const|override)\s+(\w+)[^=;]*=([^;]*);", top)
        )
        self.values: dict[str, int] = {}

    def measure(self, type: str) -> tuple[int, int]:
        """Return a type's size and alignment."""
        name, _, rest = type.strip().partition("<")
        name, inner = name.strip(), rest.removesuffix(">").strip().removesuffix(",")
        if name in self.aliases:
            return self.measure(self.aliases[name])
        if name in self.structs:
            return self._struct(self.structs[name])
        if name == "atomic":
            return 4, 4
        if name == "array":
            element, count = _split(inner, 1)
            size, alignment = self.measure(element)
            return round_up(size, alignment) * self.number(count), alignment
        if shape := re.fullmatch(r"(?:vec|mat([234])x)([234])([fhiu]?)", name):
            scalar = _SCALAR_SIZES[shape[3]] if shape[3] else self.measure(inner)[0]
            rows = int(shape[2])
            alignment = scalar * (4 if rows == 3 else rows)
            return alignment * int(shape[1]) if shape[1] else scalar * rows, alignment
        return _SCALAR_SIZES[name], _SCALAR_SIZES[name]

    def number(self, text: str) -> int:
        plain = re.sub(r"\b(0[xX][0-9a-fA-F]+|\d+)[iu]\b", r"\1", text)
        return self._evaluate(ast.parse(" ".join(plain.split()), mode="eval").body)

    def _evaluate(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name):
                if name not in self.values:
                    self.values[name] = self.number(self.constants[name])
                return self.values[name]
            case ast.BinOp(left, op, right):
                result = _ARITHMETIC[type(op)](*map(self._evaluate, (left, right)))
                # Past these, Python's arithmetic is not WGSL's.
                if 0 <= result < 2**32:
                    return result
            case ast.Call(ast.Name(name), args, []):
                return _ARITHMETIC[name](*map(self._evaluate, args))
        raise ValueError

    def _struct(self, body: str) -> tuple[int, int]:
        end, widest = 0, 1
        for member in filter(str.strip, _split(body)):
            head, _, type = member.partition(":")
            size, alignment = self.measure(type)
            stated = dict(re.findall(r"@(size|align)\s*\(([^@]*)\)", head))
            size = self.number(stated.get("size", str(size)))
            alignment = self.number(stated.get("align", str(alignment)))
            end, widest = round_up(end, alignment) + size, max(widest, alignment)
        return round_up(end, widest), widest


def _split(text: str, most: int | None = None) -> list[str]:
    """Split at the commas that are outside all brackets."""
    parts: list[str] = []
    start = parens = angle = 0
    for i, char in enumerate(text):
        parens += (char == "(") - (char == ")")
        if not parens:
            angle += (char == "<") - (char == ">")
            if char == "," and not angle and len(parts) != most:
                parts.append(text[start:i])
                start = i + 1
    return [*parts, text[start:]]
