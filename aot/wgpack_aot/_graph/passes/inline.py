"""Inlining: a call of a traced kernel becomes that kernel's own nodes.

While the caller is traced, the callee is a kernel like any other, so its checks and the
rules on what it writes apply as usual. Afterwards the call is replaced by a copy of the
callee's graph. The callee's function does not run again: its free values are worked out
from the call's arguments, so `reshape(n * 2, -1)` called on `x[:3]` has `n = 3`. Each
inner call is inferred anew, since the caller may know ranks and sizes that it did not.

A call stays one step wherever the copy could behave otherwise than the step would.
"""

import itertools
from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np

from wgpack._api.dtypes import DTYPES
from wgpack._spec.keys import AxisValue
from wgpack._spec.layout import pack_number
from wgpack._spec.records import MAX_LOOP_DEPTH

from ..._read.arguments import ANY_STRUCT, SCALARS
from ..._read.model import KernelDecl
from ..interface import infer
from ..model import (
    Call,
    Constant,
    Graph,
    Operation,
    Repeat,
    Reshape,
    TraceError,
    Value,
)
from ..symbols.evaluate import Evaluator, NumberInput
from ..symbols.free_values import refuse_deep
from ..symbols.sizes import Shape, Sym, bounds, is_whole, node, syms_in
from ..symbols.spelling import ExpressionWriter
from ..symbols.symbolic import FAULTS
from ..tracing.tracer import Tracer
from ..tracing.writer import GraphWriter

# The kinds of free value that a param or a uniform of each type surely takes.
_WHOLE = "int", "bool"
_KINDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("int", "i32", "u32"), _WHOLE),
    **dict.fromkeys(("float", "f32", "f16"), (*_WHOLE, "float")),
    "ints": (*_WHOLE, "ints", "shape"),
    "bool": ("bool",),
}


class Callee:
    """A traced kernel's graphs as they were before fusion, one for each point."""

    def __init__(self, kernel: KernelDecl, graphs: list[Graph]) -> None:
        """The kernel must be lowered, so that the lets written here get new names."""
        assert kernel.trace is not None
        self.graphs, names = graphs, kernel.names.child()
        self.write, self.lets = ExpressionWriter(names, kernel.trace.node), names.lets


def snapshot(graph: Graph) -> Graph:
    """Return a graph that later passes leave alone. They never change a value."""
    return replace(graph, axes=dict(graph.axes), nodes=_copied(graph.nodes))


def _copied(nodes: list[Operation]) -> list[Operation]:
    return [
        replace(n, test=_copied(n.test), body=_copied(n.body))
        if isinstance(n, Repeat)
        else replace(n, args=dict(n.args), results=dict(n.results))
        if isinstance(n, Call)
        else replace(n)
        for n in nodes
    ]


def inline_calls(tracer: Tracer, callees: dict[str, Callee]) -> None:
    """Inline what a finished trace calls."""
    graph = tracer.graph
    if callees and graph.kernel.fusion.enabled:
        inliner = _Inliner(tracer, callees)
        graph.nodes = inliner.inlined(graph.nodes, 0)
        tracer.layouts |= inliner.writer.layouts


class _StaysAStepError(Exception):
    """The call cannot be inlined."""


class _Inliner:
    def __init__(self, tracer: Tracer, callees: dict[str, Callee]) -> None:
        self.tracer, self._callees = tracer, callees
        # Its checks are dropped: the caller has the callee's, in the callee's words.
        self.writer = GraphWriter(Graph(tracer.graph.kernel, {}), tuple)
        self.turns = itertools.count(len(tracer.turn_indices))

    def inlined(self, nodes: list[Operation], depth: int) -> list[Operation]:
        """`depth` is the number of loops around the nodes."""
        made: list[Operation] = []
        for each in nodes:
            if isinstance(each, Repeat):
                each.test = self.inlined(each.test, depth + 1)
                each.body = self.inlined(each.body, depth + 1)
            copy = self._copy(each, depth) if isinstance(each, Call) else None
            # The caller may settle a call that the callee had to leave a step.
            made += [each] if copy is None else self.inlined(copy, depth)
        return made

    def _copy(self, call: Call, depth: int) -> list[Operation] | None:
        if (callee := self._callees.get(call.kernel.name)) is None:
            return None
        try:
            with self.writer.block() as nodes:
                _Copy(self, call, callee).add(depth)
        except (_StaysAStepError, TraceError, *FAULTS):
            return None  # If the call is at fault, the step will say how.
        assert call.kernel.trace is not None
        call.kernel.trace.is_inlined = True
        return nodes


