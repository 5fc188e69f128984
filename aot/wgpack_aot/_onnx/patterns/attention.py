"""Attention: softmax(q @ k * scale + mask) @ v, as one kernel with no scores in memory.

Exporters scale q, k or the scores, add a mask or choose by one, cast around the
softmax, and merge the batch with the heads at any step.
"""

import math
from dataclasses import dataclass
from typing import Any

from ..arithmetic import form
from ..builder import Builder
from ..layout import permuted, reshaped
from ..operators.heads import BY_TOKEN, packed_heads
from ..registry import pattern
from ..values import GpuValue, HostValue, ModelValue, Origin, Shape, product, same
from .matching import fill_of, uncast, with_number

# A score that is replaced by a number this low might as well have it added.
_HIDING = {4: -1e30, 2: -6e4}


@dataclass(frozen=True)
class _Mask:
    """An Add or a Where, of which input `place` is scores of the shape `shape`.

    `other` is what is added to them, or takes their place.
    """

    node: Origin
    place: int
    other: ModelValue
    shape: Shape


def _unmerged(value: ModelValue, kept: int = 2) -> ModelValue:
    """Look through casts, and reshapes that keep so many of the last axes."""
    while made := (value := uncast(value)).made_by("Reshape", "Flatten"):
        if not same(made.inputs[0].shape[-kept:], value.shape[-kept:]):
            break
        value = made.inputs[0]
    return value


def _bare(value: ModelValue) -> tuple[ModelValue, float]:
    """As `_unmerged`, and through constant factors too, whose product is returned."""
    factor = 1.0
    while found := with_number((value := _unmerged(value)).made_by("Mul", "Div")):
        value, factor = found[0], factor * found[1]
    return value, factor


def _softmax_input(weights: ModelValue) -> ModelValue | None:
    """A softmax from before opset 13 stands between two reshapes."""
    matrix, weights = weights.shape[-2:], _unmerged(weights, 1)
    # PyTorch turns the NaN of a query that sees no key into zeros, as the kernel does.
    if made := weights.made_by("Where"):
        test, zero, kept = made.inputs
        is_nan = test.made_by("IsNaN")
        if is_nan and is_nan.inputs[0] is kept and fill_of(zero) == 0:
            weights = _unmerged(kept, 1)
    made = weights.made_by("Softmax")
    if not made or weights.axis(made.attributes.get("axis", -1)) != weights.rank - 1:
        return None
    ends = (_unmerged(made.inputs[0], kept) for kept in (2, 1))
    return next((end for end in ends if same(end.shape[-2:], matrix)), None)


def _masks(scores: ModelValue, depth: int = 3) -> tuple[ModelValue, list[_Mask]] | None:
    """Return the scaled product, and the masks in the order that they apply."""
    scores = _unmerged(scores)
    if _bare(scores)[0].made_by("MatMul"):
        return scores, []
    if not depth or not (made := scores.made_by("Add", "Where")):
        return None
    for place, beside in (-2, -1), (-1, -2):
        rest, other = made.inputs[place], made.inputs[beside]
        if not (found := _masks(rest, depth - 1)):
            continue
        if made.op == "Where":
            fill = fill_of(other)
            if fill is None or not fill <= _HIDING.get(other.dtype.itemsize, -math.inf):
                continue
        grows = (
            same(a, 1) and not same(b, 1)
            for a, b in zip(rest.shape, scores.shape, strict=False)
        )
        if scores.rank == rest.rank and not any(grows):
            return found[0], [*found[1], _Mask(made, place, other, rest.shape)]
    return None


def _operand(g: Builder, value: ModelValue, depth: int = 8) -> tuple[ModelValue, float]:
    """Return q, k or v without its scale, and that. Leading axes may be unmerged."""
    value, factor = _bare(value)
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
    if not (scores := _softmax_input(weights)) or not (found := _masks(scores)):
        return None
    scaled, masks = found
    plain, scale = _bare(scaled)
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
    frame = masks[-1].shape if masks else q.shape
    frame = (1,) * (3 - len(frame)) + frame
    batch = (product(frame[:-3]), frame[-3])
    q, k, v = (
        reshaped(g, g.op("CastLike", x, values), batch + x.shape[-2:])
        for x in (q, k, v)
    )
    added = _added(g, masks, frame, values)
    mask = added and g.arranged(added, range(4))
    if (packed := packed_heads(g, q, k, v)) is not None:
        data = g.ops["steps/sdpa_packed"](packed, mask, scale=scale)
    else:
        tensors = (g.tensor(x, BY_TOKEN) for x in (q, k, v))
        data = g.ops.sdpa(*tensors, mask, scale=scale)
    result = GpuValue(data, values.dtype, BY_TOKEN)
    return reshaped(g, result, (*values.shape[:-2], *q.shape[-2:]))


def _have_one_batch(a: ModelValue, b: ModelValue) -> bool:
    """Say whether a product broadcasts neither operand, for all the build can tell."""
    pairs = zip(a.shape[:-2], b.shape[:-2], strict=False)
    return a.rank == b.rank > 2 and all(same(m, 1) == same(n, 1) for m, n in pairs)


def _added(
    g: Builder, masks: list[_Mask], frame: Shape, like: ModelValue
) -> ModelValue | None:
    """Return what the masks make of scores of 0, for the batch and heads of `frame`."""

    def framed(value: ModelValue, shape: Shape) -> ModelValue:
        if same(shape, frame):
            return value
        return reshaped(g, g.op("Expand", value, shape), frame)

    total = None
    for mask in masks:
        other = mask.other
        if mask.node.op == "Add":
            other = framed(g.op("CastLike", other, like), mask.shape)
            total = g.op("Add", total, other) if total else other
        else:
            # It replaces the earlier masks too. Two fills would add up to -inf.
            fill = g.op("CastLike", HostValue.of(fill_of(other), other.dtype), like)
            ends = [fill, fill]
            ends[mask.place] = total or HostValue.of(0, like.dtype)
            total = g.op("Where", framed(mask.node.inputs[0], mask.shape), *ends)
    if total is None or fill_of(total) == 0:
        return None
    if len(frame) > 4:
        sizes = ((1,) * len(frame) + total.shape)[-3:]
        total = g.op("Expand", total, frame[:-3] + sizes)
        return reshaped(g, total, (product(frame[:-3]), *sizes))
    return total
