"""Reductions and running totals."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array import reductions, scans
from ..._array.values import BOOL, INT64, Array, DType, Unsupported, product
from ..elements import each, is_free, limit
from ..operands import (
    Axes,
    asarray,
    axes_of,
    axis_of,
    inexact,
    provided,
    result,
    widened,
)
from ..registry import implements
from ..stand_ins import stand_in, xp
from ..tracing import Like, builder, require

_ON_HOST = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_REDUCERS: dict[str, Callable[..., Array]] = {
    **{"sum": reductions.total, "prod": scans.prod},
    **{"max": reductions.greatest, "min": reductions.least},
}


def without(x: Any, axes: Axes, keepdims: bool = False) -> Any:
    """Return a result that has kept these axes as sizes of 1."""
    return x if keepdims else xp.squeeze(x, axes)[()]


def _count(x: Any, axes: Axes) -> Any:
    return product(tuple(x.shape[axis] for axis in axes))


def _total_type(x: Any, dtype: Any) -> DType:
    return np.result_type(np.zeros(0, x.dtype).sum(dtype=dtype))


def _reduce(
    name: str, x: Any, axis: Any, keepdims: bool, initial: Like, where: Like
) -> Any:
    g, axes, ufunc = builder(), axes_of(axis, x.ndim), getattr(xp, _ON_HOST[name])
    is_extreme = name in ("max", "min")
    if is_extreme and initial is None:
        require(where is True, f"{name} needs initial beside where")
        require(_count(x, axes) > 0, f"there is no {name} of no elements, in ", x.shape)
    if where is not True:
        neutral = limit(x.dtype, name == "min") if is_extreme else name == "prod"
        x = xp.where(xp.broadcast_to(where, x.shape), x, neutral)
    if x.dtype == BOOL and not is_extreme:
        name = "max" if name == "sum" else "min"
    if x.dtype.kind == "c" and name != "sum":
        require(name == "prod", f"{name} of complex numbers cannot be baked; use abs")
        made = _in_polar(lambda part, how: getattr(part, how)(axes, keepdims=True), x)
    elif is_free(x.value()) and x.ndim == 1 == len(axes):  # As in np.prod(x.shape).
        made = xp.reshape(functools.reduce(ufunc, x), 1)
    else:
        made = result(each(lambda p: _REDUCERS[name](g, p, axes), x.value()), x.dtype)
    if initial is not None:
        made = ufunc(made, xp.asarray(initial, x.dtype))
    return without(made, axes, keepdims)


def _in_polar(reduce: Callable[[Any, str], Any], z: Any) -> Any:
    return reduce(abs(z), "prod") * xp.exp(1j * reduce(xp.angle(z), "sum"))


def _without_nan(a: Like, name: str) -> Any:
    return xp.where(xp.isnan(a), name == "prod", a)


def _totals(name: str) -> None:
    @implements(name)
    def total(
        a: Like,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Like = None,
        where: Like = True,
    ) -> Any:
        x = xp.asarray(a, _total_type(asarray(a), dtype))
        return _reduce(name, x, axis, keepdims, initial, where)

    @implements(f"nan{name}")
    def skipping(a: Like, *args: Any, **named: Any) -> Any:
        return total(_without_nan(a, name), *args, **named)


def _extremes(name: str) -> None:
    @implements(name, f"a{name}")
    def extreme(
        a: Like,
        axis: Any = None,
        *,
        keepdims: bool = False,
        initial: Like = None,
        where: Like = True,
    ) -> Any:
        return _reduce(name, asarray(a), axis, keepdims, initial, where)

    @implements(f"arg{name}")
    def place(a: Like, axis: int | None = None, *, keepdims: bool = False) -> Any:
        x = asarray(a)
        require(x.dtype.kind != "c", f"arg{name} of complex numbers cannot be baked")
        if axis is None:
            return place(x.ravel(), 0).reshape((1,) * x.ndim * keepdims)[()]
        size = x.shape[axis := axis_of(axis, x.ndim)]
        require(size > 0, f"there is no {name} of no elements, in ", x.shape)
        made = reductions.place_of(builder(), f"arg{name}", x.value(), axis)
        return without(result(made, INT64), (axis,), keepdims)

    def cleaned(x: Any) -> Any:
        return xp.where(xp.isnan(x), limit(x.dtype, name == "min"), x)

    @implements(f"nanarg{name}")
    def place_skipping(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
        made = place(cleaned(x := asarray(a)), axis, keepdims=keepdims)
        return provided((~xp.isnan(x)).any(axis, keepdims=keepdims), "numbers", made)

    @implements(f"nan{name}")
    def skipping(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
        made = extreme(cleaned(x := asarray(a)), axis, keepdims=keepdims)
        if x.dtype.kind != "f":
            return made
        return xp.where(xp.isnan(x).all(axis, keepdims=keepdims), math.nan, made)


for _name in ("sum", "prod"):
    _totals(_name)
for _name in ("max", "min"):
    _extremes(_name)


@implements()
def any_(
    a: Like, axis: Any = None, *, keepdims: bool = False, where: Like = True
) -> Any:
    return _reduce("sum", xp.asarray(a, BOOL), axis, keepdims, None, where)


@implements()
def all_(
    a: Like, axis: Any = None, *, keepdims: bool = False, where: Like = True
) -> Any:
    return _reduce("prod", xp.asarray(a, BOOL), axis, keepdims, None, where)


@implements()
def count_nonzero(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
    return xp.asarray(a, BOOL).sum(axis, keepdims=keepdims)


@implements()
def ptp(a: Like, axis: Any = None, *, keepdims: bool = False) -> Any:
    return xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims)


@implements()
def trace(
    a: Like, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Any:
    return xp.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


implements("linalg.trace")(
    lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype)
)


# Means.


def _counted(x: Any, axis: Any, keepdims: bool, where: Like) -> Any:
    if where is True:
        return _count(x, axes_of(axis, x.ndim))
    return xp.broadcast_to(where, x.shape).sum(axis, keepdims=keepdims)


@implements()
def mean(
    a: Like,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Like = True,
) -> Any:
    own = np.dtype(dtype or inexact(asarray(a).dtype))
    x = widened(xp.asarray(a, own))
    if where is not True:
        total = x.sum(axis, keepdims=keepdims, where=where)
        return (total / _counted(x, axis, keepdims, where)).astype(own)
    axes = axes_of(axis, x.ndim)
    made = result(
        each(lambda p: reductions.mean(builder(), p, axes), x.value()), x.dtype
    )
    return without(made.astype(own), axes, keepdims)


@implements()
def var(
    a: Like,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Like = 0,
    keepdims: bool = False,
    where: Like = True,
    correction: Like = None,
) -> Any:
    own = np.dtype(dtype or inexact(asarray(a).dtype))
    x = widened(xp.asarray(a, own))
    squares = _squared(x - mean(x, axis, keepdims=True, where=where))
    count = _counted(x, axis, keepdims, where) - (
        ddof if correction is None else correction
    )
    made = squares.sum(axis, keepdims=keepdims, where=where) / xp.maximum(count, 0)
    return made.astype(np.finfo(own).dtype)


def _squared(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


@implements()
def std(a: Like, *args: Any, **named: Any) -> Any:
    return xp.sqrt(xp.var(a, *args, **named))


def _skipping_nan(name: str) -> None:
    implements(f"nan{name}")(
        lambda a, *args, **named: getattr(xp, name)(
            a, *args, **named, where=~xp.isnan(a)
        )
    )


for _name in ("mean", "var", "std"):
    _skipping_nan(_name)


@implements()
def average(
    a: Like, axis: Any = None, weights: Like = None, *, keepdims: bool = False
) -> Any:
    x = asarray(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    w = asarray(weights)
    if w.ndim != x.ndim:
        require(w.ndim == 1 and axis is not None, "the weights do not fit ", x.shape)
        w = w[(..., *[None] * (x.ndim - 1 - axis_of(axis, x.ndim)))]
    w = xp.broadcast_to(w.astype(xp.result_type(inexact(x.dtype), w)), x.shape)
    total = w.sum(axis, keepdims=keepdims)
    return (x * w).sum(axis, keepdims=keepdims) / provided(total != 0, "weights", total)


# Norms.


def _outermost(sizes: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    if ord < 0:
        return sizes.min(axis, keepdims=keepdims)
    return sizes.max(axis, keepdims=keepdims, initial=0)


@implements("linalg.vector_norm")
def vector_norm(
    x: Like, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    x = xp.asarray(x, inexact(asarray(x).dtype))
    own, x = np.finfo(x.dtype).dtype, widened(x)
    if ord == 2:
        made = xp.sqrt(_squared(x).sum(axis, keepdims=keepdims))
    elif abs(ord) == math.inf:
        made = _outermost(abs(x), ord, axis, keepdims)
    else:
        made = (x != 0 if ord == 0 else abs(x) ** ord).sum(axis, keepdims=keepdims)
        made = made ** (1 / ord) if ord not in (0, 1) else made
    return made.astype(own)


@implements("linalg.norm", limits="of a matrix, not 2 or `nuc`")
def norm(x: Like, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(axis, asarray(x).ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise Unsupported(
            f"the norm {ord!r} over {len(axes)} axes cannot be baked; a matrix's "
            "may be 'fro', 1 or np.inf"
        )
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return _outermost(sums, ord, axes, keepdims)


implements("linalg.matrix_norm", limits="not 2 or `nuc`")(
    lambda x, /, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
)


# Running totals.


def _running(name: str, scan: Callable[..., Array]) -> None:
    @implements(f"cum{name}")
    def running(a: Like, axis: int | None = None, dtype: Any = None) -> Any:
        x = xp.ravel(a) if axis is None else asarray(a)
        x, place = xp.asarray(x, _total_type(x, dtype)), axis_of(axis or 0, x.ndim)
        if x.dtype == BOOL:
            return running(x, place) != 0
        if x.dtype.kind == "c" and name == "prod":
            return _in_polar(lambda part, how: getattr(part, f"cum{how}")(place), x)
        return result(each(lambda p: scan(builder(), p, place), x.value()), x.dtype)

    implements(f"nancum{name}")(
        lambda a, axis=None, dtype=None: running(_without_nan(a, name), axis, dtype)
    )

    @implements(f"cumulative_{name}")
    def cumulative(
        x: Like,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: bool = False,
    ) -> Any:
        x = xp.atleast_1d(x)
        require(axis is not None or x.ndim == 1, "it needs an axis for ", x.shape)
        made, place = running(x, axis, dtype), axis_of(axis or 0, x.ndim)
        ends = [(int(include_initial and own == place), 0) for own in range(x.ndim)]
        return xp.pad(made, ends, constant_values=int(name == "prod"))


_running("sum", scans.cumsum)
_running("prod", scans.cumprod)


# The methods of ufuncs.

_BY_UFUNC = {
    **{"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"},
    **{"logical_or": "any", "logical_and": "all", "fmax": "nanmax", "fmin": "nanmin"},
}


def _reduction_by(ufunc: Any, method: str, allowed: Any) -> str:
    if ufunc.__name__ not in allowed:
        raise Unsupported(
            f"{ufunc.__name__}.{method} cannot be baked, only {', '.join(allowed)}"
        )
    return _BY_UFUNC[ufunc.__name__]


@implements("ufunc.reduce", limits=", ".join(_BY_UFUNC))
def reduce(ufunc: Any, array: Like, axis: Any = 0, **named: Any) -> Any:
    return getattr(xp, _reduction_by(ufunc, "reduce", _BY_UFUNC))(array, axis, **named)


_ACCUMULATED = [name for name in _BY_UFUNC if not name.startswith("f")]


@implements("ufunc.accumulate", limits=", ".join(_ACCUMULATED))
def accumulate(ufunc: Any, array: Like, axis: int = 0, dtype: Any = None) -> Any:
    name = _reduction_by(ufunc, "accumulate", _ACCUMULATED)
    if name in ("any", "all"):
        name, dtype = "sum" if name == "any" else "prod", BOOL
    if name in ("sum", "prod"):
        return getattr(xp, f"cum{name}")(array, axis, dtype)
    x = xp.asarray(array, dtype)
    require(x.dtype.kind != "c", f"{name} of complex numbers cannot be baked; use abs")
    made = scans.extremes(builder(), ufunc.__name__, x.value(), axis_of(axis, x.ndim))
    return result(made, x.dtype)


@implements("ufunc.outer")
def outer(ufunc: Any, a: Like, b: Like, /, **named: Any) -> Any:
    x, y = asarray(a), asarray(b)
    return stand_in(ufunc)(x[(..., *[None] * y.ndim)], y, **named)
