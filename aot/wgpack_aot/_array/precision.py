"""The types in which kernels take floats.

Arithmetic is in f32, and an array of f16 is not rounded until a kernel asks for f16. A
front end may have a policy of its own, as a model's option `f16` is.
"""

from typing import Any

from .._graph.tracing.tensors import TracedTensor
from .values import HALF, Array, DType, GpuValue, Size


def is_half(data: TracedTensor) -> bool:
    return data.storage.value.type == "f16"


class PlainPrecision:
    """Each array is stored in its own type."""

    def __init__(self, ops: Any) -> None:
        self._ops = ops

    def narrowed(self, value: GpuValue) -> TracedTensor:
        """Return a value's data in f16."""
        if is_half(value.data):
            return value.data
        made: TracedTensor = self._ops["steps/narrow"](value.data, checked=False)
        return made

    def type_for(self, *values: Array | None) -> str:
        """For a kernel that moves these."""
        return "f16" if all(x.dtype == HALF for x in values if x) else "f32"

    def type_of_table(self, table: Array) -> str:
        """For a table whose rows are picked."""
        return self.type_for(table)

    def type_of_layer(self, *operands: Array | None, terms: Size = None) -> str:
        """For a product, each of whose sums has so many terms."""
        return self.type_for(*operands)

    def type_of_constant(self, value: Array) -> str:
        """For a constant in elementwise arithmetic."""
        return "f32"

    # A policy may follow what an operation does.

    def checked(self, made: TracedTensor, like: Array) -> TracedTensor:
        """Return a product's result."""
        return made

    def note_constant(self, value: Array) -> None:
        pass

    def note_cast(self, old: DType, new: DType) -> None:
        pass

    def note_reduction(self) -> None:
        pass
