"""The rules of the calls that only move elements: each is an index map.

`MOVES` has one for each value of a manifest's `fusion.move`. A rule is given the params
of its call, and raises `Unmapped` if only the running call could tell what they mean.
"""

from collections.abc import Callable
from typing import Any

from wgpack._spec.layout import NARROW

from ..model import Call, Value
from ..symbols import sizes
from ..symbols.sizes import Size, bounds, is_whole
from ..symbols.symbolic import cut, size_of
from .definitions import At, Definition, Reader
from .indices import (
    ZERO,
    Coordinates,
    Guard,
    Index,
    Term,
    along,
    both,
    divided,
    flat,
    folded,
    frame_of,
    inside,
    plus,
    term,
    times,
    unflat,
)
from .terms import select, wgsl, zero


class Unmapped(Exception):
    """The call keeps its own kernel."""


def _ranked(value: Any) -> tuple[Size, ...]:
    if not isinstance(value, Value) or not isinstance(value.shape, tuple):
        raise Unmapped
    return value.shape


def _sizes(items: Any) -> tuple[Size, ...]:
    if not isinstance(items, tuple) or not all(map(is_whole, items)):
        raise Unmapped
    return items


def _axis(axis: Any, rank: int) -> int:
    if not isinstance(axis, int) or not rank:
        raise Unmapped
    return axis % rank


class _Map:
    """From the elements of a part to those of the whole, and back."""

    def into(self, at: Coordinates) -> Coordinates:
        raise NotImplementedError

    def back(self, at: Coordinates) -> tuple[Coordinates, Guard]:
        """Return the part's element that this one of the whole is, and if it is one."""
        raise NotImplementedError


class _Slices(_Map):
    def __init__(self, whole: Any, params: dict[str, Any]) -> None:
        starts, ends = _sizes(params["starts"]), _sizes(params["ends"])
        steps = params["steps"] or (1,) * len(starts)
        if not all(type(step) is int for step in _sizes(steps)):
            raise Unmapped
        self._cuts: list[tuple[Size, Size, int]] = []
        for axis, size in enumerate(_ranked(whole)):
            if axis >= len(starts):
                self._cuts.append((0, size, 1))
                continue
            first, count = cut(size, starts[axis], ends[axis], steps[axis])
            # Where the slice has an element, these starts were not clamped.
            if steps[axis] > 0 and bounds(starts[axis])[0] >= 0:
                first = starts[axis]
            elif steps[axis] < 0 and starts[axis] == -1:
                first = plus(size, -1)
            self._cuts.append((first, count, steps[axis] if count != 1 else 1))

    def into(self, at: Coordinates) -> Coordinates:
        return tuple(i * c[2] + c[0] for i, c in zip(at, self._cuts, strict=True))

    def back(self, at: Coordinates) -> tuple[Coordinates, Guard]:
        coordinates, tests = [], []
        for i, (first, count, step) in zip(at, self._cuts, strict=True):
            gone = (i - first) * (1 if step > 0 else -1)
            place, beside = divided(gone, abs(step))
            tests += [inside(gone, times(count, abs(step))), inside(beside, 1)]
            coordinates.append(place)
        return tuple(coordinates), both((), *tests)


class _Run(_Map):
    """Elements that follow each other in the whole, from `start`."""

    def __init__(self, part: Value, whole: Any, start: Any) -> None:
        if not isinstance(whole, Value) or not is_whole(start):
            raise Unmapped
        self._part, self._whole = frame_of(part.shape), frame_of(whole.shape)
        self._start = start

    def into(self, at: Coordinates) -> Coordinates:
        return unflat(flat(at, self._part) + self._start, self._whole)

    def back(self, at: Coordinates) -> tuple[Coordinates, Guard]:
        index = flat(at, self._whole) - self._start
        return unflat(index, self._part), both((), inside(index, size_of(self._part)))


class _Order(_Map):
    def __init__(self, whole: Any, perm: Any) -> None:
        rank = len(_ranked(whole))
        perm = range(rank)[::-1] if perm is None else _sizes(perm)
        self._perm = [_axis(axis, rank) for axis in perm]

    def into(self, at: Coordinates) -> Coordinates:
        return tuple(at[self._perm.index(axis)] for axis in range(len(at)))

    def back(self, at: Coordinates) -> tuple[Coordinates, Guard]:
        return tuple(at[axis] for axis in self._perm), ()


