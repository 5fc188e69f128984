"""Tensors: a type and a shape over device memory."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import Error
from .._gpu.memory import Lease
from .._replay.engine import Engine
from .._spec.shapes import MAX_TENSOR_RANK, overflows_though_empty
from .host_data import as_array, bytes_of, convert
from .scalar import Scalar

# A type's name and a shape: all that selection needs of a tensor.
Signature = tuple[str, tuple[int, ...]]
_LIKE_DATA = numbers.Number, np.generic, np.ndarray, list, tuple, Scalar


def dimensions(shape: Any, *, lowest: int = 0) -> tuple[int, ...]:
    try:
        items = shape if hasattr(shape, "__iter__") else (shape,)
        dims = tuple(operator.index(item) for item in items)
    except TypeError:
        dims = None
    if dims is None or len(dims) > MAX_TENSOR_RANK or any(dim < lowest for dim in dims):
        raise Error(
            f"a shape is up to {MAX_TENSOR_RANK} whole numbers, but got {shape!r}"
        )
    if overflows_though_empty(dims):
        raise Error(f"the shape {list(dims)} is too large, even for an empty tensor")
    return dims


class Tensor:
    """A contiguous, row-major array on the device. A `Runtime` makes these."""

    __module__ = "wgpack"
    __slots__ = ("__weakref__", "_dtype", "_engine", "_lease", "_signature")

    def __init__(
        self, engine: Engine, lease: Lease, signature: Signature, dtype: np.dtype[Any]
    ) -> None:
        self._engine, self._lease = engine, lease
        self._signature, self._dtype = signature, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._signature[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def offset(self) -> int:
        """Where the data starts in `buffer()`, in bytes."""
        return self._lease.block.offset

    def numpy(self) -> NDArray[Any]:
        """Wait for earlier work, and return a copy of the data."""
        self._engine.enter_outside_capture("read a tensor")
        array = np.empty(self.shape, self._dtype)
        self._engine.read(self._lease, bytes_of(array))
        return array

    def item(self) -> Any:
        """Return the only element as a Python number."""
        if self.size != 1:
            raise Error(
                f"item() needs one element, but the shape is {list(self.shape)}"
            )
        return self.numpy().item()

    def write(self, data: ArrayLike) -> None:
        """Replace the data, after all earlier work. The shape must be the same."""
        self._engine.enter_outside_capture("write to a tensor")
        array, _ = as_array(data, self._dtype)
        if array.shape != self.shape and not array.size == self.size == 1:
            raise Error(
                f"write needs the shape {list(self.shape)}, but got {list(array.shape)}"
            )
        self._engine.write(self._lease, bytes_of(convert(array, self._dtype)))

    def reshape(self, *shape: Any) -> Tensor:
        """Return the same memory under another shape, of which one size may be -1."""
        wanted = dims = dimensions(shape[0] if len(shape) == 1 else shape, lowest=-1)
        if dims.count(-1) == 1 and 0 not in dims:
            rest = self.size // -math.prod(dims)
            dims = tuple(rest if dim == -1 else dim for dim in dims)
        if -1 in dims or math.prod(dims) != self.size:
            raise Error(f"cannot reshape {list(self.shape)} to {list(wanted)}")
        return Tensor(
            self._engine, self._lease, (self._signature[0], dims), self._dtype
        )

    def copy(self, *, out: Tensor | None = None) -> Tensor:
        """Copy the data on the device, into a new tensor or `out`."""
        if out is not None and getattr(out, "_signature", None) != self._signature:
            raise Error(f"copy: out must be like {self!r}, but got {out!r}")
        if out is not None:
            self._engine.copy(self._lease, out._lease, self.nbytes)
            return out
        lease = self._engine.copy(self._lease, None, self.nbytes)
        return Tensor(self._engine, lease, self._signature, self._dtype)

    def buffer(self) -> Any:
        """Submit earlier work and hand out the `GPUBuffer`, which is never reused.

        The data is `nbytes` long from `offset`; the buffer may be longer.
        """
        self._engine.enter_outside_capture("hand out a buffer")
        return self._engine.hand_out(self._lease, self.nbytes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __eq__(self, other: object) -> bool:
        # A silent False would pass for a mask of zeros.
        if isinstance(other, _LIKE_DATA):
            raise Error(
                "== and != do not compare a tensor's elements: use ops.equal(a, b), "
                "or read it with numpy()"
            )
        return True if self is other else NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise Error("a tensor has no truth value: read it with item() or numpy()")

    def __reduce__(self) -> Any:
        raise Error(
            "a tensor cannot be pickled or copied this way: use numpy() or copy()"
        )

    def __repr__(self) -> str:
        return f"<wgpack.Tensor {self._signature[0]} {list(self.shape)}>"
