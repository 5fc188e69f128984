"""Reading a model's file, checking it, and bringing it to the opset that we know.

Weights are taken out as arrays first. onnx's checker copies the model that it is
given, and takes none of over 2 GiB. At most two copies of a weight exist at a time: the
file's bytes and the parsed message, and then that message and the array.
"""

import graphlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, helper, numpy_helper

from .._support.errors import BuildError
from .._support.formats import why_not_a_model, why_pointer
from .inlining import STRAYS, Inliner, domain_of, opsets_of
from .upgrades import OPSET

_REFUSALS = (
    *(OSError, RuntimeError, TypeError, ValueError, KeyError, IndexError),
    onnx.checker.ValidationError,
)
# A Constant node of more elements counts as a weight.
_MOST_IN_A_NODE = 4096


@dataclass
class Model:
    graph: onnx.GraphProto
    opsets: dict[str, int]  # By domain, where "" is ONNX's own.
    inputs: list[onnx.ValueInfoProto]  # Those with no initializer.
    weights: dict[str, NDArray[Any]]  # The initializers that `graph` no longer has.
    meta: dict[str, Any]  # As ONNX Runtime's `get_modelmeta` names it.


def load(file: Path) -> Model:
    task = "cannot be read"
    try:
        proto = onnx.load_model(file, "protobuf", load_external_data=False)
        if not proto.HasField("graph") or not proto.opset_import:
            raise DecodeError("it has no graph, or no opset")
        _require_plain(file, proto.graph)
        task = "its external data cannot be read"
        _check_external_data(file, proto)
        weights = _take_weights(proto.graph, file.parent, is_external=True)
        onnx.load_external_data_for_model(proto, str(file.parent))
        task = "is not a valid model"
        weights |= _take_weights(proto.graph, file.parent, is_external=False)
        # A message frees nothing that was deleted from it, until all of it goes.
        proto = onnx.ModelProto.FromString(proto.SerializeToString())
        functions = list(proto.functions)
        del proto.functions[:]  # The checker would have them share the model's opset.
        _check(proto, functions)
        opsets = opsets_of(proto.opset_import)
        opset = opsets.get("", OPSET)
        Inliner(functions).rewrite(proto.graph, opset)
    except DecodeError as error:
        why = f"is cut off, damaged or not an ONNX model ({error})"
        raise BuildError(f"{file}: {why_not_a_model(file) or why}") from None
    except _REFUSALS as error:
        raise BuildError(f"{file}: {task}: {' '.join(str(error).split())}") from None
    graph = proto.graph
    inputs = [value for value in graph.input if value.name not in weights]
    return Model(graph, opsets | {"": max(opset, OPSET)}, inputs, weights, _meta(proto))


def _meta(proto: onnx.ModelProto) -> dict[str, Any]:
    def text(value: str | bytes) -> str:
        # protobuf gives bytes for what is not UTF-8.
        return value if isinstance(value, str) else value.decode(errors="replace")

    custom = {text(entry.key): text(entry.value) for entry in proto.metadata_props}
    return {
        "custom_metadata_map": custom,
        "description": text(proto.doc_string),
        "domain": text(proto.domain),
        "graph_description": text(proto.graph.doc_string),
        "graph_name": text(proto.graph.name),
        "producer_name": text(proto.producer_name),
        "version": proto.model_version,
    }


def external_files(proto: onnx.ModelProto) -> list[str]:
    """Return the files that hold a model's external data, from its folder."""
    nodes = list(every_node(proto.graph.node))
    graphs = [proto.graph, *(graph for node in nodes for graph in graphs_in(node))]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [a.t for node in nodes for a in node.attribute]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _check_external_data(file: Path, proto: onnx.ModelProto) -> None:
    """Name the causes for which onnx's own message would mislead."""
    for location in external_files(proto):
        if (folder := str(file.parent)) != folder.encode(errors="replace").decode():
            raise ValueError("the folder's name is not UTF-8, as onnx needs; rename it")
        # onnx refuses, unread, a file that lies outside the model's folder.
        data = (file.parent / location).resolve()
        if data.is_relative_to(file.parent.resolve()) and (why := why_pointer(data)):
            raise BuildError(f"{file}: its external data, {location}, {why}")


def _check(proto: onnx.ModelProto, functions: list[onnx.FunctionProto]) -> None:
    local = {(domain_of(function.domain), function.name) for function in functions}
    if proto.ir_version >= 3:
        # ONNX Runtime's quantizer adds int4 weights, and keeps a version without them.
        proto.ir_version = max(proto.ir_version, onnx.IR_VERSION)
    _excuse_outputs(proto.graph)
    _move_strays(proto.graph.node, proto.opset_import, local)
    _sort(proto.graph)
    onnx.checker.check_model(proto)
    for function in functions:
        _move_strays(function.node, function.opset_import, local)
        _sort(function)
        context = onnx.checker.C.CheckerContext()
        context.ir_version = proto.ir_version
        context.opset_imports = {i.domain: i.version for i in function.opset_import}
        onnx.checker.check_function(function, context)
        made = {*function.input, *(n for node in function.node for n in node.output)}
        for name in (name for name in function.output if name not in made):
            raise ValueError(
                f"the function {function.name} does not make its output {name!r}"
            )


