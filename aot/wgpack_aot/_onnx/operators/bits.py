"""Operators on the bits of integers. Those of an int64 are its low 32, and its sign."""

from typing import Any, Literal

import numpy as np

from ..builder import Builder
from ..registry import operator
from ..values import Known, Value

# As steps/bitwise numbers them.
_AND, _OR, _XOR, _LEFT, _RIGHT, _SIGNED_RIGHT = range(6)


def _bitwise(g: Builder, operation: int, a: Value, b: Value) -> Value:
    def formula(*operands: Any) -> Any:
        return g.ops["steps/bitwise"](*operands, operation=operation)

    return g.map(formula, a, b)


def _enter(name: str, operation: int) -> None:
    @operator(name)
    def binary(g: Builder, a: Value, b: Value) -> Value:
        return _bitwise(g, operation, a, b)


_enter("BitwiseAnd", _AND)
_enter("BitwiseOr", _OR)
_enter("BitwiseXor", _XOR)


@operator("BitwiseNot")
def bitwise_not(g: Builder, x: Value) -> Value:
    return _bitwise(g, _XOR, x, Known(np.asarray(~np.zeros((), x.dtype))))


@operator("BitShift", limits="an int64 keeps only its low 32 bits")
def shift(
    g: Builder, x: Value, by: Value, *, direction: Literal["LEFT", "RIGHT"]
) -> Value:
    right = _SIGNED_RIGHT if x.dtype.kind == "i" else _RIGHT
    return _bitwise(g, _LEFT if direction == "LEFT" else right, x, by)
