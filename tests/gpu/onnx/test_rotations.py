"""A rotation of q and k takes no dispatch of its own, however it is spelled."""

import re

import numpy as np
import onnx
import pytest

from backends import backend
from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of
from platforms import f16_case
from wgpack._testing.trial import runtime_for

# In each, @ is q or k, as [batch, heads, tokens, 16].
SPELLINGS = {
    "halves": """
        @_low = Slice(@, zero, eight, last)
        @_high = Slice(@, eight, end, last)
        @_back = Neg(@_high)
        @_turned = Concat<axis = -1>(@_back, @_low)
        @_along = Mul(@, cos16)
        @_across = Mul(@_turned, sin16)
        @_rotated = Add(@_along, @_across)""",
    "each half by itself, of a part": """
        @_low, @_high, @_rest = Split<axis = -1>(@, thirds)
        @_a = Mul(@_low, cos4)
        @_b = Mul(@_high, sin4)
        @_c = Mul(@_high, cos4)
        @_d = Mul(@_low, sin4)
        @_first = Sub(@_a, @_b)
        @_second = Add(@_c, @_d)
        @_rotated = Concat<axis = -1>(@_first, @_second, @_rest)""",
    "neighbours, of a part": """
        @_part, @_rest = Split<axis = -1>(@, halves)
        @_even = Slice(@_part, zero, end, last, two)
        @_odd = Slice(@_part, one, end, last, two)
        @_back = Neg(@_odd)
        @_left = Unsqueeze(@_back, last)
        @_right = Unsqueeze(@_even, last)
        @_pairs = Concat<axis = -1>(@_left, @_right)
        @_turned = Reshape(@_pairs, as_heads)
        @_along = Mul(@_part, cos8)
        @_across = Mul(@_turned, sin8)
        @_sum = Add(@_along, @_across)
        @_rotated = Concat<axis = -1>(@_sum, @_rest)""",
    "operator": """
        @_rotated = com.microsoft.RotaryEmbedding(@, places, cosines, sines)""",
    "operator of neighbours": """
        @_rotated = com.microsoft.RotaryEmbedding<interleaved = 1>(@, places, cosines, sines)""",  # noqa: E501
}
START = """
    zero = [0]
    one = [1]
    two = [2]
    eight = [8]
    last = [-1]
    end = [9223372036854775807]
    halves = [8, 8]
    thirds = [4, 4, 8]
    as_heads = [0, 0, 0, 8]
    by_head = [0, 0, -1, 16]
    lined = [0, 1, -1, 1]
    twice = [1, 1, 2, 1, 1]
    four_heads = [0, 4, -1, 16]
    x = Gather(table, places)
    normed = SimplifiedLayerNormalization(x, gain)
    floats = Cast<to = 1>(places)
    times = Reshape(floats, lined)"""
ANGLES = """
    angles@ = Mul(times, rates@)
    cos@ = Cos(angles@)
    sin@ = Sin(angles@)"""
HEADS = """
    @_product = PRODUCT
    @_rows = Add(@_product, @_bias)
    @_split = Reshape(@_rows, by_head)
    @_normed = SimplifiedLayerNormalization(@_split, @_gain)
    @ = Transpose<perm = [0, 2, 1, 3]>(@_normed)"""
CACHE = """
    y_@ = Concat<axis = 2>(past_@, @_rotated)
    @_lone = Unsqueeze(y_@, two)
    @_wide = Expand(@_lone, twice)
    @_all = Reshape(@_wide, four_heads)"""
END = """
    v_rotated = Identity(v)
    CACHES
    keys = Transpose<perm = [0, 1, 3, 2]>(k_all)
    scores = MatMul(q_rotated, keys)
    weights = Softmax<axis = -1>(scores)
    mixed = MatMul(weights, v_all)
    y = Transpose<perm = [0, 2, 1, 3]>(mixed)"""
INPUTS = "int64[b, s] places, float[b, 2, p, 16] past_k, float[b, 2, p, 16] past_v"


