"""NumPy's basic indexing, read and written: `x[1:-1, None, ..., 2]`."""

from typing import Any

from .._graph.symbols.free_values import unwrap
from .._graph.symbols.sizes import is_whole
from .builder import ArrayBuilder, Cut
from .layout import broadcast_to, reshaped
from .moves import FAR, sliced, span_of
from .spans import among
from .values import Array, GpuValue, Shape, Size, Unsupported, form, same


def indexed(g: ArrayBuilder, x: Array, index: Any) -> Array:
    cuts, _, shape = _parsed(g, x, index)
    part = sliced(g, x, cuts)
    return part if same(part.shape, shape) else reshaped(g, part, shape)


def assigned(g: ArrayBuilder, x: Array, index: Any, new: Array) -> Array:
    """Return x as it is after `x[index] = new`."""
    cuts, lengths, shape = _parsed(g, x, index)
    if extra := new.shape[: max(new.rank - len(shape), 0)]:
        problem = "cannot write the shape ", new.shape, " over ", shape
        g.require(form("==", extra, (1,) * len(extra)), *problem)
        new = reshaped(g, new, new.shape[len(extra) :])
    part = reshaped(g, broadcast_to(g, new, shape), lengths)
    if all(cut[2] > 0 for cut in cuts.values()) and same(lengths, x.shape):
        return part
    type = g.precision.type_for(x, part)
    whole, order = g.as_it_lies(x, type)
    starts, ends, steps = zip(*(cuts[axis] for axis in order), strict=True)
    whole, data = whole.copy(), g.tensor(part, order, type)
    g.ops["steps/put_slice"](data, whole, starts=starts, ends=ends, steps=steps)
    return among(GpuValue(whole, x.dtype, order), x, new)


def _parsed(
    g: ArrayBuilder, x: Array, index: Any
) -> tuple[dict[int, Cut], Shape, Shape]:
    """Return a cut and its length for each axis of x, and the shape of `x[index]`."""
    items = list(index) if isinstance(index, tuple) else [index]
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    count = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise Unsupported("an index may have only one ...")
    if count > x.rank:
        raise Unsupported(f"{count} indices are too many for the shape {x.shape}")
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * (x.rank - count)
    cuts: list[Cut] = []
    lengths, shape = [], []
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            size = x.shape[len(cuts)]
            cuts.append(_cut_of(item))
            lengths.append(span_of(size, cuts[-1])[1])
            shape.append(lengths[-1])
        else:
            cuts.append(_cut_at(g, _whole(item), x.shape[len(cuts)]))
            lengths.append(1)
    return dict(enumerate(cuts)), tuple(lengths), tuple(shape)


def _whole(item: Any) -> Size:
    plain = unwrap(item)
    if isinstance(plain, bool) or not is_whole(plain):
        raise Unsupported(f"an index must be an integer, but is {item!r}")
    return min(max(plain, -FAR), FAR) if isinstance(plain, int) else item


def _cut_of(item: slice) -> Cut:
    step = 1 if item.step is None else _whole(item.step)
    if not isinstance(step, int) or step == 0:
        raise Unsupported(f"a step must be a fixed number other than 0, but is {step}")
    start, stop = (0, FAR) if step > 0 else (-1, -FAR)
    return (
        start if item.start is None else _whole(item.start),
        stop if item.stop is None else _whole(item.stop),
        step,
    )


def _cut_at(g: ArrayBuilder, index: Size, size: Size) -> Cut:
    for fits in index < size, -index <= size:
        g.require(fits, "index ", index, " is out of range for a size of ", size)
    return index, form("if", index == -1, FAR, index + 1), 1
