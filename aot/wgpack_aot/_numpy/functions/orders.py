"""Sorting, quantiles, and searching what is sorted."""

import math
import operator
from typing import Any

import numpy as np

from ..._array import ranks, spans
from ..._array.values import INT64, GpuValue, product
from ..arrays import is_weak
from ..elements import DOUBLE, held, limit
from ..operands import (
    asarray,
    axes_of,
    axis_of,
    choice,
    example,
    inexact,
    is_known,
    promoted,
    provided,
    result,
    value_as,
    widened,
)
from ..registry import implements
from ..selections import type_of, unmasked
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
        a: Like,
        axis: int | None = -1,
        kind: Any = None,
        *,
        stable: Any = None,
        descending: bool = False,
    ) -> Any:
        x = _real(xp.ravel(a) if axis is None else a)
        turned = operator.neg if x.dtype.kind == "f" else operator.invert
        keys = turned(x.astype(held(x.dtype))) if descending else x
        made = function(builder(), keys.value(), axis_of(axis or 0, x.ndim))
        if name.startswith("arg"):
            return result(made, INT64)
        made = result(made, keys.dtype)
        return turned(made).astype(x.dtype) if descending else made

    implements(name, limits="always stable")(ordered)
    implements(name.replace("sort", "partition"), limits="it sorts")(
        lambda a, kth, axis=-1, kind=None: ordered(a, axis)
    )


_ordering("sort", ranks.sorted_along)
_ordering("argsort", ranks.argsorted_along)


# Quantiles.

_METHODS = "linear", "lower", "higher", "midpoint"
_LIMITS = "the methods `linear`, `lower`, `higher` and `midpoint`"


def _quantiles(prefix: str) -> None:
    """Those with the prefix "nan" skip NaNs."""

    def at_shares(a: Like, shares: Like, axis: Any, *args: Any) -> Any:
        [x], mask = unmasked(a)
        require(mask is None or axis is None, "of x[mask] it takes no axis")
        if prefix and x.dtype.kind == "f":
            mask = ~xp.isnan(x) & (True if mask is None else mask)
        return _at_shares(_real(x), mask, xp.asarray(shares, DOUBLE), axis, *args)

    @implements(f"{prefix}quantile", selections=True, limits=_LIMITS)
    def quantile(
        a: Like,
        q: Like,
        axis: Any = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        choice("method", method, *_METHODS)
        sample: Any = np.zeros_like(example(q if is_weak(q) else asarray(q)))
        sample = sample.item() if is_weak(q) else sample
        like = getattr(np, f"{prefix}quantile")(
            np.zeros(1, type_of(a)), sample, method=method
        )
        return at_shares(a, q, axis, method, keepdims).astype(like.dtype)

    @implements(f"{prefix}percentile", selections=True, limits=_LIMITS)
    def percentile(a: Like, q: Like, axis: Any = None, **named: Any) -> Any:
        shares = (q if is_weak(q) else asarray(q)) / 100
        return getattr(xp, f"{prefix}quantile")(a, shares, axis, **named)

    @implements(f"{prefix}median", selections=True)
    def median(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
        return at_shares(a, 0.5, axis, "midpoint", keepdims).astype(inexact(type_of(a)))


_quantiles("")
_quantiles("nan")


def _at_shares(
    x: Any, mask: Any, shares: Any, axis: Any, method: str, keepdims: bool
) -> Any:
    """Where there is a mask, only the elements under it count."""
    axes = axes_of(axis, x.ndim)
    kept = tuple(size for own, size in enumerate(x.shape) if own not in axes)
    length = product(tuple(x.shape[own] for own in axes))
    require(length > 0, "there is no quantile of no elements, in ", x.shape)

    def in_rows(array: Any) -> Any:
        moved = xp.moveaxis(array, axes, range(-len(axes), 0))
        return moved.copy().reshape(product(kept), length)

    is_share = (shares >= 0) & (shares <= 1)
    if is_known(shares):
        require(bool(is_share.all()), "a quantile is from 0 to 1, or 0 to 100 per cent")
    line, count = xp.ravel(shares)[:, None], length
    if mask is None:
        rows = in_rows(x)
        places = line * (length - 1)
    else:
        rows = in_rows(xp.where(mask, x, limit(x.dtype, is_high=True)))
        count = in_rows(mask).sum(-1)
        places = line * xp.maximum(count - 1, 0)
    wanted = xp.concatenate([xp.floor(places), xp.ceil(places)]).astype(INT64)
    if not is_known(shares):
        is_wrong = xp.tile(~is_share.reshape(line.shape), (2, 1))
        wanted = xp.ravel_multi_index((xp.where(is_wrong, -1, wanted),), length)
    if mask is None:
        made = ranks.ranked(builder(), rows.value(), wanted[:, 0].value())
        found = result(made, x.dtype).T
    else:
        found = xp.take_along_axis(xp.sort(rows), wanted.T, -1).T
    low, high = found[: line.size], found[line.size :]
    if method in ("lower", "higher"):
        picked = low if method == "lower" else high
    else:
        low, high = widened(low), widened(high)
        part = 0.5 if method == "midpoint" else places - xp.floor(places)
        picked = xp.where(low == high, low, low * (1 - part) + high * part)
    if picked.dtype.kind == "f":
        picked = xp.where(xp.isnan(rows).any(-1) | (count == 0), math.nan, picked)
    elif mask is not None:
        picked = provided(count > 0, "selection", picked)
    ones = [1 if own in axes else n for own, n in enumerate(x.shape)]
    return picked.reshape((*shares.shape, *(ones if keepdims else kept)))[()]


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
    require(knots.size > 0, "it needs at least one point")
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
