"""NumPy's types, as the array layer holds them.

64 bits are held in 32, a uint64 as an int64 that is not negative, and a complex array
as two real ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._array import elementwise
from .._array.layout import stretched
from .._array.spans import I32, span_of
from .._array.values import (
    BOOL,
    FLOAT,
    HALF,
    INT64,
    Array,
    DType,
    HostValue,
    Unsupported,
    form,
)
from .tracing import builder

COMPLEX, DOUBLE, UINT64 = np.dtype("c8"), np.dtype("f8"), np.dtype("u8")
# Along an axis where a larger constant does not vary, it is baked just once.
_MOST_BAKED_WHOLE = 256


class Complex(Array):
    def __init__(self, real: Array, imag: Array) -> None:
        super().__init__(COMPLEX, real.shape)
        self.real, self.imag = real, imag


def each(function: Callable[..., Array], *values: Array) -> Array:
    """Apply a function of real arrays, to each part if they are complex."""
    if parts := [(z.real, z.imag) for z in values if isinstance(z, Complex)]:
        return Complex(*(function(*part) for part in zip(*parts, strict=True)))
    return function(*values)


def held(dtype: DType) -> DType:
    if dtype.kind not in "biufc":
        raise Unsupported(f"the GPU holds only numbers, and this array is of {dtype}")
    if dtype.kind in "fc":
        return COMPLEX if dtype.kind == "c" else HALF if dtype.itemsize == 2 else FLOAT
    return INT64 if dtype.itemsize == 8 else dtype.newbyteorder("=")


def from_host(array: NDArray[Any]) -> Array:
    """Return an array's elements as they are now."""
    dtype, shape = held(array.dtype), array.shape
    if dtype == COMPLEX:
        return Complex(from_host(array.real), from_host(array.imag))
    for axis in range(array.ndim if array.size > _MOST_BAKED_WHOLE else 0):
        first = array[(slice(None),) * axis + (slice(1),)]
        array = first if (array == first).all() else array
    if dtype == INT64 and array.size:
        for end in int(array.min()), int(array.max()):
            if not I32[0] <= end <= I32[1]:
                raise Unsupported(
                    f"{end} does not fit the 32 bits in which the GPU holds an "
                    f"{array.dtype}; use uint32, which wraps around, or floats"
                )
    if dtype == FLOAT != array.dtype and array.size == 1 and np.isfinite(array).all():
        # A guard such as 1e-300 is there not to be 0, and 1e300 not to be infinite.
        limits = np.finfo(FLOAT)
        array = (
            array
            if array == 0
            else np.copysign(np.clip(abs(array), limits.tiny, limits.max), array)
        )
    with np.errstate(over="ignore"):
        made = HostValue(np.array(array, dtype))
    return made if made.shape == shape else stretched(builder(), made, shape)


def converted(value: Array, dtype: DType) -> Array:
    """As `astype`."""
    g, wanted = builder(), held(dtype)
    if isinstance(value, Complex):
        if wanted == BOOL:
            parts = (converted(part, BOOL) for part in (value.real, value.imag))
            return g.map(g.ops.logical_or, *parts)
        return value if wanted == COMPLEX else converted(value.real, dtype)
    if wanted == COMPLEX:
        zeros = stretched(g, HostValue.of(0.0, FLOAT), value.shape)
        return Complex(converted(value, FLOAT), zeros)
    if value.dtype != wanted and is_free(value) and wanted in (BOOL, INT64, FLOAT):
        items = [_free_as(item, value.dtype, wanted) for item in value.items()]
        value = HostValue.of(items, wanted, value.shape)
    elif wanted.kind in "iu":
        value = snapped(value)
    made = elementwise.astype(g, value, wanted)
    return checked(made, made, "unsigned") if dtype == UINT64 else made


def is_free(value: Array) -> bool:
    """Say whether the host works the elements out for each call."""
    return isinstance(value, HostValue) and value.is_free


def _free_as(item: Any, old: DType, new: DType) -> Any:
    if new == BOOL:
        return form("if", item != 0, 1, 0)
    if new == INT64 and old.kind == "f":
        return form("if", item < 0, form("ceil", item), form("floor", item))
    return item * 1.0 if new == FLOAT else item


def checked(value: Array, natural: Array, meaning: str) -> Array:
    """Return integers, with a fault where `natural` is negative. `meaning` words it."""
    if (span := span_of(natural))[0] >= 0:
        return value
    g = builder()
    made = g.map(
        lambda p, q: g.ops["steps/check_natural"](p, q, meaning=meaning), value, natural
    )
    made.span = (0, max(span[1], 0)) if value is natural else value.span
    return made


def snapped(value: Array) -> Array:
    """Return a quotient that is whole wherever it should be, or any other value.

    A GPU may divide by way of a reciprocal, so that the floor of 49 / 49 would be 0.
    """
    if (origin := value.made_by("divide")) is None:
        return value
    g = builder()

    def formula(quotient: Any, p: Any, q: Any) -> Any:
        whole = g.ops.round(quotient)
        return g.ops.where(g.ops.equal(whole * q, p), whole, quotient)

    return g.map(formula, value, *origin.inputs)


def limit(dtype: DType, is_high: bool) -> Any:
    """Return the highest or the lowest value that the GPU holds for a type."""
    if dtype.kind in "iu":
        limits = np.iinfo("i4" if dtype.itemsize == 8 else dtype)
        return limits.max if is_high else limits.min * (dtype.kind == "i")
    return is_high if dtype == BOOL else np.inf if is_high else -np.inf
