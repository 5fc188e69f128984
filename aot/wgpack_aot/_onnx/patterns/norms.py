"""Layer, RMS and group norms, and the scale and the bias that follow them."""

from typing import Any

from ..._array.layout import reshaped
from ..builder import Builder
from ..operators.normalization import (
    by_groups,
    is_along,
    lies_channels_last,
    normalized,
)
from ..operators.reductions import axes_of
from ..precision import suits_f16
from ..registry import pattern
from ..values import HALF, HostValue, ModelValue, Origin, dtype_of, same
from .matching import either_way, exponent_of, uncast, with_number


def _mean(value: ModelValue) -> tuple[ModelValue, tuple[int, ...]] | None:
    """Return what a value is the mean of, and along which axes, if it keeps those."""
    made = value.made_by("ReduceMean")
    if not made or not made.attributes.get("keepdims", 1):
        return None
    x, *given = made.inputs
    noop = made.attributes.get("noop_with_empty_axes", 0)
    axes = axes_of(x, given[0] if given else None, noop)
    return (x, axes) if axes else None


def _squared(value: ModelValue) -> ModelValue | None:
    if made := value.made_by("Mul", "Pow"):
        a, b = made.inputs
        if a is b if made.op == "Mul" else exponent_of(made) == 2:
            return uncast(a)
    return None


def _divisions(node: Origin) -> list[tuple[ModelValue, ModelValue]]:
    """Return each way of reading a node as a quotient."""
    if node.op == "Div":
        return [(node.inputs[0], node.inputs[1])]
    found = []
    for x, other in either_way(node):
        made = other.made_by("Reciprocal", "Div")
        if not made or other.rank > x.rank:
            continue
        if made.op == "Reciprocal" or made.inputs[0].number() == 1:
            found.append((x, made.inputs[-1]))
    return found


@pattern("Div", "Mul")
def norm(g: Builder, node: Origin) -> Any:
    for x, divisor in _divisions(node):
        root = divisor.made_by("Sqrt")
        raised = root and with_number(root.inputs[0].made_by("Add"))
        if not raised or not (variance := _mean(raised[0])):
            continue
        (squares, axes), epsilon = variance, raised[1]
        if _squared(squares) is not uncast(x) or divisor.rank != x.rank:
            continue
        difference = x.made_by("Sub")
        if difference and _mean(difference.inputs[1]) == (difference.inputs[0], axes):
            return normalized(g, difference.inputs[0], axes, epsilon, True)
        return normalized(g, x, axes, epsilon, False)
    return None


@pattern("Mul", "Add")
def scale_or_bias(g: Builder, node: Origin) -> Any:
    for normed, vector in either_way(node):
        if not (made := normed.made_by("norm")) or normed.readers > 1:
            continue
        (x, scale, bias), options = made.inputs, made.attributes
        is_small = node.op == "Mul" and abs(vector.number() or 2) <= 1
        is_constant = scale and scale.constant() is not None
        if is_small and is_constant and not bias and vector.rank <= x.rank:
            scaled = g.op("Mul", scale, vector)
            if scale.dtype != HALF and suits_f16(scaled):
                return normalized(g, x, **options, scale=scaled)
        if bias or not is_along(vector, x, options["axes"]):
            continue
        if node.op == "Mul" and not scale:
            return normalized(g, x, **options, scale=vector)
        if node.op == "Add" and options["centred"]:
            return normalized(g, x, **options, scale=scale, bias=vector)
    return None


@pattern("com.microsoft.SimplifiedLayerNormalization")
def norm_of_heads(g: Builder, node: Origin) -> Any:
    """onnxruntime-genai's builder takes it of [batch, tokens * heads, head size].

    With tokens and heads apart, the norms of q and of k can become one call.
    """
    x, scale = node.inputs
    if x.rank != 3 or not (made := x.made_by("Reshape")) or made.inputs[0].rank != 3:
        return None
    (batch, tokens, width), size = made.inputs[0].shape, x.shape[2]
    if not isinstance(size, int) or not size or not same(width % size, 0):
        return None
    is_last = x.axis(node.attributes.get("axis", -1)) == 2
    if not is_last or scale.rank != 1 or not same(x.shape[0], batch):
        return None
    heads = reshaped(g, x, (batch, tokens, width // size, size))
    normed = g.op(node.op, heads, scale, **node.attributes | {"axis": -1})
    return reshaped(g, normed, x.shape)


@pattern("Cast")
def norm_of_halves(g: Builder, node: Origin) -> Any:
    """A model of f16 casts to f32 around a norm, whose kernel works in f32 anyway."""
    (normed,), to = node.inputs, node.attributes["to"]
    made = normed.made_by("norm")
    cast = made and made.inputs[0].made_by("Cast")
    if not made or not cast or normed.readers > 1:
        return None
    x, vectors = cast.inputs[0], made.inputs[1:]
    if not x.dtype == dtype_of(to) == HALF:
        return None
    if any(v and (v.constant() is None or not suits_f16(v)) for v in vectors):
        return None
    scale, bias = (v and g.op("Cast", v, to=to) for v in vectors)
    return normalized(g, x, **made.attributes, scale=scale, bias=bias)


@pattern("Reshape")
def group_norm(g: Builder, node: Origin) -> Any:
    """PyTorch reshapes to [batch, groups, -1], takes an instance norm, and returns."""
    normed, shape = node.inputs
    made = normed.made_by("instance norm")
    split = made and made.inputs[0].made_by("Reshape")
    if not made or not split or normed.readers > 1:
        return None
    (grouped, scale, bias), x = made.inputs, split.inputs[0]
    if not lies_channels_last(x) or not isinstance(shape, HostValue):
        return None
    batch, groups = grouped.shape[:2]
    if not same(shape.items(), x.shape) or not same(batch, x.shape[0]):
        return None
    if same(groups, 0) or not same(x.shape[1] % groups, 0):
        return None
    return by_groups(g, x, groups, made.attributes["epsilon"], scale, bias)
