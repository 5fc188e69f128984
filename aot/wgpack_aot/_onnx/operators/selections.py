"""Operators whose results are as long as their data makes them."""

from ..._array import reading
from ..._array.layout import reshaped
from ..._array.moves import joined, sliced
from ..builder import Builder
from ..registry import operator
from ..values import ModelValue, form, product


@operator("NonZero")
def non_zero(g: Builder, x: ModelValue) -> ModelValue:
    each = reading.nonzero(g, x)
    return joined(g, [reshaped(g, row, (1, *row.shape)) for row in each], 0)


@operator("Compress")
def compress(
    g: Builder, x: ModelValue, condition: ModelValue, *, axis: int | None = None
) -> ModelValue:
    if axis is None:
        x, axis = reshaped(g, x, (product(x.shape),)), 0
    g.require(condition.rank == 1, "its condition is no vector: ", condition.shape)
    # Whichever is longer loses its end.
    cut = 0, form("min", condition.shape[0], x.shape[axis := x.axis(axis)]), 1
    return reading.selected(
        g, sliced(g, x, {axis: cut}), sliced(g, condition, {0: cut}), axis
    )
