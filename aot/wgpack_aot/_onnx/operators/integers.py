"""Integers that are exact, or else a fault on the GPU.

An int64 is held in 32 bits. Where its span does not show that it fits them, the shader
that makes it checks. An index is checked in the same way. Narrower types wrap around,
as they do in ONNX Runtime.
"""

import functools
from collections.abc import Callable

from ..._graph.tensors import TracedTensor
from .. import spans
from ..builder import Builder
from ..values import INT64, HostValue, ModelValue, Origin, Size, Span

# As steps/exact numbers them.
_EXACT = "Add", "Sub", "Mul", "Div", "Pow", "BitShift"


def exactly(
    g: Builder,
    op: str,
    kernel: Callable[..., TracedTensor],
    a: ModelValue,
    b: ModelValue,
) -> ModelValue:
    """Apply an operator by its kernel, which wraps, unless an int64 might."""
    if a.dtype == INT64 and not _fits(op, a, b):
        kernel = functools.partial(g.ops["steps/exact"], operation=_EXACT.index(op))
    return g.map(kernel, a, b)


def _fits(op: str, a: ModelValue, b: ModelValue) -> bool:
    if op == "Div":  # Only the lowest number over -1 does not.
        lowest, minus_one = (spans.I32[0],) * 2, (-1, -1)
        pairs = (lowest, a), (minus_one, b)
        return not all(spans.is_within(one, spans.span_of(x)) for one, x in pairs)
    span = spans.of_result(Origin(op, (a, b)))
    return span is not None and spans.is_within(span, spans.I32)


def unwrapped(
    g: Builder,
    function: Callable[[TracedTensor], TracedTensor],
    data: TracedTensor,
    span: Span | None = None,
) -> TracedTensor:
    """Return a function of integers, checked by the same in f32 unless `span` fits."""
    made = function(data)
    if span and spans.is_within(span, spans.I32):
        return made
    checked: TracedTensor = g.ops["steps/check_whole"](
        made, function(g.cast(data, "f32"))
    )
    return checked


def inside(g: Builder, indices: ModelValue, size: Size) -> ModelValue:
    """Return indices that are sure to be from -size to size - 1."""
    low, high = spans.span_of(indices)
    if isinstance(indices, HostValue):
        ends = indices.items() if indices.is_free else (low, high)
        for index in ends if indices.array.size else ():
            problem = "index ", index, " is out of range for a size of ", size
            g.require(index < size, *problem)
            g.require(-index <= size, *problem)
        return indices
    if isinstance(size, int) and spans.is_within((low, high), (-size, size - 1)):
        return indices
    checked = g.map(
        g.ops["steps/check_index"], indices, HostValue.of(size, indices.dtype)
    )
    checked.span = (max(low, -size), size - 1) if isinstance(size, int) else (low, high)
    return checked
