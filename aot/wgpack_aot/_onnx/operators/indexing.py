"""Operators that pick elements by their places."""

from typing import Any

from ..._array.builder import Cut
from ..._array.creation import progression
from ..._array.moves import FAR, sliced
from ..._array.places import gathered, taken
from ..builder import Builder
from ..registry import operator
from ..values import INT64, HostValue, ModelValue, form


def cuts_of(
    x: ModelValue,
    starts: ModelValue,
    ends: ModelValue,
    axes: ModelValue | None = None,
    steps: ModelValue | None = None,
) -> dict[int, Cut]:
    """Return a Slice's cuts by axis."""
    # Exporters write "to the end" as int64's largest.
    first, last = (
        [min(max(n, -FAR), FAR) if isinstance(n, int) else n for n in v.items()]
        for v in (starts, ends)
    )
    along = map(x.axis, axes.fixed()) if axes else range(len(first))
    by = steps.fixed() if steps else (1,) * len(first)
    return dict(zip(along, zip(first, last, by, strict=True), strict=True))


@operator("Slice")
def slice_(
    g: Builder,
    x: ModelValue,
    starts: ModelValue,
    ends: ModelValue,
    axes: ModelValue | None = None,
    steps: ModelValue | None = None,
) -> ModelValue:
    cuts = cuts_of(x, starts, ends, axes, steps)
    for axis, (start, stop, step) in cuts.items():
        if step < 0:  # Where Python would give nothing, ONNX starts at element 0.
            cuts[axis] = form("max", start, -x.shape[axis]), stop, step
    for axis, (start, stop, step) in list(cuts.items()):
        # Rows of a table at the state's length. A cut would clamp, and so make the
        # size of all that follows rest on that length.
        is_run = step == 1 and (start >= 0) is True and (start <= stop) is True
        if is_run and g.grows(stop) and not g.grows(size := x.shape[axis]):
            g.require(stop <= size, "it needs ", stop, " rows of a table of ", size)
            first, by = HostValue.of(start), HostValue.of(1)
            x = gathered(g, x, progression(g, first, by, stop - start, INT64), axis)
            del cuts[axis]
    return sliced(g, x, cuts)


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
    return taken(g, x, indices, x.axis(axis))
