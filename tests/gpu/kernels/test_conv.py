from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import wgpack
from gpu.kernels.cases import (
    FLOATS,
    INF,
    NAN,
    check,
    exact,
    noise,
    usable_keys,
    with_steps,
)
from platforms import f16_case
from wgpack.testing import check_kernel

ROOT = Path(__file__).resolve().parents[3]
SAME = {"pads": (1, 1, 1, 1)}
# The shapes of x and w, and the other arguments.
CONVS = [
    ((2, 8, 9, 7), (16, 8, 3, 3), SAME),
    # Several of the largest tile, with ragged edges.
    ((1, 16, 13, 11), (136, 16, 2, 3), {"pads": (1, 2, 0, 0)}),
    ((2, 24, 5, 6), (8, 24, 1, 1), {}),
    ((1, 32, 7, 8), (48, 16, 1, 1), {"strides": (2, 3), "groups": 2}),
    # Three channels, in a stem and in patches.
    ((1, 3, 20, 23), (8, 3, 7, 7), {"strides": (2, 2), "pads": (3, 3, 3, 3)}),
    ((2, 3, 16, 9), (24, 3, 4, 4), {"strides": (4, 4)}),
    ((2, 6, 7, 5), (9, 2, 2, 3), {"groups": 3, "dilations": (3, 1), **SAME}),
    ((1, 11, 6, 6), (37, 11, 3, 2), {}),
    # Depthwise, and with multipliers.
    ((2, 8, 6, 9), (8, 1, 3, 3), {"groups": 8, **SAME}),
    ((1, 4, 9, 9), (4, 1, 7, 7), {"groups": 4, "pads": (3, 3, 3, 3)}),
    (
        (1, 4, 9, 14),
        (4, 1, 2, 4),
        {"groups": 4, "strides": (1, 2), "dilations": (2, 2)},
    ),
    ((1, 12, 9, 11), (12, 1, 5, 5), {"groups": 12, "strides": (2, 2), **SAME}),
    ((1, 4, 5, 5), (8, 1, 3, 3), {"groups": 4}),
    ((1, 3, 5, 5), (12, 1, 3, 3), {"groups": 3, **SAME}),
    # A kernel larger than the image, and pixels that see only padding.
    ((1, 8, 2, 3), (8, 8, 5, 5), {"pads": (2, 1, 3, 4)}),
    ((1, 4, 1, 1), (4, 4, 1, 1), {"pads": (2, 0, 0, 3)}),
    ((2, 5, 17), (7, 5, 3), {"strides": (2,), "pads": (2, 0)}),
    ((1, 8, 30), (8, 8, 4), {"dilations": (3,)}),
]
# Rows of x whose taps are whole quads or octets, and then pads that spoil that.
CONVS += [
    ((2, 3, 9, 12), (8, 3, 2, 4), {"strides": (2, 4), "pads": (1, 4, 0, 3)}),
    ((1, 3, 8, 24), (16, 3, 8, 8), {"strides": (8, 8), "pads": (0, 8, 0, 0)}),
    ((1, 3, 8, 24), (16, 3, 8, 8), {"strides": (8, 8), "pads": (0, 1, 0, 0)}),
]
# Up to four channels in the result, whose pixels 2, 4 or 8 threads share.
CONVS += [
    ((2, 12, 9, 17), (1, 12, 3, 3), SAME),
    ((1, 16, 11, 30), (2, 16, 2, 3), {"strides": (2, 1), "dilations": (1, 3)}),
    ((3, 52, 5, 7), (3, 52, 3, 3), {"pads": (2, 0, 1, 3)}),
    ((1, 4, 18, 19), (4, 4, 1, 1), {}),
]
# Windows of 3 x 3, over several patches and blocks of columns, none of them whole.
SQUARES = [
    ((2, 32, 19, 21), (72, 32, 3, 3), SAME),
    ((3, 16, 9, 35), (8, 16, 3, 3), {"pads": (0, 2, 3, 0)}),
    ((1, 48, 3, 3), (24, 48, 3, 3), {}),
    ((1, 48, 10, 5), (36, 48, 3, 3), SAME),
]
# Few pixels with a long K, which is then split.
LONG = [
    ((1, 240, 4, 5), (72, 240, 3, 3), SAME),
    ((2, 134, 4, 3), (6, 67, 3, 3), {"groups": 2, **SAME}),
]
TRANSPOSES = [
    ((2, 8, 5, 4), (8, 16, 4, 4), {"strides": (2, 2), **SAME}),
    (
        (1, 16, 9, 8),
        (16, 72, 3, 3),
        {"strides": (2, 2), "output_padding": (1, 0), **SAME},
    ),
    ((1, 3, 4, 5), (3, 5, 3, 2), {"pads": (2, 0, 1, 1)}),
    # Phases with no taps, and strides that share a factor with the dilations or do not.
    ((1, 8, 3, 3), (8, 8, 2, 1), {"strides": (3, 2)}),
    (
        (1, 16, 4, 3),
        (16, 8, 3, 5),
        {"strides": (4, 3), "dilations": (6, 2), "groups": 2},
    ),
    (
        (2, 6, 3, 4),
        (6, 1, 4, 3),
        {"strides": (2, 2), "groups": 6, "pads": (3, 0, 1, 2)},
    ),
    ((1, 4, 1, 1), (4, 4, 2, 2), {"strides": (5, 5)}),
    # Up to four channels in the result.
    ((2, 24, 9, 17), (24, 1, 2, 2), {"strides": (2, 2)}),
    ((1, 16, 7, 6), (16, 2, 4, 3), {"strides": (2, 3), "dilations": (3, 1), **SAME}),
    ((1, 64, 5, 9), (64, 3, 4, 4), {"strides": (2, 2), **SAME}),
    ((2, 6, 11), (6, 2, 5), {"strides": (3,), "pads": (1, 2), "output_padding": (2,)}),
]
CUBE = {"pads": (1,) * 6}
VOLUMES = [
    ((2, 16, 4, 5, 6), (72, 16, 3, 3, 3), CUBE),
    ((1, 1, 6, 5, 7), (8, 1, 3, 2, 4), {"pads": (2, 0, 1, 0, 1, 3)}),
    ((1, 6, 7, 6, 5), (9, 2, 2, 3, 1), {"groups": 3, "dilations": (3, 1, 2), **CUBE}),
    ((2, 8, 5, 4, 9), (8, 1, 2, 3, 4), {"groups": 8, **CUBE}),
    ((1, 4, 5, 7, 9), (4, 1, 3, 3, 3), {"groups": 4, "strides": (2, 3, 2)}),
    # Patches of a video, whose rows are whole quads.
    ((1, 3, 4, 6, 8), (12, 3, 2, 3, 4), {"strides": (2, 3, 4)}),
]
TRANSPOSED_VOLUMES = [
    ((2, 8, 3, 2, 4), (8, 16, 2, 2, 2), {"strides": (2, 2, 2)}),
    ((1, 4, 2, 3, 2), (4, 12, 3, 2, 3), CUBE),
    (
        (1, 6, 3, 4, 2),
        (6, 5, 4, 1, 3),
        {
            "strides": (3, 2, 4),
            "dilations": (2, 1, 2),
            "pads": (2, 0, 1, 1, 1, 0),
            "output_padding": (1, 0, 2),
            "groups": 2,
        },
    ),
]


