"""Element types, between NumPy's dtypes and our names."""

import functools
import math
from typing import Any

import numpy as np

from .._errors import Error
from .._spec.layout import CORE_TYPES, ITEMSIZE, SPELLED_OUT, padded_shape, struct_type
from .._spec.records import Field, Layout

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(f"<{name[0]}{size}") for name, size in ITEMSIZE.items()
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def struct_dtype(layout: Layout) -> np.dtype[Any]:
    fields = layout["fields"]
    types = [
        struct_dtype(f["members"]) if "members" in f else DTYPES[f["type"]]
        for f in fields
    ]
    spec: Any = {
        "names": [f["name"] for f in fields],
        "formats": list(zip(types, map(padded_shape, fields), strict=True)),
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
        if not member.base.names and _NAMES.get(member.base) not in CORE_TYPES:
            raise Error(
                f"the struct field {name} is {member.base}, but must be "
                "float32, float16, int32 or uint32"
            )
        type, length = type_name(member.base), math.prod(member.shape)
        fields.append({"name": name, "type": type, "length": length, "offset": offset})
    if not fields or dtype.itemsize % 2:
        raise Error(f"tensors cannot hold {dtype}: use {', '.join(DTYPES)} or a struct")
    return struct_type({"size": dtype.itemsize, "fields": fields})


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Resolve a type argument. To NumPy "f16" is 16 bytes, so no string reaches it."""
    if isinstance(dtype, str) and (name := SPELLED_OUT.get(dtype, dtype)) in DTYPES:
        return DTYPES[name]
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
