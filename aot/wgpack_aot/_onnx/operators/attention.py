"""Attention as one node. It is one call of `sdpa` too, unless its scores are wanted."""

import math
from typing import Any, Literal

from ..._array.layout import permuted, reshaped
from ..builder import Builder
from ..registry import operator
from ..values import BOOL, GpuValue, HostValue, ModelValue, Size, form, same
from .heads import BY_TOKEN, Causality, attended
from .masks import Masks
from .places import counting


def split_heads(g: Builder, x: ModelValue, heads: Size) -> ModelValue:
    """Return [batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    g.require(heads > 0, "it needs the number of heads")
    g.require(x.shape[2] % heads == 0, heads, " heads do not divide ", x.shape)
    return permuted(
        reshaped(g, x, (*x.shape[:2], heads, x.shape[2] // heads)), BY_TOKEN
    )


def join_heads(g: Builder, x: ModelValue) -> ModelValue:
    batch, heads, tokens, size = x.shape
    turned = permuted(g.on_device(x), BY_TOKEN)
    return reshaped(g, turned, (batch, tokens, heads * size))


def extended(g: Builder, past: ModelValue | None, new: ModelValue) -> ModelValue:
    """Return a cache, [..., tokens, size], with more tokens."""
    if past:
        # A file may leave the past's other sizes free. Those of the new tokens count.
        shape = *new.shape[:-2], past.shape[-2], new.shape[-1]
        problem = (
            "its past has the shape ",
            past.shape,
            ", but its new tokens ",
            new.shape,
        )
        g.require(form("==", past.shape, shape), *problem)
        past = past if same(past.shape, shape) else reshaped(g, past, shape)
        new = g.op("Concat", past, new, axis=-2)
    # It is stored as the past is, in whatever type attention then takes it.
    g.precision.end([new])
    return new


def _lengthened(g: Builder, x: ModelValue, size: Any, fill: float = 0) -> Any:
    """Return x with at least `size` elements along its last axis."""
    shape = (*x.shape[:-1], form("max", size - x.shape[-1], 0))
    return g.op(
        "Concat", x, g.op("Expand", HostValue.of(fill, x.dtype), shape), axis=-1
    )


def attend(
    g: Builder,
    heads: tuple[ModelValue, ModelValue, ModelValue],
    masks: Masks,
    scale: float | None,
    causal: Causality | None = None,
    lengths: ModelValue | None = None,
) -> Any:
    """`heads` are q, k and v."""
    q, _, v = heads
    depth, width = q.shape[3], v.shape[3]
    factor = depth**-0.5 if scale is None else scale
    # The kernel takes one size of head, and zeros change no product.
    size = form("max", depth, width)
    padded = tuple(_lengthened(g, x, size) for x in heads)
    made = attended(g, padded, masks, q.dtype, lengths, causal=causal, scale=factor)
    return made if same(size, width) else g.op("Slice", made, (0,), (width,), (3,))


def spelled_out(
    g: Builder,
    heads: tuple[ModelValue, ModelValue, ModelValue],
    masks: Masks,
    scale: float | None,
    softcap: float,
) -> list[Any]:
    """Return the result, then the scores at each stage. All of it is in f32."""
    ops, like = g.ops, heads[0]
    q, k, v = (g.tensor(x, type="f32") for x in heads)
    batch, count, tokens, depth = q.shape
    groups, keys = k.shape[1:3]
    # The queries that share a key head are the rows of one matrix.
    rows = batch, groups, count // groups * tokens
    scores = ops.matmul(q.reshape(*rows, depth), k, transpose_b=True)
    factor = depth**-0.5 if scale is None else scale
    scores = scores.reshape(batch, count, tokens, keys) * factor
    capped = ops.tanh(scores / softcap) * softcap if softcap > 0 else scores
    masked = masks.applied(capped).reshape(scores.shape)
    is_blind = ops.equal(ops.max(masked, keepdims=True), -math.inf)
    weights = ops.where(is_blind, 0, ops.softmax(masked))
    made = ops.matmul(weights.reshape(*rows, keys), v)
    made = made.reshape(batch, count, tokens, v.shape[3])
    stages = made, scores, capped, masked, weights
    return [GpuValue(x, like.dtype) for x in stages]


@operator(
    "Attention", outputs=4, limits="`softcap` or a fourth output stores the scores"
)
def attention(
    g: Builder,
    q: ModelValue,
    k: ModelValue,
    v: ModelValue,
    mask: ModelValue | None = None,
    past_key: ModelValue | None = None,
    past_value: ModelValue | None = None,
    lengths: ModelValue | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    mask_broadcasts: int = 0,  # Not ONNX's: `upgrades` sets it.
    outputs: int,
) -> list[Any]:
    if is_flat := q.rank == 3:
        q = split_heads(g, q, q_num_heads)
        k, v = (split_heads(g, x, kv_num_heads) for x in (k, v))
    tokens, past = q.shape[2], past_key.shape[2] if past_key else 0
    first = HostValue.of(past)  # The first query's place among the keys.
    if past_key and past_value:
        k, v = extended(g, past_key, k), extended(g, past_value, v)
    keys, masks = counting(g, k.shape[2]), Masks(g)
    is_plain = softcap <= 0 and outputs < 4
    if mask:
        if not mask_broadcasts:
            hidden = False if mask.dtype == BOOL else -math.inf
            mask = _lengthened(g, mask, k.shape[2], hidden)
        if mask.dtype == BOOL:
            masks.replace(mask, -math.inf)
        else:
            masks.add(mask, lowest_hides=mask.dtype.kind == "f")
    if lengths:
        ends = g.op("Reshape", lengths, (-1, 1, 1, 1))
        first = g.op("Sub", ends, tokens)
        if not is_plain:
            masks.replace(g.op("Less", keys, ends), -math.inf)
    causal, ahead, behind = (
        None,
        0 if is_causal else right_window_size,
        left_window_size,
    )
    if is_causal and is_plain and not lengths:
        if same(past + tokens, k.shape[2]):
            causal, ahead, behind = Causality(past, behind + 1 or None), -1, -1
        elif same(past, 0):
            causal, ahead = Causality(), -1
    for reach, sign in (ahead, 1), (behind, -1):
        if reach >= 0:
            edge = g.op("Add", counting(g, tokens, 1), g.op("Add", first, sign * reach))
            masks.replace(g.op("LessOrEqual", *(keys, edge)[::sign]), -math.inf)
    if is_plain:
        made, scores = attend(g, (q, k, v), masks, scale, causal, lengths), None
    else:
        made, *stages = spelled_out(g, (q, k, v), masks, scale, softcap)
        scores = stages[qk_matmul_output_mode]
    return [join_heads(g, made) if is_flat else made, k, v, scores][:outputs]
