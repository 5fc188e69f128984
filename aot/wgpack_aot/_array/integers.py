"""Integers that are exact, or else a fault on the GPU.

An int64 is held in 32 bits. Where its span does not show that it fits them, the shader
that makes it checks. An index is checked in the same way. Narrower types wrap around,
as they do in NumPy.
"""

import functools
from collections.abc import Callable

from .._graph.tracing.tensors import TracedTensor
from . import spans
from .builder import ArrayBuilder
from .values import INT64, Array, HostValue, Size, Span

# As steps/exact numbers them.
_EXACT = "add", "sub", "mul", "div", "pow", "shift"


def exactly(
    g: ArrayBuilder,
    op: str,
    kernel: Callable[..., TracedTensor],
    a: Array,
    b: Array,
) -> Array:
    """Apply an operation by its kernel, which wraps, unless an int64 might."""
    span = spans.of_result(op, a, b)
    if a.dtype == INT64 and op in _EXACT and not _fits(op, a, b, span):
        kernel = functools.partial(g.ops["steps/exact"], operation=_EXACT.index(op))
    made = g.map(kernel, a, b)
    made.span = span
    return made


def _fits(op: str, a: Array, b: Array, span: Span | None) -> bool:
    if op == "div":  # Only the lowest number over -1 does not.
        lowest, minus_one = (spans.I32[0],) * 2, (-1, -1)
        pairs = (lowest, a), (minus_one, b)
        return not all(spans.is_within(one, spans.span_of(x)) for one, x in pairs)
    return span is not None and spans.is_within(span, spans.I32)


def unwrapped(
    g: ArrayBuilder,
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


def inside(g: ArrayBuilder, indices: Array, size: Size) -> Array:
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
