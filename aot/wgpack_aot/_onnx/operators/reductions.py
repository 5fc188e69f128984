"""Operators that go along axes."""

from collections.abc import Callable
from typing import Any, Literal

from ..._array import reductions, scans
from ..._array.elementwise import absolute, astype, multiply, power
from ..._array.layout import squeezed
from ..._array.moves import flipped, padded
from ..._array.orders import with_last
from ..._array.precision import is_half
from ..._array.reductions import Axes, along, total
from ..builder import Builder
from ..registry import operator
from ..values import FLOAT, HALF, INT64, GpuValue, HostValue, ModelValue


def axes_of(x: ModelValue, axes: ModelValue | None, noop: int = 0) -> tuple[int, ...]:
    """Return the axes that a Reduce operator means."""
    given = tuple(sorted({x.axis(axis) for axis in axes.fixed()})) if axes else ()
    return given or (() if noop else tuple(range(x.rank)))


def _enter(name: str, function: Callable[..., ModelValue]) -> None:
    @operator(name)
    def reduce(
        g: Builder,
        x: ModelValue,
        axes: ModelValue | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        chosen = axes_of(x, axes, noop_with_empty_axes)
        made = function(g, g.precision.to_reduce(x), chosen)
        return made if keepdims else squeezed(g, made, chosen)


def _squares(g: Builder, x: ModelValue, axes: Axes) -> ModelValue:
    return total(g, multiply(g, x, x), axes)


def _length(g: Builder, x: ModelValue, axes: Axes) -> ModelValue:
    if x.dtype.kind == "f":
        return g.map(g.ops.sqrt, _squares(g, x, axes))
    squares = _squares(g, astype(g, x, INT64), axes)  # These must not wrap.
    return astype(g, power(g, squares, HostValue.of(0.5, FLOAT)), x.dtype)


def _log_sum(g: Builder, x: ModelValue, axes: Axes) -> ModelValue:
    floats = x if x.dtype.kind == "f" else astype(g, x, FLOAT)
    return astype(g, g.map(g.ops.log, total(g, floats, axes)), x.dtype)


_enter("ReduceMax", reductions.greatest)
_enter("ReduceMin", reductions.least)
_enter("ReduceSum", total)
_enter("ReduceMean", reductions.mean)
_enter("ReduceProd", scans.prod)
_enter("ReduceSumSquare", _squares)
_enter("ReduceL1", lambda g, x, axes: total(g, absolute(g, x), axes))
_enter("ReduceL2", _length)
_enter("ReduceLogSum", _log_sum)
_enter("ReduceLogSumExp", reductions.log_sum_exp)


def _enter_scan(name: str, scan: Callable[..., ModelValue], neutral: int) -> None:
    @operator(name)
    def running(
        g: Builder,
        x: ModelValue,
        axis: ModelValue,
        *,
        exclusive: int = 0,
        reverse: int = 0,
    ) -> Any:
        place = x.axis(axis.fixed()[0])
        x = flipped(g, x, [place]) if reverse else x
        if exclusive:
            x = padded(g, x, {place: (1, -1)}, fill=HostValue.of(neutral, x.dtype))
        made = scan(g, x, place)
        return flipped(g, made, [place]) if reverse else made


_enter_scan("CumSum", scans.cumsum, 0)
_enter_scan("CumProd", scans.cumprod, 1)


def _enter_place(name: str) -> None:
    @operator(name)
    def place(
        g: Builder,
        x: ModelValue,
        *,
        axis: int = 0,
        keepdims: int = 1,
        select_last_index: int = 0,
    ) -> Any:
        axis, x = x.axis(axis), g.precision.to_reduce(x)
        turned = flipped(g, x, [axis]) if select_last_index else x
        found = reductions.place_of(g, name.lower(), turned, axis)
        found = found if keepdims else squeezed(g, found, [axis])
        return g.op("Sub", x.shape[axis] - 1, found) if select_last_index else found


_enter_place("ArgMax")
_enter_place("ArgMin")


@operator("Softmax")
def softmax(g: Builder, x: ModelValue, *, axis: int = -1) -> ModelValue:
    """f16 would make 0 of a small share, so under `f16` only a layer reads it so."""
    data, order = g.as_it_lies(x)
    place = order.index(x.axis(axis))
    made = g.ops.softmax(data, axis=place)
    if is_half(made) and x.dtype != HALF:
        made = g.precision.either(g.ops.softmax(g.cast(data, "f32"), axis=place), made)
    g.precision.note_reduction()
    return GpuValue(made, x.dtype, order)


@operator("LogSoftmax")
def log_softmax(g: Builder, x: ModelValue, *, axis: int = -1) -> ModelValue:
    """ONNX's own definition adds the others to the peak's 1, which may swallow them."""
    (wide, order), ops = g.as_it_lies(x, "f32"), g.ops
    axes = (order.index(x.axis(axis)),)
    shifted = wide - along(g, "max", wide, axes)
    is_peak = ops.equal(shifted, 0)
    others = along(g, "sum", ops.where(is_peak, 0, ops.exp(shifted)), axes)
    ties = along(g, "sum", ops.cast(is_peak, to="f32"), axes) - 1
    made = shifted - ops["steps/elementary"](ops.relu(ties) + others, name="log1p")
    return GpuValue(made, x.dtype, order)


@operator("LpNormalization")
def lp_normalize(
    g: Builder, x: ModelValue, *, axis: int = -1, p: Literal[1, 2] = 2
) -> ModelValue:
    (wide, order), ops = g.as_it_lies(x, "f32"), g.ops
    axes = (order.index(x.axis(axis)),)
    # Scaled by the largest, no square overflows or vanishes.
    largest = along(g, "max", ops.abs(wide), axes)
    scaled = wide / ops.where(largest > 0, largest, 1)
    norm = along(g, "sum", scaled * scaled if p == 2 else ops.abs(scaled), axes)
    norm = ops.sqrt(norm) if p == 2 else norm
    made = scaled / ops.where(ops.equal(norm, 0), 1, norm)
    return GpuValue(made, x.dtype, order)


@operator("TopK", outputs=2, limits="NaN counts as last, either way")
def top(
    g: Builder,
    x: ModelValue,
    k: ModelValue,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[ModelValue]:
    order, (count,) = with_last(x, x.axis(axis)), k.items()
    data = g.widened(g.tensor(x, order))

    def turned(p: Any) -> Any:
        """Reverse the order of all numbers, with no overflow."""
        top = {"f": 0, "i": -1, "u": 2**32 - 1}[p.dtype.kind]
        return p if largest else -g.cast(p, "f32") if p.dtype.kind == "f" else top - p

    values, indices = g.ops.topk(turned(data), k=count)
    return [g.result(turned(values), x.dtype, order), GpuValue(indices, INT64, order)]