def layer(spelling, quantized=False, biases="", norms="", more=""):
    random, lines = np.random.default_rng(2), START
    weights = {
        "table": (200, 32),
        "gain": (32,),
        "cosines": (200, 8),
        "sines": (200, 8),
    }
    for size in ("4", "8", "16"):
        lines += ANGLES.replace("@", size)
        weights[f"rates{size}"] = random.uniform(0, 0.1, int(size)).astype("f4")
    for name, n in {"q": 64, "k": 32, "v": 32}.items():
        product = "MatMul(normed, @_w)"
        weights |= {f"{name}_w": (32, n), f"{name}_bias": (n,), f"{name}_gain": (16,)}
        if quantized:
            options = f"<K = 32, N = {n}, bits = 4, block_size = 32>"
            product = f"com.microsoft.MatMulNBits{options}(normed, @_w, @_s, @_z)"
            weights[f"{name}_w"] = random.integers(0, 256, (n, 1, 16), "u1")
            weights[f"{name}_s"] = random.normal(0, 0.04, n).astype("f4")
            weights[f"{name}_z"] = random.integers(0, 16, n, "u1")
            product = product if quantized == "zero points" else product[:-6] + ")"
        own = HEADS.replace("PRODUCT", product)
        for kind, has in ("bias", biases), ("gain", norms):
            unless = rf"\w+\((@\w+), @_{kind}\)"
            own = own if name in has else re.sub(unless, r"Identity(\1)", own)
        lines += (own + SPELLINGS[spelling] * (name != "v")).replace("@", name)
    caches = "".join(CACHE.replace("@", name) for name in "kv")
    model = model_of(
        INPUTS, lines + END.replace("CACHES", caches) + more, 18, **weights
    )
    for output in model.graph.output:  # ONNX cannot infer past Microsoft's operators.
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def checked(gpu, folder, model, f16=False):
    """Check a prompt and two steps, and return the last one's other dispatches."""
    kernel = gpu.load(bake_model(model, folder, f16=f16)).model
    for b, s, p in (2, 19, 0), (3, 1, 9), (1, 1, 5):
        feeds = feeds_of(model, b=b, s=s, p=p)
        feeds["places"] = np.random.default_rng(s).integers(0, 200, (b, s))
        assert_agrees(gpu, kernel, model, feeds, atol=2e-2 if f16 else 2e-5)
    shaders = shaders_of(gpu, kernel, feeds)
    return {name: n for name, n in shaders.items() if "atten" not in name}


def assert_rotates_in(host, shaders):
    """Besides it, only the tables of angles take arithmetic."""
    (own,) = (name for name in shaders if host in name)
    assert "_mul" in own, shaders
    assert sum(n for name, n in shaders.items() if "_mul" in name) == 2, shaders


@pytest.mark.parametrize(
    ("spelling", "options", "f16"),
    [
        ("halves", {"biases": "qv"}, False),
        ("each half by itself, of a part", {}, False),
        ("neighbours, of a part", {"quantized": True}, False),
        ("operator", {"quantized": "zero points", "biases": "qkv"}, False),
        ("operator of neighbours", {}, False),
        f16_case("halves", {"quantized": True}, True),
    ],
)
def test_a_rotation_is_the_epilogue_of_the_product(
    gpu, tmp_path, spelling, options, f16
):
    shaders = checked(gpu, tmp_path, layer(spelling, **options), f16)
    assert_rotates_in("normed_matmul", shaders)


