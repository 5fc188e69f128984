"""Weights that are stored once, in fewer bits, or in parts."""

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from backends import backend
from onnx_models import (
    assert_agrees,
    bake_model,
    feeds_of,
    model_of,
    reference_of,
    shaders_of,
)
from platforms import f16_case
from wgpack._gpu.adapter import request_device
from wgpack._testing.trial import runtime_for
from wgpack_aot._graph.passes import splitting

RANDOM = np.random.default_rng
TABLE = RANDOM(0).normal(0, 0.1, (1500, 256)).astype("f4")
IDS = {"ids": np.array([5, 1499, -1, 751, 752, -1500, 700])}


def tied(is_copied=False):
    """Some exporters transpose the table, and others store its transpose too."""
    lines = ["rows = Gather(table, ids)", "turned = Transpose(table)"][: 2 - is_copied]
    copy = {"turned": TABLE.T.copy()} if is_copied else {}
    lines += ["p = MatMul(rows, turned)", "y = Add(p, bias)"]
    return model_of("int64[n] ids", lines, table=TABLE, bias=(1500,), **copy)


def weight_bytes(path):
    """The shaders, which are compressed, take far less than any table here."""
    return path.stat().st_size - 100_000


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_tied_table_is_stored_once(gpu, tmp_path, is_copied):
    path = bake_model(model := tied(is_copied), tmp_path)
    assert weight_bytes(path) < TABLE.nbytes
    assert_agrees(gpu, kernel := gpu.load(path).model, model, IDS)
    assert sum(shaders_of(gpu, kernel, IDS).values()) == 2


def test_any_reader_shares_a_transposed_matrix(gpu, tmp_path):
    lines = ["y0 = Gather(table, ids)", "t = Transpose(table)", "y1 = Mul(t, x)"]
    model = model_of("int64[n] ids, float[1500] x", lines, table=TABLE)
    path = bake_model(model, tmp_path)
    assert weight_bytes(path) < TABLE.nbytes
    assert_agrees(gpu, gpu.load(path).model, model, feeds_of(model, n=1) | IDS)


