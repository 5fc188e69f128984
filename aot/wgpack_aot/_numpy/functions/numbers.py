"""Python's numbers and builtins, `math`, and questions about types."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array.values import form
from ..._graph.tracing.source import BUILTINS
from ..arrays import TracedArray, is_weak
from ..operands import (
    asarray,
    example,
    is_known,
    is_on_host,
    mapped,
    number_of,
    plain,
    result,
    value_as,
)
from ..registry import implements
from ..selections import Selection
from ..stand_ins import xp
from ..tracing import Like, require

_MATH = {
    **{
        name: name for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10")
    },
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{name: name for name in ("fabs", "copysign", "degrees", "radians", "fmod")},
    **{name: name for name in ("isnan", "isinf", "isfinite")},
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"},
    "pow": "power",
}


def as_python(x: Like, kind: Any = None) -> Any:
    """Return one element as a Python number, or as what stands for one."""
    array = asarray(x)
    require(array.size == 1, "only one element makes a number, not ", array.shape)
    array = (array.reshape(()) if array.ndim else array).astype(kind or array.dtype)
    if is_on_host(array):
        number = number_of(array)
        return number != 0 if array.dtype == bool else number
    dtype = np.dtype(type(np.zeros((), array.dtype).item()))
    made = result(value_as(array, dtype), dtype)
    made.is_weak = True
    return made


implements("ndarray.item")(lambda a: as_python(a))
for _kind in (int, float):
    implements(f"builtins.{_kind.__name__}")(functools.partial(as_python, kind=_kind))
implements("builtins.bool")(
    lambda x: as_python(x, bool) if isinstance(x, TracedArray) else bool(x)
)


@implements("builtins.complex")
def _complex(real: Like, imag: Like = 0) -> Any:
    return as_python(real + 1j * imag)


def _scalar_type(dtype: Any) -> None:
    implements(dtype.type.__name__)(lambda x: xp.array(x, dtype)[()])


for _code in "?bBhHiIlLqQefdFD":
    _scalar_type(np.dtype(_code))


@implements("builtins.len", always=True)
def _length(x: Any) -> Any:
    if not isinstance(x, TracedArray):
        return BUILTINS["len"](x)
    if not x.ndim:
        raise TypeError("an array with no axes has no length")
    return x.shape[0]


def _extreme(name: str, ufunc: str) -> None:
    def choose(best: Like, x: Like) -> Any:
        made = getattr(xp, ufunc)(best, x)
        if made.dtype.kind != "f" or is_on_host(made):
            return made
        return xp.where(xp.isnan(x), best, made)[()]

    @implements(f"builtins.{name}", always=True)
    def function(*args: Any, **named: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], TracedArray) and not named:
            x = args[0]  # No number replaces a NaN, nor a NaN any number.
            require(x.ndim == 1, f"{name} takes a vector; use np.{name} for ", x.shape)
            if x.dtype.kind != "f":
                return getattr(x, name)()
            return xp.where(xp.isnan(x[0]), x[0], getattr(xp, f"nan{name}")(x))[()]
        items = list(args[0] if len(args) == 1 else args)
        if (
            named
            or is_known(items)
            or not any(isinstance(i, TracedArray) for i in items)
        ):
            return BUILTINS[name](items, **named)
        made = functools.reduce(choose, items)
        return as_python(made) if all(map(is_weak, items)) else made


_extreme("min", "minimum")
_extreme("max", "maximum")


@implements("builtins.round")
def _round(x: Like, ndigits: int | None = None) -> Any:
    if ndigits is not None:
        return as_python(xp.round(x, ndigits))
    if not is_on_host(x):
        return as_python(xp.rint(x), int)
    up = form("floor", (number := number_of(x)) + 0.5)
    return form("if", up - number == 0.5, up - up % 2, up)


def _of_objects(function: Any) -> None:
    @implements(f"builtins.{function.__name__}", always=True, selections=True)
    def ask(item: Any, *args: Any) -> Any:
        item = item.whole if isinstance(item, Selection) else item
        return function(example(item), *plain(args))


for _function in (isinstance, hasattr, type):
    _of_objects(_function)


def _of_math(name: str, function: Callable[..., Any], kind: Any = None) -> None:
    implements(f"math.{name}")(
        lambda *numbers: as_python(
            function(*(as_python(n, float) for n in numbers)), kind
        )
    )


def _log(x: Like, base: Like = math.e) -> Any:
    return xp.log(x) / xp.log(base)


for _name, _ufunc in _MATH.items():
    _of_math(_name, _log if _name == "log" else getattr(xp, _ufunc))
for _name in ("floor", "ceil", "trunc"):
    _of_math(_name, getattr(xp, _name) if _name != "trunc" else operator.pos, int)
implements("math.prod")(lambda items, start=1: math.prod(items, start=start))


def _of_types(name: str) -> None:
    implements(name)(
        lambda *args, **named: getattr(np, name)(*mapped(example, args), **named)
    )


for _name in (
    "result_type",
    "can_cast",
    "iscomplexobj",
    "isrealobj",
    "isscalar",
    "iterable",
):
    _of_types(_name)
