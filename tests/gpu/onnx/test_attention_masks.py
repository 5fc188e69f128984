"""Attention is one kernel, and its masks mean what they do in ONNX Runtime."""

import gc

import numpy as np
import pytest

from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of
from platforms import f16_case
from wgpack_aot._onnx.builder import Builder

LOWEST = float(np.finfo("f4").min)
HEADS = "float[b, 2, s, d] q, float[b, 2, l, d] k, float[b, 2, l, d] v"
MASKS = "bool[b, 1, 1, l] seen, bool[s, l] ahead, float[2, s, l] bias"
# Queries, keys and head sizes that between them reach each of the kernel's programs.
SIZES = [(9, 11, 8), (1, 70, 8), (20, 300, 8), (3, 5, 7), (3, 5, 260)]
FILLS = {"mild": -2, "low": -1e4, "lower": -1e6, "lowest": LOWEST, "none": -np.inf}
# Each is a run of steps on the scores, which `_` stands for.
STEPS = [
    *([f"Where(seen, _, {fill})"] for fill in FILLS if fill != "none"),
    ["Where(seen, _, mild)", "Mul(_, factor)"],
    ["Where(seen, _, lower)", "Add(bias, _)"],
    ["Add(_, bias)", "Where(seen, _, mild)"],
    ["Where(seen, _, lowest)", "Where(ahead, lowest, _)"],
    ["Where(seen, _, low)", "Where(ahead, none, _)"],
    ["Where(seen, _, none)", "Where(ahead, mild, _)", "Div(_, factor)", "Add(_, bias)"],
    ["Where(seen, _, mild)", "Add(_, bias)", "Where(ahead, low, _)"],
]


def spelled_out(runs, guarded=False):
    """Return a model with an attention for each run of steps."""
    lines = ["turned = Transpose<perm = [0, 1, 3, 2]>(k)", "factor = 0.3", "zero = 0.0"]
    lines += ["raw = MatMul(q, turned)", "scaled = Mul(raw, factor)"]
    for i, steps in enumerate(runs):
        last = "scaled"
        ending = ["Softmax(_)", "Where(is_nan, zero, _)"][: 1 + guarded]
        for j, step in enumerate(steps + ending):
            if "is_nan" in step:
                lines.append(f"nan{i} = IsNaN({last})")
            step = step.replace("is_nan", f"nan{i}").replace("_", last)
            lines.append(f"{(last := f's{i}x{j}')} = {step}")
        lines.append(f"y{i} = MatMul({last}, v)")
    fills = {name: np.array(fill, "f4") for name, fill in FILLS.items()}
    return model_of(f"{HEADS}, {MASKS}", lines, **fills)


def hostile(model, s, keys, d):
    """The second batch row hides every key. Hidden keys have NaN or huge scores."""
    feeds = feeds_of(model, b=2, s=s, l=keys, d=d)
    feeds["seen"][1] = feeds["seen"][0, ..., 1:3] = False
    feeds["seen"][0, ..., 0] = True
    feeds["ahead"][:, 0], feeds["ahead"][:, 1] = False, True
    feeds["k"][:, :, 1], feeds["k"][:, :, 2] = np.nan, 60_000
    feeds["q"][:, 0] *= 20
    # So that f16 holds them exactly, and a large fill leaves all of a bias.
    for name in ("q", "k", "v", "bias"):
        feeds[name] = (feeds[name] * 8).round() / 8
    return feeds


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_where_replaces_a_score_whatever_the_fill_and_the_order(gpu, tmp_path, f16):
    model = spelled_out(STEPS)
    kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
    for sizes in SIZES:
        feeds = hostile(model, *sizes)
        assert_agrees(gpu, kernel, model, feeds, atol=4e-3 if f16 else 1e-4)
        assert not {"matmul", "softmax"} & shaders_of(gpu, kernel, feeds).keys()


def test_a_guard_against_nan_gives_zeros_for_a_score_that_is_nan(gpu, tmp_path):
    model = spelled_out([["Where(seen, _, none)"], ["Add(_, bias)"]], guarded=True)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for sizes in SIZES:
        feeds = hostile(model, *sizes)
        assert_agrees(gpu, kernel, model, feeds, atol=1e-4)
        assert "softmax" not in shaders_of(gpu, kernel, feeds)


def test_layers_work_out_their_mask_once(gpu, tmp_path):
    lines = ["turned = Transpose<perm = [0, 1, 3, 2]>(k)", "low = -10000.0"]
    for i, source in enumerate(["q", "y0", "y1"]):
        lines += [f"s{i} = MatMul({source}, turned)", f"m{i} = Where(ahead, low, s{i})"]
        lines += [f"w{i} = Softmax(m{i})", f"y{i} = MatMul(w{i}, v)"]
    model = model_of(f"{HEADS}, bool[s, l] ahead", lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    feeds = feeds_of(model, b=1, s=9, l=9, d=8)
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds)["logical_not"] == 1


