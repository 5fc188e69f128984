"""Moves whose places rest on the count. Each becomes a gather, which fuses too.

A rule returns None if its call is right as it stands.
"""

from typing import Any

from ..interface import params_of
from ..model import Call, Reshape, TraceError
from ..passes.rewriting import END
from ..symbols.free_values import wrap
from ..symbols.sizes import Size, multiply
from ..symbols.symbolic import cut, size_of
from ..tracing.tensors import TracedTensor
from .counts import Counts


def operands(counts: Counts, call: Call) -> list[Any]:
    """Return a call's inputs in order, as tensors, numbers or None."""
    given = (call.args.get(slot.name) for slot in call.kernel.inputs)
    reads = call.reads()
    return [counts.tracer.tensor(x) if x in reads else wrap(x, {}) for x in given]


def shape_of(call: Call) -> Any:
    return call.makes()[0].shape


def _moved(
    counts: Counts, x: TracedTensor, axis: int, length: Size, first: Any, step: int = 1
) -> Any:
    """Return `x[first + step * arange(length)]` along an axis."""
    places = counts.places((length,), 0) * step + counts.true(first)
    return counts.op("gather", x, places, axis=axis)


def reshape(counts: Counts, node: Reshape) -> Any:
    """The live elements stay in order. They move only if a live axis gains others."""
    shapes: list[Any] = [node.source.shape, node.result.shape]
    spans = [
        [size_of(shape[i:]) for i, size in enumerate(shape) if counts.rests(size)]
        for shape in shapes
    ]
    if spans[0] == spans[1]:
        return None
    before, after = shapes
    place: Any = counts.tensor(0)
    for axis, size in enumerate(after):
        place = place * counts.true(size) + counts.places(after, axis)
    held: Any = counts.tensor(0)
    for axis in reversed(range(len(before))):
        size = counts.tensor(before[axis])
        outer = counts.op("div", place, size)
        step = wrap(size_of(before[axis + 1 :]), {})
        held, place = held + (place - outer * size) * step, outer
    flat = counts.tracer.tensor(node.source).reshape(wrap(size_of(before), {}))
    return counts.op("gather", flat, held)


def slice_(counts: Counts, call: Call) -> Any:
    (x,), params = operands(counts, call), params_of(call.kernel, call.args)
    starts, ends = list(params["starts"]), list(params["ends"])
    steps, moving = list(params["steps"] or [1] * len(starts)), {}
    for axis, step in enumerate(steps):
        if not isinstance(step, int):
            raise TraceError("a slice of what grows must have a fixed step")
        first, length = cut(x.sizes[axis], starts[axis], ends[axis], step)
        if counts.rests(first):
            moving[axis] = length, first, step
            starts[axis], ends[axis], steps[axis] = 0, END, 1
    if not moving:
        return None
    x = counts.op("slice", x, starts=starts, ends=ends, steps=steps)
    for axis, how in moving.items():
        x = _moved(counts, x, axis, *how)
    return x


def take_part(counts: Counts, call: Call) -> Any:
    (x,), shape, start = operands(counts, call), shape_of(call), call.args["start"]
    if size_of(x.sizes) == 1:  # It is a fill.
        return None
    if counts.rests((x.sizes[1:], shape[1:])):
        raise TraceError("rows that grow cannot be picked by a range")
    return _moved(counts, x.reshape(x.size), 0, size_of(shape), start)


def gather(counts: Counts, call: Call) -> Any:
    x, indices = operands(counts, call)
    axis = params_of(call.kernel, call.args)["axis"]
    if not x.sizes or not counts.rests(size := x.sizes[axis]):
        return None
    if not isinstance(indices, TracedTensor) or indices.dtype.kind == "i":
        indices = counts.tensor(0) + indices
        indices = counts.op("where", indices < 0, indices + counts.true(size), indices)
    return counts.op("gather", x, indices, axis=axis)


def concat(counts: Counts, call: Call) -> Any:
    (a, b), shape = operands(counts, call), shape_of(call)
    axis = params_of(call.kernel, call.args)["axis"] % len(shape)
    if not counts.rests(size := a.sizes[axis]):
        return None
    first = _moved(counts, a, axis, shape[axis], 0)
    second = _moved(counts, b, axis, shape[axis], multiply(size, -1))
    is_first = counts.places(shape, axis) < counts.true(size)
    return counts.op("where", is_first, first, second)


def pad(counts: Counts, call: Call) -> Any:
    (x, fill), shape = operands(counts, call), shape_of(call)
    params, rank = params_of(call.kernel, call.args), len(shape)
    pads, sizes = list(params["pads"]), x.sizes
    moving = [
        axis
        for axis in range(rank)
        if pads[axis::rank] != [0, 0] and counts.rests((sizes[axis], *pads[axis::rank]))
    ]
    if not moving:
        return None
    if params["mode"] != "constant":
        raise TraceError("an axis that grows can be padded only with a constant")
    befores = {axis: pads[axis] for axis in moving}
    for axis in moving:
        pads[axis::rank] = 0, 0
    x = counts.op("pad", x, fill, pads=pads)
    for axis, before in befores.items():
        x = _moved(counts, x, axis, shape[axis], multiply(before, -1))
        place = counts.places(shape, axis) - counts.true(before)
        is_in = counts.op("logical_and", place >= 0, place < counts.true(sizes[axis]))
        x = counts.op("where", is_in, x, 0 if fill is None else fill)
    return x


def scatter(counts: Counts, call: Call) -> Any:
    """The updates that are not live go to one more row, which is then cut off."""
    x, indices, updates = operands(counts, call)
    rows, op = x.shape[0], counts.op
    indices, size = op("cast", indices, to="i32"), counts.tensor(x.sizes[0])
    if (live := counts.live(indices.sizes)) is not None:
        indices, size = op("where", live, indices, 0), op("where", live, size, 1)
    indices = op("steps/check_index", indices, size)
    indices = op("where", indices < 0, indices + size, indices)
    pads = (*[0] * x.ndim, 1, *[0] * (x.ndim - 1))
    table, combine = op("pad", x, pads=pads), call.args.get("combine")
    op("scatter", table, counts.filled(indices, rows), updates, combine=combine)
    return op("slice", table, starts=(0,), ends=(rows,))
