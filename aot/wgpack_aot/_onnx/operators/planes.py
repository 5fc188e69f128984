"""Running a kernel for images, [N, H, W, C], along any axes of a value as it lies.

Pooling and resizing treat each axis by itself, so the axes can be taken in any order.
Neighbours in memory share a pass, as the axes of an image or a volume do whether its
channels are first or last.
"""

import itertools
from collections.abc import Callable, Collection, Sequence

from ..._array.orders import Order
from ..._array.precision import is_half
from ..._graph.tracing.tensors import TracedTensor
from ..builder import Builder
from ..values import ModelValue, Unsupported, product

# Takes an image, and the value's axes that its sides are. A W of 1 may be no axis.
Pass = Callable[[TracedTensor, Order], TracedTensor]


def in_passes(
    g: Builder,
    data: TracedTensor,
    order: Order,
    axes: Collection[int],
    run: Pass,
    most: int = 2,
) -> TracedTensor:
    """`order` has the value's axis for each of `data`. A pass takes `most` of them."""
    places = [order.index(axis) for axis in axes]
    if is_half(data) and max(places) - min(places) >= min(most, len(places)):
        data = g.cast(data, "f32")  # Each pass would round.
    first = 0
    while first < len(order):
        if order[first] not in axes:
            first += 1
            continue
        taken = (*itertools.takewhile(axes.__contains__, order[first : first + most]),)
        end = first + len(taken)
        outer, inner = data.shape[:first], data.shape[end:]
        sides = (*data.shape[first:end], 1)[: max(len(taken), 2)]
        image = run(data.reshape(product(outer), *sides, product(inner)), taken)
        data = image.reshape((*outer, *image.shape[1 : 1 + len(taken)], *inner))
        first = end
    return data


def named_axes(x: ModelValue, axes: Sequence[int] | None) -> Order:
    """Return these axes counted from 0, or all of them for None."""
    chosen = tuple(range(x.rank) if axes is None else map(x.axis, axes))
    if len(set(chosen)) < len(chosen):
        raise Unsupported(f"axes {axes} names an axis twice")
    return chosen
