"""New arrays: copies, fills, ranges and grids. Their sizes may be free."""

import functools
import math
from typing import Any

import numpy as np

from ..._array.creation import progression
from ..._array.layout import broadcast_to
from ..._array.places import triangle
from ..._array.values import INT64, HostValue, Size, Unsupported, form
from ..arrays import TracedArray
from ..elements import each
from ..operands import (
    asarray,
    choice,
    is_known,
    number_of,
    plain,
    promoted,
    result,
    shape_of,
    size_of,
    value_as,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require


@implements(always=True)
def array(
    object: Like,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
) -> Any:
    is_array = isinstance(object, TracedArray | np.ndarray)
    if is_known(object) and not is_array:
        return TracedArray.holding(
            np.array(plain(object), dtype, order=order, ndmin=ndmin)
        )
    x = asarray(object)
    x = x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if not copy and dtype == x.dtype and not x.is_scalar:
        return x if order in ("K", "A", None) else _in_order(x, order)
    if (known := x.known()) is not None:
        return TracedArray.holding(np.array(known, dtype, order=order))
    is_ordered = order == "C" or (order != "F" and x.keeps_order)
    return TracedArray.of(value_as(x, dtype), dtype, is_ordered)


def _in_order(x: Any, order: str) -> Any:
    if order == "C" and x.is_contiguous:
        return x
    made = array(x, order=order)
    made.storage.may_share(
        x.storage, "NumPy copies it only if it lies in another order"
    )
    return made


@implements("asarray", "asanyarray", "from_dlpack", always=True)
def as_array(
    a: Like, dtype: Any = None, order: Any = None, *, copy: bool | None = None
) -> Any:
    return array(a, dtype, copy=copy, order=order or "K")


implements("ascontiguousarray", always=True)(
    lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
)
implements("copy")(lambda a, order="K": array(a, order=order))
implements("astype", always=True)(
    lambda x, dtype, /, *, copy=True: asarray(x).astype(dtype, copy=copy)
)


# Fills.


@implements()
def full(shape: Like, fill_value: Like, dtype: Any = None, order: str = "C") -> Any:
    g, shape = builder(), shape_of(shape)
    dtype = asarray(fill_value).dtype if dtype is None else np.dtype(dtype)
    value = each(lambda x: broadcast_to(g, x, shape), value_as(fill_value, dtype))
    return TracedArray.of(value, dtype, order == "C")


@implements()
def full_like(
    a: Like,
    fill_value: Like,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Like = None,
) -> Any:
    a = asarray(a)
    order = "C" if order != "F" and a.keeps_order else "F" if order != "C" else order
    shape, dtype = a.shape if shape is None else shape, dtype or a.dtype
    return xp.full(shape, fill_value, dtype, order)


def _filled(name: str, value: int) -> None:
    implements(name)(
        lambda shape, dtype=None, order="C": full(shape, value, dtype or float, order)
    )
    implements(f"{name}_like")(
        lambda a, dtype=None, order="K", *, shape=None: full_like(
            a, value, dtype, order, shape=shape
        )
    )


_filled("zeros", 0)
_filled("empty", 0)
_filled("ones", 1)


# Ranges.


def places(length: Size) -> Any:
    if isinstance(length, int):
        return xp.arange(length)
    value = progression(builder(), HostValue.of(0), HostValue.of(1), length, INT64)
    return result(value, INT64)


@implements()
def arange(start: Like, stop: Like = None, step: Like = 1, dtype: Any = None) -> Any:
    ends = (0, start) if stop is None else (start, stop)
    own = np.result_type(promoted(*ends, step), INT64)
    first, last, by = map(number_of, (*ends, step))
    require(by != 0, "a step may not be 0")
    count = (
        -((first - last) // by)
        if own.kind == "i"
        else form("ceil", (last - first) / by)
    )
    length = form("max", count, 0)
    if own.kind == "i":
        value = progression(
            builder(), HostValue.of(first), HostValue.of(by), length, INT64
        )
        return result(value, INT64).astype(dtype or own, copy=False)
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise Unsupported("a range of integers needs ends and a step that are integers")
    return (first + places(length) * (by * 1.0)).astype(dtype or own, copy=False)


@implements()
def linspace(
    start: Like,
    stop: Like,
    num: Like = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    [num] = shape_of(num)
    own = promoted(start, stop, 1.0)
    first, last = xp.broadcast_arrays(*(xp.asarray(x, own) for x in (start, stop)))
    steps = form("max", num - 1 if endpoint else num, 1)
    i = places(num)[(..., *[None] * first.ndim)]
    made = first + i.astype(own) * (last - first) / steps
    if dtype is not None and np.dtype(dtype).kind in "iu":
        made = xp.floor((first * steps + i.astype(own) * (last - first)) / steps)
    if endpoint:
        made = xp.where(i == steps, last, made)
    made = xp.moveaxis(made, 0, axis).astype(dtype or own)
    return (made, (last - first) / steps) if retstep else made


@implements()
def logspace(
    start: Like,
    stop: Like,
    num: Like = 50,
    endpoint: bool = True,
    base: Like = 10.0,
    dtype: Any = None,
) -> Any:
    made = xp.power(base, xp.linspace(start, stop, num, endpoint))
    return made.astype(dtype or made.dtype)


def _window(name: str, *weights: float) -> None:
    def window(M: Like) -> Any:
        count = form("max", size_of(M), 0)
        angles = places(count) * (2 * math.pi / form("max", count - 1, 1))
        made = sum(w * xp.cos(k * angles) for k, w in enumerate(weights))
        return xp.where(count == 1, 1.0, made)

    implements(name)(window)


_window("hanning", 0.5, -0.5)
_window("hamming", 0.54, -0.46)
_window("blackman", 0.42, -0.5, 0.08)


# Grids.


@implements()
def meshgrid(
    *xi: Like, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> Any:
    choice("indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    lines = [
        xp.reshape(x, [-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(x.copy() for x in (lines if sparse else xp.broadcast_arrays(*lines)))


@implements()
def indices(dimensions: Like, dtype: Any = int, sparse: bool = False) -> Any:
    lines = (places(size).astype(dtype) for size in shape_of(dimensions))
    grids = xp.meshgrid(*lines, indexing="ij", sparse=sparse)
    return grids if sparse else xp.stack(grids)


@implements(always=True)
def fromfunction(
    function: Any, shape: Like, *, dtype: Any = float, **named: Any
) -> Any:
    return function(*xp.indices(shape, dtype), **named)


def _line(cut: slice) -> Any:
    start = 0 if cut.start is None else cut.start
    if promoted(step := 1 if cut.step is None else cut.step).kind == "c":  # So many.
        return xp.linspace(start, cut.stop, abs(asarray(step).imag).astype(INT64))
    return xp.arange(start, cut.stop, step)


def _grid(name: str) -> None:
    def grid(index: Any) -> Any:
        if isinstance(index, slice):
            return _line(index)
        lines = [_line(cut) for cut in index]
        lines = [line.astype(promoted(*lines)) for line in lines]
        grids = xp.meshgrid(*lines, indexing="ij", sparse=name == "ogrid")
        return grids if name == "ogrid" else xp.stack(grids)

    implements(name)(grid)


_grid("mgrid")
_grid("ogrid")


# Matrices.


def _offsets(rows: Like, columns: Like) -> Any:
    """Return how far each element is above the main diagonal."""
    rows, columns = shape_of((rows, rows if columns is None else columns))
    return places(columns) - places(rows)[:, None]


@implements()
def eye(N: Like, M: Like = None, k: Like = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M) == k).astype(dtype or float)


@implements()
def identity(n: Like, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


implements("diag_indices")(lambda n, ndim=2: (xp.arange(n),) * ndim)


@implements()
def diag_indices_from(arr: Like) -> Any:
    shape = asarray(arr).shape
    for size in shape:
        require(size == shape[0], "its sizes must be equal, but are ", shape)
    return xp.diag_indices(shape[0], len(shape))


@implements()
def tri(N: Like, M: Like = None, k: Like = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M) <= k).astype(dtype)


def _triangle(is_upper: bool, m: Like, k: Like = 0) -> Any:
    x = asarray(m)
    x = xp.broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
    g, offset = builder(), value_as(k, INT64)
    return result(each(lambda p: triangle(g, p, offset, is_upper), x.value()), x.dtype)


implements("tril")(functools.partial(_triangle, False))
implements("triu")(functools.partial(_triangle, True))


@implements()
def diag(v: Like, k: int = 0) -> Any:
    v = asarray(v)
    require(v.ndim in (1, 2), "it takes a vector or a matrix, not ", v.shape)
    if v.ndim == 2:
        return xp.diagonal(v, k)
    line = xp.pad(v, (max(k, 0), max(-k, 0)))
    return xp.where(_offsets(line.size, None) == k, line, v.dtype.type(0))
