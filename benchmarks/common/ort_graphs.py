"""Small ONNX graphs for the peer."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from benchmarks.common.ort_peer import PENDING, Peer

# A value's shape and dtype.
Spec = tuple[Sequence[int], Any]


def external(name: str, spec: Spec, file: str, offset: int) -> TensorProto:
    """Refer to an array in a file beside the graph's, which protobuf need not copy."""
    shape, dtype = spec[0], np.dtype(spec[1])
    tensor = TensorProto(
        name=name,
        dims=shape,
        data_type=helper.np_dtype_to_tensor_dtype(dtype),
        data_location=TensorProto.EXTERNAL,
    )
    length = math.prod(shape) * dtype.itemsize
    for key, value in {"location": file, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Spec],
    outputs: Mapping[str, Spec],
    weights: Sequence[TensorProto] = (),
) -> bytes:
    def infos(specs: Mapping[str, Spec]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(shape)
            )
            for name, (shape, dtype) in specs.items()
        ]

    graph = helper.make_graph(nodes, "peer", infos(inputs), infos(outputs), weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    made = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return bytes(made.SerializeToString())


class Graph:
    """Nodes and their constants, added one by one. `dtype` is that of its floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, TensorProto] = {}

    def add(self, op: str, *inputs: str, out: Any = None, **attributes: Any) -> str:
        """Add a node and return its first output."""
        outputs = out or [f"{op}_{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return str(outputs[0])

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def floats(self, values: Any) -> str:
        return self.constant(values, self.dtype)

    def model(self, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> bytes:
        return model(self.nodes, inputs, outputs, list(self.constants.values()))


_anchor: list[Peer] = []


def _keep_device(pending: int) -> None:
    """Hold a trivial session, since the peer makes a device anew after the last."""
    if not _anchor or _anchor[0].pending != pending:
        _anchor.clear()
        spec = (1,), "f4"
        graph = model([helper.make_node("Neg", ["x"], ["y"])], {"x": spec}, {"y": spec})
        _anchor.append(Peer(graph, capture=False, pending=pending))


def bound_peer(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, NDArray[Any]],
    outputs: Mapping[str, Spec | str],
    weights: Sequence[TensorProto] = (),
    *,
    folder: Path | None = None,
    pending: int = PENDING[0],
    **options: Any,
) -> Peer:
    """Make a peer for a graph, upload its inputs and run it until it is captured.

    An output that is given as the name of an earlier value shares its memory. `folder`
    holds the external weights. Unless an output is tiny, one is added to wait on.
    """
    specs: dict[str, Spec] = {n: (a.shape, a.dtype) for n, a in inputs.items()}
    for name, spec in outputs.items():
        specs[name] = specs[spec] if isinstance(spec, str) else spec
    if min(math.prod(specs[name][0]) for name in outputs) > 256:
        nodes = [*nodes, helper.make_node("Neg", ["tick"], ["tock"])]
        specs["tick"] = specs["tock"] = (1,), "f4"
        inputs = {**inputs, "tick": np.zeros(1, "f4")}
        outputs = {**outputs, "tock": specs["tock"]}
    ins, outs = ({name: specs[name] for name in names} for names in (inputs, outputs))
    graph = model(nodes, ins, outs, weights)
    if folder:
        (folder / "peer.onnx").write_bytes(graph)
    _keep_device(pending)
    peer = Peer(folder / "peer.onnx" if folder else graph, pending=pending, **options)
    for name, data in inputs.items():
        peer.bind_input(name, data)
    for name, spec in outputs.items():
        if isinstance(spec, str):
            peer.binding.bind_ortvalue_output(name, peer.values[spec])
        else:
            peer.bind_output(name, *spec)
    for _ in range(3):
        peer.run_and_wait()
    return peer
