"""Numbers that change from call to call, and a tape of what is worked out from them.

Selection is ordinary Python, which runs once on `Moving` numbers. Arithmetic on one
adds an operation to the tape. A comparison is answered for the present call, and leaves
a *guard*: the range in which the answer stays the same. For `n` of 300,
`n // 64 if n > 100 else 1` leaves the operation `r2 = r1 // 64` and the guard
`r1 >= 101`. A later call runs the operations, and if the guards hold, selection would
have done just the same. Equal operations share a register, so each is run only once.

A `Moving` gives its value's class as its `__class__`, so `isinstance(n, int)` holds.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import mul
from typing import Any

from .trail import Trail, getter

MAX_INT = 2**128


class Tape:
    """Registers: first the list of them all, then the inputs, and then the rest."""

    def __init__(self) -> None:
        self.registers: list[Any] = []
        self.registers.append(self.registers)
        self.trail = Trail()
        self._known: dict[Hashable, int] = {}
        self._inputs = 1
        # For a register, a bit for each input that it rests on.
        self._sources = defaultdict[int, int](int)
        # The bits of the inputs that have ever changed.
        self.moved = 0
        # What picks the other inputs, and their values.
        self._still: tuple[Callable[[Any], Any], Any] = len, None

    def __del__(self) -> None:
        # The list holds itself, and would wait for a garbage collection.
        self.registers.clear()

    def input(self, value: Any) -> Moving:
        self.registers.append(value)
        self._sources[self._inputs] = 1 << self._inputs
        self._inputs += 1
        return Moving(self, self._inputs - 1)

    def set_inputs(self, values: Sequence[Any]) -> None:
        pick, still = self._still
        if pick(values) != still:
            for i, value in enumerate(values, 1):
                has_changed = still is not None and value != self.registers[i]
                # 0.0 equals -0.0, so only an integer is known to be the same.
                self.moved |= (has_changed or type(value) is not int) << i
            pick = getter([i for i in range(len(values)) if not self.moved & 2 << i])
            self._still = pick, pick(values)
        self.registers[1 : self._inputs] = values

    def narrowed(self, trail: Trail) -> Trail:
        """Return what can change of a trail that has held, as the inputs have so far.

        Most inputs, such as a weight's sizes, never do.
        """
        moves = {
            r for r in (*trail.ops, *trail.guards) if self._sources[r] & self.moved
        }
        ops = {r: op for r, op in trail.ops.items() if r in moves}
        return Trail(ops, {r: ends for r, ends in trail.guards.items() if r in moves})

    def clear(self) -> None:
        """Forget all but the inputs."""
        self._known = {}
        del self.registers[self._inputs :]

    def apply(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Moving:
        return Moving(self, self._run(function, self.register(a), self.register(b)))

    def product(self, a: int, b: int) -> Moving:
        """Only factors that share an input can square a number again and again."""
        may_square = self._sources[a] & self._sources[b]
        return Moving(self, self._run(bounded_int if may_square else mul, a, b))

    def make(
        self, function: Callable[[Any, Any], Any], how: Hashable, value: Any
    ) -> int:
        """Return the register of `function(how, value)`, made once if nothing moves."""
        if _tape_of([value]):
            return self._run(function, self._keep(how, how), self.register(value))
        return self._keep((function, how, repr(value)), function(how, value))

    def register(self, value: Any) -> int:
        """Return a register that holds a value, whatever part of it moves."""
        kind: Any = type(value)
        if kind is Moving:
            base: int = value.base
            if value.scale == 1:
                return base
            return self._run(mul, base, self.register(value.scale))
        if kind is tuple and _tape_of(value):
            items = tuple(map(self.register, value))
            if len(items) == 1:
                return self._run(_alone, items[0], items[0])
            pick = self._keep(items, operator.itemgetter(*items))
            for item in items:
                self._sources[pick] |= self._sources[item]
            return self._run(operator.call, pick, 0)
        if kind is dict and _tape_of(value.values()):
            return self.apply(operator.call, dict, tuple(value.items())).base
        # By text, since 0.0 equals -0.0, and (1,) equals (True,).
        is_exact = kind in (int, bytes, str) or callable(value)
        return self._keep((kind, value if is_exact else repr(value)), value)

    def _keep(self, key: Hashable, value: Any) -> int:
        if (register := self._known.get(key)) is None:
            self.registers.append(value)
            register = self._known[key] = len(self.registers) - 1
        return register

    def _run(self, function: Callable[[Any, Any], Any], a: int, b: int) -> int:
        value = function(self.registers[a], self.registers[b])
        result = self._keep((function, a, b), value)
        self.registers[result] = value
        self._sources[result] = self._sources[a] | self._sources[b]
        self.trail.ops[result] = function, a, b, result
        return result


def _plain(function: Callable[[Any, Any], Any], swaps: bool = False) -> Any:
    def method(self: Moving, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return NotImplemented
        return self.tape.apply(function, *((other, self) if swaps else (self, other)))

    return method


def _order(test: Callable[[Any, Any], bool], step: int, answer: bool) -> Any:
    """Make a comparison. For integers it is `answer` just if a < b + step."""

    def method(self: Moving, other: Any) -> Any:
        if type(other) is int and self.__class__ is int:
            return self._is_below(other + step) is answer
        return self._test(test, other)

    return method


class Moving:
    """A register's value, times `scale` if it is an integer.

    Most sizes are a few others times a constant. Kept so, they need no operation, and
    tests such as `64 * n % 4 == 0` need no guard.
    """

    __slots__ = ("base", "scale", "tape")

    def __init__(self, tape: Tape, base: int, scale: int = 1) -> None:
        self.tape, self.base, self.scale = tape, base, scale

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.registers[self.base])

    @property
    def present(self) -> Any:
        """Its value in this call, on which no choice may rest."""
        value = self.tape.registers[self.base]
        return value if self.scale == 1 else value * self.scale

    def __repr__(self) -> str:
        return repr(self.present)

    def __index__(self) -> int:
        """Give the value away, so that only this very value passes the guard."""
        value = operator.index(self.tape.registers[self.base])
        self.tape.trail.guard(self.base, value, value)
        return value * self.scale

    def __add__(self, other: Any) -> Any:
        is_nothing = type(other) is int and not other and self.__class__ is int
        return self if is_nothing else self._add(other)

    def __mul__(self, other: Any) -> Any:
        if self.__class__ is not int or other.__class__ is not int:
            return self._multiply(other)
        if type(other) is int:
            return self._scaled(self.scale * other)
        product = self.tape.product(*sorted((self.base, other.base)))
        return product._scaled(self.scale * other.scale)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return call(abs, self)

    def __floordiv__(self, other: Any) -> Any:
        if type(other) is not int or other < 1 or self.__class__ is not int:
            return self._divide(other)
        common = math.gcd(self.scale, other)
        if common == other:
            return self._scaled(self.scale // common)
        # Rounding up is -(-n // d), and -n // d is n // -d, which needs no -n.
        common *= 1 if self.scale > 0 else -1
        return self._scaled(self.scale // common)._divide(other // common)

    def __mod__(self, other: Any) -> Any:
        is_whole = type(other) is int and other and self.scale % other == 0
        return 0 if is_whole and self.__class__ is int else self._remainder(other)

    def __eq__(self, other: Any) -> Any:
        if type(other) is not int or self.__class__ is not int:
            return self._test(operator.eq, other)
        if other % self.scale:
            return False
        return not self._is_below(other) and self._is_below(other + 1)

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    __radd__, __rmul__ = __add__, __mul__
    _add, _multiply = _plain(operator.add), _plain(mul)
    _divide, __rfloordiv__ = _plain(operator.floordiv), _plain(operator.floordiv, True)
    _remainder, __rmod__ = _plain(operator.mod), _plain(operator.mod, True)
    __sub__, __rsub__ = _plain(operator.sub), _plain(operator.sub, True)
    __truediv__, __rtruediv__ = _plain(operator.truediv), _plain(operator.truediv, True)
    __lt__, __le__ = _order(operator.lt, 0, True), _order(operator.le, 1, True)
    __ge__, __gt__ = _order(operator.ge, 0, False), _order(operator.gt, 1, False)

    def _scaled(self, scale: int) -> Any:
        if abs(scale) >> 64:
            return self.tape.apply(bounded_int, Moving(self.tape, self.base), scale)
        return Moving(self.tape, self.base, scale) if scale else 0

    def _is_below(self, limit: int) -> bool:
        if self.scale < 0:
            return not (-self)._is_below(1 - limit)
        edge = -(-limit // self.scale)
        is_below: bool = self.tape.registers[self.base] < edge
        side = (-math.inf, edge - 1) if is_below else (edge, math.inf)
        self.tape.trail.guard(self.base, *side)
        return is_below

    def _test(self, test: Callable[[Any, Any], bool], other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return NotImplemented
        is_own = type(other) is Moving and self.__class__ is int
        if is_own and (self.base, self.scale) == (other.base, other.scale):
            return test(0, 0)
        return bool(operator.index(self.tape.apply(test, self, other)))


_NUMBERS = frozenset([int, float, bool, Moving])


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on plain values. If any of them moves, the call is taped."""
    if not (tape := _tape_of(args)):
        return function(*args)
    if len(args) == 2:
        return tape.apply(function, *args)
    if len(args) == 1:
        return tape.apply(operator.call, function, args[0])
    return tape.apply(_spread, function, args)


def extreme(function: Callable[..., Any], *args: Any) -> Any:
    """Apply `min` or `max`, with no guard on which integer wins."""
    items = args[0] if len(args) == 1 else args
    if _tape_of(args) and type(items) is tuple and are_ints(items):
        return functools.reduce(functools.partial(call, function), items)
    return function(*args)


def are_ints(items: Iterable[Any]) -> bool:
    return all(item.__class__ is int for item in items)


def bounded_int(value: int, factor: int = 1) -> int:
    if abs(value := value * factor) > MAX_INT:
        raise ValueError("an integer grew past 2**128")
    return value


def _alone(item: Any, _: Any) -> tuple[Any]:
    return (item,)


def _spread(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return function(*args)


def _tape_of(items: Iterable[Any]) -> Tape | None:
    for item in items:
        if (kind := type(item)) is Moving:
            return item.tape  # type: ignore[no-any-return]
        if kind in (tuple, dict) and (
            tape := _tape_of(item.values() if kind is dict else item)
        ):
            return tape
    return None
