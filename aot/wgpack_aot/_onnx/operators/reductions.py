"""Operators that go along axes. Each works on its input in the order that it has."""

import math
from collections.abc import Callable
from typing import Any, Literal

from ..._graph.tensors import TracedTensor
from .. import spans
from ..builder import Builder
from ..layout import reshaped
from ..orders import with_last
from ..precision import is_half
from ..registry import operator
from ..values import (
    BOOL,
    FLOAT,
    HALF,
    INT64,
    DType,
    GpuValue,
    HostValue,
    ModelValue,
    Size,
    product,
)
from .functions import log1p
from .integers import unwrapped

# Is given a tensor and its axes, and keeps those as sizes of 1.
Reduction = Callable[[Builder, TracedTensor, Any], TracedTensor]


def axes_of(x: ModelValue, axes: ModelValue | None, noop: int = 0) -> tuple[int, ...]:
    """Return the axes that a Reduce operator means."""
    given = tuple(sorted({x.axis(axis) for axis in axes.fixed()})) if axes else ()
    return given or (() if noop else tuple(range(x.rank)))


def reduced(
    g: Builder,
    function: Reduction,
    x: ModelValue,
    axes: tuple[int, ...],
    keepdims: int,
    dtype: DType | None = None,
) -> ModelValue:
    data, order = g.as_it_lies(g.precision.to_reduce(x))
    dtype = x.dtype if dtype is None else dtype
    data = function(g, g.widened(data), tuple(sorted(map(order.index, axes))))
    if dtype == BOOL:  # The least of no masks has every bit set.
        data = g.ops.minimum(data, 1)
    if axes:
        g.precision.note_reduction()
    result = g.result(data, dtype, order)
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return result if keepdims else reshaped(g, result, kept)


