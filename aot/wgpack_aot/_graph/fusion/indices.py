"""Index maps: arithmetic on the coordinates of an element.

An `Index` is a sum of *atoms*, each times a size, plus a size: `n * i + j + 1`. An atom
is an axis of a loop, or what no sum can say, such as a quotient. No atom is negative,
and most have a known end. That is how `(n * i + j) // n` becomes `i` again, so that a
reshape, a transpose and their inverses leave no division in a shader.

An index may be wrong where its element is not wanted, as in a pad's border. A *guard*
says where it is wanted: a few tests, each that an index is inside some size.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..symbols import sizes
from ..symbols.sizes import Shape, Size, Sym, bounds
from ..symbols.symbolic import size_of

_cached = functools.lru_cache(maxsize=1 << 14)
plus, times = _cached(sizes.add), _cached(sizes.multiply)
_at_most = _cached(sizes.at_most)


class Term:
    """An atom, a test or a value. One is made for each structure, by `term`."""

    __slots__ = ("__weakref__", "args", "axes", "op", "order", "type")
    op: str
    args: tuple[Any, ...]
    type: str
    axes: frozenset[Term]  # Those that it varies with.
    order: str  # Puts the atoms of a sum in order, whatever the sizes are.

    def inner(self) -> Iterator[Term]:
        """Yield the terms that this one is made of."""
        for arg in self.args:
            if isinstance(arg, Index):
                yield from arg.parts
            elif isinstance(arg, Term):
                yield arg
            elif type(arg) is tuple:
                yield from (item for item in arg if isinstance(item, Term))


_made: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


def term(op: str, *args: Any, type: str = "u32") -> Term:
    if (made := _made.get(key := (op, args, type))) is None:
        made = _made[key] = Term()
        made.op, made.args, made.type = op, args, type
        inner = list(made.inner())
        made.axes = frozenset().union(*(t.axes for t in inner))
        made.order = (args[0] if op == "axis" else op) + "".join(t.order for t in inner)
        made.order = made.order[:80]
        if op == "axis":
            made.axes = frozenset([made])
        elif op == "reduce":
            made.axes -= {args[2]}
    return made


class Index:
    __slots__ = ("_hash", "parts", "start")

    def __init__(self, parts: Iterable[tuple[Term, Size]] = (), start: Size = 0):
        total: dict[Term, Size] = {}
        for atom, step in parts:
            total[atom] = plus(total[atom], step) if atom in total else step
        kept = [pair for pair in total.items() if pair[1] != 0]
        if len(kept) > 1:
            kept.sort(key=lambda p: (p[0].order, repr(p[1])))
        self.parts = dict(kept)
        self.start = start
        self._hash = hash((frozenset(self.parts.items()), start))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Index)
            and self.start == other.start
            and self.parts == other.parts
        )

    def __add__(self, other: Index | Size) -> Index:
        if not isinstance(other, Index):
            return Index(self.parts.items(), plus(self.start, other))
        parts = [*self.parts.items(), *other.parts.items()]
        return Index(parts, plus(self.start, other.start))

    def __sub__(self, other: Index | Size) -> Index:
        return self + (other * -1 if isinstance(other, Index) else times(other, -1))

    def __mul__(self, size: Size) -> Index:
        if size == 1:
            return self
        parts = ((atom, times(step, size)) for atom, step in self.parts.items())
        return Index(parts, times(self.start, size))

    @property
    def axes(self) -> frozenset[Term]:
        return frozenset().union(*(atom.axes for atom in self.parts))


ZERO = Index()
Coordinates = tuple[Index, ...]
Guard = tuple[Term, ...]
ALWAYS, NEVER = (term("given", word, type="bool") for word in ("true", "false"))


def axis(name: str, extent: Size | None) -> Term:
    return term("axis", name, extent)


def along(atom: Term) -> Index:
    return ZERO if atom.op == "axis" and atom.args[1] == 1 else Index([(atom, 1)])


# Ends.


def _not_empty(size: Size) -> Size:
    """A slice is `max(n - 2, 0)` long, which is `n - 2` if it has an element."""
    is_cut = isinstance(size, Sym) and size.op == "max" and len(size.args) == 2
    if isinstance(size, Sym) and is_cut and 0 in size.args:
        other: Size = size.args[size.args[0] == 0]
        return other
    return size


def _count(atom: Term, plainly: bool) -> Size | None:
    """Return a size that an atom is under. `plainly` takes no tensor to be empty."""
    if atom.op == "div":
        last, divisor = _end(atom.args[0], 1, plainly), atom.args[1]
        if last is None or divisor == 0:
            return None
        whole = _exact_quotient(plus(last, 1), divisor)
        divisor = divisor if plainly else sizes.extreme("max", divisor, 1)
        return plus(sizes.floor_divide(last, divisor), 1) if whole is None else whole
    count = atom.args[1] if atom.op in ("axis", "mod", "fold") else None
    return _not_empty(count) if plainly and count is not None else count


def _end(index: Index, side: int, plainly: bool) -> Size | None:
    """Return the most that an index can be, or for a `side` of -1 the least."""
    end = index.start
    for atom, step in index.parts.items():
        if bounds(times(step, side))[1] <= 0:
            continue
        count = _count(atom, plainly)
        if count is None or bounds(times(step, side))[0] < 0:
            return None
        end = plus(end, times(step, plus(count, -1)))
    return end


def last_of(index: Index) -> Size | None:
    return _end(index, 1, False)


def is_at_least(index: Index, size: Size) -> bool:
    ends = (_end(index, -1, plainly) for plainly in (False, True))
    return any(end is not None and _at_most(size, end) for end in ends)


def is_under(index: Index, size: Size) -> bool:
    ends = (_end(index, 1, plainly) for plainly in (False, True))
    return any(end is not None and _at_most(plus(end, 1), size) for end in ends)


def is_inside(index: Index, size: Size) -> bool:
    return is_at_least(index, 0) and is_under(index, size)


# Tests.


def inside(index: Index, size: Size) -> Term:
    """Return the test `0 <= index < size`."""
    if is_inside(index, size):
        return ALWAYS
    if size == 0 or is_under(index, 0) or is_at_least(index, size):
        return NEVER
    return term("inside", index, size, type="bool")


def both(guard: Guard, *tests: Term) -> Guard:
    joined = tuple(dict.fromkeys(t for t in (*guard, *tests) if t is not ALWAYS))
    return (NEVER,) if NEVER in joined else joined


# Quotients.


@_cached
def _exact_quotient(size: Size, divisor: Size) -> Size | None:
    is_exact = divisor != 0 and sizes.modulo(size, divisor) == 0
    return sizes.floor_divide(size, divisor) if is_exact else None


def _split(index: Index, divisor: Size) -> tuple[Index, Index]:
    """Return q and r such that the index is `q * divisor + r`."""
    exact = {a: _exact_quotient(step, divisor) for a, step in index.parts.items()}
    start, left = sizes.long_division(index.start, divisor)
    if isinstance(divisor, int):
        start = plus(start, sizes.constant_of(left) // divisor)
    whole = Index([(a, q) for a, q in exact.items() if q is not None], start)
    rest = index - whole * divisor
    if is_under(rest, 0):  # As where an axis is flipped.
        return whole - 1, rest + divisor
    return whole, rest


@_cached
def divided(index: Index, divisor: Size) -> tuple[Index, Index]:
    """Return the quotient and the remainder of an index that is not negative."""
    if divisor in (0, 1):
        return index, ZERO
    if is_inside(index, divisor):
        return ZERO, index
    whole, rest = _split(index, divisor)
    if not is_at_least(rest, 0):
        whole, rest = ZERO, index
    elif is_under(rest, divisor):
        return whole, rest
    # (7 * a + b) // 49 is a // 7, where b is under 7.
    for unit in rest.parts.values():
        fewer = _exact_quotient(divisor, unit) if bounds(unit)[0] >= 0 else None
        if unit != 1 and fewer is not None and fewer != 1:
            units, low = _split(rest, unit)
            if is_inside(low, unit):
                quotient, remainder = divided(units, fewer)
                return whole + quotient, remainder * unit + low
    if not rest.parts:
        safe = sizes.extreme("max", divisor, 1)
        quotient = Index((), sizes.floor_divide(rest.start, safe))
        return whole + quotient, Index((), sizes.modulo(rest.start, safe))
    return whole + along(term("div", rest, divisor)), along(term("mod", rest, divisor))


def rejoined(index: Index) -> Index:
    """Turn each `n * (i // n) + i % n` into `i`."""
    for atom, step in index.parts.items():
        if atom.op == "mod":
            whole, divisor = atom.args
            quotient = term("div", whole, divisor)
            if index.parts.get(quotient) == times(step, divisor):
                both_ = Index([(atom, step), (quotient, index.parts[quotient])])
                return rejoined(index - both_ + whole * step)
    return index


def folded(index: Index, size: Size, mode: str) -> Index:
    """Bring an index inside a size, as one of `pad`'s modes does."""
    if size == 1:
        return ZERO
    return index if is_inside(index, size) else along(term("fold", index, size, mode))


