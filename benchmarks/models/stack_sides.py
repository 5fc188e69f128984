"""Each engine's spelling of stack.py's network, written out with no converter.

A side is a function from an image to an image, both f32 arrays in its own layout.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
from benchmarks.common.harness import BACKENDS
from benchmarks.models.cases import Array

# The filters [out, in, 3, 3] and the bias of each convolution.
Layers = Sequence[tuple[Array, Array]]
Side = Callable[[Array], Array]


def write_onnx(layers: Layers, shape: Sequence[int], path: Path) -> None:
    from benchmarks.common.ort_graphs import Graph

    graph, x = Graph("f4"), "x"
    for index, layer in enumerate(layers):
        x = graph.add("Relu", x) if index else x
        x = graph.add("Conv", x, *map(graph.floats, layer), pads=[1] * 4)
    graph.add("Identity", x, out=["y"])
    path.write_bytes(graph.model({"x": (shape, "f4")}, {"y": (shape, "f4")}))


def open_ours(bundle: Path, backend: str) -> Side:
    session = wgpack.Session(bundle, runtime=wgpack.Runtime(**BACKENDS[backend]))
    return lambda x: session.run(None, {"x": x})[0]


def open_ncnn(layers: Layers, folder: Path, precision: str, setting: str) -> Side:
    import ncnn

    lines = ["7767517", f"{len(layers) + 1} {len(layers) + 1}", "Input in 0 1 x0"]
    with (folder / "ncnn.bin").open("wb") as file:
        for i, (filters, bias) in enumerate(layers):
            # The keys are channels, window, padding, bias, weights and activation.
            keys = f"0={len(bias)} 1=3 4=1 5=1 6={filters.size}"
            keys += " 9=1" * (i + 1 < len(layers))
            lines.append(f"Convolution conv{i} 1 1 x{i} x{i + 1} {keys}")
            file.write(bytes(4) + filters.tobytes() + bias.tobytes())  # 0 says f32.
    (folder / "ncnn.param").write_text("\n".join([*lines, ""]))
    if not ncnn.get_gpu_count():
        raise RuntimeError("ncnn found no Vulkan device, and would run on the CPU")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    for use in ("packed", "storage", "arithmetic"):
        setattr(net.opt, f"use_fp16_{use}", precision == "f16")
    net.opt.use_winograd_convolution = "Winograd" in setting
    net.opt.use_winograd43_convolution = setting == "Winograd 4 x 4"
    files = (str(folder / f"ncnn.{ending}") for ending in ("param", "bin"))
    if net.load_param(next(files)) or net.load_model(next(files)):
        raise RuntimeError("ncnn did not load the network")

    def run(x: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input("x0", ncnn.Mat(x[0]))
            return np.asarray(extractor.extract(f"x{len(layers)}")[1])[None]

    return run


def _flatbuffer(layers: Layers, shape: Sequence[int]) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    tensors, buffers, operators = list[Any](), [schema.BufferT()], []

    def tensor(shape: Sequence[int], data: Array | None = None) -> int:
        if data is not None:
            buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), "u1")))
        place = 0 if data is None else len(buffers) - 1
        tensors.append(schema.TensorT(shape, buffer=place, name=f"t{len(tensors)}"))
        return len(tensors) - 1

    x = tensor(shape)
    for index, (filters, bias) in enumerate(layers):
        options = schema.Conv2DOptionsT(schema.Padding.SAME, strideW=1, strideH=1)
        if index + 1 < len(layers):
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        weights = filters.transpose(0, 2, 3, 1), bias
        inputs = [x, *(tensor(array.shape, array) for array in weights)]
        x = tensor([*shape[:3], len(bias)])
        kind = schema.BuiltinOptions.Conv2DOptions
        operators.append(schema.OperatorT(0, inputs, [x], kind, options))
    code = schema.BuiltinOperator.CONV_2D
    codes = [schema.OperatorCodeT(code, builtinCode=code)]
    graph = schema.SubGraphT(tensors, [0], [x], operators)
    model = schema.ModelT(3, codes, [graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def open_litert(
    layers: Layers, shape: Sequence[int], folder: Path, precision: str
) -> Side:
    """Its images are NHWC."""
    from ai_edge_litert import compiled_model as litert

    (path := folder / "stack.tflite").write_bytes(_flatbuffer(layers, shape))
    options = litert.Options(litert.HardwareAccelerator.GPU)
    options.gpu_options.enforce_f32 = precision == "f32"
    model = litert.CompiledModel.from_file(str(path), options=options)
    if not model.is_non_cpu_fully_accelerated():
        raise RuntimeError("LiteRT left some of the network on the CPU")
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)

    def run(x: Array) -> Array:
        inputs[0].write(x)
        model.run_by_index(0, inputs, outputs)
        return np.reshape(outputs[0].read(x.size, np.float32), x.shape)

    return run
