"""Walking a model's nodes, and gathering all that cannot be baked into one message.

A node is worked out on the host if it can be, and otherwise given to its operator. One
that has none is replaced by its definition, if ONNX defines it by other operators. The
readers of a node that fails are checked as far as can be without their inputs.
"""

import contextlib
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

from .._graph.model import TraceError
from .._graph.symbols.symbolic import FAULTS
from .._graph.tracing.tensors import TracedTensor
from .._support.errors import BuildError
from . import folding, operators, patterns  # noqa: F401  The last two fill the tables.
from .builder import Builder
from .control import CONTROL, RefusedInside
from .definitions import definition, has_definition, input_of_each_type
from .inlining import domain_of, place_of
from .load import Model, graphs_in, reads
from .operators.elementwise import as_float, as_half
from .problems import report
from .registry import OPERATORS
from .values import (
    HALF,
    DependsOnData,
    GpuValue,
    HostValue,
    ModelValue,
    Origin,
    Sequence,
    dtype_of,
)

# A name that is missing from a scope is that of a value which could not be made.
Scope = MutableMapping[str, ModelValue]
# Equal constants of up to so many elements are one value, so equal nodes are seen.
_MOST_COMPARED = 16


class Imported(NamedTuple):
    """Each is by the file's names."""

    inputs: dict[str, ModelValue]
    results: dict[str, ModelValue]
    tensors: dict[str, TracedTensor]  # The results, as a kernel returns them.


def import_model(
    model: Model,
    file: Path,
    g: Builder,
    arguments: Iterable[TracedTensor | None],
    kept: Collection[str] = (),
    halves: Collection[str] = (),
) -> Imported:
    """The nodes `kept` stay in f32, and the outputs `halves` leave in f16."""
    importer = _Importer(g, model.opsets, kept)
    tracer, graph, made = g.tracer, model.graph, Imported({}, {}, {})
    tracer.owns_arrays = True
    tracer.where = lambda: (f"{file.name}:{importer.place}",)
    for declared, data in zip(model.inputs, arguments, strict=True):
        importer.place = name = declared.name
        try:
            dtype = dtype_of(declared.type.tensor_type.elem_type)
            assert data is not None
            made.inputs[name] = g.result(data, dtype)
            g.precision.end([made.inputs[name]])
        except TraceError as error:
            importer.refuse("input", str(error))
    scope: Scope = {name: HostValue(array) for name, array in model.weights.items()}
    scope.update(made.inputs)
    for declared, value in zip(graph.output, importer.walk(graph, scope), strict=True):
        importer.place = name = declared.name
        try:
            if isinstance(value, Sequence):
                raise TraceError("it is a sequence, and only a tensor can be")
            if value is not None:
                type = "f16" if name in halves else g.stored(value.dtype)
                made.results[name] = value
                made.tensors[name] = g.tensor(value, type=type)
        except TraceError as error:
            importer.refuse("output", str(error))
    if importer.problems:
        lines = report(importer.problems)
        raise BuildError("\n  ".join([f"{file}: cannot be baked:", *lines]))
    is_whole = all(output.name in made.results for output in graph.output)
    assert is_whole, "an output is missing, with no reason given"
    return made


