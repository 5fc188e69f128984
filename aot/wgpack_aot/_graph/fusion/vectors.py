"""Alignment: finding the loads and stores that are neighbours in one vector.

An index that is `4 * i + 1` reads the second element of vector `i`. With free sizes,
`n * i + 4 * j` is aligned only if `n` is a multiple of 4. So a variant counts on what
typical sizes would give, and notes a *test* of each such size, which a call must pass.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from wgpack._spec.layout import ITEMSIZE, NARROW

from ..symbols import sizes
from ..symbols.sizes import Size, Sym
from ..symbols.symbolic import apply
from . import indices
from .indices import Guard, Index, Term, plus, term, times
from .terms import Nest, Rewriter, Store, Tensor, wgsl, wide
from .typical import typical

Tests = dict[Any, None]  # In order. Each is a `Sym`, True or False.


class Split(NamedTuple):
    """An index is `width * whole + lane`, for a call that passes the tests."""

    whole: Index
    lane: int
    tests: Tests


def split(index: Index, width: int) -> Split | None:
    tests: Tests = {}
    steps = {atom: _split_size(n, width, tests) for atom, n in index.parts.items()}
    start, lane = _split_size(index.start, width, tests)
    if any(rest for _, rest in steps.values()):
        return None
    return Split(Index(((a, s) for a, (s, _) in steps.items()), start), lane, tests)


def share(size: Size, width: int, tests: Tests) -> Size | None:
    """Return a size's quotient if that is typically exact, and note the tests."""
    own: Tests = {}
    whole, rest = _split_size(size, width, own)
    tests |= {} if rest else own
    return None if rest else whole


def _split_size(size: Size, width: int, tests: Tests) -> tuple[Size, int]:
    whole, rest, own = _in_widths(size, width)
    tests |= own
    return whole, rest