def oracle(operator):
    def reference(x, w, bias=None, groups=1, **attributes):
        feeds = {"x": x, "w": w} | ({} if bias is None else {"bias": bias})
        node = helper.make_node(operator, feeds, ["y"], group=groups, **attributes)
        *inputs, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in (*feeds, "y")
        )
        model = helper.make_model_gen_version(
            helper.make_graph([node], operator, inputs, [y]),
            opset_imports=[helper.make_opsetid("", 17)],
        )
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(None, {k: v.astype("f4") for k, v in feeds.items()})[0]

    return reference


def eighths(shape, dtype, seed):
    """Numbers whose products add up exactly in f32, in whatever order."""
    return np.rint(noise(shape, dtype, seed) * 2) / 8


def cases_of(shapes, dtypes=FLOATS, transposed=False):
    """Every other case has a bias."""
    cases = []
    for dtype in dtypes:
        for i, (x, w, more) in enumerate(shapes):
            case = {"x": eighths(x, dtype, 1), "w": eighths(w, dtype, 2), **more}
            columns = w[1] * more.get("groups", 1) if transposed else w[0]
            bias = {} if i % 2 else {"bias": eighths((columns,), dtype, 3)}
            cases.append(case | bias)
    return cases


def random_shapes(count, transposed):
    rng = np.random.default_rng(15)

    def pick(low, high, size=2):
        return tuple(rng.integers(low, high, size, endpoint=True).tolist())

    for _ in range(count):
        groups, n = pick(1, 3)
        c, m = rng.choice([1, 3, 4, 8, 16], 2).tolist()
        more = {"strides": pick(1, 4), "dilations": pick(1, 3), "pads": pick(0, 3, 4)}
        w = (groups * c, m) if transposed else (groups * m, c)
        yield (n, groups * c, *pick(10, 14)), w + pick(1, 4), more | {"groups": groups}


