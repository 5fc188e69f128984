"""Constant values, and WGSL's operators and built-in functions on them.

An operation that has no result raises `NoValue`. A number that is not known, such as an
override's, is None, and so is each result that rests on it: its type is still found.
"""

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

INTEGER, FLOAT = "abstract integer", "abstract float"
INTEGERS = {
    INTEGER: range(-(2**63), 2**63),
    "i32": range(-(2**31), 2**31),
    "u32": range(2**32),
}
_PACKINGS = {"f32": "<f", "f16": "<e", "i32": "<i", "u32": "<I"}
SCALARS = ("bool", *_PACKINGS)
# The type that an abstract number takes where nothing else decides it.
DEFAULTS = {INTEGER: "i32", FLOAT: "f32"}


class NoValue(Exception):
    """Its text completes a sentence that starts with the expression."""

    def __init__(
        self, problem: str = "is beyond what the builder can work out"
    ) -> None:
        super().__init__(problem)


@dataclass(frozen=True)
class Single:
    number: Any
    type: str


@dataclass(frozen=True)
class Compound:
    """A vector; or else an array, a matrix, or a struct whose members have `names`."""

    items: tuple["Value", ...]
    is_vector: bool = False
    names: tuple[str, ...] = ()


Value = Single | Compound


def scalar(number: Any, type: str) -> Single:
    """Round a number to a type, which must be able to hold it."""
    if number is None or type == "bool":
        return Single(number and bool(number), type)
    try:
        if type in INTEGERS:
            fits = (number := int(number)) in INTEGERS[type]
        else:
            code = _PACKINGS.get(type, "<d")
            [number] = struct.unpack(code, struct.pack(code, number))
            fits = math.isfinite(number)
    except OverflowError:
        fits = False
    if not fits:
        raise NoValue(f"does not fit its type, {type}")
    return Single(number, type)


def each(value: Value, function: Callable[[Single], Single]) -> Value:
    if isinstance(value, Single):
        return function(value)
    return replace(value, items=tuple(each(item, function) for item in value.items))


def scalars(values: Sequence[Value]) -> list[Single]:
    """Return all the numbers in some values, in order."""
    parts = ([v] if isinstance(v, Single) else scalars(v.items) for v in values)
    return [item for part in parts for item in part]


def common_type(values: Sequence[Value]) -> str:
    """An abstract number takes the type of a concrete one beside it."""
    types = {item.type for item in scalars(values)}
    return next((t for t in (*SCALARS, FLOAT) if t in types), INTEGER)


def converted(value: Value, type: str) -> Value:
    """Convert each number, as `u32(x)` does."""

    def convert(item: Single) -> Single:
        number = item.number
        if number is not None and type in ("i32", "u32") and item.type != INTEGER:
            low, high = INTEGERS[type][0], INTEGERS[type][-1]
            is_float = isinstance(number, float)
            number = min(max(number, low), high) if is_float else _wrapped(number, type)
        return scalar(number, type)

    return each(value, convert)


def concrete(value: Value, type: str) -> Value:
    """Give a type to the numbers that are abstract."""
    return each(value, lambda s: scalar(s.number, type) if s.type in DEFAULTS else s)


def bitcast(value: Value, type: str) -> Value:
    def reread(item: Single) -> Single:
        own = DEFAULTS.get(item.type, item.type)
        own = "u32" if item.type == INTEGER and item.number >= 0 else own
        if not {own, type} <= {"f32", "i32", "u32"}:
            raise NoValue
        if item.number is None:
            return Single(None, type)
        data = struct.pack(_PACKINGS[own], scalar(item.number, own).number)
        return scalar(struct.unpack(_PACKINGS[type], data)[0], type)

    return each(value, reread)


def _wrapped(number: int, type: str) -> int:
    low = INTEGERS[type][0]
    return (number - low) % (INTEGERS[type].stop - low) + low


def _quotient(a: Any, b: Any) -> Any:
    """Divide as WGSL does, which rounds integers towards zero."""
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _smoothstep(low: float, high: float, x: float) -> float:
    t = min(max((x - low) / (high - low), 0), 1)
    return t * t * (3 - 2 * t)


def _bits(number: int) -> str:
    """Spell 32 bits, the highest first."""
    return f"{number % 2**32:032b}"


def _extract_bits(bits: int, offset: int, count: int, type: str) -> int:
    field = (bits >> offset) % (1 << count)
    is_negative = type == "i32" and count and field >> count - 1
    return field - (1 << count) if is_negative else field


def _insert_bits(bits: int, new: int, offset: int, count: int) -> int:
    mask = (1 << count) - 1 << offset
    return bits & ~mask | new << offset & mask


