"""Convolution. It runs channels-last, with weights that are laid out at build time."""

from typing import Any, Literal

from ..arithmetic import form
from ..builder import Builder
from ..layout import channels_last
from ..registry import operator
from ..values import OnDevice, Shape, Value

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


@operator("Conv", limits="in one and two dimensions")
def conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    rank = x.rank - 2
    g.require(rank in (1, 2), f"it is not supported in {rank} dimensions")
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    edges = pads_of(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    if rank == 1:
        x, w = (g.op("Unsqueeze", value, (2,)) for value in (x, w))
        strides, dilations = (1, *strides), (1, *dilations)
        edges = 0, edges[0], 0, edges[1]
    made = g.ops["steps/conv_last"](
        g.tensor(x, channels_last(4)),
        g.tensor(w, (2, 3, 1, 0)),
        bias and g.tensor(bias),
        strides=strides,
        pads=edges,
        dilations=dilations,
        groups=group,
    )
    if rank == 1:
        made = made.reshape(made.shape[0], *made.shape[2:])
    return OnDevice(made, x.dtype, channels_last(rank + 2))
