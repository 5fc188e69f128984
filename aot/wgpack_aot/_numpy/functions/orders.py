"""Sorting, quantiles, and searching what is sorted."""

import math
from typing import Any

import numpy as np

from ..._array import ranks, spans
from ..._array.values import INT64, GpuValue, product
from ..arrays import is_weak
from ..elements import DOUBLE
from ..operands import (
    asarray,
    axes_of,
    axis_of,
    choice,
    example,
    inexact,
    is_known,
    promoted,
    result,
    value_as,
    widened,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require


def _real(a: Like) -> Any:
    x = asarray(a)
    require(
        x.dtype.kind != "c", "complex numbers cannot be ordered when baked; use abs"
    )
    return x


def _ordering(name: str, function: Any) -> None:
    def ordered(
        a: Like, axis: int | None = -1, kind: Any = None, *, stable: Any = None
    ) -> Any:
        x = _real(xp.ravel(a) if axis is None else a)
        made = function(builder(), x.value(), axis_of(axis or 0, x.ndim))
        return result(made, INT64 if name.startswith("arg") else x.dtype)

    implements(name, limits="always stable")(ordered)
    implements(name.replace("sort", "partition"), limits="it sorts")(
        lambda a, kth, axis=-1, kind=None: ordered(a, axis)
    )


_ordering("sort", ranks.sorted_along)
_ordering("argsort", ranks.argsorted_along)


# Quantiles.

_METHODS = "linear", "lower", "higher", "midpoint"


@implements(limits="the methods `linear`, `lower`, `higher` and `midpoint`")
def quantile(
    a: Like,
    q: Like,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    choice("method", method, *_METHODS)
    x, shares = _real(a), xp.asarray(q, DOUBLE)
    sample = np.zeros_like(example(q if is_weak(q) else asarray(q)))
    sample = sample.item() if is_weak(q) else sample
    dtype = np.quantile(np.zeros(1, x.dtype), sample, method=method).dtype  # type: ignore[call-overload]
    return _at_shares(x, shares, axis, method, keepdims).astype(dtype)


@implements(limits="as `quantile`")
def percentile(a: Like, q: Like, axis: Any = None, **named: Any) -> Any:
    return quantile(a, (q if is_weak(q) else asarray(q)) / 100, axis, **named)


@implements()
def median(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = _real(a)
    return _at_shares(x, xp.asarray(0.5), axis, "midpoint", keepdims).astype(
        inexact(x.dtype)
    )


def _at_shares(x: Any, shares: Any, axis: Any, method: str, keepdims: bool) -> Any:
    axes = axes_of(axis, x.ndim)
    kept = tuple(size for own, size in enumerate(x.shape) if own not in axes)
    count = product(tuple(x.shape[own] for own in axes))
    require(count > 0, "there is no quantile of no elements, in ", x.shape)
    rows = (
        xp.moveaxis(x, axes, range(-len(axes), 0)).copy().reshape(product(kept), count)
    )
    places = xp.ravel(shares) * (count - 1)
    ends = xp.floor(places).astype(INT64), xp.ceil(places).astype(INT64)
    if is_known(shares):
        require(
            bool(((shares >= 0) & (shares <= 1)).all()),
            "a quantile is from 0 to 1, or 0 to 100 per cent",
        )
    wanted = xp.concatenate(ends)
    if not is_known(shares):
        wanted = xp.ravel_multi_index((wanted,), count)
    found = result(ranks.ranked(builder(), rows.value(), wanted.value()), x.dtype).T
    low, high = found[: places.size], found[places.size :]
    if method in ("lower", "higher"):
        made = low if method == "lower" else high
    else:
        low, high = widened(low), widened(high)
        part = 0.5 if method == "midpoint" else (places - xp.floor(places))[:, None]
        made = xp.where(low == high, low, low * (1 - part) + high * part)
    if x.dtype.kind == "f":
        made = xp.where(xp.isnan(rows).any(-1), math.nan, made)
    shape = (
        [1 if own in axes else n for own, n in enumerate(x.shape)] if keepdims else kept
    )
    return made.reshape((*shares.shape, *shape))[()]


# Searching.


@implements()
def searchsorted(a: Like, v: Like, side: str = "left", sorter: Like = None) -> Any:
    choice("side", side, "left", "right")
    g, table = builder(), _real(a) if sorter is None else _real(a)[sorter]
    require(table.ndim == 1, "it searches a vector, not ", table.shape)
    dtype = promoted(table, _real(v))
    entries, x = (value_as(one, dtype) for one in (table, v))
    data, order = g.as_it_lies(x, "f32")
    data = g.ops["steps/search_sorted"](
        g.widened(g.tensor(entries, type="f32")), g.widened(data), right=side == "right"
    )
    made = GpuValue(data, INT64, order)
    made.span = 0, spans.longest(table.size)
    return result(made, INT64)


@implements()
def digitize(x: Like, bins: Like, right: bool = False) -> Any:
    edges = asarray(bins)
    is_falling = edges[-1] < edges[0]
    found = searchsorted(
        xp.where(is_falling, edges[::-1], edges), x, "left" if right else "right"
    )
    return xp.where(is_falling, edges.size - found, found)


@implements(limits="no `period`")
def interp(x: Like, xp: Like, fp: Like, left: Like = None, right: Like = None) -> Any:
    return _interpolated(x, xp, fp, left, right)


def _interpolated(x: Like, knots: Like, values: Like, left: Like, right: Like) -> Any:
    x, knots = xp.asarray(x, DOUBLE), xp.asarray(knots, DOUBLE)
    values = xp.asarray(values, np.promote_types(asarray(values).dtype, DOUBLE))
    problem = "its points ", knots.shape, " and their values ", values.shape, " differ"
    require(values.ndim == 1, *problem)
    require(knots.size == values.size, *problem)
    above = searchsorted(knots, x, "right")
    low, high = xp.maximum(above - 1, 0), xp.minimum(above, knots.size - 1)
    start, run = knots[low], knots[high] - knots[low]
    made = values[low] + (x - start) / run * (values[high] - values[low])
    made = xp.where((low == high) | (x == start), values[low], made)
    if left is not None:
        made = xp.where(x < knots[0], left, made)
    if right is not None:
        made = xp.where(x > knots[-1], right, made)
    return xp.where(xp.isnan(x), math.nan, made)
