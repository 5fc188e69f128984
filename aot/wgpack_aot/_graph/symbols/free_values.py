"""What a traced function holds in place of a free size, a uniform or a param."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from wgpack._api.scalar import plain_value

from ..model import TraceError
from .sizes import Sym, is_whole, parts_of, syms_in
from .spelling import show
from .symbolic import apply

# The runtime follows an expression by recursion, a few frames to each level.
MAX_SIZE_DEPTH = 48
# Two to this power is infinite as a float, and to its negative 0.
_PAST_FLOATS = 1100
_UFUNCS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "sqrt": "sqrt"},
    **{"floor_divide": "//", "remainder": "%", "minimum": "min", "maximum": "max"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_AN_AXIS = 'give the manifest an axis with from = "{}", to trace each of its values'
_BY_TURN = "choose with ops.where, or split the loop in two"

# What the kernel's axes have decided for the trace in progress, such as `n % 4 == 0`.
Settled = dict[Sym, Any]
# A front end may work out on the GPU what the host has no form for, such as `n ** 0.3`.
# It is given the name of NumPy's ufunc, and the operands.
beyond_sizes: ContextVar[Callable[..., Any] | None] = ContextVar("ufuncs", default=None)


def wrap(value: Any, settled: Settled) -> Any:
    """Return a value as the function is to see it."""
    if isinstance(value, tuple):
        return tuple(wrap(item, settled) for item in value)
    if not isinstance(value, Sym):
        return value
    if value in settled:
        return settled[value]
    if value.kind == "bool" and (opposite := apply("not", value)) in settled:
        return not settled[opposite]
    refuse_deep(value)
    return FreeValue(value, settled)


def unwrap(value: Any) -> Any:
    """Return a host value as a graph holds it."""
    if isinstance(value, FreeValue):
        return value.sym
    if isinstance(value, list | tuple):
        return tuple(map(unwrap, value))
    return plain_value(value)


def refuse_deep(value: Any) -> None:
    if any(sym.depth > MAX_SIZE_DEPTH for sym in syms_in(value)):
        raise TraceError(
            f"a size is nested more than {MAX_SIZE_DEPTH} operations deep; declare the "
            "inputs' shapes, or work it out from them in fewer steps"
        )


def refuse_counts(value: Any) -> None:
    for sym in syms_in(value):
        if sym.kind == "count":
            raise TraceError(
                f"{show(sym)} may be on the GPU, where the host cannot see it, so it "
                "can only be passed on whole to a kernel's gpu uniform"
            )


def _instead() -> str:
    if beyond_sizes.get():
        return "make an array of it first, as in np.asarray(n, x.dtype)"
    return "use + - * / // % and ** 0.5 on it, or pass it to a kernel"


def _has_turn(value: Sym) -> bool:
    """No axis can settle a value that rests on a loop's index."""
    return any(s.op == "name" and s.key.startswith("wp_turn") for s in parts_of(value))


def _is_typed(op: str, number: Any) -> bool:
    """Say whether arithmetic with it has a type that no free value can have."""
    is_arithmetic = op in ("+", "-", "*", "/", "//", "%")
    return is_arithmetic and isinstance(number, complex | np.number)


def _binary(op: str, *, swapped: bool = False) -> Callable[[FreeValue, Any], Any]:
    def method(self: FreeValue, other: Any) -> Any:
        operands = (other, self) if swapped else (self, other)
        if _is_typed(op, other) and (ufunc := beyond_sizes.get()):
            return ufunc(next(n for n in _UFUNCS if _UFUNCS[n] == op), *operands)
        if not isinstance(
            other, FreeValue | int | float | tuple | np.number | np.bool_
        ):
            return NotImplemented
        return self.apply(op, *operands)

    return method


