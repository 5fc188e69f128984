"""Memory layout: the element types, and writing values at a layout's offsets."""

import math
import struct
from typing import Any

from .._errors import Error
from .records import Field, KernelRecord, Layout

# Each element type, and its code for `struct`. A name is a kind and a number of bits.
CODES = {
    **{"f32": "f", "f16": "e", "i32": "i", "u32": "I"},
    # A number that stands for a c64 is its real part.
    **{"u8": "B", "i8": "b", "u16": "H", "i16": "h", "c64": "f4x"},
}
ITEMSIZE = {type: struct.calcsize(code) for type, code in CODES.items()}
# The types that are packed in words, and the type of those words.
NARROW = {"u8": "u32", "i8": "i32", "u16": "u32", "i16": "i32"}
# The types that need no capability. An axis or a struct may be named as another one.
CORE_TYPES = ("f32", "f16", "i32", "u32", "u8")
# NumPy's names that count bits, as ours do: "uint8" is "u8".
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
SPELLED_OUT = {_KINDS[type[0]] + type[1:]: type for type in CODES}
INT_RANGE = {
    **{f"i{bits}": (-(1 << bits - 1), (1 << bits - 1) - 1) for bits in (8, 16, 32)},
    **{f"u{bits}": (0, (1 << bits) - 1) for bits in (8, 16, 32)},
}


def element_types(kernel: KernelRecord) -> set[str]:
    """Return the types whose names no axis or struct of a kernel has taken."""
    owners: list[Any] = [kernel, *kernel["programs"]]
    axes = {axis["name"] for owner in owners for axis in owner["axes"]}
    return ITEMSIZE.keys() - axes - kernel["structs"].keys()


def field_size(field: Field) -> int:
    members = field.get("members")
    return field["length"] * (members["size"] if members else ITEMSIZE[field["type"]])


def padded_shape(field: Field) -> tuple[int, ...]:
    """Return a field's shape in memory, where a row of three may be padded to four."""
    shape, length = field.get("shape"), field["length"]
    if not shape:
        return () if length == 1 else (length,)
    return *shape[:-1], length // math.prod(shape[:-1])


def struct_type(layout: Layout) -> str:
    """Name a struct by its layout, so that equal structs match across bundles."""
    fields = ", ".join(
        f"{f['name']}: {struct_type(f['members']) if 'members' in f else f['type']}"
        f"x{f['length']} at {f['offset']}"
        for f in layout["fields"]
    )
    return f"struct({fields}; {layout['size']} bytes)"


def pack_number(name: str, type: str, value: Any) -> bytes:
    if type in INT_RANGE:
        low, high = INT_RANGE[type]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or not low <= value <= high:
            raise Error(
                f"{name} must be an integer from {low} to {high} ({type}), "
                f"but got {value!r}"
            )
    elif not isinstance(value, int | float):
        raise Error(f"{name} must be a number ({type}), but got {value!r}")
    try:
        return struct.pack("<" + CODES[type], value)
    except (OverflowError, struct.error):
        # Too large a float rounds to infinity, as it does in NumPy and on the GPU.
        return struct.pack("<" + CODES[type], math.inf if value > 0 else -math.inf)


def pack_values(name: str, type: str, length: int, value: Any) -> bytes:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) != length:
        wanted = "one number" if length == 1 else f"{length} numbers"
        raise Error(f"{name} must be {wanted}, but got {value!r}")
    return b"".join(pack_number(name, type, item) for item in values)


def pack_field(name: str, field: Field, value: Any) -> bytes:
    """Pack nested tuples, in which a struct may be a dict. A lone 0 is all zeros."""
    type, shape = field["type"], field.get("shape")
    if shape is None:
        return pack_values(name, type, field["length"], value)
    if isinstance(value, int) and value == 0:
        return bytes(field_size(field))
    if members := field.get("members"):
        items = _items(name, shape, value)
        return b"".join(_pack_struct(label, members, item) for label, item in items)
    width, pitch = shape[-1], padded_shape(field)[-1]
    count = field["length"] // pitch
    if isinstance(value, tuple) and not any(isinstance(v, tuple) for v in value):
        step = pitch if len(value) == field["length"] else width
        if len(value) != count * step:
            wanted = " x ".join(map(str, shape))
            raise Error(f"{name} must be {wanted} numbers, but got {len(value)}")
        rows = [(name, value[i * step : (i + 1) * step]) for i in range(count)]
    else:
        rows = _items(name, shape[:-1], value)
    data = []
    for label, row in rows:
        padded = isinstance(row, tuple) and len(row) == pitch
        numbers = pack_values(label, type, pitch if padded else width, row)
        data.append(numbers.ljust(pitch * ITEMSIZE[type], b"\0"))
    return b"".join(data)


def _items(name: str, shape: list[int], value: Any) -> list[tuple[str, Any]]:
    """Return each item of nested tuples, with a name for it such as "m[1][0]"."""
    items = [(name, value)]
    for length in shape:
        for label, item in items:
            if not isinstance(item, tuple) or len(item) != length:
                got = len(item) if isinstance(item, tuple) else repr(item)
                raise Error(f"{label} must have {length} items, but got {got}")
        items = [(f"{n}[{i}]", v) for n, item in items for i, v in enumerate(item)]
    return items


def _pack_struct(name: str, layout: Layout, value: Any) -> bytes:
    names = [field["name"] for field in layout["fields"]]
    if isinstance(value, tuple) and len(value) == len(names):
        value = dict(zip(names, value, strict=True))
    if not isinstance(value, dict) or value.keys() != set(names):
        raise Error(
            f"{name} must be a dict or a tuple of {', '.join(names)}, but got {value!r}"
        )
    block = bytearray(layout["size"])
    for field in layout["fields"]:
        member, offset = field["name"], field["offset"]
        data = pack_field(f"{name}.{member}", field, value[member])
        block[offset : offset + len(data)] = data
    return bytes(block)


def frozen(value: Any) -> Any:
    """Return a record's default as a call's value, which has tuples for lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
