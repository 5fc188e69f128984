"""One layer of a prefill. It is traced when the kernels are baked, for any sizes."""

import functools
from collections.abc import Callable
from typing import Any

from wgpack import Tensor


def layer(
    ops: Any,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    cached: Tensor,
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
    past: int,
    epsilon: float,
    bits: int,
    accuracy_level: int,
) -> Tensor:
    product: Callable[..., Tensor] = functools.partial(
        ops.matmul_nbits, bits=bits, accuracy_level=accuracy_level
    )
    joint = product(ops.rms_norm(x, attention_norm, epsilon=epsilon), qkv, qkv_scales)
    q, k, v = ops.split_heads(
        joint,
        cosines,
        sines,
        cached,
        qkv_bias,
        head_gains,
        heads=heads,
        epsilon=epsilon,
    )
    mixed = ops.attention(q, k, v, keys, values, past=past)
    x = x + product(mixed.reshape(x.shape[0], -1), merge, merge_scales)
    pairs = product(ops.rms_norm(x, mlp_norm, epsilon=epsilon), gate_up, gate_up_scales)
    return x + product(ops.swiglu(pairs), down, down_scales)
