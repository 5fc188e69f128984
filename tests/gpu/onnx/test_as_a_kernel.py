"""A model is a kernel like any other: its command, manifest, names and callers."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from onnx_models import assert_agrees, bake_model, feeds_of, model_of
from wgpack._gpu.adapter import request_device
from wgpack_aot._cli.main import main

LAYER = "product = MatMul(x, w)\n y = Relu(product)"


def layer():
    return model_of("float[rows, 8] x", LAYER, w=(8, 20))


def test_the_command_names_the_kernel_after_the_file_and_takes_options(gpu, tmp_path):
    file, bundle = tmp_path / "2 layers-v1.0.ONNX", tmp_path / "out" / "a.wgpack"
    onnx.save(model := layer(), file, "protobuf")
    assert (
        main(["build", str(file), "-o", str(bundle), "--size", "rows=3", "--f16"]) == 0
    )
    assert sorted(tmp_path.iterdir()) == [file, bundle.parent]
    kernel = gpu.load(bundle).model_2_layers_v1_0
    feeds = feeds_of(model, rows=3)
    assert_agrees(gpu, kernel, model, feeds, atol=3e-3)
    x = gpu.tensor(feeds["x"])
    assert kernel(x).dtype == np.float32
    assert "T=f16" in kernel.explain(x).keys[-1]
    with pytest.raises(wgpack.Error, match="dimension 0 of x must be 3"):
        kernel(x[:2])


def test_an_application_needs_neither_onnx_nor_the_builder(tmp_path):
    script = f"""if True:
        import sys
        sys.modules |= dict.fromkeys(["onnx", "google", "jinja2", "wgpack_aot"])
        import numpy as np, wgpack
        gpu = wgpack.Runtime()
        model = gpu.load({str(bake_model(layer(), tmp_path))!r}).model
        print(model(gpu.tensor(np.ones((2, 8), "f4"))).shape)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert done.stdout == "(2, 20)\n", done.stderr


def test_any_names_become_arguments_in_the_graphs_order(gpu, tmp_path):
    lines = "y = Where(b, a, c)\n y_same = Identity(a)\n y_mask = Not(b)"
    model = model_of("int64[n] a, bool[n] b, int64[?] c", lines)
    names = {"a": "input.1", "b": "class", "c": "input:1", "y": "0", "y_same": "n"}
    for node in model.graph.node:
        for field in node.input, node.output:
            field[:] = [names.get(name, name) for name in field]
    for value in *model.graph.input, *model.graph.output:
        value.name = names.get(value.name, value.name)
    kernel = gpu.load(bake_model(model, tmp_path, sizes={"input:1_0": 1})).model
    kept = gpu.empty(2, "i32")
    chosen, same, mask = kernel(
        input_1=gpu.tensor(np.array([7, -8])),
        input_class=gpu.tensor(np.array([False, True])),
        input_1_=gpu.tensor(np.array([9])),
        output_0=kept,
    )
    assert chosen is kept
    assert [t.numpy().tolist() for t in (chosen, same, mask)] == [
        [9, -8],
        [7, -8],
        [1, 0],
    ]
    assert (same.dtype, mask.dtype) == (np.int32, np.uint32)


def test_steps_traces_and_captures_call_a_model_in_a_project(gpu, tmp_path):
    files = {
        "manifests/layer.toml": 'onnx = "models/layer.onnx"\ndoc = "One layer."',
        # The model's own products are the stock ones all the same.
        "manifests/matmul.toml": """
            inputs.x = { type = "f32" }
            outputs.y = { type = "f32", shape = "(x.shape[0], 20)" }
            steps = [{ call = "layer", args = { x = "x", y = "y" } }]
        """,
        "manifests/total.toml": 'trace = "t.py:total"\ninputs.x.type = "f32"',
        "templates/t.py": "def total(ops, x):\n    return ops.sum(ops.layer(x))",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "templates" / "models").mkdir()
    onnx.save(model := layer(), tmp_path / "templates" / "models" / "layer.onnx")
    wgpack_aot.build(tmp_path, tmp_path / "out.wgpack")
    mine, feeds = gpu.load(tmp_path / "out.wgpack"), feeds_of(model, rows=3)
    assert_agrees(gpu, mine.matmul, model, feeds)
    x = gpu.zeros((3, 8), "f32")
    with gpu.capture() as step:
        total = mine.total(x)
    x.write(feeds["x"])
    step.replay()
    w = onnx.numpy_helper.to_array(model.graph.initializer[0])
    expected = np.maximum(feeds["x"] @ w, 0).sum(-1)
    np.testing.assert_allclose(total.numpy(), expected, 1e-5)
    assert mine.layer.explain(x).dispatches[0].lines == (
        "layer.onnx:product",
        "layer.onnx:y",
    )


def test_local_functions_and_an_old_opset(gpu, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 9, "local": 1]>
        g (float[n, 2, 3] x) => (float[n, 2, 3] y) {
            shifted = local.Twice(x)
            y = Softmax<axis = 1>(shifted)
        }
        <domain: "local", opset_import: ["": 9]>
        Twice (a) => (b) { b = Add(a, a) }
    """)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=2))


def test_a_file_as_optimizers_leave_it(gpu, tmp_path):
    """Its nodes are out of order, and one is newer than its opset."""
    lines = ["a = Relu(x)", "b = LayerNormalization(a, gain, gain)", "y = Softmax(b)"]
    model = model_of("float[n, 2, 4] x", lines, 17, gain=(4,))
    model.opset_import[0].version = 11
    model.graph.node.append(model.graph.node.pop(0))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=3))


def test_nodes_on_constants_that_onnxs_reference_gets_wrong(gpu, tmp_path):
    lines = """
        step = 0.5
        y_normed = BatchNormalization(image, v, v, v, variance)
        y_grown = ConvTranspose<group = 2>(image, w, v)
        y_pooled = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(image)
        y_weights = DequantizeLinear(codes, step)
    """
    weights = {"image": (1, 4, 3, 5), "v": (4,), "w": (4, 2, 3, 3)}
    weights |= {"variance": np.ones(4, "f4"), "codes": np.arange(4, dtype="i1")}
    model = model_of("", lines, 13, **weights)
    model.graph.output[0].ClearField("type")
    assert_agrees(gpu, gpu.load(bake_model(model, tmp_path)).model, model, {})


def test_a_weight_over_the_devices_binding_limit(tmp_path):
    model = model_of("int64[n] x", "y = Gather(table, x)", table=(1000, 300))
    limits = {"max-storage-buffer-binding-size": 1 << 20}
    small = wgpack.Runtime(request_device("wgpu", limits=limits))
    kernel = small.load(bake_model(model, tmp_path)).model
    with pytest.raises(wgpack.Error) as caught:
        kernel(small.tensor([1, 2]))
    expected = (
        "model: the constant 'table' at model.onnx:y needs 1200000 bytes, but the "
        "device's max-storage-buffer-binding-size is 1048576"
    )
    assert str(caught.value) == expected
    (profile := tmp_path / "small.json").write_text(
        json.dumps({"features": [], "limits": limits})
    )
    with pytest.raises(wgpack_aot.BuildError, match=expected):
        bake_model(model, tmp_path, require_profiles=profile)
