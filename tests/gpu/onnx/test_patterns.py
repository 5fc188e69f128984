"""What exporters spell out becomes single kernels, and lookalikes do not."""

import numpy as np
import pytest

import wgpack
from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of

TOKENS = "float[b, s, 16] x"
SIZES = {"b": 2, "s": 9}


@pytest.fixture
def run(gpu, tmp_path):
    """Check a model against ORT, and return its dispatches by kernel."""

    def check(model, *, atol=2e-5, f16=False, feeds=None, **sizes):
        kernel = gpu.load(bake_model(model, tmp_path, f16=f16)).model
        feeds = feeds or feeds_of(model, **(sizes or SIZES))
        assert_agrees(gpu, kernel, model, feeds, atol=atol)
        return shaders_of(gpu, kernel, feeds)

    return check


LAYER_NORM = """
    two = 2.0
    small = 0.00001
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [{axis}]>(squares)
    raised = Add(variance, small)
    root = Sqrt(raised)
    unit = Div(centred, root)
    scaled = Mul(gain, unit)
    y = Add(scaled, shift)
"""


def test_layer_norm(run):
    model = model_of(TOKENS, LAYER_NORM.format(axis=2), 11, gain=(16,), shift=(16,))
    assert run(model) == {"layer_norm": 1}


def test_a_variance_along_another_axis_is_no_layer_norm(run):
    model = model_of(TOKENS, LAYER_NORM.format(axis=1), 13, gain=(16,), shift=(16,))
    assert "layer_norm" not in run(model)


def test_a_layer_norm_in_f16_takes_numbers_whose_squares_overflow(run):
    lines = "x = MatMul(a, eye)" + LAYER_NORM.format(axis=2)
    weights = {"eye": np.eye(16, dtype="f4"), "gain": (16,), "shift": (16,)}
    model = model_of(TOKENS.replace(" x", " a"), lines, 13, **weights)
    feeds = {"a": 1000 * feeds_of(model, **SIZES)["a"]}
    shaders = run(model, f16=True, atol=4e-3, feeds=feeds)
    assert shaders == {
        "narrow": 1,
        "fused_matmul_check_f16": 1,
        "fused_layer_norm_cast": 1,
    }


def test_an_epsilon_still_guards_a_division_in_f16(run):
    lines = ["least = 1.0e-12", "size = Abs(x)", "safe = Max(size, least)"]
    model = model_of("float[2] x", [*lines, "y = Div(x, safe)"])
    run(model, f16=True, feeds={"x": np.array([0, 2], "f4")})


def test_angles_of_positions_stay_in_f32(run):
    lines = """
        first = [0]
        line = Unsqueeze(positions, first)
        floats = Cast<to = 1>(line)
        products = MatMul(frequencies, floats)
        turned = Transpose(products)
        angles = Concat<axis = 1>(turned, turned)
        y = Cos(angles)
    """
    model = model_of("int64[n] positions", lines, frequencies=(4, 1))
    run(model, f16=True, atol=1e-3, feeds={"positions": np.array([1, 777, 3001])})


def test_rms_norm(run):
    lines = """
        small = 0.000001
        squares = Mul(x, x)
        variance = ReduceMean<axes = [-1]>(squares)
        raised = Add(variance, small)
        root = Sqrt(raised)
        inverse = Reciprocal(root)
        unit = Mul(x, inverse)
        y = Mul(unit, gain)
    """
    assert run(model_of(TOKENS, lines, 17, gain=(16,))) == {"rms_norm": 1}


def test_gelu_in_any_order_goes_into_the_product_with_its_bias(run):
    lines = """
        one = 1.0
        half = 0.5
        three = 3.0
        root = 1.4142135
        slope = 0.7978846
        bend = 0.044715
        product = MatMul(x, w)
        p = Add(bias, product)
        over = Div(p, root)
        erf = Erf(over)
        curve = Add(erf, one)
        halved = Mul(half, p)
        y_exact = Mul(curve, halved)
        cube = Pow(x, three)
        cubic = Mul(cube, bend)
        sum = Add(x, cubic)
        steep = Mul(slope, sum)
        tanh = Tanh(steep)
        other = Add(one, tanh)
        twice = Mul(x, other)
        y_tanh = Mul(twice, half)
    """
    model = model_of(TOKENS, lines, 17, w=(16, 12), bias=(12,))
    assert run(model) == {"fused_matmul_gelu": 1, "gelu_tanh": 1}


