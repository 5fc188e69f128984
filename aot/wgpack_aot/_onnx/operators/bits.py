"""Operators on the bits of integers. Those of an int64 are its low 32, and its sign."""

from typing import Any, Literal

import numpy as np

from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue

# As steps/bitwise numbers them.
_AND, _OR, _XOR, _LEFT, _RIGHT, _SIGNED_RIGHT = range(6)


def _bitwise(g: Builder, operation: int, a: ModelValue, b: ModelValue) -> ModelValue:
    def formula(*operands: Any) -> Any:
        return g.ops["steps/bitwise"](*operands, operation=operation)

    return g.map(formula, a, b)


def _enter(name: str, operation: int) -> None:
    @operator(name)
    def binary(g: Builder, a: ModelValue, b: ModelValue) -> ModelValue:
        return _bitwise(g, operation, a, b)


_enter("BitwiseAnd", _AND)
_enter("BitwiseOr", _OR)
_enter("BitwiseXor", _XOR)


@operator("BitwiseNot")
def bitwise_not(g: Builder, x: ModelValue) -> ModelValue:
    return _bitwise(g, _XOR, x, HostValue(np.asarray(~np.zeros((), x.dtype))))


@operator("BitShift", limits="an int64 keeps only its low 32 bits")
def shift(
    g: Builder, x: ModelValue, by: ModelValue, *, direction: Literal["LEFT", "RIGHT"]
) -> ModelValue:
    right = _SIGNED_RIGHT if x.dtype.kind == "i" else _RIGHT
    return _bitwise(g, _LEFT if direction == "LEFT" else right, x, by)
