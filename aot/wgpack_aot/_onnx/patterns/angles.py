"""PyTorch's atan2(y, x), which its exporter writes as Atan(y / x), turned if x < 0.

That divides 0 by 0 at the origin, where PyTorch gives 0. A vocoder takes the phase of
its spectrum this way. ONNX Runtime's transform leaves rounding noise in an empty bin,
but ours may give an exact zero, and one NaN would then spread through all the sound.
"""

import math
from typing import Any

from ..._array.elementwise import where
from ..builder import Builder
from ..registry import pattern
from ..values import HostValue, Origin
from .matching import is_near, with_number


@pattern("Where")
def atan2(g: Builder, node: Origin) -> Any:
    is_left, turned, angle = node.inputs
    test, sides = is_left.made_by("Less"), turned.made_by("Where")
    ratio = (atan := angle.made_by("Atan")) and atan.inputs[0].made_by("Div")
    if not (test and sides and ratio):
        return None
    (y, x), above = ratio.inputs, with_number(sides.inputs[1].made_by("Add"))
    if test.inputs[0] is not x or test.inputs[1].number() != 0:
        return None
    if not above or above[0] is not angle or not is_near(above[1], math.pi, angle):
        return None
    is_origin = g.op("And", g.op("Equal", x, 0), g.op("Equal", y, 0))
    return where(g, is_origin, HostValue.of(0, angle.dtype), where(g, *node.inputs))
