"""ONNX's elementwise operators on single numbers, some of which are free.

Exporters often take a size through floats, as in `int(floor(float(n) * 0.5))`. A float
that is a ratio of whole numbers is kept as one, so that this comes out as `n // 2`.
A function gives NotImplemented for what no expression can say.
"""

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from .._graph.free_values import FreeValue, unwrap, wrap
from .._graph.sizes import Sym, is_whole
from .._graph.symbolic import apply
from .values import DType, Size, product, same

# Of ratios, each of these forms gives a ratio.
_KEEP_RATIOS = ("+", "-", "*", "/", "neg", "abs", "min", "max", "if")


def wrapped(item: Any) -> Any:
    return wrap(unwrap(item), {})


def form(op: str, *args: Any) -> Any:
    """Apply one of the expressions' forms, such as "min" or "if"."""
    return wrap(apply(op, *unwrap(args)), {})


def ratio(number: Any) -> tuple[Size, Size] | None:
    """Return a number as a whole numerator and denominator, if it is such a ratio."""
    plain = unwrap(number)
    if is_whole(plain):
        return wrap(plain, {}), 1
    if isinstance(plain, float):
        if not math.isfinite(plain):
            return None
        # The f32 nearest to 0.7 stands for 7 / 10.
        near = Fraction(plain).limit_denominator(10_000)
        is_near = np.float32(float(near)) == np.float32(plain)
        return (near if is_near else Fraction(plain)).as_integer_ratio()
    if not isinstance(plain, Sym) or plain.op not in _KEEP_RATIOS:
        return None
    tests = plain.args[: plain.op == "if"]
    found = [parts for arg in plain.args[len(tests) :] if (parts := ratio(arg))]
    if len(tests) + len(found) < len(plain.args):
        return None
    if plain.op in ("*", "/"):
        (a, b), (c, d) = found
        return (a * c, b * d) if plain.op == "*" else (a * d, b * c)
    # The others act on the numerators, once all have one denominator.
    below = product(tuple(denominator for _, denominator in found))
    if plain.op in ("abs", "min", "max") and (below >= 0) is not True:
        below = abs(below)
    above = [numerator * (below // denominator) for numerator, denominator in found]
    return form(plain.op, *tests, *above), below


def floor(number: Any) -> Any:
    parts = ratio(number)
    return NotImplemented if parts is None else parts[0] // parts[1]


def ceil(number: Any) -> Any:
    parts = ratio(number)
    return NotImplemented if parts is None else -(-parts[0] // parts[1])


def nearest(number: Any) -> Any:
    """Round to the nearest whole number, and a tie to the even one."""
    if (up := floor(number + 0.5)) is NotImplemented:
        return up
    down = ceil(number - 0.5)  # It differs only at a tie.
    return up - (up - down) * (up % 2)


def quotient(a: Size, b: Size) -> Size:
    """Divide whole numbers, rounding toward zero."""
    if (a >= 0) is True and (b >= 0) is True:
        return a // b
    return form("if", form("==", a < 0, b < 0), a // b, -(-a // b))


def cast(number: Any, to: DType) -> Any:
    if to.kind == "b":
        return number != 0
    if to.kind == "f":
        return number
    parts = ratio(number)
    if parts is None or to.kind not in "iu" or to.itemsize < 4:
        return NotImplemented
    return parts[0] + 0 if same(parts[1], 1) else quotient(*parts)


def _remainder(a: Any, b: Any) -> Any:
    """Return what is left of a, with its sign."""
    parts = ratio(a / b)
    return NotImplemented if parts is None else a - quotient(*parts) * b


def _sign(number: Any) -> Any:
    return form("if", number > 0, 1, form("if", number < 0, -1, 0))


def _power(base: Any, exponent: Any) -> Any:
    is_simple = not isinstance(exponent, FreeValue) and exponent * 2 % 1 == 0
    return base**exponent if is_simple and abs(exponent) <= 8 else NotImplemented


def _many(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *items: functools.reduce(function, items)


_OF_ANY: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul},
    **{"Neg": operator.neg, "Abs": abs, "Sign": _sign, "Sum": _many(operator.add)},
    **{"Less": operator.lt, "LessOrEqual": operator.le},
    **{"Greater": operator.gt, "GreaterOrEqual": operator.ge},
    **{op: _many(functools.partial(form, op.lower())) for op in ("Min", "Max")},
    **{op: functools.partial(form, op.lower()) for op in ("And", "Or", "Not")},
    "Relu": functools.partial(form, "max", 0),
    "Where": functools.partial(form, "if"),
}
_OF_FLOATS: dict[str, Callable[..., Any]] = {
    **{"Div": operator.truediv, "Floor": floor, "Ceil": ceil, "Round": nearest},
    "Pow": _power,
    "Sqrt": functools.partial(form, "sqrt"),
    "Reciprocal": functools.partial(operator.truediv, 1),
}


def function_of(
    op: str, dtype: DType, attributes: dict[str, Any], sizes: set[Any]
) -> Callable[..., Any] | None:
    """`sizes` are known not to be negative, whatever their bounds say."""

    def equal(a: Any, b: Any) -> Any:
        for size, other in ((a, b), (b, a)):
            if unwrap(size) in sizes and (other < 0) is True:
                return False
        return a == b

    if op == "Equal":
        return equal
    if op == "Mod" and attributes.get("fmod"):
        return _remainder
    if dtype.kind == "f":
        return (_OF_ANY | _OF_FLOATS).get(op)
    return (_OF_ANY | {"Div": quotient, "Mod": operator.mod}).get(op)
