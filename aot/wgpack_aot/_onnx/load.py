"""Reading a model's file, checking it, and bringing it to an opset that we know.

Weights are taken out as arrays first. onnx's checker, inliner and converter each copy
the model that they are given, and none takes one of over 2 GiB.
"""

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
        onnx.checker.check_model(proto)
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        if (opset := _opsets(proto).get("", OLDEST_OPSET)) < OLDEST_OPSET:
            task = f"cannot be converted from opset {opset} to {OLDEST_OPSET}"
            proto = onnx.version_converter.convert_version(proto, OLDEST_OPSET)
    except DecodeError as error:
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
    return {domain_of(item.domain): item.version for item in proto.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _take_weights(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    """Turn the larger initializers into inputs, and return their arrays."""
    weights, declared = {}, {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        if (array := numpy_helper.to_array(tensor)).size > _MOST_KEPT:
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
    """The checker wants each output's shape. Many files have none, and we need none."""
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.shape.SetInParent()


def _move_strays(proto: onnx.ModelProto) -> None:
    """ONNX Runtime leaves one of its own operators in ONNX's domain, which lacks it."""
    for node in proto.graph.node:
        if node.op_type == "SimplifiedLayerNormalization":
            node.domain = "com.microsoft"
            if node.domain not in _opsets(proto):
                proto.opset_import.append(helper.make_opsetid(node.domain, 1))
