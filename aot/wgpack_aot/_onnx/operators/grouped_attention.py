"""GroupQueryAttention: a decoder's rotation, cache and causal attention in one node.

Each row of the batch has its own length, past and new tokens together. A first prompt
may be padded on the right. After it, a row's new tokens follow its own past.
With the option `state` all rows have one length, so there padding is a fault.
"""

import math
from typing import Any, Literal, NamedTuple

from ..._array.elementwise import where
from ..._array.moves import sliced
from ..._array.places import picked
from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Size, Unsupported, form, same
from .attention import attend, extended, join_heads, spelled_out, split_heads
from .heads import Causality
from .masks import Masks
from .normalization import normalized
from .places import counting
from .rotation import angles_at, counted_from, rotated


class _Rows(NamedTuple):
    """For each row of the batch, where its new tokens start and where its keys end."""

    starts: ModelValue
    ends: ModelValue


def _rows(
    g: Builder,
    last: ModelValue,
    total: ModelValue,
    past: Size,
    tokens: Size,
    are_full: bool,
) -> _Rows:
    """Lengths that do not fit are a fault. With `are_full`, so is any padding."""
    keys = past + tokens
    ends = g.op("Add", g.op("Reshape", last, (-1,)), 1)
    starts = g.op("Max", g.op("Sub", ends, tokens), 0)
    least = keys if are_full else form("if", past > 0, tokens, 1)
    room = g.op("Min", g.op("Sub", ends, least), g.op("Sub", keys, ends))
    if isinstance(total, HostValue):
        (given,) = total.items()
        problem = "total_sequence_length is ", given, ", but the past has ", past
        g.require(given == keys, *problem, " tokens and ", tokens, " are new")
    else:
        is_right = g.op("Equal", g.op("Reshape", total, (1,)), keys)
        room = g.op("Where", is_right, room, HostValue.of(-1, room.dtype))
    check, meaning = g.ops["steps/check_natural"], "padding" if are_full else "lengths"
    starts, ends = (
        g.map(lambda p, q: check(p, q, meaning=meaning), g.on_device(x), room)
        for x in (starts, ends)
    )
    starts.span = 0, 2**30
    return _Rows(starts, ends)


def _positions(g: Builder, given: ModelValue, past: Size, tokens: Size) -> Any:
    """A first prompt counts on from the first of its position_ids, in every row."""
    first = sliced(g, given, {0: (0, 1, 1), 1: (0, 1, 1)})
    counted = counted_from(g, first, tokens)
    if same(past, 0):
        return counted
    is_first = g.op("Equal", HostValue.of(past), 0)
    return g.op("Where", is_first, counted, sliced(g, given, {1: (0, tokens, 1)}))


def _heads(
    g: Builder, given: tuple[ModelValue | None, ...], heads: int, kv_heads: int
) -> list[ModelValue]:
    """Return q, k and v as [batch, heads, tokens, size], whether packed or not."""
    q, k, v = given
    assert q is not None
    if k and v:
        problem = "it needs a key for each query, but q is ", q.shape
        g.require(form("==", q.shape[:2], k.shape[:2]), *problem, " and k ", k.shape)
        return [
            split_heads(g, q, heads),
            *(split_heads(g, x, kv_heads) for x in (k, v)),
        ]
    edges = 0, heads, heads + kv_heads, heads + 2 * kv_heads
    packed = split_heads(g, q, edges[-1])
    return [sliced(g, packed, {1: (edges[i], edges[i + 1], 1)}) for i in range(3)]


