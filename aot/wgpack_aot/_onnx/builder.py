"""What an operator is given, as `g`: the array layer's builder, and other operators."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from onnx import helper

from .._array.builder import ArrayBuilder
from .._array.reading import can_be_read, read
from .._graph.symbols.free_values import unwrap
from .._graph.symbols.sizes import Sym, parts_of
from .._graph.tracing.tracer import Tracer
from . import folding, growth
from .names import SEED
from .precision import Precision
from .registry import OPERATORS, PATTERNS
from .values import FLOAT, INT64, DependsOnData, GpuValue, HostValue, ModelValue, Origin

# Operators that call `Builder.op` spell their nodes as this opset does.
_OWN_OPSET = 21
_WORKED_OUT_AGAIN = """Cast Concat Div Equal Gather Max Min Not Reshape Slice Squeeze
    Unsqueeze Where""".split()  # noqa: SIM905
# So are these in int64. In a narrower type they wrap around, but not on the host.
_MAY_WRAP = ["Add", "Mul", "Neg", "Sub"]


class Builder(ArrayBuilder):
    precision: Precision

    def __init__(self, tracer: Tracer, f16: bool, pasts: set[Sym]) -> None:
        """`pasts` are the sizes that may be the length of a model's state."""
        super().__init__(tracer)
        self._pasts = pasts
        self.precision = Precision(self.ops, f16)
        # The free sizes that tensors have, which are therefore not negative.
        self.sizes: set[Any] = set()
        # What a model's layers share: attention's masks, lengths and angles.
        self._shared: dict[Any, Any] = {}
        self._remade: dict[ModelValue, ModelValue] = {}
        # What the operator that is being applied has given to others, by `op`.
        self._given: set[ModelValue] = set()
        # The free values that are elements of tensors, where 0 and -1 may be meant.
        self.elements: set[Any] = set()
        # For each value on the GPU that comes of sizes alone, the operator on floats
        # that the host could not work out. It is never read back, since a GPU's last
        # digit would decide `int(log(n))`.
        self.stuck_at: dict[ModelValue, str] = {}
        # For random numbers: the kernel's seed, and what tells one draw from another.
        self.seed = tracer.arguments()[1].get(SEED, 0)
        self.streams, self.turns = itertools.count(), list[Any]()

    def grows(self, size: Any) -> bool:
        return not self._pasts.isdisjoint(parts_of(unwrap(size)))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        before = self._shared, self._remade
        self._shared, self._remade = dict(self._shared), dict(self._remade)
        try:
            with super().scope(), self.precision.scope():
                yield
        finally:
            self._shared, self._remade = before

    @contextlib.contextmanager
    def in_turn(self, loop: int, index: Any) -> Iterator[None]:
        """Note which turn of which loop the nodes inside belong to.

        They count their streams afresh, so a body that is baked twice draws the same
        numbers both times.
        """
        before = self.streams, self.turns
        self.streams, self.turns = itertools.count(), [*self.turns, loop, index]
        try:
            yield
        finally:
            self.streams, self.turns = before

    def shared(self, make: Callable[..., Any], *args: Any) -> Any:
        """Return `make(g, *args)`, made once for all the layers that ask for it."""
        return self.once((make, *map(unwrap, args)), lambda: make(self, *args))

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def known(self, x: ModelValue) -> ModelValue:
        """Return a few integers as the host knows them, which may take a read.

        Where they were joined or worked out from others, those are read. So the host
        still knows that `Concat(1, n, -1)` starts with 1, and that its n is Range's.
        """
        if x in self.stuck_at:
            raise DependsOnData(x, may_be_free=False)
        ops = _WORKED_OUT_AGAIN + _MAY_WRAP * (x.dtype == INT64)
        made = x.made_by(*ops) if isinstance(x, GpuValue) else None
        operands = [y for y in made.inputs if isinstance(y, GpuValue)] if made else []
        if made and operands and all(map(can_be_read, operands)):
            inputs = (y and self.known(y) for y in made.inputs)
            if folded := self._folded(replace(made, inputs=tuple(inputs)), 1):
                return folded[0]
        if isinstance(x, GpuValue):
            self.elements.update(unwrap((x := read(self, x)).items()))
        return x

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
        # The graph counts the calling node as one reader. Each further use is another.
        for x in filter(None, values):
            if x in self._given:
                x.readers = max(x.readers, 1) + 1
            self._given.add(x)
        count = attributes.pop("outputs", 1)
        origin = Origin(name, tuple(values), attributes)
        results = self._folded(origin, count) or self.apply(origin, count)
        return results[0] if len(results) == 1 else results

    def _folded(self, origin: Origin, count: int) -> list[ModelValue] | None:
        if not OPERATORS[origin.op].folds:
            return None
        node = helper.make_node(origin.op, [], ["y"] * count, **origin.attributes)
        return folding.fold(node, origin, _OWN_OPSET, self.sizes)

    def apply(self, origin: Origin, count: int) -> list[ModelValue]:
        """Return a node's results. An input that decides a shape is read back."""
        outer, self._given = self._given, set()
        try:
            return self._applied(origin, count)
        except DependsOnData as error:
            x = error.value
            if not (error.may_be_free and x in origin.inputs and can_be_read(x)):
                raise
        finally:
            self._given = outer
        inputs = (self.known(x) if y is x else y for y in origin.inputs)
        return self.apply(replace(origin, inputs=tuple(inputs)), count)

    def _applied(self, origin: Origin, count: int) -> list[ModelValue]:
        """Try the node's patterns, and then its operator."""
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
            made = growth.for_gpu(value, self.apply, self._remade)
        self.precision.note_constant(value)
        return made
