"""Arrays: what the host knows, and tensors on the GPU that are seen in some way.

A size here is an int or a `FreeValue`, which has arithmetic but cannot steer Python.
Compare sizes and shapes with `same`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._graph.model import TraceError
from .._graph.symbols.free_values import unwrap, wrap
from .._graph.symbols.symbolic import apply
from .._graph.tracing.tensors import TracedTensor

Size = Any
Shape = tuple[Size, ...]
DType = np.dtype[Any]
Span = tuple[float, float]  # The least and the greatest of some integers.

BOOL, INT64 = np.dtype("?"), np.dtype("i8")
FLOAT, HALF = np.dtype("f4"), np.dtype("f2")
# The element type of an input or an output, for each of NumPy's that has one. In
# between, `precision` decides that of a float.
STORED_AS: dict[DType, str] = {
    np.dtype(code): name
    for code, name in zip(
        ("f4", "f8", "f2", "i8", "i4", "u4", "?", "u1", "i1", "u2", "i2"),
        ("f32", "f32", "f16", "i32", "i32", "u32", "u32", "u8", "i8", "u16", "i16"),
        strict=True,
    )
}


class Unsupported(TraceError):
    """Why an operation cannot be baked. The front end adds where it stands."""


class DependsOnData(Unsupported):
    """The build needs the elements of a tensor that only the GPU will have.

    If they `may_be_free`, reading them back in each call would do.
    """

    def __init__(self, value: Array, may_be_free: bool = True) -> None:
        super().__init__("a shape or an option depends on data")
        self.value, self.may_be_free = value, may_be_free


def same(a: Any, b: Any) -> bool:
    """Say whether two sizes or shapes are equal in every call."""
    return bool(unwrap(a) == unwrap(b))


def form(op: str, *args: Any) -> Any:
    """Apply one of the expressions' forms to sizes, such as "min" or "if"."""
    return wrap(apply(op, *unwrap(args)), {})


def product(sizes: Shape) -> Size:
    return math.prod(sizes)


@dataclass(frozen=True)
class Origin:
    """How an array was made, in a front end's own words."""

    op: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


class Array:
    """`dtype` and `shape` are the program's, however the elements are stored."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype, self.shape, self.rank = dtype, tuple(shape), len(shape)
        self.span: Span | None = None  # See `spans`.
        self.total: Span | None = None  # That of any sum of its elements, if narrower.
        # What a front end may note, for its messages and its patterns.
        self.origin: Origin | None = None
        self.name, self.readers = "", 0

    def axis(self, axis: int, extra: int = 0) -> int:
        """Return an axis counted from 0, among the value's own and `extra` more."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise Unsupported(f"axis {axis} is out of range for the shape {self.shape}")
        return axis % rank

    def made_by(self, *ops: str) -> Origin | None:
        return self.origin if self.origin and self.origin.op in ops else None

    def constant(self) -> NDArray[Any] | None:
        """Return the elements, if they are the same in every call."""
        return None

    def number(self) -> Any:
        """Return the one element of a constant that has just one, or else None."""
        array = self.constant()
        return array.item() if array is not None and array.size == 1 else None

    def items(self) -> tuple[Any, ...]:
        """Return the elements, flat, as numbers or free values."""
        raise DependsOnData(self)

    def fixed(self) -> tuple[Any, ...]:
        """Return the elements, flat, as numbers."""
        if not isinstance(self, HostValue):
            raise DependsOnData(self, may_be_free=False)
        items = self.items()
        if self.constant() is None:
            raise Unsupported(
                f"{self.name!r} must be constant, but is {items}; fix those sizes"
            )
        return items


class HostValue(Array):
    """A tensor that the host knows. An array of objects holds `Sym`s among numbers."""

    def __init__(self, array: NDArray[Any], dtype: DType | None = None) -> None:
        super().__init__(array.dtype if dtype is None else dtype, array.shape)
        self.array = array
        self.is_free = dtype is not None and array.dtype == object

    @classmethod
    def of(
        cls, items: Any, dtype: DType = INT64, shape: Shape | None = None
    ) -> HostValue:
        """Make a vector of a tuple of numbers and free values, or a scalar of one."""
        plain = unwrap(items)
        if shape is None:
            shape = (len(plain),) if isinstance(plain, tuple) else ()
        flat = plain if isinstance(plain, tuple) else (plain,)
        is_constant = all(isinstance(item, int | float) for item in flat)
        array = np.array(flat, dtype if is_constant else object)
        return cls(array.reshape(shape), dtype)

    def holding(self, array: NDArray[Any]) -> HostValue:
        """Return some of the elements, moved, under the same name."""
        moved = HostValue(array, self.dtype if self.is_free else None)
        moved.name = self.name
        return moved

    def constant(self) -> NDArray[Any] | None:
        return None if self.is_free else self.array

    def items(self) -> tuple[Any, ...]:
        return tuple(wrap(item, {}) for item in self.array.reshape(-1).tolist())


class GpuValue(Array):
    """A tensor on the GPU, with any transpose and broadcast still to be done.

    Axis `i` of `data` is the value's axis `order[i]`. `data` broadcasts to `shape`, and
    where the two differ the value is *stretched*.
    """

    def __init__(
        self,
        data: TracedTensor,
        dtype: DType,
        order: tuple[int, ...] | None = None,
        shape: Shape | None = None,
    ) -> None:
        self.data = data
        self.order = tuple(range(data.ndim)) if order is None else tuple(order)
        # The shape of `data`, in the value's own order of axes.
        self.held = tuple(data.shape[self.order.index(i)] for i in range(data.ndim))
        super().__init__(dtype, self.held if shape is None else shape)