def exact_in(form, *shape, axis):
    """Return weights that a form holds with no loss, so that only arithmetic differs.

    In blocks that takes whole steps, and the lowest code in each block of an output.
    """
    if form == "f16":
        return RANDOM(shape).normal(0, 0.1, shape).astype("f2").astype("f4")
    least = -128 if form == "int8" else -8
    rows = RANDOM(shape).integers(
        least + 1, -least, (shape[axis], np.prod(shape) // shape[axis])
    )
    rows[:, ::32] = least
    steps = 2.0 ** RANDOM(0).integers(-6, -2, (len(rows), 1)) / least
    rest = [n for i, n in enumerate(shape) if i != axis]
    return np.moveaxis((rows * steps).reshape(-1, *rest), 0, axis).astype("f4")


@pytest.mark.parametrize(("form", "each"), [("f16", 2), ("int8", 1.2), ("int4", 0.7)])
def test_smaller_weights_need_no_feature(tmp_path, form, each):
    weights = {
        "table": exact_in(form, 3000, 256, axis=0),
        "ragged": exact_in(form, 1500, 41, axis=0),
        "dense": exact_in(form, 256, 200, axis=1),
        "odd": exact_in(form, 41, 131, axis=1),
        "batch": exact_in(form, 2, 41, 70, axis=2),
        "taps": exact_in(form, 3, 3, 20, 30, axis=3).transpose(3, 2, 0, 1).copy(),
    }
    lines = """
        rows = Gather(table, ids)
        turned = Transpose(table)
        y0 = MatMul(rows, turned)
        p = Gemm(rows, dense, bias)
        y1 = Tanh(p)
        few = Gather(ragged, ids)
        y2 = MatMul(few, odd)
        y3 = MatMul(few, batch)
        y4 = Conv(x, taps)
    """
    model = model_of(
        "int64[n] ids, float[1, 20, 4, 5] x", lines, bias=(200,), **weights
    )
    path = bake_model(model, tmp_path, weights=form)
    assert weight_bytes(path) < each * sum(w.size for w in weights.values())
    gpu = runtime_for("baseline", backend())
    kernel = gpu.load(path).model
    for count in 1, 7, 70:
        feeds = feeds_of(model, n=1) | {"ids": np.resize(IDS["ids"], count)}
        assert_agrees(gpu, kernel, model, feeds)
    shaders = shaders_of(gpu, kernel, feeds)
    assert shaders.get("widen", 0) <= 1, "only the convolution's weights are restored"


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_rounded_weights_are_near(gpu, tmp_path, f16):
    path = bake_model(model := tied(), tmp_path, weights="int8", f16=f16)
    assert weight_bytes(path) < 1.2 * TABLE.size
    got = gpu.load(path).model(gpu.tensor(IDS["ids"]))
    np.testing.assert_allclose(
        got.numpy(), reference_of(model).run(None, IDS)[0], 0, 0.01
    )


def test_a_table_that_is_read_before_a_size_and_after_it(gpu, tmp_path):
    lines = """
        rows = Gather(table, ids)
        top = ReduceMax<keepdims = 0>(rows, across)
        is_kept = Greater(top, least)
        kept = Compress<axis = 0>(rows, is_kept)
        turned = Transpose(table)
        y = MatMul(kept, turned)
    """
    table = exact_in("int8", 1500, 256, axis=0)
    options = {"across": np.array([1]), "least": np.array(0.05, "f4")}
    model = model_of("int64[n] ids", lines, table=table, **options)
    path = bake_model(model, tmp_path, weights="int8")
    assert weight_bytes(path) < 1.2 * table.size
    assert_agrees(gpu, gpu.load(path).model, model, IDS)


def test_what_is_no_weight_keeps_its_digits(gpu, tmp_path):
    angles = np.arange(1500, dtype="f4")[:, None] / np.arange(1, 9, dtype="f4")
    lines = ["y0 = Gather(angles, ids)", "y1 = Gather(sines, ids)", "y2 = Add(x, mask)"]
    weights = {"angles": angles, "sines": np.sin(angles), "mask": (80, 80)}
    model = model_of("int64[n] ids, float[80] x", lines, **weights)
    kernel = gpu.load(bake_model(model, tmp_path, weights="int4")).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=1) | IDS, atol=0)


def test_an_unknown_form_is_refused(tmp_path):
    with pytest.raises(wgpack_aot.BuildError, match=r"int3.*int8"):
        bake_model(tied(), tmp_path, weights="int3")


def test_weights_past_a_binding_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "MOST_BYTES", most := 600_000)
    limits = {"max-storage-buffer-binding-size": most}
    gpu = wgpack.Runtime(request_device(backend(), limits=limits))
    lines = """
        rows = Gather(table, ids)
        turned = Transpose(table)
        y0 = Gemm(rows, turned, bias)
        y1 = MatMul(rows, other)
        y2 = com.microsoft.MatMulNBits<K = 256, N = 5001, block_size = 32>(rows, q, s)
        y3 = Gather(bytes, ids)
    """
    weights = {"table": TABLE, "bias": (1500,), "other": (256, 601), "s": (5001 * 8,)}
    for name, shape in ("q", (5001, 8, 16)), ("bytes", (1500, 500)):
        weights[name] = RANDOM(0).integers(0, 256, shape, "u1")
    model = model_of("int64[n] ids", lines, **weights)
    model.graph.output[2].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    path = bake_model(model, tmp_path, cache=tmp_path / "own")
    assert weight_bytes(path) < TABLE.nbytes + 4 * 256 * 601 + 5001 * 160 + 750_000
    assert_agrees(gpu, gpu.load(path).model, model, IDS)
