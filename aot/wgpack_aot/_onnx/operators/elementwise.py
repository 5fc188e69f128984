"""Operators on single elements. Fusion merges the calls that one is composed of."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from onnx import helper

from ..._graph.tensors import TracedTensor
from ..broadcasting import broadcast_shape
from ..builder import Builder, dtype_among
from ..precision import Kind, is_half
from ..registry import operator
from ..values import (
    BOOL,
    FLOAT,
    HALF,
    INT64,
    DType,
    GpuValue,
    HostValue,
    ModelValue,
    dtype_of,
)
from .integers import exactly, unwrapped


def _by_kernel(name: str, kernel: str, arity: int, dtype: DType | None = None) -> None:
    def unary(g: Builder, x: ModelValue) -> ModelValue:
        return g.map(g.ops[kernel], x, dtype=dtype)

    def binary(g: Builder, a: ModelValue, b: ModelValue) -> ModelValue:
        return g.map(g.ops[kernel], a, b, dtype=dtype)

    operator(name)(unary if arity == 1 else binary)


for _name in ("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid"):
    _by_kernel(_name, _name.lower(), 1)
for _name in ("Sin", "Sqrt", "Tanh"):
    _by_kernel(_name, _name.lower(), 1)
for _name in ("And", "Or", "Xor"):
    _by_kernel(_name, f"logical_{_name.lower()}", 2)
for _name in ("Equal", "Greater", "Less"):
    _by_kernel(_name, _name.lower(), 2, BOOL)
_by_kernel("GreaterOrEqual", "greater_equal", 2, BOOL)
_by_kernel("LessOrEqual", "less_equal", 2, BOOL)
_by_kernel("Not", "logical_not", 1)


def _arithmetic(name: str) -> None:
    @operator(name)
    def binary(g: Builder, a: ModelValue, b: ModelValue) -> ModelValue:
        return exactly(g, name, g.ops[name.lower()], a, b)


for _name in ("Add", "Div", "Mul", "Sub"):
    _arithmetic(_name)


def _also_of_integers(name: str, formula: Callable[[Builder, ModelValue], Any]) -> None:
    """Enter an operator whose kernel takes only floats."""

    @operator(name)
    def unary(g: Builder, x: ModelValue) -> Any:
        if x.dtype.kind == "f":
            return g.map(g.ops[name.lower()], x)
        return formula(g, x)


def _negated(g: Builder, x: ModelValue) -> Any:
    return g.op("Sub", HostValue.of(0, x.dtype), x)


def _is_signed(x: ModelValue) -> bool:
    return x.dtype.kind == "i"


_also_of_integers(
    "Abs", lambda g, x: g.op("Max", x, _negated(g, x)) if _is_signed(x) else x
)
_also_of_integers("Neg", _negated)
_also_of_integers("Relu", lambda g, x: g.op("Max", x, 0))
_also_of_integers("Sign", lambda g, x: g.op("Clip", x, -1 if _is_signed(x) else 0, 1))


@operator("Identity")
def identity(g: Builder, x: ModelValue) -> ModelValue:
    return x


@operator("Dropout", outputs=2, limits="not in training")
def dropout(
    g: Builder,
    x: ModelValue,
    ratio: ModelValue | None = None,
    training: ModelValue | None = None,
    *,
    seed: int = 0,
    outputs: int,
) -> list[ModelValue]:
    if training and training.fixed()[0]:
        g.require(ratio and ratio.fixed()[0] == 0, "training is not supported")
    return [x, g.op("Expand", HostValue.of(True, BOOL), x.shape)][:outputs]


def converted(g: Builder, x: ModelValue, dtype: DType) -> ModelValue:
    if dtype == x.dtype:
        return x
    if dtype == BOOL:
        return g.map(lambda p: g.ops.logical_not(g.ops.equal(p, 0)), x, dtype=BOOL)
    if x.dtype == BOOL:
        # A caller's mask may hold any number for true.
        x = g.map(lambda p: g.ops.minimum(p, 1), x)
    elif x.dtype.kind != "f" and dtype.kind == "f":
        g.precision.kind = max(g.precision.kind, Kind.WHOLE)
    elif x.dtype == HALF and dtype == FLOAT:
        g.precision.kind = Kind.CAST_UP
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
    return GpuValue(data, dtype, placed.order, placed.shape)


def as_float(g: Builder, x: ModelValue) -> Any:
    """Return f16 as a value of f32, whatever it is stored in. Others stay so."""
    return _declared_as(g, x, FLOAT) if x.dtype == HALF else x


def as_half(g: Builder, x: ModelValue) -> Any:
    """The reverse of `as_float`."""
    return _declared_as(g, x, HALF) if x.dtype == FLOAT else x


def _declared_as(g: Builder, x: ModelValue, dtype: DType) -> Any:
    """On the GPU only the value's type changes, and not how it is stored."""
    if isinstance(x, GpuValue):
        return GpuValue(x.data, dtype, x.order, x.shape)
    return g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@operator("Cast")
