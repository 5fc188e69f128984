"""Arrays that come of sizes and numbers alone. A fill is a number that is stretched."""

import numpy as np

from .._graph.symbols import sizes
from .._graph.symbols.free_values import unwrap
from .builder import ArrayBuilder
from .layout import reshaped
from .spans import I32
from .values import INT64, Array, DType, GpuValue, HostValue, Size, form, same

# Up to so many, fixed places are a constant, so that what follows of them can be too.
_MOST_BAKED = 4096


def progression(
    g: ArrayBuilder, start: Array, step: Array, length: Size, dtype: DType
) -> Array:
    """Return `start + step * arange(length)`, for numbers that the host knows."""
    (first,), (by,) = start.items(), step.items()
    end = first + (length - 1) * by
    if dtype == INT64 and not same((first, by), (0, 1)):
        problem = "it reaches ", end, ", which does not fit the GPU's 32 bits"
        for fits in end >= I32[0], end <= I32[1]:
            g.require(form("or", length == 0, fits), *problem)
    # An f16 is rounded once, and an integer may wrap on its way to a result that fits.
    data = g.ops["steps/count_up"](length=length)
    if dtype.kind == "f":
        g.precision.note_cast(INT64, dtype)
        data = g.cast(data, "f32")
    if not same(by, 1):
        data = data * g.as_number(step)
    if not same(first, 0):
        data = data + g.as_number(start)
    made = g.result(data, dtype)
    if dtype.kind != "f":
        lows, highs = zip(*(sizes.bounds(unwrap(n)) for n in (first, end)), strict=True)
        is_rising = (by >= 0) is True
        made.span = lows[0] if is_rising else min(lows), max(highs)
    return made


def places_along(g: ArrayBuilder, size: Size, trailing: int = 0) -> Array:
    """Return 0, 1, 2 and so on along one axis, with so many of size 1 after it."""
    shape = size, *[1] * trailing
    if isinstance(size, int) and size <= _MOST_BAKED:
        return HostValue(np.arange(size, dtype=INT64).reshape(shape))
    places = GpuValue(g.ops["steps/count_up"](length=size), INT64)
    return reshaped(g, places, shape)
