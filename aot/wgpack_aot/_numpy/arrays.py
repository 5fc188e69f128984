"""What a function holds in place of an ndarray."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from .._array.values import Array, DType, Shape, Unsupported, product
from .._graph.symbols.free_values import FreeValue
from .elements import from_host
from .lenses import Lens
from .stand_ins import xp
from .storage import Storage
from .tracing import call

# Each is NumPy's function of the same name, with the array as its first argument.
METHODS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort"),
    *("cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod"),
    *("ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes"),
    *("take", "trace", "var", "choose", "put"),
)
# Here Python takes a bool as an integer, and NumPy does not.
_OF_INTEGERS = np.add, np.subtract, np.negative, np.invert


class Protocols(NDArrayOperatorsMixin):
    """Operators, methods and NumPy's functions, which all lead to `dispatch`."""

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **named: Any) -> Any:
        return call(getattr(np.ufunc, method), ufunc, *args, **named)

    def __array_function__(self, function: Any, _: Any, args: Any, named: Any) -> Any:
        return call(function, *args, **named)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return xp

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return functools.partial(getattr(xp, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        member = getattr(np.ndarray, name)
        if callable(member):
            return functools.partial(call, member, self)
        return call(member, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif hasattr(np.ndarray, name) and (name in vars(self) or name == "flat"):
            raise Unsupported(f"an array's {name} cannot be set; use reshape or astype")
        else:
            super().__setattr__(name, value)

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, self, index, value)


class TracedArray(Protocols):
    """A storage, seen through lenses. One with none may stand for a scalar."""

    def __init__(self, storage: Storage, lenses: tuple[Lens, ...] = ()) -> None:
        self.storage, self.lenses = storage, lenses
        self.is_scalar = False  # As a NumPy scalar, it cannot change.
        self.is_weak = False  # As a Python number, it takes the type beside it.
        is_part = any(lens.key in ("real", "imag") for lens in lenses)
        self.dtype = np.finfo(storage.dtype).dtype if is_part else storage.dtype
        known = self.known()
        self.shape: Shape = (self.value() if known is None else known).shape
        self.ndim = len(self.shape)

    @classmethod
    def of(cls, value: Array, dtype: DType, is_ordered: bool = False) -> Any:
        return cls(Storage(value, dtype, is_ordered or value.rank < 2))

    @classmethod
    def holding(cls, array: NDArray[Any]) -> TracedArray:
        return cls(Storage(array, array.dtype, array.flags.c_contiguous))

    def through(self, lens: Lens) -> Any:
        return TracedArray(self.storage, (*self.lenses, lens))

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def keeps_order(self) -> bool:
        """Whether NumPy is sure to make a result like it C-contiguous."""
        is_turned = any(lens.is_turned for lens in self.lenses)
        return self.ndim < 2 or (self.storage.is_ordered and not is_turned)

    @property
    def is_contiguous(self) -> bool:
        """Whether NumPy is sure to hold it C-contiguous."""
        return self.storage.is_ordered and all(lens.is_dense for lens in self.lenses)

    # Reading and writing.

    def known(self) -> NDArray[Any] | None:
        """Return a real view of the elements, if the build knows them."""
        array = self.storage.content
        for lens in self.lenses:
            if not isinstance(array, np.ndarray) or lens.on_host is None:
                return None
            array = lens.on_host(array)
        return array if isinstance(array, np.ndarray) else None

    def value(self) -> Array:
        """Return the elements as they are now."""
        known = self.known()
        return self._stages(self.lenses)[-1] if known is None else from_host(known)

    def _stages(self, lenses: tuple[Lens, ...]) -> list[Array]:
        whole = self.storage.content
        stages = [from_host(whole) if isinstance(whole, np.ndarray) else whole]
        for lens in lenses:
            stages.append(lens.of(stages[-1]))
        return stages

    def before_write(self) -> None:
        if self.is_scalar:
            raise Unsupported("a scalar cannot be written to")
        if not all(lens.write for lens in self.lenses):
            raise Unsupported("this view is read-only; write to a copy()")
        self.storage.before_write()

    def write(self, lens: Lens, new: Array) -> None:
        """Give new elements to what a lens sees of this array."""
        self.before_write()
        stages = zip(self._stages(self.lenses), (*self.lenses, lens), strict=True)
        for whole, step in reversed(list(stages)):
            assert step.write is not None
            new = step.write(whole, new)
        self.storage.content = new

    # Python's protocols.

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **named: Any) -> Any:
        if self.is_scalar and named.get("out", [None])[0] is self:  # As in `s += 1`.
            del named["out"]
        if ufunc in _OF_INTEGERS and all(map(is_weak, args)):
            args = tuple(
                x * 1 if isinstance(x, TracedArray) and x.dtype == bool else x
                for x in args
            )
        made = super().__array_ufunc__(ufunc, method, *args, **named)
        if isinstance(made, TracedArray) and all(map(is_weak, args)):
            made.is_weak = True
        return made

    def __pow__(self, power: Any) -> Any:
        """NumPy squares for `** 2`, which gives bools another type."""
        is_square = type(power) is int and power == 2 and not self.is_scalar
        return (
            xp.square(self)
            if is_square and self.dtype == bool
            else super().__pow__(power)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        known = self._needed(
            "give an array to code that is not baked",
            "use what docs/numpy.md lists, or pass the other array through np.asarray "
            "first, as in np.asarray(table)[indices]",
        ).view()
        known.flags.writeable = False  # Such a write would pass unseen.
        return np.array(known, dtype, copy=copy)

    def __bool__(self) -> bool:
        advice = "choose with np.where, or end a wgpack.loop with until"
        return bool(self._needed("branch on an array's value", advice))

    def __index__(self) -> int:
        advice = "index or slice arrays with it, or repeat with wgpack.loop and until"
        return operator.index(self._needed("count with an array's value", advice))

    def __complex__(self) -> complex:
        return complex(self._as_number())

    def __float__(self) -> float:
        return float(self._as_number())

    def __int__(self) -> int:
        return int(self._as_number())

    def _as_number(self) -> Any:
        advice = "keep it as an array, or return it"
        return self._needed("make a Python number of an array", advice)

    def _needed(self, use: str, advice: str) -> NDArray[Any]:
        if (known := self.known()) is None:
            raise Unsupported(
                f"cannot {use}, since its elements exist only when the kernel runs; "
                + advice
            )
        return known

    def __len__(self) -> int:
        return operator.index(call(len, self))

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        raise Unsupported("an array cannot be pickled while it is baked")

    def __format__(self, spec: str) -> str:
        known = self.known()
        return repr(self) if known is None else format(known, spec)

    def __repr__(self) -> str:
        known = self.known()
        return f"<traced {self.dtype} {self.shape}>" if known is None else repr(known)


def is_weak(x: Any) -> bool:
    """Say whether it is a Python number, or stands for one."""
    if isinstance(x, TracedArray):
        return x.is_weak
    return type(x) in (bool, int, float, complex, FreeValue)
