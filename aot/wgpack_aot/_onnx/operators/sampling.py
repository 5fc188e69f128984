"""GridSample: a gather for each tap, with places and weights worked out in f32."""

import functools
import itertools
from typing import Any, Literal

from ..._array.orders import channels_last
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, ModelValue, Size, product


def _taps(
    ops: Any, at: Any, size: Size, is_nearest: bool, padding: str, align: int
) -> list[tuple[Any, Any]]:
    """Return each tap's index and weight along an axis, for places from -1 to 1."""
    if padding == "reflection":
        folded = 1 - ops.abs(at - 1 - 4 * ops.floor((at + 1) * 0.25))
        at = ops.where(ops.abs(at) <= 1, at, folded)
    at = (at + 1) * 0.5 * (size - 1) if align else ((at + 1) * size - 1) * 0.5
    at = ops.clip(at, -2, size + 1) if padding == "zeros" else ops.clip(at, 0, size - 1)
    low = ops.round(at) if is_nearest else ops.floor(at)
    taps = [(low, 1)] if is_nearest else [(low, 1 - (at - low)), (low + 1, at - low)]
    found = []
    for index, weight in taps:
        inside = ops.clip(index, 0, size - 1)
        weight = ops.cast(ops.equal(index, inside), to="f32") * weight
        found.append((ops.cast(inside, to="i32"), weight))
    return found


@operator("GridSample", limits="only floats")
def grid_sample(
    g: Builder,
    x: ModelValue,
    grid: ModelValue,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> ModelValue:
    g.require(x.dtype.kind == "f", "it is supported only on floats")
    (batch, channels, *sizes), ops = x.shape, g.ops
    fits = (grid.shape[0] == batch) & (grid.shape[-1] == len(sizes))
    g.require(fits, "a grid of shape ", grid.shape, " does not fit ", x.shape)
    order = channels_last(x.rank)
    pixels = g.tensor(x, order).reshape(batch * product(tuple(sizes)), channels)
    points, axes = product(grid.shape[1:-1]), []
    for axis, size in enumerate(sizes):  # The grid has the last axis first.
        at = g.tensor(g.op("Slice", grid, (-1 - axis,), (len(sizes) - axis,), (-1,)))
        at = g.cast(at, "f32").reshape(batch, points)
        axes.append(
            _taps(ops, at, size, mode == "nearest", padding_mode, align_corners)
        )
    images, terms = ops["steps/count_up"](length=batch).reshape(batch, 1), []
    for corner in itertools.product(*axes):
        place = images
        for (index, _), size in zip(corner, sizes, strict=True):
            place = place * size + index
        weight = functools.reduce(ops.mul, (weight for _, weight in corner))
        taken = g.cast(ops.gather(pixels, place), "f32")
        terms.append(taken * weight.reshape(batch, points, 1))
    made = functools.reduce(ops.add, terms)
    return GpuValue(made.reshape(batch, *grid.shape[1:-1], channels), x.dtype, order)
