"""Orders of axes.

A value on the GPU keeps its own order until a kernel needs another. Elementwise work
runs in whatever order its operands have, so images stay channels-last between
convolutions, and attention reads its heads where the product left them.
"""

from collections.abc import Sequence

from .values import Array, GpuValue, Shape, same

Order = tuple[int, ...]


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def with_last(value: Array, *axes: int) -> Order:
    """Return the order nearest to a value's own that ends with these axes."""
    own = lead_order([value], value.rank)
    return (*(axis for axis in own if axis not in axes), *axes)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def keeps_order(shape: Shape, one: Order, other: Order) -> bool:
    """Say whether two orders differ only in where axes of size 1 stand."""
    first, second = ([a for a in o if not same(shape[a], 1)] for o in (one, other))
    return first == second


def lead_order(values: Sequence[Array], rank: int) -> Order:
    """Return the order of the fullest of these values, with leading axes to `rank`.

    Among equals a transposed one leads, since a kernel chose that order.
    """

    def weight(value: GpuValue) -> tuple[int, bool]:
        is_turned = value.order != tuple(range(value.rank))
        return sum(not same(size, 1) for size in value.held), is_turned

    placed = [value for value in values if isinstance(value, GpuValue)]
    if not placed:
        return tuple(range(rank))
    lead = max(placed, key=weight)
    added = rank - lead.rank
    return (*range(added), *(axis + added for axis in lead.order))
