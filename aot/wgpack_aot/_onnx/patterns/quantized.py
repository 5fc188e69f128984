"""A layer whose input and weights are dequantized bytes is a product of integers."""

from typing import Any, NamedTuple

from ..builder import Builder
from ..operators.integer_products import integer_conv, integer_matmul, is_single, scaled
from ..operators.quantization import BYTES
from ..operators.quantized_layers import by_channel
from ..registry import pattern
from ..values import FLOAT, ModelValue, Origin


class _Bytes(NamedTuple):
    levels: ModelValue
    scale: ModelValue
    zero: ModelValue | None = None


def _bytes_of(value: ModelValue, axis: int | None = None) -> _Bytes | None:
    """Return what a value was dequantized from, with one scale or one along `axis`."""
    made = value.made_by("DequantizeLinear", "com.microsoft.DequantizeLinear")
    if not made or made.attributes.get("block_size"):
        return None
    found = _Bytes(*made.inputs)
    if found.levels.dtype not in BYTES or not found.scale.dtype == value.dtype == FLOAT:
        return None
    if is_single(found.scale) or value.axis(made.attributes.get("axis", 1)) == axis:
        return found
    return None


@pattern("Conv")
def quantized_conv(g: Builder, node: Origin) -> Any:
    x, w = _bytes_of(node.inputs[0]), _bytes_of(node.inputs[1], 0)
    if not x or not w:
        return None
    sums = integer_conv(g, x.levels, w.levels, x.zero, w.zero, **node.attributes)
    factor = by_channel(g, g.op("Mul", x.scale, w.scale), sums.rank)
    bias = (*node.inputs, None)[2]
    return scaled(g, sums, factor, bias and by_channel(g, bias, sums.rank))


@pattern("MatMul", "Gemm")
def quantized_product(g: Builder, node: Origin) -> Any:
    (a, b), options = node.inputs[:2], node.attributes
    is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1
    if b.rank != 2 or not is_plain or options.get("transA"):
        return None
    x, w = _bytes_of(a), _bytes_of(b, 0 if options.get("transB") else 1)
    if not x or not w:
        return None
    levels = g.op("Transpose", w.levels) if options.get("transB") else w.levels
    sums = integer_matmul(g, x.levels, levels, x.zero, w.zero)
    return scaled(g, sums, g.op("Mul", x.scale, w.scale), (*node.inputs, None)[2])
