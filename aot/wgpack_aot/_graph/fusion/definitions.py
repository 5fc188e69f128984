"""A call as a rule for one element of its result, in terms of its operands' elements.

This file has the rules that compute: formulas and reductions. `moves` has the others.
A rule asks a `Reader` for its operands' elements, and so does not know whether they are
loaded or worked out on the spot.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, Protocol

from wgpack._spec.layout import ITEMSIZE, NARROW

from ..model import Call, Value
from ..symbols import sizes
from ..symbols.sizes import Shape, Size, Sym, node
from ..symbols.symbolic import apply, size_of
from . import terms
from .indices import (
    ZERO,
    Coordinates,
    Guard,
    Index,
    Term,
    along,
    divided,
    flat,
    frame_of,
    reframed,
    term,
    unflat,
)
from .terms import Function, wgsl, wide
from .typical import typical_count

# The most dimensions that a broadcast of free ranks may have, once they are merged.
MAX_RANK = 8
# A fixed axis of up to so many elements is unrolled.
SHORT = 32


class At(NamedTuple):
    """An element of some value, and where it is wanted."""

    coordinates: Coordinates
    guard: Guard = ()
    stored: bool = False  # Whether it goes to memory as it is.

    def moved(self, coordinates: Any) -> At:
        return self._replace(coordinates=tuple(coordinates))


class Reader(Protocol):
    def element(self, value: Value, at: At) -> Term: ...
    def number(self, call: Call, name: str, number: Any, type: str) -> Term: ...
    def line_of(self, call: Call) -> int: ...
    def line(self, reduction: Definition, length: Size) -> Term | None:
        """Return the axis that a reduction runs along, or None to unroll it."""


class Definition:
    cost = 0  # The operations that an element takes.
    may_fault = False
    # Whether each element of an operand is read at most once, whatever the shapes are.
    reads_once = False

    def __init__(self, call: Call) -> None:
        self.call, (self.result,) = call, call.makes()
        self.checks: dict[Sym, tuple[Any, ...]] = {}

    @property
    def frame(self) -> tuple[Size, ...]:
        return frame_of(self.result.shape)

    def element(self, read: Reader, at: At) -> Term:
        raise NotImplementedError

    def repeats(self, operand: Value) -> float:
        """Return how often all of the result's elements typically read one of its."""
        ratio = typical_count(self.result.shape) / typical_count(operand.shape)
        return 1 if self.reads_once else max(ratio, 1)

    def placed(self, operand: Value, at: At) -> At | None:
        """Return the result's element that reads this one of an operand.

        None unless each element of the result reads one, and no two read the same.
        """
        return None

    def operand(self, read: Reader, name: str, at: At, type: str) -> Term:
        """Return an element of an input, which may have been given as a number."""
        arg = self.call.args[name]
        if isinstance(arg, Value):
            return read.element(arg, at)
        return read.number(self.call, name, arg, type)


class Formula(Definition):
    """`forms` are the function inside a shader, and where its result is stored."""

    def __init__(
        self, call: Call, forms: tuple[Function, Function], types: dict[str, str]
    ) -> None:
        super().__init__(call)
        self._forms, self._types = forms, types
        self.cost = int(not forms[0].passes_on)
        self.may_fault = any(form.may_fault for form in forms)

    def element(self, read: Reader, at: At) -> Term:
        call, type, function = self.call, self.result.type, self._forms[at.stored]
        operands = []
        for name, own in self._types.items():
            arg, place = call.args[name], at
            if isinstance(arg, Value):
                stored = at.stored and function.passes_on and own == type
                place = At(self._broadcast(arg.shape, at), at.guard, stored)
            # A comparison takes a number as the tensor would hold it, so that a
            # tensor of 0.1 equals 0.1. Arithmetic keeps all the digits.
            held = wide(own) if type in ("f32", "f16") or own in NARROW else own
            operands.append(self.operand(read, name, place, held))
        defaults = {uniform.name: uniform.default for uniform in call.kernel.uniforms}
        for name, own in function.uniforms:
            arg = call.args.get(name, defaults[name])
            operands.append(read.number(call, name, arg, own))
        line = read.line_of(call) if function.may_fault else 0
        made = terms.call(function, line, at.guard, type, *operands)
        if function.passes_on and [o.type for o in operands] == [wide(type)]:
            (made,) = operands
        if type in NARROW and [*self._types.values()] != [type]:
            made = wgsl(
                f"extractBits({{}}, 0u, {8 * ITEMSIZE[type]}u)", made.type, made
            )
        return made

    def placed(self, operand: Value, at: At) -> At | None:
        if size_of(operand.shape) != size_of(self.result.shape):
            return None
        index = flat(at.coordinates, frame_of(operand.shape))
        is_same = operand.shape == self.result.shape
        return at if is_same else at.moved(unflat(index, self.frame))

    def _broadcast(self, shape: Shape, at: At) -> Coordinates:
        """Return the coordinates in an operand of this shape."""
        whole, own = self.result.shape, frame_of(shape)
        if shape == whole:
            return at.coordinates
        if isinstance(shape, tuple) and isinstance(whole, tuple):
            ends = (items[len(whole) - len(own) :] for items in (at.coordinates, whole))
            return tuple(
                i * _moves(size, to) for size, i, to in zip(own, *ends, strict=True)
            )
        if size_of(shape) == 1:
            return (ZERO,) * len(own)
        index = flat(at.coordinates, self.frame)
        if size_of(shape) != size_of(whole):
            index = self._spread(index, shape, whole)
        return unflat(index, own)

    def _spread(self, index: Index, shape: Shape, whole: Shape) -> Index:
        """Broadcast where a rank is free, by dimensions that each call merges."""
        merged = apply("merge", whole, apply("broadcast_strides", shape, whole))
        counts, steps = (apply("index", merged, i) for i in range(2))
        rank = apply("len", counts)
        most = MAX_RANK
        if isinstance(shape, tuple):
            most = min(len(shape) + 1, most)
        if most == MAX_RANK:
            words = f"leaves more than {MAX_RANK} dimensions"
            test = apply("<=", rank, MAX_RANK)
            self.checks[test] = "broadcasting ", shape, " to ", whole, f" {words}"

        def item(items: Any, i: int, absent: int, high: float = 2**63) -> Sym:
            padded = apply("+", (absent,) * most, items)
            return node("index", (padded, -1 - i), "int", (0, high))

        last, step = item(counts, 0, 1), item(steps, 0, 0, 1)
        outer, inner = divided(index, last)
        row = node("max", (sizes.multiply(last, step), 1), "int", (1, 2**63))
        rest = [
            Index((), size)
            for i in range(1, most)
            for size in (item(counts, i, 1), sizes.floor_divide(item(steps, i, 0), row))
        ]
        return inner * step + along(term("spread", outer, Index((), rank), *rest)) * row