class _Shifts(_Map):
    def __init__(self, whole: Any, shifts: Any) -> None:
        self._shape = _ranked(whole)
        self._shifts = [
            shift
            if isinstance(shift, int) and abs(shift) < 2**16
            else sizes.modulo(shift, sizes.extreme("max", size, 1))
            for shift, size in zip(_sizes(shifts), self._shape, strict=True)
        ]

    def _shifted(self, at: Coordinates, sign: int) -> Coordinates:
        return tuple(
            folded(i + times(shift, sign), size, "wrap") if shift != 0 else i
            for i, shift, size in zip(at, self._shifts, self._shape, strict=True)
        )

    def into(self, at: Coordinates) -> Coordinates:
        return self._shifted(at, -1)

    def back(self, at: Coordinates) -> tuple[Coordinates, Guard]:
        return self._shifted(at, 1), ()


class _View(Definition):
    """The result is a part of the first input."""

    reads_once = True

    def __init__(self, call: Call, map: _Map) -> None:
        super().__init__(call)
        self._map, (self._source,) = map, call.reads()

    def element(self, read: Reader, at: At) -> Term:
        return read.element(self._source, at.moved(self._map.into(at.coordinates)))

    def placed(self, operand: Value, at: At) -> At:
        coordinates, guard = self._map.back(at.coordinates)
        return At(coordinates, both(at.guard, *guard))


class Write(Definition):
    """The result is `whole`, with a part replaced. It may also be stored in place."""

    reads_once = True

    def __init__(self, call: Call, map: _Map) -> None:
        super().__init__(call)
        self.map, (self.part, self.whole) = map, _inputs(call)

    def element(self, read: Reader, at: At) -> Term:
        coordinates, guard = self.map.back(at.coordinates)
        within = At(coordinates, both(at.guard, *guard), at.stored)
        new = read.element(self.part, within)
        return select(guard, new, read.element(self.whole, at)) if guard else new


class _Fill(Definition):
    def element(self, read: Reader, at: At) -> Term:
        (one,) = self.call.reads()
        return read.element(one, at.moved(ZERO for _ in frame_of(one.shape)))


class _Count(Definition):
    def element(self, read: Reader, at: At) -> Term:
        type = self.result.type
        return wgsl(f"{type}({{}})", type, flat(at.coordinates, self.frame))


class _Windows(Definition):
    def __init__(self, call: Call, params: dict[str, Any]) -> None:
        super().__init__(call)
        (self._source,) = _inputs(call)
        self._axis = _axis(params["axis"], len(_ranked(self._source)))

    def element(self, read: Reader, at: At) -> Term:
        *coordinates, within = at.coordinates
        coordinates[self._axis] += within
        return read.element(self._source, at.moved(coordinates))


class Join(Definition):
    reads_once = True

    def __init__(self, call: Call, params: dict[str, Any]) -> None:
        super().__init__(call)
        self.parts = [part for part in _inputs(call) if part is not None]
        self._axis = _axis(params["axis"], min(len(_ranked(p)) for p in self.parts))

    def element(self, read: Reader, at: At) -> Term:
        coordinates, choices = list(at.coordinates), []
        for part in self.parts:
            size = _ranked(part)[self._axis]
            guard = both((), inside(coordinates[self._axis], size))
            within = At(tuple(coordinates), both(at.guard, *guard), at.stored)
            choices.append((guard, read.element(part, within)))
            coordinates[self._axis] -= size
        made = choices.pop()[1]
        for guard, element in reversed(choices):
            made = select(guard, element, made)
        return made

    def placed(self, operand: Value, at: At) -> At | None:
        """Unlike the other rules', this reaches only a part of the result."""
        if self.parts.count(operand) != 1:
            return None
        coordinates = list(at.coordinates)
        for part in self.parts[: self.parts.index(operand)]:
            coordinates[self._axis] += _ranked(part)[self._axis]
        return at.moved(coordinates)


