"""Operators that pick elements by their places."""

from typing import Any

from ..._graph import symbolic
from ..._graph.free_values import unwrap, wrap
from ..arithmetic import form
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, ModelValue, Size, same
from .integers import inside

# Exporters write "to the end" as int64's largest.
_FAR = 2**31 - 1

Cut = tuple[Size, Size, int]  # A start, a stop and a step, as in Python.


def cuts_of(
    x: ModelValue,
    starts: ModelValue,
    ends: ModelValue,
    axes: ModelValue | None = None,
    steps: ModelValue | None = None,
) -> dict[int, Cut]:
    """Return a Slice's cuts by axis."""
    first, last = (
        [min(max(n, -_FAR), _FAR) if isinstance(n, int) else n for n in v.items()]
        for v in (starts, ends)
    )
    along = map(x.axis, axes.fixed()) if axes else range(len(first))
    by = steps.fixed() if steps else (1,) * len(first)
    return dict(zip(along, zip(first, last, by, strict=True), strict=True))


def span_of(size: Size, cut: Cut) -> tuple[Size, Size]:
    """Return a cut's first index and its length."""
    first, length = wrap(symbolic.cut(unwrap(size), *unwrap(cut)), {})
    return first, length


def sliced(g: Builder, x: ModelValue, cuts: dict[int, Cut]) -> ModelValue:
    shape, x, moved = list(x.shape), g.on_device(x), {}
    for axis, (start, stop, step) in cuts.items():
        g.require(step != 0, "a step may not be 0")
        if step < 0:  # Where Python would give nothing, ONNX starts at element 0.
            start = form("max", start, -shape[axis])
        shape[axis] = span_of(shape[axis], (start, stop, step))[1]
        is_whole = step > 0 and same(shape[axis], x.shape[axis])
        is_stretched = same(x.held[axis], 1) and not same(x.shape[axis], 1)
        if not is_whole and not is_stretched:
            moved[axis] = start, stop, step
    if not moved:
        return (
            x
            if same(shape, x.shape)
            else GpuValue(x.data, x.dtype, x.order, tuple(shape))
        )
    if not all(same(x.held[axis], x.shape[axis]) for axis in moved):
        return sliced(g, GpuValue(g.tensor(x, x.order), x.dtype, x.order), cuts)
    each = (moved.get(axis, (0, _FAR, 1)) for axis in x.order)
    starts, ends, steps = zip(*each, strict=True)
    data = g.ops.slice(x.data, starts=starts, ends=ends, steps=steps)
    return GpuValue(data, x.dtype, x.order, tuple(shape))


@operator("Slice")
def slice_(
    g: Builder,
    x: ModelValue,
    starts: ModelValue,
    ends: ModelValue,
    axes: ModelValue | None = None,
    steps: ModelValue | None = None,
) -> ModelValue:
    return sliced(g, x, cuts_of(x, starts, ends, axes, steps))


@operator("Split", outputs=None)
def split(
    g: Builder,
    x: ModelValue,
    split: ModelValue | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Any]:
    whole, start, parts = x.shape[axis := x.axis(axis)], 0, []
    each = (whole + outputs - 1) // outputs
    rest = whole - each * (outputs - 1)
    sizes = split.items() if split else (*[each] * (outputs - 1), rest)
    g.require(sum(sizes) == whole, "cannot split ", whole, " into ", sizes)
    for size in sizes:
        part = g.op("Slice", x, (start,), (start + size,), (axis,))
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        parts.append(g.op("Reshape", part, shape, allowzero=1))
        start += size
    return parts


@operator("Gather")
def gather(
    g: Builder, x: ModelValue, indices: ModelValue, *, axis: int = 0
) -> ModelValue:
    axis = x.axis(axis)
    return gathered(g, x, inside(g, indices, x.shape[axis]), axis)


def gathered(g: Builder, x: ModelValue, indices: ModelValue, axis: int = 0) -> GpuValue:
    """Return the slices at indices that need no check."""
    data, order = g.as_it_lies(x, g.precision.type_of_table(x))
    # Equal indices give equal slices, so those stay stretched.
    picks = g.on_device(indices)
    place, rank = order.index(axis), indices.rank
    moved = [a + (rank - 1) * (a > axis) for a in order]
    moved[place : place + 1] = (axis + a for a in picks.order)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    taken = g.ops.gather(data, picks.data, axis=place)
    return GpuValue(taken, x.dtype, tuple(moved), shape)
