"""Quantized numbers. The arithmetic is in f32, whatever the model's floats are.

An integer that stands for a float is its *level*. The operators here remember the
levels that they make as f32, and their readers take those. So rounding can be the
epilogue of one product and the input of the next, and the bytes are never stored.
"""

from typing import Any, Literal

import numpy as np
from onnx import TensorProto, helper

from ..._array.integers import inside
from ..builder import Builder
from ..registry import operator
from ..values import (
    FLOAT,
    DType,
    GpuValue,
    HostValue,
    ModelValue,
    Origin,
    dtype_of,
    same,
)

BYTES = np.dtype("u1"), np.dtype("i1")


def floats_of(g: Builder, x: ModelValue) -> Any:
    """Return integers or floats as f32."""
    made = x.made_by("levels", "dynamic levels")
    return made.inputs[0] if made else g.op("Cast", x, to=TensorProto.FLOAT)


def _lined_up(
    g: Builder, factor: ModelValue, x: ModelValue, axis: int, block_size: int
) -> Any:
    """Return a scale or a zero point in f32, so that it broadcasts to x."""
    factor = floats_of(g, factor)
    if block_size:
        axis = x.axis(axis)
        # On the GPU, its copies cost nothing.
        factor = g.on_device(factor) if isinstance(x, GpuValue) else factor
        before, (count, *after) = factor.shape[:axis], factor.shape[axis:]
        factor = g.op("Unsqueeze", factor, (axis + 1,))
        factor = g.op("Expand", factor, (*before, count, block_size, *after))
        factor = g.op("Reshape", factor, (*before, count * block_size, *after))
        return g.op("Slice", factor, (0,), (x.shape[axis],), (axis,))
    if factor.rank:
        ones = 0 if same(factor.shape, (1,)) else x.rank - 1 - x.axis(axis)
        return g.op("Reshape", factor, (-1, *[1] * ones)[: x.rank])
    return factor


_EIGHT_BITS = "on data, only integers of 8 bits or more"


@operator(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    folds=False,
    limits=_EIGHT_BITS,
)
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
    if x.rank > 1 and x.dtype in BYTES:
        x = g.on_device(x)  # Weights stay bytes in the bundle.
    made = floats_of(g, x)
    if zero and ((known := zero.constant()) is None or known.astype("f4").any()):
        made = g.op("Sub", made, _lined_up(g, zero, x, axis, block_size))
    made = g.op("Mul", made, _lined_up(g, scale, x, axis, block_size))
    to = output_dtype or helper.np_dtype_to_tensor_dtype(scale.dtype)
    made = g.op("Cast", made, to=to)
    made.origin = None  # Patterns are to see this operator, and not its last step.
    result: ModelValue = made
    return result


def rounded(g: Builder, x: ModelValue, zero: ModelValue | None, dtype: DType) -> Any:
    """Return the nearest integers to f32, plus a zero point, as far as they fit."""
    type, limits = g.stored(dtype), np.iinfo(dtype)
    x = g.op("Round", x)
    x = g.op("Add", x, zero) if zero else x
    wide = g.map(lambda p: g.ops.clip(p, limits.min, limits.max), x)
    made = GpuValue(g.cast(wide.data, type), dtype, wide.order, wide.shape)
    made.origin = Origin("levels", (wide,))
    return made


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear", limits=_EIGHT_BITS)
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
) -> Any:
    dtype = zero.dtype if zero else dtype_of(output_dtype or TensorProto.UINT8)
    steps = g.op("Div", floats_of(g, x), _lined_up(g, scale, x, axis, block_size))
    return rounded(g, steps, zero and _lined_up(g, zero, x, axis, block_size), dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def quantize_dynamically(g: Builder, x: ModelValue) -> list[ModelValue]:
    """An integer product goes back to x and its reaches, and rounds as it loads."""
    g.precision.keep()
    data, order = g.as_it_lies(x, "f32")
    reaches = g.ops["steps/reaches"](data)
    ends = [
        g.ops.slice(reaches, starts=(i,), ends=(i + 1,)).reshape(()) for i in (0, 1)
    ]
    scale, offset = (
        GpuValue(g.ops["steps/levels"](*ends, is_scale=is_scale), FLOAT)
        for is_scale in (True, False)
    )
    source = GpuValue(data, FLOAT, order)
    made = rounded(g, g.op("Div", source, scale), offset, BYTES[0])
    zero = rounded(g, offset, None, BYTES[0])
    made.origin = Origin("dynamic levels", (floats_of(g, made), source, reaches, zero))
    return [made, scale, zero]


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
