"""Ufuncs: the types that NumPy chooses, and each one's work on real numbers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array import elementwise as ew
from ..._array.builder import ArrayBuilder
from ..._array.spans import span_of
from ..._array.values import (
    BOOL,
    FLOAT,
    Array,
    DType,
    HostValue,
    Origin,
    Unsupported,
    form,
)
from ..._graph.symbols.free_values import unwrap
from ..advice import unsupported
from ..arrays import TracedArray, is_weak
from ..elements import UINT64, checked, held, is_free, limit, snapped
from ..operands import asarray, example, is_known, result, value_as
from ..registry import implements
from ..tracing import Like, builder, once
from .formulas import FORMULAS, OF_COMPLEX, complex_of
from .products import by_signature

# Given the builder and values of one real type, it returns a value.
Primitive = Callable[..., Array]
_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
_PRODUCTS = "matmul", "vecdot", "matvec", "vecmat"
# What the host can work out of free numbers, so that the result may be a size.
_FORMS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"divide": operator.truediv, "floor_divide": operator.floordiv},
    **{"remainder": operator.mod, "negative": operator.neg, "absolute": abs},
    "minimum": functools.partial(form, "min"),
    "maximum": functools.partial(form, "max"),
    "floor": lambda x: form("floor", x) + 0 * x,
    "ceil": lambda x: form("ceil", x) + 0 * x,
    "sqrt": functools.partial(form, "sqrt"),
}
_MOST_FORMS = 64
_LARGEST = float(np.finfo(FLOAT).max)


def _kernel(path: str, dtype: DType | None = None, **params: Any) -> Primitive:
    return lambda g, *x: g.map(
        functools.partial(g.ops[path], **params), *x, dtype=dtype
    )


def _rounding(primitive: Primitive) -> Primitive:
    return lambda g, x: primitive(g, snapped(x)) if x.dtype.kind == "f" else x


def _divide(g: ArrayBuilder, a: Array, b: Array) -> Array:
    made = ew.divide(g, a, b)
    made.origin = Origin("divide", (a, b))
    return made


def _power(g: ArrayBuilder, x: Array, y: Array) -> Array:
    if x.dtype.kind == "i":
        return ew.power(g, checked(x, y, "exponent"), y)
    if x.dtype.kind == "f" and y.rank <= x.rank:
        if (times := y.number()) == 0.5:
            return g.map(g.ops.sqrt, x)
        if times in (-0.5, -1.5):  # As in the law of gravity.
            return ew.power(
                g, ew.elementary(g, x, "rsqrt"), HostValue.of(-2 * times, FLOAT)
            )
    return ew.power(g, x, y)


def _remainder(g: ArrayBuilder, a: Array, b: Array, truncates: bool = False) -> Array:
    made = ew.remainder(g, a, b, truncates)
    if a.dtype.kind == "f" or span_of(b)[0] > 0:
        return made
    return ew.where(g, ew.astype(g, b, BOOL), made, HostValue.of(0, a.dtype))


def _floor_divide(g: ArrayBuilder, a: Array, b: Array) -> Array:
    def of_integers(toward_zero: Any, rest: Any, rest_toward_zero: Any) -> Any:
        is_same = g.ops.equal(rest, rest_toward_zero)
        return g.ops.where(is_same, toward_zero, toward_zero - 1)

    def of_floats(p: Any, q: Any, rest: Any) -> Any:
        is_opposite = g.ops.abs(rest) > _LARGEST  # As in -1 // inf.
        return g.ops.where(is_opposite, -1.0, g.ops.round((p - rest) / q))

    if a.dtype.kind == "f":
        is_zero = g.map(lambda q: g.ops.equal(q, 0), b, dtype=BOOL)
        rest = ew.remainder(g, a, b)
        whole = g.map(of_floats, a, b, rest)
        return ew.where(g, is_zero, ew.divide(g, a, b), whole)
    made, (low, high) = ew.divide(g, a, b), span_of(a)
    if low >= 0 and span_of(b)[0] >= 0:
        made.span = 0, high // max(span_of(b)[0], 1)
        return made
    return g.map(of_integers, made, _remainder(g, a, b), _remainder(g, a, b, True))


def _signbit(g: ArrayBuilder, x: Array) -> Array:
    signed = PRIMITIVES["copysign"](g, HostValue.of(1.0, FLOAT), x)
    return g.map(lambda p: p < 0, signed, dtype=BOOL)


PRIMITIVES: dict[str, Primitive] = {
    **{
        name: getattr(ew, name)
        for name in (
            *("add", "subtract", "multiply", "negative", "absolute", "sign", "maximum"),
            *("minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
            *("left_shift", "right_shift"),
        )
    },
    **{
        name: _kernel(name)
        for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")
    },
    **{
        name: functools.partial(ew.elementary, name=name)
        for name in (
            *("log1p", "expm1", "tan", "arctan", "arcsin", "arccos", "sinh", "cosh"),
            *("arcsinh", "arccosh", "arctanh", "exp2", "log2", "log10", "cbrt"),
        )
    },
    **{
        name: _kernel("steps/elementary_pair", name=name)
        for name in ("arctan2", "hypot", "copysign", "nextafter", "logaddexp")
    },
    **{name: _kernel(name, BOOL) for name in _COMPARISONS if name != "not_equal"},
    **{f"logical_{n}": _kernel(f"logical_{n}") for n in ("and", "or", "xor", "not")},
    **{name: _rounding(_kernel(name)) for name in ("floor", "ceil")},
    "trunc": _rounding(functools.partial(ew.elementary, name="trunc")),
    **{"rint": _kernel("round"), "expit": _kernel("sigmoid"), "signbit": _signbit},
    **{"divide": _divide, "floor_divide": _floor_divide, "power": _power},
    **{"remainder": _remainder, "fmod": functools.partial(_remainder, truncates=True)},
}
_ON_MASKS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    **{"bitwise_xor": "logical_xor", "invert": "logical_not", "absolute": "positive"},
}
UFUNCS = (*PRIMITIVES, *FORMULAS, *_PRODUCTS)


@implements("ufunc.__call__")
def apply(
    ufunc: Any, *operands: Like, dtype: Any = None, order: str = "K", **axes: Any
) -> Any:
    if (name := ufunc.__name__) not in UFUNCS:
        raise unsupported(ufunc)
    if name in _PRODUCTS:
        return by_signature(name, operands[0], operands[1], dtype=dtype, **axes)
    if name == "nextafter" and np.result_type(*map(example, operands)).itemsize != 4:
        raise Unsupported("nextafter can be baked only for float32; use astype")
    if axes:
        raise Unsupported(f"{name} takes {', '.join(axes)} only beside out")
    operands = tuple(x if is_weak(x) else asarray(x) for x in operands)
    if name in _COMPARISONS:
        operands = _compared(*operands), _compared(*operands[::-1])
    types, out = _types(ufunc, operands, dtype)
    is_real = (
        [asarray(x).dtype.kind != "c" for x in operands] if out.kind == "c" else []
    )
    if (name == "multiply" and any(is_real)) or (name == "divide" and any(is_real[1:])):
        z, factor = operands[:: -1 if is_real[0] else 1]
        made = complex_of(*(apply(ufunc, part, factor) for part in (z.real, z.imag)))
        return made.astype(out)
    values = [value_as(x, type) for x, type in zip(operands, types, strict=True)]
    if ufunc.nout > 1:
        return FORMULAS[name](*map(result, values, types))
    value = once(
        (name, *types, *map(_key, values)), lambda: _applied(name, values, types, out)
    )
    arrays = (x for x in operands if isinstance(x, TracedArray))
    return result(value, out, order == "C" or all(x.keeps_order for x in arrays))


def _types(
    ufunc: Any, operands: tuple[Like, ...], dtype: Any
) -> tuple[list[DType], DType]:
    """Return the types that the operands are cast to, and that of the result."""
    if ufunc.__name__.startswith("logical_"):
        return [BOOL] * len(operands), BOOL
    given = [_type_of(x) for x in operands]
    outputs = [None if dtype is None else np.dtype(dtype)] * ufunc.nout
    types = ufunc.resolve_dtypes(
        (*given, *[None] * ufunc.nout), signature=(*[None] * ufunc.nin, *outputs)
    )
    return list(types[: ufunc.nin]), types[-1]


def _type_of(x: Like) -> Any:
    kind = type(example(x)) if is_weak(x) else x.dtype
    return BOOL if kind is bool else kind


def _compared(number: Like, other: Like) -> Any:
    """Any Python integer can be compared with integers, even one that does not fit."""
    if _type_of(number) is not int or is_weak(other) or other.dtype.kind not in "iu":
        return number
    if not is_known(number):
        return number if other.dtype == "u4" else asarray(number)
    if number < limit(other.dtype, False) or number > limit(other.dtype, True):
        return math.copysign(math.inf, number)
    return number


def _key(value: Array) -> Any:
    if isinstance(value, HostValue) and value.array.size <= _MOST_FORMS:
        return repr(unwrap(value.items())), value.shape
    return value


def _applied(name: str, values: list[Array], types: list[DType], out: DType) -> Array:
    if types[0] == BOOL:
        name = _ON_MASKS.get(name, name)
    if (
        name in _FORMS
        and _are_few_and_free(values)
        and out.kind in "if"
        and out.itemsize >= 4
    ):
        return _by_form(name, values, held(out))
    if types[0].kind == "c" or name in FORMULAS:
        formula = (types[0].kind == "c" and OF_COMPLEX.get(name)) or FORMULAS.get(name)
        if formula is None:
            raise Unsupported(
                f"{name} of complex numbers cannot be baked; use .real or abs"
            )
        return value_as(formula(*map(result, values, types)), out)
    made = PRIMITIVES[name](builder(), *values)
    is_signed = out == UINT64 and name in ("subtract", "negative", "invert")
    return checked(made, made, "unsigned") if is_signed else made


def _are_few_and_free(values: list[Array]) -> bool:
    are_few = all(
        isinstance(v, HostValue) and v.array.size <= _MOST_FORMS for v in values
    )
    return are_few and any(map(is_free, values))


def _by_form(name: str, values: list[Any], dtype: DType) -> Array:
    grids = np.broadcast_arrays(*(value.array for value in values))
    columns = (HostValue(grid, dtype).items() for grid in grids)
    items = [_FORMS[name](*row) for row in zip(*columns, strict=True)]
    return HostValue.of(items, dtype, grids[0].shape)