@pytest.mark.parametrize("quantized", [False, True])
def test_a_prompt_is_rotated_within_default_limits(tmp_path, quantized):
    gpu = runtime_for("baseline", backend())
    checked(gpu, tmp_path, layer("halves", quantized))


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_angles_as_a_product_of_matrices_take_one_dispatch(gpu, tmp_path, f16):
    lines = """
        middle = [1]
        floats = Cast<to = 1>(places)
        times = Unsqueeze(floats, middle)
        turned = MatMul(rates, times)
        angles = Transpose<perm = [0, 2, 1]>(turned)
        y = Cos(angles)"""
    rates = np.geomspace(1, 1e-3, 8, dtype="f4").reshape(1, 8, 1)
    model = model_of("int64[b, s] places", lines, 18, rates=rates)
    kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
    feeds = {"places": np.arange(2000, 2010).reshape(2, 5)}
    assert_agrees(gpu, kernel, model, feeds, atol=2e-5)
    assert sum(shaders_of(gpu, kernel, feeds).values()) == 1


@pytest.mark.parametrize(
    ("spelling", "f16"),
    [
        ("halves", False),
        ("each half by itself, of a part", False),
        f16_case("operator", True),
    ],
)
def test_norms_of_q_and_k_and_their_rotation_are_one(gpu, tmp_path, spelling, f16):
    shaders = checked(gpu, tmp_path, layer(spelling, norms="qk"), f16)
    assert_rotates_in("rms_norm", shaders)
    assert sum(n for name, n in shaders.items() if "matmul" in name) == 1, shaders


def test_other_readers_see_the_true_order(gpu, tmp_path):
    more = """
        y_rows = Identity(q_rows)
        y_corner = Slice(k_rows, one, eight, last)
        y_rotated = Identity(q_rotated)"""
    checked(gpu, tmp_path, layer("halves", more=more))


def test_the_halves_of_one_product_are_a_gate(gpu, tmp_path):
    lines = """
        both = Gemm<transB = 1>(x, w, bias)
        gate, up = Split<axis = -1, num_outputs = 2>(both)
        active = Sigmoid(gate)
        y = Mul(active, up)"""
    model = model_of("float[n, 8] x", lines, w=(24, 8), bias=(24,))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for n in (1, 70):
        assert_agrees(gpu, kernel, model, feeds := feeds_of(model, n=n))
        assert sum(shaders_of(gpu, kernel, feeds).values()) == 1


def halves_of(name, cos, sin):
    """Return lines that rotate the halves of a product, and multiply the results."""
    return f"""
        @ = MatMul(@_x, w)
        @_low, @_high = Split<axis = -1, num_outputs = 2>(@)
        @_a = Mul(@_low, {cos})
        @_b = Mul(@_high, {sin})
        @_first = Sub(@_a, @_b)
        @_second = Add(@_a, @_high)
        @_turned = Transpose(@_second)
        y_@ = MatMul(@_first, @_turned)""".replace("@", name)


def test_two_packs_of_tables_do_not_wait_for_each_other(gpu, tmp_path):
    lines = """
        cos = Cos(t)
        sin = Sin(t)
        less_cos = Neg(cos)
        less_sin = Neg(sin)"""
    lines += halves_of("q", "cos", "less_sin") + halves_of("k", "sin", "less_cos")
    inputs = "float[n, 8] q_x, float[n, 8] k_x, float[n, 1] t"
    model = model_of(inputs, lines, w=(8, 8))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=5))


def test_swapped_halves_whose_last_axis_has_one_element(gpu, tmp_path):
    lines = """
        shape = [-1, 2, 4, 1]
        one = [1]
        last = [-1]
        before = [-3]
        rows = MatMul(x, w)
        halves = Reshape(rows, shape)
        swapped = Slice(halves, last, before, one, last)
        y = Sub(halves, swapped)"""
    model = model_of("float[n, 8] x", lines, w=(8, 8))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=5))


def test_only_one_half_of_a_rotation_is_read(gpu, tmp_path):
    lines = """
        zero = [0]
        eight = [8]
        end = [16]
        last = [-1]
        q = SimplifiedLayerNormalization(x, gain)"""
    lines += SPELLINGS["halves"].replace("@", "q")
    lines += "\ny = Slice(q_rotated, zero, eight, last)"
    weights = dict.fromkeys(("gain", "cos16", "sin16"), (16,))
    model = model_of("float[b, s, 2, 16] x", lines, 18, **weights)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, b=2, s=3))
