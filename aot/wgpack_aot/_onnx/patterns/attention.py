"""Attention: softmax(q @ k * scale + mask) @ v, as one kernel with no scores in memory.

Exporters scale q, k or the scores, add a mask or replace scores by one, cast around
the softmax, and merge the batch with the heads at any step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._array.layout import permuted, reshaped, stretched
from ..builder import Builder
from ..operators.heads import attended
from ..operators.masks import Masks
from ..registry import pattern
from ..values import ModelValue, Origin, Shape, form, product, same
from .matching import fill_of, uncast, with_number


@dataclass(frozen=True)
class _Step:
    """An Add or a Where, of which input `place` is scores of the shape `shape`.

    `other` is what is added to them, or takes their place. The result is then
    multiplied by `factor`.
    """

    node: Origin
    place: int
    other: ModelValue
    shape: Shape
    factor: float


_Uncast = Callable[[ModelValue], ModelValue]


def _unwidened(value: ModelValue) -> ModelValue:
    """Look through a cast only if it loses nothing, as from f16 to f32."""
    source = uncast(value)
    return source if source.dtype.itemsize <= value.dtype.itemsize else value


def _unmerged(
    value: ModelValue, kept: int = 2, through: _Uncast = uncast
) -> ModelValue:
    """Look through casts, and reshapes that keep so many of the last axes."""
    while made := (value := through(value)).made_by("Reshape", "Flatten"):
        if not same(made.inputs[0].shape[-kept:], value.shape[-kept:]):
            break
        value = made.inputs[0]
    return value


def _bare(value: ModelValue, through: _Uncast = uncast) -> tuple[ModelValue, float]:
    """As `_unmerged`, and through constant factors too, whose product is returned."""
    factor = 1.0
    while found := with_number(
        (value := _unmerged(value, 2, through)).made_by("Mul", "Div")
    ):
        value, factor = found[0], factor * found[1]
    return value, factor


def _softmax_input(weights: ModelValue) -> tuple[ModelValue, bool] | None:
    """Return the scores, and whether zeros replace weights that are NaN, as in PyTorch.

    A softmax from before opset 13 stands between two reshapes.
    """
    matrix, weights, zeroes_nan = weights.shape[-2:], _unmerged(weights, 1), False
    if made := weights.made_by("Where"):
        test, zero, kept = made.inputs
        is_nan = test.made_by("IsNaN")
        if is_nan and is_nan.inputs[0] is kept and fill_of(zero) == 0:
            weights, zeroes_nan = _unmerged(kept, 1), True
    made = weights.made_by("Softmax")
    if not made or weights.axis(made.attributes.get("axis", -1)) != weights.rank - 1:
        return None
    ends = (_unmerged(made.inputs[0], kept) for kept in (2, 1))
    return next(
        ((end, zeroes_nan) for end in ends if same(end.shape[-2:], matrix)), None
    )


def _steps(scores: ModelValue, depth: int = 4) -> tuple[ModelValue, list[_Step]] | None:
    """Return the scaled product, and what is done to it, in order."""
    bare, factor = _bare(scores)
    if bare.made_by("MatMul"):
        return scores, []
    if not depth or not 0 < factor < math.inf:
        return None
    if not (made := bare.made_by("Add", "Where")):
        return None
    for place, beside in (-2, -1), (-1, -2):
        rest, other = made.inputs[place], made.inputs[beside]
        if made.op == "Where" and fill_of(other) is None:
            continue
        if not (found := _steps(rest, depth - 1)):
            continue
        steps = [*found[1], _Step(made, place, other, rest.shape, factor)]
        # A large mask takes a score's last digits, which a scale does not commute with.
        if factor != 1 and any(step.node.op == "Add" for step in steps):
            continue
        grows = (
            same(a, 1) and not same(b, 1)
            for a, b in zip(rest.shape, bare.shape, strict=False)
        )
        if bare.rank == rest.rank and not any(grows):
            return found[0], steps
    return None


def _operand(g: Builder, value: ModelValue, depth: int = 8) -> tuple[ModelValue, float]:
    """Return q, k or v without its scale, and that. Leading axes may be unmerged."""
    value, factor = _bare(value, _unwidened)
    made = value.made_by("Transpose", "Reshape")
    if not made or not depth:
        return value, factor
    inner, more = _operand(g, made.inputs[0], depth - 1)
    perm, rank = made.attributes.get("perm"), value.rank
    if perm == (*range(rank - 2), rank - 1, rank - 2):
        return _swapped(g, inner), factor * more
    if more == 1:
        return value, factor
    inner = reshaped(g, inner, made.inputs[0].shape)
    redone = (
        g.op("Transpose", inner, **made.attributes)
        if made.op == "Transpose"
        else reshaped(g, inner, value.shape)
    )
    return redone, factor * more


def _swapped(g: Builder, x: ModelValue) -> ModelValue:
    return permuted(g.on_device(x), (*range(x.rank - 2), x.rank - 1, x.rank - 2))


@pattern("MatMul")
def attention(g: Builder, node: Origin) -> Any:
    weights, values = node.inputs
    if min(weights.rank, values.rank) < 3 or weights.readers > 1:
        return None
    if not (softmax := _softmax_input(weights)) or not (found := _steps(softmax[0])):
        return None
    (scaled, steps), zeroes_nan = found, softmax[1]
    plain, scale = _bare(scaled)
    scale *= math.prod(step.factor for step in steps)
    made = plain.origin
    assert made is not None
    pairs = (made.inputs[0], made.inputs[1]), (weights, values)
    if not all(_have_one_batch(a, b) for a, b in pairs):
        return None
    (q, more), (k, most) = (_operand(g, x) for x in made.inputs)
    v, gain = _operand(g, values)
    k, scale = _swapped(g, k), scale * more * most
    if gain != 1 or not same(q.shape[-1], v.shape[-1]) or not 0 < scale < math.inf:
        return None
    for a, b in pairs:
        problem = "attention cannot broadcast a free batch, but got "
        g.require(
            form("==", a.shape[:-2], b.shape[:-2]), problem, a.shape, " and ", b.shape
        )
    # The kernel's batch and heads are the last leading axis, and all those before it.
    frame = steps[-1].shape if steps else q.shape
    frame = (1,) * (3 - len(frame)) + frame
    batch = (product(frame[:-3]), frame[-3])
    heads = tuple(reshaped(g, x, batch + x.shape[-2:]) for x in (q, k, v))
    masks = _joined(g, steps, frame)
    result = attended(g, heads, masks, values.dtype, scale=scale, zeroes_nan=zeroes_nan)
    return reshaped(g, result, (*values.shape[:-2], *q.shape[-2:]))


def _have_one_batch(a: ModelValue, b: ModelValue) -> bool:
    """Say whether a product broadcasts neither operand, for all the build can tell."""
    pairs = zip(a.shape[:-2], b.shape[:-2], strict=False)
    return a.rank == b.rank > 2 and all(same(m, 1) == same(n, 1) for m, n in pairs)


def _joined(g: Builder, steps: list[_Step], frame: Shape) -> Masks:
    """Return the masks for the batch and heads of `frame`, which has 3 axes or more."""
    masks = Masks(g)

    def framed(value: ModelValue, shape: Shape) -> ModelValue:
        value = masks.placed(value)
        if not same(shape, frame):
            value = reshaped(g, stretched(g, value, shape), frame)
        if len(frame) > 4:
            sizes = ((1,) * len(frame) + value.shape)[-3:]
            value = stretched(g, value, frame[:-3] + sizes)
            value = reshaped(g, value, (product(frame[:-3]), *sizes))
        return value

    for step in steps:
        if step.node.op == "Where":
            condition = framed(step.node.inputs[0], step.shape)
            masks.replace(condition, fill_of(step.other), where=step.place == -1)
        elif fill_of(step.other) != 0:
            masks.add(framed(step.other, step.shape))
        masks.scale(step.factor)
    return masks
