"""Indices that only count, as a Range or a slice of a table of positions does.

A *ramp* is a tensor of integers that grows by a fixed step along each axis. Gathering
by one is often a slice or a reshape, and its first element may settle a comparison
with it, so that the ramp itself is never made.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._array.layout import reshaped, stretched
from ..._array.moves import span_of
from ..._array.spans import among
from ..builder import Builder
from ..operators.indexing import cuts_of
from ..registry import pattern
from ..values import (
    BOOL,
    GpuValue,
    HostValue,
    ModelValue,
    Origin,
    Shape,
    Size,
    form,
    product,
    same,
)
from .matching import either_way, fill_of

_DEEPEST = 16
_RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")


@dataclass(frozen=True)
class Ramp:
    start: Size
    steps: Shape  # One for each axis, and 0 where that has a size of 1.


def ramp_of(value: ModelValue, depth: int = _DEEPEST) -> Ramp | None:
    if value.dtype.kind != "i" or value.dtype.itemsize < 4 or not depth:
        return None
    if isinstance(value, HostValue):
        return _of_known(value)
    if not (made := value.origin) or not (found := _of_node(value, made, depth - 1)):
        return None
    pairs = zip(found.steps, value.shape, strict=True)
    return Ramp(found.start, tuple(0 if same(n, 1) else step for step, n in pairs))


def _of_known(value: HostValue) -> Ramp | None:
    array = value.array
    if array.size == 1:
        return Ramp(value.items()[0], (0,) * value.rank)
    if value.is_free or not array.size:
        return None
    steps = [np.diff(array, axis=axis) for axis in range(value.rank)]
    if any(step.size and step.min() != step.max() for step in steps):
        return None
    return Ramp(
        int(array.flat[0]), tuple(int(s.flat[0]) if s.size else 0 for s in steps)
    )


def _of_node(value: ModelValue, made: Origin, depth: int) -> Ramp | None:
    if made.op == "Range":
        return Ramp(made.inputs[0].items()[0], made.inputs[2].items())
    if made.op in ("Add", "Mul"):
        a, b = (_spread(x, value.shape, depth) for x in made.inputs)
        if not a or not b:
            return None
        if made.op == "Add":
            return Ramp(
                a.start + b.start, tuple(map(sum, zip(a.steps, b.steps, strict=True)))
            )
        for line, flat in ((a, b), (b, a)):
            if all(same(step, 0) for step in flat.steps):
                return Ramp(
                    line.start * flat.start, tuple(s * flat.start for s in line.steps)
                )
        return None
    if made.op in ("Expand", "Cast"):
        return _spread(made.inputs[0], value.shape, depth)
    if made.op not in (*_RESHAPES, "Slice"):
        return None
    if not (ramp := ramp_of(x := made.inputs[0], depth)):
        return None
    if made.op == "Slice":
        start, steps = ramp.start, list(ramp.steps)
        for axis, cut in cuts_of(*made.inputs).items():
            if cut[2] < 0:
                return None
            start += span_of(x.shape[axis], cut)[0] * steps[axis]
            steps[axis] *= cut[2]
        return Ramp(start, tuple(steps))
    old, new = (
        [i for i, n in enumerate(v.shape) if not same(n, 1)] for v in (x, value)
    )
    if not same([x.shape[i] for i in old], [value.shape[i] for i in new]):
        return None
    moved = {i: ramp.steps[j] for i, j in zip(new, old, strict=True)}
    return Ramp(ramp.start, tuple(moved.get(i, 0) for i in range(value.rank)))


def _spread(value: ModelValue, shape: Shape, depth: int) -> Ramp | None:
    """Return a ramp as it is once broadcast."""
    if not (ramp := ramp_of(value, depth)):
        return None
    added = len(shape) - value.rank
    for step, own, size in zip(ramp.steps, value.shape, shape[added:], strict=True):
        if not same(step, 0) and not same(own, size):  # A call may make it 1.
            return None
    return Ramp(ramp.start, (0,) * added + ramp.steps)


def _rows(g: Builder, x: ModelValue, ramp: Ramp, shape: Shape) -> ModelValue | None:
    """Return the rows of x that a ramp names, if they are a run of neighbours."""
    held = tuple(1 if same(s, 0) else n for s, n in zip(ramp.steps, shape, strict=True))
    for axis, step in enumerate(ramp.steps):
        if not same(step, 0) and not same(step, product(held[axis + 1 :])):
            return None
    if (ramp.start >= 0) is not True:
        return None
    count, row = product(held), x.shape[1:]
    end = ramp.start + count
    if not same(ramp.start, 0):  # No rows are needed for none, wherever they start.
        end = form("if", count > 0, end, 0)
    g.require(end <= x.shape[0], "it needs ", end, " rows of a table of ", x.shape[0])
    if not same(count, x.shape[0]):
        take = g.ops["steps/take_part"]
        run = take(g.tensor(x), start=ramp.start * product(row), shape=(count, *row))
        x = among(GpuValue(run, x.dtype), x)
    return stretched(g, reshaped(g, x, held + row), shape + row)


@pattern("Gather")
def rows(g: Builder, node: Origin) -> Any:
    x, indices = node.inputs
    if x.axis(node.attributes.get("axis", 0)) or indices.constant() is not None:
        return None
    ramp = ramp_of(indices)
    return ramp and _rows(g, x, ramp, indices.shape)


@pattern("GatherND")
def rows_by_parts(g: Builder, node: Origin) -> Any:
    """Each coordinate must count through its whole axis, as in `mask[i, j]`."""
    x, indices = node.inputs
    made = indices.made_by("Concat")
    if not made or node.attributes.get("batch_dims", 0):
        return None
    if not same(indices.shape[-1], len(made.inputs)) or len(made.inputs) > x.rank:
        return None
    shape, steps = indices.shape[:-1], [0] * (indices.rank - 1)
    for size, part in zip(x.shape, made.inputs, strict=False):
        if not (ramp := ramp_of(part)) or not same(part.shape, (*shape, 1)):
            return None
        moving = [
            (s, n) for s, n in zip(ramp.steps, shape, strict=False) if not same(s, 0)
        ]
        if not same(ramp.start, 0) or not same(moving or [(1, 1)], [(1, size)]):
            return None
        steps = [a * size + b for a, b in zip(steps, ramp.steps, strict=False)]
    depth = len(made.inputs)
    table = reshaped(g, x, (product(x.shape[:depth]), *x.shape[depth:]))
    return _rows(g, table, Ramp(0, tuple(steps)), shape)


@pattern("GreaterOrEqual")
def always(g: Builder, node: Origin) -> Any:
    x, least = node.inputs
    if least.number() is None or least.rank > x.rank or not (ramp := ramp_of(x)):
        return None
    if all((n >= 0) is True for n in (ramp.start - least.number(), *ramp.steps)):
        return g.op("Expand", HostValue.of(True, BOOL), x.shape)
    return None


@pattern("And")
def with_true(g: Builder, node: Origin) -> Any:
    for x, other in either_way(node):
        if fill_of(other) is True:
            return g.op("Expand", x, other.shape)
    return None
