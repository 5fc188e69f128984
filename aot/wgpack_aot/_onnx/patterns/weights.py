"""Constants that a product or a convolution takes into its weights and its bias.

Batch norm is such a pair: a factor and an offset for each channel.
"""

from typing import Any

from ..._array.precision import is_half
from ..._array.products import linear
from ..builder import Builder
from ..operators.elementwise import as_float
from ..operators.normalization import is_along
from ..precision import F16_MAX, peak_of, suits_f16
from ..registry import pattern
from ..values import HALF, GpuValue, HostValue, ModelValue, Origin
from .matching import either_way


@pattern("Mul", "Add")
def by_channel(g: Builder, node: Origin) -> Any:
    for y, vector in either_way(node):
        # With a second reader, the product would be worked out twice.
        made = y.made_by("Conv", "linear")
        if not made or y.readers > 1 or not isinstance(y, GpuValue):
            continue
        (x, w), bias = made.inputs[:2], (*made.inputs, None)[2]
        axis = 1 if made.op == "Conv" else y.rank - 1
        if not is_along(vector, y, (axis,)) or not _are_constant(vector, w, bias):
            continue
        if g.precision.narrows and not is_half(y.data):
            continue  # It was kept in f32, and this node may not be.
        # In f32, so that they are rounded once, as they are baked.
        bias, vector = bias and as_float(g, bias), as_float(g, vector)
        vector = g.op("Reshape", vector, (-1,))
        if node.op == "Mul":
            lined = (-1, *[1] * (w.rank - 1)) if made.op == "Conv" else (-1,)
            source, factor = w, g.op("Reshape", vector, lined)
            if earlier := w.made_by("scaled"):
                source, factor = (
                    earlier.inputs[0],
                    g.op("Mul", earlier.inputs[1], factor),
                )
            scaled = g.op("Mul", as_float(g, source), factor)
            # A layer's scale may be 1e-6, and weights that small would vanish in f16.
            if is_half(y.data) and not suits_f16(scaled):
                continue
            if source.dtype == HALF and is_half(y.data) and not g.precision.is_kept:
                # Rounded now: in f32 it would hold four times the weights' memory.
                scaled = HostValue(scaled.array.astype(HALF))
                scaled.origin = Origin("scaled", (source, factor))
            w, bias = scaled, bias and g.op("Mul", bias, vector)
        else:
            bias = g.op("Add", bias, vector) if bias else vector
        if is_half(y.data) and bias and peak_of(bias) > F16_MAX:
            continue
        if made.op == "linear":
            return linear(g, x, w, bias)
        return g.op("Conv", x, w, bias, **made.attributes)
    return None


def _are_constant(*values: ModelValue | None) -> bool:
    return all(value is None or value.constant() is not None for value in values)


@pattern("Add")
def quantized_bias(g: Builder, node: Origin) -> Any:
    for y, vector in either_way(node):
        made = y.made_by("com.microsoft.MatMulNBits")
        if not made or y.readers > 1 or not isinstance(y, GpuValue):
            continue
        *others, bias = (*made.inputs, None, None, None)[:6]
        if bias or not is_along(vector, y, (y.rank - 1,)) or not _are_constant(vector):
            continue
        # In f16 the bias must fit, and a product that was kept in f32 stays so.
        if peak_of(vector) <= F16_MAX if is_half(y.data) else not g.precision.narrows:
            bias = g.op("Reshape", vector, (-1,))
            return g.op(made.op, *others, bias, **made.attributes)
    return None
