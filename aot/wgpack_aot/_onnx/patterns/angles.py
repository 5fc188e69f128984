"""The phase of a spectrum, by PyTorch's atan2(y, x) as its exporter spells that.

The spelling is Atan(y / x), turned by a half where x < 0, and is wrong where y is just
0: it gives NaN at the origin, and -pi for pi to the left of it. ONNX Runtime seldom
meets that, since its transform leaves rounding noise in each bin. Ours gives true
zeros, as PyTorch's does, so here we give PyTorch's angles. Kokoro's sound needs them.
"""

import math
from typing import Any

from ..._array.elementwise import where
from ..builder import Builder
from ..registry import pattern
from ..values import HostValue, ModelValue, Origin
from .matching import is_near, with_number


def _is_of_a_spectrum(x: ModelValue) -> bool:
    while moved := x.made_by("Gather", "Reshape", "Slice", "Squeeze", "Transpose"):
        x = moved.inputs[0]
    return bool(x.made_by("DFT", "STFT"))


@pattern("Where")
def phase(g: Builder, node: Origin) -> Any:
    is_left, turned, angle = node.inputs
    test, sides = is_left.made_by("Less"), turned.made_by("Where")
    atan = angle.made_by("Atan")
    ratio = atan.inputs[0].made_by("Div") if atan else None
    if not (test and sides and ratio):
        return None
    (y, x), above = ratio.inputs, with_number(sides.inputs[1].made_by("Add"))
    if test.inputs[0] is not x or test.inputs[1].number() != 0:
        return None
    if not above or above[0] is not angle or not is_near(above[1], math.pi, angle):
        return None
    if not _is_of_a_spectrum(y):
        return None
    on_axis = where(g, is_left, *(HostValue.of(n, angle.dtype) for n in (math.pi, 0)))
    return where(g, g.op("Equal", y, 0), on_axis, where(g, *node.inputs))
