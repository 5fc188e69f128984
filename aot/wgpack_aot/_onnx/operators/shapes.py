"""Operators that ask for a shape or give another. Few of them move an element."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..._array.broadcasting import broadcast_shape
from ..._array.creation import progression
from ..._array.layout import reshaped, stretched, tiled, transposed
from ..._array.moves import joined
from ..._array.reading import read_float
from ..._graph.symbols import reshaping
from ..._graph.symbols.free_values import unwrap, wrap
from ..._graph.symbols.sizes import parts_of
from .. import arithmetic
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, HostValue, ModelValue, Shape, Size, form, product, same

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
    def meant(axis: int, size: Size) -> Size:
        if unwrap(size) in g.elements - g.sizes and axis < x.rank:
            return form("if", size == 0, x.shape[axis], size)
        return x.shape[axis] if same(size, 0) else size

    wanted = shape.items()
    wanted = wanted if allowzero else tuple(map(meant, range(len(wanted)), wanted))
    sizes, tests = reshaping.reshaped(unwrap(product(x.shape)), unwrap(wanted))
    for test in tests:
        g.require(test, "cannot reshape ", x.shape, " to ", wanted)
    return _as(g, x, wrap(sizes, {}))


def _as(g: Builder, x: ModelValue, shape: Shape) -> ModelValue:
    return x if same(x.shape, shape) else reshaped(g, x, shape)


@operator("Flatten")
def flatten(g: Builder, x: ModelValue, *, axis: int = 1) -> ModelValue:
    return _as(g, x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze", limits="without `axes`, a call may make no free size 1")
def squeeze(g: Builder, x: ModelValue, axes: ModelValue | None = None) -> ModelValue:
    if axes:
        gone = [x.axis(axis) for axis in axes.fixed()]
    else:
        gone = [axis for axis, size in enumerate(x.shape) if same(size, 1)]
        for axis in (axis for axis in range(x.rank) if axis not in gone):
            problem = (
                f"it has no axes, and was baked to keep axis {axis}, which is 1 in "
            )
            g.require(x.shape[axis] != 1, problem, x.shape, "; fix that size at 1")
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
    return transposed(g, x, perm)


@operator("DepthToSpace")
def depth_to_space(
    g: Builder, x: ModelValue, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> ModelValue:
    (batch, channels, height, width), n = x.shape, blocksize
    depth = channels // (n * n)
    split = (n, n, depth) if mode == "DCR" else (depth, n, n)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = g.op("Reshape", x, (batch, *split, height, width), allowzero=1)
    return _as(g, transposed(g, blocks, perm), (batch, depth, height * n, width * n))


@operator("SpaceToDepth")
def space_to_depth(
    g: Builder, x: ModelValue, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> ModelValue:
    (batch, channels, height, width), n = x.shape, blocksize
    rows, columns = height // n, width // n
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = g.op("Reshape", x, (batch, channels, rows, n, columns, n), allowzero=1)
    return _as(g, transposed(g, blocks, perm), (batch, channels * n * n, rows, columns))


def _sizes(g: Builder, shape: ModelValue) -> Shape:
    """Data may hold anything, so a size that comes of it is checked."""

    def checked(size: Size) -> Size:
        if g.elements.isdisjoint(parts_of(unwrap(size))):
            return size
        g.require(size >= 0, "a size may not be negative, as in ", shape.items())
        return form("max", size, 0)

    return tuple(map(checked, shape.items()))


@operator("Expand", folds=False)
def expand(g: Builder, x: ModelValue, shape: ModelValue) -> ModelValue:
    sizes = broadcast_shape(g.require, x.shape, _sizes(g, shape))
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
    return tiled(g, x, _sizes(g, repeats))


@operator("Range")
def count(
    g: Builder,
    start: ModelValue,
    limit: ModelValue,
    delta: ModelValue,
    *,
    stash_type: int = 1,
) -> Any:
    """The length is worked out in doubles, as ONNX Runtime and NumPy do it."""
    ends = start, limit, delta
    is_narrowed = start.dtype == "f8" and any(isinstance(x, GpuValue) for x in ends)
    if start.dtype.kind == "f":
        start, limit, delta = (read_float(g, x) for x in ends)
    (first,), (last,), (step,) = (x.items() for x in (start, limit, delta))
    g.require(step != 0, "its step may not be 0")
    steps = (last - first) / step
    # The GPU held such doubles in f32, whose rounding must not add an element.
    length = arithmetic.ceil(form("to_f32", steps) if is_narrowed else steps)
    return progression(g, start, delta, form("max", length, 0), start.dtype)


@operator("Concat")
def concat(g: Builder, *inputs: ModelValue, axis: int) -> ModelValue:
    return joined(g, inputs, inputs[0].axis(axis))