def test_conv(gpu):
    cases = cases_of(CONVS + SQUARES + LONG)
    cases += cases_of(random_shapes(8, False), ["f4"])
    # An infinity must reach only the pixels whose taps fall on it.
    for x, w, more in CONVS[0], CONVS[4], CONVS[9], SQUARES[1]:
        x = np.ones(x, "f4")
        x[0, 0, 0, 0] = x[-1, -1, -1, -1] = INF
        cases.append({"x": x, "w": np.ones(w, "f4"), **more})
    # Partial sums overflow f16, and cancel.
    w = np.tile(np.repeat(np.array([7, -7], "f2"), 32), (8, 1))[..., None]
    cases.append({"x": np.full((1, 64, 3), 1000, "f2"), "w": w})
    folded = [
        ((1, c, 32, 32), (m, c, 1, 3), {})
        for c, m in [(12, 20), (12, 6), (16, 3), (3, 12), (9, 9)]
    ]
    folded += [((1, 4, 32, 32), (m, 1, 1, 3), {"groups": 4}) for m in (4, 8)]
    everywhere = cases_of(folded + LONG, ["f4"])
    if usable_keys(gpu, "conv_last.units"):
        everywhere += cases_of([CONVS[1], CONVS[4], SQUARES[0], LONG[0]], ["f2"])
        # Channels in fours but not in eights are split without the matrix units.
        cases += cases_of([((1, 244, 4, 5), (68, 244, 3, 3), SAME)], ["f2"])
    reached = check("conv", oracle("Conv"), cases, everywhere=everywhere)
    steps = "conv_last", "conv_parts", "conv_planes", "conv_winograd"
    steps += ("winograd_weights",)
    assert reached >= usable_keys(gpu, *steps)


def test_programs_for_large_images_on_restricted_devices(gpu):
    """Channels are last, since the tiny device cannot transpose so much."""

    def reference(x, w, **more):
        x, w = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1)
        return oracle("Conv")(x, w, **more).transpose(0, 2, 3, 1)

    shapes, wanted = [((1, 170, 170, 32), (3, 3, 32, 28), "f4")], {"conv_winograd"}
    if usable_keys(gpu, "conv_last.units_narrow"):
        shapes += [((1, 198, 198, 16), (taps, 3, 16, 8), "f2") for taps in (1, 3)]
        wanted |= {"conv_last.units_narrow", "conv_last.units_patch"}
    cases = [{"x": eighths(x, t, 1), "w": eighths(w, t, 2)} for x, w, t in shapes]
    for columns in 4, 8:
        x, w = eighths((1, 80, 80, 4), "f4", 1), eighths((1, 3, 1, columns), "f4", 2)
        cases.append({"x": x, "w": w, "groups": 4})
    wanted |= {"conv_last.depthwise", "conv_last.direct"}
    options = {"bundle": with_steps("conv_last"), "devices": ["tiny", "baseline"]}
    options |= {"complete": False, "every_variant": False}
    keys = check_kernel("conv_last", exact(reference), cases, **options)
    assert {key.split("[")[0] for key in keys} >= wanted


def test_winograd_keeps_digits_and_what_is_not_finite_in_place():
    """Unlike eighths, these numbers round, and the weights have both signs."""
    x, w = noise((2, 64, 11, 14), "f4", 1) / 2, noise((36, 64, 3, 3), "f4", 2) / 48
    spoiled = x.copy()
    spoiled[0, 5, 3, 4], spoiled[0, 62, 9, 13], spoiled[1, 0, 0, 7] = INF, -INF, NAN
    cases = [{"x": x, "w": w, "bias": noise((36,), "f4", 3)}]
    cases += [{"x": spoiled, "w": w, "pads": (1, 2, 0, 1)}]
    reached = check("conv", oracle("Conv"), cases, complete=False)
    assert any(key.startswith("conv_winograd") for key in reached)


