"""Running sums and products. A whole product is the last of the running ones."""

from collections.abc import Callable
from typing import Any

from ..._graph.loops import trace_loop
from ..._graph.tensors import TracedTensor
from .. import spans
from ..arithmetic import form
from ..builder import Builder
from ..layout import reshaped
from ..registry import operator
from ..values import HALF, INT64, GpuValue, HostValue, ModelValue, product
from .integers import unwrapped
from .reductions import axes_of

Scan = Callable[[Builder, TracedTensor, int], TracedTensor]


def _sums(g: Builder, x: TracedTensor, axis: int) -> Any:
    return g.ops.cumsum(x, axis=axis)


def _products(g: Builder, x: TracedTensor, axis: int) -> TracedTensor:
    """Each turn doubles the run that an element has taken in."""
    ops, count = g.ops, x.shape[axis]
    places = ops["steps/count_up"](length=count)

    def turn(i: Any, now: Any) -> Any:
        earlier = places - (1 << i)
        is_done = earlier.reshape(count, *[1] * (x.ndim - 1 - axis)) < 0
        more = now * ops.where(is_done, 1, ops.gather(now, earlier, axis=axis))
        return more.reshape(now.shape)

    turns = form("max", count - 1, 0).bit_length()
    [made] = trace_loop(g.tracer, turns, turn, (x,), None)
    return made


def _scanned(g: Builder, scan: Scan, x: ModelValue, axis: int) -> GpuValue:
    """Floats are scanned in f32, and an int64 that wraps is a fault."""
    # A sum's kernel adds in f32 anyway, and rounds once.
    is_narrow = x.dtype == HALF and scan is _sums
    data, order = g.as_it_lies(x, None if is_narrow else "f32")
    g.precision.note_reduction()

    def run(p: TracedTensor) -> Any:
        return scan(g, p, order.index(axis))

    if x.dtype != INT64:
        return GpuValue(run(data), x.dtype, order)
    span = spans.of_sum(x, x.shape[axis]) if scan is _sums else None
    result = GpuValue(unwrapped(g, run, data, span), x.dtype, order)
    result.span = span
    return result


def _led_by(g: Builder, number: int, x: ModelValue, axis: int) -> Any:
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    first = g.op("Expand", HostValue.of(number, x.dtype), shape)
    return g.op("Concat", first, x, axis=axis)


def _enter(name: str, scan: Scan, neutral: int) -> None:
    @operator(name)
    def running(
        g: Builder,
        x: ModelValue,
        axis: ModelValue,
        *,
        exclusive: int = 0,
        reverse: int = 0,
    ) -> Any:
        along = x.axis(axis.fixed()[0])
        backward, size = ((-1,), (-(2**62),), (along,), (-1,)), x.shape[along]
        x = g.op("Slice", x, *backward) if reverse else x
        if exclusive:
            x = g.op("Slice", _led_by(g, neutral, x, along), (0,), (size,), (along,))
        made = _scanned(g, scan, x, along)
        return g.op("Slice", made, *backward) if reverse else made


_enter("CumSum", _sums, 0)
_enter("CumProd", _products, 1)


@operator("ReduceProd")
def reduce_product(
    g: Builder,
    x: ModelValue,
    axes: ModelValue | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> ModelValue:
    if not (along := axes_of(x, axes, noop_with_empty_axes)):
        return x
    kept = [axis for axis in range(x.rank) if axis not in along]
    rows, count = (product(tuple(x.shape[a] for a in part)) for part in (kept, along))
    lines = reshaped(g, g.op("Transpose", x, perm=(*kept, *along)), (rows, count))
    running = _scanned(g, _products, _led_by(g, 1, lines, 1), 1)
    last = g.op("Gather", running, HostValue.of(-1), axis=1)
    ones = (1 if axis in along else size for axis, size in enumerate(x.shape))
    return reshaped(g, last, tuple(ones if keepdims else (x.shape[a] for a in kept)))