@operator(
    "com.microsoft.GroupQueryAttention",
    outputs=3,
    limits="see [above](#decoders); no `head_sink`, `query_seqlens` or "
    "`sliding_window_cache`; `softcap` stores the scores",
)
def group_query_attention(
    g: Builder,
    query: ModelValue,
    key: ModelValue | None,
    value: ModelValue | None,
    past_key: ModelValue | None,
    past_value: ModelValue | None,
    last: ModelValue,
    total: ModelValue,
    cos: ModelValue | None = None,
    sin: ModelValue | None = None,
    positions: ModelValue | None = None,
    bias: ModelValue | None = None,
    head_sink: ModelValue | None = None,
    k_scale: ModelValue | None = None,
    v_scale: ModelValue | None = None,
    q_gain: ModelValue | None = None,
    k_gain: ModelValue | None = None,
    query_seqlens: ModelValue | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    causal: Literal[1] = 1,
    smooth_softmax: Literal[-1, 0] = 0,
    sliding_window_cache: int = 0,
    qk_output: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
    outputs: int,
) -> list[ModelValue]:
    if head_sink or k_scale or v_scale or query_seqlens:
        raise Unsupported("head_sink, query_seqlens and scales are not supported")
    if sliding_window_cache:
        raise Unsupported(
            "a cache that drops old tokens is not supported; give onnxruntime-genai's "
            "builder --extra_options windowed_kv_cache=false"
        )
    q, k, v = _heads(g, (query, key, value), num_heads, kv_num_heads)
    (batch, _, tokens, _), past = q.shape, past_key.shape[2] if past_key else 0
    are_full = g.grows(past)
    rows: _Rows = g.shared(_rows, last, total, past, tokens, are_full)
    problem = "seqlens_k must have a length for each row, but has the shape "
    g.require(rows.starts.shape[0] == batch, problem, last.shape)
    if q_gain and k_gain:
        q = normalized(g, q, (3,), q_norm_epsilon or qk_norm_epsilon, False, q_gain)
        k = normalized(g, k, (3,), k_norm_epsilon or qk_norm_epsilon, False, k_gain)
    if do_rotary:
        if not cos or not sin:
            raise Unsupported("do_rotary needs cos_cache and sin_cache")
        if positions:
            places = g.shared(_positions, positions, past, tokens)
        else:
            places = g.shared(counted_from, rows.starts, tokens)
        angles = g.shared(angles_at, (cos, sin), places)
        q, k = (rotated(g, x, angles, rotary_interleaved) for x in (q, k))
    k, v = extended(g, past_key, k), extended(g, past_value, v)
    if not are_full and not same(past, 0):
        k, v = (_closed_up(g, x, rows.starts, past) for x in (k, v))
    masks = Masks(g)
    if bias:
        masks.add(bias)
    if not are_full:
        masks.replace(g.shared(_is_key, rows.ends, k.shape[2]), -math.inf)
    window = local_window_size if local_window_size >= 0 else None
    # Full rows all start at `past`. But their check runs only if something reads them.
    is_checked = are_full and do_rotary and not positions
    causality = Causality(past, window, None if is_checked else rows.starts)
    if softcap > 0:
        causality.hide(g, masks, tokens, k.shape[2])
        made = spelled_out(g, (q, k, v), masks, scale or None, softcap)[0]
    else:
        made = attend(g, (q, k, v), masks, scale or None, causality)
    return [join_heads(g, made), k, v][:outputs]


def _closed_up(g: Builder, x: ModelValue, starts: ModelValue, past: Size) -> Any:
    """Return a cache with each row's new tokens moved to its start, and then zeros."""
    batch, heads, keys, _ = x.shape
    sources, is_held = g.shared(_sources, starts, past, keys)
    moved = picked(g, x, [counting(g, batch, 2), counting(g, heads, 1), sources])
    made = where(g, is_held, moved, HostValue.of(0, x.dtype))
    g.precision.end([made])
    return made


def _sources(g: Builder, starts: ModelValue, past: Size, keys: Size) -> tuple[Any, Any]:
    """Return where each key of the present comes from, and whether it is one."""
    places = counting(g, keys)
    first = g.op("Reshape", g.op("Cast", starts, to=7), (-1, 1, 1))
    is_old = g.op("Less", places, first)
    skipped = g.op("Where", is_old, HostValue.of(0), g.op("Sub", past, first))
    sources = g.op("Add", places, skipped)
    is_held = g.op("Unsqueeze", g.op("Less", sources, keys), (3,))
    return g.op("Min", sources, keys - 1), is_held


def _is_key(g: Builder, ends: ModelValue, keys: Size) -> Any:
    """Return [batch, 1, 1, keys], false for padding. Only padding's queries need it."""
    ends = g.op("Reshape", g.op("Cast", ends, to=7), (-1, 1, 1, 1))
    return g.op("Less", counting(g, keys), ends)
