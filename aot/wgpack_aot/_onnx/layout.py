"""Transposes, broadcasts and reshapes that move no elements.

A value on the GPU keeps its own order of axes until a kernel needs another. Elementwise
work runs in whatever order its operands have, so images stay channels-last between
convolutions, and attention reads its heads where the product left them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._graph import sizes
from .._graph.free_values import unwrap, wrap
from .._graph.symbolic import apply
from .values import OnDevice, Shape, Size, Value, product, same

if TYPE_CHECKING:
    from .builder import Builder

Order = tuple[int, ...]


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def with_last(value: Value, *axes: int) -> Order:
    """Return the order nearest to a value's own that ends with these axes."""
    own = lead_order([value], value.rank)
    return (*(axis for axis in own if axis not in axes), *axes)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def keeps_order(shape: Shape, one: Order, other: Order) -> bool:
    """Say whether two orders differ only in where axes of size 1 stand."""
    first, second = ([a for a in o if not same(shape[a], 1)] for o in (one, other))
    return first == second


def lead_order(values: Sequence[Value], rank: int) -> Order:
    """Return the order of the fullest of these values, with leading axes to `rank`.

    Among equals a transposed one leads, since a kernel chose that order.
    """

    def weight(value: OnDevice) -> tuple[int, bool]:
        is_turned = value.order != tuple(range(value.rank))
        return sum(not same(size, 1) for size in value.held), is_turned

    placed = [value for value in values if isinstance(value, OnDevice)]
    if not placed:
        return tuple(range(rank))
    lead = max(placed, key=weight)
    added = rank - lead.rank
    return (*range(added), *(axis + added for axis in lead.order))


def is_cut_to(part: Size, size: Size) -> bool:
    """Say whether `part` is `min(size, n)`, as when a table is sliced to a length.

    With n over 1, the two broadcast only if they are equal.
    """
    cut, whole = unwrap(part), unwrap(size)
    if not isinstance(cut, sizes.Sym) or cut.op != "min" or whole not in cut.args:
        return False
    return all(sizes.bounds(other)[0] > 1 for other in cut.args if other != whole)


def broadcast_shape(require: Callable[..., None], *shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    words = [part for shape in shapes for part in (shape, " and ")][:-1]
    for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True):
        kept = []
        for size in column:
            if longer := [other for other in column if is_cut_to(size, other)]:
                require(size == longer[0], "cannot broadcast ", *words)
            else:
                kept.append((unwrap(size),))
        require(apply("can_broadcast", *kept), "cannot broadcast ", *words)
        result.append(wrap(apply("broadcast", *kept)[0], {}))
    return tuple(result)


def permuted(x: OnDevice, perm: Sequence[int]) -> OnDevice:
    places = inverse(perm)
    order = tuple(places[axis] for axis in x.order)
    return OnDevice(x.data, x.dtype, order, tuple(x.shape[axis] for axis in perm))


def stretched(g: Builder, x: Value, shape: Shape) -> OnDevice:
    """Return a value broadcast with a shape."""
    shape = broadcast_shape(g.require, x.shape, shape)
    order = lead_order([x], len(shape))
    return OnDevice(g.arranged(x, order), x.dtype, order, shape)


def reshaped(g: Builder, x: Value, shape: Shape) -> OnDevice:
    """Return a value under another shape, which has no -1."""
    x = g.on_device(x)
    shape, order, held = tuple(shape), [], list(shape)
    runs = _runs(x.shape, shape)
    lying = [axis for axis in x.order if not same(x.shape[axis], 1)]
    for old, new in sorted(runs or (), key=lambda run: lying.index(run[0][0])):
        is_stretched = all(same(x.held[axis], 1) for axis in old)
        is_whole = all(same(x.held[axis], x.shape[axis]) for axis in old)
        is_together = lying[lying.index(old[0]) :][: len(old)] == old
        if not is_stretched and not (is_whole and is_together):
            runs = None
            break
        order += new
        for axis in new if is_stretched else ():
            held[axis] = 1
    if runs is None:
        return OnDevice(g.tensor(x).reshape(shape), x.dtype)
    for axis in range(len(shape)):  # Those of size 1 follow the axis before them.
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    data = x.data.reshape(tuple(held[axis] for axis in order))
    return OnDevice(data, x.dtype, tuple(order), shape)


def _runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """Pair the shortest runs of axes that are known to have as many elements."""
    left, right = ([i for i, n in enumerate(s) if not same(n, 1)] for s in (old, new))

    def totals(shape: Shape, axes: list[int]) -> list[Any]:
        counts = range(1, len(axes) + 1)
        return [unwrap(product(tuple(shape[a] for a in axes[:n]))) for n in counts]

    runs = []
    while left or right:
        ours, theirs = totals(old, left), totals(new, right)
        shared = next((total for total in ours if total in theirs), None)
        if shared is None or shared == 0:
            return None
        i, j = ours.index(shared) + 1, theirs.index(shared) + 1
        runs.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return runs