@pytest.mark.parametrize("is_narrowed", [f16_case(False), f16_case(True)])
def test_operands_are_as_wide_as_the_file_has_them(gpu, tmp_path, is_narrowed):
    """q is too large for f16 until it is scaled, and v is f16."""
    lines = ["small = 0.00001", "scaled = Mul(q, small)"]
    if is_narrowed:
        lines += ["a = Cast<to = 10>(scaled)", "b = Cast<to = 10>(k)"]
    lines += ["raw = MatMul(a, b)" if is_narrowed else "raw = MatMul(scaled, k)"]
    lines += ["wide = Softmax(raw)", "w = Cast<to = 10>(wide)", "y = MatMul(w, v)"]
    model = model_of("float[1, 5, 8] q, float[1, 8, 5] k, float16[1, 5, 8] v", lines)
    feeds = feeds_of(model)
    feeds["q"] *= 1e5
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds, atol=5e-3)


def test_the_operators_on_a_query_that_sees_no_key(gpu, tmp_path):
    heads = "q_num_heads = 2, kv_num_heads = 2"
    microsoft = "com.microsoft.MultiHeadAttention<num_heads = 2"
    lines = ["zero = 0.0", f"lowest = {LOWEST}", "lower = -1.0e30"]
    lines += [f"{fill}s = Where(seen, zero, {fill})" for fill in ("lowest", "lower")]
    for i, mask in enumerate(["seen", "lowests", "lowers"]):
        for j, more in enumerate(["is_causal = 0", "is_causal = 1", "softcap = 2.0"]):
            lines.append(f"y{i}{j} = Attention<{heads}, {more}>(x, x, x, {mask})")
    for i, fill in enumerate([-1e4, -1e30, LOWEST]):
        for causal in (0, 1):
            options = f"unidirectional = {causal}, mask_filter_value = {fill:.9e}"
            lines.append(f'y_{i}{causal} = {microsoft}, {options}>(x, x, x, "", mask)')
    model = model_of("float[2, s, 8] x, bool[s, s] seen, int32[2, s] mask", lines, 23)
    feeds = feeds_of(model, s=6)
    feeds["seen"][:, 0] = True
    feeds["seen"][2] = feeds["mask"][0] = feeds["mask"][1, :2] = 0
    kernel = gpu.load(bake_model(model, tmp_path)).model
    # Adding -1e4 rounds a score to a thousandth.
    assert_agrees(gpu, kernel, model, feeds, atol=2e-3)


def test_before_opset_24_a_mask_is_broadcast_along_the_keys(gpu, tmp_path):
    lines = ["y = Attention(q, k, v, lift)", "y_plain = Attention(q, k, v)"]
    model = model_of(f"{HEADS}, float[s, 1] lift", lines, 23)
    feeds = feeds_of(model, b=1, s=3, l=5, d=8)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    lifted, plain = kernel(*map(gpu.tensor, feeds.values()))
    np.testing.assert_allclose(lifted.numpy(), plain.numpy(), atol=1e-5)


def test_masks_on_either_side_of_a_reshape_to_five_axes(gpu, tmp_path):
    lines = """
        low = -3.0
        windows = [2, 3, 2, 4, 4]
        merged = [6, 2, 4, 4]
        raw = MatMul(x, x)
        kept = Where(seen, raw, low)
        apart = Reshape(kept, windows)
        shifted = Add(apart, shift)
        scores = Reshape(shifted, merged)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    """
    inputs = "float[6, 2, 4, 4] x, bool[6, 1, 1, 4] seen"
    model = model_of(inputs, lines, shift=(3, 1, 4, 4))
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model)
    assert_agrees(gpu, kernel, model, feeds)
    assert "softmax" not in shaders_of(gpu, kernel, feeds)


@pytest.mark.parametrize("type", [f16_case("float16")])
def test_an_f16_file_that_masks_with_its_lowest_number(gpu, tmp_path, type):
    lines = ["raw = MatMul(x, x)", "scores = Add(raw, mask)", "w = Softmax(scores)"]
    lines += ["y = MatMul(w, x)", "y_whole = Attention(x, x, x, mask)"]
    model = model_of(f"{type}[1, 2, 8, 8] x, {type}[8, 8] mask", lines, 23)
    feeds = feeds_of(model)
    feeds["mask"][0] = feeds["mask"][:, 1] = np.finfo(type).min
    kernel = gpu.load(bake_model(model, tmp_path)).model
    # Adding -65504 in f32 rounds a score to 1/256.
    assert_agrees(gpu, kernel, model, feeds, atol=1e-2)


def test_a_build_does_not_keep_its_model_in_memory(tmp_path):
    lines = """
        k = Transpose<perm=[0,1,3,2]>(q)
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        mixed = MatMul(shares, q)
        last = [4]
        lines = Unsqueeze(mixed, last)
        y = DFT(lines)"""
    bake_model(model_of("float[1,2,n,8] q, float[1,1,1,n] mask", lines), tmp_path)
    gc.collect()
    assert not any(type(x) is Builder for x in gc.get_objects())
