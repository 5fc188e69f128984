"""Normalization."""

import math
from typing import Any, Literal

from ..._array.layout import reshaped
from ..._array.orders import channels_last, keeps_order, with_last
from ..._graph.symbols import sizes
from ..._graph.symbols.free_values import unwrap
from ..builder import Builder
from ..precision import F16_MAX, peak_of
from ..registry import operator
from ..values import GpuValue, ModelValue, Origin, Size, form, product, same
from .elementwise import as_float


def normalized(
    g: Builder,
    x: ModelValue,
    axes: tuple[int, ...],
    epsilon: float,
    centred: bool,
    scale: ModelValue | None = None,
    bias: ModelValue | None = None,
) -> ModelValue:
    """Return a layer norm, or if not `centred` an RMS norm, along ascending axes.

    A scale and a bias that vary along those axes alone go into the kernel.
    """
    order = with_last(x, *axes)
    is_taken = not scale or is_along(scale, x, axes)
    takes_bias = is_taken and centred and bias and is_along(bias, x, axes)
    vectors: list[Any] = [scale if is_taken else None, bias if takes_bias else None]
    type = g.precision.type_for(x, *vectors)
    data = g.tensor(x, order, type)
    inner = tuple(x.shape[axis] for axis in axes)
    rows = data.reshape(*data.shape[: -len(axes)], product(inner))
    factor, offset = (
        v and g.tensor(g.op("Reshape", v, (-1,)), type=type) for v in vectors
    )
    factor = factor if vectors[0] else 1
    if centred:
        made = g.ops.layer_norm(rows, factor, offset, epsilon=epsilon)
    else:
        made = g.ops.rms_norm(rows, factor, epsilon=epsilon)
    # No element passes the root of the row's length, until it is scaled.
    most = sizes.bounds(unwrap(product(inner)))[1]
    gain, shift = (_peak(v, unit) for v, unit in zip(vectors, (1, 0), strict=True))
    if min(most, 2**31) ** 0.5 * gain + shift > F16_MAX:
        made = g.precision.checked(made, x)
    result: ModelValue = GpuValue(made.reshape(data.shape), x.dtype, order)
    options = {"axes": axes, "epsilon": epsilon, "centred": centred}
    result.origin = Origin("norm", (x, *vectors), options)
    if not is_taken:
        result = g.op("Mul", result, scale)
    return g.op("Add", result, bias) if bias and not takes_bias else result


def _peak(vector: ModelValue | None, absent: float) -> float:
    if vector is None:
        return absent
    return math.inf if vector.constant() is None else peak_of(vector)


