"""The forms that an expression can take: one row for each.

An expression is a number, a boolean, None, a name (a string) or a form. A form is
stored as the list `[name, *operands]`, with a label at the end if its row says so.

The parser, the bundle's verifier, the evaluator and a bundle's `requires` all follow
these tables. A new function or attribute is one more row, which names the capability
that a runtime needs to evaluate it.
"""

import array
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from . import shapes
from .fold import ceil_div
from .records import CORE, Expr
from .tape import MAX_INT, Moving, are_ints, bounded_int, call, extreme

MAX_DEPTH = 64
MAX_TUPLE = 1024
_TOO_LONG = f"a tuple may hold at most {MAX_TUPLE} items"
_WHOLE = frozenset([int, bool])


@dataclass(frozen=True, slots=True)
class Form:
    """An operator, a function or an attribute."""

    name: str
    apply: Callable[..., Any]
    """Takes the operands' values."""
    fewest: int = 1
    most: int | None = 1
    """How many operands it takes. None is any number."""
    _: KW_ONLY
    labelled: bool = False
    """Whether a piece of plain text follows the operands."""
    grows: bool = True
    """Whether its value can be larger than its operands, and so must be bounded."""
    taped: bool = False
    """Whether a tape keeps it as one operation, since it needs plain numbers."""
    capability: str = CORE

    def takes(self, count: int) -> bool:
        return self.fewest <= count and (self.most is None or count <= self.most)


def bounded(value: Any) -> Any:
    """Stop a value that lets, each using the last twice, could double without end."""
    if type(value) in (float, Moving):
        return value
    weight = _weight(value) if type(value) is tuple else _weight((value,)) - 1
    if weight > MAX_TUPLE:
        raise ValueError(_TOO_LONG)
    return value


def _weight(items: tuple[Any, ...]) -> int:
    """Count the items at every depth, and refuse too large an integer among them."""
    weight = len(items)
    for item in items:
        if type(item) is int:
            bounded_int(item)
        elif type(item) is tuple:
            weight += _weight(item)
        elif type(item) is str:
            weight += len(item)
    return weight


def joined(*parts: Any) -> tuple[Any, ...]:
    """Return the tuple whose items were written with stars."""
    items: list[Any] = []
    for part in parts:
        items += part
        if len(items) > MAX_TUPLE:
            raise ValueError(_TOO_LONG)
    return tuple(items)


def _by_scope(*operands: Any) -> None:
    """Stands for a form that is lazy or has a label, which `Scope` works out itself."""
    raise ValueError("this form is not a function of its operands")


def _stray_star(items: Any) -> None:
    raise ValueError("a starred item belongs in a tuple")


def _reshape(tensor: Any, shape: Any) -> Any:
    result = tensor.reshaped(shapes.as_shape(shape))
    if result.size != tensor.size:
        raise ValueError(f"cannot reshape {tensor.shape} to {result.shape}")
    return result


def _multiply(a: Any, b: Any) -> Any:
    if type(a) in (tuple, str) or type(b) in (tuple, str):
        # Python repeats a tuple or a string, so the length is tested beforehand.
        for items, count in ((a, b), (b, a)):
            if isinstance(items, tuple | str) and len(items) * count > MAX_TUPLE:
                raise ValueError(_TOO_LONG)
    return a * b


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):  # Python would format it, to any width.
        raise TypeError("% needs numbers")
    return a % b


def _on_integers(symbol: str, apply: Callable[[int, int], int]) -> Form:
    def checked(a: Any, b: Any) -> int:
        if type(a) not in _WHOLE or type(b) not in _WHOLE:
            raise TypeError(f"{symbol} needs integers")
        return apply(a, b)

    return Form(symbol, checked, 2, 2, taped=True, capability="bits")


def _shift_left(a: int, b: int) -> int:
    # One bit too many is enough to refuse the result.
    return bounded_int(a << min(b, MAX_INT.bit_length()))


def _index(items: Any, index: Any) -> Any:
    """Looking a number up needs no guard on which one it is."""
    is_table = type(index) is Moving and type(items) is tuple and are_ints(items)
    return call(operator.getitem, items, index) if is_table else items[index]


def _next_pow2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _log2(n: Any) -> int:
    if type(n) not in _WHOLE or n < 1:
        raise ValueError(f"log2 needs an integer of 1 or more, but got {n!r}")
    return int(n).bit_length() - 1


def _to_f32(number: float) -> float:
    return array.array("f", [number])[0]


def _product(items: tuple[Any, ...]) -> Any:
    if not all(isinstance(item, int | float) for item in items):
        raise TypeError("prod needs numbers")
    return math.prod(items)