@pytest.mark.parametrize(("root", "half"), [(1.5, 0.5), (1.4142135, 0.25)])
def test_other_constants_are_no_gelu(run, root, half):
    lines = f"""
        one = 1.0
        half = {half}
        root = {root}
        over = Div(x, root)
        erf = Erf(over)
        curve = Add(erf, one)
        twice = Mul(x, curve)
        y = Mul(twice, half)
    """
    assert run(model_of(TOKENS, lines)) == {"fused_div_erf_add_mul_mul": 1}


CONVOLVED = """
    first = Conv<pads = [1, 1, 1, 1]>(x, w)
    normed = BatchNormalization(first, gain, shift, mean, variance)
    active = Relu(normed)
    second = Conv<pads = [1, 1, 1, 1]>(active, w, shift)
    again = BatchNormalization<epsilon = 0.01>(second, gain, shift, mean, variance)
    sum = Add(again, active)
    y = Relu(sum)
"""


def convolved(more=""):
    vectors = dict.fromkeys(("gain", "shift", "mean"), (4,))
    variance = np.array([0.5, 1, 2, 3], "f4")
    weights = {"w": (4, 4, 3, 3), "variance": variance, **vectors}
    return model_of("float[n, 4, h, wide] x", CONVOLVED + more, **weights)


def test_batch_norm_folds_and_images_stay_channels_last(run):
    assert run(convolved(), n=2, h=5, wide=7) == {
        "transpose": 1,
        "fused_conv_last_relu": 1,
        "conv_last": 1,
        "fused_add_relu_transpose": 1,
    }


def test_a_convolution_with_two_readers_runs_once(run):
    shaders = run(convolved("y_too = Neg(first)"), n=2, h=5, wide=7)
    assert sum(n for name, n in shaders.items() if "conv" in name) == 2


def test_a_convolution_before_a_prelu_runs_once(run):
    lines = ["made = Conv(x, w)", "y = PRelu(made, slope)"]
    weights = {"w": (8, 4, 3, 3), "slope": (8, 1, 1)}
    shaders = run(model_of("float[2, 4, 9, 12] x", lines, **weights))
    assert sum(n for name, n in shaders.items() if "conv" in name) == 1


HEADS = """
    by_head = [0, 0, 2, 8]
    {name}_product = MatMul(x, w{name})
    {name}_rows = Add({name}_product, b{name})
    {name}_split = Reshape({name}_rows, by_head)
    {name} = Transpose<perm = {perm}>({name}_split)
"""
THREE_PRODUCTS = "\n".join(
    HEADS.format(name=name, perm=perm).strip()
    for name, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
)
ONE_PRODUCT = """
    by_part = [0, 0, 3, 2, 8]
    first = 0
    second = 1
    third = 2
    product = MatMul(x, whole)
    split = Reshape(product, by_part)
    parts = Transpose<perm = [2, 0, 3, 1, 4]>(split)
    q = Gather(parts, first)
    keys = Gather(parts, second)
    k = Transpose<perm = [0, 1, 3, 2]>(keys)
    v = Gather(parts, third)
"""
SCORES = {
    "added": """
        one = 1.0
        root = 2.828427
        lowest = -3.4028234e38
        floats = Cast<to = 1>(lined)
        hidden = Sub(one, floats)
        added = Mul(hidden, lowest)
        raw = MatMul(q, k)
        scaled = Div(raw, root)
        scores = Add(scaled, added)
        weights = Softmax<axis = -1>(scores)
    """,
    "chosen": """
        factor = 0.35
        lowest = -3.4028234e38
        keep = Cast<to = 9>(lined)
        small = Mul(q, factor)
        raw = MatMul(small, k)
        scores = Where(keep, raw, lowest)
        weights = Softmax<axis = 3>(scores)
    """,
    "guarded": """
        zero = 0.0
        factor = 0.6
        keep = Cast<to = 9>(lined)
        added = Where(keep, zero, infinity)
        small_q = Mul(q, factor)
        small_k = Mul(k, factor)
        raw = MatMul(small_q, small_k)
        scores = Add(raw, added)
        loose = Softmax<axis = -1>(scores)
        is_nan = IsNaN(loose)
        weights = Where(is_nan, zero, loose)
    """,
}


