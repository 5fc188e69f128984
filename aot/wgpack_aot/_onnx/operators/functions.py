"""Functions that no kernel has. Each is composed so that it cancels nowhere."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..builder import Builder
from ..registry import operator
from ..values import ModelValue

# Is given the stock kernels and an f32 tensor.
Formula = Callable[[Any, Any], Any]


def _entered(name: str) -> Callable[[Formula], Formula]:
    def enter(formula: Formula) -> Formula:
        @operator(name)
        def function(g: Builder, x: ModelValue) -> ModelValue:
            return g.map(functools.partial(formula, g.ops), x)

        return formula

    return enter


def _odd_series(t: Any, square: Any) -> Any:
    """Return atanh(t) given t * t, or atan(t) given -t * t, for |t| up to 1 / 4."""
    terms = 1 / 7, 1 / 5, 1 / 3, 1
    return t * functools.reduce(lambda total, c: total * square + c, terms, 1 / 9)


@_entered("Log1p")
def log1p(ops: Any, x: Any) -> Any:
    t = x / (2 + x)
    return ops.where(ops.abs(x) < 0.4, 2 * _odd_series(t, t * t), ops.log(1 + x))


@_entered("Expm1")
def _expm1(ops: Any, x: Any) -> Any:
    t = ops.tanh(x * 0.5)
    return ops.where(ops.abs(x) < 0.4, 2 * t / (1 - t), ops.exp(x) - 1)


@_entered("Softplus")
def _softplus(ops: Any, x: Any) -> Any:
    """ONNX's own definition overflows."""
    return ops.relu(x) + log1p(ops, ops.exp(-ops.abs(x)))


@_entered("Tan")
def _tan(ops: Any, x: Any) -> Any:
    return ops.sin(x) / ops.cos(x)


def _angle(ops: Any, rise: Any, run: Any, radius: Any) -> Any:
    """Return the angle of a point whose run is not negative, from an eighth of it."""
    t = rise / (run + radius)
    for _ in range(2):
        t = t / (1 + ops.sqrt(1 + t * t))
    return 8 * _odd_series(t, -(t * t))


@_entered("Atan")
def _atan(ops: Any, x: Any) -> Any:
    x = ops.clip(x, -1e9, 1e9)
    return _angle(ops, x, 1, ops.sqrt(1 + x * x))


@_entered("Asin")
def _asin(ops: Any, x: Any) -> Any:
    return _angle(ops, x, ops.sqrt((1 - x) * (1 + x)), 1)


@_entered("Acos")
def _acos(ops: Any, x: Any) -> Any:
    return 2 * _angle(ops, ops.sqrt(1 - x), ops.sqrt(1 + x), math.sqrt(2))


@_entered("Cosh")
def _cosh(ops: Any, x: Any) -> Any:
    """exp(x) overflows a little before cosh(x) does, and compilers reorder factors."""
    half = ops.exp(ops.abs(x) - math.log(2))
    return half + 0.25 / half


@_entered("Sinh")
def _sinh(ops: Any, x: Any) -> Any:
    return ops.tanh(x) * _cosh(ops, x)


def _log_of_twice(ops: Any, x: Any, less_one: Any) -> Any:
    """Return log(1 + less_one), which is log(2 x) long before x * x overflows."""
    return ops.where(x > 4096, ops.log(x) + math.log(2), log1p(ops, less_one))


@_entered("Asinh")
def _asinh(ops: Any, x: Any) -> Any:
    size, square = ops.abs(x), x * x
    less_one = size + square / (1 + ops.sqrt(1 + square))
    return ops.sign(x) * _log_of_twice(ops, size, less_one)


@_entered("Acosh")
def _acosh(ops: Any, x: Any) -> Any:
    return _log_of_twice(ops, x, x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))


@_entered("Atanh")
def _atanh(ops: Any, x: Any) -> Any:
    size = ops.abs(x)
    return ops.sign(x) * 0.5 * log1p(ops, 2 * size / (1 - size))
