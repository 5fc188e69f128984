"""What a function sees in place of NumPy's modules, functions and types.

A call of one goes to `dispatch`. In all else it is as like the real thing as can be.
"""

import functools
import types
from typing import Any

import numpy as np

from .tracing import call

# The packages whose functions may be given traced arrays and free sizes.
_PACKAGES = "numpy", "scipy", "math"
_GRIDS = np.mgrid, np.ogrid, np.r_, np.c_
NUMBER_TYPES = bool, int, float, complex


class _Module(types.ModuleType):
    def __init__(self, real: types.ModuleType) -> None:
        super().__init__(real.__name__, real.__doc__)
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self._real, name))


class _Function:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __call__(self, *args: Any, **named: Any) -> Any:
        if isinstance(self._real, np.ufunc):
            return call(np.ufunc.__call__, self._real, *args, **named)
        return call(self._real, *args, **named)

    def __getitem__(self, index: Any) -> Any:
        return call(self._real, index)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._real, name)
        if isinstance(self._real, np.ufunc) and callable(member):
            return functools.partial(call, getattr(np.ufunc, name), self._real)
        return member

    def __repr__(self) -> str:
        return repr(self._real)


class _Type(type):
    """`np.float32` or `float`: it converts when called, and also names a dtype."""

    _real: type

    def __call__(cls, *args: Any, **named: Any) -> Any:
        return call(cls._real, *args, **named)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._real, name)

    def __getitem__(cls, item: Any) -> Any:
        return cls._real[item]  # type: ignore[index]

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, cls._real)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(real_of(other), cls._real)

    def __eq__(cls, other: object) -> bool:
        return bool(real_of(other) == cls._real)

    def __hash__(cls) -> int:
        return hash(cls._real)


def stand_in(item: Any) -> Any:
    """Return the stand-in for something of NumPy's, or else the thing itself."""
    if isinstance(item, types.ModuleType):
        is_wanted = item.__name__.partition(".")[0] in _PACKAGES
    elif item is type:
        is_wanted = True
    elif isinstance(item, type):
        is_wanted = item in NUMBER_TYPES or item in np.sctypeDict.values()
        is_wanted &= np.dtype(item).kind in "biufc" if is_wanted else False
        is_wanted |= item.__module__.startswith("numpy.random")
    else:
        owner = getattr(item, "__self__", None)
        home = type(owner) if isinstance(owner, np.random.RandomState) else item
        package = str(getattr(home, "__module__", "")).partition(".")[0]
        is_wanted = (
            isinstance(item, np.ufunc)
            or (callable(item) and package in _PACKAGES and hasattr(item, "__name__"))
            or any(item is grid for grid in _GRIDS)
        )
    return _made(item) if is_wanted and real_of(item) is item else item


@functools.cache
def _made(real: Any) -> Any:
    if isinstance(real, type):
        return _Type(real.__name__, (), {"_real": real, "dtype": np.dtype(real)})
    return (_Module if isinstance(real, types.ModuleType) else _Function)(real)


def real_of(item: Any) -> Any:
    return item._real if isinstance(item, _Module | _Function | _Type) else item


# NumPy, for the functions that are written in its own terms.
xp: Any = stand_in(np)