def attention(heads, scores, opset=17):
    lines = f"""
        {heads.strip()}
        as_line = [0, 1, 1, -1]
        lined = Reshape(mask, as_line)
        {scores.strip()}
        mixed = MatMul(weights, v)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        as_rows = [0, 0, 16]
        y = Reshape(by_token, as_rows)
    """
    weights = {f"w{name}": (16, 16) for name in "qkv"} | {"whole": (16, 48)}
    weights |= {f"b{name}": (16,) for name in "qkv"}
    weights["infinity"] = np.array(-np.inf, "f4")
    return model_of(f"{TOKENS}, int64[b, s] mask", lines, opset, **weights)


@pytest.mark.parametrize(
    ("heads", "scores", "opset"),
    [
        (THREE_PRODUCTS, "added", 17),
        (THREE_PRODUCTS, "chosen", 11),
        (ONE_PRODUCT, "guarded", 17),
    ],
    ids=["added", "chosen", "guarded"],
)
def test_attention_reads_one_product_in_place(run, heads, scores, opset):
    model = attention(heads, SCORES[scores], opset)
    feeds = feeds_of(model, b=3, s=9)
    feeds["mask"][2] = 0  # A row of nothing but padding.
    shaders = run(model, feeds=feeds)
    assert (shaders.pop("matmul"), shaders.pop("attend_tiles")) == (1, 1)
    assert sum(shaders.values()) <= 1, "all else is the mask"


def test_attention_with_the_batch_and_the_heads_merged(run):
    lines = """
        merged = [-1, 0, 0]
        count = [2]
        any = [-1]
        factor = 0.35
        heads = Shape(x)
        matrix = Shape<start = 2>(x)
        flat = Concat<axis = 0>(any, matrix)
        q = Reshape(x, flat)
        k = Transpose<perm = [0, 2, 1]>(q)
        raw = MatMul(q, k)
        scaled = Mul(raw, factor)
        square = Shape<start = 1>(scaled)
        apart = Concat<axis = 0>(any, count, square)
        split = Reshape(scaled, apart)
        biased = Add(split, bias)
        together = Shape(scaled)
        scores = Reshape(biased, together)
        weights = Softmax(scores)
        y = MatMul(weights, q)
    """
    model = model_of("float[b, 2, s, 8] x, float[b, 1, 1, s] bias", lines)
    shaders = run(model)
    assert shaders["attend_tiles"] == 1
    assert not {"matmul", "softmax"} & shaders.keys()


@pytest.mark.parametrize(
    "scores",
    [
        "raw = MatMul(q, k)\n weights = Softmax<axis = 2>(raw)",
        # What replaces a score is no constant.
        SCORES["chosen"].replace("Where(keep, raw, lowest)", "Where(keep, raw, raw)"),
        # The weights are an output too.
        SCORES["added"] + "y_weights = Identity(weights)",
    ],
    ids=["axis", "fill", "output"],
)
def test_what_is_not_attention_is_done_as_written(run, scores):
    assert "attend_tiles" not in run(attention(THREE_PRODUCTS, scores))


