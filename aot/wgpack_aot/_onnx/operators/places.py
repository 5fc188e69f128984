"""Operators that work out each element's place, then compare, read or write by it."""

from typing import Any, Literal

from ..._array import places
from ..._array.creation import places_along
from ..._array.indexing import indexed
from ..._array.layout import reshaped, stretched
from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Shape, Size

Reduction = Literal["none", "add", "mul", "max", "min"]
_COMBINED = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def counting(g: Builder, size: Size, trailing: int = 0) -> Any:
    """Return 0, 1, 2 and so on along one axis, with so many of size 1 after it."""
    numbers = g.op("Range", HostValue.of(0), size, 1)
    return g.op("Reshape", numbers, (size, *[1] * trailing), allowzero=1)


def _coordinates(
    g: Builder, x: ModelValue, indices: ModelValue, batch_dims: int = 0
) -> tuple[ModelValue, list[ModelValue]]:
    """Return x, and an array for each of its leading axes, from tuples of indices."""
    *shape, depth = indices.shape
    g.require(isinstance(depth, int), "the last size of its indices must be fixed")
    g.require(batch_dims + depth <= x.rank, "its indices are too long for ", x.shape)
    each = [places_along(g, x.shape[a], len(shape) - 1 - a) for a in range(batch_dims)]
    for place, size in enumerate(x.shape[batch_dims:][:depth]):
        column = indexed(g, indices, (..., slice(place, place + 1)))
        each.append(reshaped(g, places.checked(g, column, size), tuple(shape)))
    if not each:
        x, each = indexed(g, x, None), [HostValue.of(0)]
    return x, each if depth else [*each[:-1], stretched(g, each[-1], tuple(shape))]


@operator("GatherElements")
def gather_elements(
    g: Builder, x: ModelValue, indices: ModelValue, *, axis: int = 0
) -> Any:
    return places.picked(g, x, places.along_axis(g, x, indices, x.axis(axis)))


@operator("GatherND")
def gather_nd(
    g: Builder, x: ModelValue, indices: ModelValue, *, batch_dims: int = 0
) -> Any:
    return places.picked(g, *_coordinates(g, x, indices, batch_dims))


def _require_shape(g: Builder, updates: ModelValue, wanted: Shape) -> None:
    g.require(updates.rank == len(wanted), "its updates must have the shape ", wanted)
    for size, other in zip(updates.shape, wanted, strict=True):
        g.require(
            size == other, "its updates are ", updates.shape, ", and not ", wanted
        )


@operator("ScatterElements")
def scatter_elements(
    g: Builder,
    x: ModelValue,
    indices: ModelValue,
    updates: ModelValue,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> ModelValue:
    coordinates = places.along_axis(g, x, indices, x.axis(axis))
    _require_shape(g, updates, indices.shape)
    return places.scattered(g, x, coordinates, updates, _COMBINED[reduction])


@operator("ScatterND")
def scatter_nd(
    g: Builder,
    x: ModelValue,
    indices: ModelValue,
    updates: ModelValue,
    *,
    reduction: Reduction = "none",
) -> ModelValue:
    table, coordinates = _coordinates(g, x, indices)
    _require_shape(g, updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    made = places.scattered(g, table, coordinates, updates, _COMBINED[reduction])
    return reshaped(g, made, x.shape)


@operator("Trilu")
def triangle(
    g: Builder, x: ModelValue, k: ModelValue | None = None, *, upper: int = 1
) -> Any:
    return places.triangle(g, x, k or HostValue.of(0), bool(upper))


@operator("EyeLike", folds=False)
def eye_like(g: Builder, x: ModelValue, *, dtype: int | None = None, k: int = 0) -> Any:
    ones = g.op(
        "Equal", counting(g, x.shape[1]), g.op("Add", counting(g, x.shape[0], 1), k)
    )
    return g.op("Cast", ones, to=dtype) if dtype else g.op("CastLike", ones, x)


@operator("OneHot")
def one_hot(
    g: Builder,
    indices: ModelValue,
    depth: ModelValue,
    values: ModelValue,
    *,
    axis: int = -1,
) -> Any:
    axis, (size,) = indices.axis(axis, 1), g.known(g.op("Cast", depth, to=7)).items()
    picks = g.op("Unsqueeze", g.op("Cast", indices, to=7), (axis,))
    picks = g.op("Where", g.op("Less", picks, 0), g.op("Add", picks, size), picks)
    is_on = g.op("Equal", picks, counting(g, size, indices.rank - axis))
    off, on = (g.op("Gather", values, HostValue.of(place)) for place in (0, 1))
    return g.op("Where", is_on, on, off)


@operator("Hardmax")
def hardmax(g: Builder, x: ModelValue, *, axis: int = -1) -> Any:
    every = counting(g, x.shape[axis := x.axis(axis)], x.rank - 1 - axis)
    return g.op("CastLike", g.op("Equal", g.op("ArgMax", x, axis=axis), every), x)
