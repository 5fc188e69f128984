"""ONNX Runtime's WebGPU provider at its best: GPU-resident values, graph capture on
and validation off."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as plugin
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# A value's shape and dtype.
Spec = tuple[Sequence[int], Any]

BEST_OPTIONS = {"validationMode": "disabled", "enableRobustness": "0"}


@functools.cache
def webgpu_device() -> Any:
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    ort.set_default_logger_severity(3)
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
    if not devices:
        raise SystemExit("ONNX Runtime found no WebGPU device")
    return devices[0]


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Spec],
    outputs: Mapping[str, Spec],
    weights: Mapping[str, NDArray[Any]] | None = None,
) -> onnx.ModelProto:
    def infos(specs: Mapping[str, Spec]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(shape)
            )
            for name, (shape, dtype) in specs.items()
        ]

    constants = [numpy_helper.from_array(a, n) for n, a in (weights or {}).items()]
    graph = helper.make_graph(nodes, "peer", infos(inputs), infos(outputs), constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Peer:
    """One session with its inputs and outputs bound on the GPU.

    A run returns before the GPU is done, so `run_and_wait` reads the smallest output:
    give a timed graph a small one.
    """

    def __init__(
        self,
        graph: onnx.ModelProto | Path,
        *,
        capture: bool = True,
        options: Mapping[str, str] | None = None,
        optimize: bool = True,
    ) -> None:
        settings = ort.SessionOptions()
        settings.enable_mem_pattern = False
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if not optimize:
            settings.graph_optimization_level = (
                ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            )
        provider = {**BEST_OPTIONS, "enableGraphCapture": str(int(capture))}
        settings.add_provider_for_devices(
            [webgpu_device()], provider | dict(options or {})
        )
        source = str(graph) if isinstance(graph, Path) else graph.SerializeToString()
        self.session = ort.InferenceSession(source, settings)
        self.binding = self.session.io_binding()
        self.values: dict[str, Any] = {}
        self._hosts: dict[str, tuple[NDArray[Any], Any]] = {}
        self._smallest: str | None = None

    def allocate(self, name: str, shape: Sequence[int], dtype: Any) -> Any:
        self.values[name] = self.session.create_ortvalue_from_shape_and_type(
            list(shape), np.dtype(dtype).type, "webgpu"
        )
        array = np.empty(shape, dtype)
        self._hosts[name] = array, ort.OrtValue.ortvalue_from_numpy(array)
        return self.values[name]

    def bind_input(self, name: str, data: NDArray[Any]) -> None:
        self.binding.bind_ortvalue_input(
            name, self.allocate(name, data.shape, data.dtype)
        )
        self.write(name, data)

    def bind_output(self, name: str, shape: Sequence[int], dtype: Any) -> None:
        self.binding.bind_ortvalue_output(name, self.allocate(name, shape, dtype))
        sizes = {n: self._hosts[n][0].nbytes for n in (self._smallest, name) if n}
        self._smallest = min(sizes, key=sizes.__getitem__)

    def write(self, name: str, data: NDArray[Any]) -> None:
        source = ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(data))
        ort.copy_tensors([source], [self.values[name]])

    def read(self, name: str) -> NDArray[Any]:
        array, host = self._hosts[name]
        ort.copy_tensors([self.values[name]], [host])
        return array.copy()

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def run_and_wait(self) -> None:
        assert self._smallest is not None, "bind an output first"
        self.run()
        ort.copy_tensors(
            [self.values[self._smallest]], [self._hosts[self._smallest][1]]
        )


def bound_peer(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, NDArray[Any]],
    outputs: Mapping[str, Spec],
    weights: Mapping[str, NDArray[Any]] | None = None,
    **options: Any,
) -> Peer:
    """Make a peer for a graph, upload its inputs and run it until it is captured."""
    specs = {name: (data.shape, data.dtype) for name, data in inputs.items()}
    peer = Peer(model(nodes, specs, outputs, weights), **options)
    for name, data in inputs.items():
        peer.bind_input(name, data)
    for name, (shape, dtype) in outputs.items():
        peer.bind_output(name, shape, dtype)
    for _ in range(3):
        peer.run_and_wait()
    return peer
