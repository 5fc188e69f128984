"""Reductions over any axes, which the result keeps as sizes of 1.

Each works on its operand in the order that it lies, and gives the operand's type.
"""

import math
from collections.abc import Callable
from typing import Any

from .._graph.tracing.tensors import TracedTensor
from . import spans
from .builder import ArrayBuilder
from .elementwise import astype, divide
from .integers import unwrapped
from .precision import is_half
from .values import BOOL, INT64, Array, DType, HostValue, Size, product

Axes = tuple[int, ...]


def _reduced(
    g: ArrayBuilder,
    function: Callable[[TracedTensor, Axes], TracedTensor],
    x: Array,
    axes: Axes,
    dtype: DType | None = None,
) -> Array:
    data, order = g.as_it_lies(x)
    dtype = x.dtype if dtype is None else dtype
    data = function(g.widened(data), tuple(sorted(map(order.index, axes))))
    if dtype == BOOL:  # The least of no masks has every bit set.
        data = g.ops.minimum(data, 1)
    if axes:
        g.precision.note_reduction()
    return g.result(data, dtype, order)


def _count(x: Any, axes: Axes) -> Size:
    return product(tuple(x.shape[axis] for axis in axes))


def along(g: ArrayBuilder, kernel: str, x: TracedTensor, axes: Axes) -> Any:
    """Apply "sum", "mean", "max" or "min" to a tensor. f16 gives f32."""
    if not axes:
        return x
    if is_half(x) and kernel in ("sum", "mean"):
        kernel = f"steps/wide_{kernel}"
    elif is_half(x):
        x = g.cast(x, "f32")
    if kernel in ("max", "min") and (_count(x, axes) > 0) is not True:
        kernel = "steps/greatest" if kernel == "max" else "steps/least"
    return g.ops[kernel](x, axis=axes, keepdims=True)


def _by_kernel(g: ArrayBuilder, kernel: str, x: Array, axes: Axes) -> Array:
    return _reduced(g, lambda data, places: along(g, kernel, data, places), x, axes)


def total(g: ArrayBuilder, x: Array, axes: Axes) -> Array:
    """A sum of int64 that wraps is a fault."""
    if x.dtype.kind == "f":
        return _by_kernel(g, "sum", x, axes)
    span = spans.of_sum(x, _count(x, axes))

    def checked(data: TracedTensor, places: Axes) -> Any:
        return unwrapped(g, lambda p: along(g, "sum", p, places), data, span)

    is_checked = x.dtype == INT64
    made = (
        _reduced(g, checked, x, axes) if is_checked else _by_kernel(g, "sum", x, axes)
    )
    made.span = span
    return made


def mean(g: ArrayBuilder, x: Array, axes: Axes) -> Array:
    """That of integers is added up in int64, and rounded toward zero."""
    if x.dtype.kind == "f":
        return _by_kernel(g, "mean", x, axes)
    whole = total(g, astype(g, x, INT64), axes)
    return astype(g, divide(g, whole, HostValue.of(_count(x, axes))), x.dtype)


def greatest(g: ArrayBuilder, x: Array, axes: Axes) -> Array:
    """That of no elements is the lowest value that the GPU holds."""
    return _by_kernel(g, "max", x, axes)


def least(g: ArrayBuilder, x: Array, axes: Axes) -> Array:
    """That of no elements is the highest value that the GPU holds."""
    return _by_kernel(g, "min", x, axes)


def place_of(g: ArrayBuilder, kernel: str, x: Array, axis: int) -> Array:
    """Apply "argmax" or "argmin". Among equals the first wins."""

    def first(data: TracedTensor, axes: Axes) -> Any:
        return g.ops[kernel](data, axis=axes[0], keepdims=True)

    made = _reduced(g, first, x, (axis,), INT64)
    made.span = 0, spans.longest(x.shape[axis]) - 1
    return made


def log_sum_exp(g: ArrayBuilder, x: Array, axes: Axes) -> Array:
    ops = g.ops

    def of_floats(data: TracedTensor, places: Axes) -> Any:
        peak = along(g, "max", data := g.cast(data, "f32"), places)
        shift = ops.where(ops.abs(peak) < math.inf, peak, 0)
        return ops.log(along(g, "sum", ops.exp(data - shift), places)) + shift

    def of_integers(data: TracedTensor, places: Axes) -> Any:
        """A large one would lose digits in f32, but not its distance from the peak."""
        peak = along(g, "max", data, places)
        gaps = g.cast(g.cast(peak - data, "u32"), "f32")
        rest = ops.log(along(g, "sum", ops.exp(-gaps), places))
        is_negative = g.cast(peak, "f32") + rest < 0
        toward_zero = ops.where(is_negative, ops.ceil(rest), ops.floor(rest))
        return peak + g.cast(toward_zero, peak.storage.value.type)

    return _reduced(g, of_floats if x.dtype.kind == "f" else of_integers, x, axes)
