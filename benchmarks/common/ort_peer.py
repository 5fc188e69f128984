"""ONNX Runtime's WebGPU provider at its best: GPU-resident values, graph capture on
and validation off.

This module does not import onnx, which would count against the peer's start-up.
"""

import functools
import gc
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as plugin
from numpy.typing import NDArray

BEST_OPTIONS = {"validationMode": "disabled", "enableRobustness": "0"}
# Values of maxNumPendingDispatches to try. The first is the default.
PENDING = 16, 4, 128


# That option belongs to the device, which sessions share for as long as one lives.
_living: "weakref.WeakSet[Peer]" = weakref.WeakSet()


def best_pending(
    seconds: Callable[[int], float], values: Sequence[int] = PENDING
) -> int:
    """Return the value for which `seconds` is least. It must drop its session."""
    return min(values, key=seconds)


@functools.cache
def webgpu_device() -> Any:
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    ort.set_default_logger_severity(3)
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
    if not devices:
        raise RuntimeError("ONNX Runtime found no WebGPU device")
    return devices[0]


def plain_session(path: Path, provider: Mapping[str, str]) -> Any:
    """Return a session that takes and gives arrays of any shape, with no capture."""
    options = ort.SessionOptions()
    options.add_provider_for_devices([webgpu_device()], {**BEST_OPTIONS, **provider})
    session = ort.InferenceSession(path, options)
    session.disable_fallback()
    return session


class Peer:
    """One session with its inputs and outputs bound on the GPU.

    A run returns before the GPU is done, so `run_and_wait` reads the smallest output:
    give a timed graph a small one. `sizes` fixes the graph's named dimensions.
    """

    def __init__(
        self,
        graph: bytes | Path,
        *,
        capture: bool = True,
        pending: int = PENDING[0],
        optimize: bool = True,
        layout: str = "NHWC",
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        if any(peer.pending != pending for peer in _living):
            gc.collect()
        if any(peer.pending != pending for peer in _living):
            raise AssertionError("a living session has fixed maxNumPendingDispatches")
        self.pending: int = pending
        _living.add(self)
        settings = ort.SessionOptions()
        settings.enable_mem_pattern = False
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if not optimize:
            settings.graph_optimization_level = (
                ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            )
        for name, size in (sizes or {}).items():
            settings.add_free_dimension_override_by_name(name, size)
        provider = {**BEST_OPTIONS, "enableGraphCapture": str(int(capture))}
        provider["maxNumPendingDispatches"] = str(pending)
        provider["preferredLayout"] = layout
        settings.add_provider_for_devices([webgpu_device()], provider)
        self.session = ort.InferenceSession(graph, settings)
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
        self.write_all({name: data})

    def write_all(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        whole = list(map(np.ascontiguousarray, arrays.values()))
        sources = list(map(ort.OrtValue.ortvalue_from_numpy, whole))
        ort.copy_tensors(sources, [self.values[name] for name in arrays])

    def read(self, name: str) -> NDArray[Any]:
        array, host = self._hosts[name]
        ort.copy_tensors([self.values[name]], [host])
        return array.copy()

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def run_and_wait(self, runs: int = 1) -> None:
        assert self._smallest is not None, "bind an output first"
        for _ in range(runs):
            self.run()
        ort.copy_tensors(
            [self.values[self._smallest]], [self._hosts[self._smallest][1]]
        )
