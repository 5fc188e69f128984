"""Giving each thread several elements of a nest.

A *tile* has neighbours along some axes. Those along the last one are loaded and stored
as a vector. Those along another share what both need: the rows of a stencil, the
vectors of a transposed tensor, or the other point of a pair.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from wgpack._spec.layout import NARROW

from ..symbols import sizes
from ..symbols.sizes import Size
from ..symbols.symbolic import apply, size_of
from .indices import (
    ZERO,
    Guard,
    Index,
    Term,
    along,
    axis,
    both,
    folded,
    inside,
    term,
    times,
    unflat,
)
from .terms import Nest, Rewriter, Store, Tensor, extent_of
from .typical import typical
from .vectors import Aligner, Tests, share

# In a load's guard, these say that its index may be past the tensor's end. The first is
# for a tensor that is sure to have an element.
CLAMPED, CHECKED = (term("given", word, type="bool") for word in ("clamped", "checked"))
# The most terms that a tile may have. It bounds a driver's time to compile.
_MOST_TERMS = 1200


def merged(nest: Nest) -> Nest:
    """Make one axis of two neighbours, wherever every index allows."""
    for position in range(len(nest.axes) - 2, -1, -1):
        outer, inner = nest.axes[position : position + 2]
        sums = [a for t in nest.terms() for a in t.args if isinstance(a, Index)]
        sums += (store.place for store in nest.stores)
        steps = ((i.parts.get(outer, 0), i.parts.get(inner, 0)) for i in sums)
        if all(step == times(within, extent_of(inner)) for step, within in steps):
            one = axis(inner.args[0], times(extent_of(outer), extent_of(inner)))
            axes = (*nest.axes[:position], one, *nest.axes[position + 2 :])
            nest = Rewriter({outer: ZERO, inner: along(one)}).nest(nest)
            nest = nest._replace(axes=axes)
    return nest


def flattened(nest: Nest) -> Nest:
    one = axis("a0", count_of(nest))
    return at_index(nest, along(one))._replace(axes=(one,))


def at_index(nest: Nest, index: Index) -> Nest:
    """Return the nest's stores for the element that has this flat index."""
    at = unflat(index, [*map(extent_of, nest.axes)])
    return Rewriter(dict(zip(nest.axes, at, strict=True))).nest(nest)


def count_of(nest: Nest) -> Size:
    return size_of(tuple(map(extent_of, nest.axes)))


def vector_width(extent: Size, nest: Nest) -> int:
    """Return the widest vector that typically fits an axis, and fills narrow words."""
    has_bytes = any(store.tensor.type in ("u8", "i8") for store in nest.stores)
    widths = (4,) if has_bytes else (4, 2)
    return next((w for w in widths if typical(extent) % w == 0), 1)


