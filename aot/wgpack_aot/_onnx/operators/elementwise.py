"""Operators on single elements. Fusion merges the calls that one is composed of."""

import functools
import math
from typing import Any, Literal

from onnx import helper

from ..._array import elementwise
from ..._array.broadcasting import broadcast_shape
from ..builder import Builder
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


def _elementary(name: str) -> None:
    @operator(name)
    def function(g: Builder, x: ModelValue) -> ModelValue:
        return elementwise.elementary(g, x, name.replace("A", "arc").lower())


for _name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"):
    _elementary(_name)
for _name in ("Expm1", "Log1p", "Softplus"):  # ONNX's own Softplus overflows.
    _elementary(_name)

_AS_IN_NUMPY = {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"},
    **{"Neg": "negative", "Abs": "absolute", "Sign": "sign", "Pow": "power"},
    **{"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "IsNaN": "isnan"},
    **{"BitwiseXor": "bitwise_xor", "BitwiseNot": "invert"},
}
for _name, _function in _AS_IN_NUMPY.items():
    operator(_name)(getattr(elementwise, _function))


@operator("BitShift")
def shift(
    g: Builder, x: ModelValue, by: ModelValue, *, direction: Literal["LEFT", "RIGHT"]
) -> ModelValue:
    is_left = direction == "LEFT"
    return (elementwise.left_shift if is_left else elementwise.right_shift)(g, x, by)


@operator("Relu")
def relu(g: Builder, x: ModelValue) -> Any:
    return g.map(g.ops.relu, x) if x.dtype.kind == "f" else g.op("Max", x, 0)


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
    return elementwise.astype(g, x, dtype_of(to))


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


@operator("Mod")
def remainder(
    g: Builder, a: ModelValue, b: ModelValue, *, fmod: Literal[0, 1] = 0
) -> ModelValue:
    return elementwise.remainder(g, a, b, truncates=bool(fmod))


def _of_many(name: str, function: Any, sign: int = 0) -> None:
    """`sign` is that of the numbers which never win."""

    def is_no_bound(x: ModelValue) -> bool:
        """Exporters write "no bound" as int64's own."""
        return x.dtype == INT64 and (x.number() or 0) * sign >= 2**31

    @operator(name)
    def many(g: Builder, *inputs: ModelValue) -> Any:
        kept = [x for x in inputs if not is_no_bound(x)] or inputs
        made = functools.reduce(functools.partial(function, g), kept)
        return g.op("Expand", made, (1,) * max(x.rank for x in inputs))


_of_many("Max", elementwise.maximum, -1)
_of_many("Min", elementwise.minimum, 1)
_of_many("Sum", elementwise.add)


@operator("Mean")
def mean(g: Builder, *inputs: ModelValue) -> Any:
    return g.op("Div", g.op("Sum", *inputs), len(inputs))


@operator("Where")
def where(g: Builder, condition: ModelValue, a: ModelValue, b: ModelValue) -> Any:
    if (test := condition.number()) is not None:  # Patterns see through an Expand.
        shape = broadcast_shape(g.require, condition.shape, a.shape, b.shape)
        return g.op("Expand", a if test else b, shape)
    return elementwise.where(g, condition, a, b)


@operator("Clip")
def clip(
    g: Builder,
    x: ModelValue,
    min: ModelValue | None = None,
    max: ModelValue | None = None,
) -> Any:
    x = g.op("Max", x, min) if min else x
    return g.op("Min", x, max) if max else x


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
