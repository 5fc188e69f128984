"""If and Loop: the operators that hold graphs.

The host decides an `If`. A condition that comes of data is read back first, and one
on sizes alone is not. Inside a loop, the GPU skips the branch that is not taken.

A `Loop` becomes a loop of the kernel, whose body is baked once, and the GPU stops it if
its condition comes of data. One with a fixed count is written out instead, if that is
short or if its turns differ in more than their data.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import numpy_helper

from .._array.branches import chosen
from .._array.indexing import assigned
from .._array.layout import reshaped, stretched
from .._array.moves import FAR
from .._graph.model import TraceError
from .._graph.symbols.free_values import FreeValue, unwrap
from .._graph.symbols.sizes import parts_of
from .._graph.tracing.loops import may_be_equal, trace_loop
from .._graph.tracing.tensors import TracedTensor
from .builder import Builder
from .values import (
    BOOL,
    HostValue,
    ModelValue,
    Origin,
    Sequence,
    Shape,
    Size,
    Unsupported,
    form,
    product,
    same,
)

# A loop of up to so many turns is always written out, and up to so many if it must be.
_SHORT, _MOST_WRITTEN_OUT = 4, 256
_NEEDS_A_COUNT = f"the loop needs a fixed count of up to {_MOST_WRITTEN_OUT} turns"

Values = list[ModelValue]


class RefusedInside(TraceError):
    """A node of a graph could not be baked, and the importer has said why."""


class Subgraphs(Protocol):
    @property
    def scope(self) -> Mapping[str, ModelValue]: ...

    def walk(self, graph: onnx.GraphProto, *inputs: ModelValue) -> Values: ...

    def apart(self) -> contextlib.AbstractContextManager[None]:
        """Let no later node share what is made inside."""

    def on_trial(self) -> contextlib.AbstractContextManager[None]:
        """Go on after whatever cannot be baked inside, and report none of it."""


def _number(g: Builder, x: ModelValue) -> Any:
    """Return the one element of a condition or a count."""
    if not same(product(x.shape), 1):
        g.require(
            product(x.shape) == 1, f"{x.name!r} must be one number, not ", x.shape
        )
        x = reshaped(g, x, ())
    return g.known(x).items()[0]


def _as(g: Builder, x: ModelValue, shape: Shape) -> ModelValue:
    problem = f"{x.name!r} must have the shape ", shape, " in each turn, not ", x.shape
    g.require(form("==", x.shape, shape), *problem)
    return reshaped(g, x, shape)


def _tensors(values: Values, what: str) -> Values:
    if any(isinstance(x, Sequence) for x in values):
        raise Unsupported(f"a sequence's length must be known, so {what}")
    return values


def _branch(g: Builder, graphs: Subgraphs, node: Origin) -> Values:
    then, otherwise = (node.attributes[f"{n}_branch"] for n in ("then", "else"))
    test = node.inputs[0]
    is_on_sizes = isinstance(test, HostValue)
    if is_on_sizes or not g.tracer.turn:
        test = _number(g, test)
    if not isinstance(test, FreeValue | ModelValue):
        return graphs.walk(then if test else otherwise)
    ops = [n.op_type for n in (*then.node, *otherwise.node) if n.op_type != "Constant"]
    if is_on_sizes and ops == ["Squeeze", "Identity"]:
        # PyTorch's x.squeeze(axis). The rank is fixed, so the axis must go.
        g.require(test, "it was baked for its then_branch, whose Squeeze sets the rank")
        return graphs.walk(then)

    def side(graph: onnx.GraphProto) -> Values:
        try:
            with graphs.apart():
                return _tensors(graphs.walk(graph), "no branch may give one")
        except RefusedInside:  # The other branch has its causes too.
            if graph is then:
                graphs.walk(otherwise)
            raise

    return chosen(g, test, lambda: side(then), lambda: side(otherwise))


class _Loop:
    def __init__(self, g: Builder, graphs: Subgraphs, node: Origin) -> None:
        self._g, self._graphs, self._body = g, graphs, node.attributes["body"]
        most, goes_on = (*node.inputs, None, None)[:2]
        # Given no condition, ONNX Runtime still obeys the one that the body gives.
        self._goes_on = goes_on or HostValue.of(True, BOOL)
        self._first = list(node.inputs[2:])
        self._most = FAR if most is None else form("max", _number(g, most), 0)
        self._can_write_out, self._stream = False, next(g.streams)
        self._scans = len(self._body.output) - 1 - len(self._first)

    def results(self) -> Values:
        g, count = self._g, form("min", self._most, FAR)
        if not self._keeps_its_condition():
            if not self._scans:
                return self._until(count)[2:]
            # How many rows the scans have is known only once the loop has run.
            count = _number(g, self._until(count)[1])
        else:
            count = form("if", _number(g, self._goes_on), count, 0)
        if not isinstance(count, int) or not 0 < count <= _MOST_WRITTEN_OUT:
            g.require(count < FAR, "it would never end")
            return self._counted(count)
        self._can_write_out = True
        if count > _SHORT:
            with self._graphs.on_trial():
                return self._counted(count)
        return self._written_out(count)

    def _keeps_its_condition(self) -> bool:
        """Say whether the body hands on its condition, or always gives true."""
        makers = {name: node for node in self._body.node for name in node.output}
        name = self._body.output[0].name
        while name in makers and makers[name].op_type in ("Identity", "Cast"):
            name = makers[name].input[0]
        tensors = [t for t in self._body.initializer if t.name == name]
        if name in makers and makers[name].op_type == "Constant":
            tensors = [a.t for a in makers[name].attribute if a.name == "value"]
        if tensors:
            return bool(numpy_helper.to_array(tensors[0]).all())
        is_own = name in makers or any(x.name == name for x in self._body.input)
        outer = None if is_own else self._graphs.scope.get(name)
        return name == self._body.input[1].name or bool(outer and outer.number())

    def _turn(self, index: Size, state: Values) -> tuple[ModelValue, Values, Values]:
        """Return the next condition, the next state, and a row of each scan."""
        given = HostValue.of(index), HostValue.of(True, BOOL), *state
        with self._g.in_turn(self._stream, index):
            goes_on, *made = self._graphs.walk(self._body, *given)
        return goes_on, made[: len(state)], made[len(state) :]

    def _written_out(self, count: int) -> Values:
        g, state, rows = self._g, self._first, []
        for index in range(count):
            _, state, made = self._turn(index, state)
            rows.append([g.op("Unsqueeze", row, (0,)) for row in made])
        scans = (g.op("Concat", *each, axis=0) for each in zip(*rows, strict=True))
        return [*state, *scans]

    def _counted(self, count: Size) -> Values:
        g, carried = self._g, len(self._first)

        def turn(index: Size, now: Values) -> Values:
            _, state, rows = self._turn(index, now[:carried])
            for scan, row in zip(now[carried:], rows, strict=True):
                state.append(assigned(g, scan, index, _as(g, row, scan.shape[1:])))
            return state

        return self._repeated(count, turn, [*self._first, *self._empty_scans(count)])

    def _until(self, most: Size) -> Values:
        """Return the last condition, the number of turns, and the state."""
        g = self._g

        def turn(index: Size, now: Values) -> Values:
            goes_on, state, _ = self._turn(index, now[2:])
            return [reshaped(g, goes_on, ()), HostValue.of(index + 1), *state]

        first = [reshaped(g, self._goes_on, ()), HostValue.of(0), *self._first]
        made = self._repeated(most, turn, first, lambda *now: g.ops.equal(now[0], 0))
        made[1].span = 0, FAR - 1
        return made

    def _empty_scans(self, count: Size) -> Values:
        """Their shapes come of a first turn that is traced and thrown away."""
        if not self._scans:
            return []
        g = self._g
        with g.tracer.branch(), self._graphs.apart():
            state = self._values(self._stored(self._first), self._first)
            rows = self._turn(0, state)[2]
        zeros = (HostValue(np.zeros((), row.dtype)) for row in rows)
        return [
            stretched(g, zero, (count, *row.shape))
            for zero, row in zip(zeros, rows, strict=True)
        ]

    def _repeated(
        self,
        count: Size,
        turn: Callable[[Size, Values], Values],
        first: Values,
        until: Callable[..., Any] | None = None,
    ) -> Values:
        def body(index: Size, *now: TracedTensor) -> tuple[TracedTensor, ...]:
            with self._graphs.apart():
                made = turn(index, self._values(now, first))
                return self._stored([*map(functools.partial(kept, index), made, first)])

        def kept(index: Size, x: ModelValue, old: ModelValue) -> ModelValue:
            """Only a call can tell that `x[i : i + 1]` has one row in each turn."""
            if unwrap(index) in parts_of(unwrap(x.shape)) and not self._can_write_out:
                return _as(self._g, x, old.shape)
            if x.rank != old.rank or not may_be_equal(*unwrap((x.shape, old.shape))):
                raise Unsupported(
                    f"{x.name!r} starts with the shape {old.shape} and a turn makes it "
                    f"{x.shape}, so {_NEEDS_A_COUNT}"
                )
            return x

        last = trace_loop(self._g.tracer, count, body, self._stored(first), until)
        return self._values(last, first)

    def _stored(self, values: Values) -> tuple[TracedTensor, ...]:
        g, values = self._g, _tensors(values, _NEEDS_A_COUNT)
        return tuple(g.tensor(x, type=g.stored(x.dtype)).copy() for x in values)

    def _values(self, tensors: tuple[TracedTensor, ...], likes: Values) -> Values:
        pairs = zip(tensors, likes, strict=True)
        return [self._g.result(tensor, like.dtype) for tensor, like in pairs]


CONTROL: dict[str, Callable[[Builder, Subgraphs, Origin], Values]] = {
    "If": _branch,
    "Loop": lambda *given: _Loop(*given).results(),
}
