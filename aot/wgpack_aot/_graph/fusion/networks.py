"""The element of one rank among a few, by `min` and `max` alone.

The keys are cut in two, and each part is sorted by odd-even merges. The wanted key then
follows from the two sorted lists with no further merge. These are terms, so a
comparison that does not lead to it is never written. The cuts go between whole rows of
a window, so the neighbouring windows of a thread's tile share their sorted rows.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from .definitions import At, Definition, Reader, Reduction
from .indices import Index, Term, along, flat
from .terms import wgsl

LONGEST = 128  # The most elements. So many take about 2,400 operations.

Keys = list[Term]


class Rank(Definition):
    """What would stand at `rank` if each of a reduction's rows were sorted."""

    cost, reads_once = 8, True  # The cost lets a few share a shader.

    def __init__(self, rows: Reduction, rank: int) -> None:
        super().__init__(rows.call)
        self.rows, self._rank = rows, rank
        self._sizes = [size for size in rows.reduced if isinstance(size, int)]
        self.length = math.prod(self._sizes)

    def element(self, read: Reader, at: At) -> Term:
        if line := read.line(self, self.length):
            return self._read(read, at, along(line))
        # The last axis goes slowest, since a tile's windows are neighbours along it.
        places = itertools.product(*map(range, self._sizes[::-1]))
        indices = ([Index((), i) for i in place[::-1]] for place in places)
        elements = [self._read(read, at, flat((*i,), self._sizes)) for i in indices]
        type = elements[0].type
        keys = [wgsl(f"wp_key_{type}({{}}, 0u)", "u32", one) for one in elements]
        key = _of_rank(*_sorted_parts(keys, self._sizes), self._rank % self.length)
        return wgsl(f"wp_unkey_{type}({{}}, 0u)", type, key)

    def _read(self, read: Reader, at: At, place: Index) -> Term:
        return read.element(self.rows.source, self.rows.source_at(at, place))


def _lesser(a: Term, b: Term) -> Term:
    return wgsl("min({}, {})", "u32", a, b)


def _greater(a: Term, b: Term) -> Term:
    return wgsl("max({}, {})", "u32", a, b)


def _sorted_parts(keys: Keys, sizes: Sequence[int]) -> tuple[Keys, Keys]:
    """Cut keys in two, between the longest runs that the axes of `sizes` make."""
    runs = itertools.accumulate(sizes, int.__mul__)
    run = max((n for n in runs if n < len(keys)), default=1)
    cut = len(keys) // run // 2 * run
    first, second = (
        _merged(*_sorted_parts(part, sizes)) if len(part) > 1 else part
        for part in (keys[:cut], keys[cut:])
    )
    return first, second


def _merged(a: Keys, b: Keys) -> Keys:
    """Merge the keys at even places, and those at odd ones. Neighbours then settle."""
    if not a or not b:
        return a or b
    if len(a) == len(b) == 1:
        return [_lesser(*a, *b), _greater(*a, *b)]
    (least, *evens), odds = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = list(zip(odds, evens, strict=False))
    settled = (one(*pair) for pair in pairs for one in (_lesser, _greater))
    return [least, *settled, *odds[len(pairs) :], *evens[len(pairs) :]]


def _of_rank(a: Keys, b: Keys, rank: int) -> Term:
    """Of all ways to take rank + 1 keys from the starts, this is the least last one."""
    lasts = (
        functools.reduce(_greater, a[:taken][-1:] + b[: rank + 1 - taken][-1:])
        for taken in range(max(rank + 1 - len(b), 0), min(rank + 1, len(a)) + 1)
    )
    return functools.reduce(_lesser, lasts)
