"""Operations on single elements, with broadcasting.

Those that are one kernel for every type need nothing here: `g.map(g.ops.exp, x)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.tracing.tensors import TracedTensor
from . import spans
from .builder import ArrayBuilder, dtype_among
from .integers import exactly, unwrapped
from .precision import is_half
from .values import BOOL, FLOAT, HALF, INT64, Array, DType, GpuValue, HostValue

# As steps/bitwise numbers them.
_AND, _OR, _XOR, _LEFT, _RIGHT, _SIGNED_RIGHT = range(6)


def astype(g: ArrayBuilder, x: Array, dtype: DType) -> Array:
    """A number that an int64's 32 bits cannot hold is a fault."""
    if dtype == x.dtype:
        return x
    if (array := g.placed(x).constant()) is not None and x.dtype.kind != "f":
        return HostValue(array.astype(dtype))
    if dtype == BOOL:
        return g.map(lambda p: g.ops.logical_not(g.ops.equal(p, 0)), x, dtype=BOOL)
    g.precision.note_cast(x.dtype, dtype)
    if x.dtype == BOOL:
        # A caller's mask may hold any number for true.
        x = g.map(lambda p: g.ops.minimum(p, 1), x)
    if dtype == INT64 and x.dtype.kind == "f":
        return g.map(g.ops["steps/whole_part"], x, dtype=dtype)
    placed, type = g.on_device(x), g.stored(dtype)
    if dtype == INT64 and x.dtype == "u4":
        data = unwrapped(
            g, lambda p: p if p.dtype == FLOAT else g.cast(p, type), placed.data
        )
    elif dtype == HALF and is_half(placed.data):  # It may not have been rounded yet.
        data = g.ops.cast(placed.data, to=type)
    else:
        data = g.cast(placed.data, type)
    return spans.among(GpuValue(data, dtype, placed.order, placed.shape), x)


# Arithmetic.


def add(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return exactly(g, "add", g.ops.add, a, b)


def subtract(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return exactly(g, "sub", g.ops.sub, a, b)


def multiply(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return exactly(g, "mul", g.ops.mul, a, b)


def divide(g: ArrayBuilder, a: Array, b: Array) -> Array:
    """Integers give an integer, which is rounded toward zero."""
    return exactly(g, "div", g.ops.div, a, b)


def maximum(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return exactly(g, "maximum", g.ops.maximum, a, b)


def minimum(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return exactly(g, "minimum", g.ops.minimum, a, b)


def negative(g: ArrayBuilder, x: Array) -> Array:
    if x.dtype.kind == "f":
        return g.map(g.ops.neg, x)
    return subtract(g, HostValue.of(0, x.dtype), x)


def absolute(g: ArrayBuilder, x: Array) -> Array:
    if x.dtype.kind == "f":
        return g.map(g.ops.abs, x)
    return maximum(g, x, negative(g, x)) if x.dtype.kind == "i" else x


def sign(g: ArrayBuilder, x: Array) -> Array:
    if x.dtype.kind == "f":
        return g.map(g.ops.sign, x)
    x = maximum(g, x, HostValue.of(-1, x.dtype)) if x.dtype.kind == "i" else x
    return minimum(g, x, HostValue.of(1, x.dtype))


def power(g: ArrayBuilder, x: Array, y: Array) -> Array:
    """The result has the type of x, whatever that of y is."""
    if y.rank <= x.rank and (times := y.number()) in (1, 2, 3):
        if x.dtype.kind == "f":
            return g.map(lambda p: functools.reduce(g.ops.mul, [p] * int(times)), x)
        return functools.reduce(functools.partial(multiply, g), [x] * int(times))
    if x.dtype.kind == "f":
        exponent = y if y.dtype.kind == "f" else astype(g, y, FLOAT)
        return g.map(g.ops.pow, x, exponent, dtype=x.dtype)
    if y.dtype.kind == "f":
        return g.map(g.ops["steps/whole_power"], x, y)
    return exactly(g, "pow", g.ops.pow, x, astype(g, y, x.dtype))


def remainder(g: ArrayBuilder, a: Array, b: Array, truncates: bool = False) -> Array:
    """The result has the sign of b, or with `truncates` that of a, as numpy.fmod's."""

    def formula(p: Any, q: Any) -> Any:
        if a.dtype.kind == "f":
            rest = g.ops["steps/remainder"](p, q)
        else:
            rest = p - g.ops.div(p, q) * q
        if truncates or a.dtype.kind == "u":
            return rest
        is_negative = q < 0 if isinstance(q, TracedTensor) else (q < 0) * 1
        is_opposite = g.ops.logical_xor(rest < 0, is_negative)
        return g.ops.where(
            g.ops.equal(rest, 0), rest, g.ops.where(is_opposite, rest + q, rest)
        )

    made = g.map(formula, a, b)
    if a.dtype.kind != "f" and (divisors := spans.span_of(b))[0] > 0:
        is_signed = truncates and spans.span_of(a)[0] < 0
        made.span = 1 - divisors[1] if is_signed else 0, divisors[1] - 1
    return made


def elementary(g: ArrayBuilder, x: Array, name: str) -> Array:
    """Apply a function of steps/elementary, such as "arctan", to floats."""
    return g.map(functools.partial(g.ops["steps/elementary"], name=name), x)


# Masks.


def where(g: ArrayBuilder, condition: Array, a: Array, b: Array) -> Array:
    made = g.map(g.ops.where, condition, a, b, dtype=dtype_among(a, b))
    return spans.among(made, a, b)


def isnan(g: ArrayBuilder, x: Array) -> Array:
    def formula(p: Any) -> Any:
        return g.ops.logical_not(g.ops.logical_or(p <= 0, p > 0))

    return g.map(formula, x, dtype=BOOL)


# Bits.


def _on_bits(g: ArrayBuilder, operation: int) -> Callable[..., Any]:
    return functools.partial(g.ops["steps/bitwise"], operation=operation)


def bitwise_and(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return g.map(_on_bits(g, _AND), a, b)


def bitwise_or(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return g.map(_on_bits(g, _OR), a, b)


def bitwise_xor(g: ArrayBuilder, a: Array, b: Array) -> Array:
    return g.map(_on_bits(g, _XOR), a, b)


def invert(g: ArrayBuilder, x: Array) -> Array:
    return bitwise_xor(g, x, HostValue(np.asarray(~np.zeros((), x.dtype))))


def left_shift(g: ArrayBuilder, x: Array, by: Array) -> Array:
    return exactly(g, "shift", _on_bits(g, _LEFT), x, by)


def right_shift(g: ArrayBuilder, x: Array, by: Array) -> Array:
    return g.map(_on_bits(g, _SIGNED_RIGHT if x.dtype.kind == "i" else _RIGHT), x, by)
