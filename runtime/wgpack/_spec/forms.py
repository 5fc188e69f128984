"""The forms that an expression can take: one row for each.

The parser, the bundle's verifier, the evaluator and a bundle's `requires` all follow
these tables. A new function or attribute is one more row, which names the capability
that a runtime needs to evaluate it. `tree` takes expressions apart by the same rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Protocol

from . import shapes
from .fold import ceil_div
from .records import CORE, Expr

MAX_TUPLE = 1024
MAX_INT = 2**128
_TOO_LONG = f"a tuple may hold at most {MAX_TUPLE} items"
_WHOLE = frozenset([int, bool])


@dataclass(frozen=True, slots=True)
class Form:
    """An operator, a function or an attribute."""

    name: str
    apply: Callable[..., Any]
    """Takes the operands' values or, if `lazy`, an evaluator and the whole form."""
    fewest: int = 1
    most: int | None = 1
    """How many operands it takes. None is any number."""
    _: KW_ONLY
    labelled: bool = False
    """Whether a piece of plain text follows the operands."""
    lazy: bool = False
    """Whether it evaluates its own operands, and bounds any value that it makes."""
    on_gpu: bool = False
    """Whether a planner can work it out, which needs its WGSL and its bounds."""
    gives: Literal["float", "tuple", "type"] | None = None
    """Lets the builder refuse it where an integer is wanted."""
    capability: str = CORE

    def takes(self, count: int) -> bool:
        return self.fewest <= count and (self.most is None or count <= self.most)


class Evaluator(Protocol):
    """What a lazy form asks of `expressions.Scope`."""

    limits: Mapping[str, int]

    def value_of(self, expr: Expr) -> Any: ...


def bounded(value: Any) -> Any:
    """Stop a value that lets, each using the last twice, could double without end."""
    if _weight((value,)) - 1 > MAX_TUPLE:
        raise ValueError(_TOO_LONG)
    return value


def _weight(items: tuple[Any, ...]) -> int:
    """Count the items at every depth, and refuse too large an integer among them."""
    weight = len(items)
    for item in items:
        if type(item) is int:
            if abs(item) > MAX_INT:
                raise ValueError("an integer grew past 2**128")
        elif type(item) is tuple:
            weight += _weight(item)
        elif type(item) is str:
            weight += len(item)
    return weight


def _if(scope: Evaluator, expr: Expr) -> Any:
    return scope.value_of(expr[2] if scope.value_of(expr[1]) else expr[3])


def _and(scope: Evaluator, expr: Expr) -> Any:
    return scope.value_of(expr[1]) and scope.value_of(expr[2])


def _or(scope: Evaluator, expr: Expr) -> Any:
    return scope.value_of(expr[1]) or scope.value_of(expr[2])


def _attribute(scope: Evaluator, expr: Expr) -> Any:
    return ATTRIBUTES[expr[2]].apply(scope.value_of(expr[1]))


def _tuple(scope: Evaluator, expr: Expr) -> Any:
    items: list[Any] = []
    for item in expr[1:]:
        if type(item) is list and item[0] == "star":
            items += scope.value_of(item[1])
        else:
            items.append(scope.value_of(item))
        if len(items) > MAX_TUPLE:
            raise ValueError(_TOO_LONG)
    return bounded(tuple(items))


def _stray_star(items: Any) -> None:
    raise ValueError("a starred item belongs in a tuple")


def _reshape(tensor: Any, shape: Any) -> Any:
    result = replace(tensor, shape=shapes.as_shape(shape))
    if result.size != tensor.size:
        raise ValueError(f"cannot reshape {tensor.shape} to {result.shape}")
    return result


def _multiply(a: Any, b: Any) -> Any:
    if type(a) is not int or type(b) is not int:
        # Python repeats a tuple or a string, so the length is tested beforehand.
        for items, count in ((a, b), (b, a)):
            if isinstance(items, tuple | str) and len(items) * count > MAX_TUPLE:
                raise ValueError(_TOO_LONG)
    return a * b


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):  # Python would format it, to any width.
        raise TypeError("% needs numbers")
    return a % b


