"""ONNX's elementwise operators on single numbers, some of which are free.

Exporters often take a size through floats, as in `int(floor(float(n) * 0.5))`. Where
that loses no digits, the float is kept as a ratio of whole numbers, so that this comes
out as `n // 2`. Otherwise the expression rounds after each step, as ONNX does: in f32,
90 * 1.3 is below 117. A function gives NotImplemented for what no expression can say.
"""

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from .._graph.symbols.free_values import FreeValue, unwrap, wrap
from .._graph.symbols.sizes import Sym, bounds, is_whole
from .values import DType, Size, form, product, same

# Of ratios, each of these forms gives a ratio.
_KEEP_RATIOS = ("+", "-", "*", "/", "neg", "abs", "min", "max", "if")
# The operators whose result may have more digits than its type.
_MAY_ROUND = ("Add", "Sub", "Mul", "Div", "Pow", "Reciprocal", "Sqrt")
# A float holds a size, and sums of a few, down to one part in this many.
_FINEST = 256


def wrapped(item: Any) -> Any:
    return wrap(unwrap(item), {})


def held(number: Any, dtype: DType) -> Any:
    """Round a result for its type. ONNX Runtime works out f16 in f32."""
    if dtype.kind != "f" or dtype.itemsize > 4 or _is_exact(unwrap(number)):
        return number
    return form("to_f32", number)


def _unrounded(number: Any) -> Any:
    plain = unwrap(number)
    while isinstance(plain, Sym) and plain.op == "to_f32":
        (plain,) = plain.args
    return plain


def _is_exact(plain: Any) -> bool:
    """Say whether no step toward a number rounds."""
    if is_whole(plain):
        return True
    if isinstance(plain, float):
        return abs(plain) * _FINEST < 2**24 and (plain * _FINEST).is_integer()
    if plain.op not in _KEEP_RATIOS:
        return False
    parts = all(map(_is_exact, plain.args[plain.op == "if" :])) and ratio(plain)
    return bool(
        parts and not same(parts[1], 0) and same(_FINEST * parts[0] % parts[1], 0)
    )


def ratio(number: Any) -> tuple[Size, Size] | None:
    """Return a number as a whole numerator and denominator, ignoring any rounding."""
    plain = _unrounded(number)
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


def _safe_ratio(number: Any) -> tuple[Size, Size] | None:
    """Return the ratio, if rounding cannot have carried it past a whole number."""
    plain, parts = _unrounded(number), ratio(number)
    if parts is None or same(parts[1], 0):
        return None
    is_quotient = isinstance(plain, Sym) and plain.op == "/"
    if all(map(_is_exact, plain.args if is_quotient else (plain,))):
        return parts
    # Some models keep clear of whole numbers on purpose, as with n + 0.1.
    fraction = parts[0] % parts[1] / parts[1]
    return parts if isinstance(fraction, float) and 0.05 < fraction < 0.95 else None


def floor(number: Any) -> Size:
    parts = _safe_ratio(number)
    return form("floor", number) if parts is None else parts[0] // parts[1]


def ceil(number: Any) -> Size:
    parts = _safe_ratio(number)
    return form("ceil", number) if parts is None else -(-parts[0] // parts[1])


def nearest(number: Any) -> Size:
    """Round to the nearest whole number, and a tie to the even one."""
    up, down = floor(number + 0.5), ceil(number - 0.5)  # They differ only at a tie.
    return up - (up - down) * (up % 2)


def quotient(a: Size, b: Size) -> Size:
    """Divide whole numbers, rounding toward zero."""
    if (a >= 0) is True and (b >= 0) is True:
        return a // b
    return form("if", form("==", a < 0, b < 0), a // b, -(-a // b))


def _truncated(number: Any) -> Size:
    if parts := _safe_ratio(number):
        return parts[0] + 0 if same(parts[1], 1) else quotient(*parts)
    down = form("floor", number)
    if bounds(unwrap(number))[0] >= 0:
        return down
    return form("if", number < 0, form("ceil", number), down)


def cast(number: Any, to: DType) -> Any:
    if to.kind == "b":
        return number != 0
    if to.kind == "f":
        return held(number, to)
    is_wide = to.kind in "iu" and to.itemsize >= 4
    if not is_wide:
        return NotImplemented
    whole = _truncated(number)
    return whole % 2**32 if to == "u4" and (whole >= 0) is not True else whole


def _remainder(a: Any, b: Any) -> Any:
    """Return what is left of a, with its sign."""
    return a - _truncated(a / b) * b


def _sign(number: Any) -> Any:
    return form("if", number > 0, 1, form("if", number < 0, -1, 0))


def _power(base: Any, exponent: Any) -> Any:
    is_simple = not isinstance(exponent, FreeValue) and exponent * 2 % 1 == 0
    return base**exponent if is_simple and abs(exponent) <= 8 else NotImplemented


def _rounding(function: Callable[..., Any], dtype: DType) -> Callable[..., Any]:
    def rounding(*items: Any) -> Any:
        result = function(*items)
        return result if result is NotImplemented else held(result, dtype)

    return rounding


def _many(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *items: functools.reduce(function, items)


_OF_ANY: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul},
    **{"Neg": operator.neg, "Abs": abs, "Sign": _sign},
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
    if op == "Sum":
        return _many(_rounding(operator.add, dtype))
    if dtype.kind == "f":
        functions = _OF_ANY | _OF_FLOATS
        return (
            _rounding(functions[op], dtype) if op in _MAY_ROUND else functions.get(op)
        )
    return (_OF_ANY | {"Div": quotient, "Mod": operator.mod}).get(op)
