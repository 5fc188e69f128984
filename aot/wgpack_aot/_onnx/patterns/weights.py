"""Constants that a product or a convolution takes into its weights and its bias.

Batch norm is such a pair: a factor and an offset for each channel.
"""

from typing import Any

from ..builder import Builder
from ..operators.normalization import is_along
from ..operators.products import linear
from ..registry import pattern
from ..values import ModelValue, Origin
from .matching import either_way


@pattern("Mul", "Add")
def by_channel(g: Builder, node: Origin) -> Any:
    for y, vector in either_way(node):
        # With a second reader, the product would be worked out twice.
        if not (made := y.made_by("Conv", "linear")) or y.readers > 1:
            continue
        (x, w), bias = made.inputs[:2], (*made.inputs, None)[2]
        axis = 1 if made.op == "Conv" else y.rank - 1
        if not is_along(vector, y, (axis,)) or not _are_constant(vector, w, bias):
            continue
        vector = g.op("Reshape", vector, (-1,))
        if node.op == "Mul":
            lined = (-1, *[1] * (w.rank - 1)) if made.op == "Conv" else (-1,)
            scaled = g.op("Mul", w, g.op("Reshape", vector, lined))
            if not _keeps_its_range(g, scaled):
                continue
            w, bias = scaled, bias and g.op("Mul", bias, vector)
        else:
            bias = g.op("Add", bias, vector) if bias else vector
        if made.op == "linear":
            return linear(g, x, w, bias)
        return g.op("Conv", x, w, bias, **made.attributes)
    return None


def _are_constant(*values: ModelValue | None) -> bool:
    return all(value is None or value.constant() is not None for value in values)


def _keeps_its_range(g: Builder, w: ModelValue) -> bool:
    """A layer's scale may be 1e-6, and weights that small would vanish in f16."""
    array = w.constant()
    assert array is not None
    return g.stored(w.dtype) != "f16" or 1e-3 < float(abs(array).max(initial=0)) < 6e4