# Coordinates.


def frame_of(shape: Shape) -> tuple[Size, ...]:
    """A tensor of a free rank has one coordinate, its flat index."""
    return shape if isinstance(shape, tuple) else (size_of(shape),)


def flat(at: Coordinates, frame: Sequence[Size]) -> Index:
    index = ZERO
    for coordinate, size in zip(at, frame, strict=True):
        index = rejoined(index * size + coordinate)
    return index


def unflat(index: Index, frame: Sequence[Size]) -> Coordinates:
    at = [ZERO] * len(frame)
    moving = [i for i, size in enumerate(frame) if size != 1]
    for i in reversed(moving):
        index, at[i] = (ZERO, index) if i == moving[0] else divided(index, frame[i])
    return tuple(at)


def reframed(at: Coordinates, old: Sequence[Size], new: Sequence[Size]) -> Coordinates:
    """Return the same element's coordinates under another shape."""
    if old == new:
        return at
    made: Coordinates = ()
    for (a, b), (c, d) in _runs(tuple(old), tuple(new)):
        made = unflat(flat(at[a:b], old[a:b]), new[c:d]) + made
    return made


@_cached
def _runs(old: tuple[Size, ...], new: tuple[Size, ...]) -> list[tuple[Any, Any]]:
    """Pair the shortest runs of axes that have as many elements, from the last."""
    ends = {size_of(new[j:]): j for j in range(len(new), 0, -1)}
    cuts = [(len(old), len(new))]
    for i in range(len(old) - 1, 0, -1):
        j = ends.get(size_of(old[i:]), len(new))
        if j < cuts[-1][1]:
            cuts.append((i, j))
    cuts.append((0, 0))
    return [((a, b), (c, d)) for (b, d), (a, c) in itertools.pairwise(cuts)]
