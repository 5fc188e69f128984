"""Layers of Llama, a U-Net and MobileNet, tiny but spelled as PyTorch exports them."""

import re

import numpy as np
import onnx
import pytest

from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of
from platforms import f16_case


def rms_norm(name, x):
    return f"""
        {name}_squares = Pow({x}, two)
        {name}_mean = ReduceMean({name}_squares, last)
        {name}_raised = Add({name}_mean, small)
        {name}_root = Sqrt({name}_raised)
        {name}_inverse = Reciprocal({name}_root)
        {name}_unit = Mul({x}, {name}_inverse)
        {name} = Mul({name}_gain, {name}_unit)"""


def heads(name, count):
    return f"""
        {name}_shape = [0, 0, {count}, 8]
        {name}_rows = product({name}, normed)
        {name}_split = Reshape({name}_rows, {name}_shape)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}_split)"""


def rotated(name):
    return f"""
        {name}_low = Slice({name}, first, half, last)
        {name}_high = Slice({name}, half, end, last)
        {name}_back = Neg({name}_high)
        {name}_turned = Concat<axis = -1>({name}_back, {name}_low)
        {name}_along = Mul({name}, cos)
        {name}_across = Mul({name}_turned, sin)
        {name}_rotated = Add({name}_along, {name}_across)"""


def repeated(name, new):
    return f"""
        y_{name} = Concat<axis = -2>(past_{name}, {new})
        {name}_lone = Unsqueeze(y_{name}, third)
        {name}_wide = Expand({name}_lone, twice)
        {name}_all = Reshape({name}_wide, four_heads)"""


LLAMA = f"""
    two = 2.0
    small = 0.000001
    factor = 0.59
    last = [-1]
    first = [0]
    third = [2]
    half = [4]
    end = [9223372036854775807]
    twice = [1, 1, 2, 1, 1]
    four_heads = [0, 4, -1, 8]
    as_rows = [0, 0, 32]\
    {rms_norm("normed", "x")}{heads("q", 4)}{heads("k", 2)}{heads("v", 2)}\
    {rotated("q")}{rotated("k")}{repeated("k", "k_rotated")}{repeated("v", "v")}
    keys = Transpose<perm = [0, 1, 3, 2]>(k_all)
    small_q = Mul(q_rotated, factor)
    small_k = Mul(keys, factor)
    raw = MatMul(small_q, small_k)
    scores = Add(raw, mask)
    weights = Softmax<axis = -1>(scores)
    mixed = MatMul(weights, v_all)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(by_token, as_rows)
    attended = product(o, joined)
    middle = Add(x, attended){rms_norm("again", "middle")}
    gate = product(gate, again)
    opening = Sigmoid(gate)
    active = Mul(gate, opening)
    up = product(up, again)
    inner = Mul(active, up)
    fed = product(down, inner)
    y = Add(middle, fed)
"""
LLAMA_INPUTS = """
    float[b, s, 32] x, float[b, 1, s, 8] cos, float[b, 1, s, 8] sin,
    float[b, 1, s, total] mask, float[b, 2, p, 8] past_k, float[b, 2, p, 8] past_v
"""
WIDTHS = {"q": 32, "k": 16, "v": 16, "o": 32, "gate": 64, "up": 64, "down": 32}


def llama(is_quantized):
    lines, random = LLAMA, np.random.default_rng(1)
    weights = {"normed_gain": (32,), "again_gain": (32,)}
    for name, n in WIDTHS.items():
        k = 64 if name == "down" else 32
        call = rf"MatMul(\1, w_{name})"
        weights[f"w_{name}"] = random.normal(0, 0.2, (k, n)).astype("f4")
        if is_quantized:
            options = f"<K = {k}, N = {n}, bits = 4, block_size = 32>"
            call = rf"com.microsoft.MatMulNBits{options}(\1, w_{name}, s_{name})"
            weights[f"w_{name}"] = random.integers(0, 256, (n, k // 32, 16), "u1")
            weights[f"s_{name}"] = random.normal(0, 0.04, n * k // 32).astype("f4")
        lines = re.sub(rf"product\({name}, (\w+)\)", call, lines)
    model = model_of(LLAMA_INPUTS, lines, 18, **weights)
    for output in model.graph.output:  # ONNX cannot infer past Microsoft's operators.
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


@pytest.mark.parametrize(
    ("is_quantized", "f16"), [(False, False), (True, False), f16_case(False, True)]
)
def test_a_layer_of_llama_with_past_keys(gpu, tmp_path, is_quantized, f16):
    model = llama(is_quantized)
    kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
    for b, s, p in (2, 9, 0), (3, 1, 70), (1, 1, 5):
        feeds = feeds_of(model, b=b, s=s, p=p, total=p + s)
        assert_agrees(gpu, kernel, model, feeds, atol=2e-2 if f16 else 2e-5)
    shaders = shaders_of(gpu, kernel, feeds)
    assert sum(n for name, n in shaders.items() if "matmul" in name) == 4, shaders
    # x is an input, so its norms stay in f32, and cannot be part of products in f16.
    assert sum(shaders.values()) <= (11 if f16 else 9), shaders


NORM_ENDS = {
    "llama": "half = Cast<to = 10>(normed_unit)\n again = Mul(half_gain, half)",
    "gemma": "again = Cast<to = 10>(normed)",
}


@pytest.mark.parametrize("end", [f16_case(name) for name in NORM_ENDS])
def test_a_norm_between_casts_is_part_of_a_product(gpu, tmp_path, end):
    lines = f"""
        two = 2.0
        small = 0.000001
        last = [-1]
        wide = Cast<to = 1>(x){rms_norm("normed", "wide")}
        {NORM_ENDS[end]}
        y = MatMul(again, w)"""
    if end == "llama":
        lines = lines.replace("normed = Mul(normed_gain, normed_unit)", "")
    random = np.random.default_rng(0)
    w, gain = (random.normal(0, 0.2, s).astype("f2") for s in ((32, 8), 32))
    model = model_of(
        "float16[n, 32] x", lines, 18, w=w, half_gain=gain, normed_gain=(32,)
    )
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model, n=2)
    feeds["x"] *= 1000  # Their squares overflow in f16.
    assert_agrees(gpu, kernel, model, feeds, atol=2e-3)
    assert shaders_of(gpu, kernel, feeds) == {"normed_matmul": 1}


def test_a_factor_after_a_norm_is_part_of_its_gain(gpu, tmp_path):
    lines = f"""
        two = 2.0
        small = 0.000001
        factor = 0.125
        last = [-1]{rms_norm("normed", "x")}
        scaled = Mul(normed, factor)
        y = MatMul(scaled, w)"""
    model = model_of("float[n, 32] x", lines, 18, w=(32, 8), normed_gain=(32,))
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model, n=2)
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds) == {"normed_matmul": 1}


