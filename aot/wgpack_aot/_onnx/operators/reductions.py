"""Operators that go along axes. Each works on its input in the order that it has."""

import math
from collections.abc import Callable
from typing import Any, Literal

from ..._graph.tensors import TracedTensor
from ..builder import Builder
from ..layout import reshaped
from ..orders import with_last
from ..registry import operator
from ..values import BOOL, FLOAT, INT64, DType, GpuValue, ModelValue, product
from .functions import log1p

# Is given the stock kernels, a tensor and its axes, and keeps those as sizes of 1.
Reduction = Callable[[Any, TracedTensor, Any], TracedTensor]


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
    data, order = g.as_it_lies(x)
    dtype = x.dtype if dtype is None else dtype
    data = function(g.ops, g.widened(data), tuple(sorted(map(order.index, axes))))
    if dtype == BOOL:  # The least of no masks has every bit set.
        data = g.ops.minimum(data, 1)
    result = GpuValue(g.cast(data, g.stored(dtype)), dtype, order)
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return result if keepdims else reshaped(g, result, kept)


def _enter(name: str, function: Reduction) -> None:
    @operator(name)
    def reduce(
        g: Builder,
        x: ModelValue,
        axes: ModelValue | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> ModelValue:
        along = axes_of(x, axes, noop_with_empty_axes)
        return reduced(g, function, x, along, keepdims)


def _plain(kernel: str) -> Reduction:
    return lambda ops, x, axes: ops[kernel](x, axis=axes, keepdims=True) if axes else x


def _mean(ops: Any, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    if x.dtype.kind == "f":
        return _plain("mean")(ops, x, axes)
    return ops.div(
        _plain("sum")(ops, x, axes), product(tuple(x.shape[a] for a in axes))
    )


def _extreme(name: str, of_any_count: str) -> Reduction:
    def reduction(ops: Any, x: TracedTensor, axes: tuple[int, ...]) -> Any:
        may_be_empty = (product(tuple(x.shape[a] for a in axes)) > 0) is not True
        return _plain(of_any_count if may_be_empty else name)(ops, x, axes)

    return reduction


_max, _min = _extreme("max", "steps/greatest"), _extreme("min", "steps/least")
_sum = _plain("sum")


def _wide(ops: Any, x: TracedTensor) -> Any:
    """Squares and long sums would overflow f16."""
    return x if x.dtype == FLOAT else ops.cast(x, to="f32")


def _log_sum_exp(ops: Any, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    peak = _max(ops, x := _wide(ops, x), axes)
    shift = ops.where(ops.abs(peak) < math.inf, peak, 0)
    return ops.log(_sum(ops, ops.exp(x - shift), axes)) + shift


def _length(ops: Any, x: TracedTensor, axes: tuple[int, ...]) -> Any:
    wide = _wide(ops, x)
    return ops.sqrt(_sum(ops, wide * wide, axes))


_enter("ReduceMax", _max)
_enter("ReduceMin", _min)
_enter("ReduceSum", _sum)
_enter("ReduceMean", _mean)
_enter("ReduceSumSquare", lambda ops, x, axes: _sum(ops, x * x, axes))
_enter("ReduceL1", lambda ops, x, axes: _sum(ops, ops.where(x < 0, 0 - x, x), axes))
_enter("ReduceL2", _length)
_enter("ReduceLogSum", lambda ops, x, axes: ops.log(_sum(ops, _wide(ops, x), axes)))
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
        def first(ops: Any, data: TracedTensor, axes: tuple[int, ...]) -> Any:
            return ops[name.lower()](data, axis=axes[0], keepdims=True)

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
    data, order = g.as_it_lies(x)
    return GpuValue(g.ops.softmax(data, axis=order.index(x.axis(axis))), x.dtype, order)


@operator("LogSoftmax")
def log_softmax(g: Builder, x: ModelValue, *, axis: int = -1) -> ModelValue:
    """ONNX's own definition adds the others to the peak's 1, which may swallow them."""
    (data, order), ops = g.as_it_lies(x), g.ops
    axes, wide = (order.index(x.axis(axis)),), _wide(ops, data)
    shifted = wide - _max(ops, wide, axes)
    is_peak = ops.equal(shifted, 0)
    others = _sum(ops, ops.where(is_peak, 0, ops.exp(shifted)), axes)
    ties = _sum(ops, ops.cast(is_peak, to="f32"), axes) - 1
    made = shifted - log1p(ops, ops.relu(ties) + others)
    return GpuValue(g.cast(made, g.stored(x.dtype)), x.dtype, order)


@operator("LpNormalization")
def lp_normalize(
    g: Builder, x: ModelValue, *, axis: int = -1, p: Literal[1, 2] = 2
) -> ModelValue:
    (data, order), ops = g.as_it_lies(x), g.ops
    axes, wide = (order.index(x.axis(axis)),), _wide(ops, data)
    # Scaled by the largest, no square overflows or vanishes.
    largest = _max(ops, ops.abs(wide), axes)
    scaled = wide / ops.where(largest > 0, largest, 1)
    norm = _length(ops, scaled, axes) if p == 2 else _sum(ops, ops.abs(scaled), axes)
    made = scaled / ops.where(ops.equal(norm, 0), 1, norm)
    return GpuValue(g.cast(made, g.stored(x.dtype)), x.dtype, order)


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
        return p if largest else -p if p.dtype.kind == "f" else top - p

    values, indices = g.ops.topk(turned(data), k=count)
    values = g.cast(turned(values), g.stored(x.dtype))
    return [GpuValue(values, x.dtype, order), GpuValue(indices, INT64, order)]