@functools.lru_cache(maxsize=1 << 12)
def _in_widths(size: Size, width: int) -> tuple[Size, int, Tests]:
    tests: Tests = {}
    whole: Size = 0
    rest = 0
    for factors, count in sizes.terms_of(size).items():
        product, unit = times(*factors), width // math.gcd(count, width)
        left = typical(product) % unit
        tests[apply("==", sizes.modulo(product, unit), left)] = None
        part = sizes.floor_divide(product, unit)
        whole = plus(whole, times(part, count * unit // width))
        rest += count * left
    return plus(whole, rest // width), rest % width, tests


class Aligner(Rewriter):
    """Puts `width * vector + lane` for an axis, and keeps the lane out of quotients.

    `(4 * i + 1) // n` is `i // (n / 4)` for all four lanes, which thus share it.
    """

    def __init__(
        self,
        axes: Mapping[Term, Index],
        vector: Term | None = None,
        width: int = 1,
        tests: Tests | None = None,
    ) -> None:
        super().__init__(axes)
        self._vector, self._width = vector, width
        self._tests = {} if tests is None else tests

    def _apart(self, index: Index, size: Size) -> tuple[Index, int, Size] | None:
        if self._width == 1 or self._vector not in index.axes:
            return None
        found = split(index, self._width)
        fewer = found and share(size, self._width, self._tests)
        if not found or fewer is None:
            return None
        self._tests |= found.tests
        return found.whole, found.lane, fewer

    def inside(self, index: Index, size: Size) -> Term:
        whole, _, size = self._apart(index, size) or (index, 0, size)
        return super().inside(whole, size)

    def divided(self, index: Index, size: Size) -> tuple[Index, Index]:
        if (apart := self._apart(index, size)) is None:
            return super().divided(index, size)
        quotient, rest = super().divided(apart[0], apart[2])
        return quotient, rest * self._width + apart[1]

    def folded(self, index: Index, size: Size, mode: str) -> Index:
        if mode != "wrap" or (apart := self._apart(index, size)) is None:
            return super().folded(index, size, mode)
        return super().folded(apart[0], apart[2], mode) * self._width + apart[1]


def without_flags(nest: Nest, tests: Tests, axis: Term | None = None) -> Nest:
    """Count on no operand being broadcast where only a call could tell.

    A *flag* is a size that is then 1. With `axis`, only between neighbours along that.
    """

    def moves(atom: Term) -> bool:
        inner = atom.args[0].parts if atom.op in ("mod", "fold") else ()
        return axis in (None, atom) or any(map(moves, inner))

    sums = [a for t in nest.terms() for a in t.args if isinstance(a, Index)]
    steps = (n for index in sums for atom, n in index.parts.items() if moves(atom))
    factors = (f for step in steps for fs in sizes.terms_of(step) for f in fs)
    flags = dict.fromkeys(f for f in factors if f.bounds == (0, 1) and typical(f) == 1)
    tests |= {apply("==", flag, 1): None for flag in flags}
    return _Unflagged(flags).nest(nest) if flags else nest


class _Unflagged(Rewriter):
    def __init__(self, flags: Container[Sym]) -> None:
        super().__init__({})
        self._flags = flags

    def size(self, size: Size) -> Size:
        terms = sizes.terms_of(size).items()
        kept = (times(n, *(f for f in fs if f not in self._flags)) for fs, n in terms)
        return plus(*kept)


def in_vectors(nest: Nest, tests: Tests, *, counts_on_sizes: bool = True) -> Nest:
    """Bind as vectors the tensors whose accesses gain by it, and narrow ones as words.

    Without `counts_on_sizes`, only those that need no test.
    """
    loads: dict[Tensor, list[tuple[Index, Guard]]] = defaultdict(list)
    stores: dict[Tensor, list[Store]] = defaultdict(list)
    for load in nest.loads():
        loads[load.args[0]].append(load.args[1:])
    for store in nest.stores:
        stores[store.tensor].append(store)
    bound = {}
    for tensor in dict.fromkeys([*loads, *stores]):
        places = [(s.place, s.guard) for s in stores[tensor]] or loads[tensor]
        bound[tensor] = tensor
        for width in _widths(tensor):
            own: Tests = {}
            wider = _widened(tensor, width, places, bool(stores[tensor]), own)
            if wider and (counts_on_sizes or all(test is True for test in own)):
                bound[tensor] = wider
                tests |= own
                break
    binder = _Binder(bound, tests, counts_on_sizes)
    made = [s for t, own in stores.items() for s in binder.stores(t, own)]
    return nest._replace(stores=tuple(made))


def _widths(tensor: Tensor) -> tuple[int, ...]:
    return (4 // ITEMSIZE[tensor.type],) if tensor.type in NARROW else (4, 2)


def _widened(
    tensor: Tensor,
    width: int,
    places: list[tuple[Index, Guard]],
    is_stored: bool,
    tests: Tests,
) -> Tensor | None:
    """A store must fill each vector. Loads must use more than half, on average."""
    size: Size | None = apply("ceil_div", tensor.size, width)
    if tensor.type not in NARROW:
        size = share(tensor.size, width, tests)
    elif not is_stored:
        return tensor._replace(size=size or 0, width=width)
    vectors: dict[Any, set[int]] = defaultdict(set)
    for index, guard in places:
        found = split(index, width)
        tests |= found.tests if found else {}
        vectors[found.whole if found else index, guard].add(found.lane if found else 0)
    used, room = sum(map(len, vectors.values())), width * len(vectors)
    gains = used == room if is_stored else 3 * used > room + (room if width == 2 else 0)
    return (
        tensor._replace(size=size, width=width) if gains and size is not None else None
    )


class _Binder(Rewriter):
    def __init__(
        self, bound: dict[Tensor, Tensor], tests: Tests, counts_on_sizes: bool
    ) -> None:
        super().__init__({})
        self._bound, self._tests, self._counts = bound, tests, counts_on_sizes

    def _split(self, index: Index, width: int) -> Split | None:
        found = split(index, width)
        if not found or not (self._counts or all(t is True for t in found.tests)):
            return None
        self._tests |= found.tests
        return found

    def load(self, tensor: Tensor, index: Index, guard: Guard) -> Term:
        tensor, type = self._bound[tensor], wide(tensor.type)
        if (width := tensor.width) == 1:
            return super().load(tensor, index, guard)
        if found := self._split(index, width):
            whole, lane = found.whole, Index((), found.lane)
        else:
            whole, lane = indices.divided(index, width)
        if tensor.type in NARROW:
            word, bits = super().load(tensor, whole, guard), 32 // width
            return wgsl(f"extractBits({{}}, {{}}, {bits}u)", type, word, lane * bits)
        vector = term("load", tensor, whole, guard, type=f"vec{width}<{type}>")
        if found:
            return wgsl(f"{{}}.{'xyzw'[found.lane]}", type, vector)
        return wgsl("{}[{}]", type, vector, lane)

    def stores(self, tensor: Tensor, stores: list[Store]) -> list[Store]:
        tensor, type = self._bound[tensor], wide(tensor.type)
        if (width := tensor.width) == 1:
            return [self.store(store) for store in stores]
        vectors: dict[tuple[Index, Guard], dict[int, Term]] = defaultdict(dict)
        for store in stores:
            found = self._split(store.place, width)
            assert found is not None
            place = self.index(found.whole), self.guard(store.guard)
            vectors[place][found.lane] = self.term(store.value)
        text, made = f"vec{width}({', '.join(['{}'] * width)})", f"vec{width}<{type}>"
        if tensor.type in NARROW:
            text, made, bits = "{}", type, 32 // width
            for lane in range(1, width):
                text = f"insertBits({text}, {{}}, {lane * bits}u, {bits}u)"
        return [
            Store(
                tensor,
                index,
                wgsl(text, made, *map(lanes.__getitem__, range(width))),
                guard,
            )
            for (index, guard), lanes in vectors.items()
        ]
