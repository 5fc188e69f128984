"""Attention and MultiHeadAttention, as ONNX Runtime's optimizer writes them."""

from typing import Literal

import numpy as np

from ..._array.indexing import indexed
from ..builder import Builder
from ..registry import operator
from ..values import ModelValue, Size, Unsupported
from .attention import attend, extended, join_heads, split_heads
from .heads import Causality
from .masks import Masks
from .places import counting


def _attend(
    g: Builder,
    heads: list[ModelValue],
    mask: ModelValue | None,
    bias: ModelValue | None,
    past: Size,
    scale: float,
    causal: int,
    hidden: float,
) -> ModelValue:
    """A masked score is only lowered, so a query that sees no key has a result."""
    q, k, v = heads
    if causal:
        problem = "unidirectional needs a new key for each query"
        g.require(past + q.shape[2] == k.shape[2], problem)
    masks = Masks(g)
    if mask:
        if mask.rank == 1:
            problem = "a mask of one axis must have a length for each row, but is "
            g.require(mask.shape[0] == q.shape[0], problem, mask.shape)
            ends = g.op("Unsqueeze", g.op("Cast", mask, to=7), (1,))
            is_seen = g.op("Less", counting(g, k.shape[2]), ends)
        else:
            g.require(mask.rank < 4, "a mask of four axes is not supported")
            is_seen = g.op("Greater", mask, 0)
        is_seen = g.op("Unsqueeze", is_seen, (1, 2)[: 4 - is_seen.rank])
        if causal and hidden <= float(np.finfo("f4").min):
            # ONNX Runtime lowers later keys by just that much. So a query that has
            # only padding before it weighs all keys alike, the later ones too.
            own = g.op("Add", counting(g, q.shape[2], 1), past)
            places = counting(g, k.shape[2]), own
            is_seen, causal = g.op("And", is_seen, g.op("LessOrEqual", *places)), 0
        masks.lower(is_seen, hidden)
    if bias:
        masks.add(bias)
    causality = Causality(past) if causal else None
    return join_heads(g, attend(g, (q, k, v), masks, scale or None, causality))


def _no_shared_buffer(*inputs: ModelValue | None) -> None:
    if any(inputs):
        raise Unsupported("a past that shares the present's buffer is not supported")


_MASKS = "a mask is of lengths, or has two or three axes"


@operator("com.microsoft.Attention", outputs=2, limits=_MASKS)
def attention(
    g: Builder,
    x: ModelValue,
    weights: ModelValue,
    bias: ModelValue | None = None,
    mask: ModelValue | None = None,
    past: ModelValue | None = None,
    attention_bias: ModelValue | None = None,
    past_length: ModelValue | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    outputs: int,
) -> list[ModelValue]:
    _no_shared_buffer(past_length)
    heads, start = [], 0
    for size in qkv_hidden_sizes or [weights.shape[1] // 3] * 3:
        cut = (start,), (start := start + size,), (-1,)
        part = g.op("MatMul", x, g.op("Slice", weights, *cut))
        part = g.op("Add", part, g.op("Slice", bias, *cut)) if bias else part
        heads.append(split_heads(g, part, num_heads))
    present = []
    if past or outputs > 1:  # Its cache is the keys and the values, stacked.
        new = g.op("Concat", *(indexed(g, x, None) for x in heads[1:]), axis=0)
        present = [extended(g, past, new)]
    if past:
        heads[1:] = (indexed(g, present[0], half) for half in (0, 1))
    options = past.shape[3] if past else 0, scale, unidirectional, mask_filter_value
    return [_attend(g, heads, mask, attention_bias, *options), *present][:outputs]


@operator(
    "com.microsoft.MultiHeadAttention",
    outputs=3,
    limits=f"q, k and v apart; {_MASKS}; no `past_sequence_length`",
)
def multi_head_attention(
    g: Builder,
    q: ModelValue,
    k: ModelValue | None = None,
    v: ModelValue | None = None,
    bias: ModelValue | None = None,
    mask: ModelValue | None = None,
    attention_bias: ModelValue | None = None,
    past_key: ModelValue | None = None,
    past_value: ModelValue | None = None,
    *sharing: ModelValue | None,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    outputs: int,
) -> list[ModelValue]:
    _no_shared_buffer(*sharing)
    if not k or not v:
        raise Unsupported("packed q, k and v are not supported")
    heads, start = [], 0
    for x in q, k, v:
        # Keys and values that come split have had their bias.
        if x.rank == 3:
            cut = (start,), (start := start + x.shape[2],)
            x = g.op("Add", x, g.op("Slice", bias, *cut)) if bias else x
            x = split_heads(g, x, num_heads)
        heads.append(x)
    heads[1:] = extended(g, past_key, heads[1]), extended(g, past_value, heads[2])
    past = past_key.shape[2] if past_key else 0
    options = past, scale, unidirectional, mask_filter_value
    return [_attend(g, heads, mask, attention_bias, *options), *heads[1:]][:outputs]
