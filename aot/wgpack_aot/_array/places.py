"""Reading and writing by arrays of indices. An index out of range is a fault.

Indices for several axes are made into one, which counts the rows of a table.
"""

from collections.abc import Sequence

from .builder import ArrayBuilder
from .creation import places_along
from .elementwise import astype, where
from .integers import inside
from .layout import reshaped
from .spans import among, span_of
from .values import BOOL, INT64, Array, GpuValue, HostValue, Size, product


def taken(g: ArrayBuilder, x: Array, indices: Array, axis: int) -> Array:
    """As numpy.take."""
    return _gathered(g, x, inside(g, indices, x.shape[axis]), axis)


def _gathered(g: ArrayBuilder, x: Array, indices: Array, axis: int = 0) -> Array:
    data, order = g.as_it_lies(x, g.precision.type_of_table(x))
    # Equal indices give equal slices, so those stay stretched.
    picks = g.on_device(indices)
    place, rank = order.index(axis), indices.rank
    moved = [a + (rank - 1) * (a > axis) for a in order]
    moved[place : place + 1] = (axis + a for a in picks.order)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    made = g.ops.gather(data, g.widened(picks.data), axis=place)
    return among(GpuValue(made, x.dtype, tuple(moved), shape), x)


def checked(g: ArrayBuilder, indices: Array, size: Size) -> Array:
    """Return indices that are sure to be from 0 to size - 1."""
    indices = astype(g, inside(g, indices, size), INT64)
    if span_of(indices)[0] >= 0:
        return indices
    return g.map(lambda i, n: g.ops.where(i < 0, i + n, i), indices, HostValue.of(size))


def along_axis(g: ArrayBuilder, x: Array, indices: Array, axis: int) -> list[Array]:
    """Return the coordinates that numpy.take_along_axis means.

    Along the other axes `indices` is not broadcast: it may be shorter than x.
    """
    g.require(indices.rank == x.rank, "its indices must have the rank of its data")
    problem = "indices of shape ", indices.shape, " pass the end of ", x.shape
    coordinates = []
    for other, size in enumerate(indices.shape):
        if other == axis:
            coordinates.append(checked(g, indices, x.shape[axis]))
        else:
            g.require(size <= x.shape[other], *problem)
            coordinates.append(places_along(g, size, x.rank - 1 - other))
    return coordinates


def _rows(
    g: ArrayBuilder, x: Array, coordinates: Sequence[Array]
) -> tuple[Array, Array]:
    """Return x as a table, and the row of it that each place means."""
    end, rows = len(coordinates), coordinates[0]
    for index, size in zip(coordinates[1:], x.shape[1:], strict=False):
        rows = g.map(g.ops.add, g.map(g.ops.mul, rows, HostValue.of(size)), index)
    return reshaped(g, x, (product(x.shape[:end]), *x.shape[end:])), rows


def picked(g: ArrayBuilder, x: Array, coordinates: Sequence[Array]) -> Array:
    """Return `x[i, j, ...]`, for one or more `checked` coordinates that broadcast."""
    return _gathered(g, *_rows(g, x, coordinates))


def scattered(
    g: ArrayBuilder, x: Array, coordinates: Sequence[Array], new: Array
) -> Array:
    """Return x after `x[i, j, ...] = new`. Of equal places, any one may win."""
    table, rows = _rows(g, x, coordinates)
    wanted = rows.shape + table.shape[1:]
    g.require(new.rank == len(wanted), "its updates must have the shape ", wanted)
    for size, other in zip(new.shape, wanted, strict=True):
        g.require(size == other, "its updates are ", new.shape, ", and not ", wanted)
    type = g.precision.type_for(table, new)
    whole, updates = (g.widened(g.tensor(v, type=type)) for v in (table, new))
    g.ops["steps/scatter"](whole := whole.copy(), g.tensor(rows), updates)
    return g.result(whole.reshape(x.shape), x.dtype)


def triangle(g: ArrayBuilder, x: Array, k: Array, is_upper: bool) -> Array:
    """As numpy.triu and numpy.tril."""
    columns, rows = places_along(g, x.shape[-1]), places_along(g, x.shape[-2], 1)
    test = g.ops.greater_equal if is_upper else g.ops.less_equal
    is_kept = g.map(test, g.map(g.ops.sub, columns, rows), k, dtype=BOOL)
    return where(g, is_kept, x, HostValue.of(0, x.dtype))