def test_a_fill_replaces_the_masks_before_it(run):
    lines = """
        lowest = -3.4028234e38
        flat = [4, 4]
        deep = [1, 4, 4]
        k = Transpose<perm = [0, 2, 1]>(x)
        raw = MatMul(x, k)
        first = Where(padding, raw, lowest)
        matrix = Reshape(first, flat)
        second = Where(is_ahead, lowest, matrix)
        scores = Reshape(second, deep)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    """
    is_ahead = ~np.tri(4, dtype=bool)
    model = model_of("float[1, 4, 8] x, bool[4] padding", lines, is_ahead=is_ahead)
    # The first two queries see no key.
    feeds = feeds_of(model) | {"padding": np.arange(4) > 1}
    assert "softmax" not in run(model, feeds=feeds)


def test_attention_refuses_a_call_that_broadcasts_its_batch(gpu, tmp_path):
    lines = ["raw = MatMul(q, k)", "weights = Softmax(raw)", "y = MatMul(weights, k)"]
    model = model_of("float[a, b, 4, 4] q, float[c, d, 4, 4] k", lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    feeds = feeds_of(model, a=1, b=2, c=2, d=1)
    with pytest.raises(wgpack.Error, match="attention cannot broadcast a free batch"):
        kernel(*map(gpu.tensor, feeds.values()))


def test_a_constant_that_adds_an_axis_ends_a_pattern(run):
    lines = """
        one = 1.0
        half = 0.5
        slope = 0.7978846
        bend = 0.044715
        cube = Pow(x, deep_three)
        cubic = Mul(cube, bend)
        sum = Add(x, cubic)
        steep = Mul(slope, sum)
        tanh = Tanh(steep)
        curve = Add(one, tanh)
        twice = Mul(x, curve)
        y_gelu = Mul(twice, half)
        squares = Mul(x, x)
        variance = ReduceMean<axes = [-1]>(squares)
        raised = Add(variance, half)
        root = Sqrt(raised)
        inverse = Div(deep_one, root)
        y_norm = Mul(x, inverse)
    """
    deep = np.ones((1, 1, 1, 1), "f4")
    run(model_of(TOKENS, lines, 17, deep_one=deep, deep_three=3 * deep))


def test_no_rows_may_start_past_the_end(run):
    lines = [
        "one = 1",
        "n = Size(x)",
        "late = Range(one, n, one)",
        "y = Gather(x, late)",
    ]
    run(model_of("float[n] x", lines), n=0)


def test_counting_indices_are_never_made(run):
    lines = """
        zero = 0
        one = 1
        start = [0]
        along = [1]
        shape = Shape(x)
        rows = Gather(shape, zero)
        length = Gather(shape, one)
        end = Unsqueeze(length, start)
        places = Slice(counted, start, end, along)
        positions = Gather(table, places)
        y = Add(x, positions)
        down = Range(zero, rows, one)
        across = Range(zero, length, one)
        column = Unsqueeze(down, along)
        skipped = Mul(column, length)
        indices = Add(skipped, across)
        flat = Flatten<axis = 2>(x)
        picked = Gather(flat, indices)
        is_sure = GreaterOrEqual(across, zero)
        last = [-1]
        sure = Unsqueeze(is_sure, last)
        is_above = Greater(picked, positions)
        y_mask = And(sure, is_above)
    """
    model = model_of(TOKENS, lines, table=(12, 16), counted=np.arange(12)[None])
    shaders = run(model)
    assert not {"count_up", "gather", "slice"} & shaders.keys()
    assert sum(shaders.values()) <= 3


def test_indices_that_skip_or_start_late_pick_the_same_rows(run):
    lines = """
        one = 1
        two = 2
        back = -3
        shape = Shape(x)
        length = Gather(shape, one)
        late = Range(two, length, one)
        odd = Range(one, length, two)
        wrapped = Range(back, length, one)
        y_late = Gather(table, late)
        y_odd = Gather(table, odd)
        y_wrapped = Gather(table, wrapped)
        y_some = GreaterOrEqual(wrapped, one)
    """
    shaders = run(model_of(TOKENS, lines, table=(12, 4)))
    assert sum(count for name, count in shaders.items() if "gather" in name) == 2
