"""Reading a model's file, checking it, and bringing it to an opset that we know.

Weights are taken out as arrays first. onnx's checker, inliner and converter each copy
the model that they are given, and none takes one of over 2 GiB.
"""

import graphlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .._support.errors import BuildError

# Operators are written for this opset and later ones.
OLDEST_OPSET = 13
# The converter reads small constants, such as a Reshape's shape.
_MOST_KEPT = 64
# Holds the nodes that name ONNX's own domain, but no operator of it at their opset.
_STRAYS = "wgpack.strays"
_POINTER = b"version https://git-lfs"
_REFUSALS = (
    *(OSError, RuntimeError, TypeError, ValueError, KeyError, IndexError),
    *(onnx.checker.ValidationError, onnx.version_converter.ConvertError),
    onnx.shape_inference.InferenceError,
)


@dataclass
class Model:
    graph: onnx.GraphProto
    opsets: dict[str, int]  # By domain, where "" is ONNX's own.
    written_in: int  # ONNX's own opset, before any conversion.
    inputs: list[onnx.ValueInfoProto]  # Those with no initializer.
    weights: dict[str, NDArray[Any]]  # The initializers that `graph` no longer has.


def load(file: Path) -> Model:
    task = "cannot be read"
    try:
        proto = onnx.load_model(file, "protobuf", load_external_data=False)
        if not proto.HasField("graph") or not proto.opset_import:
            raise DecodeError("it has no graph, or no opset")
        _require_plain(file, proto.graph)
        task = "its external data cannot be read"
        onnx.load_external_data_for_model(proto, str(file.parent))
        task = "is not a valid model"
        weights = _take_weights(proto.graph)
        _excuse_outputs(proto.graph)
        _move_strays(proto)
        _sort(proto.graph)
        onnx.checker.check_model(proto)
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        if (opset := _opsets(proto).get("", OLDEST_OPSET)) < OLDEST_OPSET:
            task = f"cannot be converted from opset {opset} to {OLDEST_OPSET}"
            proto = onnx.version_converter.convert_version(proto, OLDEST_OPSET)
    except DecodeError as error:
        with file.open("rb") as stream:
            if stream.read(len(_POINTER)) == _POINTER:
                raise BuildError(
                    f"{file}: is a Git LFS pointer; get the model with git lfs pull"
                ) from None
        raise BuildError(
            f"{file}: is cut off, damaged or not an ONNX model ({error})"
        ) from None
    except _REFUSALS as error:
        raise BuildError(f"{file}: {task}: {' '.join(str(error).split())}") from None
    graph = proto.graph
    given = {*weights, *(tensor.name for tensor in graph.initializer)}
    inputs = [value for value in graph.input if value.name not in given]
    return Model(graph, {"": OLDEST_OPSET} | _opsets(proto), opset, inputs, weights)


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


def _opsets(proto: onnx.ModelProto) -> dict[str, int]:
    imports = (item for item in proto.opset_import if item.domain != _STRAYS)
    return {domain_of(item.domain): item.version for item in imports}


def domain_of(name: str) -> str:
    return "" if name in ("ai.onnx", _STRAYS) else name


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yield a node's inputs, and all that the graphs inside it read."""
    yield from filter(None, node.input)
    for graph in graphs_in(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def graphs_in(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [a.g for a in node.attribute if a.type == a.GRAPH]


def _every_node(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in graphs_in(node):
            yield from _every_node(inner)


def _take_weights(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    """Turn the larger initializers into inputs, and return their arrays."""
    weights, declared = {}, {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        try:
            array = numpy_helper.to_array(tensor)
        except _REFUSALS:
            raise ValueError(
                f"the data of the initializer {tensor.name!r} does not fit its type "
                "and shape"
            ) from None
        if array.size > _MOST_KEPT:
            weights[tensor.name] = array
            if tensor.name not in declared:
                graph.input.append(
                    helper.make_tensor_value_info(
                        tensor.name, tensor.data_type, array.shape
                    )
                )
            del graph.initializer[index]
    return weights


def _excuse_outputs(graph: onnx.GraphProto) -> None:
    """The checker wants each output's type and shape. Files may lack what we ignore."""
    for output in graph.output:
        if output.type.WhichOneof("value") is None:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.shape.SetInParent()


def _move_strays(proto: onnx.ModelProto) -> None:
    """Hide the operators that the checker would stop at, one at a time.

    ONNX Runtime's optimizer writes LayerNormalization in opsets that lack it. The
    importer takes such a node if it has the operator, and lists it otherwise.
    """
    opsets = _opsets(proto)
    local = {(domain_of(each.domain), each.name) for each in proto.functions}
    # Before opset 9 there were experimental operators, whose names have new meanings.
    is_settled = opsets.get("", 0) >= 9
    for node in _every_node(proto.graph):
        name, is_own = node.op_type, is_settled and not domain_of(node.domain)
        if name == "SimplifiedLayerNormalization":
            node.domain = "com.microsoft"
        elif is_own and ("", name) not in local and not _has(name, opsets[""]):
            node.domain = _STRAYS
        if node.domain not in ("", "ai.onnx", *opsets):
            opsets[node.domain] = 1
            proto.opset_import.append(helper.make_opsetid(node.domain, 1))


def _has(name: str, opset: int) -> bool:
    return (
        onnx.defs.has(name, opset) and not onnx.defs.get_schema(name, opset).deprecated
    )


def _sort(graph: onnx.GraphProto) -> None:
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