class _Importer:
    def __init__(
        self, g: Builder, opsets: dict[str, int], kept: Collection[str]
    ) -> None:
        self.g, self.opsets, self.place, self._kept = g, opsets, "", kept
        self.problems: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._done: dict[Any, list[ModelValue]] = {}
        # The model's own operator, while its definition is being walked.
        self._outer: str | None = None

    def refuse(self, op: str, reason: str) -> None:
        if self._outer:
            op, reason = self._outer, f"ONNX defines it by {op}, and there {reason}"
        self.problems[op, reason].append(self.place)

    def walk(self, graph: onnx.GraphProto, scope: Scope) -> list[ModelValue | None]:
        """Import the nodes that the graph's outputs need, and return those."""
        for tensor in graph.initializer:
            scope[tensor.name] = HostValue(numpy_helper.to_array(tensor))
        outputs = [output.name for output in graph.output]
        nodes, readers = _needed(graph.node, outputs)
        for name in (name for name in readers if name in scope):
            _note(scope[name], name, readers)
        for node in nodes:
            # An optional output that nothing reads need not be supported.
            names = list(node.output)
            while (
                len(names) > 1 and names[-1] not in readers and _name(node) != "Split"
            ):
                names.pop()
            if not self._outer:
                self.place = place_of(node)
            values = self._node(node, scope, len(names))
            for name, value in zip(names, values, strict=False):
                if name and value is not None:
                    # A node that hands on its input, as Identity does, has not read it.
                    value.readers -= value is scope.get(next(iter(node.input), ""))
                    scope[name] = _note(value, name, readers)
                elif name in readers and _name(node) in OPERATORS:
                    self.refuse(_name(node), f"its output {name!r} is not supported")
        return [scope.get(name) for name in outputs]

    def _node(self, node: onnx.NodeProto, scope: Scope, count: int) -> list[Any]:
        op, inputs = _name(node), [scope.get(name) for name in node.input]
        given = zip(node.input, inputs, strict=True)
        is_whole = all(value is not None for name, value in given if name)
        while inputs and inputs[-1] is None:
            inputs.pop()
        origin = Origin(op, tuple(inputs), _attributes(node))
        try:
            folds = is_whole and (op not in OPERATORS or OPERATORS[op].folds)
            opset = self.opsets[""]
            if folds and (known := folding.fold(node, origin, opset, self.g.sizes)):
                return known
            if reasons := list(self._objections(node, origin, count)):
                for reason in reasons:
                    self.refuse(op, reason)
            elif is_whole:
                made = self._apply(node, origin, scope, count)
                self._note_stuck(origin, made)
                return made
            else:
                self._check_graphs(node, scope)
        except RefusedInside:
            pass
        except DependsOnData as error:
            self.refuse(op, self._why_unknown(error.value))
        except TraceError as error:
            self.refuse(op, str(error))
        except (*FAULTS, AssertionError) as error:
            self.refuse(op, f"its inputs or attributes do not fit together ({error!r})")
        return []

    def _note_stuck(self, origin: Origin, results: list[Any]) -> None:
        placed = [x for x in origin.inputs if isinstance(x, GpuValue)]
        stuck, known = (
            self.g.stuck_at,
            [x for x in origin.inputs if isinstance(x, HostValue)],
        )
        has_floats = any(x.is_free and x.dtype.kind == "f" for x in known)
        if (placed or has_floats) and all(x in stuck for x in placed):
            op = stuck[placed[0]] if placed else self._outer or origin.op
            stuck |= {x: op for x in results if isinstance(x, GpuValue)}

    def _why_unknown(self, value: ModelValue) -> str:
        why = "depends on data; only a few integers that are sizes can"
        if op := self.g.stuck_at.get(value):
            why = f"the build cannot work out its {op} of free sizes; fix those sizes"
        return f"{value.name!r} decides a shape or an option, but {why}"

    def _objections(
        self, node: onnx.NodeProto, origin: Origin, count: int
    ) -> Iterable[str]:
        if origin.op in OPERATORS:
            return OPERATORS[origin.op].objections(origin.attributes, count)
        if origin.op in CONTROL or has_definition(node, self.opsets):
            return []
        return ["the operator is not supported"]

    def _check_graphs(self, node: onnx.NodeProto, scope: Scope) -> None:
        for graph in graphs_in(node):
            self.walk(graph, ChainMap({}, scope))

    def _apply(
        self, node: onnx.NodeProto, origin: Origin, scope: Scope, count: int
    ) -> list[Any]:
        if origin.op in CONTROL:
            return CONTROL[origin.op](self.g, _Subgraphs(self, scope), origin)
        spelled = (attribute.SerializeToString() for attribute in node.attribute)
        is_kept, precision = self.place in self._kept, self.g.precision
        key = origin.op, count, is_kept, *map(_identity, origin.inputs), *spelled
        key += tuple(map(bool, node.output))  # A definition makes only those it names.
        if self._outer:  # The model's own node is rounded once, as it ends.
            return self._made(node, origin, count)
        if key not in self._done or origin.op.startswith(folding.RANDOM):
            precision.begin(origin.inputs)
            if is_kept:
                precision.keep()
            self._done[key] = self._made(node, origin, count)
            precision.end(self._done[key])
        return self._done[key]

    def _made(self, node: onnx.NodeProto, origin: Origin, count: int) -> list[Any]:
        if origin.op in OPERATORS:
            return self.g.apply(origin, count)
        # In f32, or the definition would round its numbers to f16.
        g, inputs = self.g, origin.inputs
        wide = replace(origin, inputs=tuple(x and as_float(g, x) for x in inputs))
        made = self._by_definition(node, wide, count)
        likes = input_of_each_type(node, inputs, self.opsets)
        return [
            as_half(g, x) if x and like and like.dtype == HALF else x
            for x, like in zip(made, likes, strict=False)
        ]

    def _by_definition(
        self, node: onnx.NodeProto, origin: Origin, count: int
    ) -> list[Any]:
        graph, opsets = definition(node, origin.inputs, count, self.opsets)
        given = (value for value in origin.inputs if value is not None)
        scope = dict(zip((value.name for value in graph.input), given, strict=True))
        before = self._outer, self.opsets
        self._outer, self.opsets = self._outer or origin.op, opsets
        try:
            made = iter(self.walk(graph, scope))
            return [next(made) if name else None for name in node.output[:count]]
        finally:
            self._outer, self.opsets = before