def is_along(vector: ModelValue, x: ModelValue, axes: tuple[int, ...]) -> bool:
    """Say whether a value, broadcast to x, has an element for each along `axes`."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    return same((1,) * (x.rank - vector.rank) + vector.shape, wanted)


@operator("LayerNormalization", outputs=3)
def layer_norm(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    bias: ModelValue | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[ModelValue]:
    axes = tuple(range(x.axis(axis), x.rank))
    results = [normalized(g, x, axes, epsilon, True, scale, bias)]
    if outputs > 1:
        wide = as_float(g, x)
        mean = g.op("ReduceMean", wide, axes)
        squares = g.op("ReduceMean", g.op("Pow", g.op("Sub", wide, mean), 2), axes)
        results += mean, g.op("Reciprocal", g.op("Sqrt", g.op("Add", squares, epsilon)))
    return results


@operator("RMSNormalization")
def rms_norm(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> ModelValue:
    axes = tuple(range(x.axis(axis), x.rank))
    if x.dtype == scale.dtype:
        return normalized(g, x, axes, epsilon, False, scale)
    g.precision.keep()  # The result has the scale's type.
    made = g.on_device(normalized(g, x, axes, epsilon, False, scale))
    return GpuValue(made.data, scale.dtype, made.order, made.shape)


def by_channel(g: Builder, vector: ModelValue, x: ModelValue) -> Any:
    """Return a vector shaped to broadcast along axis 1 of x."""
    return g.op("Reshape", vector, (-1, *[1] * (x.rank - 2)))


def lies_channels_last(x: ModelValue) -> bool:
    """Say whether a value lies as a convolution leaves it, and not in its own order."""
    if not isinstance(x, GpuValue) or x.rank < 3 or not same(x.held, x.shape):
        return False
    is_last = keeps_order(x.shape, x.order, channels_last(x.rank))
    return is_last and not keeps_order(x.shape, x.order, tuple(range(x.rank)))


def by_groups(
    g: Builder,
    x: ModelValue,
    groups: Size,
    epsilon: float,
    scale: ModelValue,
    bias: ModelValue,
) -> ModelValue:
    """Return a group norm that stays channels-last. Only its statistics are stored.

    The scale and the bias have an element for each channel, or for each group.
    """
    order, (batch, channels, *places) = channels_last(x.rank), x.shape
    each = channels // form("max", groups, 1)
    g.require(each * groups == channels, groups, " groups do not divide ", x.shape)
    data = g.tensor(x, order)
    rows = data.reshape(batch, product(tuple(places)), channels)
    mean, factor = g.ops["steps/channel_stats"](rows, groups=groups, epsilon=epsilon)
    unit = (g.cast(rows, "f32") - mean) * factor
    made: ModelValue = GpuValue(unit.reshape(data.shape), x.dtype, order)
    for op, vector, neutral in ("Mul", scale, 1), ("Add", bias, 0):
        if (array := vector.constant()) is None or (array != neutral).any():
            grouped = g.op("Reshape", vector, (groups, -1))
            whole = g.op("Expand", grouped, (groups, each))
            made = g.op(op, made, by_channel(g, whole, x))
    return made


@operator("InstanceNormalization")
def instance_norm(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    bias: ModelValue,
    *,
    epsilon: float = 1e-5,
) -> ModelValue:
    if lies_channels_last(x):
        return by_groups(g, x, x.shape[1], epsilon, scale, bias)
    vectors = by_channel(g, scale, x), by_channel(g, bias, x)
    made = normalized(g, x, tuple(range(2, x.rank)), epsilon, True, *vectors)
    # PyTorch spells a group norm with this operator, which `patterns` looks for.
    made.origin = Origin("instance norm", (x, scale, bias), {"epsilon": epsilon})
    return made


@operator("GroupNormalization", folds=False)
def group_norm(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    bias: ModelValue,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    if lies_channels_last(x):
        return by_groups(g, x, num_groups, epsilon, scale, bias)
    split = (x.shape[0], num_groups, x.shape[1] // num_groups, product(x.shape[2:]))
    # Before opset 21 there was a scale for each group, and not for each channel.
    vectors = (g.op("Reshape", v, (num_groups, -1, 1)) for v in (scale, bias))
    groups = g.op("Reshape", x, split, allowzero=1)
    return reshaped(g, normalized(g, groups, (2, 3), epsilon, True, *vectors), x.shape)


@operator("BatchNormalization", folds=False)
def batch_norm(
    g: Builder,
    x: ModelValue,
    scale: ModelValue,
    bias: ModelValue,
    mean: ModelValue,
    variance: ModelValue,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Any:
    """A product and a sum by channel, which a convolution before them takes in."""
    scale, bias, mean, variance = (
        as_float(g, value) for value in (scale, bias, mean, variance)
    )
    factor = g.op("Div", scale, g.op("Sqrt", g.op("Add", variance, epsilon)))
    offset = g.op("Sub", bias, g.op("Mul", mean, factor))
    scaled = g.op("Mul", g.on_device(x), by_channel(g, factor, x))
    return g.op("Add", scaled, by_channel(g, offset, x))


@operator("MeanVarianceNormalization")
def standardize(g: Builder, x: ModelValue, *, axes: tuple[int, ...] = (0, 2, 3)) -> Any:
    """ONNX's own definition takes one mean of squares from another, which cancels."""
    return normalized(g, x, tuple(sorted(map(x.axis, axes))), 1e-18, True)


@operator("LRN")
def local_response_norm(
    g: Builder,
    x: ModelValue,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Any:
    (data, order), ops = g.as_it_lies(x, "f32"), g.ops
    axis = order.index(1)
    outer, inner = product(data.shape[:axis]), product(data.shape[axis + 1 :])
    squares = (data * data).reshape(outer, 1, x.shape[1], inner)
    means = ops.average_pool(
        squares,
        kernel_shape=(size, 1),
        pads=((size - 1) // 2, 0, size // 2, 0),
        count_include_pad=True,
    )
    made = data * (bias + alpha * means.reshape(data.shape)) ** -beta
    return GpuValue(made, x.dtype, order)
