"""The methods and attributes of arrays that are not just a function of NumPy's."""

from typing import Any

from ..operands import check_cast, choice
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like


def _spread(items: tuple[Any, ...]) -> Any:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return items[0] if len(items) == 1 else items


@implements("ndarray.reshape", always=True)
def reshape(a: Any, *shape: Any, order: str = "C", copy: Any = None) -> Any:
    return xp.reshape(a, _spread(shape), order=order, copy=copy)


@implements("ndarray.transpose", "ndarray.T", always=True)
def transpose(a: Any, *axes: Any) -> Any:
    return xp.transpose(a, _spread(axes) if axes else None)


@implements("ndarray.astype", always=True)
def astype(
    a: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    check_cast(a.dtype, dtype, casting)
    made = xp.array(a, dtype, copy=copy or None, order=order)
    return made[()] if a.is_scalar else made


@implements("ndarray.copy")
def copy(a: Any, order: str = "C") -> Any:
    return astype(a, a.dtype, order)


@implements("ndarray.flatten")
def flatten(a: Any, order: str = "C") -> Any:
    return xp.ravel(a.copy(), order).copy()


@implements("ndarray.clip")
def clip(a: Any, min: Like = None, max: Like = None) -> Any:
    return xp.clip(a, min, max)


@implements("ndarray.fill", always=True)
def fill(a: Any, value: Like) -> None:
    a[...] = value


@implements("ndarray.sort", always=True)
def sort(a: Any, axis: int = -1, kind: Any = None, **named: Any) -> None:
    a[...] = xp.sort(a, axis, **named)


@implements("ndarray.partition", always=True)
def partition(a: Any, kth: Like, axis: int = -1) -> None:
    a[...] = xp.partition(a, kth, axis)


@implements("ndarray.to_device", always=True)
def to_device(a: Any, device: Any, /, *, stream: None = None) -> Any:
    choice("device", device, "cpu")
    return a


implements("ndarray.mT", always=True)(lambda a: xp.matrix_transpose(a))
implements("ndarray.real", always=True)(lambda a: xp.real(a))
implements("ndarray.imag", always=True)(lambda a: xp.imag(a))
implements("ndarray.device")(lambda a: "cpu")
implements("ndarray.itemsize")(lambda a: a.dtype.itemsize)
implements("ndarray.nbytes")(lambda a: a.size * a.dtype.itemsize)
implements("ndarray.conj", "ndarray.conjugate", always=True)(
    lambda a: xp.conj(a) if a.dtype.kind == "c" else a
)
