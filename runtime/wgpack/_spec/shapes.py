"""Arithmetic on shapes and strides, for manifests' expressions."""

import math
from itertools import zip_longest
from typing import Any

Shape = tuple[int, ...]

MAX_TENSOR_RANK = 32
_MAX_EMPTY_SPAN = 2**40


def overflows_though_empty(shape: Shape) -> bool:
    """NumPy refuses sizes whose product overflows, though another of them is 0."""
    return 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_SPAN


def as_shape(value: Any) -> Shape:
    shape = value if isinstance(value, tuple) else (value,)
    for dim in shape:
        if type(dim) is not int or dim < 0:
            raise ValueError(f"{value!r} is not a shape")
    if len(shape) > MAX_TENSOR_RANK:
        raise ValueError(f"a shape may have at most {MAX_TENSOR_RANK} dimensions")
    if overflows_though_empty(shape):
        raise ValueError(f"{list(shape)} is too large, even for an empty tensor")
    return shape


def strides(shape: Shape) -> Shape:
    result, step = [], 1
    for dim in reversed(shape):
        result.append(step)
        step *= dim
    return tuple(reversed(result))


def _columns(shapes: tuple[Shape, ...]) -> list[set[int]]:
    """The sizes other than 1 in each dimension, aligned at the last."""
    aligned = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [set(column) - {1} for column in aligned][::-1]


def can_broadcast(*shapes: Shape) -> bool:
    return all(len(sizes) <= 1 for sizes in _columns(shapes))


def broadcast(*shapes: Shape) -> Shape:
    if not can_broadcast(*shapes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(min(sizes, default=1) for sizes in _columns(shapes))


def broadcast_strides(shape: Shape, to: Shape) -> Shape:
    if broadcast(shape, to) != to:
        raise ValueError(f"shape {shape} does not broadcast to {to}")
    own = (0 if d == 1 else s for d, s in zip(shape, strides(shape), strict=True))
    return (0,) * (len(to) - len(shape)) + tuple(own)


def merge(shape: Shape, *stride_sets: Shape) -> tuple[Shape, ...]:
    """Drop ones, and join neighbours that every set of strides walks as one."""
    merged: list[Shape] = []
    for dim, *steps in zip(shape, *stride_sets, strict=True):
        if dim == 1:
            continue
        if merged and merged[-1][1:] == tuple(step * dim for step in steps):
            dim *= merged.pop()[0]
        merged.append((dim, *steps))
    if 0 in shape or not merged:
        merged = [(0 if 0 in shape else 1, *(1 for _ in stride_sets))]
    return tuple(zip(*merged, strict=True))


def permute(items: Shape, perm: Shape) -> Shape:
    return tuple(items[axis] for axis in perm)


def wrap_axes(axes: Shape, rank: int) -> Shape:
    return tuple(axis + rank if axis < 0 else axis for axis in axes)


def times(a: Shape, b: Shape) -> Shape:
    return tuple(int(x) * int(y) for x, y in zip(a, b, strict=True))


def _ranges(shape: Shape, starts: Shape, ends: Shape, steps: Shape) -> list[range]:
    cuts = [slice(*cut) for cut in zip(starts, ends, steps, strict=True)]
    cuts += [slice(None)] * (len(shape) - len(cuts))
    return [range(dim)[cut] for dim, cut in zip(shape, cuts, strict=True)]


def slice_starts(shape: Shape, starts: Shape, ends: Shape, steps: Shape) -> Shape:
    return tuple(r.start if r else 0 for r in _ranges(shape, starts, ends, steps))


def slice_shape(shape: Shape, starts: Shape, ends: Shape, steps: Shape) -> Shape:
    return tuple(len(r) for r in _ranges(shape, starts, ends, steps))
