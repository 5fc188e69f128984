"""Random numbers. Each node, in each turn of a loop, has a stream of its own.

The kernel's `seed` chooses among the streams, but a node with a seed of its own gives
the same numbers in every call.
"""

import math
import struct
from typing import Any

from ..._array.elementwise import astype
from ..._array.layout import reshaped
from ..._array.reductions import place_of
from ..builder import Builder
from ..registry import operator
from ..values import FLOAT, GpuValue, ModelValue, Shape, dtype_of

# A prime, and a modulus that keeps its products within 64 bits.
_SPREAD, _STREAMS = 1_000_003, 2**40


def _uniform(g: Builder, shape: Shape, seed: float | None, draw: int = 0) -> Any:
    """Return a tensor from 0 up to 1. A node that needs two numbers its `draw`s."""
    if seed is None:
        stream = 2**32 + next(g.streams)
    else:
        (stream,) = struct.unpack("<I", struct.pack("<f", seed))
    for index in (*g.turns, draw):
        stream = (stream * _SPREAD + index) % _STREAMS
    counter = g.seed if seed is None else 0
    return g.ops.random_uniform(shape=shape, seed=stream, counter=counter)


@operator("RandomUniform")
def random_uniform(
    g: Builder,
    *,
    shape: Shape,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> ModelValue:
    return g.result(_uniform(g, shape, seed) * (high - low) + low, dtype_of(dtype))


@operator("RandomNormal")
def random_normal(
    g: Builder,
    *,
    shape: Shape,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> ModelValue:
    """By Box and Muller's transform."""
    ops, (u, v) = g.ops, (_uniform(g, shape, seed, draw) for draw in range(2))
    # A GPU's logarithm of 1 may be a little above 0.
    radius = ops.sqrt(ops.maximum(ops.log(1 - u) * -2, 0))
    normal = radius * ops.cos((v - 0.5) * math.tau)
    return g.result(normal * scale + mean, dtype_of(dtype))


@operator("RandomUniformLike")
def random_uniform_like(
    g: Builder,
    x: ModelValue,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> ModelValue:
    made = random_uniform(g, shape=x.shape, high=high, low=low, seed=seed)
    return astype(g, made, dtype_of(dtype) if dtype else x.dtype)


@operator("RandomNormalLike")
def random_normal_like(
    g: Builder,
    x: ModelValue,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> ModelValue:
    made = random_normal(g, shape=x.shape, mean=mean, scale=scale, seed=seed)
    return astype(g, made, dtype_of(dtype) if dtype else x.dtype)


@operator("Bernoulli")
def bernoulli(
    g: Builder, x: ModelValue, *, dtype: int | None = None, seed: float | None = None
) -> ModelValue:
    hits = g.op("Less", GpuValue(_uniform(g, x.shape, seed), FLOAT), x)
    return astype(g, hits, dtype_of(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(
    g: Builder,
    x: ModelValue,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
) -> ModelValue:
    """The class whose logit is greatest, once Gumbel's noise is added to each."""
    (batch, classes), ops = x.shape, g.ops
    u = _uniform(g, (batch, sample_size, classes), seed)
    noise = -ops.log(ops.maximum(-ops.log(ops.maximum(u, 2**-25)), 2**-25))
    logits = g.tensor(x, type="f32").reshape(batch, 1, classes)
    best = place_of(g, "argmax", GpuValue(logits + noise, FLOAT), 2)
    return astype(g, reshaped(g, best, (batch, sample_size)), dtype_of(dtype))