def _require_plain(file: Path, graph: onnx.GraphProto) -> None:
    for sparse in graph.sparse_initializer:
        raise BuildError(
            f"{file}: the initializer {sparse.values.name!r} is sparse, which is not "
            "supported"
        )
    if not graph.output:
        raise BuildError(f"{file}: the model has no outputs")
    for value in graph.input:
        kind = value.type.WhichOneof("value")
        if kind != "tensor_type" or not value.type.tensor_type.HasField("shape"):
            raise BuildError(
                f"{file}: the input {value.name!r} must be a tensor with a shape, "
                "though its sizes may be free"
            )


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yield a node's inputs, and all that the graphs inside it read."""
    yield from filter(None, node.input)
    for graph in graphs_in(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def graphs_in(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [a.g for a in node.attribute if a.type == a.GRAPH]


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for inner in graphs_in(node):
            yield from every_node(inner.node)


def _take_weights(
    graph: onnx.GraphProto, folder: Path, *, is_external: bool
) -> dict[str, NDArray[Any]]:
    """Turn the weights of one kind into inputs, and return their arrays."""
    weights, declared = {}, {value.name for value in graph.input}
    for place, index, name, tensor in _weights_in(graph):
        if external_data_helper.uses_external_data(tensor) != is_external:
            continue
        try:
            weights[name] = array = numpy_helper.to_array(tensor, str(folder))
        except _REFUSALS:
            if is_external:
                raise
            raise ValueError(
                f"the data of the initializer {name!r} does not fit its type and shape"
            ) from None
        if name not in declared:
            graph.input.append(
                helper.make_tensor_value_info(name, tensor.data_type, array.shape)
            )
        del place[index]
    return weights


def _weights_in(graph: onnx.GraphProto) -> Iterator[tuple[Any, int, str, Any]]:
    """Yield each weight's list, its place there, its name and its tensor, last first.

    Some exporters write weights as Constant nodes, and not as initializers.
    """
    taken = {value.name for value in (*graph.input, *graph.initializer)}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        yield graph.initializer, index, tensor.name, tensor
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        match node.op_type, list(node.output), list(node.attribute):
            case "Constant", [name], [value] if not domain_of(node.domain):
                # The checker is to see a name that is made twice.
                if math.prod(value.t.dims) > _MOST_IN_A_NODE and name not in taken:
                    taken.add(name)
                    yield graph.node, index, name, value.t


def _excuse_outputs(graph: onnx.GraphProto) -> None:
    """The checker wants each output's type and shape. Files may lack what we ignore."""
    for output in graph.output:
        if output.type.WhichOneof("value") is None:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.shape.SetInParent()


def _move_strays(
    nodes: Iterable[onnx.NodeProto], imports: Any, local: set[tuple[str, str]]
) -> None:
    """Hide the operators that the checker would stop at, one at a time.

    ONNX Runtime's optimizer writes LayerNormalization in opsets that lack it. The
    importer takes such a node if it has the operator, and lists it otherwise.
    """
    opsets = opsets_of(imports)
    # Before opset 9 there were experimental operators, whose names have new meanings.
    is_settled = opsets.get("", 0) >= 9
    for node in every_node(nodes):
        name, is_own = node.op_type, not domain_of(node.domain)
        if name == "SimplifiedLayerNormalization":
            node.domain = "com.microsoft"
        elif is_own and (
            ("", name) in local or (is_settled and not _has(name, opsets[""]))
        ):
            node.domain = STRAYS
        if node.domain not in ("", "ai.onnx", *opsets):
            opsets[node.domain] = 1
            imports.append(helper.make_opsetid(node.domain, 1))


def _has(name: str, opset: int) -> bool:
    return (
        onnx.defs.has(name, opset) and not onnx.defs.get_schema(name, opset).deprecated
    )


def _sort(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Tools that convert a model to f16 put their casts last, and runtimes allow it."""
    nodes = list(graph.node)
    makers = {name: i for i, node in enumerate(nodes) for name in node.output}
    needs = {
        i: [makers[name] for name in reads(node) if name in makers]
        for i, node in enumerate(nodes)
    }
    if all(maker < i for i, earlier in needs.items() for maker in earlier):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        return  # The checker names a node of it.
    del graph.node[:]
    graph.node.extend(nodes[i] for i in order)
