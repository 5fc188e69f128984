"""Convolution. It runs channels-last, with weights that are laid out at build time."""

from typing import Any, Literal

from ..._array.orders import channels_last
from ..._array.values import same
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, ModelValue, Shape, Unsupported, form

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = tuple[int, ...]


def pads_of(
    auto_pad: str,
    pads: Ints,
    sizes: Shape,
    kernel: Shape,
    strides: Ints,
    dilations: Ints,
) -> Shape:
    """Return the padding before each axis, and then after each."""
    if min(pads, default=0) < 0:
        raise Unsupported(f"pads cannot be negative, but are {list(pads)}")
    if not auto_pad.startswith("SAME"):
        return (auto_pad == "NOTSET" and pads) or (0,) * (2 * len(sizes))
    totals = [
        form("max", (k - 1) * dilation - (size + stride - 1) % stride, 0)
        for size, k, stride, dilation in zip(
            sizes, kernel, strides, dilations, strict=True
        )
    ]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)


@operator("Conv", limits="in one to three dimensions")
def conv(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    bias: ModelValue | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    rank = x.rank - 2
    g.require(rank in (1, 2, 3), f"it is not supported in {rank} dimensions")
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    edges = pads_of(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    options = {"strides": strides, "dilations": dilations, "groups": group}
    return _convolved(g, "conv", x, w, bias, edges, options)


def _has_known_window(w: Shape, strides: Ints, dilations: Ints, groups: int) -> bool:
    """Say whether manifests/steps/conv_window.toml has a shader for a convolution."""
    return (
        any(same(tuple(w), (groups, 1, side, side)) for side in (3, 5, 7))
        and tuple(strides) in ((1, 1), (2, 2))
        and tuple(dilations) == (1, 1)
    )


def _convolved(
    g: Builder,
    kernel: str,
    x: ModelValue,
    w: ModelValue,
    bias: ModelValue | None,
    pads: Shape,
    options: dict[str, Any],
) -> ModelValue:
    """`w` is [M, C / groups, ...]. A line is taken as an image of one row."""
    if is_line := x.rank == 3:
        x, w = (g.op("Unsqueeze", value, (2,)) for value in (x, w))
        pads = 0, pads[0], 0, pads[1]
        across = {"strides": 1, "dilations": 1, "output_padding": 0}
        options = {k: (across[k], *v) if k in across else v for k, v in options.items()}
    type = g.precision.type_of_layer(x, w, bias)
    layout = "volume" if x.rank == 5 else "last"
    if kernel == "conv" and _has_known_window(w.shape, **options):
        layout = "window"
    elif kernel == "conv" and not all(isinstance(n, int) for n in x.shape[2:]):
        options = options | {"sides_vary": True}
    made = g.ops[f"steps/{kernel}_{layout}"](
        g.tensor(x, channels_last(x.rank), type),
        g.tensor(w, (*range(2, w.rank), 1, 0), type),
        bias and g.tensor(bias, type=type),
        pads=pads,
        **options,
    )
    made = g.precision.checked(made, x)
    if is_line:
        made = made.reshape(made.shape[0], *made.shape[2:])
    return GpuValue(made, x.dtype, channels_last(made.ndim))


@operator("ConvTranspose", folds=False, limits="in one to three dimensions")
def conv_transpose(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    bias: ModelValue | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> ModelValue:
    rank, sizes, taps = x.rank - 2, x.shape[2:], w.shape[2:]
    g.require(rank in (1, 2, 3), f"it is not supported in {rank} dimensions")
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    extra = list(output_padding or (0,) * rank)
    edges = list((auto_pad == "NOTSET" and pads) or (0,) * (2 * rank))
    for i in range(rank if output_shape or auto_pad.startswith("SAME") else 0):
        whole = (
            (sizes[i] - 1) * strides[i] + (taps[i] - 1) * dilations[i] + 1 + extra[i]
        )
        spare = whole - (
            output_shape[i - rank] if output_shape else sizes[i] * strides[i]
        )
        cut = form("max", spare, 0)
        extra[i] += cut - spare  # A result that is too short grows at its end.
        edges[i] = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
        edges[rank + i] = cut - edges[i]
    channels, each = w.shape[0] // group, w.shape[1]
    w = g.op("Reshape", w, (group, channels, each, *taps), allowzero=1)
    w = g.op("Transpose", w, perm=(0, 2, 1, *range(3, w.rank)))
    w = g.op("Reshape", w, (group * each, channels, *taps), allowzero=1)
    options = {"strides": strides, "dilations": dilations, "groups": group}
    options["output_padding"] = tuple(extra)
    return _convolved(g, "conv_transpose", x, w, bias, tuple(edges), options)