def _enter(name: str, function: Reduction, of_integers: Any = None) -> None:
    """`of_integers(g, x, axes, keepdims)` serves those, where it is given."""

    @operator(name)
    def reduce(
        g: Builder,
        x: ModelValue,
        axes: ModelValue | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        along = axes_of(x, axes, noop_with_empty_axes)
        if of_integers and x.dtype.kind != "f":
            return of_integers(g, x, along, keepdims)
        return reduced(g, function, x, along, keepdims)


def _plain(kernel: str) -> Reduction:
    def reduction(g: Builder, x: TracedTensor, axes: tuple[int, ...]) -> Any:
        if not axes:
            return x
        if is_half(x) and kernel in ("sum", "mean"):
            return g.ops[f"steps/wide_{kernel}"](x, axis=axes, keepdims=True)
        return g.ops[kernel](_wide(g, x) if is_half(x) else x, axis=axes, keepdims=True)

    return reduction


def _count(x: Any, axes: tuple[int, ...]) -> Size:
    return product(tuple(x.shape[axis] for axis in axes))


def _extreme(name: str, of_any_count: str) -> Reduction:
    def reduction(g: Builder, x: TracedTensor, axes: tuple[int, ...]) -> Any:
        may_be_empty = (_count(x, axes) > 0) is not True
        return _plain(of_any_count if may_be_empty else name)(g, x, axes)

    return reduction


_max, _min = _extreme("max", "steps/greatest"), _extreme("min", "steps/least")
_sum = _plain("sum")


def _wide(g: Builder, x: TracedTensor) -> Any:
    return g.cast(x, "f32")


def _log_sum_exp(g: Builder, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    ops = g.ops
    if x.dtype.kind == "f":
        peak = _max(g, x := _wide(g, x), axes)
        shift = ops.where(ops.abs(peak) < math.inf, peak, 0)
        return ops.log(_sum(g, ops.exp(x - shift), axes)) + shift
    # A large integer would lose digits in f32, but its distance from the peak does not.
    peak = _max(g, x, axes)
    rest = ops.log(_sum(g, ops.exp(-_wide(g, g.cast(peak - x, "u32"))), axes))
    toward_zero = ops.where(_wide(g, peak) + rest < 0, ops.ceil(rest), ops.floor(rest))
    return peak + g.cast(toward_zero, peak.storage.value.type)


def _squares(g: Builder, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    wide = _wide(g, x)
    return _sum(g, wide * wide, axes)


def _length(g: Builder, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    return g.ops.sqrt(_squares(g, x, axes))


def _total(g: Builder, x: ModelValue, axes: tuple[int, ...], keepdims: int) -> Any:
    """Return a sum of integers, which is checked if they are int64."""
    span = spans.of_sum(x, _count(x, axes))

    def checked(g: Builder, data: TracedTensor, places: tuple[int, ...]) -> Any:
        return unwrapped(g, lambda p: _sum(g, p, places), data, span)

    result = reduced(g, checked if x.dtype == INT64 else _sum, x, axes, keepdims)
    result.span = span
    return result


def _total_of(each: Any, then: Any = None) -> Any:
    """Return `then(g, total, count)` of the sum of `each(g, x)`.

    With a `then` the sum must not wrap, so it is made in int64.
    """

    def of_integers(g: Builder, x: ModelValue, axes: tuple[int, ...], keep: int) -> Any:
        if then is None:
            return _total(g, each(g, x), axes, keep)
        total = _total(g, each(g, g.op("Cast", x, to=7)), axes, keep)
        return g.op("CastLike", then(g, total, _count(x, axes)), x)

    return of_integers


def _square(g: Builder, x: ModelValue) -> Any:
    return g.op("Mul", x, x)


_enter("ReduceMax", _max)
_enter("ReduceMin", _min)
_enter("ReduceSum", _sum, _total)
_enter(
    "ReduceMean",
    _plain("mean"),
    _total_of(lambda g, x: x, lambda g, total, count: g.op("Div", total, count)),
)
_enter("ReduceSumSquare", _squares, _total_of(_square))
_enter(
    "ReduceL1",
    lambda g, x, axes: _sum(g, g.ops.abs(_wide(g, x)), axes),
    _total_of(lambda g, x: g.op("Abs", x)),
)
_enter(
    "ReduceL2",
    _length,
    _total_of(
        _square, lambda g, total, _: g.op("Pow", total, HostValue.of(0.5, FLOAT))
    ),
)
_enter("ReduceLogSum", lambda g, x, axes: g.ops.log(_sum(g, _wide(g, x), axes)))
_enter("ReduceLogSumExp", _log_sum_exp)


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
        def first(g: Builder, data: TracedTensor, axes: tuple[int, ...]) -> Any:
            return g.ops[name.lower()](data, axis=axes[0], keepdims=True)

        axis = x.axis(axis)
        if not select_last_index:
            return reduced(g, first, x, (axis,), keepdims, INT64)
        turned = g.op("Slice", x, (-1,), (-(2**62),), (axis,), (-1,))
        found = reduced(g, first, turned, (axis,), keepdims, INT64)
        return g.op("Sub", x.shape[axis] - 1, found)


_enter_place("ArgMax")
_enter_place("ArgMin")


@operator("Softmax")
def softmax(g: Builder, x: ModelValue, *, axis: int = -1) -> ModelValue:
    """f16 would make 0 of a small share, so under `f16` only a layer reads it so."""
    data, order = g.as_it_lies(x)
    place = order.index(x.axis(axis))
    made = g.ops.softmax(data, axis=place)
    if is_half(made) and x.dtype != HALF:
        made = g.precision.either(g.ops.softmax(_wide(g, data), axis=place), made)
    g.precision.note_reduction()
    return GpuValue(made, x.dtype, order)


@operator("LogSoftmax")
def log_softmax(g: Builder, x: ModelValue, *, axis: int = -1) -> ModelValue:
    """ONNX's own definition adds the others to the peak's 1, which may swallow them."""
    (wide, order), ops = g.as_it_lies(x, "f32"), g.ops
    axes = (order.index(x.axis(axis)),)
    shifted = wide - _max(g, wide, axes)
    is_peak = ops.equal(shifted, 0)
    others = _sum(g, ops.where(is_peak, 0, ops.exp(shifted)), axes)
    ties = _sum(g, ops.cast(is_peak, to="f32"), axes) - 1
    made = shifted - log1p(ops, ops.relu(ties) + others)
    return GpuValue(made, x.dtype, order)


@operator("LpNormalization")
def lp_normalize(
    g: Builder, x: ModelValue, *, axis: int = -1, p: Literal[1, 2] = 2
) -> ModelValue:
    (wide, order), ops = g.as_it_lies(x, "f32"), g.ops
    axes = (order.index(x.axis(axis)),)
    # Scaled by the largest, no square overflows or vanishes.
    largest = _max(g, ops.abs(wide), axes)
    scaled = wide / ops.where(largest > 0, largest, 1)
    norm = _length(g, scaled, axes) if p == 2 else _sum(g, ops.abs(scaled), axes)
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
        return p if largest else -_wide(g, p) if p.dtype.kind == "f" else top - p

    values, indices = g.ops.topk(turned(data), k=count)
    return [g.result(turned(values), x.dtype, order), GpuValue(indices, INT64, order)]