def _product(items: tuple[Any, ...]) -> Any:
    for item in items:
        if not isinstance(item, (int, float)):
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


def _by_name(*rows: Form) -> dict[str, Form]:
    return {row.name: row for row in rows}


# What a manifest writes with Python's own syntax.
_SYNTAX = _by_name(
    Form("+", operator.add, 2, 2, on_gpu=True),
    Form("-", operator.sub, 2, 2, on_gpu=True),
    Form("*", _multiply, 2, 2, on_gpu=True),
    Form("/", operator.truediv, 2, 2, gives="float"),
    Form("//", operator.floordiv, 2, 2, on_gpu=True),
    Form("%", _modulo, 2, 2, on_gpu=True),
    Form("==", operator.eq, 2, 2, on_gpu=True),
    Form("!=", operator.ne, 2, 2, on_gpu=True),
    Form("<", operator.lt, 2, 2, on_gpu=True),
    Form("<=", operator.le, 2, 2, on_gpu=True),
    Form(">", operator.gt, 2, 2, on_gpu=True),
    Form(">=", operator.ge, 2, 2, on_gpu=True),
    Form("in", lambda item, items: item in items, 2, 2),
    Form("not", operator.not_, on_gpu=True),
    Form("neg", operator.neg),
    Form("index", operator.getitem, 2, 2),
    Form("slice", lambda items, start, stop, step: items[start:stop:step], 4, 4),
    Form("if", _if, 3, 3, lazy=True, on_gpu=True),
    Form("and", _and, 2, 2, lazy=True, on_gpu=True),
    Form("or", _or, 2, 2, lazy=True, on_gpu=True),
    Form("tuple", _tuple, 0, None, lazy=True, gives="tuple"),
    Form("star", _stray_star),
    Form("attr", _attribute, labelled=True, lazy=True),
    Form("str", lambda scope, e: e[1], 0, 0, labelled=True, lazy=True),
    Form("limit", lambda scope, e: scope.limits[e[1]], 0, 0, labelled=True, lazy=True),
)

# What a manifest calls by name.
FUNCTIONS = _by_name(
    Form("abs", abs),
    Form("broadcast", shapes.broadcast, 1, None),
    Form("broadcast_strides", _on_shapes(shapes.broadcast_strides), 2, 2),
    Form("can_broadcast", shapes.can_broadcast, 1, None),
    Form("ceil_div", ceil_div, 2, 2, on_gpu=True),
    Form("len", len),
    Form("max", max, 1, None, on_gpu=True),
    Form("merge", _on_shapes(shapes.merge), 1, None),
    Form("min", min, 1, None, on_gpu=True),
    Form("next_pow2", lambda n: 1 << max(n - 1, 0).bit_length()),
    Form("permute", shapes.permute, 2, 2),
    Form("prod", _product),
    # One item too many is enough for the evaluator to refuse a long range.
    Form("range", lambda *ends: tuple(range(*ends)[: MAX_TUPLE + 1]), 1, 3),
    Form("reshape", _reshape, 2, 2),
    Form("reversed", lambda items: tuple(reversed(items))),
    Form("slice_shape", shapes.slice_shape, 4, 4),
    Form("slice_starts", shapes.slice_starts, 4, 4),
    Form("sorted", lambda items: tuple(sorted(items))),
    Form("sqrt", math.sqrt, gives="float"),
    Form("strides", _on_shapes(shapes.strides)),
    Form("sum", sum),
    Form("times", shapes.times, 2, 2),
    Form("wrap_axes", shapes.wrap_axes, 2, 2),
)

# What may follow a tensor and a dot. The form "attr" holds the name as its label.
ATTRIBUTES = _by_name(
    Form("shape", operator.attrgetter("shape"), gives="tuple"),
    Form("size", operator.attrgetter("size")),
    Form("rank", operator.attrgetter("rank")),
    Form("type", operator.attrgetter("type"), gives="type"),
    Form("itemsize", operator.attrgetter("itemsize")),
    Form("number", operator.attrgetter("number"), capability="numbers"),
)

FORMS = _SYNTAX | FUNCTIONS
