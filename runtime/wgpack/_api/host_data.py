"""Turning the host's data into a tensor's bytes, with no value changed in silence."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._spec.layout import CORE_TYPES, INT_RANGE
from .dtypes import DTYPES, as_dtype, type_name
from .scalar import Scalar

_BY_KIND = {"f": "f32", "i": "i32", "u": "u32", "b": "u32"}
# With no type given, other narrow integers are widened.
_KEPT = [DTYPES[name] for name in CORE_TYPES]


def as_array(
    data: Any, dtype: np.dtype[Any] | None
) -> tuple[NDArray[Any], np.dtype[Any]]:
    """Return `data` as an array, and `dtype` or else the nearest that we have."""
    if isinstance(data, bytes):
        data = np.frombuffer(data, np.uint8)
    elif isinstance(data, Scalar):
        raise Error("a Scalar is only for a kernel's arguments: give its value instead")
    elif not hasattr(data, "__array__"):
        data = _from_dlpack(data)
    fields = _field_names(data)
    if fields and dtype is not None and fields != dtype.names:
        raise Error(
            f"cannot convert structs of {', '.join(fields)} to {type_name(dtype)}"
        )
    wide = None
    if dtype is not None and dtype.names and not fields:
        _require_records(data, dtype.names)
        wide = _widest(dtype)
    try:
        array = np.asarray(data, wide)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"cannot make an array of {type(data).__name__}: {error}") from None
    if array.dtype.kind == "c":
        if dtype is not None and dtype.kind != "c":
            raise Error(f"cannot convert complex numbers to {type_name(dtype)}")
        return array, DTYPES["c64"]
    if not array.dtype.names:
        array = _real_numbers(array)
    if dtype is None:
        own = array.dtype.newbyteorder("<")
        exact = own in _KEPT or own.names is not None
        dtype = as_dtype(own) if exact else DTYPES[_BY_KIND[own.kind]]
    elif array.dtype.names and not dtype.names:
        raise Error(f"cannot convert structs to {type_name(dtype)}")
    return array, dtype


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Every value that fits a field is exact in this, and `convert` checks them."""
    if not dtype.names:
        return np.dtype("f8")
    return np.dtype([(n, _widest(dtype[n].base), dtype[n].shape) for n in dtype.names])


def as_output(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an array over the memory of `out`, which is to take a tensor's data."""
    array = out if isinstance(out, np.ndarray) else _from_dlpack(out)
    if not isinstance(array, np.ndarray):
        raise Error(f"out must be an array on the host, but got {type(out).__name__}")
    if (array.shape, array.dtype) != (shape, dtype):
        raise Error(
            f"out must be {dtype} {list(shape)}, but got {array.dtype} "
            f"{list(array.shape)}"
        )
    if not array.flags.writeable:
        raise Error("out is read-only")
    return array


def _from_dlpack(data: Any) -> Any:
    """Return an array over what offers DLPack, and anything else as it is."""
    if not hasattr(data, "__dlpack__"):
        return data
    try:
        return np.from_dlpack(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(
            f"cannot take {type(data).__name__} by DLPack, which needs an array on the "
            f"host of a type that NumPy has: {error}"
        ) from None


def pattern_of(value: Any, dtype: np.dtype[Any] | None) -> tuple[bytes, np.dtype[Any]]:
    """Return one element repeated to fill whole words, and its type."""
    array, dtype = as_array(value, dtype)
    if array.size != 1:
        raise Error(f"a fill is one value, but got the shape {list(array.shape)}")
    return convert(array, dtype).tobytes() * (4 // math.gcd(dtype.itemsize, 4)), dtype


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def convert(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a contiguous array of `dtype`, refusing integers that do not fit."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    if not dtype.names:
        return _convert_numbers(array, dtype, "")
    result = np.zeros(array.shape, dtype)
    for name in dtype.names:
        have, wanted = (math.prod(d[name].shape) for d in (array.dtype, dtype))
        if have != wanted:
            raise Error(f"the field {name} needs {wanted} numbers, but has {have}")
        where = f" in the field {name}"
        inner, given = dtype[name].base, array[name]
        if given.dtype.names != inner.names:
            raise Error(f"cannot convert {given.dtype}{where} to {type_name(inner)}")
        if inner.names:
            values = convert(given, inner)
        else:
            values = _convert_numbers(_real_numbers(given), inner, where)
        result[name] = values.reshape(result[name].shape)
    return result


def _require_records(data: Any, names: tuple[str, ...]) -> None:
    """Refuse what NumPy would spread over every field, or match by position."""
    if isinstance(data, list):
        for item in data:
            _require_records(item, names)
    elif not isinstance(data, tuple) and _field_names(data) != names:
        raise Error(
            f"a struct of {', '.join(names)} is made from a tuple, or from a "
            f"structured array with those fields, but got {type(data).__name__}"
        )
    elif isinstance(data, tuple):
        own = getattr(data, "_fields", names)
        if own != names and set(own) == set(names):
            raise Error(
                f"a struct of {', '.join(names)} is made from a tuple in that order, "
                f"but {type(data).__name__} has {', '.join(own)}"
            )
        _require_numbers(data)


def _require_numbers(value: Any) -> None:
    """Refuse what NumPy would turn into NaN, parse, or cut to its real part."""
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) not in (int, float):
                _require_numbers(item)
    elif value is None or isinstance(value, str | bytes) or np.iscomplexobj(value):
        raise Error(f"a struct's fields hold real numbers, but got {value!r}")


def _field_names(data: Any) -> tuple[str, ...] | None:
    return getattr(getattr(data, "dtype", None), "names", None)


def _real_numbers(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in _BY_KIND:
        return array
    # Other packages add types to NumPy, such as bfloat16, and say what holds them.
    for holder in (np.int32, np.float32):
        if np.can_cast(array.dtype, holder):
            return array.astype(holder)
    if array.dtype.kind == "c":
        raise Error(f"a struct's fields hold real numbers, but got {array.dtype}")
    raise Error(f"tensors hold numbers or structs, but got {array.dtype}")


def _convert_numbers(
    array: NDArray[Any], dtype: np.dtype[Any], where: str
) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        made = np.asarray(array, dtype, order="C")
    is_safe = dtype.kind not in "iu" or np.can_cast(array.dtype, dtype)
    if is_safe or not np.count_nonzero(changed := made != array):
        return made
    low, high = INT_RANGE[name := type_name(dtype.newbyteorder("<"))]
    for value in (array.min().item(), array.max().item()):
        if not low <= value <= high:
            raise Error(
                f"the value {value}{where} does not fit {name} ({low} to {high})"
            )
    raise Error(
        f"the value {array[changed][0]!s}{where} is not a whole number, which {name} "
        "needs: round it first, as with np.rint"
    )
