"""The model in float64 NumPy. It shares only the quantized weights with the GPU."""

from collections.abc import Sequence

import numpy as np
from weights import Array, Matrix, Weights


def dequantize(matrix: Matrix) -> Array:
    codes = matrix.codes
    if matrix.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1)
    values = (codes - 2.0 ** (matrix.bits - 1)) * matrix.scales[..., None]
    return np.reshape(values, (len(codes), -1))


def logits(weights: Weights, tokens: Sequence[int]) -> Array:
    """Return the logits that follow each token, from one pass without a cache."""
    config, count = weights.config, len(tokens)
    half = config.head_size // 2
    rates = config.rope_theta ** -(np.arange(half) / half)
    if how := config.stretch:
        waves = 2 * np.pi / rates
        kept = ((how.positions / waves - how.low) / (how.high - how.low)).clip(0, 1)
        rates = kept * rates + (1 - kept) * rates / how.factor
    turns = np.exp(1j * np.arange(count)[:, None, None] * rates)
    future = np.triu(np.full((count, count), -np.inf), 1)

    def norm(x: Array, scale: Array) -> Array:
        size = np.sqrt((x * x).mean(-1, keepdims=True) + config.epsilon)
        return np.asarray(x / size * scale)

    def rotate(x: Array) -> Array:
        turned = (x[..., :half] + 1j * x[..., half:]) * turns
        return np.concatenate([turned.real, turned.imag], -1)

    table, rows = weights.embedding, list(tokens)
    x = dequantize(Matrix(table.codes[rows], table.scales[rows]))
    for layer in weights.layers:
        qkv = norm(x, layer.attention_norm) @ dequantize(layer.qkv).T
        qkv += 0 if layer.qkv_bias is None else layer.qkv_bias
        borders = [config.heads, config.heads + config.kv_heads]
        q, k, v = np.split(qkv.reshape(count, -1, config.head_size), borders, 1)
        if layer.head_gains is not None:
            q, k = map(norm, (q, k), layer.head_gains)
        k, v = (t.repeat(config.heads // config.kv_heads, 1) for t in (rotate(k), v))
        scores = np.einsum("shd,thd->hst", rotate(q), k) / np.sqrt(2 * half) + future
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        mixed = np.einsum("hst,thd->shd", shares, v).reshape(count, -1)
        x = x + mixed @ dequantize(layer.out).T

        normed = norm(x, layer.mlp_norm)
        gate, up = normed @ dequantize(layer.gate).T, normed @ dequantize(layer.up).T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ dequantize(layer.down).T
    return np.asarray(norm(x, weights.norm) @ dequantize(weights.head).T)
