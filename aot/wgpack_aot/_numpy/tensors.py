"""Between arrays and the tensors that a kernel or a loop takes and gives."""

from typing import Any

from .._array.indexing import indexed
from .._array.layout import reshaped
from .._array.moves import joined
from .._array.values import FLOAT, Array, DType, GpuValue
from .._graph.tracing.tensors import TracedTensor
from .elements import COMPLEX, Complex, held
from .tracing import builder


def from_tensor(tensor: TracedTensor, dtype: DType) -> Array:
    g, tensor = builder(), tensor.copy()
    if held(dtype) != COMPLEX:
        return GpuValue(tensor, held(dtype))
    parts = GpuValue(g.ops["steps/complex_parts"](tensor), FLOAT)
    return Complex(*(indexed(g, parts, (..., i)) for i in (0, 1)))


def as_tensor(value: Array) -> Any:
    g = builder()
    if isinstance(value, Complex):
        columns = [reshaped(g, x, (*x.shape, 1)) for x in (value.real, value.imag)]
        return g.ops["steps/complex_whole"](g.tensor(joined(g, columns, value.rank)))
    return g.tensor(value, type=g.stored(value.dtype))
