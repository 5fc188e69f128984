"""`x[index]`, read and written, and the functions that come to that."""

import contextlib
import functools
from typing import Any

import numpy as np

from ..._array import places
from ..._array.broadcasting import broadcast_shape
from ..._array.values import BOOL, INT64, Array, Unsupported, product, same
from ..._graph.symbols.free_values import FreeValue
from .. import lenses
from ..arrays import TracedArray
from ..elements import each
from ..operands import (
    along,
    asarray,
    axis_of,
    check_cast,
    choice,
    is_known,
    is_on_host,
    leaves,
    plain,
    promoted,
    result,
    shape_of,
    size_of,
    value_as,
)
from ..registry import implements
from ..selections import NeedsLength, Selection, scatter
from ..stand_ins import xp
from ..tracing import Like, builder, require


class Index:
    """An index, as its basic part and the arrays that then pick from that."""

    def __init__(self, x: TracedArray, index: Any) -> None:
        self.given = index if isinstance(index, tuple) else (index,)
        items = [_item(i) for i in self.given]
        # Beside an array, an integer counts as one when NumPy orders the result's axes.
        picks = [
            n
            for n, i in enumerate(items)
            if not (i is None or i is ... or isinstance(i, slice))
        ]
        self.is_together = not picks or picks[-1] - picks[0] < len(picks)
        dots = [n for n, item in enumerate(items) if item is ...]
        self.has_dots, taken = bool(dots), sum(map(_axes_taken, items))
        require(len(dots) < 2, "an index may have only one ...")
        require(
            taken <= x.ndim, f"{taken} indices are too many for the shape ", x.shape
        )
        for place in dots:
            items[place : place + 1] = [slice(None)] * (x.ndim - taken)
        self.arrays: dict[int, Any] = {}  # By their first axis in the basic part.
        basic: list[Any] = []
        for item in items:
            if isinstance(item, TracedArray):
                self.arrays[sum(b is None or isinstance(b, slice) for b in basic)] = (
                    item
                )
                basic += [slice(None)] * _axes_taken(item) or [None]
            else:
                basic.append(item)
        self.basic = lenses.index(tuple(basic))


def _item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        ends = item.start, item.stop, item.step
        return slice(*(None if end is None else size_of(end) for end in ends))
    x = asarray(item)
    if x.dtype.kind not in "iub" and not (isinstance(item, list) and not item):
        raise IndexError(f"an index must be of integers or bools, but is of {x.dtype}")
    if x.dtype != BOOL and not x.ndim and is_on_host(x):
        return size_of(x)
    return x if x.dtype == BOOL else x.astype(INT64, copy=False)


def _axes_taken(item: Any) -> int:
    if isinstance(item, TracedArray) and item.dtype == BOOL:
        return item.ndim
    return item is not None and item is not ...


class _Picking:
    """Arrays of integers, for some axes of an array."""

    def __init__(self, x: TracedArray, index: Index) -> None:
        self.arrays: dict[int, Any] = {}
        for axis, array in index.arrays.items():
            if array.dtype != BOOL:
                self.arrays[axis] = array
            else:
                self.arrays |= enumerate(xp.nonzero(_fitted(x, array, axis)), axis)
        self.axes = tuple(self.arrays)
        self.rest = tuple(axis for axis in range(x.ndim) if axis not in self.axes)
        picked = broadcast_shape(require, *(a.shape for a in self.arrays.values()))
        self.place, self.rank = self.axes[0] if index.is_together else 0, len(picked)
        kept = tuple(x.shape[axis] for axis in self.rest)
        self.shape = *kept[: self.place], *picked, *kept[self.place :]
        self._indices = [array.value() for array in self.arrays.values()]
        self._forward = lenses.turn((*self.axes, *self.rest))
        lead = range(self.rank, self.rank + self.place)
        self._placed = lenses.turn(
            (*lead, *range(self.rank), *range(lead.stop, len(self.shape)))
        )

    def _coordinates(self, x: Array) -> list[Array]:
        pairs = zip(self._indices, x.shape, strict=False)
        return [places.checked(builder(), *pair) for pair in pairs]

    def read(self, x: Array) -> Array:
        g = builder()
        if self.axes == (self.place,):
            return each(lambda p: places.taken(g, p, self._indices[0], self.place), x)
        coordinates = self._coordinates(x := self._forward.read(x))
        return self._placed.read(each(lambda p: places.picked(g, p, coordinates), x))

    def write(self, x: Array, new: Array, combine: str | None = None) -> Array:
        assert self._placed.write and self._forward.write
        g, coordinates = builder(), self._coordinates(x := self._forward.read(x))
        new = self._placed.write(x, _broadcast(new, self.shape))
        made = each(
            lambda p, q: places.scattered(g, p, coordinates, q, combine), x, new
        )
        return self._forward.write(x, made)

    def lens(self, combine: str | None = None) -> lenses.Lens:
        key = "pick", self.axes, self.place, *self._indices
        return lenses.Lens(key, self.read, lambda x, new: self.write(x, new, combine))