class _Subgraphs:
    """Walks the graphs of a node that stands in `scope`."""

    def __init__(self, importer: _Importer, scope: Scope) -> None:
        self._importer, self.scope = importer, scope

    def walk(self, graph: onnx.GraphProto, *inputs: ModelValue) -> list[ModelValue]:
        importer, place = self._importer, self._importer.place
        own = dict(zip((value.name for value in graph.input), inputs, strict=True))
        made = importer.walk(graph, ChainMap(own, self.scope))
        importer.place = place
        if None in made:
            raise RefusedInside
        return [*filter(None, made)]

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        importer = self._importer
        before, importer._done = importer._done, dict(importer._done)
        try:
            with importer.g.scope():
                yield
        finally:
            importer._done = before

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[None]:
        importer = self._importer
        before, importer.problems = importer.problems, defaultdict(list)
        try:
            with contextlib.suppress(TraceError):
                yield
        finally:
            importer.problems = before


def _name(node: onnx.NodeProto) -> str:
    return f"{domain_of(node.domain)}.{node.op_type}".removeprefix(".")


def _note(value: ModelValue, name: str, readers: Counter[str]) -> ModelValue:
    value.name = value.name or name
    value.readers += readers[name]
    return value


def _identity(value: ModelValue | None) -> Any:
    if isinstance(value, HostValue) and value.array.size <= _MOST_COMPARED:
        return value.dtype, value.shape, repr(value.array.tolist())
    return value


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {a.name: plain(helper.get_attribute_value(a)) for a in node.attribute}


def _needed(
    nodes: Iterable[onnx.NodeProto], outputs: list[str]
) -> tuple[list[onnx.NodeProto], Counter[str]]:
    """Return the nodes that lead to the outputs, and how many of them read each name.

    Asking for a tensor's shape or type does not count as reading it.
    """
    readers, kept = Counter(outputs), []
    for node in reversed(list(nodes)):
        if any(name in readers for name in node.output):
            kept.append(node)
            for name in reads(node):
                readers[name] += node.op_type != "Shape"
            if node.op_type == "CastLike":
                readers[node.input[1]] -= 1
    return kept[::-1], readers
