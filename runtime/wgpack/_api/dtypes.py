"""Element types, between NumPy's dtypes and our names."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._spec.layout import INT_RANGE, struct_type
from .._spec.records import Field, Layout

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype("<f4"),
    "f16": np.dtype("<f2"),
    "i32": np.dtype("<i4"),
    "u32": np.dtype("<u4"),
    "u8": np.dtype("u1"),
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_BY_KIND = {"f": "f32", "i": "i32", "u": "u32", "b": "u32"}


def struct_dtype(layout: Layout) -> np.dtype[Any]:
    fields = layout["fields"]
    shapes = [() if f["length"] == 1 else (f["length"],) for f in fields]
    spec: Any = {
        "names": [f["name"] for f in fields],
        "formats": [
            (DTYPES[f["type"]], s) for f, s in zip(fields, shapes, strict=True)
        ],
        "offsets": [f["offset"] for f in fields],
        "itemsize": layout["size"],
    }
    dtype: np.dtype[Any] = np.dtype(spec)
    return dtype


@functools.lru_cache(maxsize=256)
def type_name(dtype: np.dtype[Any]) -> str:
    """Return the name by which selection knows a tensor's dtype."""
    if dtype in _NAMES:
        return _NAMES[dtype]
    fields: list[Field] = []
    for name, (member, offset, *_) in (dtype.fields or {}).items():
        if member.base not in _NAMES:
            raise Error(
                f"the struct field {name} is {member.base}, but must be "
                "float32, float16, int32 or uint32"
            )
        type, length = _NAMES[member.base], math.prod(member.shape)
        fields.append({"name": name, "type": type, "length": length, "offset": offset})
    if not fields or dtype.itemsize % 2:
        raise Error(f"tensors cannot hold {dtype}: use {', '.join(DTYPES)} or a struct")
    return struct_type({"size": dtype.itemsize, "fields": fields})


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Resolve a type argument. To NumPy "f16" is 16 bytes, so no string reaches it."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    is_scalar_type = isinstance(dtype, type) and issubclass(dtype, np.generic)
    if not is_scalar_type and not isinstance(dtype, np.dtype):
        raise Error(
            f"a type is a NumPy dtype or one of {', '.join(DTYPES)}, but got {dtype!r}"
        )
    try:
        result: np.dtype[Any] = np.dtype(dtype).newbyteorder("<")
    except TypeError as error:
        raise Error(f"{dtype!r} is not a type that tensors can hold") from error
    type_name(result)
    return result


def as_array(
    data: Any, dtype: np.dtype[Any] | None
) -> tuple[NDArray[Any], np.dtype[Any]]:
    """Return `data` as an array, with `dtype` or else the nearest that we have."""
    if isinstance(data, bytes):
        data = np.frombuffer(data, np.uint8)
    fields = getattr(getattr(data, "dtype", None), "names", None)
    if fields and dtype is not None and fields != dtype.names:
        # NumPy would match the fields by position.
        raise Error(
            f"cannot convert structs of {', '.join(fields)} to {type_name(dtype)}"
        )
    try:
        array = np.asarray(data, dtype if dtype is not None and dtype.names else None)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"cannot make an array of {type(data).__name__}: {error}") from None
    if array.dtype.names is None and array.dtype.kind not in _BY_KIND:
        raise Error(f"tensors hold real numbers or structs, but got {array.dtype}")
    if dtype is None:
        own = array.dtype.newbyteorder("<")
        exact = own in _NAMES or own.names is not None
        dtype = as_dtype(own) if exact else DTYPES[_BY_KIND[own.kind]]
    elif array.dtype.names and not dtype.names:
        raise Error(f"cannot convert structs to {type_name(dtype)}")
    return array, dtype


def convert(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a contiguous array of `dtype`, refusing integers that do not fit."""
    name = type_name(dtype)
    if name in INT_RANGE and array.size and not np.can_cast(array.dtype, dtype):
        _check_fits(array, name)
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype, order="C")


def _check_fits(array: NDArray[Any], name: str) -> None:
    low, high = INT_RANGE[name]
    suspects = [array.min().item(), array.max().item()]
    if array.dtype.kind == "f":
        suspects += array[array != np.trunc(array)][:1].tolist()
    for value in suspects:
        if not low <= value <= high or value != int(value):
            raise Error(f"the value {value} does not fit {name} ({low} to {high})")
