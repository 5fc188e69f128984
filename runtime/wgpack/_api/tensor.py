"""Tensors: a type and a shape over device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import Error
from .._gpu.memory import Lease, PartLease
from .._replay.engine import Engine
from .._spec.shapes import MAX_TENSOR_RANK, overflows_though_empty
from .dtypes import as_dtype, type_name
from .host_data import as_array, as_output, bytes_of, convert, pattern_of
from .on_device import OnDevice, Signature
from .operators import Operators
from .readback import Readback
from .scalar import Scalar

TypeLike = str | np.dtype[Any] | type[np.generic]


def dimensions(shape: Any, *, lowest: int = 0) -> tuple[int, ...]:
    try:
        items = shape if hasattr(shape, "__iter__") else (shape,)
        dims = tuple(map(operator.index, items))
    except TypeError:
        dims = None
    if dims is None or len(dims) > MAX_TENSOR_RANK or min(dims, default=0) < lowest:
        raise Error(
            f"a shape is up to {MAX_TENSOR_RANK} whole numbers, but got {shape!r}"
        )
    if overflows_though_empty(dims):
        raise Error(f"the shape {list(dims)} is too large, even for an empty tensor")
    return dims


class _OutOfRange(Error, IndexError):
    """Also Python's own error, which ends a `for` loop."""


class _WrongType(Error, TypeError):
    """Also Python's own error, where an index or an operator does not apply."""


def _length(shape: tuple[int, ...]) -> int:
    if not shape:
        raise _WrongType("a 0-d tensor has no length, and cannot be indexed")
    return shape[0]


def _locate(shape: tuple[int, ...], index: Any) -> tuple[int, tuple[int, ...]]:
    """Return the first element of the view that an index gives, and its shape."""
    if index is Ellipsis:
        return 0, shape
    rows, row = _length(shape), math.prod(shape[1:])
    try:
        is_mask = isinstance(index, bool | np.bool_)
        taken = range(rows)[None if is_mask else index]  # type: ignore[index]
    except IndexError:
        raise _OutOfRange(
            f"index {operator.index(index)} is out of range for the shape {list(shape)}"
        ) from None
    except (TypeError, ValueError):
        taken = None
    if isinstance(taken, int):
        return taken * row, shape[1:]
    if taken is None or taken.step != 1:
        raise _WrongType(
            "a tensor takes one integer, or one slice with no step, but got "
            f"{index!r}: use ops.slice or ops.gather"
        )
    return taken.start * row, (len(taken), *shape[1:])


