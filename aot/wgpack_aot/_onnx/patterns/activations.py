"""GELU, exact or by tanh, with its factors in any order."""

import math
from typing import Any

from ..builder import Builder
from ..registry import pattern
from ..values import ModelValue, Origin
from .matching import either_way, exponent_of, is_near, with_number

_DEEPEST = 4


def _factors(
    origin: Origin, whole: ModelValue | None = None, depth: int = _DEEPEST
) -> tuple[float, list[ModelValue]]:
    """Return a product as a number and tensors. `whole` is not taken apart."""
    if found := with_number(origin if origin.op != "Pow" else None):
        number, parts = found[1], [found[0]]
    elif origin.op == "Pow" and (times := exponent_of(origin)) in (2, 3):
        number, parts = 1.0, [origin.inputs[0]] * int(times)
    elif origin.op == "Mul":
        number, parts = 1.0, list(origin.inputs)
    else:
        return math.nan, []
    tensors: list[ModelValue] = []
    for part in parts:
        inner = (
            part.made_by("Mul", "Div", "Pow") if depth and part is not whole else None
        )
        more, others = _factors(inner, whole, depth - 1) if inner else (math.nan, [])
        number, tensors = (
            (number * more, tensors + others) if others else (number, [*tensors, part])
        )
    return number, tensors


def _operand(curve: ModelValue) -> tuple[ModelValue, str] | None:
    """Return x and the approximation, if a value is twice the share that GELU keeps."""
    inner, one = with_number(curve.made_by("Add")) or (curve, 0)
    if one != 1 or not (bend := inner.made_by("Erf", "Tanh")):
        return None
    x, slope = with_number(bend.inputs[0].made_by("Mul", "Div")) or (inner, 0)
    if bend.op == "Erf":
        return (x, "none") if is_near(slope, 0.5**0.5, x) else None
    if not is_near(slope, (2 / math.pi) ** 0.5, x):
        return None
    for plain, cubic in either_way(x.made_by("Add")):
        if made := cubic.made_by("Mul"):
            number, tensors = _factors(made, plain)
            if tensors == [plain] * 3 and is_near(number, 0.044715, x):
                return plain, "tanh"
    return None


@pattern("Mul", "Div")
def gelu(g: Builder, node: Origin) -> Any:
    for curve in _factors(node)[1]:
        if found := _operand(curve):
            x, approximate = found
            number, tensors = _factors(node, x)
            if number == 0.5 and tensors in ([x, curve], [curve, x]):
                return g.op("Gelu", x, approximate=approximate)
    return None
