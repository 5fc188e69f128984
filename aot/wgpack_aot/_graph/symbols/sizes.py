"""Values that only a call decides, and the arithmetic of whole numbers among them.

A `Sym` is made once for each structure, so `==` means "known to be equal", for it and
for the tuples that hold it. Sums and products are kept as polynomials in one order,
which makes `2 * (n + 1)` and `n + n + 2` the same object. Each `Sym` has bounds, and a
size is never negative: that settles most comparisons, minima and maxima.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

# A "shape" is a tuple of sizes and "ints" one of any integers, of a free length.
Kind = Literal["int", "bool", "float", "shape", "ints", "count", "any"]
Bounds = tuple[float, float]
_UNBOUNDED = -math.inf, math.inf
# A product of sums is left as it is, if it would have more terms than this.
_MAX_TERMS = 32
# A size that is nested deeper than this does not stretch one that it comes of.
_DEEPEST_COMMON = 24
# Each variant of a kernel asks much the same of a call's sizes.
_remembered = functools.lru_cache(1 << 13, typed=True)


class Sym:
    """`op` is a form of expression, or else "name", "terms" or "common".

    Make one with `free`, `node` or `symbolic.apply`. Its `args` are plain values, other
    `Sym`s and tuples of both.
    """

    __slots__ = ("__weakref__", "args", "bounds", "depth", "key", "kind", "op")
    op: str
    args: tuple[Any, ...]
    kind: Kind
    bounds: Bounds
    depth: int
    key: str  # The same in every build, so that it can put terms in order.

    def __repr__(self) -> str:
        return self.key


Size = int | Sym
Shape = tuple[Size, ...] | Sym  # A Sym where even the rank is free.
_Terms = dict[tuple[Sym, ...], int]  # Each product of factors, and its coefficient.

_made: weakref.WeakValueDictionary[Any, Sym] = weakref.WeakValueDictionary()


def node(op: str, args: tuple[Any, ...], kind: Kind, span: Bounds = _UNBOUNDED) -> Sym:
    """Return the one `Sym` of this structure, simplifying nothing."""
    key = args[0] if op == "name" else f"{op}{args!r}"
    if len(key) > 100:
        key = f"{op}:{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    identity = key, kind, span, *syms_in(args)
    if (sym := _made.get(identity)) is None:
        sym = _made[identity] = Sym()
        sym.op, sym.args, sym.kind, sym.key = op, args, kind, key
        sym.bounds = (0, 1) if kind == "bool" else span
        sym.depth = 1 + max((inner.depth for inner in syms_in(args)), default=0)
    return sym


def free(name: str, kind: Kind = "int", low: float = 0) -> Sym:
    """Return what a name of the kernel stands for; by default, a size."""
    return node("name", (name,), kind, (low, math.inf) if kind == "int" else _UNBOUNDED)


def syms_in(value: Any) -> list[Sym]:
    if isinstance(value, tuple):
        return [sym for item in value for sym in syms_in(item)]
    return [value] if isinstance(value, Sym) else []


def parts_of(value: Any) -> set[Sym]:
    """Return the `Sym`s of a value, and all that they are made of."""
    waiting, found = syms_in(value), set()
    while waiting:
        if (sym := waiting.pop()) not in found:
            found.add(sym)
            waiting += syms_in(sym.args)
    return found


def is_whole(value: Any) -> bool:
    if isinstance(value, Sym):
        return value.kind in ("int", "bool")
    return isinstance(value, int)


def bounds(size: Size) -> Bounds:
    return size.bounds if isinstance(size, Sym) else (size, size)


def terms_of(size: Size) -> _Terms:
    if not isinstance(size, Sym):
        return {(): int(size)} if size else {}
    return dict(size.args) if size.op == "terms" else {(size,): 1}


def grain(size: Size) -> int:
    """Return the greatest number that a size is plainly a multiple of."""
    return math.gcd(*terms_of(size).values())


def constant_of(size: Size) -> int:
    """Return the term of a sum that has no factor."""
    return terms_of(size).get((), 0)


def _from_terms(terms: _Terms) -> Size:
    items = sorted(((f, c) for f, c in terms.items() if c), key=repr)
    match items:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((factor,), 1)] if factor.kind == "int":
            return factor
    low: float = 0
    high: float = 0
    for factors, coefficient in items:
        ends: list[float] = [coefficient]
        for factor in factors:
            ends = [a * b if a and b else 0 for a in ends for b in factor.bounds]
            ends = [min(ends), max(ends)]
        low, high = low + ends[0], high + ends[-1]
    return node("terms", tuple(items), "int", (low, high))


@_remembered
def add(*sizes: Size) -> Size:
    total: Counter[tuple[Sym, ...]] = Counter()
    for size in sizes:
        total.update(terms_of(size))
    alone = [f[0] for f, c in total.items() if c and len(f) == 1]
    # min(p, q) + max(k - p, k - q) is k, as when two slices are joined again.
    for low, high in itertools.product(
        *(
            [s for s in alone if s.op == op and len(s.args) == 2]
            for op in ("min", "max")
        )
    ):
        (p, q), count = low.args, total[low,]
        for a, b in (high.args, high.args[::-1]):
            if count == total[high,] and (whole := add(p, a)) == add(q, b):
                del total[low,], total[high,]
                return add(_from_terms(total), multiply(whole, count))
    return _from_terms(total)


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(b, -1))


@_remembered
def multiply(*sizes: Size) -> Size:
    product: _Terms = {(): 1}
    for size in sizes:
        terms = terms_of(size)
        if isinstance(size, Sym) and len(product) * len(terms) > _MAX_TERMS:
            terms = {(size,): 1} if len(product) > 1 else terms
        before, product = product, Counter()
        for left, a in before.items():
            for right, b in terms.items():
                product[tuple(sorted(left + right, key=repr))] += a * b
    return _from_terms(product)


def _cancel(a: Size, b: Size) -> tuple[Size, Size]:
    """Divide both by the factors that all their terms share."""
    both = [*terms_of(a).items(), *terms_of(b).items()]
    number = math.gcd(*(coefficient for _, coefficient in both))
    shared = Counter(both[0][0])
    for factors, _ in both:
        shared &= Counter(factors)

    def divided(size: Size) -> Size:
        terms = terms_of(size).items()
        return _from_terms(
            {tuple((Counter(f) - shared).elements()): c // number for f, c in terms}
        )

    return divided(a), divided(b)


def long_division(a: Size, b: Size) -> tuple[Size, Size]:
    """Return q and r such that a is q * b + r, taking out of `a` what plainly goes."""

    def weight(factors: tuple[Sym, ...]) -> tuple[int, list[str]]:
        return len(factors), [factor.key for factor in factors]

    lead = max(terms_of(b), key=weight)
    needed, unit = Counter(lead), terms_of(b)[lead]
    quotient: Size = 0
    for _ in range(_MAX_TERMS):
        terms = terms_of(a)
        fits = [f for f, c in terms.items() if needed <= Counter(f) and c % unit == 0]
        if not fits:
            break
        factors = max(fits, key=weight)
        rest = tuple((Counter(factors) - needed).elements())
        part = _from_terms({rest: terms[factors] // unit})
        quotient, a = add(quotient, part), subtract(a, multiply(part, b))
    return quotient, a


def _divided(a: Size, b: Size) -> tuple[Size, Size]:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    quotient, rest = long_division(a, b)
    # Sums in the divisor leave a remainder that may be negative, and is no simpler.
    return (quotient, rest) if rest == 0 or len(terms_of(b)) == 1 else (0, a)


@_remembered
def floor_divide(a: Size, b: Size) -> Size:
    """Where a call makes `b` zero, a factor that cancels hides the fault."""
    quotient, a = _divided(a, b)
    if a == 0:
        return quotient
    a, b = _cancel(a, b)
    if isinstance(a, int) and isinstance(b, int):
        return add(quotient, a // b)
    (low, high), least = bounds(a), bounds(b)[0]
    if low >= 0 and high < least:
        return quotient
    if isinstance(a, Sym) and a.op == "//" and isinstance(b, int) and b > 0:
        return add(quotient, floor_divide(a.args[0], multiply(a.args[1], b)))
    span = (0, high) if low >= 0 and least >= 0 else _UNBOUNDED
    if isinstance(b, int) and b > 0:
        low, high = (end if math.isinf(end) else end // b for end in (low, high))
        span = low, high
    return add(quotient, node("//", (a, b), "int", span))


@_remembered
def modulo(a: Size, b: Size) -> Size:
    a = _divided(a, b)[1]
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    (low, high), (least, most) = bounds(a), bounds(b)
    if a == 0 or (low >= 0 and high < least):
        return a
    return node("%", (a, b), "int", (0, most - 1) if least >= 0 else _UNBOUNDED)


def _is_never_negative(size: Size) -> bool:
    """Beyond its bounds, this sees that `2 * ((n + 1) // 2) - n` is not."""
    if bounds(size)[0] >= 0:
        return True
    for factors, times in terms_of(size).items():
        match factors:
            case [Sym(op="//", args=(a, int(b))) as part] if b > 0:
                # b times a // b lies between a - b + 1 and a.
                worst = add(a, 1 - b) if times > 0 else a
                rest = multiply(subtract(size, multiply(part, times)), b)
                return _is_never_negative(add(rest, multiply(worst, times), b - 1))
    return False


@_remembered
def at_most(a: Size, b: Size) -> bool:
    """Say whether `a <= b` for every call."""
    if bounds(a)[1] <= bounds(b)[0] or _is_never_negative(subtract(b, a)):
        return True
    if isinstance(a, Sym) and a.op in ("min", "max"):
        return (any if a.op == "min" else all)(at_most(item, b) for item in a.args)
    if isinstance(b, Sym) and b.op in ("min", "max"):
        return (any if b.op == "max" else all)(at_most(a, item) for item in b.args)
    return False


def flattened(op: str, items: Iterable[Any]) -> list[Any]:
    """Return the distinct operands of an operation whose order does not matter."""
    inner = (i.args if isinstance(i, Sym) and i.op == op else (i,) for i in items)
    return sorted(dict.fromkeys(item for group in inner for item in group), key=repr)


@_remembered
def extreme(op: str, *sizes: Size) -> Size:
    """Return the "min" or the "max"."""
    # Inner ones are taken apart, so that a slice of a slice is no deeper than a slice.
    opposite = "min" if op == "max" else "max"
    parts = (part for size in sizes for part in _spread(opposite, -1, size))
    kept = flattened(op, (each for part in parts for each in _spread(op, 1, part)))
    for size in list(kept):
        others = (other for other in kept if other != size)
        if any(at_most(size, o) if op == "max" else at_most(o, size) for o in others):
            kept.remove(size)
    if len(kept) == 1:
        return add(kept[0])
    pick = max if op == "max" else min
    lows, highs = zip(*map(bounds, kept), strict=True)
    return node(op, tuple(kept), "int", (pick(lows), pick(highs)))


def _spread(op: str, sign: int, size: Size) -> list[Size]:
    """Turn `c + max(a, b)` into `c + a` and `c + b`, or with a sign of -1 subtract."""
    for factors, coefficient in terms_of(size).items():
        if coefficient == sign and len(factors) == 1 and factors[0].op == op:
            rest = subtract(size, multiply(factors[0], sign))
            return [add(multiply(item, sign), rest) for item in factors[0].args]
    return [size]


def may_be_one(size: Size) -> bool:
    terms = terms_of(subtract(size, 1))
    constant, step = terms.pop((), 0), math.gcd(*terms.values())
    return bounds(size)[0] <= 1 <= bounds(size)[1] and constant % (step or 1) == 0


def _comes_of(size: Size, other: Size) -> bool:
    factors = {factor for term in terms_of(other) for factor in term}
    return bool(factors) and factors <= parts_of(size)


def rivals(sizes: Iterable[Size]) -> tuple[list[Size], list[tuple[Size, Size]]]:
    """Return the sizes that decide a broadcast, and each (later, earlier) left out.

    A skip connection adds a tensor to one whose size was worked out from its own. If
    either might be 1, each such sum would nest the size deeper, without end. So past
    some depth the earlier stands for both, and the later must equal it or be 1.
    """
    given = [size for size in dict.fromkeys(sizes) if size != 1]
    pairs = []
    for size in sorted(given, key=lambda size: (-_depth(size), repr(size))):
        earlier = (s for s in given if _depth(s) < _depth(size) and _comes_of(size, s))
        if _depth(size) > _DEEPEST_COMMON and (
            found := max(earlier, key=_depth, default=None)
        ):
            given.remove(size)
            pairs.append((size, found))
    return [size for size in flattened("common", given) if size != 1], pairs


def _depth(size: Size) -> int:
    return size.depth if isinstance(size, Sym) else 0


def common(*sizes: Size) -> Size:
    """Return the size that these broadcast to, given that they do."""
    kept = rivals(sizes)[0]
    certain = sorted((size for size in kept if not may_be_one(size)), key=_depth)
    if certain or len(kept) < 2:
        return add([*certain, *kept, 1][0])
    return node("common", tuple(kept), "int", (0, math.inf))
