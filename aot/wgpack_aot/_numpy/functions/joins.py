"""Joining, repeating, rolling and padding."""

from typing import Any

import numpy as np

from ..._array import layout, moves, reading
from ..._array.values import INT64
from ..elements import each
from ..operands import (
    asarray,
    axis_of,
    check_cast,
    choice,
    is_known,
    is_on_host,
    leaves,
    promoted,
    result,
    shape_of,
    size_of,
    value_as,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require


@implements("concatenate", "concat")
def concatenate(
    arrays: Like, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    parts = [xp.ravel(x) if axis is None else asarray(x) for x in arrays]
    dtype, first = np.dtype(dtype or promoted(*parts)), parts[0]
    place = axis_of(axis or 0, first.ndim)
    for x in parts:
        check_cast(x.dtype, dtype, casting)
        problem = "cannot join ", first.shape, " and ", x.shape, f" along axis {place}"
        require(x.ndim == first.ndim, *problem)
        for other in set(range(x.ndim)) - {place}:
            require(x.shape[other] == first.shape[other], *problem)
    values = (value_as(x, dtype) for x in parts)
    made = each(lambda *xs: moves.joined(builder(), xs, place), *values)
    return result(made, dtype, all(x.keeps_order for x in parts))


@implements()
def stack(arrays: Like, axis: int = 0, *, dtype: Any = None) -> Any:
    return concatenate([xp.expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


@implements()
def vstack(tup: Like, *, dtype: Any = None) -> Any:
    return concatenate([xp.atleast_2d(x) for x in tup], 0, dtype=dtype)


@implements()
def hstack(tup: Like, *, dtype: Any = None) -> Any:
    parts = [xp.atleast_1d(x) for x in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@implements()
def dstack(tup: Like) -> Any:
    return concatenate([xp.atleast_3d(x) for x in tup], 2)


@implements("column_stack", "c_")
def column_stack(tup: Like) -> Any:
    parts = map(asarray, tup)
    return concatenate([x if x.ndim > 1 else xp.atleast_2d(x).T for x in parts], 1)


@implements("r_", limits="no strings")
def row(index: Any) -> Any:
    items = index if isinstance(index, tuple) else (index,)
    items = tuple(xp.ogrid[i] if isinstance(i, slice) else i for i in items)
    return concatenate([xp.atleast_1d(i) for i in items], dtype=promoted(*items))


@implements()
def block(arrays: Like) -> Any:
    def depth(item: Like) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def joined(item: Like, left: int) -> Any:
        require(depth(item) == left, "its lists must be nested equally deep")
        if not left:
            return xp.array(item, ndmin=rank)
        return concatenate([joined(inner, left - 1) for inner in item], -left)

    rank = max(depth(arrays), *(asarray(x).ndim for x in leaves(arrays)))
    return joined(arrays, depth(arrays))


@implements()
def append(arr: Like, values: Like, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@implements()
def tile(A: Like, reps: Like) -> Any:
    repeats = shape_of(reps)
    x = xp.array(A, ndmin=len(repeats))
    repeats = (1,) * (x.ndim - len(repeats)) + repeats
    return result(
        each(lambda p: layout.tiled(builder(), p, repeats), x.value()), x.dtype, True
    )


@implements()
def repeat(a: Like, repeats: Like, axis: int | None = None) -> Any:
    x = xp.ravel(a) if axis is None else asarray(a)
    size = x.shape[place := axis_of(axis or 0, x.ndim)]
    if is_known(repeats) and (count := xp.size(repeats)) != 1:
        require(size == count, f"there are {count} counts for a size of ", size)
        return xp.take(x, xp.repeat(xp.arange(count), repeats), place)
    if not is_known(repeats) and (counts := asarray(repeats)).ndim:
        check_cast(counts.dtype, INT64, "same_kind")
        g, each_count = builder(), counts.value()
        made = each(lambda p: reading.repeated(g, p, each_count, place), x.value())
        return result(made, x.dtype, True)
    [times] = shape_of(size_of(repeats))
    before, after = x.shape[:place], x.shape[place + 1 :]
    wide = xp.broadcast_to(xp.expand_dims(x, place + 1), (*before, size, times, *after))
    return wide.copy().reshape(*before, size * times, *after)


@implements()
def roll(a: Like, shift: Like, axis: Any = None) -> Any:
    x = asarray(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    shifts: dict[int, Any] = {}
    given = list(shift) if asarray(shift).ndim else [shift]
    for i, own in np.broadcast(range(len(given)), axis):
        place = axis_of(own, x.ndim)
        shifts[place] = shifts.get(place, 0) + given[i]
    for place in [p for p in shifts if not is_on_host(shifts[p])]:
        size = x.shape[place]
        x = xp.take(x, (xp.arange(size) - shifts.pop(place)) % size, place)
    sizes = {place: size_of(by) for place, by in shifts.items()}
    made = each(lambda p: moves.rolled(builder(), p, sizes), x.value())
    return result(made, x.dtype, x.keeps_order)


def _pairs(given: Like, rank: int) -> list[tuple[Any, Any]]:
    """Return what is meant before and after each axis."""
    return [(row[0], row[1]) for row in xp.broadcast_to(given, (rank, 2))]


_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}


@implements(limits="not `linear_ramp`, `stat_length` or odd reflections")
def pad(
    array: Like, pad_width: Like, mode: str = "constant", *, constant_values: Like = 0
) -> Any:
    choice(
        "mode",
        mode,
        "constant",
        "edge",
        "reflect",
        "symmetric",
        "wrap",
        "empty",
        *_STATISTICS,
    )
    g, x = builder(), xp.array(array)
    ends = dict(enumerate(map(shape_of, _pairs(pad_width, x.ndim))))
    if mode in _STATISTICS or asarray(constant_values).ndim:
        for axis, fills in enumerate(_pairs(constant_values, x.ndim)):
            if mode in _STATISTICS:
                require(
                    x.shape[axis] > 0, f"there is no {mode} of nothing, in ", x.shape
                )
                line = getattr(xp, _STATISTICS[mode])(x, axis, keepdims=True)
                fills = (line if x.dtype.kind in "fc" else xp.round(line),) * 2
            shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in ends[axis])
            before, after = map(xp.full, shapes, fills, [x.dtype] * 2)
            x = concatenate([before, x, after], axis)
        return x
    fill, mode = value_as(constant_values, x.dtype), mode.replace("empty", "constant")
    made = each(
        lambda p, q: moves.padded(g, p, ends, mode, q if mode == "constant" else None),
        x.value(),
        fill,
    )
    return result(made, x.dtype, x.keeps_order)
