"""Walking the values of arguments: numbers, operands, and tuples and dicts of them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from .._spec.expressions import Operand
from .._spec.tape import Moving
from .._spec.textures import FORMATS

# The types of the values that may change between the calls of one planner.
MOVES = frozenset([int, float, bytes])
# A value's kind, and the numbers in it. A tensor's are its type and its shape.
Signature = tuple[Any, tuple[Any, ...]]
_INT = frozenset([int])


@dataclass(slots=True)
class Count:
    """A value that lives on the GPU, and the most that it may be."""

    operand: Operand
    max: int

    def __repr__(self) -> str:
        return repr(self.operand)


def is_texture(value: Any) -> bool:
    return isinstance(value, Operand) and value.type in FORMATS


def further_names(count: int) -> list[str]:
    """Name the inputs past the second, of `count` in all."""
    return [f"input {number}" for number in range(3, count + 1)]


def signature(value: Any, other: Callable[[Any], Signature] | None = None) -> Signature:
    """Return what is equal just for equal values. 1, 1.0 and True are not.

    Its numbers are in the order in which `mapped` meets them. `other` signs a value
    of any other type, such as NumPy's.
    """
    kind = type(value)
    if kind in MOVES:
        is_minus_zero = kind is float and not value and repr(value) == "-0.0"
        return "-0.0" if is_minus_zero else kind, (value,)
    if value is None or kind is bool or kind is str:
        return (kind, value), ()
    if kind is tuple and _INT.issuperset(map(type, value)):
        return tuple, value
    if kind is tuple or kind is dict:
        kinds: list[Any] = [kind, *value] if kind is dict else [kind]
        numbers: list[Any] = []
        for item in value.values() if kind is dict else value:
            inner, own = signature(item, other)
            kinds += inner, len(own)
            numbers += own
        return tuple(kinds), tuple(numbers)
    if kind is Operand:
        data = () if value.data is None else (value.data,)
        return (value.type, len(data)), value.shape + data
    # A new object is equal to nothing, so the call is planned and refused.
    return other(value) if other else (object(), ())


def mapped(
    value: Any,
    leaf: Callable[[Any], Any] | None = None,
    slot: Callable[[int], int] = int,
) -> Any:
    """Return arguments with each plain or moving value, and each slot, replaced."""
    kind = type(value)
    if kind is Operand:
        own = slot(value.slot) if value.slot >= 0 else -1
        rest = mapped((value.shape, value.number, value.data), leaf)
        return Operand(own, value.type, value.itemsize, *rest)
    if kind is Count:
        return Count(mapped(value.operand, leaf, slot), mapped(value.max, leaf))
    if kind is tuple:
        return tuple([mapped(item, leaf, slot) for item in value])
    if kind is dict:
        return {name: mapped(item, leaf, slot) for name, item in value.items()}
    return leaf(value) if leaf else value


def key_of(value: Any) -> Hashable:
    """Return what is equal for arguments that are the same in every call."""
    kind = type(value)
    if kind is Moving:
        return Moving, value.base, value.scale
    if kind is Operand:
        return value.slot, value.type, key_of((value.shape, value.number, value.data))
    if kind is Count:
        return Count, key_of((value.operand, value.max))
    if kind is tuple:
        return tuple, *map(key_of, value)
    if kind is dict:
        return dict, *value, *map(key_of, value.values())
    # By text, since 1 equals 1.0 and 0.0 equals -0.0.
    return value if kind is int else repr(value)
