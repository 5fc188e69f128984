"""Operators that work out each element's place, then compare, read or write by it."""

from typing import Any, Literal

from ..builder import Builder
from ..layout import reshaped
from ..registry import operator
from ..values import HostValue, ModelValue, Size, product
from .indexing import gathered
from .integers import inside


def counting(g: Builder, size: Size, trailing: int = 0) -> Any:
    """Return 0, 1, 2 and so on along one axis, with so many of size 1 after it."""
    numbers = g.op("Range", HostValue.of(0), size, 1)
    return g.op("Reshape", numbers, (size, *[1] * trailing), allowzero=1)


def from_start(g: Builder, indices: ModelValue, size: Size) -> Any:
    indices = g.op("Cast", indices, to=7)
    return g.op("Where", g.op("Less", indices, 0), g.op("Add", indices, size), indices)


def _checked(g: Builder, indices: ModelValue, size: Size) -> Any:
    return from_start(g, inside(g, indices, size), size)


def _element_places(g: Builder, x: ModelValue, indices: ModelValue, axis: int) -> Any:
    g.require(indices.rank == x.rank, "its indices must have the rank of its data")
    axis, inner = x.axis(axis), x.rank - 1
    index = _checked(g, indices, x.shape[axis])
    places = g.op("Mul", index, product(x.shape[axis + 1 :]))
    for other in (a for a in range(x.rank) if a != axis):
        fits = indices.shape[other] <= x.shape[other]
        g.require(
            fits, "indices of shape ", indices.shape, " pass the end of ", x.shape
        )
        count = counting(g, indices.shape[other], inner - other)
        places = g.op("Add", places, g.op("Mul", count, product(x.shape[other + 1 :])))
    return places


def _slice_places(
    g: Builder, x: ModelValue, indices: ModelValue, batch_dims: int
) -> Any:
    """Return x as a table, and the row of it that each tuple of indices means."""
    depth, rank = indices.shape[-1], indices.rank - 1
    g.require(isinstance(depth, int), "the last size of its indices must be fixed")
    end = batch_dims + depth
    each = [counting(g, x.shape[a], rank - 1 - a) for a in range(batch_dims)]
    for place, size in enumerate(x.shape[batch_dims:end]):
        each.append(_checked(g, g.op("Gather", indices, place, axis=-1), size))
    table = reshaped(g, x, (product(x.shape[:end]), *x.shape[end:]))
    places = each[0] if each else HostValue.of(0)
    for index, size in zip(each[1:], x.shape[1:end], strict=True):
        places = g.op("Add", g.op("Mul", places, size), index)
    return table, g.op("Expand", places, indices.shape[:-1])


@operator("GatherElements")
def gather_elements(
    g: Builder, x: ModelValue, indices: ModelValue, *, axis: int = 0
) -> Any:
    flat = reshaped(g, x, (product(x.shape),))
    return gathered(g, flat, _element_places(g, x, indices, axis))


@operator("GatherND")
def gather_nd(
    g: Builder, x: ModelValue, indices: ModelValue, *, batch_dims: int = 0
) -> Any:
    return gathered(g, *_slice_places(g, x, indices, batch_dims))


def _scattered(
    g: Builder, x: ModelValue, table: ModelValue, places: ModelValue, new: ModelValue
) -> ModelValue:
    wanted = places.shape + table.shape[1:]
    g.require(new.rank == len(wanted), "its updates must have the shape ", wanted)
    for size, other in zip(new.shape, wanted, strict=True):
        g.require(size == other, "its updates are ", new.shape, ", and not ", wanted)
    type = g.precision.type_for(table, new)
    whole, updates = (g.widened(g.tensor(v, type=type)) for v in (table, new))
    g.ops["steps/scatter"](whole := whole.copy(), g.tensor(places), updates)
    return g.result(whole.reshape(x.shape), x.dtype)


@operator("ScatterElements")
def scatter_elements(
    g: Builder,
    x: ModelValue,
    indices: ModelValue,
    updates: ModelValue,
    *,
    axis: int = 0,
    reduction: Literal["none"] = "none",
) -> ModelValue:
    flat = reshaped(g, x, (product(x.shape),))
    return _scattered(g, x, flat, _element_places(g, x, indices, axis), updates)


@operator("ScatterND")
def scatter_nd(
    g: Builder,
    x: ModelValue,
    indices: ModelValue,
    updates: ModelValue,
    *,
    reduction: Literal["none"] = "none",
) -> ModelValue:
    table, places = _slice_places(g, x, indices, 0)
    return _scattered(g, x, table, places, updates)


def _diagonals(g: Builder, x: ModelValue) -> Any:
    """Return the diagonal that each element of a matrix is on. Those above are > 0."""
    return g.op("Sub", counting(g, x.shape[-1]), counting(g, x.shape[-2], 1))


@operator("Trilu")
def triangle(
    g: Builder, x: ModelValue, k: ModelValue | None = None, *, upper: int = 1
) -> Any:
    test = "GreaterOrEqual" if upper else "LessOrEqual"
    is_kept = g.op(test, _diagonals(g, x), k or 0)
    return g.op("Where", is_kept, x, HostValue.of(0, x.dtype))


@operator("EyeLike", folds=False)
def eye_like(g: Builder, x: ModelValue, *, dtype: int | None = None, k: int = 0) -> Any:
    ones = g.op("Equal", _diagonals(g, x), k)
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
    axis, (size,) = indices.axis(axis, 1), g.op("Cast", depth, to=7).items()
    picks = g.op("Unsqueeze", from_start(g, indices, size), (axis,))
    is_on = g.op("Equal", picks, counting(g, size, indices.rank - axis))
    off, on = (g.op("Gather", values, HostValue.of(place)) for place in (0, 1))
    return g.op("Where", is_on, on, off)


@operator("Hardmax")
def hardmax(g: Builder, x: ModelValue, *, axis: int = -1) -> Any:
    places = counting(g, x.shape[axis := x.axis(axis)], x.rank - 1 - axis)
    return g.op("CastLike", g.op("Equal", g.op("ArgMax", x, axis=axis), places), x)