def _on_shapes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Admit only numbers: Python would multiply a string or a tuple by repeating it."""

    def checked(*args: Any) -> Any:
        for arg in args:
            if type(arg) is not tuple or not all(isinstance(n, int) for n in arg):
                raise TypeError(f"{function.__name__} needs tuples of integers")
        return function(*args)

    return checked


def _by_name(*rows: Form) -> dict[str, Form]:
    return {row.name: row for row in rows}


# What a manifest writes with Python's own syntax.
_SYNTAX = _by_name(
    Form("+", operator.add, 2, 2),
    Form("-", operator.sub, 2, 2),
    Form("*", _multiply, 2, 2),
    Form("/", operator.truediv, 2, 2),
    Form("//", operator.floordiv, 2, 2, grows=False),
    Form("%", _modulo, 2, 2, grows=False),
    _on_integers("<<", _shift_left),
    _on_integers(">>", operator.rshift),
    _on_integers("&", operator.and_),
    _on_integers("|", operator.or_),
    _on_integers("^", operator.xor),
    Form("==", operator.eq, 2, 2, grows=False),
    Form("!=", operator.ne, 2, 2, grows=False),
    Form("<", operator.lt, 2, 2, grows=False),
    Form("<=", operator.le, 2, 2, grows=False),
    Form(">", operator.gt, 2, 2, grows=False),
    Form(">=", operator.ge, 2, 2, grows=False),
    Form("in", lambda item, items: item in items, 2, 2, grows=False),
    Form("not", operator.not_, grows=False),
    Form("neg", operator.neg, grows=False),
    Form("index", _index, 2, 2, grows=False),
    Form("slice", lambda items, a, b, step: items[a:b:step], 4, 4, grows=False),
    Form("if", _by_scope, 3, 3),
    Form("and", _by_scope, 2, 2),
    Form("or", _by_scope, 2, 2),
    Form("tuple", lambda *items: items, 0, None),
    Form("star", _stray_star),
    Form("attr", _by_scope, labelled=True),
    Form("str", _by_scope, 0, 0, labelled=True),
    Form("limit", _by_scope, 0, 0, labelled=True),
)

# What a manifest calls by name.
FUNCTIONS = _by_name(
    Form("abs", abs, grows=False),
    Form("broadcast", shapes.broadcast, 1, None, grows=False),
    Form("broadcast_strides", _on_shapes(shapes.broadcast_strides), 2, 2),
    Form("can_broadcast", shapes.can_broadcast, 1, None, grows=False),
    Form("ceil", math.ceil, taped=True, capability="rounding"),
    Form("ceil_div", ceil_div, 2, 2, grows=False),
    Form("floor", math.floor, taped=True, capability="rounding"),
    Form("len", len, grows=False),
    Form("log2", _log2, grows=False, taped=True, capability="bits"),
    Form("max", functools.partial(extreme, max), 1, None, grows=False),
    Form("merge", _on_shapes(shapes.merge), 1, None),
    Form("min", functools.partial(extreme, min), 1, None, grows=False),
    Form("next_pow2", _next_pow2, taped=True),
    Form("permute", shapes.permute, 2, 2),
    Form("prod", _product),
    Form("put", shapes.put, 3, 3, capability="put"),
    # One item too many is enough for the evaluator to refuse a long range.
    Form("range", lambda *ends: tuple(range(*ends)[: MAX_TUPLE + 1]), 1, 3),
    Form("reshape", _reshape, 2, 2, grows=False),
    Form("reversed", lambda items: tuple(reversed(items)), grows=False),
    Form("slice_shape", shapes.slice_shape, 4, 4),
    Form("slice_starts", shapes.slice_starts, 4, 4),
    Form("sorted", lambda items: tuple(sorted(items)), grows=False),
    Form("sqrt", math.sqrt, taped=True),
    Form("strides", _on_shapes(shapes.strides)),
    Form("sum", sum),
    Form("times", shapes.times, 2, 2),
    Form("to_f32", _to_f32, taped=True, capability="rounding"),
    Form("wrap_axes", shapes.wrap_axes, 2, 2),
)

# What may follow a tensor and a dot. The form "attr" holds the name as its label.
ATTRIBUTES = _by_name(
    Form("shape", operator.attrgetter("shape"), grows=False),
    Form("size", operator.attrgetter("size"), grows=False),
    Form("rank", operator.attrgetter("rank"), grows=False),
    Form("type", operator.attrgetter("type"), grows=False),
    Form("itemsize", operator.attrgetter("itemsize"), grows=False),
    Form("number", operator.attrgetter("number"), capability="numbers", grows=False),
)

FORMS = _SYNTAX | FUNCTIONS


def unpack(expr: Expr) -> tuple[str | None, list[Expr]]:
    """Return a form's name and operands, or None and no operands for a leaf."""
    if type(expr) is not list:
        return None, []
    return expr[0], expr[1:-1] if FORMS[expr[0]].labelled else expr[1:]
