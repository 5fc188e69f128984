"""Quantized numbers. The arithmetic is in f32, whatever the model's floats are."""

from typing import Any, Literal

import numpy as np

from ..builder import Builder
from ..registry import operator
from ..values import FLOAT, GpuValue, HostValue, ModelValue, dtype_of, same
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
    # A scale may be too small for f16.
    is_float = isinstance(factor, HostValue) and factor.dtype.kind == "f"
    return g.cast(g.tensor(g.on_device(factor, "f32" if is_float else None)), "f32")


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
    return GpuValue(g.cast(data, g.stored(dtype)), dtype)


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


@operator("MatMulInteger", limits="not with `--f16`; sums past 2 ** 24 are rounded")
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

    g.require(g.stored(FLOAT) == "f32", "its sums would overflow f16; bake it in f32")
    made = g.ops.matmul(centred(a, a_zero, True), centred(b, b_zero, False))
    return GpuValue(g.cast(made, "i32"), np.dtype("i4"))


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
    made = g.ops.gather_nbits(
        *(x and g.tensor(x) for x in (blocks, scales, indices, zero_points)),
        bits=bits,
        block_size=block_size,
    )
    return g.op(
        "Slice", GpuValue(made, scales.dtype), (0,), (length * 8 // bits,), (-1,)
    )
