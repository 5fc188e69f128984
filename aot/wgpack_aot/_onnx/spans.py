"""The least and the greatest that a tensor of integers can hold, as far as is known.

An index or an int64 needs no check on the GPU where its span shows that it fits.
"""

import itertools
import math
from typing import Any

import numpy as np

from .._graph import sizes
from .._graph.free_values import unwrap
from .values import BOOL, HostValue, ModelValue, Origin, Size, Span

I32: Span = -(2**31), 2**31 - 1
# No device binds more than 4 GiB, so no tensor of i32 is longer.
_LONGEST = 2**30
# Each gives only elements of its first input.
_PICKS = """Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Squeeze
    Tile Transpose Unsqueeze""".split()  # noqa: SIM905
# Each has its extremes where its operands have theirs.
_MONOTONE: dict[str, Any] = {
    **{"Add": sum, "Sub": lambda ends: ends[0] - ends[1], "Mul": math.prod},
    **{"Min": min, "Max": max},
}


def is_within(span: Span, outer: Span) -> bool:
    return outer[0] <= span[0] and span[1] <= outer[1]


def span_of(value: ModelValue) -> Span:
    if isinstance(value, HostValue):
        if value.is_free:
            return _hull(*(sizes.bounds(unwrap(item)) for item in value.items()))
        array = value.array if value.array.size else np.zeros(1)
        return int(array.min()), int(array.max())
    if value.dtype == BOOL:  # As it is once cast.
        return 0, 1
    limits = np.iinfo(value.dtype)
    held = I32 if value.dtype.itemsize == 8 else (int(limits.min), int(limits.max))
    # A result outside its type has wrapped, or has faulted.
    return value.span if value.span and is_within(value.span, held) else held


def of_sum(x: ModelValue, count: Size) -> Span:
    """Return the span of sums of up to so many elements."""
    most = min(sizes.bounds(unwrap(count))[1], _LONGEST)
    return _hull((0, 0), *((end * most,) * 2 for end in span_of(x) if most))


def of_result(node: Origin) -> Span | None:
    """Return the span of a node's integers, as if nothing wrapped."""
    op, inputs = node.op, node.inputs
    if op in ("ArgMax", "ArgMin"):
        length = inputs[0].shape[node.attributes.get("axis", 0)]
        return 0, min(sizes.bounds(unwrap(length))[1], _LONGEST) - 1
    inputs = {"Where": inputs[1:], "Range": inputs[:2]}.get(op, inputs)
    inputs = inputs[:1] if op in (*_PICKS, "Cast") else inputs
    is_known = op in (*_PICKS, *_MONOTONE, "Cast", "Concat", "Where", "Range", "Mod")
    if not is_known or any(x.dtype.kind not in "iub" for x in inputs):
        return None
    spans = list(map(span_of, inputs))
    if op == "Mod":
        most = spans[1][1] - 1
        is_signed = node.attributes.get("fmod") and spans[0][0] < 0
        return (-most if is_signed else 0, most) if spans[1][0] > 0 else None
    if op not in _MONOTONE:
        return _hull(*spans)
    # The host refuses a free number that does not fit, so these are finite.
    spans = [(max(low, I32[0]), min(high, 2**32)) for low, high in spans]
    ends = [_MONOTONE[op](corner) for corner in itertools.product(*spans[:8])]
    return (min(ends), max(ends)) if len(spans) <= 8 else None


def _hull(*spans: Span) -> Span:
    lows, highs = zip(*(spans or [(0, 0)]), strict=True)
    return min(lows), max(highs)
