"""Operators that ask for a shape or give another. Few of them move an element."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..._graph import reshaping
from ..._graph.free_values import unwrap, wrap
from .. import arithmetic
from ..broadcasting import broadcast_shape
from ..builder import Builder, dtype_among
from ..layout import permuted, reshaped, stretched
from ..orders import lead_order
from ..registry import operator
from ..spans import I32
from ..values import INT64, GpuValue, HostValue, ModelValue, Shape, product, same

# A constant of up to so many elements is filled in on the host.
_MOST_FILLED = 4096


@operator("Shape", folds=False)
def shape_of(
    g: Builder, x: ModelValue, *, start: int = 0, end: int | None = None
) -> ModelValue:
    g.sizes.update(unwrap(x.shape))
    return HostValue.of(x.shape[start:end])


@operator("Size", folds=False)
def size_of(g: Builder, x: ModelValue) -> ModelValue:
    return HostValue.of(product(x.shape))


@operator("Reshape")
def reshape(
    g: Builder, x: ModelValue, shape: ModelValue, *, allowzero: int = 0
) -> ModelValue:
    wanted = tuple(
        x.shape[axis] if same(size, 0) and not allowzero else size
        for axis, size in enumerate(shape.items())
    )
    sizes, tests = reshaping.reshaped(unwrap(product(x.shape)), unwrap(wanted))
    for test in tests:
        g.require(test, "cannot reshape ", x.shape, " to ", wanted)
    return _as(g, x, wrap(sizes, {}))


def _as(g: Builder, x: ModelValue, shape: Shape) -> ModelValue:
    return x if same(x.shape, shape) else reshaped(g, x, shape)


@operator("Flatten")
def flatten(g: Builder, x: ModelValue, *, axis: int = 1) -> ModelValue:
    return _as(g, x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze", limits="without `axes`, no size may be free")
def squeeze(g: Builder, x: ModelValue, axes: ModelValue | None = None) -> ModelValue:
    if axes:
        gone = [x.axis(axis) for axis in axes.fixed()]
    else:
        is_fixed = all(isinstance(size, int) for size in x.shape)
        g.require(is_fixed, "without axes, the rank would depend on ", x.shape)
        gone = [axis for axis, size in enumerate(x.shape) if size == 1]
    for axis in gone:
        g.require(x.shape[axis] == 1, f"axis {axis} must be 1 in the shape ", x.shape)
    return _as(g, x, tuple(n for axis, n in enumerate(x.shape) if axis not in gone))


@operator("Unsqueeze")
def unsqueeze(g: Builder, x: ModelValue, axes: ModelValue) -> ModelValue:
    shape, added = list(x.shape), axes.fixed()
    for axis in sorted(x.axis(axis, len(added)) for axis in added):
        shape.insert(axis, 1)
    return _as(g, x, tuple(shape))


@operator("Transpose")
def transpose(
    g: Builder, x: ModelValue, *, perm: tuple[int, ...] | None = None
) -> ModelValue:
    perm = tuple(reversed(range(x.rank))) if perm is None else perm
    fits = sorted(perm) == list(range(x.rank))
    g.require(fits, f"{perm} is no order of the axes of the shape ", x.shape)
    return permuted(g.on_device(x), perm)


@operator("DepthToSpace")
def depth_to_space(
    g: Builder, x: ModelValue, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> ModelValue:
    (batch, channels, height, width), n = x.shape, blocksize
    depth = channels // (n * n)
    split = (n, n, depth) if mode == "DCR" else (depth, n, n)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = g.op("Reshape", x, (batch, *split, height, width), allowzero=1)
    return _as(g, permuted(blocks, perm), (batch, depth, height * n, width * n))


@operator("SpaceToDepth")
def space_to_depth(
    g: Builder, x: ModelValue, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> ModelValue:
    (batch, channels, height, width), n = x.shape, blocksize
    rows, columns = height // n, width // n
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = g.op("Reshape", x, (batch, channels, rows, n, columns, n), allowzero=1)
    return _as(g, permuted(blocks, perm), (batch, channels * n * n, rows, columns))


@operator("Expand", folds=False)
def expand(g: Builder, x: ModelValue, shape: ModelValue) -> ModelValue:
    sizes = broadcast_shape(g.require, x.shape, shape.items())
    if same(sizes, x.shape):
        return x
    is_fixed = all(isinstance(size, int) for size in sizes)
    if isinstance(x, HostValue) and is_fixed and product(sizes) <= _MOST_FILLED:
        return HostValue(np.broadcast_to(x.array, sizes), x.dtype)
    return stretched(g, x, sizes)


@operator("ConstantOfShape", folds=False)
def constant_of_shape(
    g: Builder, shape: ModelValue, *, value: NDArray[Any] | None = None
) -> ModelValue:
    fill = np.zeros((), "f4") if value is None else value.reshape(())
    return expand(g, HostValue(fill), shape)


@operator("Tile")
def tile(g: Builder, x: ModelValue, repeats: ModelValue) -> ModelValue:
    # Each axis that is repeated gets another before it, which is stretched.
    pairs = list(zip(repeats.items(), x.shape, strict=True))
    runs = [(n,) if same(r, 1) else (r,) if same(n, 1) else (r, n) for r, n in pairs]
    before = [(1, n)[-len(run) :] for run, (_, n) in zip(runs, pairs, strict=True)]
    wide = stretched(g, reshaped(g, x, sum(before, ())), sum(runs, ()))
    return reshaped(g, wide, tuple(r * n for r, n in pairs))


@operator("Range")
def count(
    g: Builder,
    start: ModelValue,
    limit: ModelValue,
    delta: ModelValue,
    *,
    stash_type: int = 1,
) -> Any:
    (first,), (last,), (step,) = start.items(), limit.items(), delta.items()
    span = arithmetic.held(last - first, start.dtype)
    length = arithmetic.ceil(arithmetic.held(span / step, start.dtype))
    length = arithmetic.form("max", length, 0)
    numbers = GpuValue(g.ops["steps/count_up"](length=length), np.dtype("i4"))
    # An f16 is rounded once, and an integer may wrap on its way to a result that fits.
    result = g.op("Cast", numbers, to=1) if start.dtype.kind == "f" else numbers
    if start.dtype == INT64 and not same((first, step), (0, 1)):
        end = first + (length - 1) * step
        for fits in end >= I32[0], end <= I32[1]:
            test = arithmetic.form("or", length == 0, fits)
            g.require(
                test, "it reaches ", end, ", which does not fit the GPU's 32 bits"
            )
    for kernel, operand, neutral in ("mul", delta, 1), ("add", start, 0):
        if not same(operand.items()[0], neutral):
            number = g.as_number(operand)
            result = GpuValue(g.ops[kernel](result.data, number), result.dtype)
    return g.result(result.data, start.dtype)


@operator("Concat")
def concat(g: Builder, *inputs: ModelValue, axis: int) -> ModelValue:
    axis, order = inputs[0].axis(axis), lead_order(inputs, inputs[0].rank)
    first = lead_order(inputs[:1], inputs[0].rank)
    # A cache that is extended keeps its order, where that only moves whole rows.
    if isinstance(inputs[0], GpuValue) and first[-1] == order[-1] != axis:
        order = first
    parts = [x for x in inputs if not same(x.shape[axis], 0)] or inputs[:1]
    if len(parts) == 1:
        return parts[0]
    type = g.precision.type_for(*parts)
    tensors = (g.tensor(x, order, type) for x in parts)
    joined = g.ops.concat(*tensors, axis=order.index(axis))
    return GpuValue(joined, dtype_among(*inputs), order)
