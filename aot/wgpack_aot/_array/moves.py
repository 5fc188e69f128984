"""Operations that move elements by their places alone. Fusion makes them index maps."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._graph.symbols import symbolic
from .._graph.symbols.free_values import unwrap, wrap
from .builder import ArrayBuilder, Cut, dtype_among
from .orders import lead_order
from .spans import among
from .values import Array, GpuValue, HostValue, Size, form, same

# No axis is this long, so as an end of a cut it means "all the way".
FAR = 2**31 - 1
WHOLE, BACKWARD = (0, FAR, 1), (-1, -FAR, -1)


def span_of(size: Size, cut: Cut) -> tuple[Size, Size]:
    """Return a cut's first index and its length."""
    first, length = wrap(symbolic.cut(unwrap(size), *unwrap(cut)), {})
    return first, length


def sliced(g: ArrayBuilder, x: Array, cuts: Mapping[int, Cut]) -> Array:
    """`cuts` are by axis."""
    shape, x = list(x.shape), g.placed(x)
    for axis, cut in cuts.items():
        g.require(cut[2] != 0, "a step may not be 0")
        shape[axis] = span_of(shape[axis], cut)[1]
    is_fixed = all(isinstance(n, int) for cut in cuts.values() for n in cut)
    if isinstance(x, HostValue) and is_fixed:
        slices: Any = (*(slice(*cuts.get(a, WHOLE)) for a in range(x.rank)), ...)
        return x.holding(x.array[slices])
    cuts = {
        axis: cut
        for axis, cut in cuts.items()
        if cut[2] < 0 or not same(shape[axis], x.shape[axis])
    }
    if not cuts:
        return x
    x = g.on_device(x)
    # Along an axis that is stretched, a cut only changes how far.
    data, moved = x.data, {a: cut for a, cut in cuts.items() if not same(x.held[a], 1)}
    if not all(same(x.held[axis], x.shape[axis]) for axis in moved):
        data, moved = g.tensor(x, x.order), cuts
    if moved:
        starts, ends, steps = zip(*(moved.get(a, WHOLE) for a in x.order), strict=True)
        data = g.ops.slice(data, starts=starts, ends=ends, steps=steps)
    made = among(GpuValue(data, x.dtype, x.order, tuple(shape)), x)
    g.slices[made] = x, cuts
    return made


def flipped(g: ArrayBuilder, x: Array, axes: Sequence[int]) -> Array:
    return sliced(g, x, dict.fromkeys(axes, BACKWARD))


def rolled(g: ArrayBuilder, x: Array, shifts: Mapping[int, Size]) -> Array:
    data, order = g.as_it_lies(x, g.precision.type_for(x))
    made = g.ops["steps/roll"](data, shifts=tuple(shifts.get(a, 0) for a in order))
    return among(GpuValue(made, x.dtype, order), x)


def windows(g: ArrayBuilder, x: Array, axis: int, size: Size) -> Array:
    """Return every run of so many neighbours along an axis, on a new last axis."""
    data, order = g.as_it_lies(x)
    made = g.ops["steps/windows"](data, axis=order.index(axis), size=size)
    return among(GpuValue(made, x.dtype, (*order, x.rank)), x)


def padded(
    g: ArrayBuilder,
    x: Array,
    ends: Mapping[int, tuple[Size, Size]],
    mode: str = "constant",
    fill: Array | None = None,
) -> Array:
    """`ends` has the sizes before and after each axis. A negative one cuts."""
    if all(same(pair, (0, 0)) for pair in ends.values()):
        return x
    type = g.precision.type_for(x, fill)
    data, order = g.as_it_lies(x, type)
    if (value := fill and g.as_number(fill)) is None and fill:
        value = g.tensor(fill, type=type)
    pads = tuple(ends.get(axis, (0, 0))[end] for end in (0, 1) for axis in order)
    return GpuValue(g.ops.pad(data, value, pads=pads, mode=mode), x.dtype, order)


def joined(g: ArrayBuilder, arrays: Sequence[Array], axis: int) -> Array:
    rank = arrays[0].rank
    order, first = lead_order(arrays, rank), lead_order(arrays[:1], rank)
    # A cache that is extended keeps its order, where that only moves whole rows.
    if isinstance(arrays[0], GpuValue) and first[-1] == order[-1] != axis:
        order = first
    parts = [x for x in arrays if not same(x.shape[axis], 0)] or arrays[:1]
    if len(parts) == 1:
        return parts[0]
    if roll := _as_roll(g, parts, axis):
        return roll
    type = g.precision.type_for(*parts)
    tensors = (g.tensor(x, order, type) for x in parts)
    made = g.ops.concat(*tensors, axis=order.index(axis))
    return among(GpuValue(made, dtype_among(*arrays), order), *parts)


def _as_roll(g: ArrayBuilder, parts: Sequence[Array], axis: int) -> Array | None:
    """Return `x[k:]` joined to `x[:k]` as a roll of x, or None for any other parts."""
    if len(parts) != 2 or not all(part in g.slices for part in parts):
        return None
    (x, tail), (other, head) = (g.slices[part] for part in parts)
    if x is not other or not list(tail) == list(head) == [axis]:
        return None
    size = x.shape[axis]
    (turn, end, step), (start, stop, other_step) = tail[axis], head[axis]
    first, last, begun, stopped = (_place(n, size) for n in (turn, end, start, stop))
    if not same((step, other_step, begun, stopped, last), (1, 1, 0, first, size)):
        return None
    return rolled(g, x, {axis: -first})


def _place(index: Size, size: Size) -> Size:
    """Return where a cut starts or stops, from 0 to `size`."""
    return form("min", span_of(size, (index, FAR, 1))[0], size)
