"""Padding and cropping."""

from collections.abc import Sequence
from typing import Literal

from ..._array.moves import padded
from ..builder import Builder
from ..registry import operator
from ..values import ModelValue, Unsupported, form, same
from .planes import named_axes


@operator("Pad")
def pad(
    g: Builder,
    x: ModelValue,
    pads: ModelValue,
    constant_value: ModelValue | None = None,
    axes: ModelValue | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> ModelValue:
    chosen, sizes = named_axes(x, axes.fixed() if axes else None), pads.items()
    if len(sizes) != 2 * len(chosen):
        raise Unsupported(f"pads must have {2 * len(chosen)} sizes, but is {sizes}")
    ends = {axis: (sizes[i], sizes[i + len(chosen)]) for i, axis in enumerate(chosen)}
    if mode != "constant" or constant_value is None or same(constant_value.shape, (0,)):
        return padded(g, x, ends, mode)
    return padded(g, x, ends, mode, constant_value)


@operator("CenterCropPad")
def center_crop_pad(
    g: Builder, x: ModelValue, shape: ModelValue, *, axes: Sequence[int] | None = None
) -> ModelValue:
    chosen, sizes = named_axes(x, axes), shape.items()
    if len(sizes) != len(chosen):
        raise Unsupported(f"shape must have {len(chosen)} sizes, but is {sizes}")
    ends = {}
    for axis, size in zip(chosen, sizes, strict=True):
        growth = size - x.shape[axis]
        # An odd element is added or taken at the end.
        before = form("max", growth, 0) // 2 - form("max", -growth, 0) // 2
        ends[axis] = before, growth - before
    return padded(g, x, ends)
