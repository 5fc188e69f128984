"""Operators from 8-bit integers to 8-bit integers, as static quantization leaves them.

Each tensor comes with its scale and its zero point.
"""

import functools
from typing import Any, Literal

from ..._array.indexing import indexed
from ..._array.moves import joined
from ..builder import Builder
from ..registry import operator
from ..values import ModelValue
from .convolution import AutoPad, Ints
from .integer_products import (
    integer_conv,
    integer_matmul,
    is_single,
    matmul_to_float,
    scaled,
)
from .quantization import floats_of, rounded

Given = ModelValue | None


def by_channel(g: Builder, x: ModelValue, rank: int) -> Any:
    """Return a vector so that it lines up with the channels of images."""
    return g.op("Reshape", x, (-1, *[1] * (rank - 2)))


def _requantized(
    g: Builder, sums: ModelValue, scales: tuple[Any, ...], zero: ModelValue
) -> Any:
    """`scales` are those of the two operands, and of the result."""
    a, b, y = (floats_of(g, scale) for scale in scales)
    steps = scaled(g, sums, g.op("Div", g.op("Mul", a, b), y))
    return rounded(g, steps, floats_of(g, zero), zero.dtype)


@operator("QLinearMatMul", folds=False)
def matmul(
    g: Builder,
    a: ModelValue,
    a_scale: ModelValue,
    a_zero: ModelValue,
    b: ModelValue,
    b_scale: ModelValue,
    b_zero: ModelValue,
    y_scale: ModelValue,
    y_zero: ModelValue,
) -> Any:
    def by_row(x: ModelValue) -> Any:
        if is_single(x):
            return g.op("Reshape", x, ())
        return g.op("Unsqueeze", x, (1,)) if x.rank == 1 else x

    sums = integer_matmul(g, a, b, a_zero, b_zero)
    b_scale = by_row(b_scale) if is_single(b_scale) else b_scale
    scales = by_row(a_scale), b_scale, by_row(y_scale)
    return _requantized(g, sums, scales, by_row(y_zero))