def _broadcast(new: Array, shape: Any) -> Array:
    while new.rank > len(shape) and same(new.shape[0], 1):
        new = lenses.reshape(new.shape[1:]).read(new)
    return lenses.broadcast(shape).read(new)


def _fitted(x: TracedArray, mask: Any, axis: int) -> Any:
    mask = mask if mask.ndim else mask[None]
    for own, size in zip(mask.shape, x.shape[axis:], strict=False):
        require(
            own == size, "the mask ", mask.shape, " does not fit the shape ", x.shape
        )
    return mask


def _selection(
    x: TracedArray, index: Index, is_wanted: bool = False
) -> Selection | None:
    """Return what one mask selects, unless the build can tell which elements."""
    (axis, mask), *others = index.arrays.items()
    if others or mask.dtype != BOOL or (is_known(mask) and not is_wanted):
        return None
    mask = _fitted(x, mask, axis)
    if not index.is_together:
        x, axis = xp.moveaxis(x, range(axis, axis + mask.ndim), range(mask.ndim)), 0
    return Selection(x, mask.value(), axis)


@implements("operator.getitem", always=True)
def read(x: Any, key: Any) -> Any:
    index = Index(x := asarray(x), key)
    if is_known((x, key)) and index.arrays:
        made = plain(x)[plain(key)]
        return TracedArray.holding(made) if isinstance(made, np.ndarray) else made
    part = (xp.array(x) if x.is_scalar else x).through(index.basic)
    if index.arrays and (selection := _selection(part, index)) is not None:
        return Selection(selection.whole.copy(), selection.mask, selection.first)
    if index.arrays:
        part = part.through(_Picking(part, index).lens())
    if not part.ndim and not index.has_dots and (known := part.known()) is not None:
        return known[()]
    # As in NumPy, a scalar that is an index gives a view.
    arrays = (i for i in index.given if isinstance(i, TracedArray))
    is_view = all(array.is_scalar for array in (*arrays, *index.arrays.values()))
    return (
        part
        if is_view and (part.ndim or index.has_dots)
        else result(part.value(), x.dtype)
    )


def _has_selection(key: Any) -> bool:
    return any(isinstance(leaf, Selection) for leaf in leaves(key))


@implements("operator.setitem", always=True, selections=True)
def write(x: Any, key: Any, new: Like) -> None:
    if isinstance(x, Selection):
        xp.copyto(x[key], new, "unsafe")
        return
    if _has_selection(key):
        scatter(asarray(x), key, new, write)
        return
    index = Index(x := asarray(x), key)
    if is_known((x, key, new)):
        x.before_write()
        x.known()[plain(key)] = plain(new)
        return
    if not index.arrays:
        is_same = isinstance(new, TracedArray) and new.storage is x.storage
        keys = [lens.key for lens in (*x.lenses, index.basic)]
        if not is_same or keys != [lens.key for lens in new.lenses]:  # As after +=.
            x.write(index.basic, value_as(new, x.dtype))
        return
    x.before_write()
    part = x.through(index.basic)
    is_number = not isinstance(new, Selection) and not asarray(new).ndim
    if (selection := _selection(part, index, is_number)) is not None:
        with contextlib.suppress(NeedsLength):
            new = selection.spread(new)
            copy_into(selection.whole, new, "unsafe", selection.is_selected)
            return
    part.write(_Picking(part, index).lens(), value_as(new, x.dtype))


@implements("copyto", always=True)
def copy_into(
    dst: Any, src: Like, casting: str = "same_kind", where: Like = True
) -> None:
    dst = asarray(dst)
    check_cast(
        promoted(src, dst) if _is_number(src) else asarray(src).dtype,
        dst.dtype,
        casting,
    )
    if where is not True:
        new = (
            src if is_known(src) else xp.where(where, src, False)
        )  # The rest must not fault.
        src = xp.where(where, xp.asarray(new, dst.dtype), dst)
    dst[...] = src


def _is_number(x: Like) -> bool:
    return type(x) in (int, float, complex, FreeValue)


_COMBINED = {
    **{"add": "sum", "subtract": "sum", "multiply": "prod"},
    **{"maximum": "max", "minimum": "min", "logical_or": "max", "logical_and": "min"},
}


