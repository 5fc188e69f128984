"""Products and attention of given sizes, as calls with their PyTorch peers."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.common.harness import noise
from benchmarks.kernels.calls import DEVICE, Array, Call


def matmul(m: int, k: int, n: int, dtype: str, batch: tuple[int, ...] = ()) -> Call:
    inputs = noise((*batch, m, k), dtype), noise((*batch, k, n), dtype, 1)
    flop = 2 * math.prod(batch) * m * k * n
    return Call("matmul", inputs, torch.matmul, flop=flop, streams=min(m, n) <= 4)


def linear(m: int, k: int, n: int, dtype: str) -> Call:
    inputs = noise((m, k), dtype), noise((n, k), dtype, 1), noise(n, dtype, 2)
    args, thin = {"transpose_b": True}, min(m, n) <= 4
    return Call(
        "matmul", inputs, functional.linear, args, flop=2 * m * k * n, streams=thin
    )


def _quantized(n: int, k: int, dtype: str, bits: int, block: int) -> list[Array]:
    blocks = -(-k // block)
    shape = n, blocks, block * bits // 8
    codes = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return [codes, noise((n, blocks), dtype, 1)]


def _dequantize(codes: Any, scales: Any, bits: int) -> Any:
    parts = [(codes >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    levels = torch.stack(parts, -1).flatten(2).to(scales.dtype)
    return ((levels - 2 ** (bits - 1)) * scales[..., None]).flatten(1)


def matmul_nbits(
    m: int, k: int, n: int, dtype: str, bits: int, block: int, level: int
) -> Call:
    """PyTorch has no such product, so it multiplies by weights dequantized before."""
    return Call(
        "matmul_nbits",
        [noise((m, k), dtype), *_quantized(n, k, dtype, bits, block)],
        functional.linear,
        {"bits": bits, "block_size": block, "accuracy_level": level},
        lambda a, b, scales: (a, _dequantize(b, scales, bits)[:, :k].contiguous()),
        flop=2 * m * k * n,
        tolerance=2e-2 if level == 4 else None,
        streams=m <= 4,
        sizes=f"M={m} K={k} N={n}",
    )


def gather_nbits(
    indices: Array, n: int, k: int, dtype: str, bits: int, block: int
) -> Call:
    return Call(
        "gather_nbits",
        [*_quantized(n, k, dtype, bits, block), indices],
        functional.embedding,
        {"bits": bits, "block_size": block},
        lambda codes, scales, rows: (rows, _dequantize(codes, scales, bits)),
        streams=False,
    )


@functools.lru_cache(maxsize=1)
def _visible(queries: int, keys: int, window: int | None) -> Any:
    positions = torch.arange(keys, device=DEVICE)
    behind = positions[keys - queries :, None] - positions
    return (behind >= 0) & (behind < (window or keys))


def _attend(q: Any, k: Any, v: Any, causal: bool, window: int | None = None) -> Any:
    """q is [B, S, H, D], and k and v [B, KV, L, D]. Each case takes a fused kernel."""
    attend = functional.scaled_dot_product_attention
    (batch, queries, heads, size), (_, kv_heads, keys, _) = q.shape, k.shape
    if queries == 1:
        k, v = (t[:, :, -(window or keys) :] for t in (k, v))
        return attend(q.reshape(batch, kv_heads, -1, size), k, v).reshape(q.shape)
    masked = causal and (queries != keys or window is not None)
    if heads != kv_heads and (masked or q.dtype != torch.float16):
        k, v = (t.repeat_interleave(heads // kv_heads, 1) for t in (k, v))
    return attend(
        q.transpose(1, 2),
        k,
        v,
        attn_mask=_visible(queries, keys, window) if masked else None,
        is_causal=causal and not masked,
        enable_gqa=k.shape[1] != heads,
    ).transpose(1, 2)


def _heads(
    batch: int,
    queries: int,
    keys: int,
    heads: int,
    kv_heads: int,
    size: int,
    dtype: str,
) -> list[Array]:
    """Return q, k and v, with queries large enough for the scores to matter."""
    q = noise((batch, queries, heads, size), dtype) * 32
    return [q, *(noise((batch, keys, kv_heads, size), dtype, s) for s in (1, 2))]


def attention(
    tokens: int,
    heads: int,
    kv_heads: int,
    size: int,
    dtype: str,
    *,
    batch: int = 1,
    past: int = 0,
    window: int | None = None,
) -> Call:
    def peer(q: Any, k: Any, v: Any, keys: Any, values: Any) -> Any:
        keys[:, :, past:], values[:, :, past:] = k.transpose(1, 2), v.transpose(1, 2)
        return _attend(q, keys, values, True, window)

    cache = batch, kv_heads, past + tokens, size
    inputs = _heads(batch, tokens, tokens, heads, kv_heads, size, dtype)
    inputs += [noise(cache, dtype, seed) for seed in (3, 4)]
    args = {"past": past} | ({"window": window} if window else {})
    seen = np.minimum(np.arange(tokens) + past + 1, window or past + tokens)
    flop = 4 * batch * heads * size * int(seen.sum())
    streams = tokens == 1 and not window
    sizes = f"{batch} x {tokens} tokens, {heads}/{kv_heads} heads of {size},"
    return Call(
        "attention", inputs, peer, args, flop=flop, streams=streams, sizes=sizes
    )


def sdpa(
    queries: int,
    keys: int,
    heads: int,
    kv_heads: int,
    size: int,
    dtype: str,
    *,
    batch: int,
    causal: bool,
) -> Call:
    return Call(
        "sdpa",
        _heads(batch, queries, keys, heads, kv_heads, size, dtype),
        lambda q, k, v: _attend(q, k.transpose(1, 2), v.transpose(1, 2), causal),
        {"causal": causal},
        flop=(2 if causal else 4) * batch * heads * size * queries * keys,
        streams=queries == 1,
        sizes=f"{batch} x {queries} by {keys}, {heads}/{kv_heads} heads of {size},",
    )
