"""Taking a function's arguments as arrays, values and sizes."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._array.reading import read
from .._array.values import (
    BOOL,
    FLOAT,
    INT64,
    Array,
    DType,
    HostValue,
    Shape,
    Size,
    Unsupported,
    form,
    product,
    same,
)
from .._graph.symbols.free_values import FreeValue
from .arrays import Protocols, TracedArray, is_weak
from .elements import DOUBLE, checked, converted, from_host, held, is_free
from .stand_ins import real_of, xp
from .tracing import Like, builder, require

_FREE_TYPES = {"bool": BOOL, "int": INT64, "float": DOUBLE}
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
Axes = tuple[int, ...]


def leaves(item: Any) -> Iterator[Any]:
    """Yield what nested containers hold."""
    if isinstance(item, dict):
        item = list(item.values())
    elif isinstance(item, slice):
        item = [item.start, item.stop, item.step]
    if isinstance(item, list | tuple):
        for inner in item:
            yield from leaves(inner)
    else:
        yield item


def mapped(function: Any, item: Any) -> Any:
    """Return nested containers with a function applied to what they hold."""
    if type(item) is dict:
        return {key: mapped(function, inner) for key, inner in item.items()}
    if isinstance(item, slice):
        return slice(*mapped(function, (item.start, item.stop, item.step)))
    if type(item) in (list, tuple) or hasattr(type(item), "_make"):
        return getattr(item, "_make", type(item))(mapped(function, i) for i in item)
    return function(item)


def is_known(item: Any) -> bool:
    """Say whether NumPy itself can be given this, by `plain`."""
    return all(
        leaf.known() is not None
        if isinstance(leaf, TracedArray)
        else not isinstance(leaf, FreeValue | Protocols)
        for leaf in leaves(item)
    )


def plain(item: Any) -> Any:
    def real(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, TracedArray) else real_of(leaf)

    return mapped(real, item)


def asarray(x: Like) -> Any:
    if isinstance(x, TracedArray):
        return x
    if isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap):
        raise Unsupported(
            f"a {type(x).__name__} has rules of its own, which cannot be baked; use a "
            "plain array, and np.where for a mask"
        )
    if is_known(x):
        made = TracedArray.holding(np.asarray(plain(x)))
        made.is_scalar = np.isscalar(x)
        if isinstance(x, np.ndarray):
            made.storage.read_only = (
                "this array is from outside the function, and is baked as it is; write "
                "to a copy made by np.array, or give it as a read_write input"
            )
        return made
    if isinstance(x, FreeValue):
        if (dtype := _FREE_TYPES.get(x.sym.kind)) is None:
            raise Unsupported(f"{x} is not one number; index it, or give it a length")
        number = form("if", x, 1, 0) if dtype == BOOL else x
        return result(HostValue.of(number, held(dtype)), dtype)
    if isinstance(x, Protocols):
        return x.as_array()  # It is a selection.
    items = [asarray(item) for item in x]
    dtype = np.result_type(*(item.dtype for item in items))
    values = [value_as(item, dtype) for item in items]
    if all(isinstance(v, HostValue) and v.shape == values[0].shape for v in values):
        flat = [item for value in values for item in value.items()]
        shape = len(values), *values[0].shape
        return result(HostValue.of(flat, held(dtype), shape), dtype, True)
    return xp.stack(items)


def result(value: Array, dtype: DType, is_ordered: bool = False) -> Any:
    """Return a new array, or a scalar if it has no axes."""
    made = TracedArray.of(value, np.dtype(dtype), is_ordered)
    made.is_scalar = not value.rank
    return made


def value_as(x: Like, dtype: DType) -> Array:
    """Return the elements in a type. A Python integer must fit it, as in NumPy."""
    if is_known(x):
        return from_host(np.asarray(plain(x), dtype))
    if isinstance(x, FreeValue) and x.sym.kind == "int" and dtype.kind in "iu":
        limits = np.iinfo(held(dtype))
        for fits in (x >= limits.min, x <= limits.max) if dtype != INT64 else ():
            require(fits, "the integer ", x, f" is out of bounds for {dtype}")
        if dtype.itemsize == 4:
            return HostValue.of(x, dtype)
    array = asarray(x)
    return array.value() if array.dtype == dtype else converted(array.value(), dtype)


def provided(test: Any, meaning: str, x: Like) -> Any:
    """Return x, with a fault where a mask is false. `meaning` words it."""
    spare = asarray(test.astype(INT64) - 1).value()
    return xp.where(result(checked(spare, spare, meaning), INT64) == 0, x, False)[()]


def example(x: Any) -> Any:
    """Return something real of the same type and rank, for NumPy to inspect."""
    if not isinstance(x, FreeValue | TracedArray):
        return real_of(x)
    array = asarray(x)
    if is_weak(x):
        return _PYTHON_TYPES[array.dtype.kind](1)
    made = np.ones((1,) * array.ndim, array.dtype)
    return made[()] if array.is_scalar else made


def promoted(*operands: Like) -> DType:
    return np.result_type(*(example(x if is_weak(x) else asarray(x)) for x in operands))


def inexact(dtype: DType) -> DType:
    """Return the type in which NumPy takes a mean."""
    return dtype if dtype.kind in "fc" else DOUBLE


def widened(x: Any) -> Any:
    """Return an array of floats, of at least 32 bits."""
    return x.astype(np.promote_types(inexact(x.dtype), FLOAT), copy=False)


# Sizes.


def number_of(x: Like) -> Any:
    """Return one number as the host has it. One that comes of data is read back."""
    if isinstance(x, FreeValue):
        return x
    if is_known(x):
        return np.asarray(plain(x)).item()
    if not is_free(value := asarray(x).value()):
        if value.dtype.kind not in "iub" or not same(product(value.shape), 1):
            raise Unsupported(
                f"a size that depends on data must be one integer, but is {asarray(x)}"
            )
        value = read(builder(), value)
    [item] = value.items()
    return item


def is_on_host(x: Like) -> bool:
    return is_known(x) or is_free(asarray(x).value())


def size_of(x: Like) -> Size:
    number = number_of(x)
    if isinstance(number, FreeValue) and number.sym.kind == "float":
        raise Unsupported(f"{number} is not an integer; divide with //, or use int()")
    return number if isinstance(number, FreeValue) else operator.index(number)


def sizes_of(x: Like) -> Shape:
    """Take one integer, or several."""
    is_many = isinstance(x, list | tuple | range) or asarray(x).ndim
    return tuple(map(size_of, x if is_many else [x]))


def shape_of(x: Like) -> Shape:
    for size in (shape := sizes_of(x)):
        require(size >= 0, "a shape cannot be negative, but is ", shape)
    return shape


def axes_of(axis: Any, ndim: int) -> Axes:
    """Return axes counted from 0. None is all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def axis_of(axis: Any, ndim: int) -> int:
    return axes_of(operator.index(axis), ndim)[0]


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return an index that has this item at an axis."""
    return (*[slice(None)] * axis, item)


def choice(name: str, given: Any, *allowed: Any) -> None:
    if given not in allowed:
        words = " or ".join(map(repr, allowed))
        raise Unsupported(f"{name}={given!r} is not supported; it may be {words}")


def check_cast(old: DType, new: Any, casting: Any) -> None:
    if not np.can_cast(old, new, casting):
        raise TypeError(f"cannot cast {old} to {np.dtype(new)} by the rule {casting!r}")
