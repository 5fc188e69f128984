"""Quantized numbers. The arithmetic is in f32, whatever the model's floats are."""

import functools
from typing import Any, Literal

import numpy as np

from ..._array.integers import inside
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, HostValue, ModelValue, dtype_of, same
from .places import counting


def _lined_up(
    g: Builder, factor: ModelValue, x: ModelValue, axis: int, block_size: int
) -> Any:
    """Return a scale or a zero point as an f32 tensor that broadcasts to x."""
    if block_size:
        blocks = g.op("Div", counting(g, x.shape[axis]), block_size)
        factor = g.op("Gather", factor, blocks, axis=axis)
    elif factor.rank:
        after = 0 if same(factor.shape, (1,)) else x.rank - 1 - x.axis(axis)
        factor = g.op("Reshape", factor, (-1, *[1] * after)[: x.rank])
    return g.cast(g.tensor(factor, type="f32"), "f32")


_EIGHT_BITS = "on data, only integers of 8 bits or more"


@operator("DequantizeLinear", limits=_EIGHT_BITS)
def dequantize(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    zero: ModelValue | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> ModelValue:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    data = g.cast(g.tensor(x), "f32")
    if zero:
        data = data - _lined_up(g, zero, x, axis, block_size)
    data = data * _lined_up(g, scale, x, axis, block_size)
    return g.result(data, dtype)


@operator("QuantizeLinear", limits=_EIGHT_BITS)
def quantize(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    zero: ModelValue | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: Literal[0, 1] = 0,
) -> ModelValue:
    dtype = zero.dtype if zero else dtype_of(output_dtype or 2)
    type, data = g.stored(dtype), g.cast(g.tensor(x), "f32")
    data = g.ops.round(data / _lined_up(g, scale, x, axis, block_size))
    if zero:
        data = data + _lined_up(g, zero, x, axis, block_size)
    limits = np.iinfo(dtype)
    return GpuValue(g.cast(g.ops.clip(data, limits.min, limits.max), type), dtype)


def _digits(g: Builder, data: Any, splits: bool) -> list[tuple[Any, int]]:
    """Return numbers of up to 255 as digits of up to 16, each with its place value."""
    if not splits:
        return [(data, 1)]
    high = g.ops.round(data / 16)
    return [(data - high * 16, 1), (high, 16)]


def _column_sum(b: ModelValue, zero: ModelValue | None) -> Any:
    """Return the most that the sizes of a column's centred elements add up to."""
    array, offset = b.constant(), zero.constant() if zero else np.zeros(1)
    if array is None or offset is None or b.rank < 2:
        return 255 * b.shape[-min(b.rank, 2)]
    return int(abs(array.astype("i2") - offset.astype("i2")).sum(-2).max(initial=0))


@operator("MatMulInteger", limits="each sum has at most 65,536 terms")
def integer_matmul(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    a_zero: ModelValue | None = None,
    b_zero: ModelValue | None = None,
) -> ModelValue:
    def centred(x: ModelValue, zero: ModelValue | None, is_left: bool) -> Any:
        data = g.cast(g.tensor(x), "f32")
        if zero and zero.rank == 1 and is_left and x.rank > 1:
            zero = g.op("Unsqueeze", zero, (1,))
        return data - g.cast(g.tensor(zero), "f32") if zero else data

    # f32 adds whole numbers exactly up to 2 ** 24, so longer sums go digit by digit.
    g.require(a.shape[-1] <= 65536, "its sums are too long, in the shape ", a.shape)
    most = _column_sum(b, b_zero)
    left, right = (
        _digits(g, centred(*operand), (factor * most <= 2**24) is not True)
        for operand, factor in (((a, a_zero, True), 255), ((b, b_zero, False), 16))
    )
    parts = [(g.ops.matmul(p, q), m * n) for p, m in left for q, n in right]
    whole = [(g.cast(part, "i32"), place) for part, place in parts]
    terms = (part * place if place > 1 else part for part, place in whole)
    return GpuValue(functools.reduce(g.ops.add, terms), np.dtype("i4"))


@operator(
    "com.microsoft.GatherBlockQuantized",
    limits="rows of a uint8 matrix, with blocks along them",
)
def gather_quantized(
    g: Builder,
    table: ModelValue,
    indices: ModelValue,
    scales: ModelValue,
    zero_points: ModelValue | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: Literal[1, -1] = 1,
) -> Any:
    is_matrix = table.dtype == "u1" and table.rank == 2
    g.require(is_matrix, "its data must be a matrix of uint8")
    (rows, length), each = table.shape, block_size * bits // 8
    zeros = g.op("Expand", HostValue.of(0, table.dtype), (rows, -length % each))
    blocks = g.op("Reshape", g.op("Concat", table, zeros, axis=1), (rows, -1, each))
    picks, type = inside(g, indices, rows), g.precision.type_of_table(scales)
    made = g.ops.gather_nbits(
        *(x and g.tensor(x, type=type) for x in (blocks, scales, picks, zero_points)),
        bits=bits,
        block_size=block_size,
    )
    return g.op(
        "Slice", GpuValue(made, scales.dtype), (0,), (length * 8 // bits,), (-1,)
    )
