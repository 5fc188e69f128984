"""The least and the greatest that a tensor of integers can hold, as far as is known.

An index or an int64 needs no check on the GPU where its span shows that it fits.
"""

import itertools
import operator
from typing import Any, TypeVar

import numpy as np

from .._graph.symbols import sizes
from .._graph.symbols.free_values import unwrap
from .values import BOOL, Array, HostValue, Size, Span

I32: Span = -(2**31), 2**31 - 1
# No device binds more than 4 GiB, so no tensor of i32 is longer.
_LONGEST = 2**30
# Each kernel has its extremes where its operands have theirs.
_MONOTONE: dict[str, Any] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"minimum": min, "maximum": max},
}

A = TypeVar("A", bound=Array)


def is_within(span: Span, outer: Span) -> bool:
    return outer[0] <= span[0] and span[1] <= outer[1]


def span_of(value: Array) -> Span:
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


def longest(size: Size) -> float:
    """Return the most that a size can be."""
    return min(sizes.bounds(unwrap(size))[1], _LONGEST)


def among(made: A, *sources: Array) -> A:
    """Note that each element of a new array is one of theirs, and return the array."""
    if made.dtype.kind in "iu" and all(x.dtype.kind in "iub" for x in sources):
        made.span = _hull(*map(span_of, sources))
    return made


def of_sum(x: Array, count: Size) -> Span:
    """Return the span of sums of up to so many elements."""
    most = longest(count)
    return x.total or _hull((0, 0), *((end * most,) * 2 for end in span_of(x) if most))


def of_result(kernel: str, a: Array, b: Array) -> Span | None:
    """Return the span of what a kernel makes of integers, as if nothing wrapped."""
    if kernel not in _MONOTONE or any(x.dtype.kind not in "iub" for x in (a, b)):
        return None
    # The host refuses a free number that does not fit, so these are finite.
    spans = [(max(low, I32[0]), min(high, 2**32)) for low, high in map(span_of, (a, b))]
    ends = [_MONOTONE[kernel](*corner) for corner in itertools.product(*spans)]
    return min(ends), max(ends)


def _hull(*spans: Span) -> Span:
    lows, highs = zip(*(spans or [(0, 0)]), strict=True)
    return min(lows), max(highs)
