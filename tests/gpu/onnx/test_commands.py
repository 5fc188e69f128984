"""`verify`, `bench`, `inspect` and `init --from`, on a model."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import wgpack
from backends import backend
from onnx_models import bake_model, model_of
from wgpack_aot._cli.main import main
from wgpack_aot._validate import validate

# The layer's result needs more than the 11 bits of f16, since 1000 is taken off again.
CHAIN = [f"t{i + 1} = Neg(t{i})" for i in range(20)]
LOSSY = model_of(
    "float[batch,n,16] x, int64[batch] k",
    [
        "big = 1000.0",
        "t0 = Tanh(x)",
        *CHAIN,
        "product = MatMul(t20, w)",
        "up = Add(product, big)",
        "layer = MatMul(up, one)",
        "down = Sub(layer, big)",
        "y = Sin(down)",
        "y_k = Neg(k)",
    ],
    w=(16, 16),
    one=np.eye(16, dtype="f4"),
)


@pytest.fixture
def command(capsys, monkeypatch):
    # As in `bake_model`, no compiler checks the variants that a test does not run.
    monkeypatch.setattr(validate, "package_stamp", lambda name: None)

    def run(*words):
        chosen = ["--backend", backend()] * (words[0] in ("verify", "bench"))
        status = main([*map(str, words), *chosen])
        return status, "".join(capsys.readouterr())

    return run


def test_verify_compares_the_last_position(command, tmp_path):
    model, bundle = tmp_path / "model.onnx", tmp_path / "model.wgpack"
    onnx.save(model_of("float[b,n,16] x", "y = MatMul(x, w)", w=(16, 4)), model)
    assert command("build", model, "-o", bundle, "--last-only", "y")[0] == 0
    assert re.search(r"y\b.*\b1, 4\]", command("inspect", bundle)[1])
    assert command("verify", model, bundle)[0] == 0


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    bundle = bake_model(LOSSY, tmp_path_factory.mktemp("commands"))
    return bundle.with_suffix(".onnx"), bundle


def test_verify_takes_sizes_or_a_file_of_inputs(command, files, tmp_path):
    status, text = command("verify", *files, "--size", "n=5")
    assert status == 0 and "x [1, 5, 16], k [1]" in text and "y_k is equal" in text
    np.savez(inputs := tmp_path / "x.npz", x=np.ones((3, 2, 16), "f4"))
    status, text = command("verify", *files, "--inputs", inputs)
    assert status == 0 and "x [3, 2, 16], k [3]" in text
    assert "y is empty in both" in command("verify", *files, "--size", "n=0")[1]


def test_verify_names_the_first_node_that_strays(command, tmp_path):
    bundle = bake_model(LOSSY, tmp_path, f16=True, constants={"k": [4]})
    status, text = command("verify", tmp_path / "model.onnx", bundle)
    assert status == 1 and "DIFFERS y " in text
    assert "the first node that strays is 'down' (Sub)" in text


def test_verify_tells_a_bundle_of_another_file(command, tmp_path):
    bundle = bake_model(model_of("int32[n] x", "y = Abs(x)"), tmp_path)
    onnx.save(model_of("int32[n] x", "y = Neg(x)"), tmp_path / "model.onnx")
    status, text = command("verify", tmp_path / "model.onnx", bundle)
    assert status == 1 and "y has 1 at [0], but should have -1" in text
    assert "the bundle came of another file" in text


def test_verify_refuses_bad_input(command, files, tmp_path):
    np.savez(tmp_path / "wide.npz", x=np.ones((1, 2, 16)))
    np.save(tmp_path / "one.npy", np.ones(2))
    np.savez(tmp_path / "empty.npz")
    np.savez_compressed(good := tmp_path / "good.npz", x=np.ones((1, 2, 16), "f4"))
    data = good.read_bytes()
    (tmp_path / "damaged.npz").write_bytes(data[:55] + b"\xff" * 9 + data[64:])
    for words, message in [
        ([*files, "--inputs", tmp_path / "empty.npz"], "it is empty"),
        ([*files, "--inputs", tmp_path / "damaged.npz"], "as np.savez writes"),
        ([*files, "--inputs", good, "--size", "n=3"], "good.npz it is 2"),
        ([*files, "--size", "m=1"], "no free size 'm'"),
        ([*files, "--inputs", tmp_path / "wide.npz"], "'x' must be float32"),
        ([*files, "--inputs", tmp_path / "one.npy"], "as np.savez writes"),
        ([files[0], files[0]], "is not a bundle"),
        ([files[1], files[1]], "not an ONNX model"),
    ]:
        status, text = command("verify", *words)
        assert status == 2 and message in text


def test_bench_times_each_kind_of_call(command, files):
    status, text = command("bench", files[1], "--runs", "2", "--size", "n=4")
    assert status == 0 and "n from 5 to 6" in text
    for title in ("the first call", "a new shape", "a seen shape", "on the GPU"):
        assert re.search(rf"^{title} +[\d,.]+ ms", text, re.M)
    assert "layer" in text.partition("the slowest:")[2]


def test_inspect_counts_weights_and_a_models_shaders(command, files):
    facts = json.loads(command("inspect", files[1], "--json")[1])
    assert facts["weights"]["size"] >= 2 * 16 * 16 * 4
    model = facts["models"]["model"]
    assert 0 < model["likely_shaders"] < model["shaders"] == facts["variants"]
    text = command("inspect", files[1])[1]
    assert "input x: float32 [batch, n, 16]" in text and "bytes in the bundle" in text


def test_init_makes_a_package_that_builds_and_passes_its_test(command, tmp_path):
    model = model_of(
        "float[a,8] x, float gain", "h = MatMul(x, w)\ny = Mul(h, gain)", w=(8, 8)
    )
    file, root = tmp_path / "a net.onnx", tmp_path / "net"
    onnx.save(model, file, save_as_external_data=True, location="w", size_threshold=0)
    flags = "--constant", "gain=2", "--shape", "x=rows,8", "--result", "y"
    assert command("init", root, "--from", file, *flags)[0] == 0
    assert '"wgpack[onnx]>=' in (root / "pyproject.toml").read_text()
    assert command("build", root, "-j", "1")[0] == 0
    [x] = wgpack.Session(root / "src/net/kernels.wgpack").get_inputs()
    assert x.shape == ["rows", 8]
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(root / "src")])
    tests = [sys.executable, "-m", "pytest", "-q", "tests"]
    subprocess.run(tests, cwd=root, env=os.environ | {"PYTHONPATH": path}, check=True)
    status, text = command("init", tmp_path / "no", "--from", file, "--result", "hh")
    assert status == 1 and "no tensor 'hh'" in text and not (tmp_path / "no").exists()


def test_a_model_with_state(command, tmp_path):
    lines = """
        y_present = Concat<axis = 1>(past, x)
        kept = Mul(y_present, mask)
        y = ReduceSum(kept)
    """
    model = model_of("float[b,s] x, float[b,t] mask, float[b,p] past", lines)
    onnx.save(model, file := tmp_path / "model.onnx")
    bundle = tmp_path / "model.wgpack"
    assert command("build", file, "-o", bundle, "--state", "past=y_present")[0] == 0
    status, text = command("verify", file, bundle, "--size", "p=5")
    assert (status, text.count("ok      the state, 1 tensor")) == (0, 2)
    assert "mask [1, 37]" in text and "mask [1, 6]" in text
    assert "one token" in command("bench", bundle, "--runs", "1")[1]
    assert "state past: float32 [b, p]" in command("inspect", bundle)[1]
    model.graph.node[0].input[:] = "x", "past"
    onnx.save(model, file)
    status, text = command("verify", file, bundle)
    assert status == 1 and "DIFFERS y_present" in text


def test_with_state_the_mask_has_no_padding(command, tmp_path):
    """onnxruntime-genai's files count the mask for GroupQueryAttention."""
    lines = [
        "one = 1",
        "second = [1]",
        "count = ReduceSum<keepdims = 0>(mask, second)",
        "before = Sub(count, one)",
        "last = Cast<to = 6>(before)",
        "shape = Shape(mask)",
        "length = Gather(shape, one)",
        "total = Cast<to = 6>(length)",
        "y, y_k, y_v = com.microsoft.GroupQueryAttention<num_heads = 1, "
        "kv_num_heads = 1>(x, x, x, past_k, past_v, last, total)",
    ]
    caches = "float[1,1,p,8] past_k, float[1,1,p,8] past_v"
    model = model_of(f"float[1,s,8] x, int64[1,t] mask, {caches}", lines)
    bundle = bake_model(model, tmp_path, state={"past_*": "y_*"})
    sizes = "--size", "s=1", "--size", "p=200"
    status, text = command("verify", tmp_path / "model.onnx", bundle, *sizes)
    assert status == 0, text