def test_an_epilogue_may_take_the_binding_of_an_absent_bias(gpu, tmp_path):
    lines = """
        normed = LayerNormalization(x, gain)
        product = MatMul(normed, w)
        shifted = Add(product, a)
        scaled = Mul(shifted, b)
        y = Add(scaled, c)"""
    inputs = ", ".join(f"float[n, 8] {name}" for name in "xabc")
    model = model_of(inputs, lines.strip(), gain=(8,), w=(8, 8))
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model, n=1)
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds) == {"fused_normed_matmul_add_mul_add": 1}


GROUP_NORMS = {
    "operator": "normed = GroupNormalization<num_groups = 2>(image, gain, shift)",
    "instances": "normed = InstanceNormalization(image, gain, shift)",
    "exported": """by_group = [0, 2, -1]
        ones = [1.0, 1.0]
        zeros = [0.0, 0.5]
        lined = [-1, 1, 1]
        grouped = Reshape(image, by_group)
        unit = InstanceNormalization(grouped, ones, zeros)
        shape = Shape(image)
        back = Reshape(unit, shape)
        gains = Reshape(gain, lined)
        shifts = Reshape(shift, lined)
        scaled = Mul(back, gains)
        normed = Add(scaled, shifts)""",
}


@pytest.mark.parametrize("spelling", GROUP_NORMS)
@pytest.mark.parametrize(
    ("channels", "f16"), [(40, False), (6, False), f16_case(8, True)]
)
def test_a_group_norm_stays_channels_last(gpu, tmp_path, spelling, channels, f16):
    lines = f"""
        image = Conv(x, w, level)
        {GROUP_NORMS[spelling]}
        opening = Sigmoid(normed)
        active = Mul(normed, opening)
        y = Conv(active, again)
    """
    weights = dict.fromkeys(("gain", "shift", "level"), (channels,))
    weights |= {"w": (channels, 4, 1, 1), "again": (4, channels, 1, 1)}
    model = model_of("float[n, 4, h, wide] x", lines, **weights)
    kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
    for n, h, wide in (1, 2, 3), (2, 37, 31):
        feeds = feeds_of(model, n=n, h=h, wide=wide)
        assert_agrees(gpu, kernel, model, feeds, atol=1e-2 if f16 else 2e-5)
    shaders = shaders_of(gpu, kernel, feeds)
    assert shaders["channel_tiles"] == shaders["channel_merge"] == 1
    assert shaders.get("transpose", 0) <= 2, "only the input and the output are turned"
    assert f16 or sum(shaders.values()) <= 7


def test_a_group_norm_of_huge_numbers_and_of_nothing(gpu, tmp_path):
    lines = [
        "image = Transpose<perm = [0, 2, 1]>(x)",
        "y = GroupNormalization<num_groups = 2>(image, gain, shift)",
    ]
    weights = {"gain": np.ones(8, "f4"), "shift": np.zeros(8, "f4")}
    model = model_of("float[n, s, 8] x", lines, **weights)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    x = feeds_of(model, n=1, s=3000)["x"] * np.float32(1e36)
    groups = x.astype("f8").swapaxes(1, 2).reshape(2, -1)
    wanted = (groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)
    got = kernel(gpu.tensor(x)).numpy()
    np.testing.assert_allclose(got, wanted.reshape(1, 8, -1), atol=1e-5)
    for n, s in (0, 5), (2, 0):
        assert kernel(gpu.tensor(np.zeros((n, s, 8), "f4"))).numpy().shape == (n, 8, s)


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_a_squeeze_and_excitation_keeps_its_epilogues(gpu, tmp_path, f16):
    lines = """
        image = Conv(x, w)
        active = Relu(image)
        pooled = GlobalAveragePool(active)
        levels = Conv(pooled, again)
        gate = HardSigmoid(levels)
        excited = Mul(active, gate)
        y = Conv(excited, again)
    """
    weights = {"w": (8, 4, 1, 1), "again": (8, 8, 1, 1)}
    model = model_of("float[n, 4, 5, 6] x", lines, **weights)
    kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
    feeds = feeds_of(model, n=2)
    assert_agrees(gpu, kernel, model, feeds, atol=1e-2 if f16 else 2e-5)
    shaders = shaders_of(gpu, kernel, feeds)
    assert ["conv" in name for name in shaders if "relu" in name] == [True], shaders
    assert any("sum_parts" in name for name in shaders), shaders
