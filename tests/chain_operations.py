"""The operations of random chains, twice: in NumPy, and on the array layer."""

import functools
import types

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wgpack_aot._array import elementwise, indexing, layout, moves, places, reductions
from wgpack_aot._array.builder import ArrayBuilder
from wgpack_aot._array.creation import progression
from wgpack_aot._array.values import BOOL, HostValue

ARITHMETIC = "add", "subtract", "multiply", "maximum", "minimum"
MOST_ELEMENTS = 60_000


def _bounded(function):
    """A random proposal may broadcast to more than the memory holds."""

    def bounded(*arrays):
        if np.broadcast(*arrays).size > MOST_ELEMENTS:
            raise MemoryError
        return function(*arrays)

    return bounded


def _take(x, indices, axis):
    if x.size // x.shape[axis] * indices.size > MOST_ELEMENTS:
        raise MemoryError
    return np.take(x, indices, axis)


def _assign(x, index, new):
    made = np.array(x)
    made[index] = new
    return made


def _pad(x, pairs, mode, fill=0):
    return np.pad(x, pairs, mode, **({"constant_values": fill} if fill else {}))


def _mean(x, axes, keepdims):
    if not all(x.shape[axis] for axis in axes):
        raise ValueError("the mean of nothing is NaN, which WGSL need not pass on")
    return x.mean(axes, "f8", keepdims=keepdims).astype(x.dtype)


def _place(function):
    return lambda x, axis, keepdims: function(x, axis, keepdims=keepdims).astype("i4")


NUMPY = types.SimpleNamespace(
    **{name: _bounded(getattr(np, name)) for name in (*ARITHMETIC, "where", "less")},
    **{name: getattr(np, name) for name in ("transpose", "flip", "broadcast_to")},
    **{name: getattr(np, name) for name in ("reshape", "roll", "tile", "concatenate")},
    **{name: getattr(np, name) for name in ("negative", "absolute", "remainder")},
    tanh=np.tanh,
    take=_take,
    index=lambda x, index: np.asarray(x)[index],
    assign=_assign,
    pad=_pad,
    windows=sliding_window_view,
    number=np.array,
    full=np.full,
    arange=lambda start, step, count, dtype: (start + step * np.arange(count)).astype(
        dtype
    ),
    astype=lambda x, dtype: x.astype(dtype),
    sum=lambda x, axes, keepdims: np.sum(
        x, axes, "f8" if x.dtype.kind == "f" else None, keepdims=keepdims
    ).astype(x.dtype),
    mean=_mean,
    max=lambda x, axes, keepdims: np.max(x, axes, keepdims=keepdims),
    min=lambda x, axes, keepdims: np.min(x, axes, keepdims=keepdims),
    argmax=_place(np.argmax),
    argmin=_place(np.argmin),
)


def _on_the_layer(g):
    def number(value, dtype):
        return HostValue.of(value, np.dtype(dtype))

    def pad(x, pairs, mode, fill=0):
        fill = number(fill, x.dtype) if fill else None
        return moves.padded(g, x, dict(enumerate(pairs)), mode, fill)

    def arange(start, step, count, dtype):
        ends = number(start, dtype), number(step, dtype)
        return progression(g, *ends, count, np.dtype(dtype))

    def reduction(function):
        def reduce(x, axes, keepdims):
            made = function(g, x, axes)
            return made if keepdims else layout.squeezed(g, made, axes)

        return reduce

    def place(kernel):
        def find(x, axis, keepdims):
            made = reductions.place_of(g, kernel, x, axis)
            made = elementwise.astype(g, made, np.dtype("i4"))
            return made if keepdims else layout.squeezed(g, made, [axis])

        return find

    same_name = *ARITHMETIC, "negative", "absolute", "remainder", "where"
    plain = {name: getattr(elementwise, name) for name in same_name} | {
        "transpose": layout.transposed,
        "flip": moves.flipped,
        "broadcast_to": layout.broadcast_to,
        "reshape": layout.reshaped,
        "tile": layout.tiled,
        "concatenate": moves.joined,
        "take": places.taken,
        "index": indexing.indexed,
        "assign": indexing.assigned,
    }
    return types.SimpleNamespace(
        **{name: functools.partial(function, g) for name, function in plain.items()},
        less=lambda a, b: g.map(g.ops.less, a, b, dtype=BOOL),
        tanh=lambda x: g.map(g.ops.tanh, x),
        roll=lambda x, by, axes: moves.rolled(g, x, dict(zip(axes, by, strict=True))),
        pad=pad,
        windows=lambda x, size, axis: moves.windows(g, x, axis, size),
        number=number,
        full=lambda shape, value, dtype: layout.stretched(
            g, number(value, dtype), shape
        ),
        arange=arange,
        astype=lambda x, dtype: elementwise.astype(g, x, np.dtype(dtype)),
        sum=reduction(reductions.total),
        mean=reduction(reductions.mean),
        max=reduction(reductions.greatest),
        min=reduction(reductions.least),
        argmax=place("argmax"),
        argmin=place("argmin"),
    )


def traced(chain, *tensors):
    """Run a chain in a trace. Its first result, unless None, is written to input 0."""
    g = ArrayBuilder(tensors[0].tracer)
    inputs = (g.result(tensor.copy(), tensor.dtype) for tensor in tensors)
    written, *outputs = (
        x and g.tensor(x, type=g.stored(x.dtype))
        for x in chain(_on_the_layer(g), *inputs)
    )
    if written is not None:
        tensors[0][...] = written
    return tuple(outputs)
