"""Fourier transforms along one axis. None of them divides by the length.

A complex array is a pair of real ones, since fusion has no c64. The kernels take the
two side by side, as a last axis of 2, and fusion makes that join and the slices that
undo it a part of the transform or of its neighbours.
"""

from typing import Any

from .._graph.tracing.tensors import TracedTensor
from .builder import ArrayBuilder
from .orders import lead_order
from .values import FLOAT, Array, GpuValue, Size, product

Pair = tuple[Array, Array]  # Real and imaginary: both f32, and of one shape.
Order = tuple[int, ...]


def fft(g: ArrayBuilder, z: Pair, axis: int, is_inverse: bool = False) -> Pair:
    data, order = _side_by_side(g, z)
    length = z[0].shape[axis]
    lines = _lines(z[0], order, axis, length)
    made = g.ops["steps/fft_complex"](data, lines=lines, inverse=is_inverse)
    return _apart(g, made.reshape((*_sizes(z[0], order, axis, length), 2)), order)


def rfft(g: ArrayBuilder, x: Array, axis: int) -> Pair:
    data, order = g.as_it_lies(x, "f32")
    length = x.shape[axis]
    made = g.ops["steps/fft_real"](data, lines=_lines(x, order, axis, length))
    return _apart(g, made.reshape((*_sizes(x, order, axis, length // 2 + 1), 2)), order)


def irfft(g: ArrayBuilder, z: Pair, axis: int, length: Size) -> Array:
    """z has exactly `length // 2 + 1` frequencies along the axis."""
    given = z[0].shape[axis]
    problem = given, " frequencies are not those of a real line of length ", length
    g.require(given == length // 2 + 1, *problem)
    data, order = _side_by_side(g, z)
    lines = _lines(z[0], order, axis, length)
    made = g.ops["steps/fft_real_inverse"](data, lines=lines)
    return GpuValue(made.reshape(_sizes(z[0], order, axis, length)), FLOAT, order)


def _sizes(x: Array, order: Order, axis: int, length: Size) -> tuple[Any, ...]:
    """Return the shape of x in this order, with another length along the axis."""
    return tuple(length if own == axis else x.shape[own] for own in order)


def _lines(x: Array, order: Order, axis: int, length: Size) -> tuple[Any, ...]:
    sizes, place = _sizes(x, order, axis, length), order.index(axis)
    return product(sizes[:place]), length, product(sizes[place + 1 :])


def _side_by_side(g: ArrayBuilder, z: Pair) -> tuple[TracedTensor, Order]:
    real, imaginary = z
    g.precision.note_reduction()
    if isinstance(real, GpuValue) and g.spectra.get(real, (None,))[0] is imaginary:
        return g.spectra[real][1], real.order
    order = lead_order(z, real.rank)
    parts = (g.tensor(part, order, "f32") for part in z)
    columns = (part.reshape((*part.shape, 1)) for part in parts)
    return g.ops.concat(*columns, axis=real.rank), order


def _apart(g: ArrayBuilder, whole: TracedTensor, order: Order) -> Pair:
    *sizes, _ = whole.shape
    zeros = (0,) * len(sizes)
    columns = (
        g.ops.slice(whole, starts=(*zeros, part), ends=(*sizes, part + 1))
        for part in (0, 1)
    )
    real, imaginary = (GpuValue(c.reshape(tuple(sizes)), FLOAT, order) for c in columns)
    g.spectra[real] = imaginary, whole
    return real, imaginary