class Tensor(OnDevice, Operators):
    """A contiguous, row-major array on the device. A `Runtime` makes these."""

    __module__ = "wgpack"
    __slots__ = ()
    _noun = "tensor"
    _operands = int, float, np.number, np.bool_, np.ndarray, Scalar
    _refusal = _WrongType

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

    def numpy(self, *, out: Any = None) -> NDArray[Any]:
        """Wait for earlier work, and copy the data to a new array or to `out`."""
        return read_together([self], out)[0]

    def numpy_async(self, *, out: Any = None) -> Readback:
        """Start what `numpy` does, without waiting. Later work does not affect it."""
        return Readback(self._engine, *self._plan_read(out))

    def _plan_read(
        self, out: Any
    ) -> tuple[Lease, memoryview, Callable[[], NDArray[Any]]]:
        """Return what to read, where to, and a function that then gives the array."""
        self._engine.enter_outside_capture("read a tensor")
        shape, dtype, lease = self.shape, self._dtype, self._lease
        array = np.empty(shape, dtype) if out is None else as_output(out, shape, dtype)
        lead = lease.start % 4 if isinstance(lease, PartLease) else 0
        if not lead and array.flags.c_contiguous:
            return lease, bytes_of(np.asarray(array)), lambda: array
        # WebGPU reads from the start of a word.
        raw = np.empty(lead + array.nbytes, np.uint8)

        def finish() -> NDArray[Any]:
            array[...] = raw[lead:].view(dtype).reshape(shape)
            return array

        return PartLease(lease, array.nbytes, -lead, len(raw)), raw.data, finish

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
        self._engine.host.write(self._lease, bytes_of(convert(array, self._dtype)))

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
            self._engine.calls.copy(self._lease, out._lease, self.nbytes)
            return out
        lease = self._engine.calls.copy(self._lease, None, self.nbytes)
        return Tensor(self._engine, lease, self._signature, self._dtype)

    def buffer(self) -> Any:
        """Submit earlier work and hand out the `GPUBuffer`, which is never reused.

        The data is `nbytes` long from `offset`; the buffer may be longer.
        """
        self._engine.enter_outside_capture("hand out a buffer")
        return self._engine.host.hand_out(self._lease, self.nbytes)

    def __len__(self) -> int:
        return _length(self.shape)

    def __getitem__(self, index: Any) -> Tensor:
        """Return a view of one row, or of a slice of rows. It shares their memory."""
        first, shape = _locate(self.shape, index)
        lease, itemsize = self._lease, self._dtype.itemsize
        if (size := math.prod(shape)) != self.size:
            lease = PartLease(lease, self.nbytes, first * itemsize, size * itemsize)
        return Tensor(self._engine, lease, (self._signature[0], shape), self._dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Write a tensor or an array of the view's shape, or one value all over it."""
        view, engine = self[index], self._engine
        if isinstance(value, Tensor):
            if value._signature != view._signature:
                raise Error(f"cannot assign {value!r} to {view!r}")
            # `t[i] += 1` ends by assigning the view to itself.
            if value._lease.block != view._lease.block:
                value.copy(out=view)
            return
        if isinstance(value, OnDevice):
            # As an array-like it would pass through the host without a word.
            raise Error(f"cannot assign {value!r}: copy it with its tensor(out=...)")
        array, dtype = as_array(value, self._dtype)
        if array.ndim or (view.size == 1 and engine.enter() is None):
            view.write(array)
        else:
            pattern, _ = pattern_of(array, dtype)
            filled(engine, pattern, view.shape, dtype).copy(out=view)

    if TYPE_CHECKING:
        # Python iterates by index. A real method would make a tensor an `Iterable`,
        # which programs that take a tensor or a tuple of them may rely on it not being.
        def __iter__(self) -> Iterator[Tensor]: ...

    def _call_stock(
        self, kernel: str, *operands: Any, out: Tensor | None = None
    ) -> Any:
        engine = self._engine
        arguments = [
            uploaded(engine, o, self._dtype) if isinstance(o, np.ndarray) else o
            for o in operands
        ]
        engine.operators = engine.operators or engine.load_operators(engine)
        return engine.operators[kernel](*arguments, out=out)

    # Python would compare each row, and ask for the truth of a mask.
    __contains__ = None

    def __bool__(self) -> bool:
        raise Error("a tensor has no truth value: read it with item() or numpy()")


def read_together(tensors: list[Tensor], out: Any = None) -> list[NDArray[Any]]:
    """Read tensors of one runtime, with one submit and one wait."""
    reads = [tensor._plan_read(out) for tensor in tensors]
    tensors[0]._engine.host.read(*[read[:2] for read in reads])
    return [finish() for _, _, finish in reads]


def checked_signature(engine: Engine, shape: Any, dtype: np.dtype[Any]) -> Signature:
    name, shape = type_name(dtype), dimensions(shape)
    if (nbytes := math.prod(shape) * dtype.itemsize) > engine.facts.largest_tensor:
        engine.facts.check_size(f"a tensor of {name} {list(shape)}", nbytes)
    return name, shape


def uploaded(engine: Engine, data: ArrayLike, dtype: TypeLike | None) -> Tensor:
    engine.enter()
    array, element = as_array(data, None if dtype is None else as_dtype(dtype))
    signature = checked_signature(engine, array.shape, element)
    lease = engine.host.upload(bytes_of(convert(array, element)))
    return Tensor(engine, lease, signature, element)


def filled(engine: Engine, pattern: bytes, shape: Any, dtype: np.dtype[Any]) -> Tensor:
    signature = checked_signature(engine, shape, dtype)
    nbytes = math.prod(signature[1]) * dtype.itemsize
    if nbytes and any(pattern):
        source = engine.host.upload(memoryview(pattern))
        lease = engine.calls.fill(source, len(pattern), nbytes)
    else:
        lease = engine.calls.zeros(nbytes)
    return Tensor(engine, lease, signature, dtype)
