"""Working out the constant expressions that give sizes: integers and booleans.

An override counts as its default, unless it is given a value. Whatever else an
expression needs, such as a float, raises WgslError, and so does a result that its type
cannot hold: nothing is guessed.
"""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from .syntax import Expression, Module
from .tokens import WgslError

_ABSTRACT = "abstract integer"
_RANGES = {
    _ABSTRACT: range(-(2**63), 2**63),
    "i32": range(-(2**31), 2**31),
    "u32": range(2**32),
    "bool": range(2),
}
_SUFFIXES = {"": _ABSTRACT, "i": "i32", "u": "u32"}
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]{1,20})([iu]?)")


def _quotient(a: int, b: int) -> int:
    """Divide as WGSL does, which rounds towards zero."""
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_COMPARISONS: dict[str, Callable[..., int]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Operators and functions whose result has their operands' type, by name and arity.
_ARITHMETIC: dict[tuple[str, int], Callable[..., int]] = {
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): _quotient,
    ("%", 2): lambda a, b: a - b * _quotient(a, b),
    ("&", 2): operator.and_,
    ("|", 2): operator.or_,
    ("^", 2): operator.xor,
    ("&&", 2): operator.and_,
    ("||", 2): operator.or_,
    ("-", 1): operator.neg,
    ("!", 1): operator.not_,
    ("abs", 1): abs,
    ("min", 2): min,
    ("max", 2): max,
    ("clamp", 3): lambda x, low, high: min(max(x, low), high),
}


# Overrides' values and types, by name.
Given = dict[str, tuple[float, str]]


class _Value(NamedTuple):
    number: int
    type: str


class Constants:
    def __init__(self, module: Module, given: Given | None = None) -> None:
        self._module = module
        self._known = {
            name: _Value(int(number), type)
            for name, (number, type) in (given or {}).items()
            if type in _RANGES
        }

    def integer(self, expression: Expression) -> int:
        try:
            return int(self._evaluate(expression).number)
        except RecursionError:
            problem = "depends on itself, or is nested too deeply"
            raise self._error(expression, problem) from None

    def _evaluate(self, node: Expression) -> _Value:
        try:
            value = self._unchecked(node)
        except ZeroDivisionError:
            raise self._error(node, "divides by zero") from None
        if value is None:
            raise self._error(node, "is not an integer that the builder can work out")
        if int(value.number) not in _RANGES[value.type]:
            raise self._error(node, f"does not fit its type, {value.type}")
        return value

    def _unchecked(self, node: Expression) -> _Value | None:
        if node.form == "literal":
            return _literal(node.text)
        if node.form == "name":
            if node.text not in self._known and (value := self._declared(node.text)):
                self._known[node.text] = value
            return self._known.get(node.text)
        if node.form == "operator":
            return _apply(node.text, [self._evaluate(o) for o in node.operands])
        if node.form == "call":
            function, *arguments = node.operands
            name = self._module.unalias(function).text
            if name not in self._module.names:
                return _apply(name, [self._evaluate(a) for a in arguments])
        return None

    def _declared(self, name: str) -> _Value | None:
        found = self._module.names.get(name)
        if not found or not found.value or found.keyword not in ("const", "override"):
            return None
        value = self._evaluate(found.value)
        if found.type is None:
            return value
        return _apply(self._module.unalias(found.type).text, [value])

    def _error(self, node: Expression, problem: str) -> WgslError:
        return WgslError(f"{self._module.text(node)} {problem}", node.start)


def _literal(text: str) -> _Value | None:
    if text in ("true", "false"):
        return _Value(text == "true", "bool")
    if integer := _INTEGER.fullmatch(text):
        return _Value(int(integer[1], 0), _SUFFIXES[integer[2]])
    return None


def _apply(name: str, values: list[_Value]) -> _Value | None:
    """Return the result of an operator, a conversion or a built-in function."""
    numbers = [int(value.number) for value in values]
    # An abstract integer takes the type of a concrete one beside it.
    type = next((v.type for v in values[:2] if v.type != _ABSTRACT), _ABSTRACT)
    match name, numbers:
        case "bool", [a]:
            return _Value(a != 0, name)
        case "i32" | "u32", [a]:
            return _Value(a, name)
        case "~", [a]:
            return _Value(a ^ 0xFFFFFFFF if type == "u32" else ~a, type)
        case "<<" | ">>", [a, b] if 0 <= b < 64:
            return _Value(a << b if name == "<<" else a >> b, values[0].type)
        case "select", [a, b, condition]:
            return _Value(b if condition else a, type)
        case _, [a, b] if name in _COMPARISONS:
            return _Value(_COMPARISONS[name](a, b), "bool")
    function = _ARITHMETIC.get((name, len(numbers)))
    return _Value(function(*numbers), type) if function else None