class _Copy:
    """One call's copy of its callee's graph."""

    def __init__(self, inliner: _Inliner, call: Call, callee: Callee) -> None:
        self._inliner, self._writer = inliner, inliner.writer
        self._call, self._callee, kernel = call, callee, call.kernel
        sources = {axis.name: axis.source.expr for axis in kernel.axes if axis.source}
        self._known = infer(kernel, call.args).known
        self._evaluate = Evaluator(self._known, ChainMap(callee.lets, sources))
        self._values: dict[Value, Value] = {}

    def add(self, depth: int) -> None:
        call, graph = self._call, self._graph()
        self._require_plain_arguments()
        for name, declared in graph.inputs.items():
            self._values[declared] = self._input(self._known[name], declared)
        self._add_nodes(graph.nodes, depth)
        lasts = graph.inputs | graph.updates | graph.outputs
        for name, result in call.results.items():
            self._reshape(self._values[lasts[name]], result)

    def _graph(self) -> Graph:
        """Return the graph of the point that the call takes."""
        axes = {axis.name: axis.values for axis in self._call.kernel.axes}
        for graph in self._callee.graphs:
            given = {name: self._known[name] is not None for name in graph.present}
            point = {name: self._axis(name, axes[name]) for name in graph.axes}
            if (point, given) == (graph.axes, graph.present):
                return graph
        raise _StaysAStepError

    def _axis(self, name: str, values: list[AxisValue]) -> Any:
        is_late = name in self._call.kernel.axis_classes.late
        has_source = any(a.source for a in self._call.kernel.axes if a.name == name)
        # With a `from`, the caller has checked that it comes to this one value.
        if len(values) == 1 and not (is_late and has_source):
            return values[0]
        value = self._evaluate(name)
        return self._inliner.tracer.settled.get(value, value)

    def _require_plain_arguments(self) -> None:
        """Only a step clamps a count on the GPU, or checks a free value's kind."""
        kernel, known = self._call.kernel, self._known
        types = {p["name"]: str(p["type"]) for p in kernel.params}
        for uniform in (u for u in kernel.uniforms if not u.derived):
            value = known[uniform.name]
            types[uniform.name] = known.get(uniform.type, uniform.type)
            count = len(value) if isinstance(value, tuple) else 1
            if not uniform.composite and count != self._evaluate(uniform.length.expr):
                raise _StaysAStepError
        for name, type in types.items():
            kinds = _KINDS.get(type, ())
            is_open = any(sym.kind not in kinds for sym in syms_in(known[name]))
            if is_open or isinstance(known[name], Value):
                raise _StaysAStepError

    def _input(self, given: Value, declared: Value) -> Value:
        if isinstance(given, NumberInput):
            given = self._number(given)
        shape = self._shape(declared.shape)
        if given.texture or not isinstance(shape, tuple):
            return given
        # The checks say that both shapes are right, so each size is the better known.
        if isinstance(given.shape, tuple):
            pairs = zip(given.shape, shape, strict=True)
            shape = tuple(ours if type(ours) is int else its for ours, its in pairs)
        return self._shaped(given, shape)

    def _number(self, given: NumberInput) -> Value:
        """Return a tensor for a number that was given in place of one."""
        type, number = given.type, given.number
        is_free = isinstance(number, Sym)
        if is_free and type not in SCALARS:
            raise _StaysAStepError
        data = pack_number("", type, 1 if is_free else number)
        array = np.frombuffer(data, DTYPES[type]).reshape(())
        value = Value(type, given.itemsize, ())
        self._writer.nodes.append(Constant(array, value, self._call.lines))
        if is_free:
            times = self._inliner.tracer.kernels.stock("mul")
            call = self._writer.add_call(times, {"a": value, "b": number})
            call.lines, (value,) = self._call.lines, call.makes()
        return value

    def _add_nodes(self, nodes: list[Operation], depth: int) -> None:
        values = self._values
        for old in nodes:
            if isinstance(old, Constant):
                values[old.result] = replace(old.result)
                self._writer.nodes.append(replace(old, result=values[old.result]))
            elif isinstance(old, Reshape):
                shape = self._shape(old.result.shape)
                values[old.result] = self._shaped(values[old.source], shape)
            elif isinstance(old, Call):
                self._add_call(old)
            else:
                self._add_loop(old, depth + 1)

    def _add_call(self, old: Call) -> None:
        args = {
            name: self._values[arg] if isinstance(arg, Value) else self._free(arg)
            for name, arg in old.args.items()
        }
        new = self._writer.add_call(old.kernel, args)
        new.lines = self._call.lines + old.lines
        for name, value in old.results.items():
            if value.type not in (new.results[name].type, ANY_STRUCT):
                raise _StaysAStepError
            self._values[value] = new.results[name]

    def _add_loop(self, old: Repeat, depth: int) -> None:
        if depth > MAX_LOOP_DEPTH:
            raise _StaysAStepError
        values, writer, count = self._values, self._writer, self._free(old.count)
        name = f"wp_turn{next(self._inliner.turns)}"
        index = node("name", (name,), "int", (0, max(bounds(count)[1] - 1, 0)))
        self._known[old.index.args[0]] = index
        initial = [values[value] for value in old.initial]
        state, results = ([replace(value) for value in initial] for _ in range(2))
        values.update(zip(old.state, state, strict=True))
        values.update(zip(old.results, results, strict=True))
        with writer.block() as test:
            self._add_nodes(old.test, depth)
        with writer.block() as body:
            self._add_nodes(old.body, depth)
            pairs = zip(old.following, state, strict=True)
            following = [self._shaped(values[new], now.shape) for new, now in pairs]
        stop, lines = old.stop and values[old.stop], self._call.lines + old.lines
        parts = initial, state, test, stop, body, following, results, lines
        loop = Repeat(count, index, *parts, implied=old.implied)
        place = "".join(f"{w}: " for w in (*self._call.lines, self._call.kernel.name))
        for check, message in old.checks.items():
            if isinstance(holds := self._free(check), Sym):
                loop.checks.setdefault(holds, (place, *map(self._free, message)))
            elif not holds:  # It fails only if there is a turn.
                raise _StaysAStepError
        writer.nodes.append(loop)

    def _shaped(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        self._reshape(value, result := replace(value, shape=shape))
        return result

    def _reshape(self, source: Value, result: Value) -> None:
        if source.texture and source.shape != result.shape:
            raise _StaysAStepError
        self._writer.nodes.append(Reshape(source, result, self._call.lines))

    def _shape(self, shape: Shape) -> Shape:
        made: Shape = self._free(shape)
        if not isinstance(made, tuple) and made.kind != "shape":
            raise _StaysAStepError
        return made

    def _free(self, value: Any) -> Any:
        """Return one of the callee's host values, in the caller's terms."""
        if isinstance(value, tuple):
            return tuple(map(self._free, value))
        if not isinstance(value, Sym):
            return value
        refuse_deep(made := self._evaluate(self._callee.write(value)))
        if value.kind == "int" and not is_whole(made):
            raise _StaysAStepError
        return float(made) if value.kind == "float" and type(made) is int else made
