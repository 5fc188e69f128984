"""Sines and cosines of positions, whose angles stay in f32 when the rest is in f16.

A rotary embedding multiplies positions by frequencies. In f16, an angle of 2,000 would
be off by up to half a radian.
"""

from dataclasses import replace
from typing import Any

from ..builder import Builder
from ..operators.products import linear
from ..registry import pattern
from ..values import FLOAT, GpuValue, ModelValue, Origin

_STEPS = """Add Cast Concat Div Expand Gather MatMul Mul Range Reshape Slice Squeeze Sub
    Transpose Unsqueeze linear""".split()  # noqa: SIM905
_DEEPEST = 12


def _in_f32(wide: Builder, value: ModelValue, depth: int) -> ModelValue | None:
    """Make a value again, if it comes of integers and of what the host knows."""
    if not isinstance(value, GpuValue) or value.dtype.kind != "f":
        return value
    if not depth or not (made := value.made_by(*_STEPS)):
        return None
    inputs: list[Any] = []
    for x in made.inputs:
        inputs.append(x and _in_f32(wide, x, depth - 1))
        if x and not inputs[-1]:
            return None
    if made.op == "linear":
        return linear(wide, *inputs)
    return wide.apply(replace(made, inputs=tuple(inputs)), 1)[0]


@pattern("Sin", "Cos")
def of_positions(g: Builder, node: Origin) -> Any:
    if g.stored(FLOAT) == "f32":
        return None
    wide = Builder(g.tracer, False, g.opset)
    if not (angles := _in_f32(wide, node.inputs[0], _DEEPEST)):
        return None
    made = wide.op(node.op, angles)
    return GpuValue(g.cast(made.data, "f16"), made.dtype, made.order, made.shape)
