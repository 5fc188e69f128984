"""The call of attention's kernel, which reads q, k and v in place where it can.

That takes them as one tensor. A model has either one product that it cuts in three, or
three that can be joined.
"""

import numpy as np

from ..._graph.tensors import TracedTensor
from ..builder import Builder
from ..orders import keeps_order
from ..values import HALF, DType, GpuValue, HostValue, ModelValue, Size, same
from .elementwise import as_float
from .masks import Masks
from .products import linear

BY_TOKEN = 0, 2, 1, 3  # From [batch, heads, tokens, head size], and back.


def attended(
    g: Builder,
    heads: tuple[ModelValue, ...],
    masks: Masks,
    dtype: DType,
    lengths: ModelValue | None = None,
    **options: float,
) -> ModelValue:
    """`heads` are q, k and v, each [batch, heads, tokens, head size], as the result is.

    `options` are those of manifests/families/model_attention.toml.
    """
    is_all_half = all(x.dtype == HALF for x in heads)
    type = g.precision.type_of_layer(
        *(x if is_all_half else as_float(g, x) for x in heads)
    )
    parts = [g.on_device(x, type) for x in heads]
    can_pack = not lengths and all(x.data.storage.value.type == type for x in parts)
    arguments = masks.arguments() | options
    if can_pack and (packed := _packed(g, *parts)) is not None:
        data = g.ops["steps/sdpa_packed"](packed, **arguments)
    else:
        tensors = (g.tensor(x, BY_TOKEN, type) for x in parts)
        rows = lengths and g.cast(g.tensor(lengths), "u32")
        data = g.ops["steps/sdpa_apart"](*tensors, lengths=rows, **arguments)
    return GpuValue(data, dtype, BY_TOKEN)


def _packed(g: Builder, *parts: GpuValue) -> TracedTensor | None:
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
    # Some may have been made f32 to take in a scale.
    zeros = HostValue(np.zeros(width, "f4"))
    bias = g.op("Concat", *(as_float(g, b or zeros) for b in biases), axis=0)
    matrix = g.op("Concat", *(as_float(g, w) for w in matrices), axis=1)
    return linear(g, rows, matrix, bias).data
