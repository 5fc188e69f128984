"""What an operator is given, as `g`: the array layer's builder, and other operators."""

from typing import Any

from onnx import helper

from .._array.builder import ArrayBuilder
from .._graph.tracing.tracer import Tracer
from . import folding, growth
from .precision import Precision
from .registry import OPERATORS, PATTERNS
from .values import FLOAT, INT64, GpuValue, HostValue, ModelValue, Origin

# Operators that call `Builder.op` spell their nodes as this opset does.
_OWN_OPSET = 21


class Builder(ArrayBuilder):
    precision: Precision

    def __init__(self, tracer: Tracer, f16: bool) -> None:
        super().__init__(tracer)
        self.precision = Precision(self.ops, f16)
        # The free sizes that tensors have, which are therefore not negative.
        self.sizes: set[Any] = set()
        # What has been worked out of attention's masks, which a model's layers share.
        self.masks: dict[Any, Any] = {}

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        """Apply another operator. A number takes the type of the first value among the
        inputs, but beside floats on the GPU it is an f32. A tuple is of int64."""
        like = next((x.dtype for x in inputs if isinstance(x, ModelValue)), INT64)
        if like.kind == "f" and any(isinstance(x, GpuValue) for x in inputs):
            like = FLOAT
        values = [
            x
            if x is None or isinstance(x, ModelValue)
            else HostValue.of(x, INT64 if isinstance(x, tuple) else like)
            for x in inputs
        ]
        count = attributes.pop("outputs", 1)
        node = helper.make_node(name, [], ["y"] * count, **attributes)
        origin = Origin(name, tuple(values), attributes)
        folded = OPERATORS[name].folds and folding.fold(
            node, origin, _OWN_OPSET, self.sizes
        )
        results = folded or self.apply(origin, count)
        return results[0] if len(results) == 1 else results

    def apply(self, origin: Origin, count: int) -> list[ModelValue]:
        """Return a node's results, by a pattern or else by its operator."""
        found = (match(self, origin) for match in PATTERNS.get(origin.op, ()))
        made = next(filter(None, found), None) or OPERATORS[origin.op].call(
            self, list(origin.inputs), origin.attributes, count
        )
        results = list(made) if isinstance(made, list | tuple) else [made]
        if len(results) == 1 and results[0] not in origin.inputs:
            results[0].origin = results[0].origin or origin
        return results

    def placed(self, value: ModelValue) -> ModelValue:
        with self.precision.apart():
            made = growth.for_gpu(value, self.apply)
        self.precision.note_constant(value)
        return made
