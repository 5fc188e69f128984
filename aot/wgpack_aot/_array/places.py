"""Reading and writing by arrays of indices. An index out of range is a fault.

Indices for several axes are made into one, which counts the rows of a table.
"""

from collections.abc import Sequence

from .._graph.tracing.tensors import TracedTensor
from .builder import ArrayBuilder
from .creation import places_along
from .elementwise import astype, where
from .integers import inside, unwrapped
from .layout import broadcast_to, reshaped, stretched
from .spans import among, of_sum, span_of
from .values import BOOL, FLOAT, INT64, Array, GpuValue, HostValue, Size, product, same


def taken(g: ArrayBuilder, x: Array, indices: Array, axis: int) -> Array:
    """As numpy.take."""
    return gathered(g, x, inside(g, indices, x.shape[axis]), axis)


def gathered(g: ArrayBuilder, x: Array, indices: Array, axis: int = 0) -> Array:
    """As `taken`, for indices that are sure to be in range."""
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
    return gathered(g, *_rows(g, x, coordinates))


def scattered(
    g: ArrayBuilder,
    x: Array,
    coordinates: Sequence[Array],
    new: Array,
    combine: str | None = None,
) -> Array:
    """Return x after `x[i, j, ...] = new`, for `checked` coordinates.

    Of equal places the last wins. With "sum", "prod", "max" or "min" each counts, as in
    numpy.add.at. `new` has the type of x, and is broadcast.
    """
    table, rows = _rows(g, x, coordinates)
    return reshaped(g, _updated(g, table, g.tensor(rows), new, combine), x.shape)


def counted(
    g: ArrayBuilder, indices: Array, length: Size, weights: Array | None = None
) -> Array:
    """As numpy.bincount, but just `length` long. A negative index is a fault too."""
    g.require(indices.rank == 1, "it counts a vector, but is given ", indices.shape)
    if weights is None:
        new: Array = HostValue.of(1)
    else:
        problem = "its weights are ", weights.shape, ", and not ", indices.shape
        g.require(weights.rank == 1, *problem)
        g.require(weights.shape[0] == indices.shape[0], *problem)
        new = astype(g, weights, FLOAT)
    if indices.dtype == BOOL:
        indices = astype(g, indices, INT64)
    zeros = stretched(g, HostValue.of(0, new.dtype), (length,))
    # Unsigned, a negative index is out of range and does not count from the end.
    made = _updated(g, zeros, g.cast(g.tensor(indices), "u32"), new, "sum")
    made.total = made.span if weights is None else None
    return made


def _updated(
    g: ArrayBuilder, table: Array, rows: TracedTensor, new: Array, combine: str | None
) -> Array:
    """An int64 that wraps is a fault."""
    shape = (*rows.shape, *table.shape[1:])
    while new.rank > len(shape) and same(new.shape[0], 1):
        new = reshaped(g, new, new.shape[1:])
    if table.dtype == BOOL and combine:
        combine = "max" if combine in ("sum", "max") else "min"
    type = "f32" if combine else g.precision.type_for(table, new)
    whole, updates = (
        g.widened(g.tensor(v, type=type)) for v in (table, broadcast_to(g, new, shape))
    )

    def update(data: TracedTensor) -> TracedTensor:
        given = g.cast(updates, data.storage.value.type)
        g.ops.scatter(data := data.copy(), rows, given, combine=combine)
        return data

    if combine not in ("sum", "prod"):
        return among(g.result(update(whole), table.dtype), table, new)
    span = None
    if combine == "sum" and table.dtype.kind != "f":
        (low, high), (less, more) = span_of(table), of_sum(new, product(rows.shape))
        span = low + less, high + more
    g.precision.note_reduction()
    data = unwrapped(g, update, whole, span) if table.dtype == INT64 else update(whole)
    made = g.result(data, table.dtype)
    made.span = span
    return made


def triangle(g: ArrayBuilder, x: Array, k: Array, is_upper: bool) -> Array:
    """As numpy.triu and numpy.tril."""
    columns, rows = places_along(g, x.shape[-1]), places_along(g, x.shape[-2], 1)
    test = g.ops.greater_equal if is_upper else g.ops.less_equal
    is_kept = g.map(test, g.map(g.ops.sub, columns, rows), k, dtype=BOOL)
    return where(g, is_kept, x, HostValue.of(0, x.dtype))
