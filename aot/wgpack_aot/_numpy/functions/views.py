"""Functions that give a view, through which a write is seen."""

import functools
import itertools
from typing import Any

from ..._array.broadcasting import broadcast_shape
from ..._array.values import Shape, form, same
from ..._graph.symbols.free_values import unwrap, wrap
from ..._graph.symbols.reshaping import reshaped
from .. import lenses
from ..arrays import TracedArray
from ..operands import (
    along,
    asarray,
    axes_of,
    axis_of,
    choice,
    shape_of,
    size_of,
    sizes_of,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require

view = functools.partial(implements, always=True)


def _seen(a: Like) -> Any:
    """A scalar has no views, so it is made an array first."""
    x = asarray(a)
    return xp.array(x) if x.is_scalar else x


implements("shape")(lambda a: asarray(a).shape)
implements("ndim")(lambda a: asarray(a).ndim)
implements("size")(
    lambda a, axis=None: asarray(a).size if axis is None else asarray(a).shape[axis]
)


# Shapes.


@view()
def reshape(a: Like, shape: Like, order: str = "C", *, copy: bool | None = None) -> Any:
    choice("order", order, "C", "F")
    x, wanted = _seen(a), sizes_of(shape)
    if order == "F":
        return reshape(x.T, wanted[::-1], copy=copy).T
    sizes, tests = reshaped(unwrap(x.size), unwrap(wanted))
    for test in tests:
        require(test, "cannot reshape ", x.shape, " to ", wanted)
    lens = lenses.reshape(new := wrap(sizes, builder().tracer.settled))
    if copy:
        return x.copy().through(lens)
    if x.is_contiguous or same(_long(x.shape), _long(new)):
        return x.through(lens)
    made = x.copy().through(lens)
    made.storage.may_share(x.storage, "a reshape may or may not be a view")
    return made


def _long(shape: Shape) -> Shape:
    return tuple(size for size in shape if not same(size, 1))


@view()
def ravel(a: Like, order: str = "C") -> Any:
    """Unlike a reshape, it copies whatever has gaps."""
    choice("order", order, "C", "F")
    x = _seen(a) if order == "C" else _seen(a).T
    return reshape(xp.ascontiguousarray(x), x.size)


@view()
def squeeze(a: Like, axis: Any = None) -> Any:
    x = _seen(a)
    for size in x.shape if axis is None else ():
        problem = "squeeze needs an axis, or its result's rank would depend on ", size
        require(isinstance(size, int), *problem)
    axes = axes_of(axis, x.ndim)
    if axis is None:
        axes = tuple(a for a in axes if x.shape[a] == 1)
    for own in axes:
        require(x.shape[own] == 1, f"cannot squeeze axis {own} of ", x.shape)
    return x[(*(0 if a in axes else slice(None) for a in range(x.ndim)), ...)]


@view()
def expand_dims(a: Like, axis: Any = 0) -> Any:
    x, given = _seen(a), axis if isinstance(axis, tuple | list) else (axis,)
    axes = axes_of(given, rank := x.ndim + len(given))
    return x[(*(None if a in axes else slice(None) for a in range(rank)), ...)]


def _at_least(rank: int) -> None:
    def raised(a: Like) -> Any:
        x = _seen(a)
        x = x[(None,) * (min(rank, 2) - x.ndim) + (...,)]
        return x[..., None] if x.ndim < rank else x

    view(f"atleast_{rank}d")(
        lambda *arys: raised(*arys) if len(arys) == 1 else tuple(map(raised, arys))
    )


for _rank in (1, 2, 3):
    _at_least(_rank)


# Orders of axes.


@view("transpose", "permute_dims")
def transpose(a: Like, axes: Any = None) -> Any:
    x = asarray(a)
    perm = axes_of(axes, x.ndim)[:: -1 if axes is None else 1]
    require(len(perm) == x.ndim, f"{axes} is no order of the axes of ", x.shape)
    return x if perm == tuple(range(x.ndim)) else x.through(lenses.turn(perm))


@view()
def swapaxes(a: Like, axis1: int, axis2: int) -> Any:
    perm = list(range(rank := asarray(a).ndim))
    one, other = axis_of(axis1, rank), axis_of(axis2, rank)
    perm[one], perm[other] = other, one
    return transpose(a, perm)


@view()
def moveaxis(a: Like, source: Any, destination: Any) -> Any:
    rank = asarray(a).ndim
    moved = dict(zip(axes_of(destination, rank), axes_of(source, rank), strict=True))
    rest = (axis for axis in range(rank) if axis not in moved.values())
    return transpose(a, [moved[i] if i in moved else next(rest) for i in range(rank)])


@view("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Like) -> Any:
    return swapaxes(x, -1, -2)


@view()
def flip(m: Like, axis: Any = None) -> Any:
    axes = axes_of(axis, rank := asarray(m).ndim)
    return asarray(m)[
        tuple(slice(None, None, -1 if a in axes else 1) for a in range(rank))
    ]


view("flipud")(lambda m: flip(m, 0))
view("fliplr")(lambda m: flip(m, 1))


@view()
def rot90(m: Like, k: int = 1, axes: Any = (0, 1)) -> Any:
    x = asarray(m)
    for _ in range(k % 4):
        x = swapaxes(flip(x, axes[1]), *axes)
    return x


# Views that repeat elements, and are read-only.


@view()
def broadcast_to(array: Like, shape: Like) -> Any:
    return _seen(array).through(lenses.broadcast(shape_of(shape)))


@implements()
def broadcast_shapes(*args: Like) -> Shape:
    return broadcast_shape(require, (), *map(shape_of, args))


@view()
def broadcast_arrays(*args: Like) -> Any:
    arrays = [_seen(x) for x in args]
    shape = broadcast_shape(require, (), *(x.shape for x in arrays))
    return tuple(
        x if same(x.shape, shape) else x.through(lenses.broadcast(shape))
        for x in arrays
    )


@view("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Like, window_shape: Like, axis: Any = None) -> Any:
    x, sizes = asarray(x), shape_of(window_shape)
    given = (
        range(x.ndim)
        if axis is None
        else axis
        if isinstance(axis, tuple | list)
        else [axis]
    )
    axes = [axis_of(own, x.ndim) for own in given]
    require(
        len(axes) == len(sizes),
        "the window ",
        sizes,
        f" is not one of {len(axes)} axes",
    )
    for own, size in zip(axes, sizes, strict=True):
        x = x.through(lenses.windows(own, size))
    return x


@implements()
def diagonal(a: Like, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = xp.arange(form("min", *x.shape[-2:]))
    made = x[..., places, places]
    made.storage.may_share(x.storage, "a diagonal is a view")
    made.storage.read_only = "a diagonal is read-only; use np.fill_diagonal"
    return made


implements("linalg.diagonal")(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))


# Parts.


@view()
def real(val: Like) -> Any:
    x = asarray(val)
    return _part(x, "real") if x.dtype.kind == "c" else x


@view()
def imag(val: Like) -> Any:
    x = asarray(val)
    return _part(x, "imag") if x.dtype.kind == "c" else xp.zeros_like(x)[()]


def _part(x: TracedArray, name: str) -> Any:
    made = x.through(lenses.part(name))
    made.is_scalar, made.is_weak = x.is_scalar, x.is_weak
    return made


@view()
def array_split(ary: Like, indices_or_sections: Like, axis: int = 0) -> list[Any]:
    x = asarray(ary)
    size = x.shape[axis := axis_of(axis, x.ndim)]
    if asarray(indices_or_sections).ndim:
        ends = [0, *sizes_of(indices_or_sections), None]
    else:
        count = len(range(size_of(indices_or_sections)))
        require(count > 0, "there must be at least one section")
        ends = [
            size // count * i + form("min", size % count, i) for i in range(count + 1)
        ]
    return [x[along(axis, slice(*pair))] for pair in itertools.pairwise(ends)]


@view()
def split(ary: Like, indices_or_sections: Like, axis: int = 0) -> list[Any]:
    parts, shape = array_split(ary, indices_or_sections, axis), asarray(ary).shape
    if not asarray(indices_or_sections).ndim:
        problem = f"axis {axis} of ", shape, f" has no {len(parts)} equal parts"
        require(shape[axis] % len(parts) == 0, *problem)
    return parts


view("vsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
view("hsplit")(
    lambda ary, indices_or_sections: split(
        ary, indices_or_sections, min(asarray(ary).ndim - 1, 1)
    )
)
view("dsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
view("unstack")(lambda x, /, *, axis=0: tuple(moveaxis(x, axis, 0)))
