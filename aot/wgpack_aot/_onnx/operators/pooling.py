"""Pooling, over any number of axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._array.orders import Order
from ..._graph.tracing.tensors import TracedTensor
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, ModelValue, Size, Unsupported, form, same
from .convolution import AutoPad, Ints, pads_of
from .planes import in_passes

# A window can then hang over the padding. PyTorch and ONNX Runtime leave that part out
# of the count, as we do, but ONNX's reference counts it. PyTorch has no dilations to
# settle what such a model's author meant.
_DISPUTED = "dilations together with ceil_mode and count_include_pad"


class _AxisWindow(NamedTuple):
    """A window along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0


@dataclass(frozen=True)
class _Window:
    auto_pad: AutoPad
    ceil_mode: int
    dilations: Ints
    kernel_shape: Ints
    pads: Ints
    strides: Ints

    def sides(self, x: ModelValue) -> dict[int, _AxisWindow]:
        count = len(axes := _spatial_axes(x))
        ones = (1,) * count
        lists = self.kernel_shape, self.strides or ones, self.dilations or ones
        if {*map(len, lists)} != {count} or len(self.pads) not in (0, 2 * count):
            raise Unsupported(
                "kernel_shape, strides, dilations and pads do not all fit an input "
                f"of the shape {x.shape}"
            )
        pads = pads_of(self.auto_pad, self.pads, x.shape[2:], *lists)
        sides = map(_AxisWindow, *lists, pads[:count], pads[count:])
        return dict(zip(axes, sides, strict=True))

    def pool(
        self, g: Builder, x: ModelValue, data: TracedTensor, order: Order, mode: str
    ) -> TracedTensor:
        """`data` has the shape of x, with its axes in `order`."""
        sides, is_same = self.sides(x), self.auto_pad.startswith("SAME")

        def run(image: TracedTensor, axes: Order) -> TracedTensor:
            own = (*(sides[axis] for axis in axes), _AxisWindow())[: image.ndim - 2]
            taps, strides, dilations, before, after = zip(*own, strict=True)
            kernel = "steps/pool_volume" if len(own) == 3 else "steps/pool"
            pooled: TracedTensor = g.ops[kernel](
                image,
                mode=mode,
                kernel_shape=taps,
                strides=strides,
                dilations=dilations,
                pads=before + after,
                ceil_mode=bool(self.ceil_mode) and not is_same,
            )
            if not is_same:
                return pooled
            # These are the same sizes, spelled so that later nodes can compare them.
            count, *sizes, channels = image.shape
            fewer = (form("ceil_div", *p) for p in zip(sizes, strides, strict=True))
            return pooled.reshape(count, *fewer, channels)

        return in_passes(g, data, order, sides, run, most=3)


def _spatial_axes(x: ModelValue) -> Ints:
    if x.rank < 3:
        raise Unsupported(f"its input has the shape {x.shape}, with no axis to pool")
    return tuple(range(2, x.rank))


@operator("MaxPool", folds=False)
def max_pool(
    g: Builder,
    x: ModelValue,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,  # It is only about the second output.
    strides: Ints = (),
) -> ModelValue:
    window = _Window(auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    data, order = g.as_it_lies(x)
    if x.dtype.kind == "f":
        return GpuValue(window.pool(g, x, data, order, "max"), x.dtype, order)
    if x.dtype.itemsize > 2:
        raise Unsupported(f"it does not take {x.dtype.name}")
    pooled = window.pool(g, x, g.cast(data, "f32"), order, "max")
    # A window wholly in the padding gives -inf, which no integer holds.
    pooled = g.ops.maximum(pooled, int(np.iinfo(x.dtype).min))
    return g.result(pooled, x.dtype, order)


@operator("AveragePool", folds=False, limits=f"not {_DISPUTED}")
def average_pool(
    g: Builder,
    x: ModelValue,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    window = _Window(auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        raise Unsupported(f"runtimes disagree on {_DISPUTED}")
    is_whole = all(
        same((side.taps, side.dilation, side.before, side.after), (x.shape[i], 1, 0, 0))
        for i, side in window.sides(x).items()
    )
    if is_whole:  # A reduction shares one large window among many threads.
        return global_average_pool(g, x)
    data, order = g.as_it_lies(x)
    mode = "padded_mean" if count_include_pad else "mean"
    return GpuValue(window.pool(g, x, data, order, mode), x.dtype, order)


@operator("LpPool", folds=False)
def lp_pool(
    g: Builder,
    x: ModelValue,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> ModelValue:
    window = _Window(auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    return _norm(g, x, p, lambda data, order: window.pool(g, x, data, order, "sum"))


def _norm(
    g: Builder,
    x: ModelValue,
    p: int,
    total: Callable[[TracedTensor, Order], TracedTensor],
) -> ModelValue:
    if p < 1:
        raise Unsupported(f"the attribute p = {p} is not supported")
    data, order = g.as_it_lies(x, "f32")
    sums = total(g.ops.pow(g.ops.abs(data), p), order)
    return GpuValue(g.ops.pow(sums, 1 / p), x.dtype, order)


@operator("GlobalAveragePool")
def global_average_pool(g: Builder, x: ModelValue) -> Any:
    return g.op("ReduceMean", x, _spatial_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(g: Builder, x: ModelValue) -> Any:
    return g.op("ReduceMax", x, _spatial_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(g: Builder, x: ModelValue, *, p: int = 2) -> ModelValue:
    def total(data: TracedTensor, order: Order) -> Any:
        places = tuple(sorted(map(order.index, _spatial_axes(x))))
        return g.ops.sum(data, axis=places, keepdims=True)

    g.precision.note_reduction()
    return _norm(g, x, p, total)
