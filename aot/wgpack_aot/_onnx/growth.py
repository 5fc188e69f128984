"""Constants that are far larger than what the file holds of them.

A few numbers in a file can stand for a mask of 4,096 x 4,096. The build still works
such a value out, since a shape, a pattern or a small slice may depend on it. But it
remembers the node, and if the GPU turns out to need the whole value, runs that node
there, so that the bundle holds only the few numbers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._array import spans
from .._graph.model import TraceError
from .registry import OPERATORS
from .values import INT64, STORED_AS, HostValue, ModelValue, Origin

# Up to this many elements, a constant is not worth a dispatch in every call.
_MOST_BAKED = 1 << 18
# Nor is one that is up to so many times as large as its sources, as a tiled weight is.
_MOST_GROWTH = 4
# A smaller value counts as a source itself.
_LEAST_FOLLOWED = 4096
_MOST_STEPS = 24
# Past this many elements, growth would cost the build too much memory.
_MOST_HELD = 1 << 24
_BROADCASTING = """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul
    Or Sub Where Xor""".split()  # noqa: SIM905


class Derived(HostValue):
    """A constant that the GPU could make too, by `node`."""

    def __init__(self, array: NDArray[Any], node: Origin) -> None:
        super().__init__(array)
        self.node, self.steps = node, 1
        self.sources: set[HostValue] = set()
        for x in filter(None, node.inputs):
            self.sources |= x.sources if isinstance(x, Derived) else {x}
            self.steps = max(self.steps, 1 + x.steps if isinstance(x, Derived) else 1)

    def is_bloated(self) -> bool:
        held = sum(source.array.size for source in self.sources)
        return self.array.size > max(_MOST_BAKED, _MOST_GROWTH * held)


def results_of(node: Origin, arrays: list[NDArray[Any]]) -> list[ModelValue]:
    """Return the values of a node that the host has worked out."""
    array, operator = arrays[0], OPERATORS.get(node.op)
    if len(arrays) == 1 and array.size > _LEAST_FOLLOWED and operator:
        value = Derived(array, node)
        is_supported = not any(operator.objections(node.attributes, 1))
        # An int64 and a double stay exact only on the host.
        large = [x for x in (value, *node.inputs) if x and x.array.size > 1]
        if is_supported and value.steps <= _MOST_STEPS and all(map(_fits, large)):
            return [value]
    return [HostValue(array) for array in arrays]


def _fits(value: HostValue) -> bool:
    if value.dtype == INT64 and value.array.size > _LEAST_FOLLOWED:
        return spans.is_within(spans.span_of(value), spans.I32)
    return value.dtype in STORED_AS and value.dtype != "f8"


def for_gpu(
    value: ModelValue,
    apply: Callable[[Origin, int], list[ModelValue]],
    remade: dict[ModelValue, ModelValue],
) -> ModelValue:
    """Return a value to give the GPU: itself, or if it is bloated its node's result."""
    if not isinstance(value, Derived) or not value.is_bloated():
        return value
    if value not in remade:
        try:
            made = for_gpu(apply(value.node, 1)[0], apply, remade)
        except TraceError:  # Only the host can, as with a product of integers.
            made = HostValue(value.array)
        remade[value], made.name = made, made.name or value.name
    return remade[value]


def is_too_large(node: Origin) -> bool:
    """Say whether inputs broadcast to more elements than the build should hold."""
    shapes = [x.shape for x in node.inputs if x]
    if node.op not in _BROADCASTING or max(map(len, shapes)) < 2:
        return False
    sizes = np.max([(1,) * (max(map(len, shapes)) - len(s)) + s for s in shapes], 0)
    largest = max(map(math.prod, shapes))
    return math.prod(sizes.tolist()) > max(_MOST_HELD, _MOST_GROWTH * largest)
