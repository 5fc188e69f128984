"""What an operation is given, as `g`: the stock kernels, and arrays as tensors."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._spec.layout import INT_RANGE

from .._graph.symbols.free_values import unwrap
from .._graph.tracing.tensors import TracedTensor
from .._graph.tracing.tracer import Tracer
from .broadcasting import broadcast_shape, is_cut_to
from .orders import inverse, keeps_order, lead_order
from .precision import PlainPrecision, is_half
from .spans import among
from .values import (
    FLOAT,
    STORED_AS,
    Array,
    DType,
    GpuValue,
    HostValue,
    Shape,
    Size,
    Unsupported,
    same,
)

Cut = tuple[Size, Size, int]  # A start, a stop and a step, as in Python.
_LARGEST_F32 = float(np.finfo("f4").max)
_NARROW = ("u8", "i8", "u16", "i16")


class _Stock:
    """`ops.add`, or `ops["steps/expand"]`, whatever kernels the project has."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __getitem__(self, path: str) -> Callable[..., Any]:
        return lambda *args, **named: self._tracer.call_stock(path, *args, **named)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self[name]


class ArrayBuilder:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.ops = tracer, _Stock(tracer)
        self.precision = PlainPrecision(self.ops)
        # For each slice, what it was cut from and how, by axis.
        self.slices: dict[Array, tuple[Array, Mapping[int, Cut]]] = {}
        # By a transform's real part: its imaginary part, and the tensor that holds
        # both. The next transform reads that tensor as it is.
        self.spectra: dict[Array, tuple[Array, TracedTensor]] = {}
        self._arranged: dict[tuple[Any, ...], TracedTensor] = {}
        # What `reading` has worked out of an array, so that equal sizes are one.
        self.read_back: dict[tuple[Any, ...], Array] = {}

    def require(self, test: Any, *message: Any) -> None:
        """Stop the build if a test is false, or the call if only that can tell."""
        self.tracer.require(unwrap(test), *map(unwrap, message))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Let nothing later use the tensors made inside, as in a loop's body."""
        before = self._arranged, self.read_back
        self._arranged, self.read_back = dict(self._arranged), dict(self.read_back)
        try:
            yield
        finally:
            self._arranged, self.read_back = before

    # Elements.

    def stored(self, dtype: DType) -> str:
        """Return the element type in which the GPU holds one of NumPy's."""
        if dtype not in STORED_AS:
            name = "string" if dtype.kind in "OSU" else dtype.name
            raise Unsupported(f"the GPU has no {name}")
        return STORED_AS[dtype]

    def _fitted(self, value: HostValue, array: NDArray[Any], type: str) -> NDArray[Any]:
        """Return a constant's elements, once they are sure to fit `type`."""
        if type in INT_RANGE and array.size and array.dtype.itemsize == 8:
            low, high = INT_RANGE[type]
            if not low <= array.min() <= array.max() <= high:
                worst = max(int(array.min()), int(array.max()), key=abs)
                raise Unsupported(
                    f"the int64 constant {value.name!r} holds {worst}, which does not "
                    "fit the GPU's 32 bits"
                )
        elif array.dtype == "f8" and array.size:
            peak = np.abs(array[np.isfinite(array)]).max(initial=0)
            if _LARGEST_F32 < peak < np.finfo("f8").max:  # That one means "no bound".
                raise Unsupported(
                    f"the double constant {value.name!r} reaches {peak}, which does "
                    "not fit the GPU's 32 bits"
                )
        return array

    def as_number(self, value: Array) -> Any:
        """Return a known value of one element as a kernel takes it, or else None."""
        if not isinstance(value, HostValue) or value.array.size != 1:
            return None
        if value.is_free:
            return value.items()[0]
        self.precision.note_constant(value)
        number = self._fitted(value, value.array, self.stored(value.dtype)).item()
        return int(number) if isinstance(number, bool) else number

    def placed(self, value: Array) -> Array:
        """Return what to give the GPU. A front end may remake a constant there."""
        return value

    def on_device(self, value: Array, type: str | None = None) -> GpuValue:
        """`type` is the one to bake a known value in, if not its usual one."""
        if isinstance(value := self.placed(value), GpuValue):
            return value
        assert isinstance(value, HostValue)
        type = type or self.stored(value.dtype)
        if not value.is_free:
            array = self._fitted(value, value.array, type)
            data = self.tracer.constant(array, type, value.name)
        else:
            places = np.arange(value.array.size).reshape(value.shape)
            data = self.tracer.constant(np.zeros(value.shape, "u1"), type)
            for place, item in enumerate(value.items()):
                data = self.ops.where(places == place, item, data)
        return among(GpuValue(data, value.dtype), value)

    # Layouts.

    def arranged(
        self, value: Array, order: Sequence[int], type: str | None = None
    ) -> TracedTensor:
        """Return a value with its axes in this order, and still stretched.

        Leading axes are added first, if `order` has more. A constant is laid out now.
        Floats come in `type`, if that is given.
        """
        value, type = self.placed(value), type if value.dtype.kind == "f" else None
        data = value.data if isinstance(value, GpuValue) else None
        if isinstance(value, GpuValue) and type == "f16":
            data = self.precision.narrowed(value)
        key = value, (order := tuple(order)), data.storage if data is not None else type
        if key not in self._arranged:
            self._arranged[key] = self._arrange(value, data, order, type)
        # Each reader widens for itself, so that the cast fuses with it.
        return self.cast(self._arranged[key], type) if type else self._arranged[key]

    def _arrange(
        self,
        value: Array,
        data: TracedTensor | None,
        order: tuple[int, ...],
        type: str | None,
    ) -> TracedTensor:
        added = len(order) - value.rank
        if isinstance(value, HostValue):
            array = value.array.reshape((1,) * added + value.shape).transpose(order)
            return self.on_device(value.holding(array), type).data
        assert isinstance(value, GpuValue) and data is not None
        held = (1,) * added + value.held
        own = (*range(added), *(axis + added for axis in value.order))
        if keeps_order(held, own, order):
            return data.reshape(tuple(held[axis] for axis in order))
        data = data.reshape(tuple(held[axis] for axis in own))
        places = inverse(own)
        turned_data: TracedTensor = self.ops.transpose(
            data, perm=tuple(places[axis] for axis in order)
        )
        return turned_data

    def tensor(
        self,
        value: Array,
        order: Sequence[int] | None = None,
        type: str | None = None,
    ) -> TracedTensor:
        """Return every element of a value, with its axes in this order or their own."""
        order = range(value.rank) if order is None else order
        data = self.arranged(value, order, type)
        shape = tuple(value.shape[axis] for axis in order)
        if same(data.shape, shape):
            return data
        whole: TracedTensor = self.ops["steps/expand"](self.widened(data), shape=shape)
        return self.cast(whole, data.storage.value.type)

    def as_it_lies(
        self, value: Array, type: str | None = None
    ) -> tuple[TracedTensor, tuple[int, ...]]:
        """Return every element of a value in the order that costs least, and that."""
        order = lead_order([value], value.rank)
        return self.tensor(value, order, type), order

    def result(
        self,
        data: TracedTensor,
        dtype: DType,
        order: tuple[int, ...] | None = None,
        shape: Shape | None = None,
    ) -> GpuValue:
        """Return a tensor as a value. A float is not rounded yet."""
        type = self.stored(dtype)
        if dtype.kind == "f":
            type = "f16" if is_half(data) else "f32"
        return GpuValue(self.cast(data, type), dtype, order, shape)

    def cast(self, data: TracedTensor, type: str) -> TracedTensor:
        return data if data.storage.value.type == type else self.ops.cast(data, to=type)

    def widened(self, data: TracedTensor) -> TracedTensor:
        """Return a tensor in a type that has arithmetic."""
        return self.cast(data, "i32") if data.storage.value.type in _NARROW else data

    def map(
        self,
        function: Callable[..., Any],
        *values: Array,
        dtype: DType | None = None,
    ) -> GpuValue:
        """Apply an elementwise function of tensors, with broadcasting.

        Floats arrive as f32. The result is of `dtype`, or else of the values' own. A
        known value of one element arrives as a number, beside a tensor of its type.
        """
        shape = broadcast_shape(self.require, *(value.shape for value in values))
        order = lead_order(values, len(shape))
        numbers = [self.as_number(value) for value in values]
        types = [FLOAT if v.dtype.kind == "f" else v.dtype for v in values]
        typed = {type for type, n in zip(types, numbers, strict=True) if n is None}
        operands = []
        for value, type, number in zip(values, types, numbers, strict=True):
            if number is None or type not in typed:
                typed.add(type)
                number = self._operand(value, order, shape)
            operands.append(number)
        dtype = dtype_among(*values) if dtype is None else dtype
        return self.result(function(*operands), dtype, order, shape)

    def _operand(
        self, value: Array, order: tuple[int, ...], shape: Shape
    ) -> TracedTensor:
        """Arrange an operand, and call its sizes as the result does where it can."""
        is_known = isinstance(value, HostValue) and value.dtype.kind == "f"
        type = self.precision.type_of_constant(value) if is_known else None
        data = self.arranged(value, order, type)
        data = self.cast(data, "f32") if is_half(data) else self.widened(data)
        wanted = [shape[axis] for axis in order]
        pairs = zip(data.shape, wanted, strict=True)
        return data.reshape(tuple(b if is_cut_to(a, b) else a for a, b in pairs))


def dtype_among(*values: Array) -> DType:
    """Return the first value's type. An operation's own f32 numbers do not count."""
    placed = (
        v.dtype for v in values if isinstance(v, GpuValue) and v.dtype.kind == "f"
    )
    first = values[0].dtype
    return next(placed, first) if first.kind == "f" else first