@implements(
    "ufunc.at",
    always=True,
    selections=True,
    limits="add, subtract, multiply, maximum and minimum",
)
def update_at(ufunc: Any, a: Any, indices: Any, b: Like = None) -> None:
    if _has_selection(indices):
        scatter(asarray(a), indices, b, functools.partial(update_at, ufunc))
        return
    index = Index(x := asarray(a), indices)
    x.before_write()
    if is_known((x, indices, b)):
        ufunc.at(x.known(), *plain((indices,) if b is None else (indices, b)))
        return
    if b is None or not any(i.dtype != BOOL for i in index.arrays.values()):
        raise Unsupported(
            f"write this {ufunc.__name__}.at as an assignment to x[index]"
        )
    combine = _COMBINED.get(ufunc.__name__)
    # A narrow integer wraps, which only a sum or a product may do early.
    is_narrow = combine in ("max", "min") and x.dtype.kind in "iu" and x.itemsize < 4
    is_exact = np.can_cast(
        promoted(x, b), x.dtype, "safe" if is_narrow else "same_kind"
    )
    is_logical = ufunc.__name__.startswith("logical") and x.dtype != BOOL
    if (
        not combine
        or not is_exact
        or is_logical
        or (x.dtype.kind == "c" and combine != "sum")
    ):
        raise Unsupported(
            f"{ufunc.__name__}.at of {promoted(b)} into {x.dtype} cannot be baked; "
            "add, subtract, multiply, maximum and minimum can, with updates of the "
            "array's type"
        )
    new = xp.asarray(b, x.dtype)
    part = x.through(index.basic)
    part.write(
        _Picking(part, index).lens(combine),
        value_as(-new if ufunc is np.subtract else new, x.dtype),
    )


# Functions.


def _within(indices: Like, size: Any, mode: str) -> Any:
    choice("mode", mode, "raise", "wrap", "clip")
    indices = xp.asarray(indices).astype(INT64, casting="same_kind", copy=False)
    if mode == "clip":
        return xp.clip(indices, 0, size - 1)
    return indices % size if mode == "wrap" else indices


@implements()
def take(
    a: Like, indices: Like, axis: int | None = None, *, mode: str = "raise"
) -> Any:
    x = xp.ravel(a) if axis is None else asarray(a)
    axis = axis_of(axis or 0, x.ndim)
    return x[along(axis, _within(indices, x.shape[axis], mode))].copy()


def _along_axis(x: Any, indices: Like, axis: int) -> tuple[Any, ...]:
    indices, axis = asarray(indices), axis_of(axis, x.ndim)
    require(
        indices.ndim == x.ndim,
        "the indices ",
        indices.shape,
        " must have the rank of ",
        x.shape,
    )
    grids = list(xp.indices(x.shape, sparse=True))
    grids[axis] = indices
    return tuple(grids)


@implements()
def take_along_axis(arr: Like, indices: Like, axis: int | None = -1) -> Any:
    x = xp.ravel(arr) if axis is None else asarray(arr)
    return x[_along_axis(x, indices, axis or 0)]


@implements(always=True)
def put_along_axis(arr: Any, indices: Like, values: Like, axis: int) -> None:
    asarray(arr)[_along_axis(asarray(arr), indices, axis)] = values


@implements(always=True, limits="the values are one, or one for each index")
def put(a: Any, ind: Like, v: Like, mode: str = "raise") -> None:
    flat = asarray(a).flatten()
    flat[_within(xp.ravel(ind), flat.size, mode)] = xp.ravel(v)
    asarray(a)[...] = flat.reshape(a.shape)


@implements(always=True, limits="the values are one, or one for each element")
def putmask(a: Any, mask: Like, values: Like) -> None:
    new = asarray(values)
    new = new.reshape(a.shape) if not same(new.size, 1) else values
    copy_into(a, new, "unsafe", xp.asarray(mask, BOOL).reshape(a.shape))


@implements(always=True, limits="matrices")
def fill_diagonal(a: Any, val: Like) -> None:
    require(a.ndim == 2, "it takes a matrix, not ", a.shape)
    if asarray(val).ndim:
        asarray(a)[(xp.arange(xp.minimum(*a.shape)),) * 2] = val
    else:
        copy_into(a, val, "unsafe", xp.eye(*a.shape, dtype=BOOL))


@implements()
def choose(a: Like, choices: Like, *, mode: str = "raise") -> Any:
    indices, *arrays = xp.broadcast_arrays(a, *choices)
    indices = _within(indices, len(arrays), mode)
    indices = xp.where(indices < 0, len(arrays), indices)
    return take_along_axis(
        xp.stack(arrays, dtype=promoted(*choices)), indices[None], 0
    )[0]


def _checked(indices: Like, size: Any, mode: str = "raise") -> Any:
    """Unlike in `x[indices]`, a negative one is out of range."""
    indices = _within(indices, size, mode)
    indices = xp.where(indices < 0, indices - size, indices)
    return result(places.checked(builder(), indices.value(), size), INT64)


@implements()
def ravel_multi_index(multi_index: Like, dims: Like, mode: str = "raise") -> Any:
    flat: Any = 0
    for indices, size in zip(multi_index, shape_of(dims), strict=True):
        flat = flat * size + _checked(indices, size, mode)
    return flat


@implements()
def unravel_index(indices: Like, shape: Like) -> Any:
    sizes = shape_of(shape)
    flat = _checked(indices, product(sizes))
    return tuple(flat // product(sizes[i + 1 :]) % size for i, size in enumerate(sizes))
