"""Arithmetic on shapes and strides, for manifests' expressions."""

import math
from typing import Any

from .tape import call

Shape = tuple[int, ...]

MAX_TENSOR_RANK = 32
_MAX_EMPTY_SPAN = 2**40


def overflows_though_empty(shape: Shape) -> bool:
    """NumPy refuses sizes whose product overflows, though another of them is 0."""
    return 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_SPAN


def as_shape(value: Any) -> Shape:
    shape = value if isinstance(value, tuple) else (value,)
    for dim in shape:
        if dim.__class__ is not int or dim < 0:
            raise ValueError(f"{value!r} is not a shape")
    if len(shape) > MAX_TENSOR_RANK:
        raise ValueError(f"a shape may have at most {MAX_TENSOR_RANK} dimensions")
    if 0 in shape and overflows_though_empty(shape):
        raise ValueError(f"{list(shape)} is too large, even for an empty tensor")
    return shape


def strides(shape: Shape) -> Shape:
    result, step = [], 1
    for dim in reversed(shape):
        result.append(step)
        step *= dim
    return tuple(reversed(result))


def _common(shapes: tuple[Shape, ...]) -> Shape | None:
    """Return the shape that all broadcast to, if there is one."""
    common: Shape = tuple(shapes[0])
    for shape in shapes[1:]:
        if len(shape) > len(common):
            common, shape = tuple(shape), common
        lead = len(common) - len(shape)
        if common[lead:] != shape:
            sizes = list(common)
            for axis, size in enumerate(shape, lead):
                if sizes[axis] == 1:
                    sizes[axis] = size
                elif size not in (1, sizes[axis]):
                    return None
            common = tuple(sizes)
    return common


def can_broadcast(*shapes: Shape) -> bool:
    return _common(shapes) is not None


def broadcast(*shapes: Shape) -> Shape:
    if (common := _common(shapes)) is None:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return common


def broadcast_strides(shape: Shape, to: Shape) -> Shape:
    is_tail = shape == to[len(to) - len(shape) :]
    if not is_tail and broadcast(shape, to) != to:
        raise ValueError(f"shape {shape} does not broadcast to {to}")
    result, step, axis = [0] * len(to), 1, len(to)
    for dim in reversed(shape):
        axis -= 1
        if dim != 1:
            result[axis] = step
            step *= dim
    return tuple(result)


def merge(shape: Shape, *stride_sets: Shape) -> tuple[Shape, ...]:
    """Drop ones, and join neighbours that every set of strides walks as one."""
    merged: list[Shape] = []
    for column in zip(shape, *stride_sets, strict=True):
        if (dim := column[0]) == 1:
            continue
        if merged and merged[-1][1:] == tuple([step * dim for step in column[1:]]):
            column = dim * merged.pop()[0], *column[1:]
        merged.append(column)
    if 0 in shape or not merged:
        return (0 if 0 in shape else 1,), *[(1,)] * len(stride_sets)
    return tuple(zip(*merged, strict=True))


def permute(items: Shape, perm: Shape) -> Shape:
    return tuple(items[axis] for axis in perm)


def put(items: Shape, places: Shape, value: int) -> Shape:
    return tuple(value if i in places else item for i, item in enumerate(items))


def wrap_axes(axes: Shape, rank: int) -> Shape:
    return tuple(axis + rank if axis < 0 else axis for axis in axes)


def times(a: Shape, b: Shape) -> Shape:
    return tuple(_whole(x) * _whole(y) for x, y in zip(a, b, strict=True))


def _whole(number: Any) -> Any:
    return number if number.__class__ is int else call(int, number)


def _sliced(measure: Any, shape: Shape, *cuts: Shape) -> Shape:
    """Measure what each size keeps, given the starts, ends and steps of the first."""
    each = [*zip(*cuts, strict=True)]
    each += [None] * (len(shape) - len(each))  # type: ignore[list-item]
    return tuple(measure(size, cut) for size, cut in zip(shape, each, strict=True))


def _first(size: int, cut: Shape) -> int:
    return next(iter(range(size)[slice(*cut)]), 0)


def _length(size: int, cut: Shape) -> int:
    return len(range(size)[slice(*cut)])


def slice_starts(shape: Shape, *cuts: Shape) -> Shape:
    return _sliced(lambda n, cut: call(_first, n, cut) if cut else 0, shape, *cuts)


def slice_shape(shape: Shape, *cuts: Shape) -> Shape:
    return _sliced(lambda n, cut: call(_length, n, cut) if cut else n, shape, *cuts)
