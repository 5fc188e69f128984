"""Working out, on the host, the nodes whose inputs are all known.

Constants go to `constants`. Arithmetic on free sizes becomes expressions. A node that
only moves elements is run on their positions, so it needs no code here.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from . import arithmetic, constants, growth
from .values import BOOL, HostValue, ModelValue, Origin, dtype_of

# Each moves the elements of its first input, or with Concat those of all.
_MOVES = """Concat Expand Flatten Gather GatherElements Identity Reshape Slice Split
    Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
# How the names of the random operators start.
RANDOM = ("Bernoulli", "Multinomial", "Random")
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add"}
_REDUCTIONS |= {"ReduceMax": "Max", "ReduceMin": "Min"}
_TESTS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
# More free elements than a shape has are data, and belong on the GPU.
_MOST_FREE = 64


def is_foldable(node: onnx.NodeProto) -> bool:
    """Say whether constant inputs make a node constant, with no operator of ours."""
    has_graph = any(a.type in (a.GRAPH, a.GRAPHS) for a in node.attribute)
    is_random = node.op_type.startswith((*RANDOM, "Dropout"))
    return node.domain in ("", "ai.onnx") and not has_graph and not is_random


def fold(
    node: onnx.NodeProto, origin: Origin, opset: int, sizes: set[Any]
) -> list[ModelValue] | None:
    """`sizes` has the free values that are known not to be negative."""
    given = [x for x in origin.inputs if x is not None]
    if not is_foldable(node) or not all(isinstance(x, HostValue) for x in given):
        return None
    if not any(x.is_free for x in given):
        if growth.is_too_large(origin):
            return None
        arrays = constants.evaluated(node, origin, opset)
        return None if arrays is None else growth.results_of(origin, arrays)
    if any(x.array.size > _MOST_FREE for x in given):
        return None
    if origin.op in _MOVES:
        return _moved(node, list(origin.inputs), opset)
    result = _computed(origin, given, sizes)
    return None if result is None else [result]


def _moved(
    node: onnx.NodeProto, inputs: list[Any], opset: int
) -> list[ModelValue] | None:
    count = len(inputs) if node.op_type == "Concat" else 1
    if any(x and x.is_free for x in inputs[count:]):
        return None
    items: list[Any] = []
    arrays = [x and x.array for x in inputs]
    for index, x in enumerate(inputs[:count]):
        arrays[index] = len(items) + np.arange(x.array.size).reshape(x.shape)
        items += x.items()
    return [
        HostValue.of(
            tuple(items[i] for i in places.flat), inputs[0].dtype, places.shape
        )
        for places in constants.reference(node, arrays, opset) or ()
    ] or None


def _computed(
    origin: Origin, inputs: list[HostValue], sizes: set[Any]
) -> HostValue | None:
    op, attributes, x = origin.op, origin.attributes, inputs[0]
    dtype = BOOL if op in _TESTS else inputs[-1].dtype if op == "Where" else x.dtype
    function: Callable[..., Any] | None
    if op in ("Cast", "CastLike"):
        dtype = dtype_of(attributes["to"]) if op == "Cast" else inputs.pop().dtype
        function = functools.partial(arithmetic.cast, to=dtype)
    elif op in _REDUCTIONS and x.rank == 1:
        has_axes = any(y.array.size for y in inputs[1:])
        if attributes.get("noop_with_empty_axes") and not has_axes:
            return x
        step = arithmetic.function_of(_REDUCTIONS[op], dtype, {}, sizes)
        assert step is not None
        shape = (1,) * attributes.get("keepdims", 1)
        return HostValue.of((functools.reduce(step, x.items()),), dtype, shape)
    else:
        function = arithmetic.function_of(op, x.dtype, attributes, sizes)
    if function is None:
        return None
    columns = np.broadcast(*(value.array for value in inputs))
    items = tuple(function(*map(arithmetic.wrapped, row)) for row in columns)
    if any(item is NotImplemented for item in items):
        return None
    return HostValue.of(items, dtype, columns.shape)
