"""Functions of single elements that are not ufuncs."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ..._array import elementwise
from ..._array.values import BOOL, form
from ..arrays import is_weak
from ..elements import each, held, limit
from ..operands import asarray, is_on_host, promoted, result, value_as, widened
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder


@implements()
def where(condition: Like, x: Like = None, y: Like = None) -> Any:
    if x is None and y is None:
        return xp.nonzero(condition)
    if x is None or y is None:
        raise ValueError("give np.where both x and y, or neither")
    dtype, mask = promoted(x, y), value_as(condition, BOOL)
    values = value_as(x, dtype), value_as(y, dtype)
    made = each(lambda p, q: elementwise.where(builder(), mask, p, q), *values)
    return result(made, dtype, all(asarray(a).keeps_order for a in (condition, x, y)))


@implements()
def select(condlist: Like, choicelist: Like, default: Like = 0) -> Any:
    made = xp.asarray(default, promoted(*choicelist, default))
    for condition, value in reversed(list(zip(condlist, choicelist, strict=True))):
        made = xp.where(condition, value, made)
    return made


@implements(always=True, limits="each function is given `x[mask]`")
def piecewise(x: Like, condlist: Like, funclist: Any, *args: Any, **named: Any) -> Any:
    x = asarray(x)
    is_list = isinstance(condlist, list | tuple) or asarray(condlist).ndim > 1
    masks = [xp.asarray(mask, BOOL) for mask in (condlist if is_list else [condlist])]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    made = xp.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        made[mask] = piece(x[mask], *args, **named) if callable(piece) else piece
    return made


@implements()
def clip(
    a: Like,
    a_min: Like = None,
    a_max: Like = None,
    *,
    min: Like = None,
    max: Like = None,
) -> Any:
    x, low, high = (
        asarray(a),
        a_min if min is None else min,
        a_max if max is None else max,
    )
    if x.dtype.kind in "iu":  # A Python integer past the type's range is no bound.
        limits = np.iinfo(x.dtype)
        low, high = (
            form("min", form("max", n, limits.min), limits.max)
            if is_weak(n)
            and promoted(n).kind == "i"
            and is_on_host(n)
            and x.dtype.itemsize < 8
            else n
            for n in (low, high)
        )
    x = x if low is None else xp.maximum(x, low)
    return x.copy() if high is None else xp.minimum(x, high)


@implements("round", "around")
def round_(a: Like, decimals: int = 0) -> Any:
    x = asarray(a)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if decimals == 0:
        return xp.rint(x)
    if x.dtype.kind in "iu" and (unit := 10**-decimals) <= limit(x.dtype, True):
        whole, rest = divmod(x, unit)
        return (whole + (rest + whole % 2 > unit // 2)) * unit
    scale = 10.0 ** abs(decimals)
    made = xp.rint(x * scale) / scale if decimals > 0 else xp.rint(x / scale) * scale
    return made.astype(x.dtype)


implements("fix")(lambda x: xp.trunc(x))
implements("isposinf")(lambda x: asarray(x) == math.inf)
implements("isneginf")(lambda x: asarray(x) == -math.inf)


@implements()
def nan_to_num(
    x: Like, *, nan: Like = 0.0, posinf: Like = None, neginf: Like = None
) -> Any:
    x = xp.array(x)
    for part in {"f": [x], "c": [x.real, x.imag]}.get(x.dtype.kind, ()):
        most = float(np.finfo(held(part.dtype)).max)
        high, low = (
            most if posinf is None else posinf,
            -most if neginf is None else neginf,
        )
        tests = xp.isnan(part), part == math.inf, part == -math.inf
        part[...] = select(tests, (nan, high, low), part)
    return x[()]


@implements()
def isclose(
    a: Like, b: Like, rtol: Like = 1e-05, atol: Like = 1e-08, equal_nan: bool = False
) -> Any:
    a, b = widened(asarray(a)), widened(asarray(b))
    made = (abs(a - b) <= atol + rtol * abs(b)) & xp.isfinite(b) | (a == b)
    return made | (xp.isnan(a) & xp.isnan(b)) if equal_nan else made


implements("allclose")(lambda a, b, *args, **named: isclose(a, b, *args, **named).all())


@implements(limits="it compares each pair")
def isin(element: Like, test_elements: Like, *, invert: bool = False) -> Any:
    made = (asarray(element)[..., None] == xp.ravel(test_elements)).any(axis=-1)
    return ~made if invert else made


@implements()
def angle(z: Like, deg: bool = False) -> Any:
    z = asarray(z)
    made = xp.arctan2(z.imag, z.real)
    return xp.degrees(made) if deg else made


@implements()
def sinc(x: Like) -> Any:
    turn = math.pi * asarray(x)
    return xp.where(turn == 0, 1, xp.sin(turn) / turn)


@implements(limits="the number of coefficients is fixed")
def polyval(p: Like, x: Like) -> Any:
    made = xp.zeros_like(x := asarray(x))
    for coefficient in asarray(p):
        made = made * x + coefficient
    return made