_Function = Callable[..., Any]
_COMPARISONS: dict[str, _Function] = {
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt},
    **{"<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
# The results of these have the type of their operands.
_ARITHMETIC: dict[str, _Function] = {
    **{"+": operator.add, "*": operator.mul, "/": _quotient, "^": operator.xor},
    **{"&": operator.and_, "&&": operator.and_, "|": operator.or_, "||": operator.or_},
    **{"!": operator.not_, "abs": abs, "min": min, "max": max},
    "-": lambda a, b=None: -a if b is None else a - b,
    "%": lambda a, b: a - b * math.trunc(_quotient(a, b)),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "sign": lambda x: (x > 0) - (x < 0),
}
_AS_IN_MATH = """acos acosh asin asinh atan atan2 atanh ceil cos cosh degrees exp exp2
    floor log log2 pow radians sin sinh sqrt tan tanh trunc"""
_ON_FLOATS: dict[str, _Function] = {
    **{name: getattr(math, name) for name in _AS_IN_MATH.split()},
    "fma": lambda a, b, c: a * b + c,
    "fract": lambda x: x - math.floor(x),
    "inverseSqrt": lambda x: 1 / math.sqrt(x),
    "ldexp": lambda x, power: math.ldexp(x, int(power)),
    "mix": lambda a, b, t: a * (1 - t) + b * t,
    "quantizeToF16": lambda x: scalar(x, "f16").number,
    "round": round,
    "saturate": lambda x: min(max(x, 0), 1),
    "smoothstep": _smoothstep,
    "step": operator.le,
}
# These take their first operand's type, and their results wrap around in it.
_ON_BITS: dict[str, _Function] = {
    "countLeadingZeros": lambda x: 32 - len(_bits(x).lstrip("0")),
    "countOneBits": lambda x: _bits(x).count("1"),
    "countTrailingZeros": lambda x: 32 - len(_bits(x).rstrip("0")),
    "firstLeadingBit": lambda x: max(x, ~x).bit_length() - 1,
    "firstTrailingBit": lambda x: _bits(x)[::-1].find("1"),
    "insertBits": _insert_bits,
    "reverseBits": lambda x: int(_bits(x)[::-1], 2),
}


def apply(name: str, values: Sequence[Value]) -> Value:
    """Return the result of an operator or of a built-in function."""
    match name, values:
        case "all" | "any", [a]:
            return _fold("&" if name == "all" else "|", a)
        case "dot", [_, _]:
            return _fold("+", apply("*", values))
        case "length", [a]:
            return apply("sqrt", [apply("dot", [a, a])])
        case "distance", [_, _]:
            return apply("length", [apply("-", values)])
        case "normalize", [a]:
            return apply("/", [a, apply("length", values)])
    vectors = [value for value in values if isinstance(value, Compound)]
    if not vectors:
        return _on_scalars(name, scalars(values))
    width = len(vectors[0].items)
    if not all(v.is_vector and len(v.items) == width for v in vectors):
        raise NoValue
    lanes = (v.items if isinstance(v, Compound) else [v] * width for v in values)
    items = tuple(apply(name, lane) for lane in zip(*lanes, strict=True))
    return Compound(items, is_vector=True)


def _fold(name: str, value: Value) -> Value:
    items: Sequence[Value] = scalars([value])
    return functools.reduce(lambda a, b: apply(name, [a, b]), items)


def _on_scalars(name: str, operands: list[Single]) -> Single:
    if not operands:
        raise NoValue
    function, type, typed = _overload(name, operands)
    numbers = [scalar(o.number, type).number for o in operands[:typed]]
    numbers += [o.number for o in operands[typed:]]
    try:
        number = None if None in numbers else function(*numbers)
    except ZeroDivisionError:
        raise NoValue("divides by zero") from None
    except (OverflowError, TypeError, ValueError):
        raise NoValue("has no value") from None
    return scalar(number, "bool" if name in _COMPARISONS else type)


def _overload(name: str, operands: list[Single]) -> tuple[_Function, str, int]:
    """Return a function, the type that it works in, and how many operands have that."""
    type, count = common_type(operands), len(operands)
    first = operands[0].type
    word = DEFAULTS.get(first, first)
    if function := _COMPARISONS.get(name) or _ARITHMETIC.get(name):
        return function, type, count
    if name in _ON_FLOATS:
        type = first if name == "ldexp" else type
        return _ON_FLOATS[name], FLOAT if type == INTEGER else type, count
    if name == "select":
        return lambda no, yes, test: yes if test else no, common_type(operands[:2]), 2
    if first not in INTEGERS:
        raise NoValue
    if name == "~":
        return lambda a: _wrapped(~a, first), first, 1
    if name in ("<<", ">>") and (operands[1].number or 0) < 64:
        return operator.lshift if name == "<<" else operator.rshift, first, 1
    if name == "extractBits":
        return functools.partial(_extract_bits, type=word), word, 1
    if name in _ON_BITS:
        return lambda *numbers: _wrapped(_ON_BITS[name](*numbers), word), word, 1
    raise NoValue