@operator("QLinearConv", folds=False, limits="in one to three dimensions")
def conv(
    g: Builder,
    x: ModelValue,
    x_scale: ModelValue,
    x_zero: ModelValue,
    w: ModelValue,
    w_scale: ModelValue,
    w_zero: ModelValue,
    y_scale: ModelValue,
    y_zero: ModelValue,
    bias: Given = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    options: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    sums = integer_conv(
        g, x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, **options
    )
    sums = g.op("Add", sums, by_channel(g, bias, x.rank)) if bias else sums
    scales = x_scale, by_channel(g, w_scale, x.rank), y_scale
    return _requantized(g, sums, scales, y_zero)


@operator("com.microsoft.QGemm")
def gemm(
    g: Builder,
    a: ModelValue,
    a_scale: ModelValue,
    a_zero: ModelValue,
    b: ModelValue,
    b_scale: ModelValue,
    b_zero: ModelValue,
    bias: Given = None,
    y_scale: Given = None,
    y_zero: Given = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a, b = (
        g.op("Transpose", x) if turn else x for x, turn in ((a, transA), (b, transB))
    )
    sums = integer_matmul(g, a, b, a_zero, b_zero)
    sums = g.op("Add", sums, bias) if bias else sums
    a_scale = g.op("Mul", a_scale, alpha)
    if y_scale and y_zero:
        return _requantized(g, sums, (a_scale, b_scale, y_scale), y_zero)
    return scaled(g, sums, g.op("Mul", a_scale, b_scale))


# The rest work on floats, between a DequantizeLinear and a QuantizeLinear.


def _in_floats(
    g: Builder, op: str, inputs: tuple[Any, ...], scale: Any, zero: Given, **named: Any
) -> Any:
    """`inputs` has each tensor, followed by its scale and its zero point."""
    starts = range(0, len(inputs), 3)
    floats = (g.op("DequantizeLinear", *inputs[i : i + 3]) for i in starts)
    made = g.op("Div", g.op(op, *floats, **named), scale)
    return rounded(g, made, zero and floats_of(g, zero), inputs[0].dtype)


def _binary(op: str, g: Builder, *inputs: Given) -> Any:
    scale, zero = (*inputs, None)[6:8]
    return _in_floats(g, op, inputs[:6], scale, zero)


def _unary(op: str, g: Builder, *inputs: Given, **named: Any) -> Any:
    scale, zero = (*inputs, None)[3:5]
    return _in_floats(g, op, inputs[:3], scale, zero, **named)


operator("com.microsoft.QLinearAdd")(functools.partial(_binary, "Add"))
operator("com.microsoft.QLinearMul")(functools.partial(_binary, "Mul"))


@operator("com.microsoft.QLinearSigmoid")
def sigmoid(g: Builder, *inputs: Given) -> Any:
    return _unary("Sigmoid", g, *inputs)


@operator("com.microsoft.QLinearLeakyRelu")
def leaky_relu(g: Builder, *inputs: Given, alpha: float = 0.01) -> Any:
    return _unary("LeakyRelu", g, *inputs, alpha=alpha)


@operator("com.microsoft.QLinearSoftmax", limits="before opset 13, along the last axis")
def softmax(
    g: Builder, x: ModelValue, *inputs: Given, opset: int, axis: int = -1
) -> Any:
    is_plain = opset >= 13 or x.axis(axis) == x.rank - 1
    g.require(is_plain, "before opset 13, only the last axis is supported")
    return _unary("Softmax", g, x, *inputs, axis=axis)


@operator("com.microsoft.QLinearGlobalAveragePool")
def global_average(g: Builder, *inputs: Given, channels_last: Literal[0] = 0) -> Any:
    return _unary("GlobalAveragePool", g, *inputs)


@operator("com.microsoft.QLinearAveragePool")
def average(
    g: Builder,
    *inputs: Given,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    named = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "kernel_shape": kernel_shape}
    named |= {"count_include_pad": count_include_pad, "pads": pads, "strides": strides}
    return _unary("AveragePool", g, *inputs, **{n: v for n, v in named.items() if v})


@operator("com.microsoft.QLinearConcat")
def concat(
    g: Builder, scale: ModelValue, zero: Given, *inputs: Given, axis: int
) -> Any:
    return _in_floats(g, "Concat", inputs, scale, zero, axis=axis)


@operator("com.microsoft.QLinearWhere")
def where(g: Builder, condition: ModelValue, *inputs: Given) -> Any:
    a, b = (g.op("DequantizeLinear", *inputs[i : i + 3]) for i in (0, 3))
    return g.op("QuantizeLinear", g.op("Where", condition, a, b), *inputs[6:])


# These give floats. They are what the tools make of an optimized transformer.


@operator("com.microsoft.QAttention", outputs=2, limits="as com.microsoft.Attention")
def attention(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    bias: ModelValue,
    x_scale: ModelValue,
    w_scale: ModelValue,
    mask: Given = None,
    x_zero: Given = None,
    w_zero: Given = None,
    past: Given = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Any:
    whole = matmul_to_float(g, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    made, *present = g.op(
        "com.microsoft.MultiHeadAttention",
        *g.op("Split", whole, axis=2, num_outputs=3, outputs=3),
        None,
        mask,
        None,
        *(past and indexed(g, past, half) for half in (0, 1)),
        outputs=3,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
    )
    return [made, joined(g, [indexed(g, x, None) for x in present], 0)]


@operator("com.microsoft.QEmbedLayerNormalization", outputs=2)
def embed(
    g: Builder,
    ids: ModelValue,
    segment_ids: Given,
    *inputs: Given,
    epsilon: float = 1e-12,
) -> Any:
    """`inputs` has three tables, gamma, beta and the mask. Then come the scales of
    those five, and their zero points."""
    each = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    floats = (x and g.op("DequantizeLinear", x, scale, zero) for x, scale, zero in each)
    op, given = "com.microsoft.EmbedLayerNormalization", (*floats, inputs[5])
    return g.op(op, ids, segment_ids, *given, epsilon=epsilon, outputs=2)[:2]