def _moves(size: Size, to: Size) -> Size:
    """Return 1 if an operand moves along an axis of the result, and 0 if it stays."""
    if size == to or not sizes.may_be_one(size):
        return 1
    more = sizes.extreme("max", sizes.add(size, -1), 0)
    return 0 if size == 1 else node("min", (more, 1), "int", (0, 1))


class Reduction(Definition):
    """`operation` of the one input along `axes`, which are in order."""

    cost, reads_once = 1, True

    def __init__(self, call: Call, operation: str, axes: tuple[int, ...]) -> None:
        super().__init__(call)
        (self.source,) = call.reads()
        self.operation, self.axes, shape = operation, axes, frame_of(self.source.shape)
        self.kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
        self.reduced = tuple(shape[axis] for axis in axes)
        self.rows, self.length = size_of(self.kept), size_of(self.reduced)
        self.is_short = isinstance(self.length, int) and self.length <= SHORT
        moving = [axis in axes for axis, n in enumerate(shape) if n != 1]
        # Whether each row is one run of the source's elements.
        self.is_trailing = moving == sorted(moving)
        self.is_together = len([k for k, _ in itertools.groupby(moving) if k]) < 2

    def source_at(self, at: At, place: Index) -> At:
        """Return the source's element at a place along the line of this row."""
        row = iter(reframed(at.coordinates, self.frame, self.kept))
        line = iter(unflat(place, self.reduced))
        rank = len(self.kept) + len(self.reduced)
        picked = (next(line if axis in self.axes else row) for axis in range(rank))
        return At(tuple(picked), at.guard)

    def element(self, read: Reader, at: At) -> Term:
        kind = {"sum": "sum", "mean": "sum", "max": "max", "min": "max"}.get(
            self.operation, "best"
        )
        if line := read.line(self, self.length):
            total = terms.reduce(kind, self._share(read, at, along(line)), line)
        else:
            assert isinstance(self.length, int)
            places = (Index((), place) for place in range(self.length))
            total = terms.joined(kind, [self._share(read, at, p) for p in places])
        return self._finished(total)

    def _share(self, read: Reader, at: At, place: Index) -> Term:
        """Extremes go by keys: u32s in the elements' order, with NaN above all."""
        element = read.element(self.source, self.source_at(at, place))
        if self.operation in ("sum", "mean"):
            return element
        key = wgsl(f"wp_key_{element.type}({{}}, {self._flip})", "u32", element)
        if self.operation in ("max", "min"):
            return key
        # The index is inverted, so that the first among equals is the greatest.
        return wgsl("vec2({}, ~{})", "vec2<u32>", key, place)

    def _finished(self, total: Term) -> Term:
        type = wide(self.result.type)
        match self.operation:
            case "mean":
                length = term("count", self.length, type="f32")
                return wgsl(f"{type}(f32({{}}) / {{}})", type, total, length)
            case "max" | "min":
                return wgsl(f"wp_unkey_{type}({{}}, {self._flip})", type, total)
            case "argmax" | "argmin":
                return wgsl(f"{type}(~{{}}.y)", type, total)
        return total

    @property
    def _flip(self) -> str:
        return "0xffffffffu" if self.operation.endswith("min") else "0u"
