"""Counting into bins."""

from typing import Any

from ..._array import places
from ..._array.values import INT64, Unsupported, form
from ..elements import DOUBLE, limit
from ..operands import (
    asarray,
    check_cast,
    inexact,
    is_known,
    promoted,
    provided,
    result,
    shape_of,
    value_as,
)
from ..registry import implements
from ..selections import unmasked
from ..stand_ins import xp
from ..tracing import Like, builder, require


@implements(selections=True, limits="as long as `minlength`; a larger value raises")
def bincount(x: Like, /, weights: Like = None, minlength: Like = None) -> Any:
    if minlength is None:
        raise Unsupported(
            "the length of a bincount would depend on data; give minlength, which no "
            "value may reach"
        )
    [length], ([indices, weights], mask) = shape_of(minlength), unmasked(x, weights)
    if mask is not None:  # The rest go to one more bin, and a larger value past it.
        indices = xp.where(mask, indices, False).astype(INT64, casting="same_kind")
        spared = xp.where(mask, indices + (indices >= length), length)
        return bincount(spared, weights, length + 1)[:-1]
    check_cast(indices.dtype, INT64, "same_kind")
    if weights is not None:
        check_cast(asarray(weights).dtype, DOUBLE, "same_kind")
    given = None if weights is None else value_as(weights, DOUBLE)
    made = places.counted(builder(), indices.value(), length, given)
    return result(made, INT64 if weights is None else DOUBLE)


def _range_of(x: Any, mask: Any) -> tuple[Any, Any]:
    """That of no elements is from 0 to 1."""
    low = x.min(initial=limit(x.dtype, True), where=mask)
    high = x.max(initial=limit(x.dtype, False), where=mask)
    is_empty = low > high
    low, high = xp.where(is_empty, False, low), xp.where(is_empty, True, high)
    if x.dtype.kind == "f":
        low = provided(xp.isfinite(low) & xp.isfinite(high), "range", low)
    return low[()], high[()]


def _edges(x: Any, mask: Any, bins: Like, limits: Like) -> Any:
    if isinstance(bins, str):
        raise Unsupported(
            f"with bins={bins!r} the shape depends on data; give a number"
        )
    if asarray(bins).ndim:
        return asarray(bins)
    require(shape_of(bins)[0] > 0, "there must be at least one bin")
    low, high = _range_of(x, mask) if limits is None else limits
    if is_known((low, high)):
        is_range = bool(low <= high) and bool(xp.isfinite([low, high]).all())
        require(is_range, f"({low}, {high}) is not a finite range that rises")
    dtype = inexact(promoted(low, high, x))
    low, high = (xp.asarray(end, dtype) for end in (low, high))
    room = (low == high).astype(dtype) * 0.5
    edges = xp.linspace(low - room, high + room, bins + 1, dtype=dtype)
    if x.dtype.kind == "f":
        return edges
    # An edge that should be whole must not miss the integers that lie on it.
    whole = xp.rint(edges)
    return xp.where(abs(edges - whole) < 1e-6 * abs(edges).max(), whole, edges)


def _bins_of(x: Any, edges: Any, is_even: bool) -> tuple[Any, Any]:
    """Return each element's bin, and whether it has one."""
    last = edges.size - 2
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if not is_even:
        return xp.clip(xp.searchsorted(edges, x, "right") - 1, 0, last), is_inside
    share = xp.where(is_inside, (x - edges[0]) / (edges[-1] - edges[0]), 0)
    near = xp.minimum((share * (last + 1)).astype(INT64), last)
    # Rounding may be one off, so the edges have the last word.
    found = near - (x < edges[near]) + (x >= edges[near + 1])
    return xp.clip(found, 0, last), is_inside


def _histogram(
    samples: list[Any], bins: Any, limits: Any, density: bool, weights: Like
) -> tuple[Any, list[Any]]:
    (*arrays, weights), mask = unmasked(*samples, weights)
    for x in (*arrays[1:], *([] if weights is None else [weights])):
        require(
            form("==", x.shape, arrays[0].shape),
            "the shapes ",
            arrays[0].shape,
            " and ",
            x.shape,
            " differ",
        )
    columns = [xp.ravel(x).astype(promoted(*arrays)) for x in arrays]
    is_inside = True if mask is None else mask
    triples = zip(columns, bins, limits, strict=True)
    edges = [_edges(x, is_inside, own, ends) for x, own, ends in triples]
    shape, flat = [e.size - 1 for e in edges], 0
    for x, own, given in zip(columns, edges, bins, strict=True):
        found, is_found = _bins_of(x, own, not asarray(given).ndim)
        flat, is_inside = flat * (own.size - 1) + found, is_inside & is_found
    count = xp.prod(shape)
    weights = None if weights is None else xp.ravel(weights)
    counts = xp.bincount(xp.where(is_inside, flat, count), weights, count + 1)
    counts = (
        counts[:-1].reshape(shape).astype(INT64 if weights is None else weights.dtype)
    )
    if density:
        counts = counts / counts.sum(dtype=DOUBLE)
        for width in xp.meshgrid(*map(xp.diff, edges), indexing="ij", sparse=True):
            counts = counts / width
    return counts, edges


@implements(selections=True, limits="`bins` is a number or the edges")
def histogram(
    a: Like,
    bins: Like = 10,
    range: Like = None,
    density: Any = None,
    weights: Like = None,
) -> Any:
    counts, [edges] = _histogram([a], [bins], [range], density, weights)
    return counts, edges


@implements(selections=True, limits="as `histogram`")
def histogram2d(
    x: Like,
    y: Like,
    bins: Like = 10,
    range: Like = None,
    density: Any = None,
    weights: Like = None,
) -> Any:
    is_pair = isinstance(bins, list | tuple) and len(bins) == 2
    if range is not None:
        range = xp.asarray(range, DOUBLE)
    counts, edges = _histogram(
        [x, y],
        bins if is_pair else [bins] * 2,
        [None] * 2 if range is None else range,
        density,
        weights,
    )
    return counts.astype(DOUBLE), *edges
