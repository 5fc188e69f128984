"""Turning nodes into those that the importer walks: of one opset, and with no calls.

A call of a function is replaced by the function's nodes. Their tensors get names of
their own, and an attribute that refers to one of the call's gets its value, or else the
function's default. Each node is then upgraded from the opset that it was written in,
which a function need not share with its model.
"""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import helper

from .upgrades import OPSET, upgraded

# Holds the nodes that name ONNX's own domain, but no operator of it at their opset.
STRAYS = "wgpack.strays"


def domain_of(name: str) -> str:
    return "" if name in ("ai.onnx", STRAYS) else name


def place_of(node: onnx.NodeProto) -> str:
    """Return what messages and options call a node."""
    return node.name or next(filter(None, node.output), "")


def places_named(name: str, places: Iterable[str]) -> list[str]:
    """Return those that an option's name or pattern means."""
    return [p for p in places if p == name or fnmatch.fnmatchcase(p, name)]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Return the versions by domain, where "" is ONNX's own."""
    return {domain_of(i.domain): i.version for i in imports if i.domain != STRAYS}


@dataclass(frozen=True)
class _Body:
    """What the nodes of a model, or of one call of a function, are read with."""

    opset: int
    rename: Callable[[str], str] = str
    # The call's node, whose name goes before that of each node inside.
    place: str = ""
    given: dict[str, onnx.AttributeProto] = field(default_factory=dict)
    defaults: dict[str, onnx.AttributeProto] = field(default_factory=dict)
    callers: tuple[onnx.FunctionProto, ...] = ()


_TOP = _Body(OPSET)


class Inliner:
    def __init__(self, functions: Sequence[onnx.FunctionProto] = ()) -> None:
        self._functions = {
            (domain_of(f.domain), f.name, f.overload): f for f in functions
        }
        self._calls = itertools.count(1)

    def rewrite(self, graph: onnx.GraphProto, opset: int) -> None:
        self._rewrite(graph, _Body(opset))

    def _rewrite(self, graph: onnx.GraphProto, body: _Body) -> None:
        for named in (*graph.input, *graph.output):
            named.name = body.rename(named.name)
        for tensor in graph.initializer:
            tensor.name = body.rename(tensor.name)
        nodes = [made for node in graph.node for made in self._nodes(node, body)]
        del graph.node[:]
        graph.node.extend(nodes)

    def _nodes(self, written: onnx.NodeProto, body: _Body) -> Iterable[onnx.NodeProto]:
        domain = domain_of(written.domain)
        node = helper.make_node(
            written.op_type,
            [name and body.rename(name) for name in written.input],
            [name and body.rename(name) for name in written.output],
            "/".join(filter(None, (body.place, written.name))),
            domain=domain,
        )
        node.attribute.extend(self._attributes(written, body))
        if function := self._functions.get((domain, node.op_type, written.overload)):
            return self.call(node, function, body)
        return [node] if domain else upgraded(node, body.opset)

    def _attributes(
        self, node: onnx.NodeProto, body: _Body
    ) -> Iterator[onnx.AttributeProto]:
        for written in node.attribute:
            source = written.ref_attr_name
            found = (body.defaults | body.given).get(source) if source else written
            if found is not None:
                attribute = onnx.AttributeProto()
                attribute.CopyFrom(found)
                attribute.name = written.name
                # A graph that the caller gave has been read as the caller's.
                if attribute.HasField("g") and source not in body.given:
                    self._rewrite(attribute.g, body)
                yield attribute

    def call(
        self, call: onnx.NodeProto, function: onnx.FunctionProto, outer: _Body = _TOP
    ) -> Iterator[onnx.NodeProto]:
        if any(caller is function for caller in outer.callers):
            raise ValueError(f"the function {function.name} calls itself")
        if len(call.input) > len(function.input) or any(
            call.output[len(function.output) :]
        ):
            raise ValueError(
                f"a call of {function.name} has more inputs or outputs than it has"
            )
        results = [p for p in zip(function.output, call.output, strict=False) if p[1]]
        names = dict(results)
        names |= dict(itertools.zip_longest(function.input, call.input, fillvalue=""))
        suffix = f" (call {next(self._calls)} of a function)"
        body = _Body(
            opsets_of(function.opset_import).get("", outer.opset),
            lambda name: names.get(name, name + suffix),
            place_of(call),
            {attribute.name: attribute for attribute in call.attribute},
            {attribute.name: attribute for attribute in function.attribute_proto},
            (*outer.callers, function),
        )
        for node in function.node:
            yield from self._nodes(node, body)
        # A function may return one of its inputs, or a tensor twice.
        for inner, name in results:
            if names[inner] != name:
                yield helper.make_node("Identity", [names[inner]], [name], body.place)