class FreeValue:
    """A number, or a tuple of them, that only a call decides."""

    __slots__ = ("_settled", "sym")

    def __init__(self, sym: Sym, settled: Settled) -> None:
        self.sym, self._settled = sym, settled

    def apply(self, op: str, *operands: Any) -> Any:
        args = unwrap(operands)
        refuse_counts(args)
        return wrap(apply(op, *args), self._settled)

    __add__, __radd__ = _binary("+"), _binary("+", swapped=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swapped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swapped=True)
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("<", "<=", ">", ">="))

    def __eq__(self, other: object) -> Any:
        is_plain = isinstance(other, str)
        return self.apply("==", self, other) if is_plain else _binary("==")(self, other)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else self.apply("not", equal)

    def __hash__(self) -> int:
        advice = _BY_TURN if _has_turn(self.sym) else _AN_AXIS.format(self)
        raise self._unknown("as a key", advice)

    def __neg__(self) -> Any:
        return self.apply("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.apply("abs", self)

    def __floor__(self) -> Any:
        return self.apply("floor", self)

    def __ceil__(self) -> Any:
        return self.apply("ceil", self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __lshift__(self, bits: Any) -> Any:
        is_fixed = isinstance(bits, int)
        return self * (1 << bits) if is_fixed else self.apply("<<", self, bits)

    def __rshift__(self, bits: Any) -> Any:
        is_fixed = isinstance(bits, int)
        return self // (1 << bits) if is_fixed else self.apply(">>", self, bits)

    def __rlshift__(self, number: Any) -> Any:
        return self.apply("<<", 1, self) * number

    def __rrshift__(self, number: Any) -> Any:
        return number // (1 << self)

    def __rpow__(self, base: Any) -> Any:
        if (ufunc := beyond_sizes.get()) and (base != 2 or not is_whole(self.sym)):
            return ufunc("power", base, self)
        if base != 2:
            raise TraceError(f"{self} is free, so only 2 can be raised to it")
        if not is_whole(self.sym):
            raise TraceError(f"{self} is free, so as a power it must be a whole number")
        if not isinstance(base, float) and (self <= 0) is not True:
            return 1 << self
        # An expression's integers end at 2 ** 128, so a float's range takes squaring.
        size = self.apply("min", abs(self), _PAST_FLOATS)
        power = 1.0 * (1 << size // 16)
        for _ in range(4):
            power = power * power
        power = power * (1 << size % 16)
        return self.apply("if", self < 0, 1 / power, power)

    def bit_length(self) -> Any:
        return self.apply("log2", self.apply("max", 2 * abs(self), 1))

    def __pow__(self, power: Any) -> Any:
        if not isinstance(power, int | float) or power * 2 % 1 or abs(power) > 8:
            if ufunc := beyond_sizes.get():
                return ufunc("power", self, power)
            raise TraceError(
                f"{self} is free, so its power must be a whole or a half number from "
                f"-8 to 8, but is {power}"
            )
        if power < 0:
            return 1 / self**-power
        result = self.apply("sqrt", self) if power % 1 else type(power)(1)
        for _ in range(int(power)):
            result = result * self
        return result

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.apply("slice", self, index.start, index.stop, index.step)
        return self.apply("index", self, index)

    def __bool__(self) -> bool:
        if _has_turn(self.sym):
            raise TraceError(
                f"cannot branch on `{self}`, since one traced turn of a loop stands "
                f"for all; {_BY_TURN}"
            )
        raise TraceError(
            f"cannot branch on `{self}`, which only a call decides; fix it in the "
            f"input's shape, put the test in the manifest's checks, or "
            + _AN_AXIS.format(self)
        )

    def __index__(self) -> int:
        advice = (
            "repeat with wgpack.loop(count, body, ...), or fix it in the input's shape"
        )
        raise self._unknown("as a Python int", advice)

    def __float__(self) -> float:
        raise self._unknown("as a Python float", _instead())

    def __round__(self, digits: Any = None) -> NoReturn:
        raise self._unknown("with round", "divide with //")

    def __iter__(self) -> NoReturn:
        raise self._unknown("item by item", "index it, or declare the input's shape")

    def __len__(self) -> NoReturn:
        raise self._unknown("as a sequence", "declare the input's shape")

    def __array_ufunc__(
        self, ufunc: Any, method: str, *args: Any, **kwargs: Any
    ) -> Any:
        """Take `np.float32(2) * n` and its like as operators."""
        if any(isinstance(arg, NDArrayOperatorsMixin) for arg in args):
            return NotImplemented  # A front end's array takes it.
        op = _UFUNCS.get(ufunc.__name__)
        has_array = any(isinstance(arg, np.ndarray) and arg.ndim for arg in args)
        is_typed = op and beyond_sizes.get() and any(_is_typed(op, a) for a in args)
        if op is None or method != "__call__" or kwargs or has_array or is_typed:
            if method == "__call__" and not kwargs and (on_gpu := beyond_sizes.get()):
                return on_gpu(ufunc.__name__, *args)
            self.__array__()
        return self.apply(op, *args)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise self._unknown("by NumPy", _instead())

    def _unknown(self, use: str, advice: str) -> TraceError:
        return TraceError(
            f"only a call decides {self}, so it cannot be used {use}; {advice}"
        )

    def __repr__(self) -> str:
        return show(self.sym)
