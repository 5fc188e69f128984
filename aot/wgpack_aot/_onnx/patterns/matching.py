"""Asking how a value was made."""

import math
from collections.abc import Iterator
from typing import Any

from ..values import ModelValue, Origin


def either_way(origin: Origin | None) -> Iterator[tuple[ModelValue, ModelValue]]:
    """Yield the two operands of a sum or a product in both orders."""
    if origin:
        a, b = origin.inputs
        yield from ((a, b), (b, a))


def with_number(origin: Origin | None) -> tuple[ModelValue, float] | None:
    """Return the tensor and the number of an Add or a Mul that has one of each.

    A Div by a number counts as a Mul.
    """
    if origin is None:
        return None
    for x, other in [origin.inputs] if origin.op == "Div" else either_way(origin):
        number = other.number()
        if number is not None and other.rank <= x.rank and x.dtype.kind == "f":
            if origin.op != "Div":
                return x, number
            return (x, 1 / number) if number else None
    return None


def exponent_of(power: Origin) -> Any:
    """Return a Pow's exponent if it is one number that adds no axes, or else None."""
    base, exponent = power.inputs
    return exponent.number() if exponent.rank <= base.rank else None


def uncast(value: ModelValue) -> ModelValue:
    """Return the floats that a value of floats was cast from, or else itself."""
    while cast := value.made_by("Cast"):
        if not cast.inputs[0].dtype.kind == value.dtype.kind == "f":
            break
        value = cast.inputs[0]
    return value


def is_near(number: float, wanted: float, like: ModelValue) -> bool:
    """Say whether a constant is `wanted`, as nearly as it could be stored."""
    return math.isclose(
        number, wanted, rel_tol=1e-6 if like.dtype.itemsize > 2 else 1e-3
    )


def fill_of(value: ModelValue) -> Any:
    """Return the number that every element of a value is known to be, or else None."""
    while made := value.made_by("Expand"):
        value = made.inputs[0]
    array = value.constant()
    if array is None or not array.size or (array != array.flat[0]).any():
        return None
    return array.flat[0].item()
