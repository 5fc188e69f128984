"""The network, as calls of stock kernels. The build traces these and fuses the calls.

Sizes are free and weights are inputs, so one bundle serves every checkpoint. Each
matrix is its codes and its scales.
"""

from typing import Any

from wgpack import Tensor


def layer(
    ops: Any,
    x: Tensor,
    positions: Tensor,
    rotations: Tensor,
    attention_norm: Tensor,
    qkv: Tensor,
    qkv_scales: Tensor,
    merge: Tensor,
    merge_scales: Tensor,
    mlp_norm: Tensor,
    gate_up: Tensor,
    gate_up_scales: Tensor,
    down: Tensor,
    down_scales: Tensor,
    keys: Tensor,
    values: Tensor,
    qkv_bias: Tensor | None,
    head_gains: Tensor | None,
    *,
    heads: int,
    past: int | Tensor,
    epsilon: float,
    accuracy_level: int,
) -> Any:
    """Take the rows of x, one a token, through a layer, and append to its caches.

    Those hold `past` tokens. `rotations` has each position's cosines and sines.
    The rows of qkv that rotate together are neighbours, and so are a gate and its up.
    """
    tokens, (_, kv_heads, _, size) = len(x), keys.shape
    how = {"bits": _bits(qkv), "accuracy_level": accuracy_level}

    normed = ops.rms_norm(x, attention_norm, epsilon=epsilon)
    joint = ops.matmul_nbits(normed, qkv, qkv_scales, bias=qkv_bias, **how)
    qk, v = _split_heads(ops, joint.reshape(1, tokens, -1, size), heads + kv_heads)
    turns = ops.gather(rotations, positions).reshape(tokens, 1, size)
    if head_gains is None:
        qk = _rotated(ops, qk, turns)
    else:  # An RMS norm. Dividing last lets it share a shader with the rotation.
        spread = ops.sqrt(ops.mean(qk * qk, keepdims=True) + epsilon)
        qk = _rotated(ops, qk * head_gains, turns) / spread
    q, k = _split_heads(ops, qk, heads)
    mixed = ops.attention(q, k, v, keys, values, past=past)
    x = x + ops.matmul_nbits(mixed.reshape(tokens, -1), merge, merge_scales, **how)

    normed = ops.rms_norm(x, mlp_norm, epsilon=epsilon)
    gate, up = _pairs(ops, ops.matmul_nbits(normed, gate_up, gate_up_scales, **how))
    gated = (ops.silu(gate) * up).reshape(tokens, -1)
    return x + ops.matmul_nbits(gated, down, down_scales, **how)


def scores(
    ops: Any, x: Tensor, norm: Tensor, head: Tensor, head_scales: Tensor, epsilon: float
) -> Any:
    """Return the logits that follow one token, in f32."""
    normed = ops.rms_norm(x, norm, epsilon=epsilon)
    logits = ops.matmul_nbits(normed, head, head_scales, bits=_bits(head))
    return ops.cast(logits, to="f32").reshape(-1)


def _bits(codes: Tensor) -> int:
    return codes.shape[2] // 4  # A block has 32 codes.


def _split_heads(ops: Any, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the first heads of [1, tokens, heads, size], and the rest."""
    first = ops.slice(x, starts=(0, 0, 0), ends=(*x.shape[:2], count))
    return first, ops.slice(x, starts=(0, 0, count), ends=x.shape[:3])


def _pairs(ops: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the even columns and the odd ones, each with a last axis of 1."""
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    *starts, _ = [0] * pairs.ndim
    even = ops.slice(pairs, starts=(*starts, 0), ends=(*pairs.shape[:-1], 1))
    return even, ops.slice(pairs, starts=(*starts, 1), ends=pairs.shape)


def _rotated(ops: Any, x: Tensor, turns: Tensor) -> Any:
    """Multiply neighbouring columns as complex numbers."""
    (a, b), (cos, sin) = _pairs(ops, x), _pairs(ops, turns)
    return ops.concat(a * cos - b * sin, a * sin + b * cos, axis=-1).reshape(x.shape)