def cast(
    g: Builder, x: ModelValue, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> ModelValue:
    return converted(g, x, dtype_of(to))


@operator("CastLike", folds=False)
def cast_like(
    g: Builder,
    x: ModelValue,
    like: ModelValue,
    *,
    saturate: int = 1,
    round_mode: str = "up",
) -> Any:
    return g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(like.dtype))


@operator("Reciprocal")
def reciprocal(g: Builder, x: ModelValue) -> ModelValue:
    return g.map(lambda p: 1 / p, x)


@operator("Pow")
def power(g: Builder, x: ModelValue, y: ModelValue) -> ModelValue:
    if y.rank <= x.rank and (times := y.number()) in (1, 2, 3):
        if x.dtype.kind == "f":
            return g.map(lambda p: functools.reduce(g.ops.mul, [p] * int(times)), x)
        return functools.reduce(functools.partial(g.op, "Mul"), [x] * int(times))
    if x.dtype.kind == "f":
        exponent = y if y.dtype.kind == "f" else g.op("Cast", y, to=1)
        return g.map(g.ops.pow, x, exponent, dtype=x.dtype)
    if y.dtype.kind == "f":
        return g.map(g.ops["steps/whole_power"], x, y)
    return exactly(g, "Pow", g.ops.pow, x, g.op("CastLike", y, x))


@operator("Mod")
def remainder(
    g: Builder, a: ModelValue, b: ModelValue, *, fmod: Literal[0, 1] = 0
) -> ModelValue:
    def formula(p: Any, q: Any) -> Any:
        if a.dtype.kind == "f":
            rest = g.ops["steps/remainder"](p, q)
        else:
            rest = p - g.ops.div(p, q) * q
        if fmod or a.dtype.kind == "u":
            return rest
        is_negative = q < 0 if isinstance(q, TracedTensor) else (q < 0) * 1
        is_opposite = g.ops.logical_xor(rest < 0, is_negative)
        return g.ops.where(
            g.ops.equal(rest, 0), rest, g.ops.where(is_opposite, rest + q, rest)
        )

    return g.map(formula, a, b)


def _of_many(name: str, kernel: str, sign: int = 0) -> None:
    """`sign` is that of the numbers which never win."""

    def is_no_bound(x: ModelValue) -> bool:
        """Exporters write "no bound" as int64's own."""
        return x.dtype == INT64 and (x.number() or 0) * sign >= 2**31

    @operator(name)
    def many(g: Builder, *inputs: ModelValue) -> Any:
        kept = [x for x in inputs if not is_no_bound(x)] or inputs
        made = functools.reduce(functools.partial(g.map, g.ops[kernel]), kept)
        return g.op("Expand", made, (1,) * max(x.rank for x in inputs))


_of_many("Max", "maximum", -1)
_of_many("Min", "minimum", 1)
_of_many("Sum", "add")


@operator("Mean")
def mean(g: Builder, *inputs: ModelValue) -> Any:
    return g.op("Div", g.op("Sum", *inputs), len(inputs))


@operator("Where")
def where(g: Builder, condition: ModelValue, a: ModelValue, b: ModelValue) -> Any:
    if (test := condition.number()) is not None:
        shape = broadcast_shape(g.require, condition.shape, a.shape, b.shape)
        return g.op("Expand", a if test else b, shape)
    return g.map(g.ops.where, condition, a, b, dtype=dtype_among(a, b))


@operator("Clip")
def clip(
    g: Builder,
    x: ModelValue,
    min: ModelValue | None = None,
    max: ModelValue | None = None,
) -> Any:
    x = g.op("Max", x, min) if min else x
    return g.op("Min", x, max) if max else x


@operator("IsNaN")
def is_nan(g: Builder, x: ModelValue) -> ModelValue:
    def formula(p: Any) -> Any:
        return g.ops.logical_not(g.ops.logical_or(p <= 0, p > 0))

    return g.map(formula, x, dtype=BOOL)


@operator("IsInf")
def is_infinite(
    g: Builder, x: ModelValue, *, detect_negative: int = 1, detect_positive: int = 1
) -> ModelValue:
    def formula(p: Any) -> Any:
        below = g.ops.logical_and(g.ops.equal(p, -math.inf), detect_negative)
        above = g.ops.logical_and(g.ops.equal(p, math.inf), detect_positive)
        return g.ops.logical_or(below, above)

    return g.map(formula, x, dtype=BOOL)


# ONNX defines the next two only from opset 16.
@operator("PRelu")
def sloped(g: Builder, x: ModelValue, slope: ModelValue) -> Any:
    return g.op("Where", g.op("Less", x, 0), g.op("Mul", x, slope), x)


@operator("LeakyRelu")
def leaky(g: Builder, x: ModelValue, *, alpha: float = 0.01) -> Any:
    return g.op("PRelu", x, alpha)


@operator("Gelu")
def gelu(
    g: Builder, x: ModelValue, *, approximate: Literal["none", "tanh"] = "none"
) -> Any:
    return g.map(g.ops.gelu if approximate == "none" else g.ops.gelu_tanh, x)