def test_conv_transpose(gpu):
    cases = cases_of(TRANSPOSES, transposed=True)
    cases += cases_of(random_shapes(12, True), ["f4"], transposed=True)
    folded = [
        ((1, c, 16, 16), (c, m, 2, 2), {"strides": (2, 2)})
        for c, m in [(3, 3), (16, 3), (16, 16)]
    ]
    everywhere = cases_of(folded, ["f4"], transposed=True)
    if usable_keys(gpu, "conv_transpose_last.units"):
        everywhere += cases_of(folded[2:], ["f2"], transposed=True)
    reference = oracle("ConvTranspose")
    reached = check("conv_transpose", reference, cases, everywhere=everywhere)
    assert reached >= usable_keys(gpu, "conv_transpose_last")


def test_volumes(gpu):
    reached = check("conv", oracle("Conv"), cases_of(VOLUMES))
    assert reached >= usable_keys(gpu, "conv_volume")


def test_transposed_volumes(gpu):
    cases = cases_of(TRANSPOSED_VOLUMES, transposed=True)
    reached = check("conv_transpose", oracle("ConvTranspose"), cases)
    assert reached >= usable_keys(gpu, "conv_transpose_volume")


@pytest.mark.parametrize(
    ("name", "operator", "shapes"),
    [
        ("conv", "Conv", VOLUMES),
        ("conv_transpose", "ConvTranspose", TRANSPOSED_VOLUMES),
    ],
    ids=["conv", "conv_transpose"],
)
def test_volumes_on_restricted_devices(gpu, name, operator, shapes):
    """A larger batch makes the tiny device fold its grids."""
    shapes = [((24, *x[1:]), w, more) for x, w, more in shapes]
    cases = cases_of(shapes, ["f4"], transposed=name != "conv")
    if usable_keys(gpu, "conv_volume.units"):
        cases += cases_of([((2, 8, 3, 4, 4), (8, 8, 2, 2, 2), {})], ["f2"])
    devices = ["tiny", "baseline"]
    check_kernel(name, exact(oracle(operator)), cases, devices=devices, complete=False)


@pytest.mark.parametrize("transposed", [False, True])
def test_whole_tensors_in_fours_whose_channels_are_not(gpu, transposed):
    """With no bias, any program's vectors fit these, so only its `when` can refuse."""
    cases = []
    for groups, c, m in (
        (1, 1, 1),
        (3, 1, 1),
        (6, 1, 1),
        (2, 2, 6),
        (2, 4, 2),
        (1, 6, 4),
    ):
        w = (groups * c, m, 2, 2) if transposed else (groups * m, c, 2, 2)
        x, w = eighths((4, groups * c, 3, 5), "f4", 1), eighths(w, "f4", 2)
        cases.append({"x": x, "w": w, "groups": groups})
    name, operator = (
        ("conv_transpose", "ConvTranspose") if transposed else ("conv", "Conv")
    )
    check(name, oracle(operator), cases)


def test_indices_past_a_million(gpu, ops):
    """Smaller ones are divided as floats."""
    x = eighths((360_000, 2, 3, 1), "f4", 1)
    got = ops.conv(gpu.tensor(x), gpu.full((1, 2, 1, 1), 3.0))
    np.testing.assert_array_equal(got, 3 * x.sum(1, keepdims=True))
    x, w = (np.sign(noise((1, 3, 360_003), "f4", seed)) for seed in (1, 2))
    got = ops.conv(gpu.tensor(x), gpu.tensor(w[..., 2:]))
    wanted = sum(map(np.correlate, x[0], w[0, :, 2:]))
    np.testing.assert_array_equal(got.numpy().ravel(), wanted)


@pytest.fixture(scope="module")
def blocks(gpu, bake):
    """Residual blocks, on copies of the channels-last kernels that a trace may call."""
    stock = ["manifests/families/conv_last.toml", "templates/macros/product.wgsl.j2"]
    stock += ["manifests/steps/conv_parts.toml", "manifests/steps/matmul_total.toml"]
    stock += ["manifests/families/cores.toml"]
    stock += ["manifests/steps/*winograd*"]
    stock += ["templates/conv/*", "templates/matmul/*", "templates/parts/*"]
    paths = [path for pattern in stock for path in ROOT.glob(pattern)]
    files = {path.relative_to(ROOT): path.read_text() for path in paths}
    for name in ("conv", "conv_transpose"):
        manifest = ROOT / "manifests" / "steps" / f"{name}_last.toml"
        files[f"manifests/{manifest.name}"] = manifest.read_text()
        files[f"manifests/{name}_block.toml"] = f"""
            trace = "{name}.py:block"
            axes.T = ["f32", "f16"]
            inputs.x = {{ type = "T", shape = ["n", "h", "width", "c"] }}
            inputs.w = {{ type = "T", shape = [3, 3, "c", "c"] }}
            inputs.bias = {{ type = "T", shape = ["c"] }}
        """
        files[f"templates/{name}.py"] = f"""
            def block(ops, x, w, bias):
                return ops.relu(ops.{name}_last(x, w, bias, pads=(1, 1, 1, 1)) + x)
        """
    return gpu.load(bake(files))


