"""Walking the expression trees that the builder stored."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._errors import Error
from . import shapes
from .fold import ceil_div
from .records import Expr

MAX_DEPTH = 64
MAX_TUPLE = 1024
MAX_INT = 2**128
MAX_TENSOR_RANK = 32
_MAX_EMPTY_SPAN = 2**40
ATTRIBUTES = ("shape", "size", "rank", "type", "itemsize")
_WHOLE = frozenset([int, bool])


@dataclass(frozen=True, slots=True)
class Operand:
    """What selection knows of a tensor. `slot` is its place in the call."""

    slot: int
    type: str
    itemsize: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __repr__(self) -> str:
        return f"a tensor of {self.type} {list(self.shape)}"


def overflows_though_empty(shape: tuple[int, ...]) -> bool:
    """NumPy refuses sizes whose product overflows, though another of them is 0."""
    return 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_SPAN


def as_shape(value: Any) -> tuple[int, ...]:
    shape = value if isinstance(value, tuple) else (value,)
    if not all(type(dim) is int and dim >= 0 for dim in shape):
        raise ValueError(f"{value!r} is not a shape")
    if len(shape) > MAX_TENSOR_RANK:
        raise ValueError(f"a shape may have at most {MAX_TENSOR_RANK} dimensions")
    if overflows_though_empty(shape):
        raise ValueError(f"{list(shape)} is too large, even for an empty tensor")
    return shape


def _reshape(tensor: Operand, shape: Any) -> Operand:
    result = replace(tensor, shape=as_shape(shape))
    if result.size != tensor.size:
        raise ValueError(f"cannot reshape {tensor.shape} to {result.shape}")
    return result


def _multiply(a: Any, b: Any) -> Any:
    for items, count in ((a, b), (b, a)):
        if isinstance(items, tuple | str) and len(items) * count > MAX_TUPLE:
            raise ValueError(f"a tuple may hold at most {MAX_TUPLE} items")
    return a * b


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        raise TypeError("% needs numbers")
    return a % b


def _product(items: tuple[Any, ...]) -> Any:
    if not all(isinstance(item, int | float) for item in items):
        raise TypeError("prod needs numbers")
    return math.prod(items)


def _on_shapes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Admit only numbers: Python would multiply a string or a tuple by repeating it."""

    def checked(*args: Any) -> Any:
        for arg in args:
            if type(arg) is not tuple or not _WHOLE.issuperset(map(type, arg)):
                raise TypeError(f"{function.__name__} needs tuples of integers")
        return function(*args)

    return checked


OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": _modulo,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, items: item in items,
    "not": operator.not_,
    "neg": operator.neg,
    "index": operator.getitem,
    "slice": lambda items, start, stop, step: items[start:stop:step],
}

# name: (function, fewest arguments, most arguments or None)
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int | None]] = {
    "abs": (abs, 1, 1),
    "broadcast": (shapes.broadcast, 1, None),
    "broadcast_strides": (_on_shapes(shapes.broadcast_strides), 2, 2),
    "can_broadcast": (shapes.can_broadcast, 1, None),
    "ceil_div": (ceil_div, 2, 2),
    "len": (len, 1, 1),
    "max": (max, 1, None),
    "merge": (_on_shapes(shapes.merge), 1, None),
    "min": (min, 1, None),
    "next_pow2": (lambda n: 1 << max(n - 1, 0).bit_length(), 1, 1),
    "permute": (shapes.permute, 2, 2),
    "prod": (_product, 1, 1),
    "range": (lambda *ends: tuple(range(*ends)[: MAX_TUPLE + 1]), 1, 3),
    "reshape": (_reshape, 2, 2),
    "reversed": (lambda items: tuple(reversed(items)), 1, 1),
    "slice_shape": (shapes.slice_shape, 4, 4),
    "slice_starts": (shapes.slice_starts, 4, 4),
    "sorted": (lambda items: tuple(sorted(items)), 1, 1),
    "sqrt": (math.sqrt, 1, 1),
    "strides": (_on_shapes(shapes.strides), 1, 1),
    "sum": (sum, 1, 1),
    "times": (shapes.times, 2, 2),
    "wrap_axes": (shapes.wrap_axes, 2, 2),
}

_CALLS = OPERATORS | {name: entry[0] for name, entry in FUNCTIONS.items()}
_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class Scope:
    """Names for expressions: given values, and `let` entries worked out on demand."""

    def __init__(
        self,
        values: dict[str, Any],
        lets: Mapping[str, Expr] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self.values = values
        self.lets = lets or {}
        self.limits = limits or {}

    def child(self, lets: Mapping[str, Expr]) -> Scope:
        return Scope(dict(self.values), {**self.lets, **lets}, self.limits)

    def evaluate(self, expr: Expr, what: str) -> Any:
        """Return an expression's value. `what` names it in an error."""
        try:
            return self._walk(expr)
        except _FAULTS as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def shape(self, expr: Expr, what: str) -> tuple[int, ...]:
        try:
            return as_shape(self.evaluate(expr, what))
        except ValueError as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def count(self, expr: Expr, what: str) -> int:
        value = self.evaluate(expr, what)
        if not isinstance(value, int) or value < 0:
            raise Error(f"{what} must be a whole number, 0 or more, but is {value!r}")
        return int(value)

    def _walk(self, expr: Expr) -> Any:
        if type(expr) is str:
            if expr not in self.values:
                self.values[expr] = self._walk(self.lets[expr])
            return self.values[expr]
        if type(expr) is not list:
            return expr
        op, walk = expr[0], self._walk
        if op in _CALLS:
            return _bounded(_CALLS[op](*[walk(arg) for arg in expr[1:]]))
        if op == "attr" and expr[2] in ATTRIBUTES:
            return getattr(walk(expr[1]), expr[2])
        if op == "if":
            return walk(expr[2] if walk(expr[1]) else expr[3])
        if op == "and":
            return walk(expr[1]) and walk(expr[2])
        if op == "or":
            return walk(expr[1]) or walk(expr[2])
        if op == "str":
            return expr[1]
        if op == "limit":
            return self.limits[expr[1]]
        if op == "tuple":
            items: list[Any] = []
            for item in expr[1:]:
                starred = type(item) is list and item[0] == "star"
                items += walk(item[1]) if starred else [walk(item)]
                if len(items) > MAX_TUPLE:
                    break
            return _bounded(tuple(items))
        raise ValueError(f"unknown operator {op!r}")


def _bounded(value: Any) -> Any:
    """Stop values that a chain of named expressions could double without end."""
    if _weight(value) > MAX_TUPLE:
        raise ValueError(f"a tuple may hold at most {MAX_TUPLE} items")
    return value


def _weight(value: Any) -> int:
    """Count the items at every depth, and refuse too large an integer among them."""
    kind = type(value)
    if kind is int and abs(value) > MAX_INT:
        raise ValueError("an integer grew past 2**128")
    if kind is tuple:
        return len(value) + sum(map(_weight, value))
    return len(value) if kind is str else 0
