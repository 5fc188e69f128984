"""Attention's q, k and v as one tensor, which its kernel reads in place.

A model has either one product that it cuts in three, or three that can be joined.
"""

import numpy as np

from ..._graph.tensors import TracedTensor
from ..builder import Builder
from ..orders import keeps_order
from ..values import GpuValue, HostValue, Size, same
from .products import linear

BY_TOKEN = 0, 2, 1, 3  # From [batch, heads, tokens, head size], and back.


def packed_heads(g: Builder, *parts: GpuValue) -> TracedTensor | None:
    """Return [batch, tokens, 3, heads, head size], if that needs no copy."""
    batch, heads, tokens, size = shape = parts[0].shape
    for x in parts:
        if not same((x.shape, x.held), (shape, shape)):
            return None
        if not keeps_order(shape, x.order, BY_TOKEN):
            return None
    for find in (_uncut, _joined):
        if (whole := find(g, parts, heads * size)) is not None:
            return whole.reshape(batch, tokens, 3, heads, size)
    return None


def _uncut(g: Builder, parts: tuple[GpuValue, ...], width: Size) -> TracedTensor | None:
    cuts = [cut for x in parts if (cut := g.columns.get(x.data.storage))]
    if len(cuts) < 3 or any(cut[0].storage is not cuts[0][0].storage for cut in cuts):
        return None
    wanted = [(i * width, width, 3 * width) for i in range(3)]
    return cuts[0][0] if same([cut[1:] for cut in cuts], wanted) else None


def _joined(
    g: Builder, parts: tuple[GpuValue, ...], width: Size
) -> TracedTensor | None:
    made = [found for x in parts if (found := g.products.get(x.data.storage))]
    for rows, w, bias in made:
        if rows is not made[0][0] or not same(w.shape[1], width):
            return None
        if w.constant() is None or (bias and bias.constant() is None):
            return None
    if len(made) < 3:
        return None
    (rows, *_), matrices, biases = zip(*made, strict=True)
    zeros = HostValue(np.zeros(width, rows.dtype))
    bias = g.op("Concat", *(b or zeros for b in biases), axis=0)
    return linear(g, rows, g.op("Concat", *matrices, axis=1), bias).data
