"""Operators on the bits of integers."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue
from .integers import exactly

# As steps/bitwise numbers them.
_AND, _OR, _XOR, _LEFT, _RIGHT, _SIGNED_RIGHT = range(6)


def _kernel(g: Builder, operation: int) -> Callable[..., Any]:
    return functools.partial(g.ops["steps/bitwise"], operation=operation)


def _enter(name: str, operation: int) -> None:
    @operator(name)
    def binary(g: Builder, a: ModelValue, b: ModelValue) -> ModelValue:
        return g.map(_kernel(g, operation), a, b)


_enter("BitwiseAnd", _AND)
_enter("BitwiseOr", _OR)
_enter("BitwiseXor", _XOR)


@operator("BitwiseNot")
def bitwise_not(g: Builder, x: ModelValue) -> ModelValue:
    return g.map(_kernel(g, _XOR), x, HostValue(np.asarray(~np.zeros((), x.dtype))))


@operator("BitShift")
def shift(
    g: Builder, x: ModelValue, by: ModelValue, *, direction: Literal["LEFT", "RIGHT"]
) -> ModelValue:
    if direction == "LEFT":
        return exactly(g, "BitShift", _kernel(g, _LEFT), x, by)
    return g.map(_kernel(g, _SIGNED_RIGHT if x.dtype.kind == "i" else _RIGHT), x, by)
