"""Functions whose result is as long as a mask has true elements. That is read back."""

from typing import Any

from ..._array import reading
from ..._array.values import BOOL, INT64
from ..operands import asarray, result, value_as
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require


@implements()
def flatnonzero(a: Like) -> Any:
    return result(reading.flatnonzero(builder(), value_as(a, BOOL)), INT64)


@implements()
def nonzero(a: Like) -> Any:
    require(asarray(a).ndim, "a scalar has no places; use np.atleast_1d")
    coordinates = reading.nonzero(builder(), value_as(a, BOOL))
    return tuple(result(places, INT64) for places in coordinates)


@implements()
def argwhere(a: Like) -> Any:
    return xp.stack(nonzero(xp.atleast_1d(a)), 1)[:, : asarray(a).ndim]


@implements()
def compress(condition: Like, a: Like, axis: int | None = None) -> Any:
    x, mask = xp.ravel(a) if axis is None else asarray(a), xp.asarray(condition, BOOL)
    require(mask.ndim == 1, "the condition must be a vector, but is ", mask.shape)
    return xp.take(x, xp.flatnonzero(mask), axis or 0)


@implements()
def extract(condition: Like, arr: Like) -> Any:
    return compress(xp.ravel(condition), arr)
