"""RNN, GRU and LSTM against ONNX Runtime, in one kernel and in loops."""

import numpy as np
import pytest

import wgpack
from backends import backend
from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of
from wgpack._testing.trial import runtime_for
from wgpack_aot._onnx.operators import recurrent


def layers(units, direction="bidirectional"):
    sides, random = 1 + (direction == "bidirectional"), np.random.default_rng(0)
    given = f'hidden_size = {units}, direction = "{direction}"'
    lines = [
        f"y0, y1, y2 = LSTM<{given}, clip = 0.9>(x, w4, r4, b4, lengths, h, c, p)",
        f"y3, y4 = GRU<{given}, linear_before_reset = 1>(x, w3, r3, b3, lengths, h)",
        f"y5 = GRU<{given}>(x, w3, r3, b3)",
        f"y6 = RNN<{given}>(x, w1, r1)",
    ]
    weights = {"p": (sides, 3 * units)}
    for n in 1, 3, 4:
        r = random.normal(0, 0.5 / units**0.5, (sides, n * units, units))
        weights |= {f"w{n}": (sides, n * units, 3), f"r{n}": r.astype("f4")}
        weights[f"b{n}"] = sides, 2 * n * units
    state = f"float[{sides}, n, {units}]"
    inputs = f"float[t, n, 3] x, int32[n] lengths, {state} h, {state} c"
    return model_of(inputs, lines, **weights)


def with_lengths(model, *lengths):
    feeds = feeds_of(model, t=max(lengths), n=len(lengths))
    return feeds | {"lengths": np.array(lengths, "i4")}


@pytest.mark.parametrize(
    ("units", "direction", "device"),
    [
        (137, "reverse", "normal"),
        (300, "forward", "baseline"),
        # Their weights stay in registers.
        (101, "bidirectional", "baseline"),
        (70, "forward", "normal"),
    ],
)
def test_a_layer_is_one_dispatch(tmp_path, units, direction, device):
    gpu, model = runtime_for(device, backend()), layers(units, direction)
    kernel, feeds = (
        gpu.load(bake_model(model, tmp_path)).model,
        with_lengths(model, 6, 0, 2),
    )
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds)["recur_span"] == 4


def test_a_long_sequence_goes_on_from_dispatch_to_dispatch(gpu, tmp_path):
    model = layers(5)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    feeds = with_lengths(model, 4500, 2200)
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds)["recur_span"] == 12
    feeds = with_lengths(model, 0, 0)
    every, last = (y.numpy() for y in kernel(*map(gpu.tensor, feeds.values()))[:2])
    assert every.shape == (0, 2, 2, 5)
    assert last.shape == (2, 2, 5) and not last.any()
    feeds = with_lengths(model, 3, 1)
    for length in 4, -1:
        feeds["lengths"][1] = length
        with pytest.raises(wgpack.Error, match=f"a sequence's length is {length}"):
            kernel(*map(gpu.tensor, feeds.values()))[0].numpy()


def test_a_state_too_wide_for_a_workgroup_takes_a_loop(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(recurrent, "_MOST_UNITS", 4)
    model = layers(5)
    kernel = gpu.load(bake_model(model, tmp_path, cache=tmp_path / "own")).model
    assert_agrees(gpu, kernel, model, feeds := with_lengths(model, 3, 0, 1))
    assert "recur_span" not in shaders_of(gpu, kernel, feeds)


@pytest.mark.parametrize(
    ("type", "scales", "most_units"),
    [("i1", (2,), 512), ("u1", (2, 80), 512), ("i1", (2, 80), 4)],
)
def test_a_quantized_lstm(gpu, tmp_path, monkeypatch, type, scales, most_units):
    monkeypatch.setattr(recurrent, "_MOST_UNITS", most_units)
    random, zero = np.random.default_rng(0), 61 * (type == "u1")
    # Seven bits, since ONNX Runtime saturates on some CPUs with eight.
    weights = {
        name: (random.integers(-60, 60, (2, rows, 80)) + zero).astype(type)
        for name, rows in (("w", 7), ("r", 20))
    }
    model = model_of(
        "float[t, 1, 7] x, float[2, 1, 20] h",
        "y0, y1, y2 = com.microsoft.DynamicQuantizeLSTM"
        '<hidden_size = 20, direction = "bidirectional">'
        '(x, w, r, b, "", h, "", p, scale, zero, scale, zero)',
        b=(2, 160),
        p=(2, 60),
        scale=random.uniform(0.005, 0.01, scales).astype("f4"),
        zero=np.full(scales, zero, type),
        **weights,
    )
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 1
    kernel = gpu.load(bake_model(model, tmp_path, cache=tmp_path / "own")).model
    assert_agrees(gpu, kernel, model, feeds_of(model, t=5))