class _Pad(Definition):
    reads_once = True

    def __init__(self, call: Call, params: dict[str, Any]) -> None:
        super().__init__(call)
        self._source, self._value = _inputs(call)
        self._mode, self._shape = params["mode"], _ranked(self._source)
        pads, rank = _sizes(params["pads"]), len(self._shape)
        self._pads = list(zip(pads[:rank], pads[rank:], strict=True))
        if not isinstance(self._mode, str):
            raise Unmapped

    def element(self, read: Reader, at: At) -> Term:
        axes = list(zip(at.coordinates, self._shape, self._pads, strict=True))
        if self._mode != "constant":
            return read.element(
                self._source, at.moved(self._repeated(*a) for a in axes)
            )
        tests = (inside(i - pads[0], n) for i, n, pads in axes if pads != (0, 0))
        guard = both((), *tests)
        coordinates = tuple(i - pads[0] for i, _, pads in axes)
        within = At(coordinates, both(at.guard, *guard), at.stored)
        fill, type = zero(self.result.type), self.result.type
        if self._value is not None:
            rank = len(frame_of(getattr(self._value, "shape", ())))
            name, held = self.call.kernel.inputs[1].name, NARROW.get(type, type)
            fill = self.operand(read, name, at.moved([ZERO] * rank), held)
        return select(guard, read.element(self._source, within), fill)

    def _repeated(self, i: Index, size: Size, pads: tuple[Size, Size]) -> Index:
        """A negative pad cuts elements off first, and those are not repeated."""
        if pads == (0, 0):
            return i
        first, last = (sizes.extreme("max", times(pad, -1), 0) for pad in pads)
        kept = sizes.subtract(size, plus(first, last))
        return folded(i - plus(pads[0], first), kept, self._mode) + first


class _Gather(Definition):
    def __init__(self, call: Call, params: dict[str, Any]) -> None:
        super().__init__(call)
        self._source, self._indices = _inputs(call)
        self._axis = _axis(params["axis"], len(_ranked(self._source)))
        self._end = self._axis + len(_ranked(self._indices))

    def repeats(self, operand: Value) -> float:
        """The indices are read once for a whole slice, however long that is."""
        return 1 if operand is self._indices else super().repeats(operand)

    def element(self, read: Reader, at: At) -> Term:
        coordinates, size = list(at.coordinates), _ranked(self._source)[self._axis]
        picks = slice(self._axis, self._end)
        given = read.element(self._indices, At(at.coordinates[picks], at.guard))
        if given.type == "i32":  # One that stays negative is huge as a u32.
            text = "u32({0}) + select(0u, {1}, {0} < 0)"
            given = wgsl(text, "u32", given, Index((), size))
        coordinates[picks] = [index := along(term("pick", given))]
        guard = both((), inside(index, size))
        within = At(tuple(coordinates), both(at.guard, *guard), at.stored)
        return select(guard, read.element(self._source, within), zero(self.result.type))


def _inputs(call: Call) -> list[Any]:
    return [call.args.get(tensor.name) for tensor in call.kernel.inputs]


def _take(call: Call, params: dict[str, Any]) -> Definition:
    (whole,), (part,) = _inputs(call), call.makes()
    if isinstance(whole, Value) and size_of(whole.shape) == 1:
        return _Fill(call)
    return _View(call, _Run(part, whole, params["start"]))


def _put(call: Call, params: dict[str, Any]) -> Definition:
    part, whole = _inputs(call)
    if not isinstance(part, Value):
        raise Unmapped
    return Write(call, _Run(part, whole, params["start"]))


def _put_slice(call: Call, params: dict[str, Any]) -> Definition:
    part, whole = _inputs(call)
    _ranked(part)
    return Write(call, _Slices(whole, params))


MOVES: dict[str, Callable[[Call, dict[str, Any]], Definition]] = {
    "slice": lambda call, p: _View(call, _Slices(_inputs(call)[0], p)),
    "transpose": lambda call, p: _View(call, _Order(_inputs(call)[0], p["perm"])),
    "roll": lambda call, p: _View(call, _Shifts(_inputs(call)[0], p["shifts"])),
    "take": _take,
    "put": _put,
    "put_slice": _put_slice,
    "windows": _Windows,
    "concat": Join,
    "pad": _Pad,
    "gather": _Gather,
    "count": lambda call, _: _Count(call),
}
