"""Sorting, and the values that would stand at some places if an array were sorted.

The order is NumPy's: ascending, with NaN last. A zero that `ranked` or `ranked_short`
gives may have lost its sign.
"""

from collections.abc import Sequence

from .._graph.fusion.networks import LONGEST
from .._graph.tracing.tensors import TracedTensor
from . import spans
from .builder import ArrayBuilder
from .layout import reshaped
from .moves import joined
from .orders import Order, with_last
from .places import checked
from .values import BOOL, INT64, Array, GpuValue, product

# Past so many ranks of a short row, one sort is less code than a network for each.
_MOST_NETWORKS = 4


def _comparable(g: ArrayBuilder, x: Array, order: Order) -> TracedTensor:
    data = g.widened(g.tensor(x, order, g.precision.type_for(x)))
    # A caller's mask may hold any number for true.
    return g.ops.minimum(data, 1) if x.dtype == BOOL else data


def sorted_along(g: ArrayBuilder, x: Array, axis: int) -> Array:
    """As numpy.sort."""
    order = with_last(x, axis)
    made = g.ops.sort(_comparable(g, x, order))
    return spans.among(g.result(made, x.dtype, order), x)


def argsorted_along(g: ArrayBuilder, x: Array, axis: int) -> Array:
    """As numpy.argsort, and stable."""
    order = with_last(x, axis)
    made = GpuValue(g.ops.argsort(_comparable(g, x, order)), INT64, order)
    made.span = 0, spans.longest(x.shape[axis]) - 1
    return made


def ranked(g: ArrayBuilder, x: Array, ranks: Array) -> Array:
    """Return `sort(x)[..., ranks]`, for integers of any shape."""
    *rows, length = x.shape
    shape, fixed = (*rows, *ranks.shape), ranks.constant()
    if fixed is not None and 0 < fixed.size <= _MOST_NETWORKS and _is_short(length):
        each = (ranked_short(g, x, [x.rank - 1], int(rank)) for rank in fixed.flat)
        columns = [reshaped(g, column, (*rows, 1)) for column in each]
        return reshaped(g, joined(g, columns, len(rows)), shape)
    lines = _comparable(g, x, tuple(range(x.rank))).reshape(product((*rows,)), length)
    wanted = g.tensor(checked(g, ranks, length)).reshape(product(ranks.shape))
    made = g.ops["steps/select"](lines, wanted).reshape(shape)
    return spans.among(g.result(made, x.dtype), x)


def ranked_short(g: ArrayBuilder, x: Array, axes: Sequence[int], rank: int) -> Array:
    """Return the element of this rank along some axes, which the result lacks.

    Where those have a fixed number of elements, up to LONGEST, this fuses with the
    work around it, so that the windows of a median filter are never stored. Any
    others are stored and sorted.
    """
    length = product(tuple(x.shape[axis] for axis in axes))
    problem = f"rank {rank} is out of range for ", length, " elements"
    g.require(max(rank, -1 - rank) < length, *problem)
    order = with_last(x, *sorted(axes))
    made = g.ops["steps/rank"](
        _comparable(g, x, order),
        axis=tuple(range(x.rank - len(axes), x.rank)),
        rank=rank,
    )
    kept = order[: x.rank - len(axes)]
    own = tuple(map(sorted(kept).index, kept))
    return spans.among(g.result(made, x.dtype, own), x)


def _is_short(length: object) -> bool:
    return isinstance(length, int) and length <= LONGEST