def room(nest: Nest) -> int:
    """Return how many elements a thread may take."""
    weight = sum(t.op in ("call", "load", "select", "wgsl") for t in nest.terms())
    return max(_MOST_TERMS // max(weight, 1), 4) if weight <= _MOST_TERMS else 1


class _Placer(Aligner):
    """Writes one element of a tile. Past an axis's end, nothing stores or faults."""

    live: Guard = ()
    ragged: frozenset[Term] = frozenset()

    def remade(self, one: Term) -> Term:
        if one.op == "load" and one.axes & self.ragged:
            tensor, index, guard = one.args
            guard = both(self.guard(guard), CHECKED if guard else CLAMPED)
            return self.load(tensor, self.index(index), guard)
        return super().remade(one)

    def store(self, store: Store) -> Store:
        made = super().store(store)
        return made._replace(guard=both(made.guard, *self.live))

    def faulting(self, guard: Guard) -> Guard:
        return both(self.guard(guard), *self.live)


def tiled(
    nest: Nest, tile: Mapping[Term, int], width: int = 1, tests: Tests | None = None
) -> Nest:
    """Return a nest over tiles. The last axis also goes in vectors, by `tests`."""
    tests = {} if tests is None else tests
    last = nest.axes[-1] if width > 1 else None
    tile = {**tile, **({last: width} if last else {})}
    axes = {one: one for one in nest.axes}
    for one, count in tile.items():
        exact = share(extent_of(one), count, tests) if one is last else None
        fewer = apply("ceil_div", extent_of(one), count) if exact is None else exact
        axes[one] = axis(one.args[0], fewer)
    ragged = [
        one
        for one, count in tile.items()
        if one is not last and sizes.modulo(extent_of(one), count) != 0
    ]
    stores: list[Store] = []
    for offsets in itertools.product(*map(range, tile.values())):
        moved = zip(tile.items(), offsets, strict=True)
        at = {one: along(axes[one]) * count + offset for (one, count), offset in moved}
        placer = _Placer(at, last and axes[last], width, tests)
        placer.ragged = frozenset(ragged)
        firsts = {one for one, offset in zip(tile, offsets, strict=True) if not offset}
        ends = (inside(at[one], extent_of(one)) for one in ragged if one not in firsts)
        placer.live = both((), *ends)
        stores += map(placer.store, nest.stores)
    moving = tuple(one for one in axes.values() if extent_of(one) != 1)
    return nest._replace(axes=moving, stores=tuple(stores))


def abreast(nest: Nest, name: str, count: int) -> Nest:
    """Have neighbouring threads take some neighbours along an axis, before the last."""
    if (one := next((a for a in nest.axes if a.args[0] == name), None)) is None:
        return nest
    extent = extent_of(one)
    outer, inner = axis(name, apply("ceil_div", extent, count)), axis("across", count)
    place = along(outer) * count + along(inner)
    placer = _Placer({one: folded(place, extent, "edge")})
    placer.live = both((), inside(place, extent))
    axes = (*(outer if a is one else a for a in nest.axes), inner)
    return placer.nest(nest)._replace(axes=axes)


def in_items(nest: Nest, places: Sequence[Index]) -> Nest:
    """Return the stores for these flat indices. One past the end repeats the last."""
    count, frame = count_of(nest), [*map(extent_of, nest.axes)]
    stores: list[Store] = []
    for place in places:
        at = unflat(folded(place, count, "edge"), frame)
        placer = _Placer(dict(zip(nest.axes, at, strict=True)))
        placer.live = both((), inside(place, count))
        stores += map(placer.store, nest.stores)
    return nest._replace(stores=tuple(stores))


def in_words(nest: Nest) -> Nest:
    """Give a thread four elements in a row, so that it stores narrow ones as words.

    The last word may go past the last element, since a tensor's memory is whole words.
    """
    nest = flattened(nest)
    stores, count = tiled(nest, {nest.axes[0]: 4}), len(nest.stores)
    made = list(stores.stores)
    for position, store in enumerate(made):
        if store.tensor.type in NARROW:
            per_word = 4 if store.tensor.type in ("u8", "i8") else 2
            first = made[position - position // count % per_word * count]
            made[position] = store._replace(guard=first.guard)
    return stores._replace(stores=tuple(made))


# Choosing a tile.


def step_along(index: Index, one: Term) -> float:
    """Return how far apart neighbours along an axis typically are."""
    steps = (abs(typical(n)) for atom, n in index.parts.items() if one in atom.axes)
    return min(steps, default=math.inf)


def is_pair(nest: Nest, rows: Sequence[Term], other: Term) -> bool:
    """Say whether each load goes along the rows or along the other axis, never both."""
    axes = [load.axes for load in nest.loads()]
    mine, theirs = ([a for a in axes if a & set(ends)] for ends in (rows, [other]))
    return bool(mine and theirs) and not any(other in a for a in mine)


def turned_axis(nest: Nest) -> Term | None:
    """Return an axis, not the last, along which some tensor's elements adjoin."""
    *others, last = nest.axes
    indices = [load.args[1] for load in nest.loads()]
    apart = [index for index in indices if 1 < step_along(index, last) < math.inf]
    turned = (a for a in reversed(others) if any(step_along(i, a) == 1 for i in apart))
    return next(turned, None)


def shared_axis(nest: Nest) -> Term | None:
    """Return an axis before the last along which neighbours share their loads."""
    *others, last = nest.axes
    loads: list[tuple[Tensor, Index]] = [load.args[:2] for load in nest.loads()]
    if others and len(loads) >= 4 and is_pair(nest, others[-1:], last):
        return others[-1]
    if (
        not others
        or max(Counter(tensor for tensor, _ in loads).values(), default=0) < 2
    ):
        return None

    def gain(one: Term) -> float:
        def count(nest: Nest) -> int:
            places = {load.args[:2] for load in nest.loads()}
            return sum(a.args[0] == one.args[0] for _, i in places for a in i.axes)

        return count(tiled(nest, {one: 2})) / max(2 * count(nest), 1) or 1

    best = min(reversed(others[-2:]), key=gain)
    return best if gain(best) < 0.95 else None
