"""Transposes, broadcasts and reshapes that move no elements."""

from collections.abc import Collection, Sequence
from typing import Any

from .._graph.symbols.free_values import unwrap
from .broadcasting import broadcast_shape
from .builder import ArrayBuilder
from .orders import inverse, lead_order
from .spans import among
from .values import Array, GpuValue, HostValue, Shape, form, product, same


def permuted(x: GpuValue, perm: Sequence[int]) -> GpuValue:
    places = inverse(perm)
    order = tuple(places[axis] for axis in x.order)
    shape = tuple(x.shape[axis] for axis in perm)
    return among(GpuValue(x.data, x.dtype, order, shape), x)


def transposed(g: ArrayBuilder, x: Array, perm: Sequence[int]) -> Array:
    """What the host knows stays there, to be baked as its reader wants it."""
    fits = sorted(perm) == list(range(x.rank))
    g.require(fits, f"{perm} is no order of the axes of the shape ", x.shape)
    if isinstance(x := g.placed(x), HostValue):
        return x.holding(x.array.transpose(perm))
    return permuted(g.on_device(x), perm)


def stretched(g: ArrayBuilder, x: Array, shape: Shape) -> GpuValue:
    """Return a value broadcast with a shape."""
    shape = broadcast_shape(g.require, x.shape, shape)
    order = lead_order([x], len(shape))
    return among(GpuValue(g.arranged(x, order), x.dtype, order, shape), x)


def broadcast_to(g: ArrayBuilder, x: Array, shape: Shape) -> GpuValue:
    """Return a value stretched to a shape. Unlike in `stretched`, that cannot grow."""
    problem = "cannot broadcast ", x.shape, " to ", shape
    g.require(x.rank <= len(shape), *problem)
    for own, size in zip(x.shape[::-1], shape[::-1], strict=False):
        g.require(form("or", own == size, own == 1), *problem)
    order = lead_order([x], len(shape))
    return among(GpuValue(g.arranged(x, order), x.dtype, order, shape), x)


def squeezed(g: ArrayBuilder, x: Array, axes: Collection[int]) -> Array:
    """Return a value without these axes, which are of size 1."""
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return reshaped(g, x, shape) if axes else x


def tiled(g: ArrayBuilder, x: Array, repeats: Shape) -> GpuValue:
    # Each axis that is repeated gets another before it, which is stretched.
    pairs = list(zip(repeats, x.shape, strict=True))
    runs = [(n,) if same(r, 1) else (r,) if same(n, 1) else (r, n) for r, n in pairs]
    before = [(1, n)[-len(run) :] for run, (_, n) in zip(runs, pairs, strict=True)]
    wide = stretched(g, reshaped(g, x, sum(before, ())), sum(runs, ()))
    return reshaped(g, wide, tuple(r * n for r, n in pairs))


def reshaped(g: ArrayBuilder, x: Array, shape: Shape) -> GpuValue:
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
        return among(GpuValue(g.tensor(x).reshape(shape), x.dtype), x)
    for axis in range(len(shape)):  # Those of size 1 follow the axis before them.
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    data = x.data.reshape(tuple(held[axis] for axis in order))
    return among(GpuValue(data, x.dtype, tuple(order), shape), x)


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