@pytest.mark.parametrize(
    ("name", "channels", "dtype", "dispatches"),
    [
        f16_case("conv", 16, "f2", 1),
        ("conv", 4, "f4", 1),
        ("conv", 64, "f4", 2),  # K is split.
        ("conv_transpose", 12, "f4", 1),
    ],
)
def test_a_residual_and_an_activation_fuse(
    gpu, blocks, name, channels, dtype, dispatches
):
    shapes = (1, channels, 9, 8), (channels, channels, 3, 3), (channels,)
    x, w, bias = (eighths(shape, dtype, 1) for shape in shapes)
    operator, order = (
        ("Conv", (2, 3, 1, 0)) if name == "conv" else ("ConvTranspose", (2, 3, 0, 1))
    )
    wanted = np.maximum(oracle(operator)(x, w, bias, **SAME).astype(dtype) + x, 0)
    given = [gpu.tensor(v) for v in (x.transpose(0, 2, 3, 1), w.transpose(order), bias)]
    block = blocks[f"{name}_block"]
    np.testing.assert_array_equal(block(*given), wanted.transpose(0, 2, 3, 1))
    assert len(block.explain(*given).dispatches) == dispatches


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_empty_tensors(gpu, ops, name):
    none = ops[name](gpu.zeros((0, 4, 5, 5)), gpu.zeros((4, 4, 3, 3)), **SAME)
    assert none.shape == (0, 4, 5, 5)
    bias = np.arange(12, dtype="f4")
    w = gpu.zeros((12, 0, 1) if name == "conv" else (0, 12, 1))
    only_bias = ops[name](gpu.zeros((1, 0, 3)), w, gpu.tensor(bias))
    np.testing.assert_array_equal(only_bias, np.tile(bias[:, None], (1, 1, 3)))


X, W = (1, 4, 5, 5), (4, 4, 3, 3)
BAD_FOR_BOTH = [
    ((4, 5), (4, 5), {}, "x and w must both have 3 axes, or both 4, or both 5, but"),
    (X, (4, 4, 3), {}, "x and w must both have 3 axes, or both 4"),
    ((*X, 5), (*W, 3), {"pads": (1,) * 4}, "pads must be 6 numbers"),
    (X, W, {"strides": (1, 0)}, "strides must be 2 positive numbers, but is (1, 0)"),
    (X, W, {"dilations": (1,)}, "dilations must be 2 positive numbers, but is (1,)"),
    (X, W, {"pads": (1, 1)}, "pads must be 4 numbers, none negative, but is (1, 1)"),
    (X, W, {"pads": (0, -1, 0, 0)}, "pads must be 4 numbers, none negative"),
    (X, (4, 4, 0, 3), {}, "w of shape (4, 4, 0, 3) has no taps"),
    (X, W, {"groups": 0}, "groups must be positive and divide the 4"),
    (X, W, {"groups": 3}, "groups must be positive and divide the 4"),
    ((1, 6, 5, 5), W, {}, "x of shape (1, 6, 5, 5) has 6 channels, but w of shape"),
    (X, W, {"bias": (3,)}, "bias must have shape (4,), but has shape (3,)"),
]


@pytest.mark.parametrize(
    ("name", "x", "w", "more", "message"),
    [
        *((name, *bad) for name in ("conv", "conv_transpose") for bad in BAD_FOR_BOTH),
        ("conv", X, W, {"dilations": (3, 1)}, "spans (7, 3), but x is only (5, 5)"),
        ("conv_transpose", X, W, {"pads": (4, 0, 3, 0)}, "the result is only (7, 7)"),
        ("conv_transpose", X, W, {"output_padding": 1}, "output_padding must be 2"),
        ("conv_transpose", (1, 1, 1), (1, 1, 600_000), {}, "may have 524,288 weights"),
    ],
)
def test_bad_input(gpu, ops, name, x, w, more, message):
    more = {k: gpu.zeros(v) if k == "bias" else v for k, v in more.items()}
    with pytest.raises(wgpack.Error) as caught:
        ops[name](gpu.zeros(x), gpu.zeros(w), **more)
    assert str(caught.value).startswith(name)
    assert message in str(caught.value)
