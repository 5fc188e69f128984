"""Rotary embeddings: each head's elements are turned in pairs, by their token's angles.

It is spelled by moves and arithmetic, so it fuses with what reads it.
"""

from typing import Any, Literal

import numpy as np

from ..._array.layout import reshaped, transposed
from ..._array.moves import FAR, flipped, joined, sliced
from ..._array.places import taken
from ..._array.spans import span_of
from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Size, form, same
from .attention import join_heads, split_heads
from .heads import BY_TOKEN
from .places import counting

Angles = tuple[ModelValue, ModelValue]  # Cosines and sines.


def angles_at(g: Builder, tables: Angles, positions: ModelValue) -> Angles:
    """Return the tables' rows for positions of the shape [batch or 1, tokens]."""
    cos, sin = tables
    problem = "its cosines and sines must be matrices of one shape, but are "
    for test in cos.rank == 2, form("==", cos.shape, sin.shape):
        g.require(test, problem, cos.shape, " and ", sin.shape)
    if span_of(positions)[0] < 0:  # Gather would count from the end.
        check = g.ops["steps/check_natural"]
        positions = g.map(lambda p: check(p, p, meaning="position"), positions)
    return taken(g, cos, positions, 0), taken(g, sin, positions, 0)


def counted_from(g: Builder, first: ModelValue, tokens: Size) -> Any:
    """Return [rows, tokens] positions, from the first of each row."""
    starts = g.op("Reshape", g.op("Cast", first, to=7), (-1, 1))
    return g.op("Add", starts, counting(g, tokens))


def _factors(g: Builder, angles: Angles, interleaved: int) -> Angles:
    """Return those of an element and of its partner, with an axis for each pair."""
    rows, tokens, pairs = angles[0].shape
    line = (pairs, 1) if interleaved else (1, pairs)
    cos, sin = (reshaped(g, table, (rows, tokens, 1, *line)) for table in angles)
    signs = HostValue(np.array([-1, 1] if interleaved else [[-1], [1]], "f4"))
    return cos, g.map(lambda sine, sign: sine * sign, sin, signs)


def rotated(g: Builder, x: ModelValue, angles: Angles, interleaved: int) -> ModelValue:
    """x is [batch, heads, tokens, size], and the angles [batch or 1, tokens, pairs].

    A pair is two neighbours if `interleaved`, and else an element of each half. The
    elements after the pairs stay as they are.
    """
    (batch, heads, tokens, size), (rows, count, pairs) = x.shape, angles[0].shape
    problem = (
        "angles of the shape ",
        angles[0].shape,
        " do not suit the heads ",
        x.shape,
    )
    for test in (
        form("or", rows == batch, rows == 1),
        count == tokens,
        2 * pairs <= size,
    ):
        g.require(test, *problem)
    x = transposed(g, x, BY_TOKEN)
    split = (pairs, 2) if interleaved else (2, pairs)
    part = sliced(g, x, {3: (0, 2 * pairs, 1)})
    part = reshaped(g, part, (batch, tokens, heads, *split))
    partners = flipped(g, part, [4 if interleaved else 3])
    made = g.map(
        lambda own, other, cos, sin: own * cos + other * sin,
        *(part, partners, *g.shared(_factors, angles, interleaved)),
    )
    made = reshaped(g, made, (batch, tokens, heads, 2 * pairs))
    g.precision.end([made])
    if same(2 * pairs, size):
        return transposed(g, made, BY_TOKEN)
    whole = joined(g, [made, sliced(g, x, {3: (2 * pairs, FAR, 1)})], 3)
    return transposed(g, reshaped(g, whole, x.shape), BY_TOKEN)


def _embedded(
    g: Builder, x: ModelValue, angles: Angles, heads: Size, size: int, interleaved: int
) -> ModelValue:
    """`size` of each head's elements are turned, or all of them if that is 0."""
    g.require(x.rank in (3, 4), "its input must have 3 or 4 axes, but is ", x.shape)
    split = split_heads(g, x, heads) if x.rank == 3 else x
    turned, pairs = size or split.shape[3], angles[0].shape[2]
    problem = "it turns ", turned, " elements, but has angles for ", pairs, " pairs"
    g.require(2 * pairs == turned, *problem)
    made = rotated(g, split, angles, interleaved)
    return join_heads(g, made) if x.rank == 3 else made


@operator("RotaryEmbedding")
def rotary_embedding(
    g: Builder,
    x: ModelValue,
    cos: ModelValue,
    sin: ModelValue,
    positions: ModelValue | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> ModelValue:
    angles = g.shared(angles_at, (cos, sin), positions) if positions else (cos, sin)
    return _embedded(g, x, angles, num_heads, rotary_embedding_dim, interleaved)


@operator("com.microsoft.RotaryEmbedding", limits="`scale` is 1")
def microsofts_rotary_embedding(
    g: Builder,
    x: ModelValue,
    positions: ModelValue,
    cos: ModelValue,
    sin: ModelValue,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: Literal[0] = 0,
) -> ModelValue:
    g.require(scale == 1, f"the attribute scale = {scale} is not supported")
    if positions.rank < 2:
        problem = "its positions must be one number or [batch, tokens], but are "
        g.require(form("==", (1, *positions.shape)[-1], 1), problem, positions.shape)
        positions = g.shared(counted_from, positions, x.shape[-2])
    angles = g.shared(angles_at, (cos, sin), positions)
    heads = num_heads or x.shape[-1] // form("max", 2 * cos.shape[1], 1)
    return _embedded(g, x, angles, heads, rotary_embedding_dim, interleaved)
