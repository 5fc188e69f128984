"""Small ONNX models written as text, and ONNX Runtime's CPU provider to check them."""

import collections
import re
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import wgpack_aot
from wgpack_aot._validate import validate

onnxruntime.set_default_logger_severity(3)


def model_of(inputs, lines, opset=22, **weights):
    """A line whose result is named y... is an output.

    `NAME = [1, 2]` and `NAME = 0.5` are constants. A weight is an array, or the shape
    of seeded floats.
    """
    lines = lines.strip().splitlines() if isinstance(lines, str) else lines
    nodes, outputs = [], []
    for line in map(str.strip, lines):
        name, _, value = line.partition(" = ")
        if re.match(r"[-\d[]", value):
            kind = ("float" if "." in value else "int") + "s" * (value[0] == "[")
            weights[name] = np.array(eval(value), "f4" if "float" in kind else "i8")
        else:
            nodes.append(line)
            outputs += re.findall(r"\by\w*", name)
    head = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    text = f"{head} g ({inputs}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, array in weights.items():
        if isinstance(array, tuple):
            array = random.normal(0, 0.4, array).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(model)


def bake_model(model, folder, **options):
    """Return the path of the bundle.

    For speed, the tests of one process share a cache, and no compiler checks the
    variants that a test does not run.
    """
    onnx.save(model, folder / "model.onnx")
    options.setdefault("cache", folder.parent / "onnx-cache")
    with mock.patch.object(validate, "package_stamp", lambda name: None):
        wgpack_aot.build(folder / "model.onnx", folder / "model.wgpack", **options)
    return folder / "model.wgpack"


def feeds_of(model, seed=0, **sizes):
    """Return seeded inputs, with these sizes for the free dimensions."""
    random, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        type = value.type.tensor_type
        shape = [
            sizes[d.dim_param] if d.dim_param else d.dim_value for d in type.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
        data = (
            random.normal(size=shape)
            if dtype.kind == "f"
            else random.random(shape) < 0.7
        )
        feeds[value.name] = np.asarray(data, dtype)
    return feeds


def reference_of(model):
    """ORT's own rewriting is off, so that it runs each node as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def kernel_of(gpu, model, folder, **options):
    """Bake a model, and return a function from arrays to the list of its results."""
    kernel = gpu.load(bake_model(model, folder, **options)).model

    def run(*arrays):
        made = kernel(*(upload(gpu, np.asarray(x)) for x in arrays))
        return [t.numpy() for t in (made if isinstance(made, tuple) else [made])]

    run.kernel = kernel
    return run


def upload(gpu, x):
    return gpu.tensor(x, None if x.dtype in ("?", "i8") else x.dtype)


def assert_agrees(gpu, kernel, model, feeds, *, atol=2e-5, rtol=1e-5, oracle=None):
    results = kernel(*(upload(gpu, x) for x in feeds.values()))
    results = results if isinstance(results, tuple) else (results,)
    wanted = (oracle or reference_of(model)).run(None, feeds)
    for result, output, expected in zip(
        results, model.graph.output, wanted, strict=True
    ):
        note = f"{output.name} of {[x.shape for x in feeds.values()]}"
        assert result.shape == expected.shape, note
        np.testing.assert_allclose(result.numpy(), expected, rtol, atol, err_msg=note)


def shaders_of(gpu, kernel, feeds):
    """Count a call's dispatches by kernel, as in {"fused_matmul_gelu": 1}."""
    keys = kernel.explain(*map(gpu.tensor, feeds.values())).keys
    names = (re.sub(r"stock:|(_[0-9a-f]{10})?[.[].*", "", key) for key in keys)
    return dict(collections.Counter(names))
