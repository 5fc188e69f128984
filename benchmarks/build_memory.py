"""The memory that building a model takes, as a multiple of the model's weights.

    python -m benchmarks.build_memory [--megabytes 400] [--models tied] [--json FILE]

Each model is seeded, and is saved once with its weights inside and once with external
data. Each file is built with and without --f16, by a whole `wgpack build` command with
no cache. The peak is the greatest sum of resident memory over the command and its
children, less that of an interpreter which has only made the imports. Exits with 1 if
a peak is over the target. Linux only.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

TARGET = 2.5
IMPORTS = "import jinja2, numpy, onnx.reference, wgpack_aot._onnx.manifest"
_SAMPLE_SECONDS = 0.005
_WIDTH, _CHANNELS = 768, 256


class Writer:
    """A model in the making. `size` is the bytes of its weights so far."""

    def __init__(self, dtype: str = "f4", in_nodes: bool = False) -> None:
        self.dtype, self._in_nodes, self.size = np.dtype(dtype), in_nodes, 0
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def weight(self, *shape: int, low: float = -0.05) -> str:
        array = (self._rng.random(shape, "f4") * 0.1 + low).astype(self.dtype)
        self.size += array.nbytes
        if self._in_nodes:
            return self.op("Constant", value=numpy_helper.from_array(array))
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(name, inputs, [output], **attributes))
        return output

    def model(self, dtype: Any, shape: list[Any], output: str) -> onnx.ModelProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        inputs = [helper.make_tensor_value_info("x", element, shape)]
        outputs = [helper.make_empty_tensor_value_info(output)]
        graph = helper.make_graph(self._nodes, "g", inputs, outputs, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def matrices(w: Writer, size: int) -> onnx.ModelProto:
    """Gated layers as exporters write them: a Gemm's weights lie transposed."""
    x = "x"
    while w.size < size:
        gate, up = (w.op("MatMul", x, w.weight(_WIDTH, 2 * _WIDTH)) for _ in range(2))
        up = w.op("Add", up, w.weight(2 * _WIDTH))
        inner = w.op("Mul", w.op("Sigmoid", gate), up)
        x = w.op("Gemm", inner, w.weight(_WIDTH, 2 * _WIDTH), x, transB=1)
    return w.model(w.dtype, ["rows", _WIDTH], x)


def table(w: Writer, size: int) -> onnx.ModelProto:
    rows = w.op("Gather", w.weight(size // w.dtype.itemsize // _WIDTH, _WIDTH), "x")
    return w.model("i8", ["rows"], w.op("Tanh", rows))


def tied(w: Writer, size: int) -> onnx.ModelProto:
    """One table is the embedding, and transposed the last product."""
    words = w.weight(size // w.dtype.itemsize // _WIDTH, _WIDTH)
    rows = w.op("Tanh", w.op("Gather", words, "x"))
    return w.model("i8", ["rows"], w.op("MatMul", rows, w.op("Transpose", words)))


def convolutions(w: Writer, size: int) -> onnx.ModelProto:
    x = "x"
    while w.size < size:
        x = w.op("Conv", x, w.weight(_CHANNELS, _CHANNELS, 3, 3), pads=[1] * 4)
        statistics = (w.weight(_CHANNELS, low=1) for _ in range(4))
        x = w.op("Relu", w.op("BatchNormalization", x, *statistics))
    return w.model(w.dtype, [1, _CHANNELS, "height", "width"], x)


MODELS: dict[str, tuple[Callable[[Writer, int], onnx.ModelProto], dict[str, Any]]] = {
    "matrices": (matrices, {}),
    "table": (table, {}),
    "tied": (tied, {}),
    "convolutions": (convolutions, {}),
    "constant-nodes": (convolutions, {"in_nodes": True}),
    "f16-matrices": (matrices, {"dtype": "f2"}),
    "f16-convolutions": (convolutions, {"dtype": "f2"}),
}


def save(name: str, size: int, folder: Path) -> int:
    """Write inside.onnx and external.onnx, and return the bytes of their weights."""
    make, options = MODELS[name]
    model = make(writer := Writer(**options), size)
    onnx.save(model, folder / "inside.onnx")
    external: dict[str, Any] = {
        "save_as_external_data": True,
        "convert_attribute": True,
    }
    onnx.save(model, folder / "external.onnx", location="external.data", **external)
    return writer.size


def resident(pid: int) -> int:
    """Return the bytes that a process and all below it have in memory now."""
    total = 0
    with contextlib.suppress(OSError):  # It may end at any moment.
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        total *= os.sysconf("SC_PAGE_SIZE")
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                # Until it starts its own program, a child shows its parent's memory.
                if Path(f"/proc/{child}/cmdline").read_bytes() != command:
                    total += resident(int(child))
    return total


def measure(*arguments: str) -> tuple[int, float]:
    """Run Python, and return its peak in bytes, and its CPU seconds."""
    command, peak = [sys.executable, *arguments], 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, resident(process.pid))
            time.sleep(_SAMPLE_SECONDS)
    _, status, usage = ended
    if status:
        sys.exit(f"{' '.join(command)} failed")
    # The kernel's own mark has a peak that fell between two samples.
    return max(peak, usage.ru_maxrss * 1024), usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400, help="of each model")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    bare = measure("-c", IMPORTS)[0]
    figures: list[dict[str, Any]] = []
    print(f"the imports take {bare / 1e6:.0f} MB")
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            # In another process, since a child's mark starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                wanted = args.megabytes * 10**6
                size = pool.submit(save, name, wanted, Path(folder)).result()
            for place, f16 in itertools.product(("inside", "external"), (0, 1)):
                with tempfile.TemporaryDirectory() as target:
                    words = ["build", f"{folder}/{place}.onnx", "--no-cache"]
                    words += ["-o", f"{target}/out.wgpack", *["--f16"] * f16]
                    peak, seconds = measure("-m", "wgpack_aot", *words)
                case, times = f"{name}, {place}{', --f16' * f16}", (peak - bare) / size
                figures.append({"case": case, "times": times, "cpu": seconds})
                verdict = " MISSED" * (times > TARGET)
                print(f"{case:36}{times:5.2f} times{seconds:6.1f} s CPU{verdict}")
    if args.json:
        args.json.write_text(json.dumps(figures, indent=2))
    return int(any(figure["times"] > TARGET for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
