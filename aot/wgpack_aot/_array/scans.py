"""Running sums, products and extremes. A whole product is the last running one."""

import functools
from collections.abc import Callable
from typing import Any

from .._graph.tracing.loops import trace_loop
from .._graph.tracing.tensors import TracedTensor
from . import spans
from .builder import ArrayBuilder
from .indexing import indexed
from .integers import unwrapped
from .layout import reshaped, stretched, transposed
from .moves import padded
from .values import HALF, INT64, Array, HostValue, Span, form, product, same


def _scanned(
    g: ArrayBuilder,
    scan: Callable[[TracedTensor, int], TracedTensor],
    x: Array,
    axis: int,
    type: str | None = "f32",
    span: Span | None = None,
) -> Array:
    """Floats are scanned in `type`, and an int64 that wraps is a fault."""
    data, order = g.as_it_lies(x, type)
    data, place = g.widened(data), order.index(axis)
    g.precision.note_reduction()
    if x.dtype == INT64:
        data = unwrapped(g, lambda p: scan(p, place), data, span)
    else:
        data = scan(data, place)
    made = g.result(data, x.dtype, order)
    made.span = span
    return made


def cumsum(g: ArrayBuilder, x: Array, axis: int) -> Array:
    def sums(data: TracedTensor, place: int) -> Any:
        return g.ops.cumsum(data, axis=place)

    span = spans.of_sum(x, x.shape[axis]) if x.dtype == INT64 else None
    # The kernel adds f16 in f32 anyway, and rounds once.
    return _scanned(g, sums, x, axis, None if x.dtype == HALF else "f32", span)


def _doubling(
    g: ArrayBuilder, kernel: str, data: TracedTensor, place: int
) -> TracedTensor:
    """Each turn doubles the run that an element has taken in."""
    ops, count = g.ops, data.shape[place]
    places = ops["steps/count_up"](length=count)

    def turn(i: Any, now: Any) -> Any:
        earlier = places - (1 << i)
        is_done = earlier.reshape(count, *[1] * (data.ndim - 1 - place)) < 0
        more = ops[kernel](now, ops.gather(now, earlier, axis=place))
        return ops.where(is_done, now, more).reshape(now.shape)

    turns = form("max", count - 1, 0).bit_length()
    [made] = trace_loop(g.tracer, turns, turn, (data,), None)
    return made


def cumprod(g: ArrayBuilder, x: Array, axis: int) -> Array:
    return _scanned(g, functools.partial(_doubling, g, "mul"), x, axis)


def extremes(g: ArrayBuilder, kernel: str, x: Array, axis: int) -> Array:
    """Return the running "maximum" or "minimum"."""
    span = None if x.dtype.kind == "f" else spans.span_of(x)
    return _scanned(g, functools.partial(_doubling, g, kernel), x, axis, span=span)


def prod(g: ArrayBuilder, x: Array, axes: tuple[int, ...]) -> Array:
    """As those of `reductions`, it keeps the axes as sizes of 1."""
    if not axes:
        return x
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows, count = (product(tuple(x.shape[a] for a in part)) for part in (kept, axes))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    one = HostValue.of(1, x.dtype)
    if same(count, 0):
        return stretched(g, one, shape)
    lines = reshaped(g, transposed(g, x, (*kept, *axes)), (rows, count))
    led = padded(g, lines, {1: (1, 0)}, fill=one)
    last = indexed(g, cumprod(g, led, 1), (..., -1))
    return reshaped(g, last, shape)
