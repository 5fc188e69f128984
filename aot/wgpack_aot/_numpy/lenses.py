"""How a view sees the array that it was taken from, and how it writes there."""

import functools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._array import indexing, layout, moves, places, reading
from .._array.orders import inverse
from .._array.values import Array, HostValue, Shape, Size, same
from .._graph.symbols.free_values import unwrap
from .._graph.symbols.sizes import syms_in
from .elements import Complex, each, is_free
from .tracing import builder, once


@dataclass(frozen=True)
class Lens:
    key: Hashable  # The same for lenses that see the same.
    read: Callable[[Array], Array]
    # Given the whole and the view's new elements, it returns the new whole.
    write: Callable[[Array, Array], Array] | None
    # The same view of a known array, unless only a call decides it.
    on_host: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    is_dense: bool = False  # Whether its view of a C-contiguous array is one too.
    is_turned: bool = False  # Whether it changes the order of axes.

    def of(self, whole: Array) -> Array:
        if self.on_host and isinstance(whole, HostValue) and is_free(whole):
            return whole.holding(self.on_host(whole.array))
        return once((whole, self.key), lambda: self.read(whole))


def moving(
    key: Hashable,
    read: Callable[[Array], Array],
    write: Callable[[Array, Array], Array] | None,
    on_host: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
    **facts: bool,
) -> Lens:
    """Make a lens of functions of real arrays. `key` has all of their sizes."""
    key = unwrap(key)
    return Lens(
        key,
        functools.partial(each, read),
        write and functools.partial(each, write),
        None if syms_in(key) else on_host,
        **facts,
    )


def index(items: tuple[Any, ...]) -> Lens:
    """Integers, slices, None and `...`."""
    g = builder()
    key = [(i.start, i.stop, i.step) if isinstance(i, slice) else i for i in items]
    # With `...`, even one element is a view.
    kept = items if any(i is ... for i in items) else (*items, ...)
    # Some integers, then one slice with no step, and the rest whole.
    cuts = [unwrap(k) for k in key if k is not None]
    while cuts and cuts[-1] in (..., (None,) * 3):
        cuts.pop()
    is_dense = all(
        not isinstance(c, tuple) and c is not ... for c in cuts[:-1]
    ) and all(c[2] in (None, 1) for c in cuts[-1:] if isinstance(c, tuple))
    return moving(
        ("index", *key),
        lambda x: indexing.indexed(g, x, items),
        lambda x, new: indexing.assigned(g, x, items, new),
        operator.itemgetter(kept),
        is_dense=is_dense,
    )


def turn(perm: tuple[int, ...]) -> Lens:
    g = builder()
    return moving(
        ("turn", perm),
        lambda x: layout.transposed(g, x, perm),
        lambda _, new: layout.transposed(g, new, inverse(perm)),
        lambda array: array.transpose(perm),
        is_turned=True,
    )


def reshape(shape: Shape) -> Lens:
    g = builder()
    return moving(
        ("reshape", shape),
        lambda x: x if same(x.shape, shape) else layout.reshaped(g, x, shape),
        lambda x, new: layout.reshaped(g, new, x.shape),
        lambda array: array.reshape(shape),
        is_dense=True,
    )


def broadcast(shape: Shape) -> Lens:
    g = builder()
    return moving(
        ("broadcast", shape),
        lambda x: layout.broadcast_to(g, x, shape),
        None,
        lambda array: np.broadcast_to(array, shape),
        is_turned=True,
    )


def windows(axis: int, size: Size) -> Lens:
    g = builder()
    return moving(
        ("windows", axis, size),
        lambda x: moves.windows(g, x, axis, size),
        None,
        lambda array: np.lib.stride_tricks.sliding_window_view(array, size, axis),
        is_turned=True,
    )


def part(name: str) -> Lens:
    """The "real" or the "imag" of a complex array."""

    def write(whole: Any, new: Array) -> Array:
        return Complex(**{"real": whole.real, "imag": whole.imag, name: new})

    return Lens(name, operator.attrgetter(name), write, operator.attrgetter(name))


def selection(mask: Array, first: int) -> Lens:
    """What a mask selects of the axes from `first`, whose number is read back."""
    g = builder()

    def write(x: Array, new: Array) -> Array:
        end = first + mask.rank
        order = *range(first, end), *range(first), *range(end, x.rank)
        shape = *x.shape[:first], *reading.flatnonzero(g, mask).shape, *x.shape[end:]
        rows = layout.transposed(
            g,
            broadcast(shape).read(new),
            (first, *range(first), *range(first + 1, len(shape))),
        )
        table = layout.transposed(g, x, order)
        made = places.scattered(g, table, reading.nonzero(g, mask), rows)
        return layout.transposed(g, made, inverse(order))

    read = functools.partial(each, lambda x: reading.selected(g, x, mask, first))
    return Lens(("selection", mask, first), read, functools.partial(each, write))
